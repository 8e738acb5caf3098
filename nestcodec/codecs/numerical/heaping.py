"""Whole numbers that are mostly multiples of a stride, as fares are of 50 cents. Axes: A atoms, B rows.

The logistics give each multiple the mass of the cell around it. A fixed share of that goes to the cell's other numbers.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.values import Number, select
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree


class Heaping(NamedTuple):
    """The default changes nothing, and pads a number that is stacked with a heaped one."""

    stride: Array | int = 1
    exceptions: Array | float = 0.0  # the share of the logistics' draws that are no multiple

    def tables(self) -> Tree:
        return {name: np.array(value, np.float32) for name, value in self._asdict().items()}

    @property
    def applies(self) -> Array:
        return jnp.asarray(self.stride > 1)

    def excess(self, x: Number) -> Array:
        """Give how far each number lies above its nearest multiple. The remainders of floats are exact."""
        remainder = jnp.fmod(x.coarse, self.stride) + jnp.fmod(x.fine, self.stride)
        return jnp.where(self.applies, jnp.round(remainder) - self.stride * jnp.floor(remainder / self.stride + 0.5), 0)

    def _past(self, base: Number, offset: Array) -> Array:
        return self.excess(base.plus(Number(offset, jnp.zeros_like(offset))))

    def multiples(self, base: Number, low: Array, high: Array) -> tuple[Array, Array]:
        """Give the offsets of the first and last multiples in a range, or else both of the nearest one."""
        above_low, above_high = self._past(base, low), self._past(base, high)
        first = low - above_low + self.stride * (above_low > 0)
        last = high - above_high - self.stride * (above_high < 0)
        return jnp.where(first <= last, first, low - above_low), jnp.where(first <= last, last, high - above_high)

    def log_share(self, x: Number) -> Array:
        """Give the log of the part of its cell's mass that each number has."""
        other = self.exceptions / jnp.maximum(self.stride - 1, 1)
        return jnp.log(jnp.where(self.excess(x) == 0, 1 - self.exceptions, other))

    def draw(self, noise: Noise, base: Number, offset: Array, x: Number, low: Array, high: Array) -> Number:
        """Move x, which is at `offset` from `base`, to its multiple or now and then elsewhere in that cell."""
        excess, (first, last) = self.excess(x), self.multiples(base, low, high)
        other = jnp.floor(noise.fold(0).uniform() * (self.stride - 1)) + 1
        other = jnp.where(other >= self.stride / 2, other - self.stride, other)
        # Rounding errors may put a draw in the cell past the last, and a cell may reach past the range.
        nearest = offset - excess
        move = self.stride * ((nearest < first - self.stride / 2) * 1.0 - (nearest > last + self.stride / 2)) - excess
        other = jnp.where((offset + move + other < low) | (offset + move + other > high), -other, other)
        move += jnp.where(noise.fold(1).uniform() < self.exceptions, other, 0.0)
        is_inside = (low <= offset + move) & (offset + move <= high)
        return select(is_inside & self.applies, x.plus(Number(move, jnp.zeros_like(move))), x)
