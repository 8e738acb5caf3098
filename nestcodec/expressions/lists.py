"""Functions of the items of lists. Each takes the items end to end, with the `Groups` that they fall into."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import positions, valid_rows
from nestcodec.expressions.arithmetic import as_booleans, as_numbers, divide, operand, whole_if_possible
from nestcodec.expressions.tree import MAX_DIGITS


class Groups(NamedTuple):
    owner: np.ndarray  # [item]: its group, in ascending order
    size: int  # the number of groups, with the empty ones


def take(values: pa.Array, rows: np.ndarray) -> pa.Array:
    """Give the values in these rows, and null for a negative row."""
    return values.take(pa.array(rows, pa.int64(), mask=rows < 0))


def _row_of_each(groups: Groups, owners: np.ndarray, rows: np.ndarray) -> np.ndarray:
    chosen = np.full(groups.size, -1)
    chosen[owners] = rows
    return chosen


def _ranks(values: pa.Array) -> np.ndarray:
    """Number the values in ascending order, with one number for equal values, and nulls last."""
    if pa.types.is_null(values.type):
        return np.zeros(len(values), np.int64)
    return pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int64)


def count(groups: Groups, values: pa.Array) -> pa.Array:
    return pa.array(np.bincount(groups.owner[valid_rows(values)], minlength=groups.size))


def total(groups: Groups, values: pa.Array) -> pa.Array:
    numbers = as_numbers(values)
    exact = pa.decimal256(MAX_DIGITS, getattr(numbers.type, "scale", 0))  # Arrow's sums of integers wrap around.
    wide = pa.float64() if pa.types.is_floating(numbers.type) else exact
    items = pa.table({"owner": groups.owner, "value": numbers.cast(wide)})
    sums = items.group_by("owner", use_threads=False).aggregate([("value", "sum")])
    rows = _row_of_each(groups, sums["owner"].to_numpy(), np.arange(len(sums)))
    return whole_if_possible(take(sums["value_sum"].combine_chunks(), rows).fill_null(0))


def mean(groups: Groups, values: pa.Array) -> pa.Array:
    return divide(total(groups, values), count(groups, values))


def any_true(groups: Groups, values: pa.Array) -> pa.Array:
    holds = as_booleans(values).fill_null(False).to_numpy(zero_copy_only=False)
    return pa.array(np.bincount(groups.owner[holds], minlength=groups.size) > 0)


def all_true(groups: Groups, values: pa.Array) -> pa.Array:
    return pc.invert(any_true(groups, pc.invert(as_booleans(values))))


def _first_in_order(groups: Groups, values: pa.Array, order: np.ndarray) -> pa.Array:
    owners, firsts = np.unique(groups.owner[order], return_index=True)
    return take(values, _row_of_each(groups, owners, order[firsts]))


def first(groups: Groups, values: pa.Array) -> pa.Array:
    return _first_in_order(groups, values, np.arange(len(values)))


def last(groups: Groups, values: pa.Array) -> pa.Array:
    return _first_in_order(groups, values, np.arange(len(values))[::-1])


def extreme(direction: str, groups: Groups, values: pa.Array) -> pa.Array:
    return _first_in_order(groups, values, pc.array_sort_indices(values, direction).to_numpy().astype(np.int64))


def previous(groups: Groups, values: pa.Array) -> pa.Array:
    is_first = np.diff(groups.owner, prepend=-1) != 0
    return take(values, np.where(is_first, -1, np.arange(len(values)) - 1))


def running(summary: Callable[[Groups, pa.Array], pa.Array], groups: Groups, values: pa.Array) -> pa.Array:
    """Give each item the summary of its list up to and including it, by joining stretches that double in length."""
    if summary is mean:
        return divide(running(total, groups, values), running(count, groups, values))
    rows, place = np.arange(len(values)), positions(np.bincount(groups.owner))
    result, join, stretch = operand(summary(Groups(rows, len(rows)), values)), total if summary is count else summary, 1
    while stretch <= place.max(initial=0):
        pairs = np.column_stack([rows - stretch, rows]).ravel()
        exists = np.column_stack([place >= stretch, place >= 0]).ravel()
        result = operand(join(Groups(np.repeat(rows, 2)[exists], len(rows)), result.take(pairs[exists])))
        stretch *= 2
    return result


def running_before(summary: Callable[[Groups, pa.Array], pa.Array], groups: Groups, values: pa.Array) -> pa.Array:
    """Give each item the summary of the earlier items of its list."""
    rows, is_first = np.arange(len(values)), np.diff(groups.owner, prepend=-1) != 0
    # The first item stands alone, with nothing before it. Each of the others takes its predecessor's place.
    later = running(summary, Groups(groups.owner[~is_first], groups.size), values.take(rows[~is_first] - 1))
    nothing = operand(summary(Groups(rows[:0], 1), values[:0])).cast(later.type)
    return pa.concat_arrays([nothing, later]).take(np.where(is_first, 0, np.cumsum(~is_first)))


def unique(groups: Groups, values: pa.Array) -> pa.Array:
    """Mark the items that repeat no earlier item of their list."""
    _, firsts = np.unique(np.column_stack([groups.owner, _ranks(values)]), axis=0, return_index=True)
    return pa.array(np.isin(np.arange(len(values)), firsts), mask=~valid_rows(values))


def determines(*operands: pa.Array) -> pa.Array:
    """Mark the rows whose last operand is the commonest among those that agree in the others. Nulls take no part."""
    ranks = np.column_stack([_ranks(values) for values in operands])  # [row, operand]
    is_known = np.all([valid_rows(values) for values in operands], axis=0)
    cases, case_of_row = np.unique(ranks, axis=0, return_inverse=True)
    commonest_first = np.argsort(-np.bincount(case_of_row, is_known), kind="stable")
    _, usual = np.unique(cases[commonest_first, :-1], axis=0, return_index=True)
    return pa.array(np.isin(case_of_row, commonest_first[usual]), mask=~is_known)
