"""Removes censoring from a simulation, and checks that the data followed anyone as far as the horizon."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Action
from nestcodec.common.names import dotted
from nestcodec.errors import NestcodecError, warn
from nestcodec.expressions import Expression, call, fields_read, parse
from nestcodec.expressions.evaluator import spelling
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.queries.causality import check_interventions, needless
from nestcodec.queries.core import Core
from nestcodec.queries.effects.follow_up import Censoring, End, Endpoint, FollowUp
from nestcodec.queries.effects.outcomes import (
    Outcome,
    few_values,
    holds,
    items_read,
    records_holding,
    routes_read,
    takes_null,
)
from nestcodec.queries.effects.replicates import quietly
from nestcodec.queries.effects.unrolled import Unrolled, shares_reaching, spelled
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.paths import Route, Span, Steps, locate, names

FEW_FOLLOWED = 0.02  # the share of records followed to the horizon, below which the risk there is doubtful
_UNFINISHED = 0.001  # the share of simulated lists that may end short of the horizon
_PILOT_ROWS = 4096
_LONGEST = 4  # times the longest list in training, past which none is made to go on


def removal(
    core: Core, outcome: Outcome | Endpoint, censoring: Censoring, do: Sequence[Instruction]
) -> list[Instruction]:
    """Give the instructions under which nobody is lost before the outcome is settled. They go before those of `do`."""
    if isinstance(outcome, Endpoint) and not outcome.level:
        return []  # a flat record's time is not its event's, so `ProductLimit` does the work
    marks = [_without_mark(core.root, mark, outcome) for mark in censoring.marks]
    check_interventions(core.root, marks)
    return [*marks, *(_going_on(core, outcome, cast(Steps, route), [*marks, *do]) for route in censoring.lists)]


def with_endings(root: Binding, outcome: Outcome | Endpoint, censoring: Censoring) -> Outcome | Endpoint:
    """A list that a rule ends, as death does, is not made to go on. So such an end competes with the event."""
    remedy = "give it as `competing`" if isinstance(outcome, Endpoint) else "the outcome covers the items up to there"
    named = [
        *censoring.marks,
        *([outcome.event, outcome.competing] if isinstance(outcome, Endpoint) else [outcome.expression]),
    ]
    known = {path for one in filter(None, named) for path in fields_read(one, root.type)}
    for lists in filter(None, (_list_at(root, route) for route in censoring.lists)):
        for text in filter(None, (ending.condition for ending in lists.codec.rules.endings)):
            ending = parse(text)
            if (path := fields_read(ending, root.type)[0]) not in known:
                warn(
                    f"A rule ends each list at a value of {dotted(path)!r}, so those lists are not made to go on. If "
                    f"follow-up is only lost there, add that to `censoring`; if not, {remedy}."
                )
            if isinstance(outcome, Endpoint):
                ending = ending if outcome.competing is None else call("or", outcome.competing, ending)
                outcome = outcome._replace(competing=ending, fields=list(dict.fromkeys([*outcome.fields, path])))
    return outcome


def _going_on(core: Core, outcome: Outcome | Endpoint, steps: Steps, others: Sequence[Instruction]) -> Instruction:
    return Instruction.going_on(steps, _items_needed(core, outcome, steps, others))


def _without_mark(root: Binding, mark: Expression, outcome: Outcome | Endpoint) -> Instruction:
    """Give the instruction that draws a field among the values for which the mark is not true."""
    route, *others = dict.fromkeys(routes_read(mark, root.type))
    binding, values = few_values(root, route)
    is_plain = all(isinstance(step, str) or step == Span() for step in route)
    if others or binding is None or values is None or not is_plain:
        raise NestcodecError(
            f"`censoring` is {str(mark)!r}, but to be removed it must read one field that has few values, such as "
            "'visits.dropped' or \"visits.status == 'lost'\". Fit with such a field, or end each list where it is lost "
            "and name the list."
        )
    steps = cast(Steps, locate(spelling(route), root.type, "`censoring`").items().route)
    if takes_null(binding):
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    kept = values.filter(~holds(mark, records_holding(steps, values)))
    is_event = np.zeros(len(kept), bool)
    if isinstance(outcome, Endpoint) and set(routes_read(outcome.event, root.type)) == {route}:
        is_event = holds(outcome.event, records_holding(steps, kept))
    if is_event.all():
        raise NestcodecError(
            f"`censoring` is {str(mark)!r}, which is true wherever the event has not happened. It should be true only "
            "where follow-up is lost. If lists simply stop there, give the list's name."
        )
    if len(kept.drop_null()) == 1 and not (kept.null_count and is_event[0]):
        return Instruction(steps, Action.SET, kept.drop_null())
    return Instruction(steps, Action.GIVEN, kept, len(kept))


def _list_at(root: Binding, steps: Route) -> Binding | None:
    return next((one for one in root.walk() if one.path == names(steps) and one.item is not None), None)


def _items_needed(core: Core, outcome: Outcome | Endpoint, steps: Steps, others: Sequence[Instruction]) -> int:
    """Give how many items a list needs before the outcome is settled."""
    if isinstance(outcome, Outcome):
        routes = [route for route in routes_read(outcome.expression, core.type) if route[: len(steps)] == steps]
        if not routes or not all(counts := [items_read(route[len(steps) :]) for route in routes]):
            name = spelled(steps)
            raise NestcodecError(
                f"`censoring` names {name!r}, so the outcome must say how far to follow it. Give the outcome a slice, "
                f"as in 'any({name}[:4].FIELD)', or use a Risk."
            )
        return max(counts)
    if outcome.time is None:
        return int(outcome.horizon)
    lists = _list_at(core.root, steps)
    longest = 1 if lists is None else len(shares_reaching(lists))
    shared = [one for one in others if not one.per_record]
    items, unmarked = min(longest, 4), outcome._replace(censoring=outcome.censoring._replace(marks=()))
    while True:
        time, end, needed, _ = _pilot(core, unmarked, [Instruction.going_on(steps, items), *shared])
        is_unfinished = (end == End.CENSORED) & (time < outcome.horizon)
        if is_unfinished.mean() <= _UNFINISHED:
            return max(int(needed.max()), 1)
        if items >= _LONGEST * longest:
            if is_unfinished.mean() <= FEW_FOLLOWED:
                return items
            raise NestcodecError(
                f"`time` is {str(outcome.time)!r}, but after {items:,} items {is_unfinished.mean():.0%} of lists are "
                "still short of the horizon. Give a time that grows along the list, or an earlier horizon."
            )
        items *= 2


def _pilot(core: Core, endpoint: Endpoint, instructions: Sequence[Instruction]) -> FollowUp:
    """Follow a few simulated records. `items` counts only those up to the first at the horizon."""
    skipped, parts = needless(core.root, instructions, *endpoint.fields), []
    noise = core.prior(_PILOT_ROWS, seed=0)
    with quietly():
        for records, _ in core.run(noise, instructions, checks_overlap=True, skipped=skipped):
            follow_up, (times, owner) = endpoint.follow_up(records), endpoint.times(records)
            earlier = np.bincount(owner[times < endpoint.horizon], minlength=len(records))
            parts.append(follow_up._replace(items=np.minimum(follow_up.items, earlier + 1)))
    return FollowUp.joined(parts)


def check_marks(root: Binding, outcome: Outcome | Endpoint, censoring: Censoring) -> None:
    """Refuse censoring whose removal would change nothing, since the answer would pass for one without it."""
    for mark in censoring.marks:
        routes = routes_read(mark, root.type)
        if isinstance(outcome, Endpoint):
            values = few_values(root, routes[0])[1]
            if values is None or len({*routes, *routes_read(outcome.event, root.type)}) > 1:
                continue
            records = records_holding(cast(Steps, routes[0]), values)
            if (is_lost := holds(mark, records)).any() and holds(outcome.event, records)[is_lost].all():
                raise NestcodecError(
                    f"`censoring` is {str(mark)!r}, which is true only where the event is. It should be true where "
                    "follow-up is lost without it."
                )
        elif all(route == names(route) for route in routes):
            graph = Unrolled(root, wanted := outcome.routes(root.type))
            if not graph.inside(routes) & graph.upstream(graph.read_by(wanted)):
                raise NestcodecError(
                    f"`censoring` is {str(mark)!r}, which the graph does not put before the outcome, so removing it "
                    "would change nothing. For a time to an event, ask for a Risk or RestrictedMean (--by). Otherwise "
                    "fit with an edge from it to the outcome."
                )


def check_horizon(core: Core, outcome: Outcome | Endpoint, censoring: Censoring, trained: int) -> None:
    """Refuse a horizon to which next to none of the `trained` records were followed, and warn if few were."""
    if isinstance(outcome, Endpoint) and outcome.time is not None:
        time, end, _, _ = _pilot(core, outcome, [])
        if np.mean(end == End.CENSORED) > _UNFINISHED:
            _check_followed(float(np.mean(time >= outcome.horizon)), trained)
        return
    for route in [outcome.level[:-1]] if isinstance(outcome, Endpoint) else censoring.lists:
        if (lists := _list_at(core.root, route)) is not None:
            items, shares = _items_needed(core, outcome, cast(Steps, route), []), shares_reaching(lists)
            hint = ", or give `time` if it is not a count of items" * isinstance(outcome, Endpoint)
            _check_followed(shares[items - 1] if items <= len(shares) else 0.0, trained, hint)


def _check_followed(share: float, trained: int, hint: str = "") -> None:
    if share * trained < MIN_RECORDS and share < FEW_FOLLOWED:
        raise NestcodecError(
            f"The horizon is past what the data followed: fewer than {MIN_RECORDS} training records reach it. Choose "
            f"an earlier one{hint}."
        )
    if share < FEW_FOLLOWED:
        warn(f"Only {share:.1%} of records were followed to the horizon, so this extrapolates. Choose an earlier one.")
