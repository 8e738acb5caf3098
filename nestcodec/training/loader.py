"""Turns a batcher's record numbers into padded batches for the devices of one process.

The order depends on the seed and the position alone. Axes: R records, P lists in the value's tree.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs.values import is_scalar, lists_in
from nestcodec.errors import NestcodecError
from nestcodec.nn.types import Tree
from nestcodec.runtime.batches import Batch, batch, cut, record_sizes, whole_vectors
from nestcodec.schemas.bindings import Binding
from nestcodec.training.batcher import PackingBatcher, packed_steps
from nestcodec.training.corpus import Corpus
from nestcodec.training.trainer import Batcher

_SLACK = 4  # standard deviations: a step that overflows its shape compiles another, which must be rare


class Position(NamedTuple):
    """How far training has read: whole shards, over all epochs, and batches of the next."""

    shards: int = 0
    batches: int = 0


class DataLoader:
    def __init__(self, root: Binding, corpus: Corpus, seed: int, batcher: Batcher | None) -> None:
        self._root, self._corpus, self._seed = root, corpus, [seed, jax.process_index()]
        self._devices, rng = jax.local_device_count(), np.random.default_rng(self._seed)
        first = root.encode(corpus.shards[0](), rng)
        self._only_shard = first if len(corpus.shards) == 1 and not root.varies_by_pass else None
        sizes, self.depth = record_sizes(first), _list_depth(first)
        cells = jax.tree.leaves(first, is_leaf=is_scalar)
        self.values_a_record = max(sum(cell[0].size for cell in cells if is_scalar(cell)) / len(sizes), 1)
        if batcher is None:
            batcher = PackingBatcher.plan(sizes, self.values_a_record, corpus.records, rng)
            self._capacities = batcher.capacities
        else:
            self._capacities = _capacities_for_mean(sizes, batcher.batch_size / self._devices)
        self.batcher: Batcher = batcher

        held_out = root.encode(corpus.validation, rng)
        sizes = record_sizes(held_out)
        steps = packed_steps(sizes, np.arange(len(sizes)), self._capacities)
        self.validation = [self._batch(held_out, sizes, rows) for rows in steps]

    def after(self, position: Position) -> Iterator[tuple[Position, Batch]]:
        """Give batches without end, each with the position that follows it."""
        shards, skip = self._corpus.shards, position.batches
        for visit in count(position.shards):
            rng = np.random.default_rng([*self._seed, visit])
            value = self._only_shard or self._root.encode(shards[visit % len(shards)](), rng)
            pa.default_memory_pool().release_unused()
            sizes, number = record_sizes(value), skip
            for number, rows in enumerate(islice(self.batcher.epoch(sizes, rng), skip, None), skip + 1):
                yield Position(visit, number), self._batch(value, sizes, _record_numbers(rows, len(sizes)))
            if not number:
                raise NestcodecError(f"The batcher gave no step for {len(sizes):,} records. Give one at least.")
            skip = 0
            del value  # so that two shards are never in memory at once

    def _batch(self, value: Tree, sizes: np.ndarray, rows: np.ndarray) -> Batch:
        """Deal one step's records out to the devices, on a leading axis if there are several."""
        capacities = self._capacities
        while len(runs := list(cut(sizes, rows, capacities))) > self._devices:
            capacities = 2 * capacities
        runs += [(rows[:0], capacities)] * (self._devices - len(runs))
        shape = np.max([needed for _, needed in runs], axis=0)
        parts = [batch(value, run, shape) for run, _ in runs]
        return parts[0] if self._devices == 1 else jax.tree.map(lambda *arrays: np.stack(arrays), *parts)


def _list_depth(value: Tree) -> int:
    return max((1 + _list_depth(lists.items) for lists in lists_in(value)), default=0)


def _capacities_for_mean(sizes: np.ndarray, records: float) -> np.ndarray:
    """Give a shape [1 + P] that nearly always holds a Poisson number of random records, with that mean."""
    deviation = np.sqrt(records * np.mean(np.square(sizes, dtype=float), axis=0))
    return whole_vectors(records * sizes.mean(axis=0) + _SLACK * deviation)


def _record_numbers(step: Any, records: int) -> np.ndarray:
    rows = np.asarray(step)
    if rows.ndim != 1 or (rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= records)):
        raise NestcodecError(
            f"The batcher must give each step as a vector of record numbers from 0 to {records - 1:,}, not {rows!r}. "
            "For a mask, give np.flatnonzero(mask)."
        )
    return rows.astype(np.intp, copy=False)
