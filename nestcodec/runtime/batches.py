"""Packs records into batches of a few fixed shapes, on the host. Axes: R records, P lists in the value's tree."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from nestcodec.codecs.values import Ragged, count_rows, is_ragged, lists_in, map_rows
from nestcodec.common.arrays import spans
from nestcodec.nn.types import Tree

_VECTOR = 8  # 32-bit numbers in a CPU's vector register
_GROWTH = 4  # between the shapes for oversized values: each is compiled apart, so there must be few


class Batch(NamedTuple):
    """B rows: some records, then padding."""

    value: Tree
    weight: np.ndarray  # [B], one for a record and zero for padding


def record_sizes(tree: Tree) -> np.ndarray:
    """Give [R, 1 + P]: one, then each record's number of items in each list, depth first."""

    def visit(tree: Tree, bounds: np.ndarray) -> Iterator[np.ndarray]:
        yield np.diff(bounds)
        for lists in lists_in(tree):
            yield from visit(lists.items, np.append([0], np.cumsum(lists.lengths))[bounds])

    return np.stack(list(visit(tree, np.arange(count_rows(tree) + 1))), axis=1)


def gather(tree: Tree, rows: np.ndarray, capacities: Iterator[int]) -> Tree:
    """Copy `rows` and their items, padding each level to the next of `capacities`."""
    padded = np.zeros(next(capacities), np.intp)
    padded[: len(rows)] = rows

    def visit(node: Tree) -> Tree:
        if not is_ragged(node):
            return node.take(padded, axis=0) if len(node) else np.zeros((len(padded), *node.shape[1:]), node.dtype)
        lengths = np.zeros(len(padded), np.int32)
        lengths[: len(rows)] = node.lengths[rows]
        items = gather(node.items, spans(node.starts[rows], lengths[: len(rows)]), capacities)
        return Ragged(np.cumsum(lengths, dtype=np.int32) - lengths, lengths, items)

    return jax.tree.map(visit, tree, is_leaf=is_ragged)


def capacities_for(sizes: np.ndarray, rows: int) -> np.ndarray:
    """Give a batch shape [1 + P] whose fullest level has about `rows` rows, and that holds any record if it can."""
    mean, longest = sizes.mean(axis=0), sizes.max(axis=0)
    # Each further shape is compiled apart, so this one holds every record that is not far larger than the rest.
    longest = np.where(longest <= np.maximum(2 * rows, 4 * mean), longest, 0)
    records = max(max(rows, longest[mean.argmax()]) / mean.max(), 1.0)
    # The fullest level ends a batch. The others vary beside it, and get a deviation of slack so that they seldom do.
    deviation = (sizes - sizes[:, [mean.argmax()]] * mean / mean.max()).std(axis=0)
    wanted = records * mean + records**0.5 * deviation
    return whole_vectors(np.maximum(wanted, longest))


def whole_vectors(capacities: np.ndarray) -> np.ndarray:
    """Round capacities up to what the processor works on anyway, so that like data gets one shape."""
    return _VECTOR * np.maximum(np.ceil(capacities / _VECTOR), 1).astype(int)


def cut(sizes: np.ndarray, order: np.ndarray, capacities: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split the records in `order` into runs that fit, giving each with its capacities.

    A record too large for the usual shape starts a batch in which the levels that it overflows are 4, 16, ... times
    as large, so that one long list does not pad every batch.
    """
    ends = np.ascontiguousarray(np.cumsum(sizes[order], axis=0).T)
    start, used = 0, np.zeros(len(capacities), int)
    while start < len(order):
        shape, excess = capacities, (sizes[order[start]] / capacities).max()
        if excess > 1:
            growths = int(np.ceil(np.log(excess) / np.log(_GROWTH) - 1e-9))
            shape = np.append(capacities[0], capacities[1:] * _GROWTH**growths)
        stop = min(np.searchsorted(level, most, side="right") for level, most in zip(ends, used + shape, strict=True))
        yield order[start:stop], shape
        start, used = stop, ends[:, stop - 1]


def batch(tree: Tree, rows: np.ndarray, capacities: Sequence[int] | np.ndarray) -> Batch:
    return Batch(gather(tree, rows, iter(capacities)), (np.arange(capacities[0]) < len(rows)).astype(np.float32))


def level_sizes(tree: Tree) -> np.ndarray:
    """Give [1 + P]: the tree's number of rows, then that of the items of each list, depth first."""
    return np.concatenate([[count_rows(tree)], *(level_sizes(lists.items) for lists in lists_in(tree))])


def pad_items(tree: Tree, capacities: Iterator[int]) -> Tree:
    """Pad the items of each list to the next of `capacities` times a power of four. The tree's own rows stay."""

    def visit(node: Tree) -> Tree:
        if not is_ragged(node):
            return node
        size = next(capacities)
        while size < count_rows(node.items):
            size *= _GROWTH
        return node._replace(items=pad_rows(pad_items(node.items, capacities), size))

    return jax.tree.map(visit, tree, is_leaf=is_ragged)


def pad_rows(tree: Tree, size: int) -> Tree:
    return map_rows(lambda array: np.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1)), tree)
