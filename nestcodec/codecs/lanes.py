"""Samples B lists in L lanes, one item a step in each. A lane whose list ends takes up the next one that is waiting."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from nestcodec.codecs.buffer import Buffer, compact
from nestcodec.codecs.flag import Flag
from nestcodec.codecs.plan import Draw, Factual, Plan, Report, blank_source
from nestcodec.codecs.protocol import Params
from nestcodec.codecs.values import Ragged, anchors_in, count_rows, list_depth, map_anchors, select, take
from nestcodec.nn.noise import Noise
from nestcodec.nn.recurrence import Past
from nestcodec.nn.types import Array, Tree

if TYPE_CHECKING:
    from nestcodec.codecs.lists import ListCodec

_STEP_OVERHEAD = 64  # what a step costs by itself, in lanes; more if its items hold lists


class Lanes(NamedTuple):
    busy: Array
    owner: Array
    past: Past
    previous: Tree
    report: Report


class Progress(NamedTuple):
    lanes: Lanes
    served: Array  # how many lists have been given a lane
    written: Buffer  # each item, its source, its list and its position
    ended: tuple[Past, Report]  # for each of the B lists


@dataclass(frozen=True)
class LaneSampler:
    lists: "ListCodec"
    params: Params
    noise: Noise
    c: Array
    plan: Plan

    def _count_lanes(self) -> int:
        """Sampling takes about items / L + longest steps, and each costs overhead + L. This minimises the product."""
        rows, lists = len(self.c), self.lists
        overhead = _STEP_OVERHEAD * 3 ** list_depth(lists.item.shapes(1))
        busy = rows * lists.mean_length / lists.longest(rows)
        return min(8 * math.ceil(max(min((overhead * busy) ** 0.5, busy), 1) / 8), rows)

    def _continue(self, noise: Noise, c: Array, owner: Array, past: Past, disturbed: Array) -> tuple[Array, Report]:
        """Draw "is there another?" for the lists numbered `owner`. `noise` and `c` have a row for each of those."""
        lists, plan, factual = self.lists, self.plan, None
        gate = None if plan.orders is None else plan.orders.at(owner, past.count)[0]
        if plan.factual is not None:
            x, (first, flags), known, _ = take(plan.factual, owner)
            then: Flag = select(past.count == 0, first, take(flags.items[0], x.starts + past.count - 1))
            factual = Factual(past.count < x.lengths, then, known & (past.count <= x.lengths), None)
        flag = lists.another(self.params, c, past)
        another, report = flag.sample(noise.fold(2 * past.count), gate, factual, disturbed)
        capped = (past.count >= lists.cap) & (lists.least < lists.cap)
        return another & (past.count < lists.cap), report._replace(capped=capped)

    def _disturbed(self, owner: Array, report: Report) -> Array:
        return None if self.plan.factual is None else take(self.plan.disturbed, owner) | report.changed

    def _item_plan(self, lanes: Lanes) -> Plan:
        plan, position, factual = self.plan, lanes.past.count, None
        if plan.factual is not None:
            x, (_, d), known, _ = take(plan.factual, lanes.owner)
            row = x.starts + position
            factual = Factual(take(x.items, row), take(d.items[1], row), known & (position < x.lengths), row)
        return plan.but(
            active=lanes.busy,
            orders=None if plan.orders is None else plan.orders.at(lanes.owner, position)[1],
            factual=factual,
            disturbed=self._disturbed(lanes.owner, lanes.report),
            previous=lanes.previous,
            sibling=None,
        )

    def _advance(self, lanes: Lanes) -> tuple[Lanes, Draw, Array]:
        """Draw one item in every lane, and whether another follows it."""
        lists, params, past = self.lists, self.params, lanes.past
        noise, c = take((self.noise, self.c), lanes.owner)
        item_c = lists.item_condition(params, c, past)
        draw = lists.item.sample(params["item"], noise.fold(2 * past.count + 1), item_c, self._item_plan(lanes))
        keep, added = lists.history(params["history"], draw.embedding, past.count)
        past, report = Past(past.count + 1, draw.embedding, keep * past.state + added), lanes.report.merge(draw.report)
        another, noticed = self._continue(noise, c, lanes.owner, past, self._disturbed(lanes.owner, report))
        latest = anchors_in(draw.value, lanes.busy)
        previous = map_anchors(lambda new, old: select(new.known, new, old), latest, lanes.previous)
        return Lanes(lanes.busy, lanes.owner, past, previous, report.merge(noticed)), draw, another

    def _slots(self, items: Tree) -> Tree:
        places = jnp.zeros(count_rows(items), jnp.int32)
        return items, blank_source(items, self.plan), places, places

    def run(self) -> Draw:
        lists, plan, rows, width = self.lists, self.plan, len(self.c), self._count_lanes()
        started, report = self._continue(self.noise, self.c, jnp.arange(rows), lists.empty_past(rows), plan.disturbed)
        started &= plan.active
        queue, waiting = jnp.nonzero(started, size=rows)[0], jnp.sum(started)
        idle = jnp.zeros(width, bool)
        unknown = anchors_in(lists.item.blank(width), idle)
        fresh = Lanes(idle, jnp.zeros(width, jnp.int32), lists.empty_past(width), unknown, Report.quiet(width))

        def step(progress: Progress) -> Progress:
            lanes, served, written, ended = progress
            ticket = served + jnp.cumsum(~lanes.busy, dtype=jnp.int32) - 1
            lanes = select(lanes.busy, lanes, fresh._replace(busy=ticket < waiting, owner=take(queue, ticket)))
            lanes, draw, another = self._advance(lanes)
            block, count = (draw.value, draw.source, lanes.owner, lanes.past.count - 1), jnp.sum(lanes.busy)
            written = written.append(compact(block, jnp.nonzero(lanes.busy, size=width)[0], count), count)
            done = jnp.where(lanes.busy & ~another, lanes.owner, rows)
            ended = jax.tree.map(lambda to, new: to.at[done].set(new, mode="drop"), ended, (lanes.past, lanes.report))
            served = jnp.minimum(ticket[-1] + 1, waiting)
            return Progress(lanes._replace(busy=lanes.busy & another), served, written, ended)

        def unfinished(progress: Progress) -> Array:
            return (progress.lanes.busy.any() | (progress.served < waiting)) & ~progress.written.full

        blank = self._slots(lists.blank(rows, plan.room).items)
        empty = Buffer.like(blank, self._slots(lists.item.blank(width, plan.room)))
        start = Progress(fresh, jnp.int32(0), empty, (lists.empty_past(rows), Report.quiet(rows)))
        _, _, written, (past, noticed) = jax.lax.while_loop(unfinished, step, start)
        drawn, report = _in_order(written.contents(blank), written.count, past.count), report.merge(noticed)
        return Draw(
            drawn._replace(items=drawn.items[0]),
            drawn._replace(items=drawn.items[1]) if plan.copies else None,
            past.vector(),
            report._replace(overflowed=report.overflowed | written.full),
        )


def _in_order(written: Tree, count: Array, lengths: Array) -> Ragged:
    """Sort the first `count` items, which lanes wrote as they came, by list and position."""
    *items, owner, position = written
    starts, slot = jnp.cumsum(lengths) - lengths, jnp.arange(len(owner))
    place = jnp.where(slot < count, starts[owner] + position, len(owner))
    return Ragged(starts, lengths, compact(items, jnp.zeros_like(slot).at[place].set(slot, mode="drop"), count))
