"""The parts of the page that describe a fitted model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.ticker import MaxNLocator

from nestcodec.errors import NestcodecError
from nestcodec.evaluation.frames import REAL
from nestcodec.evaluation.levels import Column, Level, read_levels
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.report import plots
from nestcodec.report.disclosure import common_values, inner_range, label, python_value
from nestcodec.report.markup import element, figure, note, table
lazy from nestcodec.intervals import Interval
lazy from nestcodec.intervals.doubly_robust import doubly_robust
lazy from nestcodec.intervals.question import Question
lazy from nestcodec.intervals.study import NeedsResampling, Study
lazy from nestcodec.model import Model

_DRAWS = 5_000
_ARMS = 6
_DRAWN_EDGES = 120
_FINDINGS = 10


def caution(model: Model) -> Iterator[str]:
    if any(finding.gross for finding in model.findings):
        text = "The data contradicts the causal graph, so the model's causal answers may be wrong. See Causal graph."
        yield element("p", text, "verdict poor")


def description(model: Model) -> Iterator[str]:
    yield element("h2", "Codec tree")
    yield element("pre", str(model.codec))
    history = model.history
    if len(history.checked_at):
        yield element("h2", "Training")
        curves = {"training": history.training_loss, "validation": history.validation_loss}
        yield plots.training(history.checked_at, curves)
    if model.graph is None:
        return
    yield element("h2", "Causal graph")
    findings = model.findings[:_FINDINGS]
    if 0 < len(model.graph) <= _DRAWN_EDGES and len(model.graph.edges) <= _DRAWN_EDGES:
        yield plots.causal_graph(model.graph, [(finding.first, finding.second) for finding in findings])
    else:
        yield element("pre", "\n".join(f"{cause} -> {effect}" for cause, effect in model.graph.edges))
    if not findings:
        yield note("The graph check found no dependence that the graph cannot produce. That does not prove it right.")
        return
    yield note(f"The graph check's strongest findings ({len(findings)} of {len(model.findings)}), dashed in the graph:")
    yield table(["Severity", "Finding"], [("gross" if one.gross else "slight", str(one)) for one in findings])


def response(model: Model, root: Level, treatment: str, outcome: str) -> Iterator[str]:
    """Show the mean outcome with the treatment set to each of a few values, on the same draws of noise."""
    level, cause = root.find(treatment, "treatment")
    if cause.view:
        raise NestcodecError(f"The treatment {treatment!r} is a list. Name one of its fields.")
    values = _arms(level, cause)
    level, effect = root.find(outcome, "outcome")
    category = None
    title = f"Mean {effect.name}"
    if effect.labels is not None:
        code = _category(level, effect)
        category, title = effect.labels[int(code)], f"Probability that {outcome} is {label(effect, code)}"
    elif pa.types.is_temporal(effect.type):
        title += ", in seconds"
    samples = (model.sample(_DRAWS, do={treatment: python_value(cause, value)}, seed=0) for value in values)
    means, errors, defined = np.array([_mean(sample, outcome, category) for sample in samples]).T
    names = [label(cause, value) for value in values]
    yield element("h2", "Response")
    image = plots.response(names, None if cause.is_category else list(values), means, 2 * errors)
    yield figure(f"{title}, with {treatment} set to each value", "", image)
    rows = list(zip(names, means, errors, 100 * defined, strict=True))
    yield table([treatment, title, "Monte Carlo error", "% not null"], rows, ".4g")
    yield note(
        f"Each point is from {_DRAWS:,} records; an outcome inside a list is averaged over all items. Bars are two "
        "Monte Carlo errors and leave out the error of the model itself, which assumes no hidden confounders."
    )


def interval(model: Model, real: Any, root: Level, treatment: str, outcome: str) -> Interval | None:
    """Compare the two values of a treatment, if it has just two and the doubly robust method applies."""
    level, cause = root.find(treatment, "treatment")
    values = [python_value(cause, value) for value in _arms(level, cause)]
    level, effect = root.find(outcome, "outcome")
    if len(values) != 2 or effect.view:
        return None
    asked = outcome if effect.labels is None else {outcome: python_value(effect, _category(level, effect))}
    question = Question(asked, {treatment: values[1]}, {treatment: values[0]})
    try:
        return doubly_robust(Study.like(model, real), question, seed=0)
    except NeedsResampling:
        return None


def _category(level: Level, column: Column) -> float:
    return max(_shown(level, column)[:2], key=lambda code: label(column, code))  # "True" and "yes" sort last.


def _shown(level: Level, column: Column) -> np.ndarray:
    common = common_values(level, column)
    if not len(common):
        raise NestcodecError(
            f"No value of {column.field!r} can be shown: each identifies someone, or is held by fewer than "
            f"{MIN_RECORDS} real people. Choose another field, or name this one in `public`."
        )
    return common


def _arms(level: Level, column: Column) -> np.ndarray:
    """Choose the commonest values, or round numbers between the inner quantiles."""
    real = column.values[(level.source == REAL) & ~np.isnan(column.values)]
    if not column.is_category and np.isin(real, common_values(level, column)[:_ARMS]).sum() < 0.95 * len(real):
        span = inner_range(level, column, 0.05) or inner_range(level, column, 0)
        if span is not None:
            ticks = np.asarray(MaxNLocator(_ARMS + 1, integer=pa.types.is_integer(column.type)).tick_values(*span))
            return np.array([float(f"{tick:.12g}") for tick in ticks if span[0] <= tick <= span[1]])
    return np.array(sorted(_shown(level, column)[:_ARMS], key=lambda v: label(column, v) if column.is_category else v))


def _mean(sample: pa.Table, outcome: str, category: pa.Scalar | None) -> tuple[float, float, float]:
    """Give the mean outcome, its standard error with records as the independent units, and the share defined."""
    level, column = read_levels(sample).find(outcome, "outcome")
    defined = ~np.isnan(column.values)
    if not defined.any():
        return np.nan, np.nan, 0.0
    values = column.values[defined]
    if column.labels is not None:
        values = (values == column.labels.index(category).as_py()).astype(float)
    error = np.linalg.norm(np.bincount(level.record[defined], values - values.mean())) / len(values)
    return float(values.mean()), float(error), float(defined.mean())
