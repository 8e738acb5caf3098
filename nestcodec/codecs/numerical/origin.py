"""What each row's number is measured from. Axes: B rows, A atoms, S marginals. An offset is a number minus its base."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import Exact
from nestcodec.codecs.numerical.marginal import FAR
from nestcodec.codecs.protocol import Params
from nestcodec.codecs.ties import Anchors
from nestcodec.codecs.values import Number, select
from nestcodec.nn.types import Array


class Origin(NamedTuple):
    marginal: Array  # 0 for that of the number itself, 1 for that of its step from another value
    base: Number
    low: Array  # the least offset that it can take
    high: Array
    repeated: Exact  # a value that it may repeat exactly
    anchors: Anchors | None
    atoms: Array | None = None  # [B, A + 1]: their offsets, where those are not the tables' own

    @staticmethod
    def of(fixed: Params, rows: int, previous: Exact | None, anchors: Anchors | None) -> Origin:
        """`fixed` holds a `NumericalCodec`'s tables."""
        zeros = jnp.zeros(rows)
        previous = previous or Exact.unknown(zeros.shape)
        base = Number(*(zeros + part for part in fixed["centre"][0]))
        low, high = (zeros + bound for bound in fixed["bounds"][0])
        marginal: Array = zeros.astype(jnp.int32)
        if len(fixed["centre"]) > 1:  # Where a step's start is known, both its bounds and the number's own hold.
            start = step_start(fixed, previous, anchors and anchors.start)
            step_base = start.number.plus(Number(*fixed["centre"][1]))
            is_derived = anchors is not None and fixed["ties"]["is_derived"]
            moved, (least, most) = base.minus(step_base), fixed["bounds"][1]
            low = jnp.where(start.known, jnp.clip(jnp.where(is_derived, least, low + moved), least, most), low)
            high = jnp.where(start.known, jnp.clip(jnp.where(is_derived, most, high + moved), least, most), high)
            marginal, base = start.known.astype(jnp.int32), select(start.known, step_base, base)
        if anchors is None:
            return Origin(marginal, base, low, high, previous, None)
        for limit, tighter in (anchors.high, jnp.minimum), (anchors.low, jnp.maximum):
            low, high = (jnp.where(limit.known, tighter(end, limit.number.minus(base)), end) for end in (low, high))
        return Origin(marginal, base, low, high, select(fixed["repeats_limit"], anchors.first, previous), anchors)

    def by_marginal(self, parts: Sequence[Array] | Array) -> Array:
        """Choose each row's part from S arrays of [K, B or 1]."""
        chosen = parts[0] if len(parts) == 1 else jnp.where(self.marginal[None] == 1, parts[1], parts[0])
        return jnp.broadcast_to(chosen, (len(chosen), len(self.marginal)))

    def with_repeat(self, table: Array, repeat: Array) -> Array:
        """Give [A + 1, B] from a table [S, A + 1], whose last column gives way to that of the repeated value."""
        is_repeat = np.arange(table.shape[1]) == table.shape[1] - 1
        return jnp.where(is_repeat[:, None], repeat, self.by_marginal(table[..., None]))

    def atom_offsets(self, fixed: Params) -> Array:
        if self.atoms is not None:
            return self.atoms.T
        repeated = jnp.where(self.repeated.known, self.repeated.number.minus(self.base), FAR)
        return self.with_repeat(fixed["atoms"], repeated[None])

    def inside_limits(self, x: Number) -> Number:
        """Undo the rounding errors by which a draw may have passed a limit."""
        for side, limit in ((-1, self.anchors.high), (1, self.anchors.low)) if self.anchors else ():
            x = select(limit.known & (side * x.minus(limit.number) < 0), limit.number, x)
        return x


def step_start(fixed: Params, previous: Exact, start: Exact | None) -> Exact:
    earlier = previous._replace(known=previous.known & fixed["from_previous"])
    return earlier if start is None else select(fixed["from_parent"], start, earlier)
