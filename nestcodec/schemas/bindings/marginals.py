"""A number's marginal on the host: its bounds, how it prints, and how it is saved."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from nestcodec.codecs import NumericalCodec
from nestcodec.codecs.numerical import Marginal, Scaling
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.grid import Grid, limits, raw
from nestcodec.schemas.statistics import Statistics


def landmarks(grid: Grid, kind: pa.DataType) -> list[float]:
    """Give zero, then the other natural bounds: those of shares and percentages, and the type's own."""
    marks = grid.measure(
        np.array([0, *([] if pa.types.is_temporal(kind) else [1, -1, 100]), *limits(kind)], np.float64)
    )
    # Where a mark is off the grid, the bound is the grid's last point on the way to it from the data.
    return np.where(marks > marks[0], np.floor(marks), np.ceil(marks)).tolist() if grid.whole else marks.tolist()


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


def note_of(marginal: Marginal, grid: Grid, kind: pa.DataType) -> str:
    if marginal.closed:
        return f"{len(marginal.atoms)} value{'s' * (len(marginal.atoms) != 1)}"
    unit = f"{grid.unit / 10**grid.decimals:g}"
    if pa.types.is_temporal(kind):
        unit += f" {getattr(kind, 'unit', 'day' if pa.types.is_date32(kind) else 'ms')}"
    parts = [f"steps of {unit}" if grid.whole else "continuous"]
    for word, bound in (("from", marginal.low), ("up to", marginal.high)):
        if np.isfinite(bound) and not (
            pa.types.is_temporal(kind) and not marginal.span[0] - 1 <= bound <= marginal.span[1] + 1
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
