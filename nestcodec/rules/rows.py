"""A nested table as rules see it: flat columns of numbers, for the records and for the items of each list."""

from collections.abc import Iterator
from dataclasses import dataclass, field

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

    Times are in seconds and booleans are 0 or 1. A text is its rank among the texts of all fields.
    """

    values: np.ndarray
    type: pa.DataType


@dataclass(eq=False)
class Rows:
    """The records, or the items of one list, in order. Fields and lists go by their printed expressions."""

    owner: np.ndarray  # Each row's row in the parent. A record is its own owner.
    position: np.ndarray  # Its place in its list.
    parent: "Rows | None" = None
    fields: dict[str, Field] = field(default_factory=dict)
    lists: dict[str, "Rows"] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def record(self) -> np.ndarray:
        return self.owner if self.parent is None else self.parent.record[self.owner]

    def walk(self, name: str = "") -> Iterator[tuple[str, "Rows"]]:
        yield name, self
        for inner, items in self.lists.items():
            yield from items.walk(inner)

    def look_up(self, name: str) -> Field:
        """Give a field of these rows, or of the rows that enclose them."""
        if name in self.fields or self.parent is None:
            return self.fields[name]
        outer = self.parent.look_up(name)
        return Field(outer.values[self.owner], outer.type)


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
