"""Calendar time, which runs as fast as the field is busy, and stands still while it is closed.

A month lasts as long as its weight; its days share that, and a day's slots share the day. Each weight is the
calendar's, times a learned function of c. Axes: B rows, K slots.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.calendar.calendar import HARMONICS
from nestcodec.codecs.calendar.lookup import CYCLES, Position, at, number_at, search, weekday_of
from nestcodec.codecs.values import Number
from nestcodec.nn.noise import Noise, pick
from nestcodec.nn.types import Array, Tree

_SIZES = 12, 7, 32, 2 * HARMONICS, 24  # the logits of months, weekdays, dates and a month's last day, waves and hours
LOGITS = sum(_SIZES)
_WAVE_GAIN = 3.0  # a habit of one hour needs large waves
_GAINS = np.repeat(np.array([1, 1, 1, _WAVE_GAIN, 1], np.float32), _SIZES)
# A term's roughness is the mean square of the logits that it makes.
_ROUGHNESS = np.repeat(np.diag([1 / 12, 1 / 7, 1 / 32, 1 / 2, 1 / 24]).astype(np.float32), _SIZES, axis=0)
_MOST_DAY_LOGIT, _MOST_SLOT_LOGIT = 7.0, 15.0  # so that open time never closes, and 32 bits hold the derivatives


class Pace(NamedTuple):
    """Each row's factors of the calendar's weights, and the month from which its time is counted."""

    seasons: Array  # [B, 12]
    weekdays: Array  # [B, 7]
    dates: Array  # [B, 32]
    slots: Array  # [B, K]
    cycle: Array
    month: Array

    @staticmethod
    def of(tables: Tree, logits: Array, cycle: Array, day: Array) -> tuple[Pace, Array]:
        """Give it with the roughness [B, 5] of its terms. All of each is shrunk, since the tables hold the average."""
        logits, days = logits * _GAINS[None], sum(_SIZES[:3])
        factors = jnp.exp(jnp.clip(logits[:, :days], -_MOST_DAY_LOGIT, _MOST_DAY_LOGIT))
        seasons, weekdays, dates = jnp.split(factors, np.cumsum(_SIZES[:2]), axis=1)
        slots = jnp.exp(jnp.clip(logits[:, days:] @ tables["basis"].T, -_MOST_SLOT_LOGIT, _MOST_SLOT_LOGIT))
        seasons /= seasons.mean(axis=1, keepdims=True)
        return Pace(seasons, weekdays, dates, slots, cycle, at(tables["month"], day)), logits**2 @ _ROUGHNESS

    def _until(self, tables: Tree, cycle: Array, month: Array) -> Array:
        before, cycles = tables["months_before"], (cycle - self.cycle)[:, None]
        return jnp.sum(self.seasons * (at(before, month) - at(before, self.month) + cycles * before[-1:]), axis=1)

    def _length(self, tables: Tree, month: Array) -> Array:
        before = tables["months_before"]
        return jnp.sum(self.seasons * (at(before, month + 1) - at(before, month)), axis=1)

    def _days(self, tables: Tree, month: Array) -> Array:
        """Give the weight [B, 31] of each day of a month."""
        first, after = (at(tables["month_starts"], month + more)[:, None] for more in (0, 1))
        days = first + np.arange(31, dtype=np.int32)[None]
        is_weekday = weekday_of(tables, days)[..., None] == np.arange(7)[None, None]
        weekdays = jnp.where(is_weekday, self.weekdays[:, None], 0.0).sum(axis=2)
        dates = jnp.where(days == after - 1, self.dates[:, 31:], self.dates[:, :31])
        return at(tables["by_month"], month) * weekdays * dates

    def _slots(self, tables: Tree, day: Array) -> Array:
        """Give the weight [B, K] of each slot of a day."""
        return at(tables["shares"], at(tables["pattern"], day), weekday_of(tables, day)) * self.slots

    def measure(self, tables: Tree, position: Position) -> tuple[Array, Array]:
        """Give the time at which a cell starts, and how long it lasts."""
        month = at(tables["month"], position.day)
        days_before, day = _split(self._days(tables, month), position.day - at(tables["month_starts"], month))
        slots_before, slot = _split(self._slots(tables, position.day), position.slot)
        length, within = self._length(tables, month), days_before + day * (slots_before + slot * position.part)
        return self._until(tables, position.cycle, month) + length * within, length * day * slot / position.cells

    def number(self, tables: Tree, time: Array, noise: Noise, first: Number, last: Number) -> Number:
        """Give the open cell that holds a time, held between two numbers."""
        whole = jnp.sum(self.seasons * tables["months_before"][-1:], axis=1)
        cycles = jnp.floor((time - self._until(tables, self.cycle, 0 * self.month)) / whole)
        cycle = jnp.clip(self.cycle + cycles, -CYCLES, CYCLES)
        month = search(len(tables["by_month"]), time.shape, lambda month: self._until(tables, cycle, month) <= time)
        month = jnp.minimum(month, tables["months"] - 1)
        length = self._length(tables, month) + 1e-30
        date, part, day_share = _find(self._days(tables, month), (time - self._until(tables, cycle, month)) / length)
        day = at(tables["month_starts"], month) + date
        slot, part, slot_share = _find(self._slots(tables, day), part)
        # What 32 bits of the time leave open is drawn, so that values do not fall on a false grid.
        blur = jnp.minimum(2.0**-22 * (jnp.abs(time) + length) / (length * day_share * slot_share + 1e-30), 1.0)
        return number_at(tables, cycle, day, slot, Number(part, blur * (noise.uniform() - 0.5)), first, last)


def _split(weights: Array, index: Array) -> tuple[Array, Array]:
    """Give the share of each row's weights that lies before an index, and that at it."""
    if weights.shape[1] == 1:
        return jnp.zeros(len(index)), jnp.ones(len(index))
    places = np.arange(weights.shape[1])[None] - index[:, None]
    before, own, total = jnp.where(jnp.stack([places < 0, places == 0, places < 2**30]), weights[None], 0.0).sum(axis=2)
    total = jnp.where(total > 0, total, 1.0)
    return before / total, own / total


def _find(weights: Array, quantile: Array) -> tuple[Array, Array, Array]:
    """Give the index of the weight that holds a quantile, the part of it that has passed, and its share."""
    index = pick(weights.T, jnp.clip(quantile, 0, 1)) if weights.shape[1] > 1 else jnp.zeros(len(weights), jnp.int32)
    before, share = _split(weights, index)
    return index, jnp.clip((quantile - before) / (share + 1e-30), 0, 1), share
