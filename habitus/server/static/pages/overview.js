import { bar, timeline } from "../charts.js";
import { get, sample } from "../client.js";
import { badge, card, code, heading, html, muted, table, tiles, userLink } from "../dom.js";
import { bytes, count, figure, instant, percent } from "../format.js";

export const title = "Overview";
export const refreshMs = 2000;

const RECENT_PREDICTIONS = 7;
const SMOOTHING_SAMPLES = 3; // Counts move only when a reader commits.
const ENOUGH_TO_JUDGE = 20;
let predictions = [];

export async function draw() {
  const [status, history, models] = await Promise.all(["v1/status", "v1/history", "v1/models"].map(get));
  sample("next-action", RECENT_PREDICTIONS, refreshMs).then((records) => {
    predictions = records.reverse();
  });
  const rates = throughput(history);
  const { input } = status;
  const rejected = Object.values(input.rejected).reduce((sum, each) => sum + each, 0);
  const onKafka = status.readers.some((reader) => reader.lag_records !== null);
  return [
    heading(
      title,
      onKafka ? "Workers on Kafka, as of their last commits." : "The engine in this server, as of its last commit.",
      status.healthy ? badge("Healthy", "good") : badge("Unhealthy", "bad"),
    ),
    status.problems.length > 0 &&
      html("ul", { class: "problems", role: "alert" }, status.problems.map((text) => html("li", {}, text))),
    tiles(
      ["Throughput", count(rates.at(-1)?.[1] ?? 0), "events a second"],
      ["Applied", count(input.applied), `${count(input.duplicates)} duplicates · ${count(input.late)} late`],
      ["Rejected", count(rejected), `of ${count(input.read)} read${input.parked ? ` · ${count(input.parked)} parked` : ""}`],
      ["Lag", count(status.lag), onKafka ? "messages to route" : "events to apply"],
      ["Open day", status.open_day ?? "–", status.watermark ? `watermark ${instant(status.watermark)} UTC` : "no watermark yet"],
      ["State", bytes(status.state_bytes), "in the store"],
    ),
    card(8, "Throughput", "events a second", timeline(rates, "Throughput", 10)),
    card(4, "Lag", onKafka ? "messages" : "events", timeline(history.map((s) => [s.at_s, s.lag]), "Lag", 1000, "warn")),
    card(6, "Volume by event type", "the mark is the usual level by now", volumes(status.figures.volume ?? {})),
    card(6, "Next actions", "a sample, as they are predicted", nextActions()),
    card(6, "Live accuracy", "scored as the truth arrives", accuracy(status.figures.accuracy ?? {})),
    card(6, "Models", "on held-out data", modelVersions(models)),
    card(6, "Readers", "and who runs them", readers(status.readers, onKafka)),
    card(6, "Rejections", "with the latest sources", rejections(status)),
    onKafka && card(12, "Partitions", "messages that no router has taken yet", partitions(status.partitions)),
  ];
}

function throughput(history) {
  return history.slice(1).map((now, index) => {
    const then = history[Math.max(index + 1 - SMOOTHING_SAMPLES, 0)];
    return [now.at_s, Math.max(now.read - then.read, 0) / (now.at_s - then.at_s)];
  });
}

function volumes(byType) {
  const size = (row) => Math.max(row.today, row.usual_by_now, row.yesterday, row.usual);
  const rows = Object.entries(byType).map(([type, levels]) => ({ type, ...levels }));
  rows.sort((a, b) => size(b) - size(a));
  const today = (row) => {
    const full = 1.15 * Math.max(row.today, row.usual_by_now, 1);
    const quiet = row.usual_by_now >= ENOUGH_TO_JUDGE && row.today < row.usual_by_now / 2;
    return bar(row.today / full, { mark: row.usual_by_now / full || null, tone: quiet ? "bad" : "" });
  };
  const ofUsual = (value, usual) => muted(usual ? percent(value / usual) : "–");
  return table(
    [
      ["Type", (row) => row.type, "text"],
      ["", today, "wide"],
      ["Today", (row) => count(row.today), "number"],
      ["of usual", (row) => ofUsual(row.today, row.usual_by_now), "number"],
      ["Yesterday", (row) => count(row.yesterday), "number"],
      ["of usual", (row) => ofUsual(row.yesterday, row.usual), "number"],
    ],
    rows,
    ["No events yet. Push some to ", code("POST /v1/events"), "."],
  );
}

const nextActions = () =>
  table(
    [
      ["User", (record) => userLink(record.user), "text"],
      ["After", (record) => record.after, "text"],
      ["Likeliest next", (record) => record.actions[0], "text"],
      ["", (record) => bar(record.p[0] ?? 0), "wide"],
      ["p", (record) => percent(record.p[0]), "number"],
    ],
    predictions,
    "Predictions appear here while events arrive.",
  );

function accuracy(byModel) {
  const ahead = (row) => (row.higher_is_better ? row.model > row.baseline : row.model < row.baseline);
  return table(
    [
      ["Model", (row) => [row.name, html("small", {}, `${row.metric}, ${count(row.scored)} scored`)]],
      ["Baseline", (row) => muted(row.baseline_name)],
      ["Baseline's", (row) => figure(row.baseline), "number"],
      ["Model's", (row) => badge(figure(row.model), ahead(row) ? "good" : "warn"), "number"],
    ],
    Object.entries(byModel).map(([name, figures]) => ({ name, ...figures })),
    "No prediction has met its truth yet.",
  );
}

const modelVersions = (models) =>
  table(
    [
      ["Task", (model) => [model.task, html("small", {}, model.metric)], "text"],
      ["Version", (model) => [`${model.version} `, model.serving && badge("serving")], "nowrap"],
      ["Best baseline", (model) => muted(model.baseline_name)],
      ["Baseline's", (model) => figure(model.baseline), "number"],
      ["Model's", (model) => badge(figure(model.hubs), model.baseline_was_better ? "warn" : "good"), "number"],
    ],
    models,
    ["No model yet. Fit one with ", code("habitus train TASK"), "."],
  );

const readers = (rows, onKafka) =>
  table(
    [
      ["Reader", (reader) => reader.name],
      ["Owner", (reader) => reader.owner ?? badge("none", "bad"), "text"],
      ["Last commit (UTC)", (reader) => instant(reader.committed_at), "nowrap"],
      ...(onKafka ? [["Records", (reader) => count(reader.lag_records), "number"]] : []),
      ["Behind", (reader) => `${figure(reader.behind_s)} s`, "number"],
    ],
    rows,
  );

const rejections = (status) =>
  table(
    [
      ["Reason", ([reason]) => reason],
      ["Examples", ([reason]) => (status.rejected_sources[reason] ?? []).map((text) => html("small", {}, text))],
      ["Count", ([, total]) => count(total), "number"],
    ],
    Object.entries(status.input.rejected),
    "Nothing has been rejected.",
  );

function partitions(rows) {
  const most = Math.max(1, ...rows.map((row) => row.lag));
  return table(
    [
      ["Topic", (row) => row.topic],
      ["Partition", (row) => row.partition, "number"],
      ["", (row) => bar(row.lag / most, { tone: "warn" }), "wide"],
      ["Lag", (row) => count(row.lag), "number"],
    ],
    rows,
    "No router has started yet.",
  );
}
