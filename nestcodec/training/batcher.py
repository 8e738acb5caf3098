"""The default batcher. Axes: R records, P lists in the value's tree."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import jax
import numpy as np

from nestcodec.runtime.batches import capacities_for, cut

# A step is sized in rows: of the records, or of the items of whichever list has the most.
_ROWS = 256  # on a CPU, fewer leave a step mostly overhead, and more give too few updates
_ROWS_WITH_LISTS = 512  # items of one list are alike, so a step needs more of them
_MOST_VALUES = 2**14  # in a step, beyond which a wide table outgrows the cache
_LEAST_STEPS = 8  # in an epoch of small data, unless they would have fewer than _LEAST_ROWS
_LEAST_ROWS = 32  # below which a gradient is mostly noise
_LARGE_DATA = 2e5  # rows; each fourfold beyond it doubles a step, which runs faster for each row
_MOST_GROWTH = 4  # of a step on large data, past which the speed gains little
_MEASURED_RECORDS = 50_000  # enough to find the mean size of a step


@dataclass(frozen=True, eq=False)
class PackingBatcher:
    """Shuffles the records, and puts in each step as many as fill one fixed shape on each device."""

    capacities: np.ndarray  # [1 + P], on one device
    batch_size: float

    @staticmethod
    def plan(sizes: np.ndarray, values_a_record: float, records: int, rng: np.random.Generator) -> PackingBatcher:
        """Choose the shape for this process's `records`, from the `sizes` [R, 1 + P] of some of them."""
        rows_a_record = sizes.mean(axis=0).max()
        all_rows = rows_a_record * records * jax.process_count()
        usual = _ROWS if sizes.shape[1] == 1 else _ROWS_WITH_LISTS
        in_cache = np.clip(_MOST_VALUES * rows_a_record / values_a_record, usual / 4, usual)
        growth = np.clip(2 ** np.floor(np.log2(all_rows / _LARGE_DATA) / 2), 1, _MOST_GROWTH)
        rows = min(max(all_rows / _LEAST_STEPS, _LEAST_ROWS), in_cache) * growth
        capacities = capacities_for(sizes, max(int(rows) // jax.device_count(), 8))

        measured = rng.permutation(len(sizes))[:_MEASURED_RECORDS]
        steps = math.ceil(len(list(cut(sizes, measured, capacities))) / jax.local_device_count())
        return PackingBatcher(capacities, len(measured) / steps)

    def epoch(self, sizes: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return packed_steps(sizes, rng.permutation(len(sizes)), self.capacities)


def packed_steps(sizes: np.ndarray, order: np.ndarray, capacities: np.ndarray) -> Iterator[np.ndarray]:
    """Split the records in `order` into steps that fill `capacities` on each device."""
    runs = cut(sizes, order, capacities)
    while step := list(islice(runs, jax.local_device_count())):
        yield np.concatenate([rows for rows, _ in step])
