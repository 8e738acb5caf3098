"""What each row's number is measured from. Axes: B rows, A atoms, S marginals. An offset is a number minus its base."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import Context, Exact
from nestcodec.codecs.dependency import parent_in
from nestcodec.codecs.numerical.marginal import FAR
from nestcodec.codecs.protocol import Params
from nestcodec.codecs.values import Number, select
from nestcodec.nn.types import Array


class Origin(NamedTuple):
    marginal: Array  # 0 for that of the number itself, 1 for that of its step from another value
    base: Number
    low: Array  # the least offset that it can take
    high: Array
    repeated: Exact  # a value that it may repeat exactly
    limit: Exact  # the parent that it may not pass

    @staticmethod
    def of(fixed: Params, context: Context) -> "Origin":
        """`fixed` holds a `NumericalCodec`'s tables."""
        zeros = jnp.zeros(len(context.vector))
        previous, parent = (exact or Exact.unknown(zeros.shape) for exact in (context.previous, parent_in(context)))
        base = Number(*(zeros + part for part in fixed["centre"][0]))
        low, high = (zeros + bound for bound in fixed["bounds"][0])
        marginal = zeros.astype(jnp.int32)
        if len(fixed["centre"]) > 1:  # Where a step's start is known, both its bounds and the number's own hold.
            earlier = previous._replace(known=previous.known & fixed["from_previous"])
            start = select(fixed["from_parent"], parent, earlier)
            step_base = start.number.plus(Number(*fixed["centre"][1]))
            moved, (least, most) = base.minus(step_base), fixed["bounds"][1]
            low = jnp.where(start.known, jnp.clip(low + moved, least, most), low)
            high = jnp.where(start.known, jnp.clip(high + moved, least, most), high)
            marginal, base = start.known.astype(jnp.int32), select(start.known, step_base, base)
        limit = parent._replace(known=parent.known & (fixed["side"] != 0))
        edge = limit.number.minus(base)
        above, below = limit.known & (fixed["side"] > 0), limit.known & (fixed["side"] < 0)
        low, high = (
            jnp.where(above, jnp.maximum(end, edge), jnp.where(below, jnp.minimum(end, edge), end))
            for end in (low, high)
        )
        return Origin(marginal, base, low, high, select(fixed["side"] != 0, parent, previous), limit)

    def by_marginal(self, parts: Sequence[Array] | Array) -> Array:
        """Choose each row's part from S arrays of [K, B or 1]."""
        chosen = parts[0] if len(parts) == 1 else jnp.where(self.marginal[None] == 1, parts[1], parts[0])
        return jnp.broadcast_to(chosen, (len(chosen), len(self.marginal)))

    def with_repeat(self, table: Array, repeat: Array) -> Array:
        """Give [A + 1, B] from a table [S, A + 1], whose last column gives way to that of the repeated value."""
        is_repeat = np.arange(table.shape[1]) == table.shape[1] - 1
        return jnp.where(is_repeat[:, None], repeat, self.by_marginal(table[..., None]))

    def atom_offsets(self, fixed: Params) -> Array:
        repeated = jnp.where(self.repeated.known, self.repeated.number.minus(self.base), FAR)
        return self.with_repeat(fixed["atoms"], repeated[None])
