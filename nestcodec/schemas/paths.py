"""Finds the field that a dotted path names."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import is_list
from nestcodec.common.names import ROWS, Path, dotted, field_error
from nestcodec.errors import NestcodecError, suggestion
from nestcodec.schemas.types import field_paths


class Span(NamedTuple):
    """Positions in a list, from `start` up to but not including `stop`."""

    start: int = 0
    stop: int | None = None

    @property
    def end(self) -> float:
        return np.inf if self.stop is None else self.stop

    def holds(self, position: Any) -> Any:
        """Say whether it includes a position, or each of an array of them."""
        return (position >= self.start) & (position < self.end)

    def covers(self, other: Span) -> bool:
        return self.start <= other.start and other.end <= self.end

    def meets(self, other: Span) -> bool:
        return self.start < other.end and other.start < self.end


Steps = tuple[str | Span, ...]
Route = tuple[str | int | Span, ...]  # a name for each struct on the way, and a position or a slice for each list
_POSITION = re.compile(r"\[(-?\d{1,15}|\*?|(?:-?\d{1,15})?:(?:-?\d{1,15})?)\]")


class Target(NamedTuple):
    steps: Steps  # a name for each struct on the way, and a span for each list
    type: pa.DataType

    @property
    def path(self) -> Path:
        return names(self.steps)

    def error(self, message: str) -> NestcodecError:
        return field_error(self.path, message)

    def items(self) -> Target:
        """Go on through any lists, to every item."""
        return Target((*self.steps, Span()), self.type.value_type).items() if is_list(self.type) else self


class Location(NamedTuple):
    """Where a path in an expression leads. Unlike a `Target`, it tells one item from a slice of one."""

    route: Route
    type: pa.DataType

    def items(self) -> Location:
        """Go on through any lists, to every item."""
        return Location((*self.route, Span()), self.type.value_type).items() if is_list(self.type) else self


def names(steps: Route) -> Path:
    return tuple(step for step in steps if isinstance(step, str))


def every_item(steps: Steps) -> Steps:
    return tuple(step if isinstance(step, str) else Span() for step in steps)


def quoted(text: str, mark: str = "`") -> str:
    return mark + text.replace(mark, 2 * mark) + mark


def known_paths(root: pa.DataType) -> list[str]:
    return [dotted(found) for found, _ in field_paths(root)]


def _list_step(text: str) -> int | Span:
    if ":" not in text:
        return Span() if text in ("", "*") else int(text)
    start, stop = text.split(":")
    return Span(int(start or 0), int(stop) if stop else None)


def _readings(text: str, here: Location) -> Iterator[Location]:
    """Give every way to read `text`, which follows the path to `here`, as names that exist."""
    if not text:
        yield here
    elif is_list(here.type) and (position := _POSITION.match(text)):
        item = Location((*here.route, _list_step(position[1])), here.type.value_type)
        yield from _readings(text[position.end() :], item)
    elif text[0] == "." and pa.types.is_struct((here := here.items()).type):
        for field in here.type:
            inside = Location((*here.route, field.name), field.type)
            spellings = list(dict.fromkeys([field.name, f"`{field.name}`", quoted(field.name)]))
            if inside.route == (ROWS,) and is_list(field.type):
                yield from _readings(text, inside)
                spellings += ["rows"] * ("rows" not in [*here.type.names, *field.type.value_type.names])
            for spelling in spellings:
                if text.startswith(spelling, 1):
                    yield from _readings(text[1 + len(spelling) :], inside)


def is_path(text: str, root: pa.DataType) -> bool:
    return any(_readings(f".{text}", Location((), root)))


def locate(path: Any, root: pa.DataType, role: str) -> Location:
    """Resolve a dotted path, or a tuple of names, in a plain struct type. `role` says who asks, for the error."""
    text = ".".join(f"`{name}`" for name in path) if isinstance(path, tuple) else str(path)
    readings = list(_readings(f".{text}", Location((), root)))
    if len(readings) > 1:
        spelled = " or ".join(".".join(f"`{name}`" for name in names(reading.route)) for reading in readings)
        raise NestcodecError(f"{role} names {text!r}, which could be several fields. Write {spelled}.")
    if not readings:
        known = known_paths(root)
        inner = [name for name in known if name.endswith(f".{text}")]
        remedy = f"Did you mean {inner[0]!r}?" if inner else suggestion(text, known)
        raise NestcodecError(f"{role} names {text!r}, which is not a field. {remedy}")
    return readings[0]


def find(path: Any, root: pa.DataType, role: str) -> Target:
    """Resolve a path that names items of each list on its way: all, one, or a slice, counted from the start."""
    route, kind = locate(path, root, role)
    steps = tuple(Span(step, step + 1) if isinstance(step, int) else step for step in route)
    for span in (step for step in steps if isinstance(step, Span)):
        if min(span.start, span.end) < 0:
            raise NestcodecError(
                f"{role} names {path!r}, but takes no negative position, since a list's end is not known in advance. "
                "Count from the start, as in [2]."
            )
        if span.end <= span.start:
            raise NestcodecError(f"{role} names {path!r}, whose slice is empty. [1:3] is the second and third items.")
    return Target(steps, kind)


def find_field(path: Any, root: pa.DataType, role: str) -> Path:
    """Resolve a path that must name a whole field, not one position of a list."""
    target = find(path, root, role)
    if any(isinstance(step, Span) and step != Span() for step in target.steps):
        raise NestcodecError(f"{role} names {path!r}, but takes no list position. Write {dotted(target.path)!r}.")
    return target.path
