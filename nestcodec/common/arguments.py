"""Checks on the plain arguments that many calls share."""

import numbers
import secrets
from typing import Any

from nestcodec.errors import NestcodecError


def whole_number(value: Any, name: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise NestcodecError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def shard_of(shard: tuple[int, int], seed: int | None) -> tuple[int, int]:
    index, shards = whole_number(shard[0], "shard"), whole_number(shard[1], "shards", least=1)
    if index >= shards or (shards > 1 and seed is None):
        raise NestcodecError("A shard is (i, k) with i from 0 to k - 1, and all k need the same seed. Give one.")
    return index, shards


def fresh_seed(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else whole_number(seed, "seed")
