"""A number's marginal on the host: its bounds, how it prints, and how it is saved."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from nestcodec.codecs import NumericalCodec
from nestcodec.codecs.numerical import Marginal, Scaling
from nestcodec.common.arrays import TICKS_A_SECOND
from nestcodec.privacy.identifiers import name_words
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.grid import Grid, limits, raw
from nestcodec.schemas.statistics import Statistics
from nestcodec.schemas.statistics.bounds import Landmarks

_PERCENT_WORDS = {"percent", "percentage", "percentile", "pct", "perc", "pc", "rate", "share", "score"}
_NEAR = 3.7  # deviations from the median, within which values come near zero
_SKEWED = 1.3  # the ratio of the lengths of two tails


def landmarks(grid: Grid, statistics: Statistics) -> Landmarks:
    """Give zero, the ends of shares and percentages, and the type's own."""
    kind, name = statistics.type, statistics.path[-1]
    [zero] = grid.measure(np.zeros(1))

    def marks(*values: float) -> list[float]:
        # Where a mark is off the grid, the bound is the grid's last point on the way to it from the data.
        numbers = grid.measure(np.array(values, np.float64))
        return (np.where(numbers > zero, np.floor(numbers), np.ceil(numbers)) if grid.whole else numbers).tolist()

    if pa.types.is_temporal(kind):
        return Landmarks(marks(0)[0], marks(*limits(kind)))
    is_positive = statistics.is_dirt(lambda array: raw(array) < 0)
    is_percent = "%" in name or not _PERCENT_WORDS.isdisjoint(name_words(name))
    return Landmarks(marks(0)[0], marks(*limits(kind), *[1] * is_positive, *[100] * is_percent), marks(1, -1, 100))


def with_bounds(marginal: Marginal, codec: NumericalCodec, grid: Grid, statistics: Statistics) -> Marginal:
    """Put the bounds that the user stated in the place of the inferred ones."""
    kind = statistics.type if pa.types.is_temporal(statistics.type) else pa.float64()

    def stated(end: str, bound: object, passes: np.ufunc, inwards: np.ufunc) -> float:
        [number] = grid.measure(raw(pa.array([bound], kind)))
        if statistics.shares(lambda array: passes(grid.numbers(array), number), 2)[1]:
            raise statistics.error(f"some values lie past the codec's {end}={bound!r}. Widen it, or remove them.")
        return inwards(number) if grid.whole else number

    low = marginal.low if codec.low is None else stated("low", codec.low, np.less, np.ceil)
    high = marginal.high if codec.high is None else stated("high", codec.high, np.greater, np.floor)
    return replace(marginal, low=low, high=high)


def _comes_near(marginal: Marginal, zero: float) -> bool:
    """Say whether values come near zero, or are skewed away from it."""
    side = 1 if zero == marginal.low else -1
    inner, middle, near_tail, far_tail = np.interp(side * np.array([-1, 0, -2, 2]), marginal.scores, marginal.knots)
    distance, is_skewed = abs(middle - zero), abs(far_tail - middle) > _SKEWED * abs(middle - near_tail)
    return zero in marginal.atoms or distance <= _NEAR * abs(middle - inner) * (3 if is_skewed else 1)


def note_of(marginal: Marginal, grid: Grid, kind: pa.DataType, exceptions: float = 0.0, is_stated: bool = False) -> str:
    """A number far from zero keeps its sign, but the data shows no bound there, so none is printed."""
    if marginal.closed:
        return f"{len(marginal.atoms)} value{'s' * (len(marginal.atoms) != 1)}"

    def steps(stride: int) -> str:
        unit = getattr(kind, "unit", "day" if pa.types.is_date32(kind) else "ms")
        step = stride * grid.unit / 10**grid.decimals
        if step >= TICKS_A_SECOND.get(unit, np.inf) and pa.types.is_temporal(kind):
            step, unit = step / TICKS_A_SECOND[unit], "s"
        return f"steps of {step:g}{f' {unit}' * pa.types.is_temporal(kind)}"

    parts = [steps(1) if grid.whole else "continuous"]
    if exceptions:
        parts = [f"{steps(grid.stride)} but for {100 * exceptions:.2g}% in {parts[0]}"]
    zero, *wholes = grid.measure(np.array([0.0, 1, 100]))
    shows_zero = is_stated or marginal.high in wholes
    for word, bound in (("from", marginal.low), ("up to", marginal.high)):
        if np.isfinite(bound) and (
            shows_zero or bound != (np.ceil(zero) if grid.whole else zero) or _comes_near(marginal, bound)
        ):
            parts.append(f"{word} {grid.to_arrow(np.array([bound]), kind).cast(pa.string())[0]}")
    return ", ".join(parts)


def describe_marginal(marginal: Marginal) -> Json:
    return {
        "knots": marginal.knots,
        "normal_scores": marginal.scores,
        "bounds": [bound if np.isfinite(bound) else None for bound in (marginal.low, marginal.high)],
        "atoms": marginal.atoms,
        "atom_shares": marginal.shares,
        "only_atoms": marginal.closed,
        "centre": marginal.scaling.centre,
        "warps": marginal.scaling.warps,
        "reach": marginal.scaling.reach,
        "mean": marginal.scaling.mean,
        "deviation": marginal.scaling.deviation,
    }


def restore_marginal(node: Json) -> Marginal:
    low, high = node["bounds"]
    return Marginal(
        node["knots"],
        node["normal_scores"],
        -np.inf if low is None else low,
        np.inf if high is None else high,
        node["atoms"],
        node["atom_shares"],
        node["only_atoms"],
        Scaling(node["centre"], node["warps"], tuple(node["reach"]), node["mean"], node["deviation"]),
    )
