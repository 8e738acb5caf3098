"""Figures, each as an SVG image inside an `img` element, where nothing that it holds can run."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape

import matplotlib.style
import networkx as nx
import numpy as np
import pyarrow as pa
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nestcodec.common.arrays import SECONDS_A_DAY
from nestcodec.evaluation.levels import Column, Level
from nestcodec.report.disclosure import Cells, cells_of, label, shares

REAL_COLOUR, SYNTHETIC_COLOUR, ALARM_COLOUR = "#9db4c8", "#d9640a", "#b3261e"
_LAYER_INCHES, _ROW_INCHES = 1.7, 0.8

_STYLE = {
    "text.parse_math": False,  # A dollar sign in a label is a dollar sign.
    "svg.fonttype": "none",  # The browser sets the text, in whatever script.
    "svg.hashsalt": "nestcodec",
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    """Draw with our settings, whatever the user's own are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def distribution(level: Level, column: Column) -> str:
    cells = cells_of(level, column, 30)
    real, synthetic = shares(level, cells.index, len(cells), column.is_public)
    figure = Figure((3.6, 2.2))
    axes = figure.subplots()
    if cells.edges is None:
        places = np.arange(len(cells))
        axes.barh(places - 0.2, real, 0.4, color=REAL_COLOUR)
        axes.barh(places + 0.2, synthetic, 0.4, color=SYNTHETIC_COLOUR)
        axes.set_yticks(places, [short(name) for name in cells.names])
        axes.invert_yaxis()
    else:
        axes.stairs(real, cells.edges, fill=True, color=REAL_COLOUR)
        axes.stairs(synthetic, cells.edges, color=SYNTHETIC_COLOUR, linewidth=1.5)
        _mark_numbers(axes.xaxis, column, cells.edges)
    amounts = axes.xaxis if cells.edges is None else axes.yaxis
    amounts.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    amounts.set_major_formatter("{x:g}%")
    return image(figure, f"Real and synthetic distribution of {column.name}")


def joint(level: Level, across: Column, up: Column) -> str:
    x, y = cells_of(level, across, 16), cells_of(level, up, 16)
    index = np.where((x.index < 0) | (y.index < 0), -1, y.index * len(x) + x.index)
    parts = shares(level, index, len(x) * len(y), across.is_public and up.is_public)
    grids = [np.sqrt(part).reshape(len(y), len(x)) for part in parts]
    figure = Figure((5.4, 2.3))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, grid, title, colours in zip(panels, grids, ("real", "synthetic"), ("Blues", "Oranges"), strict=True):
        shown = np.ma.masked_equal(grid, 0)
        axes.pcolormesh(_edges(x), _edges(y), shown, cmap=colours, vmin=0, vmax=np.max(grids) or 1)
        axes.set(title=title, xlabel=short(across.name, 36))
        _mark_cells(axes.xaxis, across, x)
        _mark_cells(axes.yaxis, up, y)
        axes.tick_params("x", labelrotation=90 if x.edges is None and len(x) > 3 else 0)
    panels[0].set_ylabel(short(up.name, 36))
    return image(figure, f"Real and synthetic joint distribution of {across.name} and {up.name}")


def training(epochs: Sequence[float], curves: Mapping[str, Sequence[float]]) -> str:
    figure = Figure((5.4, 2.4))
    axes = figure.subplots()
    for (name, losses), colour in zip(curves.items(), (REAL_COLOUR, SYNTHETIC_COLOUR), strict=True):
        if len(losses):
            axes.plot(epochs, losses, ".-", color=colour, label=name)
    axes.set(xlabel="epoch", ylabel="loss")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.legend()
    return image(figure, "Loss by epoch")


def response(names: Sequence[str], places: Sequence[float] | None, means: np.ndarray, errors: np.ndarray) -> str:
    """Plot means against a treatment's values: along a line, or apart where they have no `places`."""
    figure = Figure((5.4, 2.4))
    axes = figure.subplots()
    x = range(len(names)) if places is None else places
    axes.errorbar(x, means, errors, fmt="o" if places is None else "o-", color=SYNTHETIC_COLOUR, capsize=3)
    axes.set_xticks(x, [short(name, 12) for name in names])
    axes.margins(x=0.15)
    return image(figure, "Mean outcome for each value of the treatment")


