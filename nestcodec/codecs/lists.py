"""Lists. Axes: B lists, N flat items, L lanes, C the width of the conditioning vector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.buffer import Buffer, compact
from nestcodec.codecs.categorical import NEVER
from nestcodec.codecs.flag import Flag
from nestcodec.codecs.history import POSITION_FEATURES, History, accumulate, describe_position, shifted
from nestcodec.codecs.layers import Conditioner, Dense, Network
from nestcodec.codecs.noise import Noise
from nestcodec.codecs.plan import Draw, Factual, Gate, Plan, Report, blank_source
from nestcodec.codecs.protocol import FIXED, Codec, Params, Socket
from nestcodec.codecs.values import (
    Anchor,
    Array,
    Layout,
    Ragged,
    Tree,
    align,
    anchored,
    anchors_in,
    count_rows,
    layout,
    list_depth,
    map_anchors,
    masked,
    select,
    take,
)

MAX_LENGTH = 10_000
_STEP_OVERHEAD = 64  # what a step of sampling costs by itself, in lanes; more if its items hold lists
_STOP_WIDTH = 32
_WIDEST_CONDITION = 256  # or it would grow with the square of the depth of nesting


class ListOrders(NamedTuple):
    """Instructions for B lists: one (Gate, item orders) for each position. The last serves all later positions."""

    positions: Ragged

    def at(self, owner: Array, position: Array) -> tuple[Gate, Tree]:
        starts, lengths = take(self.positions[:2], owner)
        return take(self.positions.items, starts + jnp.minimum(position, lengths - 1))


class Past(NamedTuple):
    """All that the next item knows of the earlier ones."""

    count: Array
    last: Array  # the latest item's embedding
    state: Array

    def vector(self) -> Array:
        return jnp.concatenate([describe_position(self.count), self.last, self.state], axis=1)


class Lanes(NamedTuple):
    """The lists that are being sampled. A lane whose list ends takes up the next one that is waiting."""

    busy: Array
    owner: Array
    past: Past
    previous: Tree
    report: Report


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
    """

    item: Codec
    cap: int = MAX_LENGTH
    least: int = 0
    width: int = 48
    survival: np.ndarray | None = None
    occupancy: float = 1.0
    note: str = ""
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
    def mean_length(self) -> float:
        """Over all rows, of which some may hold no list."""
        return float(self._survival.sum() * self.occupancy)

    def blank(self, rows: int, room: float = 1) -> Ragged:
        """Keep space for the items of `rows` lists, unless they are unusually long."""
        square = self._survival @ (2 * np.arange(len(self._survival)) + 1) * self.occupancy
        deviation = max(rows * (square - self.mean_length**2), 0) ** 0.5
        items = room * (rows * self.mean_length + 4 * deviation + len(self._survival))
        none = jnp.zeros(rows, jnp.int32)
        # The lists inside get more rows, and so more space, without a `room` that would compound with depth.
        return Ragged(none, none, self.item.blank(max(min(math.ceil(items), rows * self.cap), 1)))

    def lanes(self, rows: int) -> int:
        """Choose how many of `rows` lists to sample at once.

        Sampling takes about items / lanes + longest steps, and each costs overhead + lanes. This minimises the product.
        """
        longest = max(np.count_nonzero(rows * self.occupancy * self._survival >= 1), 1)
        overhead = _STEP_OVERHEAD * 3 ** list_depth(jax.eval_shape(lambda: self.item.blank(1)))
        busy = rows * self.mean_length / longest
        return min(8 * math.ceil(max(min((overhead * busy) ** 0.5, busy), 1) / 8), rows)

    @property
    def _history(self) -> Network:
        return Network(History, self.item.embedding_size, self.width)

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        inputs = min(socket.condition_size, _WIDEST_CONDITION) + self.embedding_size
        another = np.clip(self._survival / np.maximum(np.append(1, self._survival[:-1]), 1e-30), 1e-6, 1 - 1e-6)
        params = {
            "item": self.item.init(rng, Socket(inputs if self.item.composite else 2 * self.width)),
            "history": self._history.init(rng),
            "stop": Network(Conditioner, inputs, _STOP_WIDTH).init(rng),
            "head": Flag.head(_STOP_WIDTH).init(rng),
            FIXED: {"another": np.log(another / (1 - another)).astype(np.float32)},
        }
        if not self.item.composite:
            params["next"] = Network(Conditioner, inputs, 2 * self.width).init(rng)
        if socket.condition_size > _WIDEST_CONDITION:
            params["narrow"] = Network(Dense, socket.condition_size, _WIDEST_CONDITION).init(rng)
        return params

    def _narrowed(self, params: Params, c: Array) -> Array:
        return Network(Dense, c.shape[1], _WIDEST_CONDITION)(params["narrow"], c) if "narrow" in params else c

    def _empty(self, rows: int) -> Past:
        return Past(
            jnp.zeros(rows, jnp.int32), jnp.zeros((rows, self.item.embedding_size)), jnp.zeros((rows, self.width))
        )

    def _another(self, params: Params, c: Array, past: Past) -> Flag:
        inputs = jnp.concatenate([c, past.vector()], axis=1)
        hidden = Network(Conditioner, inputs.shape[1], _STOP_WIDTH)(params["stop"], inputs)
        flag = Flag.read(params["head"], hidden, take(params[FIXED]["another"], past.count))
        forced = jnp.where(past.count >= self.cap, NEVER, jnp.where(past.count < self.least, -NEVER, flag.logit))
        return flag._replace(logit=forced)

    def _item_condition(self, params: Params, c: Array, past: Past) -> Array:
        inputs = jnp.concatenate([c, past.vector()], axis=1)
        if self.item.composite:
            return inputs
        return Network(Conditioner, inputs.shape[1], 2 * self.width)(params["next"], inputs)

    def encode(self, params: Params, x: Ragged) -> tuple[Array, Tree]:
        places = layout(x)
        previous = map_anchors(lambda anchor: _latest_known(anchor, places), anchors_in(x.items, places.valid))
        embeddings, h = self.item.encode(params["item"], anchored(x.items, previous, "previous"))
        position = jnp.where(places.valid, places.position, 0)
        states = accumulate(*self._history(params["history"], embeddings, position), jnp.max(x.lengths))
        after = Past(position + 1, embeddings, states)
        whole = masked(x.lengths > 0, take(after, x.starts + x.lengths - 1))
        return whole.vector(), Ragged(x.starts, x.lengths, (places, after, h))

    def decode(self, params: Params, c: Array, h: Ragged) -> Tree:
        (places, after, item_context), c = h.items, self._narrowed(params, c)
        item_c = take(c, places.owner)
        before = masked(after.count > 1, jax.tree.map(shifted, after))
        item = self.item.decode(params["item"], self._item_condition(params, item_c, before), item_context)
        pasts = jax.tree.map(lambda *parts: jnp.concatenate(parts), self._empty(len(c)), after)
        flags = self._another(params, jnp.concatenate([c, item_c]), pasts)
        first, later = (Flag(*(part[rows] for part in flags)) for rows in (np.s_[: len(c)], np.s_[len(c) :]))
        return first, Ragged(h.starts, h.lengths, (later, item, places))

    def loss(self, params: Params, x: Ragged, d: Tree) -> Tree:
        """Give the losses of the length and of each field of the items, summed over each list."""
        later, item, places = d[1].items
        more = places.position + 1 < take(x.lengths, places.owner)
        losses = masked(places.valid, (later.loss(more), self.item.loss(params["item"], x.items, item)))
        length, items = jax.tree.map(lambda part: jax.ops.segment_sum(part, places.owner, len(x.lengths)), losses)
        return jax.tree.map(jnp.add, d[0].loss(x.lengths > 0), length), items

    def _continue(
        self, params: Params, noise: Noise, c: Array, plan: Plan, owner: Array, past: Past, disturbed: Array
    ) -> tuple[Array, Report]:
        """Draw "is there another?" for the lists numbered `owner`. `noise` and `c` have a row for each of those."""
        gate = None if plan.orders is None else plan.orders.at(owner, past.count)[0]
        factual = None
        if plan.factual is not None:
            x, (first, flags), known, _ = take(plan.factual, owner)
            flag = select(past.count == 0, first, take(flags.items[0], x.starts + past.count - 1))
            factual = Factual(past.count < x.lengths, flag, known & (past.count <= x.lengths), None)
        flag = self._another(params, c, past)
        another, report = flag.sample(noise.fold(2 * past.count), gate, factual, disturbed)
        capped = (past.count >= self.cap) & (self.least < self.cap)
        return another & (past.count < self.cap), report._replace(capped=capped)

    def _item_plan(self, plan: Plan, lanes: Lanes, disturbed: Array) -> Plan:
        position, factual = lanes.past.count, None
        orders = None if plan.orders is None else plan.orders.at(lanes.owner, position)[1]
        if plan.factual is not None:
            x, (_, d), known, _ = take(plan.factual, lanes.owner)
            row = x.starts + position
            factual = Factual(take(x.items, row), take(d.items[1], row), known & (position < x.lengths), row)
        return plan.but(
            active=lanes.busy,
            orders=orders,
            factual=factual,
            disturbed=disturbed,
            previous=lanes.previous,
            sibling=None,
        )

    def _advance(self, params: Params, noise: Noise, c: Array, plan: Plan, lanes: Lanes) -> tuple[Lanes, Draw, Array]:
        """Draw one item in every lane, and whether another follows it."""
        noise, c, past = take(noise, lanes.owner), take(c, lanes.owner), lanes.past

        def disturbed(report: Report) -> Array:
            return None if plan.factual is None else take(plan.disturbed, lanes.owner) | report.changed

        item_plan = self._item_plan(plan, lanes, disturbed(lanes.report))
        item_c = self._item_condition(params, c, past)
        draw = self.item.sample(params["item"], noise.fold(2 * past.count + 1), item_c, item_plan)
        keep, added = self._history(params["history"], draw.embedding, past.count)
        past = Past(past.count + 1, draw.embedding, keep * past.state + added)
        report = lanes.report.merge(draw.report)
        another, noticed = self._continue(params, noise, c, plan, lanes.owner, past, disturbed(report))
        previous = map_anchors(
            lambda new, old: select(new.known, new, old), anchors_in(draw.value, lanes.busy), lanes.previous
        )
        return Lanes(lanes.busy, lanes.owner, past, previous, report.merge(noticed)), draw, another

    def sample(self, params: Params, noise: Noise, c: Array, plan: Plan) -> Draw:
        rows, width, c = len(c), self.lanes(len(c)), self._narrowed(params, c)
        started, report = self._continue(params, noise, c, plan, jnp.arange(rows), self._empty(rows), plan.disturbed)
        started &= plan.active
        queue, waiting = jnp.nonzero(started, size=rows)[0], jnp.sum(started)
        idle = jnp.zeros(width, bool)
        unknown = anchors_in(self.item.blank(width), idle)
        fresh = Lanes(idle, jnp.zeros(width, jnp.int32), self._empty(width), unknown, Report.quiet(width))

        def step(carry: Tree) -> Tree:
            lanes, served, buffer, results = carry
            ticket = served + jnp.cumsum(~lanes.busy, dtype=jnp.int32) - 1
            lanes = select(lanes.busy, lanes, fresh._replace(busy=ticket < waiting, owner=take(queue, ticket)))
            lanes, draw, another = self._advance(params, noise, c, plan, lanes)
            count = jnp.sum(lanes.busy)
            block = (draw.value, draw.source, lanes.owner, lanes.past.count - 1)
            buffer = buffer.append(compact(block, jnp.nonzero(lanes.busy, size=width)[0], count), count)
            ended = jnp.where(lanes.busy & ~another, lanes.owner, rows)
            results = jax.tree.map(
                lambda to, new: to.at[ended].set(new, mode="drop"), results, (lanes.past, lanes.report)
            )
            return lanes._replace(busy=lanes.busy & another), jnp.minimum(ticket[-1] + 1, waiting), buffer, results

        def unfinished(carry: Tree) -> Array:
            return (carry[0].busy.any() | (carry[1] < waiting)) & ~carry[2].full

        def slots(items: Tree) -> Tree:
            places = jnp.zeros(count_rows(items), jnp.int32)
            return items, blank_source(items, plan), places, places

        blank = slots(self.blank(rows, plan.room).items)
        buffer = Buffer.like(blank, slots(self.item.blank(width, plan.room)))
        start = (fresh, jnp.int32(0), buffer, (self._empty(rows), Report.quiet(rows)))
        _, _, buffer, (past, noticed) = jax.lax.while_loop(unfinished, step, start)
        lists = _in_order(buffer.contents(blank), buffer.count, past.count)
        report = report.merge(noticed)
        return Draw(
            lists._replace(items=lists.items[0]),
            lists._replace(items=lists.items[1]) if plan.copies else None,
            past.vector(),
            report._replace(overflowed=report.overflowed | buffer.full),
        )


def _in_order(written: Tree, count: Array, lengths: Array) -> Ragged:
    """Sort the first `count` items, which lanes wrote as they came, by list and position."""
    *items, owner, position = written
    starts, slot = jnp.cumsum(lengths) - lengths, jnp.arange(len(owner))
    place = jnp.where(slot < count, starts[owner] + position, len(owner))
    return Ragged(starts, lengths, compact(items, jnp.zeros_like(slot).at[place].set(slot, mode="drop"), count))


def _latest_known(anchor: Anchor, places: Layout) -> Anchor:
    """For each item, give the nearest earlier value in its list that is not null."""
    index = align(jnp.arange(len(anchor.known)), anchor.known)
    latest = shifted(jax.lax.cummax(jnp.where(anchor.known, index + 1, 0), axis=0)) - 1
    coarse, fine = (jnp.take_along_axis(jnp.asarray(part), jnp.maximum(latest, 0), axis=0) for part in anchor[:2])
    known = latest >= index - align(places.position, anchor.known)
    return Anchor(masked(known, coarse), masked(known, fine), known)
