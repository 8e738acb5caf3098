"""One field's training values, with what inference needs to know of each."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import stored
from nestcodec.common.names import Path, field_error
from nestcodec.errors import NestcodecError
from nestcodec.privacy.holders import MIN_RECORDS


class Column(NamedTuple):
    path: Path
    declared: pa.Field  # as in the user's schema
    values: pa.Array  # of the plain type
    owner: np.ndarray  # whose each value is: its record's number, or its person's
    sequence: np.ndarray | None = None  # each value's list, if it is in one
    leads: bool = False  # whether it is the first field of its struct
    in_graph: bool = False  # whether an edge names it
    is_cause: bool = False  # whether an edge leaves it
    public: bool = False  # whether its values are no secret
    keys: tuple[np.ndarray, ...] = ()  # for each key that repeats, each value's group
    identifiers: Mapping[Path, str] = MappingProxyType({})  # the kind of each field of its level that identifies
    follows_key: bool = False

    def where(self, keep: np.ndarray) -> "Column":
        sequence = None if self.sequence is None else self.sequence[keep]
        keys = tuple(groups[keep] for groups in self.keys)
        return self._replace(values=self.values.filter(keep), owner=self.owner[keep], sequence=sequence, keys=keys)

    @property
    def identifier(self) -> str | None:
        return self.identifiers.get(self.path)

    @property
    def has_fixed_length(self) -> bool:
        return pa.types.is_fixed_size_binary(stored(self.declared.type))

    @property
    def least_holders(self) -> int:
        """How many must hold a value for it to be stored."""
        return 1 if self.public else MIN_RECORDS

    @property
    def records(self) -> int:
        return int(np.count_nonzero(np.bincount(self.owner)))

    @property
    def follows(self) -> np.ndarray:
        """The rows that come after another value of the same list."""
        return np.zeros(0, int) if self.sequence is None else np.flatnonzero(np.diff(self.sequence) == 0) + 1

    def error(self, message: str) -> NestcodecError:
        return field_error(self.path, message)
