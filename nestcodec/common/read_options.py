"""The few choices that settle what a text file leaves open."""

import dataclasses
import shlex
from collections.abc import Sequence
from typing import Any

from nestcodec.errors import NestcodecError, suggestion

OTHER_KEYS = "_other_keys"  # the map that holds an object's data keys where fields stand beside them


def _option(default: Any, kind: type, description: str, choices: tuple[str, ...] = ()) -> Any:
    metadata = {"help": description, "type": kind, "choices": choices, "multiple": default == ()}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Options for CSV and JSON files. Each field's metadata holds its `help`, `type`, `choices` and `multiple`."""

    encoding: str = _option("utf-8", str, "Text encoding of a CSV or JSON file.")
    delimiter: str | None = _option(None, str, "Character between the cells of a CSV file, or 'tab'.")
    quoting: str | None = _option(None, str, "Whether quotes enclose cells or are just text.", ("standard", "none"))
    skip_rows: int | None = _option(None, int, "Number of lines above the header of a CSV file.")
    names: Sequence[str] = _option((), str, "Column names, in order, for a CSV file that has no header.")
    decimal: str | None = _option(None, str, "Decimal mark of numbers.", (".", ","))
    date_order: str | None = _option(None, str, "The order of day, month and year in 01/02/24.", ("dmy", "mdy", "ymd"))
    earliest_year: int | None = _option(None, int, "The earliest year that a two-digit year can mean, such as 1950.")
    missing: Sequence[str] = _option((), str, "A further text that stands for a missing value, in any column.")
    text: Sequence[str] = _option((), str, "A column to keep as text, whatever it looks like.")
    json_key: str | None = _option(None, str, "Key (dotted, if nested) of the list of records in a JSON object.")
    maps: Sequence[str] = _option((), str, "A JSON field whose objects have data as their keys.")
    structs: Sequence[str] = _option((), str, "A JSON field whose keys are all names of fields; '.' is the record.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind, choices = getattr(self, field.name), field.metadata["type"], field.metadata["choices"]
            if field.metadata["multiple"]:
                values = [value] if isinstance(value, str | int | float) else value or ()
                object.__setattr__(self, field.name, tuple(map(str, values)))
            elif value != field.default and (not isinstance(value, kind) or (choices and value not in choices)):
                expected = " or ".join(map(repr, choices)) or f"of type {kind.__name__}"
                raise NestcodecError(f"The option {field.name} must be {expected}, not {value!r}.")
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and not (
            len(self.delimiter) == 1 and self.delimiter.isascii() and self.delimiter not in '"\r\n\0'
        ):
            raise NestcodecError(f"The delimiter must be one ASCII character such as ';', not {self.delimiter!r}.")
        if (self.skip_rows or 0) < 0:
            raise NestcodecError(f"The option skip_rows must be 0 or more, not {self.skip_rows}.")
        if self.earliest_year is not None and not 1000 <= self.earliest_year <= 9900:
            raise NestcodecError(f"The option earliest_year takes a year such as 1950, not {self.earliest_year}.")

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> ReadOptions:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in keywords.keys() - known:
            raise NestcodecError(f"There is no reading option {name!r}. {suggestion(name, known)}")
        return cls(**keywords)


def spelled(option: str, value: str | int) -> str:
    """Spell an option for a message, both ways.

    >>> print(spelled("date_order", "dmy"))
    date_order="dmy" (--date-order dmy)
    """
    keyword = f'"{value}"' if isinstance(value, str) and not set(value) & set('"\\') else repr(value)
    return f"{option}={keyword} (--{option.replace('_', '-')} {shlex.quote(str(value))})"
