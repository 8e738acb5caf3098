"""What a sampler is told, and what it answers. Axes: B rows, R options."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nestcodec.codecs.values import Ragged, is_scalar, take
from nestcodec.nn.types import Array, Tree

DRAWN = -1  # the source of a value that was copied from nowhere
SHIFTED = -2  # the same, after a shift


class Action(enum.IntEnum):
    FREE = 0
    SET = 1  # replace the draw
    SHIFT = 2  # add to the draw
    GIVEN = 3  # take one of some values, and weight the row by their probability
    BETWEEN = 4  # draw inside a range, and weight the row by its probability
    KEEP = 5  # keep the factual value, even though something before it has changed
    REDRAW = 6  # forget the factual value's noise, and draw afresh
    GO_ON = 7  # answer yes to a list's "is there another?". Unlike SET, it does not count against overlap


class LeafInstructions(NamedTuple):
    """An instruction for each row of one leaf, or of one yes-or-no draw."""

    action: Array
    options: Tree  # [B, R]: `choices` values, a shift, or the two ends of a range
    choices: Array
    source: Array  # the host's number for the first option

    def ask_for(self, action: Action) -> Array:
        return self.action == int(action)


class ItemInstructions(NamedTuple):
    exists: LeafInstructions
    item: Tree


class ListInstructions(NamedTuple):
    """For B lists, `ItemInstructions` for each position. A list's last serve all its later positions."""

    positions: Ragged

    def at(self, owner: Array, position: Array) -> ItemInstructions:
        lists = take(self.positions, owner)
        return take(lists.items, lists.starts + jnp.minimum(position, lists.lengths - 1))


class Factual(NamedTuple):
    """What really happened, and the distribution that it came from, in the rows where that is `known`."""

    value: Tree
    distribution: Tree
    known: Array
    source: Array  # the host's number for the value


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plan:
    """What to do in one call of a sampler. Whatever is None costs nothing to compile or run.

    Attributes:
        active: the rows whose results will be used.
        instructions: a tree shaped like the value, with `LeafInstructions` at its leaves.
        factual: in a counterfactual, the values whose noise is kept.
        disturbed: with `factual`, the rows in which a cause differs from its factual value.
        actions: those that the instructions use. Only these are compiled.
        checks_overlap: whether to report how typical the values that are set would have been.
        capacity: multiplies the space kept for list items.
        skipped: the fields of a struct that nothing will read.
    """

    active: Array
    instructions: Tree = None
    factual: Factual | None = None
    disturbed: Array | None = None
    actions: frozenset[Action] = field(default=frozenset(), metadata={"static": True})
    checks_overlap: bool = field(default=False, metadata={"static": True})
    capacity: float = field(default=1, metadata={"static": True})
    skipped: frozenset[str] = field(default=frozenset(), metadata={"static": True})

    @property
    def copies(self) -> bool:
        """Whether any value can come from the host, rather than from a draw."""
        return self.instructions is not None or self.factual is not None

    def but(self, **changes: Any) -> Plan:
        return replace(self, **changes)

    def narrowed(self, narrow: Callable[[Tree], Tree]) -> Plan:
        """Give the plan for a part of the value. `narrow` finds that part in any tree shaped like the value."""
        factual = self.factual
        if factual is not None:
            factual = factual._replace(value=narrow(factual.value), distribution=narrow(factual.distribution))
        instructions = None if self.instructions is None else narrow(self.instructions)
        return self.but(instructions=instructions, factual=factual, skipped=frozenset())

    def part(self, name: str, *parents: Draw) -> Plan:
        """Give the plan for the child `name`, which is disturbed wherever one of the draws of its `parents` changed."""
        plan = self.narrowed(itemgetter(name))
        for parent in parents:
            plan = plan.after(parent.report.changed)
        return plan

    def after(self, changed: Array) -> Plan:
        return self if self.disturbed is None else self.but(disturbed=self.disturbed | changed)


class Report(NamedTuple):
    """What a sampler noticed about each row. A value's typicality is its probability, or for a number its tail's."""

    log_weight: Array  # log probability of what was given
    set_typicality: Array  # of the least typical value that was set
    given_typicality: Array  # of the least typical value that was given
    changed: Array  # differs from the factual value
    capped: Array  # a list reached its cap
    overflowed: Array  # lists outgrew their space, so the call must be repeated with fewer rows or more capacity

    @staticmethod
    def quiet(rows: int) -> Report:
        no = jnp.zeros(rows, bool)
        return Report(jnp.zeros(rows), jnp.ones(rows), jnp.ones(rows), no, no, no)

    def merge(self, other: Report, where: Array | bool = True) -> Report:
        return Report(
            self.log_weight + jnp.where(where, other.log_weight, 0.0),
            jnp.minimum(self.set_typicality, jnp.where(where, other.set_typicality, 1.0)),
            jnp.minimum(self.given_typicality, jnp.where(where, other.given_typicality, 1.0)),
            self.changed | (where & other.changed),
            self.capped | (where & other.capped),
            self.overflowed | (where & other.overflowed),
        )


class Draw(NamedTuple):
    """A sampler's answer. `source` mirrors `value`, and names the host's exact copy of each leaf, or is negative.

    It is None unless the plan `copies`.
    """

    value: Tree
    source: Tree
    embedding: Array
    report: Report

    @staticmethod
    def of_parts(draws: Mapping[str, Draw], embedding: Array) -> Draw:
        """Join the draws of a composite's children."""
        sources = {name: draw.source for name, draw in draws.items()}
        return Draw(
            {name: draw.value for name, draw in draws.items()},
            None if any(source is None for source in sources.values()) else sources,
            embedding,
            reduce(Report.merge, (draw.report for draw in draws.values())),
        )


def blank_source(value: Tree, plan: Plan) -> Tree:
    """Give a `Draw.source` that has the shape of `value`."""

    def visit(node: Tree) -> Array:
        return jnp.zeros(node[0].shape, jnp.int32) if is_scalar(node) else jnp.zeros_like(node, jnp.int32)

    return jax.tree.map(visit, value, is_leaf=is_scalar) if plan.copies else None
