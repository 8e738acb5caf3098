"""The kinds of Python values. Values of one kind may share a field, whatever their types."""

import numbers
import sys
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

# The first that matches counts, since a bool is also a number.
_KINDS: dict[str, Any] = {
    "a boolean": bool | np.bool_,
    "a timedelta64": np.timedelta64,
    "a number": numbers.Real | Decimal,
    "a text": str,
    "a bytes object": bytes | bytearray | memoryview,
    "a date": date,
    "a timedelta": timedelta,
    "an object": Mapping,
    "a list": list | tuple | set | frozenset | np.ndarray,
}


def types_of(values: list[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def kind_of(own: type) -> str:
    return next((kind for kind, types in _KINDS.items() if issubclass(own, types)), f"a {own.__name__}")


def plain_containers(values: list[Any]) -> list[Any]:
    """Put a dict, a list or None in the place of whatever stands for one."""
    forms = {own: form for own in types_of(values) - {dict, list} if (form := _plain_form(own))}
    return [forms[type(value)](value) if type(value) in forms else value for value in values] if forms else values


def _plain_form(own: type) -> Callable[[Any], Any] | None:
    if (pd := sys.modules.get("pandas")) and own in (type(pd.NA), type(pd.NaT)):
        return lambda _: None
    if issubclass(own, np.ndarray):
        return lambda array: list(array) if array.ndim else array[()]
    return {"a list": list, "an object": dict}.get(kind_of(own))
