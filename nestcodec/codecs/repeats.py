"""Keeps a class from coming twice in a list. Axes: B rows, K classes, W words of 32 classes."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.dependency import AGAINST_RULE
from nestcodec.nn.layers import log_sum_exp
from nestcodec.nn.types import Array

USED = "\0used"  # starts the path of a reference that the nearest list answers, with the `Used` of that field
NEVER_DRAWN = AGAINST_RULE + 1  # a class with a lower log-probability has none at all in sampling
_LEFT_OUT = -1e4
_PRIMES = np.array([n for n in range(2**17, 2**17 + 800) if all(n % k for k in range(2, 364))], np.uint32)


class Used(NamedTuple):
    """The classes that the earlier items of each row's list had."""

    bits: Array  # [B, W]
    log_odds: Array  # [B]: of having one of those again all the same
    ticket: Array | None = None  # [B], in sampling: picks a stand-in that no earlier item has


def log_odds(exceptions: float) -> float:
    return float(np.log(exceptions / (1 - exceptions))) if exceptions else AGAINST_RULE


def ticket(salt: Array, turn: Array) -> Array:
    """Give a list's random numbers for its turns 0, 1, ..., of which any n in a row differ modulo n."""
    return (salt >> 2) + turn.astype(jnp.uint32) * jnp.asarray(_PRIMES)[salt % len(_PRIMES)]


def packed(classes: Array, known: Array, words: int) -> Array:
    """Give the set [B, W] that holds each row's class."""
    is_own = known[:, None] & ((classes // 32)[:, None] == jnp.arange(words)[None])
    return jnp.where(is_own, (jnp.uint32(1) << (classes % 32).astype(jnp.uint32))[:, None], jnp.uint32(0))


def without_repeats(logits: Array, used: Used) -> Array:
    """Move the used classes' logits [K, B] so that together they have their odds. The others keep their proportions."""
    bits = (used.bits.T[:, None] >> np.arange(32, dtype=np.uint32)[None, :, None]) & 1
    bits = bits.reshape(-1, logits.shape[1])[: len(logits)]
    is_used = jnp.pad(bits, ((0, len(logits) - len(bits)), (0, 0))) > 0
    old, new = (log_sum_exp(jnp.where(chosen, logits, _LEFT_OUT)) for chosen in (is_used, ~is_used))
    return jnp.where(is_used, logits + (new - old + used.log_odds)[None], logits)
