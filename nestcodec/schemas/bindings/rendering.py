"""A sampler's draws on their way back to Arrow."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import DRAWN
from nestcodec.common.names import Path
from nestcodec.nn.types import Tree
from nestcodec.schemas.bindings.instructions import FROM_OPTIONS


@dataclass
class Rendering:
    """What the bindings share while they turn draws into Arrow arrays, batch after batch."""

    seed: int
    shard: int = 0
    shards: int = 1
    exact: Mapping[Path, pa.Array] = field(default_factory=dict)
    copied: dict[Path, np.ndarray | None] = field(default_factory=dict)  # the rows that `complete` must leave alone
    stand_ins: dict[Path, np.ndarray] = field(default_factory=dict)  # their numbers, for `complete`; else negative
    sources: dict[Path, np.ndarray | None] = field(default_factory=dict)  # as in `Drawn`, for `complete`
    factual: pa.Array | None = None  # the batch's whole records, of which `Drawn.factual` is a field
    issued: Counter[Path] = field(default_factory=Counter)
    shifted: Counter[Path] = field(default_factory=Counter)
    shifted_outside: Counter[Path] = field(default_factory=Counter)  # of the training range

    def note_copies(self, path: Path, source: Tree) -> None:
        self.copied[path] = None if source is None else np.asarray(source) != DRAWN

    def serials(self, path: Path, count: int) -> np.ndarray:
        """Give numbers that this field has not had before, in this shard or any other."""
        self.issued[path] += count
        return np.arange(self.issued[path] - count, self.issued[path]) * self.shards + self.shard


class Drawn(NamedTuple):
    """One field of a batch that was drawn.

    Attributes:
        source: as in `Draw`.
        factual: the field in the records whose noise was kept, which sources refer to by row.
        nulls: the rows that are null, whatever their value.
    """

    value: Tree
    source: Tree = None
    factual: pa.Array = None
    nulls: np.ndarray | None = None

    @property
    def mask(self) -> pa.Array:
        return None if self.nulls is None else pa.array(self.nulls)

    def masked(self, array: pa.Array) -> pa.Array:
        return array if self.nulls is None else array.take(pa.array(np.arange(len(array)), mask=self.nulls))

    def with_copies(self, array: pa.Array, options: pa.Array) -> pa.Array:
        """Give each row of a leaf the factual value or the option that its source names, or else its own."""
        if self.source is None:
            return self.masked(array)
        factual, options = (array[:0] if part is None else part for part in (self.factual, options))
        copied = np.where(self.source >= FROM_OPTIONS, self.source - FROM_OPTIONS + len(factual), self.source)
        is_own = (self.source < 0) | (copied >= len(factual) + len(options))
        rows = np.where(is_own, np.arange(len(array)), len(array) + copied)
        return pa.concat_arrays([array, factual, options]).take(pa.array(rows, mask=self.nulls))
