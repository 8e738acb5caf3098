"""Fills the nulls that an equation settles. Random tries would seldom hit the one value that fits it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import mapped_at
from nestcodec.common.names import Path
from nestcodec.constraints.algebra import sources
from nestcodec.constraints.compiler import scale_of
from nestcodec.constraints.derived import DerivedBinding
from nestcodec.rules import Field, Rows
from nestcodec.rules.expressions import ROUNDINGS, error_bound, evaluate, field
from nestcodec.rules.reading import read_rows
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.paths import names

_USUAL = 0.9  # the share of the data in which an equation must leave no remainder


def deduced(root: Binding, records: pa.Array, fills: Callable[[Path], bool]) -> pa.Array:
    """Fill each null that is the only unknown of an equation, if the equation is linear in it."""
    numbers = {one.path: one for one in root.walk() if isinstance(one, NumberBinding)}
    for derived in (one for one in numbers.values() if isinstance(one, DerivedBinding) and _is_exact(one)):
        paths = {name: names(field(name).value) for name in derived.expression.fields}
        if all(path in numbers for path in paths.values()):
            for name in (name for name in sources(derived.expression) if fills(paths[name])):
                records = _solved(derived, name, numbers[paths[name]], records)
    return records


def _is_exact(derived: DerivedBinding) -> bool:
    remainders = derived.codec.steps
    return bool(np.sum(remainders.shares[remainders.atoms == 0]) > _USUAL)


@np.errstate(all="ignore")
def _solved(derived: DerivedBinding, name: str, leaf: NumberBinding, records: pa.Array) -> pa.Array:
    expression = derived.expression
    levels = dict(read_rows(records, (expression.fields | {derived.name}).__contains__).walk())
    rows, own = levels[derived.level], next(level for level in levels.values() if name in level.fields)
    is_hole = np.isnan(own.fields[name].values)
    if not is_hole.any() or rows not in (own, own.parent):
        return records
    owner, wanted = np.arange(len(own)) if own is rows else own.owner, rows.look_up(derived.name).values

    def result(guesses: np.ndarray | float, is_rounded: bool = False) -> np.ndarray:
        own.fields[name] = Field(np.where(is_hole, guesses, own.fields[name].values), own.fields[name].type)
        return evaluate(
            expression if is_rounded or expression.function not in ROUNDINGS else expression.operands[0], rows
        )

    at_zero = result(0.0)
    step, zero = map(float, scale_of(leaf.grid, leaf.type))
    solutions = (((wanted - at_zero) / (result(1.0) - at_zero))[owner] - zero) / step
    solutions = np.round(solutions) if leaf.grid.whole else solutions
    error = np.abs(result(solutions * step + zero, is_rounded=True) - wanted)
    fits = (error <= 8 * (error_bound(expression, rows) + error_bound(field(derived.name), rows))) & _has_one_hole(
        own, rows, is_hole, owner
    )
    found = is_hole & fits[owner] & (leaf.marginal.low <= solutions) & (solutions <= leaf.marginal.high)
    places = np.where(found, len(own) + np.cumsum(found) - 1, np.arange(len(own)))
    values = leaf.grid.to_arrow(solutions[found], leaf.type)
    return mapped_at(records, leaf.path, lambda array: pa.concat_arrays([array, values]).take(places))


def _has_one_hole(own: Rows, rows: Rows, is_hole: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """A sum skips an item's other nulls, which are unknown too."""
    holes = (
        np.sum([is_hole, *(np.isnan(one.values) for one in own.fields.values())], axis=0)
        if own is not rows
        else is_hole
    )
    return np.bincount(owner, holes, len(rows)) == 1
