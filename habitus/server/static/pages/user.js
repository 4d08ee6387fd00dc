import { probability, signedBar } from "../charts.js";
import { get } from "../client.js";
import { badge, card, empty, heading, html, muted, table, tiles, userLink } from "../dom.js";
import { count, figure, percent, shortDay, signed } from "../format.js";
import { prediction } from "./risk.js";

export const title = "User";
export const refreshMs = 3000;

const DAY_MS = 86_400_000;
const MOST_DAYS = 28;
const DEFAULT_COLUMNS = ["count", "sum"];

export async function draw(parameters) {
  const id = parameters.get("id");
  const user = await get(`v1/users?${new URLSearchParams({ id })}`).catch((error) => {
    if (![404, 422].includes(error.status)) throw error;
  });
  const name = html("span", { class: "id" }, id);
  if (!user) {
    return [heading(name, "User"), card(12, null, null, empty("No such user is known. Ids must match exactly."))];
  }
  const columns = new Map(Object.entries(await get("v1/behaviors")));
  const { features = [], friends = [], declared_friends: declared = [], rates = [], scores = [] } = user;
  const profile = Object.entries(user.profile ?? {}).map(([key, value]) => `${key} ${value}`);
  const overdue = rates.filter((rate) => rate.overdue).map((rate) => rate.behavior);
  return [
    heading(name, profile.join(" · ") || "User", user.open_day && badge(`open day ${user.open_day}`)),
    tiles(
      ["Chance of being active", percent(user.activity?.p), user.activity ? `on ${user.activity.day}` : "forecast at day close"],
      ["Likeliest next action", user.next_action?.actions[0] ?? "–", user.walk ? `after ${user.walk.join(" › ")}` : "no action yet"],
      ["Friends", count(friends.length), `inferred · ${count(declared.length)} declared`],
      ["Overdue", count(overdue.length), overdue.join(", ") || "in no behaviour"],
    ),
    card(12, "Daily features", "stronger colour is more, within a behaviour", heatMap(features, columns, user.open_day)),
    scores.map((score) => scoreCard(score, Math.max(4, 12 / Math.min(scores.length, 3)))),
    card(4, "Likely next actions", "", nextActions(user.next_action)),
    card(8, "Rates", "from the gaps between episodes", rateTable(rates)),
    card(6, "Friends", "inferred from meetings, or declared", friendTable(friends, declared)),
    card(6, "Outcomes", "as they were sent", outcomeTable(user.outcomes ?? [])),
  ];
}

/** One small map for each behaviour: a row for each day, and a column for each of its numbers. */
function heatMap(features, columns, openDay) {
  if (!features.length) return empty("No events in the days that are still open to correction.");
  const byDay = new Map(features.map((row) => [row.day, new Map(Object.entries(row.behaviors))]));
  const last = Math.max(Date.parse(features.at(-1).day), Date.parse(openDay) || 0);
  const span = Math.min((last - Date.parse(features[0].day)) / DAY_MS + 1, MOST_DAYS);
  const days = Array.from({ length: span }, (_, n) => new Date(last - (span - 1 - n) * DAY_MS).toISOString().slice(0, 10));
  const names = [...new Set([...byDay.values()].flatMap((vectors) => [...vectors.keys()]))];
  const blocks = names
    .map((name) => block(name, columns.get(name) ?? DEFAULT_COLUMNS, days.map((day) => byDay.get(day)?.get(name))))
    .filter((each) => columns.has(each.name) || each.busy);
  const row = (first, cells) => html("tr", {}, first, blocks.map((each) => [html("td", { class: "gap" }), cells(each)]));
  return html(
    "div",
    { class: "scroll" },
    html(
      "table",
      { class: "heat" },
      row(html("td"), ({ name, labels }) => html("th", { colspan: labels.length, class: "behavior" }, name)),
      days.map((day, index) => row(html("th", { class: "day" }, shortDay(day)), (each) => each.cells[index])),
      row(html("td"), ({ labels }) => labels.map((label) => html("th", {}, label))),
    ),
  );
}

/** Counts and sums have different units, so each is shaded against its own kind. */
function block(name, labels, vectors) {
  const kind = (column) => labels[column].replace(/[\d:]/g, "");
  const highest = new Map();
  for (const vector of vectors) {
    vector?.forEach((value, column) => highest.set(kind(column), Math.max(highest.get(kind(column)) ?? 0, Math.abs(value))));
  }
  const cell = (value, column) => {
    const strength = 15 + (60 * Math.abs(value)) / highest.get(kind(column));
    const style = value ? { background: `color-mix(in srgb, var(--accent) ${strength}%, var(--card))` } : {};
    return html("td", { style, title: `${name}, ${labels[column]}: ${value}` }, value ? figure(value) : "");
  };
  const cells = vectors.map((vector) => labels.map((_, column) => cell(vector?.[column] ?? 0, column)));
  return { name, labels, cells, busy: [...highest.values()].some(Boolean) };
}

function scoreCard(score, width) {
  const groups = [["Inputs", score.why.branches], ["Behaviours", score.why.behaviors], ["Days", score.why.days]];
  const largest = Math.max(1e-9, ...groups.flatMap(([, effects]) => Object.values(effects).map(Math.abs)));
  const reasons = ([group, effects]) => [
    html("h3", {}, group),
    Object.entries(effects)
      .sort(([, a], [, b]) => Math.abs(b) - Math.abs(a))
      .slice(0, 4)
      .map(([name, effect]) => [html("span", {}, name), signedBar(effect / largest), html("span", { class: "number" }, signed(effect))]),
  ];
  return card(
    width,
    score.task,
    `${score.term} · to ${score.day} · model ${score.model}`,
    html("div", { class: "score" }, html("b", {}, prediction(score)), score.p_risk != null && badge(`risk ${percent(score.p_risk)}`, score.p_risk >= 0.5 ? "bad" : "plain")),
    muted(score.why.label == null ? "What moved the prediction" : `What moved the chance of ${score.why.label}`),
    html("div", { class: "reasons" }, groups.map(reasons)),
  );
}

const nextActions = (next) =>
  table(
    [
      ["Action", (action) => action, "text"],
      ["Probability", (_, index) => probability(next.p[index]), "wide"],
    ],
    next?.actions ?? [],
    "No action yet.",
  );

const rateTable = (rates) =>
  table(
    [
      ["Behaviour", (rate) => rate.behavior, "text"],
      ["Episodes a day", (rate) => figure(rate.rate), "number"],
      ["Days silent", (rate) => figure(rate.silent_days), "number"],
      ["Overdue after", (rate) => figure(rate.due_days), "number"],
      ["", (rate) => rate.overdue && badge("overdue", "warn"), "number"],
    ],
    rates,
    "Rates need a few episodes on days that have closed.",
  );

const friendTable = (friends, declared) =>
  table(
    [
      ["User", (friend) => userLink(friend.user), "text"],
      ["Since", (friend) => friend.since ?? "–", "nowrap"],
      ["Meetings", (friend) => (friend.count == null ? badge("declared") : count(friend.count)), "number"],
    ],
    [...friends, ...declared],
    "No friends are known.",
  );

const outcomeTable = (outcomes) =>
  table(
    [
      ["Term", (outcome) => outcome.term],
      ["Task", (outcome) => outcome.task, "text"],
      ["Outcome", (outcome) => outcome.value, "number"],
    ],
    outcomes,
    "No outcomes have been sent.",
  );
