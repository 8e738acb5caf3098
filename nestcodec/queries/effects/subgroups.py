"""The subgroup in which an effect is taken."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.codecs.plan import Action
from nestcodec.errors import NestcodecError
from nestcodec.expressions import CategoryCheck, Expression
from nestcodec.queries.effects.outcomes import holds, read_condition, routes_read, values_at
from nestcodec.queries.effects.unrolled import EXISTS, Unrolled, spelled
from nestcodec.queries.instructions import meets, read_given
from nestcodec.queries.values import PerRecord
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.paths import Route, Steps, names


class Subgroup(NamedTuple):
    """The records that meet an expression, or else the conditions of a mapping."""

    expression: Expression | None
    conditions: Sequence[Instruction]
    routes: Sequence[Route]  # that it reads

    @staticmethod
    def read(given: Any, root: Binding, treatments: Sequence[Steps], check: CategoryCheck) -> Subgroup:
        """Refuse a subgroup that depends on the treatments, since each arm would then hold other records."""
        if isinstance(given, str):
            expression = read_condition(given, root.type, "`given`", check)
            group = Subgroup(expression, (), routes_read(expression, root.type))
        elif isinstance(given, Mapping) and not any(isinstance(value, PerRecord) for value in given.values()):
            conditions = read_given(given, root.type, 0, ())
            group = Subgroup(None, conditions, [condition.steps for condition in conditions])
        else:
            raise NestcodecError(
                "An effect's `given` is one subgroup, such as {'sex': 'F'} or \"age > 60\". For records of your own, "
                "use `records`."
            )
        _refuse_affected(root, group.routes, treatments)
        if group.expression is not None and expressions.type_check(group.expression, root.type).level:
            raise NestcodecError(
                f"`given` is {given!r}, which has a value for each item of a list. Name one position, as in "
                "LIST[0].FIELD, or summarise it, as in any(...)."
            )
        for condition in group.conditions:
            if pa.types.is_nested(condition.options.type):
                raise NestcodecError(f"`given` names all of {spelled(condition.steps)!r}. Name single values in it.")
            if condition.action == Action.GIVEN:
                check(names(condition.steps), condition.options.drop_null())
        return group

    def contains(self, records: pa.Array) -> np.ndarray:
        if self.expression is not None:
            return holds(self.expression, records)
        inside = np.ones(len(records), bool)
        for condition in self.conditions:
            values = values_at(condition.steps, records)
            inside &= meets(values, condition).fill_null(False).to_numpy(zero_copy_only=False)
        return inside


def _refuse_affected(root: Binding, routes: Sequence[Route], treatments: Sequence[Steps]) -> None:
    graph = Unrolled(root, [*routes, *treatments])
    treated = graph.inside(treatments)
    affected = graph.downstream(treated)
    for route in routes:
        if graph.read_by([route]) & treated:
            raise NestcodecError(
                f"`given` reads {spelled(route)!r}, which the intervention sets. For the effect on those who were "
                "treated, give them as `records`."
            )
        if (node := graph.first(graph.read_by([route]) & affected)) is not None:
            what = f"whether there is a {spelled(node)}" if node[-1] == EXISTS else "it"
            raise NestcodecError(
                f"`given` reads {spelled(route)!r}, but the treatment affects {what}, so the subgroup would hold other "
                "records in each arm. Define it by what comes before the treatment; in a list, by an early position "
                "such as [0]."
            )
