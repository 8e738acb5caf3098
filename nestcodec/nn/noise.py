"""Randomness as a pure function of seed, record number, field and list position."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from nestcodec.nn.types import Array

_BLOCK = 16


def _scramble(bits: Array) -> Array:
    """MurmurHash3's finaliser: a bijection on 32 bits in which each input bit flips about half the output bits."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class Noise(NamedTuple):
    """One 64-bit key for each of B rows.

    A row's draws depend on its key alone, so batch sizes and shards change nothing. The hash fuses into the
    arithmetic around it, where a `jax.random` key for each row would compile to a loop at every draw.
    """

    high: Array
    low: Array

    @staticmethod
    def for_records(seed: int, numbers: np.ndarray) -> Noise:
        """Make the keys of the records with these numbers, on the host."""
        offset, stride = np.random.SeedSequence(seed).generate_state(2, np.uint64)
        keys = numbers.astype(np.uint64) * (stride | np.uint64(1)) + offset
        return Noise((keys >> np.uint64(32)).astype(np.uint32), keys.astype(np.uint32))

    def fold(self, label: Array | int) -> Noise:
        """Derive independent keys, one set for each integer `label`."""
        salt = (jnp.asarray(label).astype(jnp.uint32) + 1) * np.uint32(0x9E3779B9)
        low = self.low ^ _scramble(self.high + salt)
        return Noise(self.high ^ _scramble(low + np.uint32(0x7F4A7C15)), low)

    def bits(self) -> Array:
        """Draw B unsigned 32-bit integers."""
        return _scramble(self.low ^ _scramble(self.high))

    def uniform(self) -> Array:
        """Draw B numbers strictly between 0 and 1."""
        return ((self.bits() >> 9).astype(jnp.float32) + 0.5) * 2.0**-23

    def uniforms(self, count: int) -> Array:
        """Draw [count, B] independent numbers strictly between 0 and 1."""
        return Noise(self.high[None], self.low[None]).fold(jnp.arange(count)[:, None]).uniform()


def _running_sums(weights: Array) -> Array:
    """Sum [K, B] cumulatively by triangular products, block by block, which is several times as fast as `cumsum`."""
    size, rows = weights.shape
    if size <= 3 * _BLOCK:
        return jnp.matmul(np.tri(size, dtype=np.float32), weights, precision="highest")
    blocks = jnp.pad(weights, ((0, -size % _BLOCK), (0, 0))).reshape(-1, _BLOCK, rows)
    within = jnp.matmul(np.tile(np.tri(_BLOCK, dtype=np.float32), (len(blocks), 1, 1)), blocks, precision="highest")
    before = _running_sums(within[:, -1]) - within[:, -1]
    return (within + before[:, None]).reshape(-1, rows)[:size]


def pick(weights: Array, quantile: Array) -> Array:
    """Invert the CDF of unnormalised `weights` [K, B]. A class of weight zero is never picked."""
    size, running = len(weights), _running_sums(weights)
    started = (running - weights <= (quantile * running[-1])[None]) & (weights > 0)
    return jnp.max(jnp.where(started, np.arange(size, dtype=np.float32)[:, None], 0.0), axis=0).astype(jnp.int32)
