import { probability } from "../charts.js";
import { csvButton, get } from "../client.js";
import { card, code, empty, heading, muted, ranking, route, tabs } from "../dom.js";
import { figure, percent, signed } from "../format.js";

export const title = "At risk";
export const refreshMs = 10_000;

export async function draw(parameters) {
  const tasks = [...new Set((await get("v1/models")).map((model) => model.task))];
  if (!tasks.length) {
    const advice = ["No task has a model yet. Run ", code("habitus train TASK"), ", then ", code("habitus score TASK"), "."];
    return [heading(title, "Whom to contact first."), card(12, null, null, empty(advice))];
  }
  const task = tasks.includes(parameters.get("task")) ? parameters.get("task") : tasks[0];
  const path = `v1/risk/${encodeURIComponent(task)}`;
  const scores = await get(path);
  const [first] = scores;
  return [
    heading(
      title,
      first ? `Whom to contact first in ${first.term}, from the days to ${first.day}, by model ${first.model}.` : "Whom to contact first.",
      tabs(tasks.map((name) => [name, route("risk", { task: name }), name === task])),
      first && csvButton(path, "risk"),
    ),
    ranking(
      [
        ["Risk", (score) => probability(score.p_risk, "bad"), "wide"],
        ["Prediction", prediction],
        ["Strongest behaviour", strongest],
      ],
      scores,
      ["Nobody is listed. The task needs ", code("risk"), " in its settings, and a run of ", code("habitus score"), "."],
    ),
  ];
}

export const prediction = (score) =>
  score.label == null
    ? [figure(score.value), muted(` (${figure(score.low)} to ${figure(score.high)})`)]
    : [score.label, muted(` ${percent(score.p[score.label])}`)];

function strongest(score) {
  const [[name, effect]] = Object.entries(score.why.behaviors).sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));
  return [name, muted(` ${signed(effect)}`)];
}
