"""Both networks side by side, as an SVG that needs no font, script or other file."""

from collections.abc import Iterator
from html import escape
from math import atan2, degrees, hypot, sqrt
from typing import Any

from habitus.network.analysis import Analysis, Ranked
from habitus.network.layout import ring
from habitus.network.spelling import xml_safe

_PANEL, _RADIUS, _HEADER, _FOOTER = 1060, 250, 60, 40
_LABEL_LETTERS = 44
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#7b4fb3", "#8c613c", "#7f9a1e", "#c0334d"),
)
_STYLE = (
    "text{font:11px sans-serif;fill:#222;dominant-baseline:central}"
    ".title{font-size:22px;font-weight:600}.note{font-size:14px}.note,tspan{fill:#6b6b6b}"
    ".edge{fill:none;opacity:.4}.edge:hover{opacity:1}"
)
_ARROW = (
    '<marker id="arrow" viewBox="0 0 8 8" refX="6" refY="4" markerWidth="8" markerHeight="8" '
    'markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4L0 8z" fill="#444"/></marker>'
)
Node = dict[str, Any]


def draw(analysis: Analysis) -> str:
    width, height, method = 2 * _PANEL, _HEADER + _PANEL + _FOOTER, analysis.methods[0]
    legend = (
        f"Area: PageRank. Colour: {method} community. Width: count. "
        "A ‹ B is A when it came after B. Point at a node or an edge for its full name."
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">',
            f'<style>{_STYLE}</style>{_ARROW}<rect width="100%" height="100%" fill="#fff"/>',
            *_panel("First order", analysis.first_order, method, _PANEL // 2),
            *_panel("Higher order", analysis.higher_order, method, _PANEL * 3 // 2),
            _centred("note", legend, _PANEL, height - 24),
            "</svg>\n",
        ]
    )


def _panel(title: str, ranked: Ranked, method: str, middle: int) -> Iterator[str]:
    view, network = ring(ranked, method), ranked.network
    nodes, edges = view["nodes"], view["edges"]
    shown = f"{len(nodes)} of {network.size:,} nodes, {len(edges)} of {len(network.source):,} edges"
    yield _centred("title", title, middle, 28)
    yield _centred("note", shown, middle, 54)
    yield f'<g transform="translate({middle} {_HEADER + _PANEL // 2})">'
    highest = max(node["pagerank"] for node in nodes)
    sized = [node | {"radius": max(2, 10 * sqrt(node["pagerank"] / highest))} for node in nodes]
    for edge in reversed(edges):
        source, target = sized[edge["source"]], sized[edge["target"]]
        yield (
            f'<path class="edge" d="{_curve(source, target)}" stroke="{_colour(source)}" '
            f'stroke-width="{0.4 + 5 * sqrt(edge["weight"] / edges[0]["weight"]):.2f}" '
            f'marker-end="url(#arrow)"><title>{_text(source["node"])} → {_text(target["node"])}: '
            f"{edge['weight']:,}</title></path>"
        )
    yield from map(_node, sized)
    yield "</g>"


def _centred(style: str, text: str, x: int, y: int) -> str:
    return f'<text class="{style}" x="{x}" y="{y}" text-anchor="middle">{text}</text>'


def _curve(source: Node, target: Node) -> str:
    """Bend inwards, and a little to one side, so that opposite edges and loops stay apart."""
    points = []
    apart = hypot(source["x"] - target["x"], source["y"] - target["y"])
    for node, lean in ((source, 14), (target, -14 if source is target else 0)):
        x, y = node["x"], node["y"]
        rim, bend = _RADIUS - node["radius"] - 1, _RADIUS * (0.82 - 0.3 * apart)
        points.append((_point(x * rim, y * rim), _point(x * bend - y * lean, y * bend + x * lean)))
    (start, first), (end, second) = points
    return f"M{start}C{first} {second} {end}"


def _node(node: Node) -> str:
    angle, flipped = degrees(atan2(node["y"], node["x"])), node["x"] < 0
    side = -1 if flipped else 1
    room = _LABEL_LETTERS // 2 if node["history"] else _LABEL_LETTERS
    action = _shorten(node["action"], room)
    each = (_LABEL_LETTERS - len(action)) // max(len(node["history"]), 1) - 3
    history = "".join(f" ‹ {_shorten(symbol, max(each, 3))}" for symbol in node["history"])
    return (
        f'<g transform="rotate({angle + 180 * flipped:.1f})">'
        f"<title>{_text(node['node'])}: PageRank {node['pagerank']:.3g}</title>"
        f'<circle cx="{side * _RADIUS}" r="{node["radius"]:.1f}" fill="{_colour(node)}"/>'
        f'<text x="{side * (_RADIUS + 15)}" text-anchor="{"end" if flipped else "start"}">'
        f"{_text(action)}<tspan>{_text(_shorten(history, _LABEL_LETTERS))}</tspan></text></g>"
    )


def _shorten(text: str, letters: int) -> str:
    """Cut out the middle: long names tend to differ at their ends."""
    if len(text) <= letters:
        return text
    return f"{text[: letters // 2]}…{text[len(text) - (letters - 1) // 2 :]}"


def _point(x: float, y: float) -> str:
    return f"{x:.1f} {y:.1f}"


def _colour(node: Node) -> str:
    return _COLOURS[(int(node["community"]) - 1) % len(_COLOURS)]


def _text(text: str) -> str:
    return escape(xml_safe(text))
