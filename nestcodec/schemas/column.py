"""One field's training values, with what inference needs to know of each."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec.errors import NestcodecError
from nestcodec.names import Path, field_error


class Column(NamedTuple):
    path: Path
    declared: pa.Field  # as in the user's schema
    values: pa.Array  # of the plain type
    owner: np.ndarray  # each value's record, sorted
    sequence: np.ndarray | None = None  # each value's list, if it is in one
    leads: bool = False  # whether it is the first field of its struct
    in_graph: bool = False  # whether an edge names it
    is_cause: bool = False  # whether an edge leaves it

    def where(self, keep: np.ndarray) -> "Column":
        sequence = None if self.sequence is None else self.sequence[keep]
        return self._replace(values=self.values.filter(keep), owner=self.owner[keep], sequence=sequence)

    @property
    def records(self) -> int:
        return int(np.count_nonzero(np.diff(self.owner, prepend=-1)))

    @property
    def follows(self) -> np.ndarray:
        """The rows that come after another value of the same list."""
        return np.zeros(0, int) if self.sequence is None else np.flatnonzero(np.diff(self.sequence) == 0) + 1

    def error(self, message: str) -> NestcodecError:
        return field_error(self.path, message)
