"""How a number is tied to other fields: what it is measured from, and what it may not pass.

Axes: B rows, K formulas.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import Context, Exact
from nestcodec.codecs.formulas import PRECISION, Computed, Formula, in_64_bits
from nestcodec.codecs.values import select
from nestcodec.common.names import Path
from nestcodec.nn.types import Array, Tree

NODES_WORTH_A_COMPILATION = 1500  # of the formulas that pad a record


class Limit(NamedTuple):
    formula: Formula
    side: int  # 1 if the number is never below it, -1 if never above
    exceptions: float = 0.0  # the share of values that pass it all the same. Only the first limit may have any


class Anchors(NamedTuple):
    """`Ties` worked out for B rows, on the number's own grid."""

    start: Exact
    slack: Array  # a remainder this near to a frequent one is that one, but for rounding errors
    low: Exact  # the tightest of the limits that have no exceptions
    high: Exact
    first: Exact  # the first limit


class Needs(NamedTuple):
    """What some member of a stack needs, and so all of them run."""

    formulas: tuple[Formula, ...] = ()  # in the order of their shapes; each member has its own tables for them
    derivation: bool = False
    gap: bool = False
    exceptions: bool = False


@dataclass(frozen=True, eq=False)
class Ties:
    """The formulas give numbers in the field's own units. With none, it is free.

    Attributes:
        start: what its steps are measured from.
        is_derived: whether it is `start` plus a remainder by a rule, which holds even past the number's own bounds.
        shows_gap: whether its embedding holds its distance from `start`. That shows its effects those inputs.
        precision: the relative error of the inputs.
        padding: the needs of its stack.
    """

    start: Formula | None = None
    limits: tuple[Limit, ...] = ()
    is_derived: bool = False
    shows_gap: bool = False
    precision: float = PRECISION
    padding: Needs | None = None

    @property
    def _own(self) -> list[Limit]:
        """The start is listed as a limit with no side."""
        return [*self.limits, *([Limit(self.start, 0)] if self.start else [])]

    @property
    def exceptions(self) -> float:
        return self.limits[0].exceptions if self.limits else 0.0

    @cached_property
    def needs(self) -> Needs:
        formulas = _covering([[limit.formula for limit in self._own]])
        return self.padding or Needs(formulas, self.is_derived, self.shows_gap, bool(self.exceptions))

    @property
    def references(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(path for limit in self._own for path in limit.formula.inputs))

    @property
    def size(self) -> int:
        return sum(1 for limit in self._own for _ in limit.formula.walk())

    @cached_property
    def signature(self) -> Hashable | None:
        if any(limit.formula.reads_lists for limit in self._own):
            return None
        return tuple(formula.shape for formula in self.needs.formulas), *self.needs[1:]

    def padded(self, siblings: Sequence[Ties]) -> Ties:
        formulas, *flags = zip(*{id(sibling.needs): sibling.needs for sibling in siblings}.values(), strict=True)
        return replace(self, padding=Needs(_covering(formulas), *map(any, flags)))

    def tables(self, references: Sequence[Path]) -> Tree:
        own, waiting = self._own, defaultdict(list)
        for at, limit in enumerate(own):
            waiting[limit.formula.shape].append(at)
        roles = [waiting[one.shape].pop() if waiting[one.shape] else None for one in self.needs.formulas]
        slots = [
            Limit(spare, 0) if at is None else own[at] for at, spare in zip(roles, self.needs.formulas, strict=True)
        ]
        return {
            "formulas": [slot.formula.tables(references) for slot in slots],
            "sides": np.array([slot.side for slot in slots], np.float32),
            "is_start": np.array([at == len(self.limits) for at in roles], bool),
            "is_first": np.array([at == 0 and bool(self.limits) for at in roles], bool),
            "is_firm": np.array([not slot.exceptions for slot in slots], bool),
            **{name: np.array(getattr(self, name), np.float32) for name in ("precision", "exceptions")},
            **{name: np.array(getattr(self, name)) for name in ("is_derived", "shows_gap")},
        }

    def anchors(self, tables: Tree, references: Sequence[Path], context: Context, whole: Array) -> Anchors:
        context = context._replace(vector=context.vector[:, :0])
        return in_64_bits(partial(self._anchors, references), tables, context, whole)

    def _anchors(self, references: Sequence[Path], tables: Tree, context: Context, whole: Array) -> Anchors:
        own = zip(self.needs.formulas, tables["formulas"], strict=True)
        results = [formula.evaluate(table, references, context, tables["precision"]) for formula, table in own]
        each = jax.tree.map(lambda *rows: jnp.stack(rows), *results)
        sides = tables["sides"]
        value, error = select(whole, each.rounded(sides[:, None]), each)

        def greatest(chosen: Array, values: Array) -> Array:
            return jnp.max(jnp.where(chosen[:, None] & ~jnp.isnan(values), values, -jnp.inf), axis=0)

        start, low, high, first = (
            Computed(sign * greatest(chosen, sign * value), error[0]).exact
            for chosen, sign in (
                (tables["is_start"], 1),
                (tables["is_firm"] & (sides > 0), 1),
                (tables["is_firm"] & (sides < 0), -1),
                (tables["is_first"], 1),
            )
        )
        slack = greatest(tables["is_start"] & tables["is_derived"], error)
        return Anchors(start, slack.astype(jnp.float32), low, high, first)


def _covering(lists: Sequence[Sequence[Formula]]) -> tuple[Formula, ...]:
    """Give the fewest formulas that have the shapes of any one list."""
    most: dict[Hashable, list[Formula]] = {}
    for formulas in lists:
        for shape in {formula.shape for formula in formulas}:
            most[shape] = max(most.get(shape, []), [one for one in formulas if one.shape == shape], key=len)
    return tuple(formula for shape in sorted(most, key=repr) for formula in most[shape])


FREE = Ties()


def plain_input(path: Path) -> Formula:
    """Give another field's number as it is, in the shape of all formulas that scale one input."""
    return Formula("linear", (Formula("input", value=path),), (1.0, 0.0))
