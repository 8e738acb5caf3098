"""Finds numbers, of any shape, in a `Calendar`'s tables. It works in 64 bits, and nothing here is learned."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.calendar.calendar import HARMONICS
from nestcodec.codecs.formulas import Computed, in_64_bits
from nestcodec.codecs.values import Number
from nestcodec.nn.types import Array, Tree

FEATURES = 2 * HARMONICS + 7 + 8
CYCLES = 300  # repeats of the tables, before them and after them
_MOST_UNROLLED = 3  # rounds of a search


class Position(NamedTuple):
    """Where a cell starts. Days are counted within their cycle."""

    cycle: Array
    day: Array
    slot: Array
    part: Array  # of the slot, that lies before it
    cells: Array  # in the slot


class Stretch(NamedTuple):
    """The latest stretch of open time that has begun by x."""

    is_open: Array  # whether x is in it
    first: Array
    last: Array
    earlier: Array  # x if it is open, or else the nearest open cell on this side
    later: Array
    rank: Array  # the number of open cells before `earlier`, in its cycle


def wide(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Let code in 32 bits call it."""
    return partial(in_64_bits, function)


def joined(pair: Number | Array) -> Array:
    return pair[0].astype(jnp.float64) + pair[1].astype(jnp.float64)


def split(x: Array) -> Number:
    return Computed(x, x).exact.number


def at(table: Array, *index: Array) -> Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _number_at(table: Array, *index: Array) -> Array:
    return joined(Number(at(table[0], *index), at(table[1], *index)))


def search(size: int, shape: tuple[int, ...], is_reached: Callable[[Array], Array]) -> Array:
    """Give the last index below `size` that is reached, or else zero."""
    strides = (2 ** np.arange((size - 1).bit_length())[::-1]).astype(np.int32)

    def halve(found: jax.Array, stride: Array) -> tuple[jax.Array, None]:
        trial = jnp.minimum(found + stride, np.int32(size - 1))
        return jnp.where(is_reached(trial), trial, found), None

    return jax.lax.scan(halve, jnp.zeros(shape, jnp.int32), strides, unroll=len(strides) <= _MOST_UNROLLED)[0]


def _last_not_above(table: Array, x: Array) -> Array:
    return search(table.shape[-1], x.shape, lambda index: _number_at(table, index) <= x)


def _wrapped(tables: Tree, x: Array) -> tuple[Array, Array]:
    """Give the cycle, and the same time in the cycle that the tables hold."""
    first, period = joined(tables["days"][:, 0]), joined(tables["period"])
    cycle = jnp.clip(jnp.floor((x - first) / period), -CYCLES, CYCLES)
    return cycle, jnp.clip(x - cycle * period, first, first + period - 1)


def day_of(tables: Tree, x: Array) -> Array:
    """A zone's clocks never stray from those of the first day by more than a day."""
    days, x = tables["days"], _wrapped(tables, x)[1]
    guess = jnp.clip((x - joined(days[:, 0])) / tables["cells"], 1, days.shape[1] - 2).astype(jnp.int32)
    return (
        guess + (_number_at(days, guess + 1) <= x).astype(jnp.int32) - (_number_at(days, guess) > x).astype(jnp.int32)
    )


def position_of(tables: Tree, x: Array) -> Position:
    (cycle, inside), day, slots = _wrapped(tables, x), day_of(tables, x), tables["slots"]
    within, pattern = inside - _number_at(tables["days"], day), at(tables["pattern"], day)
    slot = jnp.sum(at(joined(slots)[:, 1:-1], pattern) <= within[..., None], axis=-1, dtype=jnp.int32)
    start, end = (_number_at(slots, pattern, edge) for edge in (slot, slot + 1))
    cells = jnp.maximum(end - start, 1)
    part = (within - start) / cells
    return Position(cycle.astype(jnp.float32), day, slot, part.astype(jnp.float32), cells.astype(jnp.float32))


@wide
def locate(tables: Tree, x: Number) -> Position:
    return position_of(tables, joined(x))


@wide
def number_at(tables: Tree, cycle: Array, day: Array, slot: Array, part: Number, first: Number, last: Number) -> Number:
    """Undo `locate`, and hold the result between two numbers. A part past either end of the slot wraps around."""
    start, end = (_number_at(tables["slots"], at(tables["pattern"], day), edge) for edge in (slot, slot + 1))
    within = jnp.minimum(start + jnp.floor((joined(part) - jnp.floor(joined(part))) * (end - start)), end - 1)
    x = _number_at(tables["days"], day) + within + cycle * joined(tables["period"])
    return split(jnp.clip(x, joined(first), joined(last)))


def stretch_of(tables: Tree, x: Array) -> Stretch:
    cycle, inside = _wrapped(tables, x)
    index, shift = _last_not_above(tables["opens"], inside), cycle * joined(tables["period"])
    first, last = _number_at(tables["opens"], index), _number_at(tables["closes"], index)
    is_open, following = inside <= last, _number_at(tables["opens"], index + 1) + shift
    count = _number_at(tables["open_before"], index) + jnp.minimum(inside, last) - first
    earlier, later = jnp.where(is_open, x, last + shift), jnp.where(is_open, x, following)
    return Stretch(is_open, first + shift, last + shift, earlier, later, count)


def advanced(tables: Tree, x: Array, steps: Array) -> Array:
    """Move by `steps` open cells. From closed time, the first step forward reaches the next opening."""
    count = stretch_of(tables, x).rank + steps
    index, shift = _last_not_above(tables["open_before"], count), x - _wrapped(tables, x)[1]
    return _number_at(tables["opens"], index) + count - _number_at(tables["open_before"], index) + shift


@wide
def nearest_open(tables: Tree, x: Number, first: Number, last: Number) -> tuple[Number, Number]:
    """Give the nearest open cells before x and after it, held between two numbers."""
    stretch = stretch_of(tables, joined(x))
    earlier, later = (split(jnp.clip(end, joined(first), joined(last))) for end in (stretch.earlier, stretch.later))
    return earlier, later


def weekday_of(tables: Tree, day: Array) -> Array:
    return jax.lax.rem(day + tables["first_weekday"], np.int32(7))


def features(tables: Tree, x: Number) -> Array:
    """Give [B, FEATURES]: waves of the time of day, of the month and of the year, the weekday and the month's ends."""
    _, day, slot, part, _ = locate(tables, x)
    start, end = (at(tables["hours"], edge) for edge in (slot, slot + 1))
    first, after = (at(tables["month_starts"], at(tables["month"], day) + more) for more in (0, 1))
    daily = (start + part * (end - start))[:, None] * np.arange(1, HARMONICS + 1, dtype=np.float32)[None]
    longer = jnp.stack([(day - first) / (after - first), day / 365.25, day / 182.625], axis=1)
    angles = 2 * np.pi * jnp.concatenate([daily * (tables["cells"] > 1), longer], axis=1)
    marks = [weekday_of(tables, day)[:, None] == np.arange(7)[None], jnp.stack([day == first, day == after - 1], 1)]
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles), *(mark.astype(jnp.float32) for mark in marks)], axis=1)
