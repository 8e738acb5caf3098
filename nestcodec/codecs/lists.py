"""Lists. Axes: B lists, N flat items, C the width of the conditioning vector."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.categorical import NEVER
from nestcodec.codecs.flag import Flag
from nestcodec.codecs.lanes import LaneSampler
from nestcodec.codecs.plan import Draw, Plan
from nestcodec.codecs.protocol import FIXED, Codec, Params, Socket
from nestcodec.codecs.values import (
    Anchor,
    Layout,
    Ragged,
    align,
    anchored,
    anchors_in,
    layout,
    map_anchors,
    masked,
    take,
)
from nestcodec.nn.layers import Conditioner, Dense, Network
from nestcodec.nn.noise import Noise
from nestcodec.nn.recurrence import POSITION_FEATURES, History, Past, accumulate, greatest, shifted
from nestcodec.nn.types import Array, Tree

MAX_LENGTH = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class ListCodec(Codec):
    """P(x | c) = Π_t P(another | c, x_<t) P_item(x_t | c, x_<t) · P(no other | c, x).

    The length is never drawn first: that would condition items on their own future, and no intervention on an item
    could then change it.

    Args:
        item: the codec of the items.
        cap: the length at which a stop is forced, in sampling and in the loss.
        least: the length before which no stop is allowed.
        width: the size of the state that sums up the earlier items.
        survival: P(length > t) for t = 0, 1, ..., where the stopping rule starts. `fit` supplies this and the rest.
        occupancy: the part of the rows that hold a list at all, which sizes the sampler's buffers.
        padding: a `reach` that siblings share, so that they run stacked.
        stop_width: the size of the network that decides whether there is another.
        widest_condition: a wider c is mapped down to this, or it would grow with the square of the depth of nesting.
    """

    item: Codec
    cap: int = MAX_LENGTH
    least: int = 0
    width: int = 48
    survival: np.ndarray | None = None
    occupancy: float = 1.0
    padding: np.ndarray | None = None
    note: str = ""
    stop_width: int = 32
    widest_condition: int = 256
    composite = True

    @property
    def embedding_size(self) -> int:
        return POSITION_FEATURES + self.item.embedding_size + self.width

    @property
    def children(self) -> Mapping[str, Codec]:
        return {"": self.item}

    def describe(self, child: str | None = None) -> str:
        return f"List({self.note}) of" if self.note else "List of"

    @cached_property
    def _survival(self) -> np.ndarray:
        return 0.7 ** np.arange(1, 17) if self.survival is None else self.survival

    @property
    def reach(self) -> np.ndarray:
        """The part of all rows whose lists are longer than 0, 1, ..., for sizing. Some rows may hold no list."""
        return self._survival * self.occupancy if self.padding is None else self.padding

    @property
    def signature(self) -> Hashable | None:
        if self.padding is None or self.item.signature is None:
            return None
        widths = self.width, self.stop_width, self.widest_condition
        return "list", self.item.signature, self.cap, self.least, widths, self.padding.tobytes()

    @property
    def mean_length(self) -> float:
        return float(self.reach.sum())

    def longest(self, rows: int) -> int:
        """Give about how long the longest of `rows` lists is."""
        return max(int(np.count_nonzero(rows * self.reach >= 1)), 1)

    def blank(self, rows: int, room: float = 1) -> Ragged:
        """Keep space for the items of `rows` lists, unless they are unusually long."""
        square = self.reach @ (2 * np.arange(len(self.reach)) + 1)
        deviation = max(rows * (square - self.mean_length**2), 0) ** 0.5
        items = room * (rows * self.mean_length + 4 * deviation + len(self.reach))
        none = jnp.zeros(rows, jnp.int32)
        # The lists inside get more rows, and so more space, without a `room` that would compound with depth.
        return Ragged(none, none, self.item.blank(max(min(math.ceil(items), rows * self.cap), 1)))

    @property
    def history(self) -> Network:
        return Network(History, self.item.embedding_size, self.width)

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        inputs = min(socket.condition_size, self.widest_condition) + self.embedding_size
        another = np.clip(self._survival / np.maximum(np.append(1, self._survival[:-1]), 1e-30), 1e-6, 1 - 1e-6)
        another = np.pad(another, (0, len(self.reach) - len(another)), "edge")
        params = {
            "item": self.item.init(rng, Socket(inputs if self.item.composite else 2 * self.width)),
            "history": self.history.init(rng),
            "stop": Network(Conditioner, inputs, self.stop_width).init(rng),
            "head": Flag.head(self.stop_width).init(rng),
            FIXED: {"another": np.log(another / (1 - another)).astype(np.float32)},
        }
        if not self.item.composite:
            params["next"] = Network(Conditioner, inputs, 2 * self.width).init(rng)
        if socket.condition_size > self.widest_condition:
            params["narrow"] = Network(Dense, socket.condition_size, self.widest_condition).init(rng)
        return params

    def _narrowed(self, params: Params, c: Array) -> Array:
        return Network(Dense, c.shape[1], self.widest_condition)(params["narrow"], c) if "narrow" in params else c

    def empty_past(self, rows: int) -> Past:
        return Past(
            jnp.zeros(rows, jnp.int32), jnp.zeros((rows, self.item.embedding_size)), jnp.zeros((rows, self.width))
        )

    def another(self, params: Params, c: Array, past: Past) -> Flag:
        inputs = jnp.concatenate([c, past.vector()], axis=1)
        hidden = Network(Conditioner, inputs.shape[1], self.stop_width)(params["stop"], inputs)
        flag = Flag.read(params["head"], hidden, take(params[FIXED]["another"], past.count))
        forced = jnp.where(past.count >= self.cap, NEVER, jnp.where(past.count < self.least, -NEVER, flag.logit))
        return flag._replace(logit=forced)

    def item_condition(self, params: Params, c: Array, past: Past) -> Array:
        inputs = jnp.concatenate([c, past.vector()], axis=1)
        if self.item.composite:
            return inputs
        return Network(Conditioner, inputs.shape[1], 2 * self.width)(params["next"], inputs)

    def encode(self, params: Params, x: Ragged) -> tuple[Array, Tree]:
        places = layout(x)
        previous = map_anchors(lambda anchor: _latest_known(anchor, places), anchors_in(x.items, places.valid))
        embeddings, h = self.item.encode(params["item"], anchored(x.items, previous, "previous"))
        position = jnp.where(places.valid, places.position, 0)
        states = accumulate(*self.history(params["history"], embeddings, position), greatest(x.lengths))
        after = Past(position + 1, embeddings, states)
        whole = masked(x.lengths > 0, take(after, x.starts + x.lengths - 1))
        return whole.vector(), Ragged(x.starts, x.lengths, (places, after, h))

    def decode(self, params: Params, c: Array, h: Ragged) -> Tree:
        (places, after, item_context), c = h.items, self._narrowed(params, c)
        item_c = take(c, places.owner)
        before = masked(after.count > 1, jax.tree.map(shifted, after))
        item = self.item.decode(params["item"], self.item_condition(params, item_c, before), item_context)
        pasts = jax.tree.map(lambda *parts: jnp.concatenate(parts), self.empty_past(len(c)), after)
        flags = self.another(params, jnp.concatenate([c, item_c]), pasts)
        first, later = (Flag(*(part[rows] for part in flags)) for rows in (np.s_[: len(c)], np.s_[len(c) :]))
        return first, Ragged(h.starts, h.lengths, (later, item, places))

    def loss(self, params: Params, x: Ragged, d: Tree) -> Tree:
        """Give the losses of the length and of each field of the items, summed over each list."""
        later, item, places = d[1].items
        more = places.position + 1 < take(x.lengths, places.owner)
        losses = masked(places.valid, (later.loss(more), self.item.loss(params["item"], x.items, item)))
        length, items = jax.tree.map(lambda part: jax.ops.segment_sum(part, places.owner, len(x.lengths)), losses)
        return jax.tree.map(jnp.add, d[0].loss(x.lengths > 0), length), items

    def sample(self, params: Params, noise: Noise, c: Array, plan: Plan) -> Draw:
        return LaneSampler(self, params, noise, self._narrowed(params, c), plan).run()


def _latest_known(anchor: Anchor, places: Layout) -> Anchor:
    """For each item, give the nearest earlier value in its list that is not null."""
    index = align(jnp.arange(len(anchor.known)), anchor.known)
    latest = shifted(jax.lax.cummax(jnp.where(anchor.known, index + 1, 0), axis=0)) - 1
    coarse, fine = (jnp.take_along_axis(jnp.asarray(part), jnp.maximum(latest, 0), axis=0) for part in anchor[:2])
    known = latest >= index - align(places.position, anchor.known)
    return Anchor(masked(known, coarse), masked(known, fine), known)
