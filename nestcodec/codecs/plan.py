"""What a sampler is told, and what it answers. All arrays have B rows."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nestcodec.codecs.values import Anchor, Ragged, is_scalar, take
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


def is_action(actions: Array, action: Action) -> Array:
    return actions == int(action)


class Order(NamedTuple):
    """Instructions for a leaf. `options` [B, R] holds `count` values, a shift, or the two ends of a range."""

    action: Array
    options: Tree
    count: Array
    source: Array  # the host's number for the first option


class Gate(NamedTuple):
    """Instructions for a yes-or-no draw. SET and GIVEN fix it to `answer`."""

    action: Array
    answer: Array


class ListOrders(NamedTuple):
    """Instructions for B lists: one (Gate, item orders) for each position. The last serves all later positions."""

    positions: Ragged

    def at(self, owner: Array, position: Array) -> tuple[Gate, Tree]:
        starts, lengths = take(self.positions[:2], owner)
        return take(self.positions.items, starts + jnp.minimum(position, lengths - 1))


class Factual(NamedTuple):
    """What really happened, and the distribution that it came from, in the rows where that is `known`."""

    value: Tree
    distribution: Tree
    known: Array
    source: Array  # the host's number for the value


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plan:
    """Instructions for one call of a sampler. Whatever is None costs nothing to compile or run."""

    active: Array  # rows whose results will be used
    orders: Tree = None
    factual: Factual | None = None
    disturbed: Array = None  # rows in which a cause differs from its factual value
    previous: Tree = None  # anchors from the previous list item
    sibling: Anchor | None = None
    actions: frozenset[Action] = field(default=frozenset(), metadata={"static": True})  # those that orders use
    gauges: bool = field(default=False, metadata={"static": True})  # whether to report `support`
    room: float = field(default=1, metadata={"static": True})  # multiplies the space kept for list items
    skipped: frozenset[str] = field(default=frozenset(), metadata={"static": True})  # fields that nothing will read

    @property
    def copies(self) -> bool:
        """Whether any value can come from the host, rather than from a draw."""
        return self.orders is not None or self.factual is not None

    def but(self, **changes: Any) -> "Plan":
        return replace(self, **changes)

    def narrowed(self, narrow: Callable[[Tree], Tree]) -> "Plan":
        """Give the plan for a part of the value. `narrow` finds that part in any tree shaped like the value."""

        def inside(tree: Tree) -> Tree:
            return None if tree is None else narrow(tree)

        factual = self.factual
        if factual is not None:
            factual = factual._replace(value=narrow(factual.value), distribution=narrow(factual.distribution))
        orders, previous = inside(self.orders), inside(self.previous)
        return self.but(orders=orders, factual=factual, previous=previous, sibling=None, skipped=frozenset())


class Report(NamedTuple):
    """What a sampler noticed about each row."""

    log_weight: Array  # log probability of what was given
    support: Array  # how probable the least probable value that was set would have been
    credence: Array  # how probable the least probable value that was given was
    changed: Array  # differs from the factual value
    capped: Array  # a list reached its cap
    overflowed: Array  # lists outgrew their space, so the call must be repeated with fewer rows or more room

    @staticmethod
    def quiet(rows: int) -> "Report":
        no = jnp.zeros(rows, bool)
        return Report(jnp.zeros(rows), jnp.ones(rows), jnp.ones(rows), no, no, no)

    def merge(self, other: "Report", where: Array = True) -> "Report":
        return Report(
            self.log_weight + jnp.where(where, other.log_weight, 0.0),
            jnp.minimum(self.support, jnp.where(where, other.support, 1.0)),
            jnp.minimum(self.credence, jnp.where(where, other.credence, 1.0)),
            self.changed | (where & other.changed),
            self.capped | (where & other.capped),
            self.overflowed | (where & other.overflowed),
        )


class Draw(NamedTuple):
    """A sampler's answer. `source` mirrors `value`, and names the host's exact copy of each leaf, or is negative."""

    value: Tree
    source: Tree
    embedding: Array
    report: Report


def blank_source(value: Tree, plan: Plan) -> Tree:
    """Give a `Draw.source` that has the shape of `value`."""

    def visit(node: Tree) -> Array:
        return jnp.zeros(node[0].shape, jnp.int32) if is_scalar(node) else jnp.zeros_like(node, jnp.int32)

    return jax.tree.map(visit, value, is_leaf=is_scalar) if plan.copies else None