def causal_graph(graph: nx.DiGraph, missing: Sequence[tuple[str, str]]) -> str:
    """Draw causes to the left of their effects, and dash the dependencies that the graph lacks."""
    graph = nx.DiGraph(graph)
    graph.add_nodes_from(name for pair in missing for name in pair)
    layers = list(nx.topological_generations(graph))
    places: dict[str, tuple[float, float]] = {}
    for depth, layer in enumerate(layers):
        layer.sort(key=lambda node: sum(places[cause][1] for cause in graph.pred[node]) / max(len(graph.pred[node]), 1))
        places |= {node: (depth, row - (len(layer) - 1) / 2) for row, node in enumerate(layer)}
    places = {node: (_LAYER_INCHES * depth, _ROW_INCHES * row) for node, (depth, row) in places.items()}
    width, height = _LAYER_INCHES * len(layers), _ROW_INCHES * max(map(len, layers)) + 0.8
    figure = Figure((width, height))
    left = -_LAYER_INCHES / 2
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, left + width), ylim=(-height / 2, height / 2))
    axes.set_axis_off()
    box = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": REAL_COLOUR}
    boxes = {node: axes.text(*at, short(str(node)), ha="center", va="center", bbox=box) for node, at in places.items()}
    styles: tuple[dict[str, object], ...] = (
        {"arrowstyle": "-|>", "color": "#555555", "mutation_scale": 11},
        {"arrowstyle": "-", "color": ALARM_COLOUR, "linestyle": "--"},
    )
    for edges, look in zip((graph.edges, missing), styles, strict=True):
        for cause, effect in edges:
            ends = {"patchA": boxes[cause].get_bbox_patch(), "patchB": boxes[effect].get_bbox_patch()}
            others = [at for node, at in places.items() if node not in (cause, effect)]
            arrow = look | ends | {"connectionstyle": f"arc3,rad={_bend(places[cause], places[effect], others)}"}
            axes.annotate("", places[effect], places[cause], arrowprops=arrow)
    return image(figure, "The causal graph")


def _bend(start: tuple[float, float], end: tuple[float, float], others: list[tuple[float, float]]) -> float:
    """Choose the straightest arc that passes clear of the other nodes."""
    a, b, along = complex(*start), complex(*end), np.linspace(0, 1, 40)[:, None]
    nodes = np.array([complex(*at) for at in others])

    def clearance(bend: float) -> float:
        gaps = a + (b - a) * (along - 2j * bend * along * (1 - along)) - nodes
        return float(np.hypot(gaps.real / 0.6, gaps.imag / 0.2).min(initial=1))

    return max((0, 0.1, -0.1, 0.2, -0.2, 0.3, -0.3), key=clearance)


def short(text: str, length: int = 22) -> str:
    text = "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in text[: length + 1])
    return text if len(text) <= length else text[: length - 1] + "…"


def _edges(cells: Cells) -> np.ndarray:
    return np.arange(len(cells) + 1) - 0.5 if cells.edges is None else cells.edges


def _mark_cells(axis: Axis, column: Column, cells: Cells) -> None:
    if cells.edges is None:
        axis.set_ticks(range(len(cells)), [short(name, 12) for name in cells.names])
    else:
        _mark_numbers(axis, column, cells.edges)


def _mark_numbers(axis: Axis, column: Column, edges: np.ndarray) -> None:
    if not pa.types.is_temporal(column.type):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=pa.types.is_integer(column.type)))
        return
    ticks = np.linspace(edges[0], edges[-1], 7)[1::2]
    days = (edges[-1] - edges[0]) / SECONDS_A_DAY
    shown = 22 if pa.types.is_duration(column.type) else 4 if days > 3_000 else 10 if days > 6 else 19
    axis.set_ticks(ticks, [label(column, tick)[:shown].replace(" ", "\n", 1) for tick in ticks])


def image(figure: Figure, description: str) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
    data = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'
