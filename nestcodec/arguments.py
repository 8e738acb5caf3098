"""Checks on the plain arguments that many calls share."""

import numbers
import secrets
from typing import Any

from nestcodec.errors import NestcodecError


def whole_number(value: Any, name: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise NestcodecError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def fresh_seed(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else whole_number(seed, "seed")
