"""Samples B lists in L lanes, one item a step in each. A lane whose list ends takes up the next one that is waiting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from nestcodec.codecs.bernoulli import BERNOULLI, Bernoulli
from nestcodec.codecs.context import Context, exact_values, is_exact
from nestcodec.codecs.lists.buffer import Buffer, compact
from nestcodec.codecs.lists.rules import ListRules, Seen, Stop
from nestcodec.codecs.plan import Action, Draw, Factual, Plan, Report, blank_source
from nestcodec.codecs.protocol import Codec, Params
from nestcodec.codecs.values import Layout, Ragged, count_rows, list_depth, select, take
from nestcodec.nn.layers import Pure
from nestcodec.nn.noise import Noise
from nestcodec.nn.recurrence import Past
from nestcodec.nn.types import Array, Tree

_STEP_OVERHEAD = 64  # what a step costs by itself, in lanes; more if its items hold lists


class ItemDistribution(NamedTuple):
    item: Tree
    another: Bernoulli  # after this item
    places: Layout


class ListDistribution(NamedTuple):
    first: Bernoulli  # whether there is any item
    positions: Ragged  # of `ItemDistribution`


class ListSteps(Protocol):
    """What the sampler needs of a `ListCodec`."""

    @property
    def item(self) -> Codec: ...
    @property
    def least(self) -> int: ...
    @property
    def cap(self) -> int: ...
    @property
    def mean_length(self) -> float: ...
    @property
    def recurrence(self) -> Pure: ...
    @property
    def rules(self) -> ListRules: ...
    def longest(self, rows: int) -> int: ...
    def blank(self, rows: int, capacity: float) -> Ragged: ...
    def empty_past(self, rows: int) -> Past: ...
    def another(self, params: Params, c: Array, past: Past) -> Bernoulli: ...
    def item_context(
        self, params: Params, owners: Context, past: Past, previous: Tree, seen: Sequence[Seen], noise: Noise
    ) -> Context: ...


class Lanes(NamedTuple):
    busy: Array
    owner: Array
    past: Past
    previous: Tree
    seen: tuple[Seen, ...]
    report: Report


class Written(NamedTuple):
    """Items in the order in which the lanes drew them."""

    value: Tree
    source: Tree
    owner: Array
    position: Array


class Ended(NamedTuple):
    """For each of the B lists."""

    past: Past
    report: Report


class Progress(NamedTuple):
    lanes: Lanes
    served: Array  # how many lists have been given a lane
    written: Buffer  # of `Written`
    ended: Ended


@dataclass(frozen=True)
class LaneSampler:
    lists: ListSteps
    params: Params
    noise: Noise
    context: Context
    plan: Plan

    def _count_lanes(self) -> int:
        """Sampling takes about items / L + longest steps, and each costs overhead + L. This minimises the product."""
        rows, lists = len(self.plan.active), self.lists
        overhead = _STEP_OVERHEAD * 3 ** list_depth(lists.item.shapes(1))
        busy = rows * lists.mean_length / lists.longest(rows)
        return min(8 * math.ceil(max(min((overhead * busy) ** 0.5, busy), 1) / 8), rows)

    def _plan(self, active: Array, owner: Array, changed: Array) -> Plan:
        """Give the plan's rows for the lists numbered `owner`, in which something has `changed` so far."""
        return self.plan.but(active=active, disturbed=take(self.plan.disturbed, owner)).after(changed)

    def _continue(
        self, noise: Noise, c: Array, owner: Array, past: Past, changed: Array, stop: Stop | None = None
    ) -> tuple[Array, Report]:
        """Draw "is there another?" for the lists numbered `owner`. `noise` and `c` have a row for each of those."""
        lists, plan = self.lists, self._plan(jnp.ones(len(owner), bool), owner, changed)
        if plan.instructions is not None:
            exists = plan.instructions.at(owner, past.length).exists
            if stop is not None:  # a list that is made to go on still ends where a rule ends it
                is_void = stop.is_final & exists.ask_for(Action.GO_ON)
                exists = exists._replace(action=jnp.where(is_void, int(Action.FREE), exists.action))
            plan = plan.but(instructions=exists)
        if plan.factual is not None:
            x, d, known, source = take(plan.factual, owner)
            then = select(past.length == 0, d.first, take(d.positions.items.another, x.starts + past.length - 1))
            plan = plan.but(factual=Factual(past.length < x.lengths, then, known & (past.length <= x.lengths), source))
        now = lists.another(self.params, c, past)
        another, report = BERNOULLI.answer(noise.fold(2 * past.length), stop.imposed_on(now) if stop else now, plan)
        capped = (past.length >= lists.cap) & (lists.least < lists.cap)
        return another & (past.length < lists.cap), report._replace(capped=capped)

    def _item_plan(self, lanes: Lanes) -> Plan:
        plan, position = self._plan(lanes.busy, lanes.owner, lanes.report.changed), lanes.past.length
        if plan.instructions is not None:
            plan = plan.but(instructions=plan.instructions.at(lanes.owner, position).item)
        if plan.factual is not None:
            x, d, known, _ = take(plan.factual, lanes.owner)
            row = x.starts + position
            value, distribution = take((x.items, d.positions.items.item), row)
            plan = plan.but(factual=Factual(value, distribution, known & (position < x.lengths), row))
        return plan

    def _advance(self, lanes: Lanes) -> tuple[Lanes, Draw, Array]:
        """Draw one item in every lane, and whether another follows it."""
        lists, params, past = self.lists, self.params, lanes.past
        noise, owners = take(self.noise, lanes.owner), self.context.at(lanes.owner)
        context = lists.item_context(params, owners, past, lanes.previous, lanes.seen, noise)
        draw = lists.item.sample(params["item"], noise.fold(2 * past.length + 1), context, self._item_plan(lanes))
        keep, added = lists.recurrence(params["history"], draw.embedding, past.length)
        past, report = Past(past.length + 1, draw.embedding, keep * past.state + added), lanes.report.merge(draw.report)
        latest = exact_values(draw.value, lanes.busy)
        seen = tuple(map(Seen.joined, lanes.seen, lists.rules.seen_in(latest), strict=True))
        stop = lists.rules.stop(latest, seen, past.length)
        another, noticed = self._continue(noise, owners.vector, lanes.owner, past, report.changed, stop)
        previous = jax.tree.map(lambda new, old: select(new.known, new, old), latest, lanes.previous, is_leaf=is_exact)
        return Lanes(lanes.busy, lanes.owner, past, previous, seen, report.merge(noticed)), draw, another

    def _unwritten(self, items: Tree) -> Written:
        places = jnp.zeros(count_rows(items), jnp.int32)
        return Written(items, blank_source(items, self.plan), places, places)

    def run(self) -> Draw:
        lists, plan, rows, width = self.lists, self.plan, len(self.plan.active), self._count_lanes()
        nothing = Ended(lists.empty_past(rows), Report.quiet(rows))
        c, owners = self.context.vector, jnp.arange(rows)
        started, report = self._continue(self.noise, c, owners, nothing.past, nothing.report.changed)
        started &= plan.active
        queue, waiting = jnp.nonzero(started, size=rows)[0], jnp.sum(started)
        idle = jnp.zeros(width, bool)
        unknown = exact_values(lists.item.blank(width), idle)
        past, seen = lists.empty_past(width), lists.rules.seen_in(unknown)
        fresh = Lanes(idle, jnp.zeros(width, jnp.int32), past, unknown, seen, Report.quiet(width))

        def step(progress: Progress) -> Progress:
            lanes, served, written, ended = progress
            ticket = served + jnp.cumsum(~lanes.busy, dtype=jnp.int32) - 1
            lanes = select(lanes.busy, lanes, fresh._replace(busy=ticket < waiting, owner=take(queue, ticket)))
            lanes, draw, another = self._advance(lanes)
            block, count = Written(draw.value, draw.source, lanes.owner, lanes.past.length - 1), jnp.sum(lanes.busy)
            written = written.append(compact(block, jnp.nonzero(lanes.busy, size=width)[0], count), count)
            done = jnp.where(lanes.busy & ~another, lanes.owner, rows)
            ended = jax.tree.map(
                lambda to, new: to.at[done].set(new, mode="drop"), ended, Ended(lanes.past, lanes.report)
            )
            served = jnp.minimum(ticket[-1] + 1, waiting)
            return Progress(lanes._replace(busy=lanes.busy & another), served, written, ended)

        def unfinished(progress: Progress) -> Array:
            return (progress.lanes.busy.any() | (progress.served < waiting)) & ~progress.written.full

        blank = self._unwritten(lists.blank(rows, plan.capacity).items)
        empty = Buffer.like(blank, self._unwritten(lists.item.blank(width, plan.capacity)))
        _, _, written, ended = jax.lax.while_loop(unfinished, step, Progress(fresh, jnp.int32(0), empty, nothing))
        drawn, report = _in_order(written.contents(blank), written.size, ended.past.length), report.merge(ended.report)
        return Draw(
            drawn._replace(items=drawn.items.value),
            drawn._replace(items=drawn.items.source) if plan.copies else None,
            ended.past.vector(),
            report._replace(overflowed=report.overflowed | written.full),
        )


def _in_order(written: Written, count: Array, lengths: Array) -> Ragged:
    """Sort the first `count` items by list and position."""
    starts, slot = jnp.cumsum(lengths) - lengths, jnp.arange(len(written.owner))
    place = jnp.where(slot < count, starts[written.owner] + written.position, len(slot))
    return Ragged(starts, lengths, compact(written, jnp.zeros_like(slot).at[place].set(slot, mode="drop"), count))
