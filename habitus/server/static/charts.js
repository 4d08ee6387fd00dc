// Small charts that several pages share.

import { html, svg } from "./dom.js";
import { compact, percent } from "./format.js";

const share = (part) => `${100 * Math.min(Math.max(part, 0), 1)}%`;

/** A bar that is `part` full, perhaps with a `mark` to compare it with. */
export const bar = (part, { mark, tone = "" } = {}) =>
  html(
    "span",
    { class: "bar" },
    html("i", { class: tone, style: { width: share(part) } }),
    mark != null && html("u", { style: { left: share(mark) } }),
  );

export const probability = (p, tone) =>
  html("span", { class: "probability" }, bar(p, { tone }), html("span", {}, percent(p)));

/** A bar to the left or right of a middle line, for `part` from -1 to 1. */
export function signedBar(part) {
  const style = { left: share(0.5 + Math.min(part, 0) / 2), width: share(Math.abs(part) / 2) };
  return html(
    "span",
    { class: "bar" },
    html("i", { class: part < 0 ? "lower" : "", style }),
    html("u", { style: { left: "50%" } }),
  );
}

/** An area chart of `[seconds, value]` points, over the five minutes up to the last of them. */
export function timeline(points, label, leastScale, tone = "") {
  const highest = roundedUp(Math.max(leastScale, ...points.map(([, value]) => value)));
  const end = points.at(-1)?.[0] ?? 0;
  const minutes = Math.min(5, Math.ceil((end - (points[0]?.[0] ?? 0)) / 60) || 1);
  const x = (at) => 100 - (100 * (end - at)) / (60 * minutes);
  const line = points.map(([at, value]) => `${x(at)},${100 - (100 * value) / highest}`).join(" ");
  const plot = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    [0, 50, 100].map((y) => svg("line", { x1: 0, x2: 100, y1: y, y2: y })),
    points.length > 1 && svg("polygon", { points: `${x(points[0][0])},100 ${line} 100,100` }),
    svg("polyline", { points: line }),
  );
  const labels = (kind, texts) => html("div", { class: kind }, texts.map((t) => html("span", {}, t)));
  return html(
    "div",
    { class: `timeline ${tone}` },
    labels("values", [highest, highest / 2, 0].map(compact)),
    plot,
    labels("times", [`${minutes} min ago`, "now"]),
  );
}

function roundedUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= value) * magnitude;
}
