"""What each row's number is measured from. Axes: B rows, A atoms, S scales. An offset is a number minus its base."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.protocol import Params
from nestcodec.codecs.scale import FAR
from nestcodec.codecs.values import Anchor, Anchors, Number, select
from nestcodec.nn.types import Array


class Frame(NamedTuple):
    scale: Array  # 0 for the number itself, 1 for its step from an anchor
    base: Number
    low: Array  # the least offset that it can take
    high: Array
    echo: Anchor  # a value that it may repeat exactly
    limit: Anchor  # the sibling that it may not pass

    @staticmethod
    def of(fixed: Params, anchors: Anchors, zeros: Array) -> "Frame":
        """`fixed` holds a `NumericalCodec`'s tables."""
        previous, sibling = (anchor or Anchor.unknown(zeros.shape) for anchor in anchors)
        base = Number(zeros + fixed["centre"][0, 0], zeros + fixed["centre"][0, 1])
        scale, low, high = zeros.astype(jnp.int32), zeros + fixed["bounds"][0, 0], zeros + fixed["bounds"][0, 1]
        if len(fixed["centre"]) > 1:
            earlier = previous._replace(known=previous.known & fixed["from_previous"])
            origin = select(fixed["from_sibling"], sibling, earlier)
            start = Number(*origin[:2]).plus(Number(*fixed["centre"][1]))
            moved, (least, most) = base.minus(start), fixed["bounds"][1]
            low = jnp.where(origin.known, jnp.clip(low + moved, least, most), low)
            high = jnp.where(origin.known, jnp.clip(high + moved, least, most), high)
            scale, base = origin.known.astype(jnp.int32), select(origin.known, start, base)
        limit = sibling._replace(known=sibling.known & (fixed["side"] != 0))
        edge = -base.minus(limit)
        above, below = limit.known & (fixed["side"] > 0), limit.known & (fixed["side"] < 0)
        low, high = (
            jnp.where(above, jnp.maximum(end, edge), jnp.where(below, jnp.minimum(end, edge), end))
            for end in (low, high)
        )
        return Frame(scale, base, low, high, select(fixed["side"] != 0, sibling, previous), limit)

    def by_scale(self, parts: Sequence[Array]) -> Array:
        """Choose each row's part from S arrays of [K, B or 1]."""
        chosen = parts[0] if len(parts) == 1 else jnp.where(self.scale[None] == 1, parts[1], parts[0])
        return jnp.broadcast_to(chosen, (len(chosen), len(self.scale)))

    def with_echo(self, table: Array, echo: Array) -> Array:
        """Give [A + 1, B] from a table [S, A + 1], whose last column gives way to the echo's."""
        is_echo = np.arange(table.shape[1]) == table.shape[1] - 1
        return jnp.where(is_echo[:, None], echo, self.by_scale(table[..., None]))

    def atom_offsets(self, fixed: Params) -> Array:
        return self.with_echo(fixed["atoms"], jnp.where(self.echo.known, -self.base.minus(self.echo), FAR)[None])
