"""How many records a query takes at once: enough to keep the device busy, and few enough to stay small in memory."""

from typing import NamedTuple

import jax
import numpy as np

from nestcodec.codecs import Codec
from nestcodec.runtime.batches import level_sizes

SPARE_CAPACITY = 1.25  # for lists a little longer than those in training
_MOST_ROWS = 4096
_FEWEST_ROWS = 16
_FEWEST_WIDE_ROWS = 512  # below this, a wide record's fields each cost more to start than to draw
_CACHED_FLOATS = 2**22
_MOST_VALUES = 2**23  # in a batch that is drawn
_MOST_FLOATS = 2**23  # in a batch that is scored


class Sizing(NamedTuple):
    """The batch shapes [1 + P] of a model: the number of records, then of the items of each list."""

    drawing: np.ndarray
    scoring: np.ndarray  # smaller, since a record's distribution takes far more memory than its values

    @staticmethod
    def of(codec: Codec) -> Sizing:
        def shape(rows: int) -> np.ndarray:
            return level_sizes(codec.shapes(rows, SPARE_CAPACITY))

        values = sum(leaf.size for leaf in jax.tree.leaves(codec.shapes(_MOST_ROWS, SPARE_CAPACITY)))
        cached = max(_CACHED_FLOATS / codec.scratch_size(with_items=False), _FEWEST_WIDE_ROWS)
        drawing = _rows(min(cached, _MOST_VALUES * _MOST_ROWS / values))
        return Sizing(shape(drawing), shape(_rows(min(drawing, _MOST_FLOATS / codec.scratch_size(with_items=True)))))


def _rows(most: float) -> int:
    return int(np.clip(2 ** np.floor(np.log2(most)), _FEWEST_ROWS, _MOST_ROWS))
