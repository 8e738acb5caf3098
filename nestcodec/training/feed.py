"""Batches for the devices of one process, in an order that depends on the seed and the position alone."""

from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs.values import is_scalar
from nestcodec.nn.types import Tree
from nestcodec.runtime.batches import Batch, batch, capacities_for, cut, record_sizes
from nestcodec.schemas.labelled import TextAdapter
from nestcodec.schemas.nested import StructAdapter
from nestcodec.training.corpus import Corpus

_ROWS = 256  # in a step, at the fullest level of the records
_ROWS_WITH_LISTS = 512  # items of one list are alike, so a step needs more of them
_MOST_VALUES = 2**14  # in a step, beyond which a wide table outgrows the cache


class Position(NamedTuple):
    """How far training has read: whole shards, over all epochs, and batches of the next."""

    shards: int = 0
    batches: int = 0


class Feed:
    def __init__(self, root: StructAdapter, corpus: Corpus, seed: int) -> None:
        self._root, self._corpus, self._seed = root, corpus, [seed, jax.process_index()]
        self._devices, rng = jax.local_device_count(), np.random.default_rng(self._seed)
        first = root.encode(corpus.shards[0](), rng)
        thinned = any(isinstance(adapter, TextAdapter) and adapter.share < 1 for adapter in root.walk())
        self._only_shard = first if len(corpus.shards) == 1 and not thinned else None
        sizes = record_sizes(first)
        cells = jax.tree.leaves(first, is_leaf=is_scalar)
        self.values_a_record = max(sum(cell[0].size for cell in cells if is_scalar(cell)) / len(sizes), 1)
        fullest = sizes.mean(axis=0).max() * corpus.records * jax.process_count()
        rows = _ROWS if sizes.shape[1] == 1 else _ROWS_WITH_LISTS
        rows = np.clip(_MOST_VALUES * sizes.mean(axis=0).max() / self.values_a_record, rows / 4, rows)
        # Small data still gets several steps an epoch, and large data gets the speed of larger batches.
        rows = min(max(fullest / 8, 32), rows) * np.clip(2 ** np.floor(np.log2(fullest / 2e5) / 2), 1, 4)
        self._capacities = capacities_for(sizes, max(int(rows) // jax.device_count(), 8))
        sample = rng.permutation(len(sizes))[:50_000]
        self.records_a_step = len(sample) / np.ceil(len(list(cut(sizes, sample, self._capacities))) / self._devices)
        self.validation = list(self._batches(root.encode(corpus.validation, rng)))

    def _batches(self, value: Tree, rng: np.random.Generator | None = None, skip: int = 0) -> Iterator[Batch]:
        """Give the records once, shuffled if there is an `rng`, without the first `skip` batches."""
        sizes = record_sizes(value)
        order = np.arange(len(sizes)) if rng is None else rng.permutation(len(sizes))
        runs = islice(cut(sizes, order, self._capacities), skip * self._devices, None)
        while step := list(islice(runs, self._devices)):
            shape = np.max([capacities for _, capacities in step], axis=0)
            step += [(order[:0], shape)] * (self._devices - len(step))
            parts = [batch(value, rows, shape) for rows, _ in step]
            yield parts[0] if self._devices == 1 else jax.tree.map(lambda *arrays: np.stack(arrays), *parts)

    def after(self, position: Position) -> Iterator[tuple[Position, Batch]]:
        """Give batches without end, each with the position that follows it."""
        shards, skip = self._corpus.shards, position.batches
        for visit in count(position.shards):
            rng = np.random.default_rng([*self._seed, visit])
            value = self._only_shard or self._root.encode(shards[visit % len(shards)](), rng)
            pa.default_memory_pool().release_unused()
            for number, next_batch in enumerate(self._batches(value, rng, skip), skip + 1):
                yield Position(visit, number), next_batch
            skip = 0
            del value  # so that two shards are never in memory at once
