"""The values that `do` and `given` take besides constants."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class PerRecord:
    """One value for each record, as a list, an array or a column."""

    values: Any


@dataclass(frozen=True)
class Shift:
    """Add `delta`, in the field's own units, to the value that it would have taken. A null stays null.

    For dates and times `delta` is a `datetime.timedelta`. It may be a `PerRecord`.
    """

    delta: Any


@dataclass(frozen=True)
class Range:
    """Any value from `low` to `high`, both included. Leave out an end for no bound there."""

    low: Any = None
    high: Any = None
