"""A list's history as a state of fixed size. Axes: N items, E the width of an item's embedding, H of the state."""

from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.nn.layers import Dense, activation
from nestcodec.nn.types import Array

POSITION_FEATURES = 4


def describe_position(count: Array) -> Array:
    """Give features [N, POSITION_FEATURES] of the number of items so far."""
    count = count.astype(jnp.float32)
    marks = [jnp.where(count == number, 1.0, 0.0) for number in (0, 1)]
    return jnp.stack([*marks, 2 / (1 + count), jnp.log1p(count) - 1], axis=1)


class Past(NamedTuple):
    """All that the next item knows of the earlier ones."""

    length: Array
    last: Array  # the latest item's embedding
    state: Array

    def vector(self) -> Array:
        return jnp.concatenate([describe_position(self.length), self.last, self.state], axis=1)


class Recurrence(hk.Module):
    """state_t = keep_t state_(t-1) + (1 - keep_t) news_t, where `keep` and `news` depend on item t alone.

    So training can run all items at once. Half the units start as running means, and half as decaying averages.
    """

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__("history")
        self.averaging = np.arange(size) < size // 2
        rates = np.where(self.averaging, 0.0, np.linspace(-6.0, 2.0, size))
        self.hidden = Dense(inputs + POSITION_FEATURES, size, name="hidden")
        self.news = Dense(inputs + size, size, name="news")
        self.keep = Dense(size, size, gain=0.3, bias=rates, name="keep")

    def __call__(self, embedding: Array, position: Array) -> tuple[Array, Array]:
        """Give `keep`, which is zero for a first item, and the term added to the kept state."""
        hidden = activation(self.hidden(jnp.concatenate([embedding, describe_position(position)], axis=1)))
        seen = jnp.log(jnp.maximum(position, 1).astype(jnp.float32))[:, None]
        keep = jax.nn.sigmoid(self.keep(hidden) + jnp.where(self.averaging[None], seen, 0.0))
        keep = jnp.where(position[:, None] > 0, keep, 0.0)
        return keep, (1 - keep) * self.news(jnp.concatenate([embedding, hidden], axis=1))


def shifted(rows: Array, distance: Array | int = 1) -> Array:
    """Move rows down by `distance`, filling the top with zeros."""
    return jax.lax.dynamic_slice_in_dim(jnp.concatenate([jnp.zeros_like(rows), rows]), len(rows) - distance, len(rows))


@jax.custom_batching.custom_vmap
def greatest(numbers: Array) -> Array:
    """Give one maximum for a whole stack of siblings, so that a loop up to it stays one plain loop."""
    return jnp.max(numbers)


greatest.def_vmap(lambda size, batched, numbers: (greatest(numbers), False))


@jax.custom_vjp
def accumulate(keep: Array, added: Array, longest: Array) -> Array:
    """Solve state_t = keep_t state_(t-1) + added_t over flat items [N, H], doubling the reach each round."""

    def double(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        reach, kept, state = carry
        return 2 * reach, kept * shifted(kept, reach), state + kept * shifted(state, reach)

    return jax.lax.while_loop(lambda carry: carry[0] < longest, double, (jnp.int32(1), keep, added))[2]


def _forward(keep: Array, added: Array, longest: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    states = accumulate(keep, added, longest)
    return states, (keep, states, longest)


def _backward(saved: tuple[Array, Array, Array], gradient: Array) -> tuple[Array, Array, None]:
    """The gradient obeys the same recurrence, from the last item to the first."""
    keep, states, longest = saved
    total = accumulate(shifted(keep[::-1]), gradient[::-1], longest)[::-1]
    return total * shifted(states), total, None


accumulate.defvjp(_forward, _backward)
