"""Natural effects through mediators: when the graph identifies them, and how the mediators are carried across arms.

The indirect effect is E Y(do) - E Y(do, M(versus)). It is identified unless some field is a recanting witness (Avin,
Shpitser and Pearl 2005), which would have to answer to `do` for the outcome and to `versus` for the mediators.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Action
from nestcodec.common.arrays import list_parts, valid_rows
from nestcodec.errors import NestcodecError
from nestcodec.queries.causality import check_interventions
from nestcodec.queries.effects.outcomes import binding_at, takes_null, values_at
from nestcodec.queries.effects.unrolled import EXISTS, Node, Unrolled, spelled
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.paths import Route, Span, Steps, Target, find


def read_mediators(
    through: Any, root: Binding, arms: Sequence[Sequence[Instruction]], outcome: Sequence[Route]
) -> list[Target]:
    """Read one path or a list of them, and refuse what the graph does not identify."""
    paths = list(through) if isinstance(through, list | set | frozenset) else [through]
    if not paths:
        raise NestcodecError("`through` is empty. Name a mediator, or leave it out for the total effect.")
    targets = [find(path, root.type, "`through`") for path in paths]
    treatments = [one.steps for arm in arms for one in arm]
    graph = Unrolled(root, [*outcome, *treatments, *(target.steps for target in targets)])
    treated, measured = graph.inside(treatments), graph.read_by(outcome)
    # What both arms set outright no longer listens to its causes.
    fixed = set.intersection(*(graph.inside(one.steps for one in arm if _is_constant(one)) for arm in arms))
    graph.graph.remove_edges_from(list(graph.graph.in_edges(fixed)))
    on_path = graph.downstream(treated) & graph.upstream(measured)
    for target in targets:
        nodes, name = graph.inside([target.steps]), spelled(target.steps)
        if nodes & treated or graph.inside(outcome) <= nodes:
            role = "a treatment" if nodes & treated else "the outcome"
            raise NestcodecError(f"`through` names {name!r}, which is or holds {role}. Name a field between the two.")
        if not nodes & on_path:
            raise NestcodecError(
                f"`through` names {name!r}, which lies on no path of the graph from the treatment to the outcome. Name "
                "another field, or fit with the edges into and out of it."
            )
        if sum(isinstance(step, Span) for step in target.steps) > 1:
            raise NestcodecError(f"`through` names {name!r}, which is in a list of lists. Name the inner list whole.")
    _refuse_part_of_block(root, targets)
    mediators = graph.inside(target.steps for target in targets) & on_path
    _refuse_witness(graph, treated, mediators, measured)
    return targets


def _is_constant(instruction: Instruction) -> bool:
    return instruction.action == Action.SET and instruction.policy is None


def _refuse_part_of_block(root: Binding, targets: Sequence[Target]) -> None:
    try:
        check_interventions(root, [Instruction(target.steps, Action.SET) for target in targets])
    except NestcodecError as error:
        raise NestcodecError(f"A mediator is set as `do` would set it. {error}") from None


def _refuse_witness(graph: Unrolled, treated: set[Node], mediators: set[Node], measured: set[Node]) -> None:
    moved = graph.downstream((child for node in treated for child in graph.graph[node]), avoiding=mediators)
    witness = graph.first(moved & graph.upstream(mediators) & graph.upstream(measured, avoiding=mediators))
    if witness is None:
        return
    mediator = spelled(graph.first(graph.downstream([witness]) & mediators) or ())
    if witness[-1] == EXISTS:
        what, remedy = f"whether there is a {spelled(witness)}", "Name the whole list, or use its first item alone."
    elif witness in treated or witness in measured:
        what, remedy = repr(spelled(witness)), "Ask about a treatment at one time, and an outcome after the mediators."
    else:
        what, remedy = repr(spelled(witness)), "Add it to `through`, for the effect through both together."
    raise NestcodecError(
        f"The effect through {mediator!r} is not identified. The treatment affects {what}, which acts on the outcome "
        f"both through the mediator and past it (a recanting witness). {remedy}"
    )


def carried_over(targets: Sequence[Target], root: Binding, records: pa.Array) -> Iterator[Instruction]:
    """Give instructions under which each row's mediators take the values that they have in `records`."""
    for target in targets:
        for steps in _single_positions(target.steps, records):
            values = values_at(steps, records)
            binding = binding_at(root, target.path, target.type)
            if binding is not None and not takes_null(binding):  # then a null marks a container that is absent
                if not len(present := np.flatnonzero(valid_rows(values))):
                    continue
                values = values.take(np.where(valid_rows(values), np.arange(len(values)), present[0]))
            # GIVEN takes a record's own rare category, which SET refuses, but it makes a list reach its position.
            action = Action.GIVEN if len(steps) == len(target.path) else Action.SET
            yield Instruction(steps, action, values, per_record=True)


def _single_positions(steps: Steps, records: pa.Array) -> Iterator[Steps]:
    for at, step in enumerate(steps):
        if isinstance(step, Span):
            longest = list_parts(values_at(steps[:at], records))[0].max(initial=0)
            for position in range(step.start, int(min(step.end, longest))):
                yield (*steps[:at], Span(position, position + 1), *steps[at + 1 :])
            return
    yield steps
