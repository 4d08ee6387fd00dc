import { get } from "../client.js";
import { card, empty, heading, html, muted, route, svg, table, tabs, tiles } from "../dom.js";
import { count, figure, percent } from "../format.js";

export const title = "Network";

const ORDERS = { higher_order: "Higher order", first_order: "First order" };
const RADIUS = 230;
const LABEL_LETTERS = 30;
const COLOURS = 10;

export async function draw(parameters) {
  const note = "What follows what. A ‹ B is the action A when it came after B, where that changes what comes next.";
  const order = parameters.get("order") === "first_order" ? "first_order" : "higher_order";
  const network = (await get("v1/network"))[order];
  if (!network) {
    const advice = "The network appears once a day has closed and some action has followed another a few times.";
    return [heading(title, note), card(12, null, null, empty(advice))];
  }
  const { nodes, edges, statistics } = network;
  const choices = Object.entries(ORDERS).map(([key, text]) => [text, route("network", { order: key }), key === order]);
  return [
    heading(title, note, tabs(choices)),
    tiles(
      ["Nodes", count(statistics.nodes), `${count(nodes.length)} shown, by PageRank`],
      ["Edges", count(statistics.edges), `${count(edges.length)} shown, by count`],
      ["Longest memory", Object.keys(statistics.nodes_by_order).at(-1), "actions in a node"],
      ["Communities", count(statistics.communities.infomap.communities), "by Infomap"],
    ),
    card(8, "Behaviour network", "area is PageRank, width is count; point at a node", ring(nodes, edges)),
    html(
      "div",
      { class: "stack span-4" },
      card(4, "Communities", "of the nodes shown", communities(nodes)),
      card(4, "Commonest steps", "", steps(nodes, edges)),
    ),
  ];
}

const colour = (node) => `var(--colour-${(node.community - 1) % COLOURS})`;
const spelled = (node) => [node.action, ...node.history].join(" ‹ ");

function ring(nodes, edges) {
  const highest = Math.max(...nodes.map((node) => node.pagerank));
  const paths = edges.map((edge) => {
    const [source, target] = [nodes[edge.source], nodes[edge.target]];
    const style = { stroke: colour(source), strokeWidth: 0.5 + 6 * Math.sqrt(edge.weight / edges[0].weight) };
    const tip = `${spelled(source)} → ${target.action}: ${count(edge.weight)} times, ${percent(edge.p)}`;
    return svg("path", { d: curve(source, target), style }, svg("title", {}, tip));
  });
  function highlight(index) {
    const touches = (edge) => index === null || edge.source === index || edge.target === index;
    edges.forEach((edge, place) => paths[place].classList.toggle("faded", !touches(edge)));
  }
  const dots = nodes.map((node, index) => {
    const side = node.x < 0 ? -1 : 1;
    const angle = (Math.atan2(side * node.y, side * node.x) * 180) / Math.PI;
    const label = [...spelled(node)];
    return svg(
      "g",
      { transform: `rotate(${angle})`, onpointerenter: () => highlight(index), onpointerleave: () => highlight(null) },
      svg("title", {}, `${spelled(node)}: PageRank ${figure(node.pagerank)}`),
      svg("circle", { cx: side * RADIUS, r: 2.5 + 9 * Math.sqrt(node.pagerank / highest), style: { fill: colour(node) } }),
      svg(
        "text",
        { x: side * (RADIUS + 17), "text-anchor": side < 0 ? "end" : "start" },
        label.slice(0, LABEL_LETTERS),
        label.length > LABEL_LETTERS && "…",
      ),
    );
  });
  return svg("svg", { class: "ring", viewBox: "-455 -455 910 910", role: "img", "aria-label": "Behaviour network" }, paths, dots);
}

/** Bend inwards, and to one side, so that opposite edges and loops stay apart. */
function curve(source, target) {
  const bend = RADIUS * (0.78 - 0.3 * Math.hypot(source.x - target.x, source.y - target.y));
  const point = ({ x, y }, radius, lean = 0) => `${x * radius - y * lean} ${y * radius + x * lean}`;
  const controls = `${point(source, bend, 22)} ${point(target, bend, source === target ? -22 : 0)}`;
  return `M${point(source, RADIUS)}C${controls} ${point(target, RADIUS)}`;
}

function communities(nodes) {
  const flow = (members) => members.reduce((sum, node) => sum + node.pagerank, 0);
  const actions = (members) => {
    const ranked = members.toSorted((a, b) => b.pagerank - a.pagerank);
    return [...new Set(ranked.map((node) => node.action))].join(", ");
  };
  return table(
    [
      ["", ([node]) => html("span", { class: "swatch", style: { background: colour(node) } })],
      ["Actions", actions, "text"],
      ["PageRank", (members) => percent(flow(members)), "number"],
    ],
    [...Map.groupBy(nodes, (node) => node.community).values()],
  );
}

const steps = (nodes, edges) =>
  table(
    [
      ["Step", (edge) => [muted(spelled(nodes[edge.source]), " → "), nodes[edge.target].action], "text"],
      ["Count", (edge) => count(edge.weight), "number"],
      ["p", (edge) => percent(edge.p), "number"],
    ],
    edges.slice(0, 10),
    "No step joins the nodes shown.",
  );
