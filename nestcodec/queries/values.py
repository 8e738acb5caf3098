"""The values that `do` and `given` take besides constants."""

from dataclasses import dataclass
from typing import Any

from nestcodec.errors import NestcodecError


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
class Policy:
    """Set a field by a `rule`: an expression of what came before it, such as "marker > 0.5".

    If `random`, the rule gives the probability of true, or of 1. Where the rule is null, the field is left alone.
    """

    rule: str
    random: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.rule, str):
            raise NestcodecError(
                f"A Policy's rule is an expression in a string, such as 'age > 50', not {self.rule!r}."
            )


@dataclass(frozen=True)
class Range:
    """Any value from `low` to `high`, both included. Leave out an end for no bound there."""

    low: Any = None
    high: Any = None
