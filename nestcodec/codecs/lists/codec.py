"""Lists. Axes: B lists, N flat items, C the width of the conditioning vector."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.bernoulli import BERNOULLI, Bernoulli
from nestcodec.codecs.context import Context, Exact, exact_values, is_exact
from nestcodec.codecs.dependency import NEVER
from nestcodec.codecs.lists.lanes import ItemDistribution, LaneSampler, ListDistribution
from nestcodec.codecs.lists.rules import NO_RULES, ListRules, Seen, Stop
from nestcodec.codecs.plan import Draw, Plan
from nestcodec.codecs.protocol import FIXED, Codec, Loss, Params, Part, Socket
from nestcodec.codecs.repeats import USED
from nestcodec.codecs.values import Layout, Ragged, align, layout, masked, take
from nestcodec.common.names import Path
from nestcodec.nn.layers import Conditioner, Dense, Pure
from nestcodec.nn.noise import Noise
from nestcodec.nn.recurrence import POSITION_FEATURES, Past, Recurrence, accumulate, greatest, shifted
from nestcodec.nn.types import Array, Tree

MAX_LENGTH = 10_000


class ListLoss(NamedTuple):
    """Summed over each list."""

    length: Loss
    items: Tree


class _Embedded(NamedTuple):
    """What the encoder tells the decoder of each item."""

    places: Layout
    after: Past  # the history up to and including the item
    previous: Tree
    h: Tree
    seen: tuple[Seen, ...]  # up to and including the item
    stop: Stop | None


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
        rules: what it holds at most once, and what ends it.
        provisional: whether `fit` may find lists of one length to be tuples or vectors instead.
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
    rules: ListRules = NO_RULES
    provisional: bool = False
    composite = True

    @property
    def embedding_size(self) -> int:
        return POSITION_FEATURES + self.item.embedding_size + self.width

    @property
    def children(self) -> Mapping[str, Codec]:
        return {"": self.item}

    def with_children(self, children: Mapping[str, Codec]) -> ListCodec:
        return replace(self, item=children[""])

    def parts(self, params: Params, d: ListDistribution) -> Mapping[str, Part]:
        return {"": Part(self.item, params["item"], d.positions.items.item)}

    @property
    def references(self) -> tuple[Path, ...]:
        return tuple(path for path in self.item.references if path[0] != USED)

    def padded(self, siblings: Sequence[ListCodec]) -> ListCodec:
        reach = np.max(list(zip_longest(*(sibling.reach for sibling in siblings), fillvalue=0.0)), axis=1)
        return replace(self, item=self.item.padded([sibling.item for sibling in siblings]), padding=reach)

    def scratch_size(self, with_items: bool) -> float:
        each = self.embedding_size + self.item.scratch_size(with_items)
        return self.embedding_size + with_items * self.mean_length * each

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
        if self.padding is None or self.item.signature is None or any(self.rules):
            return None
        widths = self.width, self.stop_width, self.widest_condition
        return "list", self.item.signature, self.cap, self.least, widths, self.padding.tobytes()

    @property
    def mean_length(self) -> float:
        return float(self.reach.sum())

    def longest(self, rows: int) -> int:
        """Give about how long the longest of `rows` lists is."""
        return max(int(np.count_nonzero(rows * self.reach >= 1)), 1)

    def blank(self, rows: int, capacity: float = 1) -> Ragged:
        """Keep space for the items of `rows` lists, unless they are unusually long."""
        square = self.reach @ (2 * np.arange(len(self.reach)) + 1)
        deviation = max(rows * (square - self.mean_length**2), 0) ** 0.5
        items = capacity * (rows * self.mean_length + 4 * deviation + len(self.reach))
        none = jnp.zeros(rows, jnp.int32)
        # The lists inside get more rows, and so more space, without a `capacity` that would compound with depth.
        return Ragged(none, none, self.item.blank(max(min(math.ceil(items), rows * self.cap), 1)))

    @property
    def recurrence(self) -> Pure:
        return Pure(Recurrence, self.item.embedding_size, self.width)

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        inputs = min(socket.condition_size, self.widest_condition) + self.embedding_size
        another = np.clip(self._survival / np.maximum(np.append([1], self._survival[:-1]), 1e-30), 1e-6, 1 - 1e-6)
        another = np.pad(another, (0, len(self.reach) - len(another)), "edge")
        params = {
            "item": self.item.init(rng, Socket(inputs if self.item.composite else 2 * self.width)),
            "history": self.recurrence.init(rng),
            "stop": Pure(Conditioner, inputs, self.stop_width).init(rng),
            "head": BERNOULLI.init(rng, Socket(self.stop_width)),
            FIXED: {"another": np.log(another / (1 - another)).astype(np.float32)},
        }
        if not self.item.composite:
            params["next"] = Pure(Conditioner, inputs, 2 * self.width).init(rng)
        if socket.condition_size > self.widest_condition:
            params["narrow"] = Pure(Dense, socket.condition_size, self.widest_condition).init(rng)
        return params

    def _narrowed(self, params: Params, context: Context) -> Context:
        """Give what the items inherit. What preceded the list in an outer one reaches them through c alone."""
        c = context.vector
        if "narrow" in params:
            c = Pure(Dense, c.shape[1], self.widest_condition)(params["narrow"], c)
        return Context(c, context.references)

    def empty_past(self, rows: int) -> Past:
        return Past(
            jnp.zeros(rows, jnp.int32), jnp.zeros((rows, self.item.embedding_size)), jnp.zeros((rows, self.width))
        )

    def another(self, params: Params, c: Array, past: Past) -> Bernoulli:
        inputs = jnp.concatenate([c, past.vector()], axis=1)
        hidden = Pure(Conditioner, inputs.shape[1], self.stop_width)(params["stop"], inputs)
        d = BERNOULLI.distribution(params["head"], hidden, take(params[FIXED]["another"], past.length))
        forced = jnp.where(past.length >= self.cap, NEVER, jnp.where(past.length < self.least, -NEVER, d.logit))
        return d._replace(logit=forced)

    def _item_condition(self, params: Params, c: Array, past: Past) -> Array:
        inputs = jnp.concatenate([c, past.vector()], axis=1)
        if self.item.composite:
            return inputs
        return Pure(Conditioner, inputs.shape[1], 2 * self.width)(params["next"], inputs)

    def item_context(
        self,
        params: Params,
        owners: Context,
        past: Past,
        previous: Tree,
        seen: Sequence[Seen],
        noise: Noise | None = None,
    ) -> Context:
        """`owners` has a row for each item, and the rest speak of the items before it."""
        known = dict(zip(self.references, owners.references, strict=False))
        for at, rule in enumerate(self.rules.unique):
            known[(USED, *rule.path)] = rule.used(seen[at], noise and noise.fold(-1 - at))
        references = tuple(known[path] for path in self.item.references if path in known)
        return Context(self._item_condition(params, owners.vector, past), references, previous)

    def embed(self, params: Params, x: Ragged, previous: Tree) -> tuple[Array, Tree]:
        places = layout(x)
        exact = exact_values(x.items, places.valid)
        earlier = jax.tree.map(lambda values: _latest_known(values, places), exact, is_leaf=is_exact)
        embeddings, h = self.item.embed(params["item"], x.items, earlier)
        position = jnp.where(places.valid, places.position, 0)
        states = accumulate(*self.recurrence(params["history"], embeddings, position), greatest(x.lengths))
        after = Past(position + 1, embeddings, states)
        whole = masked(x.lengths > 0, take(after, x.starts + x.lengths - 1))
        seen = self.rules.seen_so_far(exact, position)
        stop = self.rules.stop(exact, seen, after.length)
        return whole.vector(), x._replace(items=_Embedded(places, after, earlier, h, seen, stop))

    def predict(self, params: Params, context: Context, h: Ragged) -> ListDistribution:
        items, context, rows = h.items, self._narrowed(params, context), len(h.lengths)
        owners = context.at(items.places.owner)
        before, seen = masked(items.after.length > 1, jax.tree.map(shifted, (items.after, items.seen)))
        inside = self.item_context(params, owners, before, items.previous, seen)
        item = self.item.predict(params["item"], inside, items.h)
        # One call serves for "is there a first?" and for every "is there another?".
        pasts = jax.tree.map(lambda *parts: jnp.concatenate(parts), self.empty_past(rows), items.after)
        answers = self.another(params, jnp.concatenate([context.vector, owners.vector]), pasts)
        first, later = (Bernoulli(*(part[span] for part in answers)) for span in (np.s_[:rows], np.s_[rows:]))
        later = later if items.stop is None else items.stop.imposed_on(later)
        return ListDistribution(first, h._replace(items=ItemDistribution(item, later, items.places)))

    def loss(self, params: Params, x: Ragged, d: ListDistribution) -> ListLoss:
        item, another, places = d.positions.items
        more = places.position + 1 < take(x.lengths, places.owner)
        losses = ListLoss(BERNOULLI.loss(None, more, another), self.item.loss(params["item"], x.items, item))
        summed = jax.tree.map(
            lambda part: jax.ops.segment_sum(part, places.owner, len(x.lengths)), masked(places.valid, losses)
        )
        first = BERNOULLI.loss(None, x.lengths > 0, d.first)
        return summed._replace(length=jax.tree.map(jnp.add, first, summed.length))

    def sample(self, params: Params, noise: Noise, context: Context, plan: Plan) -> Draw:
        return LaneSampler(self, params, noise, self._narrowed(params, context), plan).run()


def _latest_known(values: Exact, places: Layout) -> Exact:
    """For each item, give the nearest earlier value in its list that is not null."""
    index = align(jnp.arange(len(values.known)), values.known)
    latest = shifted(jax.lax.cummax(jnp.where(values.known, index + 1, 0), axis=0)) - 1
    coarse, fine = (jnp.take_along_axis(jnp.asarray(part), jnp.maximum(latest, 0), axis=0) for part in values.number)
    known = latest >= index - align(places.position, values.known)
    return Exact(masked(known, coarse), masked(known, fine), known)
