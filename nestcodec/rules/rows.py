"""A nested table as rules see it: flat columns of numbers, for the records and for the items of each list."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import SECONDS_A_DAY

_FURTHEST = 9e10  # Seconds from 1970: thousands of years, and still inside every calendar.
_PARTS = {"year": pc.year, "month": pc.month, "day": pc.day, "weekday": pc.day_of_week, "hour": pc.hour}
_PARTS |= {"minute": pc.minute, "second": pc.second}


@dataclass(frozen=True, eq=False)
class Field:
    """One number for each row, and NaN for null.

    Times are in seconds and booleans are 0 or 1. A text is its rank among the texts of all fields. An identifier
    has the binary type, whatever its values.
    """

    values: np.ndarray
    type: pa.DataType


@dataclass(eq=False)
class Rows:
    """The records, or the items of one list, in order. Fields and lists go by their printed expressions."""

    owner: np.ndarray  # Each row's row in the parent. A record is its own owner.
    position: np.ndarray  # Its place in its list.
    parent: Rows | None = None
    fields: dict[str, Field] = field(default_factory=dict)
    lists: dict[str, Rows] = field(default_factory=dict)
    nulls: dict[str, np.ndarray] = field(default_factory=dict)  # Where other parts, as structs and lists, are null.
    texts: pa.Array = field(default_factory=lambda: pa.array([], pa.large_binary()))  # Sorted. The records have them.

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def root(self) -> Rows:
        return self if self.parent is None else self.parent.root

    @cached_property
    def record(self) -> np.ndarray:
        return self.owner if self.parent is None else self.parent.record[self.owner]

    def walk(self, name: str = "") -> Iterator[tuple[str, Rows]]:
        yield name, self
        for inner, items in self.lists.items():
            yield from items.walk(inner)

    def look_up(self, name: str) -> Field:
        """Give a field of these rows, or of the rows that enclose them."""
        if name in self.fields or self.parent is None:
            return self.fields[name]
        outer = self.parent.look_up(name)
        return Field(outer.values[self.owner], outer.type)

    def is_null(self, name: str) -> np.ndarray:
        """Mark the rows in which a field, a struct or a list is null."""
        if name in self.fields:
            return np.isnan(self.fields[name].values)
        if name in self.nulls:
            return self.nulls[name]
        return np.zeros(len(self), bool) if self.parent is None else self.parent.is_null(name)[self.owner]

    def rank(self, text: str) -> float:
        """Give the number that stands for a text. One that no field has falls between its neighbours."""
        texts, wanted = self.root.texts, text.encode()
        at = bisect_left(texts, wanted, key=lambda scalar: scalar.as_py())
        return at if at < len(texts) and texts[at].as_py() == wanted else at - 0.5

    def take(self, chosen: np.ndarray, parent: Rows | None = None, owner: np.ndarray | None = None) -> Rows:
        """Give the marked records, with their lists."""
        at, renumbered = np.flatnonzero(chosen), np.cumsum(chosen) - 1
        rows = Rows(np.arange(len(at)) if owner is None else owner[at], self.position[at], parent, texts=self.texts)
        rows.fields = {name: Field(own.values[at], own.type) for name, own in self.fields.items()}
        rows.nulls = {name: marks[at] for name, marks in self.nulls.items()}
        for name, items in self.lists.items():
            rows.lists[name] = items.take(chosen[items.owner], rows, renumbered[items.owner])
        return rows


def is_instant(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def calendar_parts(kind: pa.DataType) -> list[str]:
    """Name the parts that a value of this type has."""
    days = ["year", "month", "day", "weekday"] if is_instant(kind) else []
    return days + (["hour", "minute", "second"] if pa.types.is_timestamp(kind) or pa.types.is_time(kind) else [])


def calendar_part(times: Field, part: str) -> np.ndarray:
    """Give a part of each time in the field's own zone. Monday is 0, and "date" is the day's start in seconds."""
    seconds = np.where(np.abs(times.values) < _FURTHEST, np.floor(times.values), np.nan)
    stamps = (
        pa.array(seconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s", getattr(times.type, "tz", None)))
    )
    if part == "date":
        return np.asarray(pc.local_timestamp(stamps).cast(pa.int64()), float) // SECONDS_A_DAY * SECONDS_A_DAY
    return np.asarray(_PARTS[part](stamps), float)
