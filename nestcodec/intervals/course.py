"""Each unit's outcome, and the course of its follow-up: which items can still change it, and where it is lost.

Axes: U units, I items of the list that is followed.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.common.arrays import is_list, list_parts, make_lists, offsets_of, positions, spans
from nestcodec.common.names import Path, is_inside
from nestcodec.errors import NestcodecError, warn
from nestcodec.expressions import FUNCTIONS, Expression, Reach, call, field
from nestcodec.intervals.study import NeedsResampling, Study, field_at
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.queries.effects import Outcome
from nestcodec.queries.effects.censoring import check_marks
from nestcodec.queries.effects.comparison import warn_of_early_ends
from nestcodec.queries.effects.experiment import Question
from nestcodec.queries.effects.follow_up import Censoring, End, Endpoint, RestrictedMean, Risk
from nestcodec.queries.effects.outcomes import holds, routes_read
from nestcodec.queries.policies import check_category
from nestcodec.schemas.paths import Route, Span, names

_LOSS_TIMES = 8  # to which a flat table's censoring times are rounded, if it has more
_WILD = 100  # times further from the median than the next value, which even the heaviest real tails seldom are


class Losses(NamedTuple):
    """The moments at which a unit could have been lost, in order within each unit, and whether it was."""

    unit: np.ndarray
    place: np.ndarray
    is_lost: np.ndarray
    item: np.ndarray | None = None  # at which, in the list that is followed


@dataclass(frozen=True)
class Course:
    """An outcome with its censoring, read on a study's units.

    Attributes:
        measured: [3, U], as `Outcome.measure` gives. It means nothing for a unit that is lost.
        fields: those that the outcome reads.
        endpoint: what ends follow-up, if anything but a flat record's mark does.
    """

    study: Study
    measured: np.ndarray
    fields: list[Path]
    censoring: Censoring
    endpoint: Endpoint | None
    outcome: Outcome | None

    @staticmethod
    def read(study: Study, outcome: Any, censoring: Any) -> Course:
        records, check = study.records, partial(check_category, study.root)
        Question(outcome, None, None, censoring=censoring).check_conditions(study.root)
        if isinstance(outcome, Risk | RestrictedMean):
            endpoint = Endpoint.read(outcome, censoring, records.type, check)
            check_marks(study.root, endpoint, endpoint.censoring)
            values = endpoint.value(ends := endpoint.follow_up(records))
            if not endpoint.censoring.is_declared:
                warn_of_early_ends(np.mean((ends.time < endpoint.horizon) & ~ends.is_marked))
            measured = np.stack([np.nan_to_num(values), ~np.isnan(values), np.ones(len(values))])
            fields = _fields_of(records.type, endpoint.event, endpoint.time, endpoint.competing)
            return Course(study, measured, fields, endpoint.censoring, endpoint, None)
        read, lost = Outcome.read(outcome, records.type, check), Censoring.read(censoring, records.type, check)
        if not (measured := read.measure(records))[1].any():
            raise read.error("it is never defined. Choose another outcome.")
        if (is_wild := _is_wild(measured)).any():
            where = f"{'subject' if study.panel else 'record'} {np.argmax(is_wild) + 1}"
            warn(
                f"The outcome {outcome!r} in {where} is over {_WILD} times further from the median than the rest are. "
                f"Such values ({is_wild.sum()} here) are left out as mistakes. Correct them, or take a logarithm."
            )
            measured = np.where(is_wild, 0, measured)
        return Course(study, measured, read.fields, lost, _as_endpoint(read, lost, records.type), read)

    @property
    def followed(self) -> Path | None:
        """The list whose items are the follow-up."""
        return names(self.endpoint.level) if self.endpoint and self.endpoint.level else None

    @property
    def marks(self) -> list[Path]:
        """The fields that say where follow-up is lost."""
        return _fields_of(self.study.records.type, *self.censoring.marks)

    def _items(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Give each item's unit and time, whether follow-up reaches it, and the `End` there or else -1."""
        assert self.endpoint is not None
        times, unit = self.endpoint.times(self.study.records)
        follow_up, place = self.endpoint.follow_up(self.study.records), positions(np.bincount(unit))
        is_reached = (place < follow_up.items[unit]) & ((place == 0) | (np.roll(times, 1) < self.endpoint.horizon))
        is_end = (place == follow_up.items[unit] - 1) & (follow_up.is_marked | (follow_up.end == End.CENSORED))[unit]
        return unit, times, is_reached, np.where(is_end, follow_up.end[unit], -1)

    def can_change(self, treatment: Path, early_loss: bool) -> np.ndarray:
        """Mark the items of the followed list in which a treatment comes in time to change the outcome."""
        assert self.endpoint is not None
        _, times, matters, end = self._items()
        follows, kind = self.study.order.follows, self.study.records.type
        if not follows(_fields_of(kind, self.endpoint.time), [treatment]):
            matters &= times <= self.endpoint.horizon
        for one, expression in ((End.EVENT, self.endpoint.event), (End.COMPETING, self.endpoint.competing)):
            if follows([treatment], _fields_of(kind, expression)):
                matters &= end != one
        if early_loss and follows([treatment], self.marks):
            matters &= ~self._is_marked(end)
        return matters

    def is_lost_early(self, treated: list[Path]) -> bool:
        """Say whether a mark comes before a treatment or outcome in its item, and leaves that null."""
        if (followed := self.followed) is None or not self.marks:
            return False
        items = list_parts(field_at(self.study.records, followed))[1].filter(self._is_marked(self._items()[3]))
        later = [path for path in (*self.fields, *treated) if path[:-1] == followed and path not in self.marks]
        later = [path for path in later if self.study.order.follows([path], self.marks)]
        return any(2 * field_at(items, path[-1:]).null_count > len(items) for path in later)

    def refuse_misplaced_time(self, treated: list[Path]) -> None:
        """A flat record's time is part of its outcome, and adjusting for it would hide the effect."""
        if self.endpoint is not None and not self.endpoint.level:
            parts = self.endpoint.time, self.endpoint.event
            follow = [self.study.order.follows(_fields_of(self.study.records.type, part), treated) for part in parts]
            if follow[0] != follow[1]:
                raise NestcodecError(
                    f"The graph does not make {str(parts[follow[0]])!r} an effect of the treatment, though it is part "
                    "of the outcome. Add an edge from the treatment to both the time and the event."
                )

    def _is_marked(self, end: np.ndarray) -> np.ndarray:
        return (end == End.CENSORED) & np.any([holds(mark, self.study.records) for mark in self.censoring.marks], 0)

    def early_losses(self) -> Losses:
        """Give the losses at marks that come before the rest of their item."""
        unit, times, is_reached, end = self._items()
        item = np.flatnonzero(is_reached & (times <= self._horizon))
        return Losses(unit[item], positions(np.bincount(unit))[item], self._is_marked(end)[item], item)

    def late_losses(self, early_loss: bool) -> Losses:
        """Give the losses after an item."""
        unit, times, is_reached, end = self._items()
        goes_on = is_reached & (times < self._horizon) & np.isin(end, [-1, End.CENSORED])
        item = np.flatnonzero(goes_on & ~self._is_marked(end) if early_loss else goes_on)
        return Losses(unit[item], positions(np.bincount(unit))[item], end[item] == End.CENSORED, item)

    def whole_losses(self) -> Losses:
        """Give the losses of flat records, or of lists before their first item."""
        records = self.study.records
        units, first = np.arange(len(records)), np.zeros(len(records), int)
        if self.endpoint is None:
            return Losses(units, first, np.any([holds(mark, records) for mark in self.censoring.marks], axis=0))
        time, end, items, _ = self.endpoint.follow_up(records)
        is_lost = (end == End.CENSORED) & (time < self._horizon)
        if self.endpoint.level or not is_lost.any():
            return Losses(units, first, is_lost & (items == 0))
        # Each loss moves to the mean time of its bin, so that the errors of moving it earlier and later cancel.
        lost = time[is_lost]
        edges = np.unique(lost)
        if len(edges) > 1.5 * _LOSS_TIMES:
            edges = np.unique(np.quantile(lost, np.arange(_LOSS_TIMES) / _LOSS_TIMES, method="lower"))
        bins = np.searchsorted(edges, lost, "right") - 1
        moments = edges + np.bincount(bins, lost - edges[bins]) / np.bincount(bins)
        reached = np.searchsorted(moments, np.nan_to_num(time, nan=-np.inf), "left")
        reached[is_lost] = bins + 1
        unit, place = np.repeat(units, reached), positions(reached)
        return Losses(unit, place, is_lost[unit] & (place == reached[unit] - 1))

    @property
    def _horizon(self) -> float:
        return np.inf if self.endpoint is None else self.endpoint.horizon

    def refuse_unreached_horizon(self) -> None:
        if self.endpoint is not None and np.isfinite(self._horizon):
            time, end, _, _ = self.endpoint.follow_up(self.study.records)
            if (end == End.CENSORED).any() and (longest := np.nanmax(time)) < self._horizon:
                raise NestcodecError(
                    f"Nobody is followed to the horizon of {self._horizon:g}: the longest follow-up is {longest:g}. "
                    "Choose an earlier one."
                )

    def so_far(self, path: Path, unit: np.ndarray, items: int) -> np.ndarray:
        """Give [2, units]: the total and the count that the outcome would have if the list stopped after `items`."""
        outside = [read for read in self.fields if not is_inside(read, path)]
        if self.outcome is None or not items or self.study.order.follows(outside, [path]):
            return np.zeros((2, len(unit)))
        measured = self.outcome.measure(_cut(self.study.records.take(unit), path, items))[:2]
        return np.where(self.measured[2, unit] > 0, measured, 0)  # a unit that is left out has nothing

    @property
    def is_risk(self) -> bool:
        """Whether the outcome counts events, with at most one for each value."""
        total, count, _ = self.measured
        return bool(np.all((total == np.round(total)) & (total >= 0) & (total <= count)))


def _is_wild(measured: np.ndarray) -> np.ndarray:
    """Mark the few units, if any, that a vast gap parts from all the others."""
    known = np.flatnonzero(measured[1])
    values = measured[0, known] / measured[1, known]
    distance = np.zeros(measured.shape[1])
    distance[known] = np.abs(values - np.median(values))
    furthest = np.sort(distance[distance > 0])[::-1]
    few = max(min(MIN_RECORDS - 1 + len(furthest) // 1000, len(furthest) // MIN_RECORDS - 1), 0)
    gaps = np.flatnonzero(furthest[:few] / _WILD > furthest[1 : few + 1])
    return distance >= (furthest[gaps[-1]] if len(gaps) else np.inf)


def _fields_of(root: pa.DataType, *parts: Expression | None) -> list[Path]:
    return [path for part in parts if part is not None for path in expressions.fields_read(part, root)]


def _cut(array: pa.Array, path: Path, most: int) -> pa.Array:
    if is_list(array.type):
        lengths, items = list_parts(array)
        kept = np.minimum(lengths, most)
        return make_lists(kept, items.take(spans(offsets_of(lengths)[:-1], kept)), array.is_null())
    parts = {name: field_at(array, (name,)) for name in array.type.names}
    parts[path[0]] = _cut(parts[path[0]], path[1:], most)
    return pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=array.is_null())


def _outer_list(route: Route) -> tuple[Route, int | Span | None]:
    """Split a route at its first list, and give the items of that list which it reads."""
    at = next((at for at, step in enumerate(route) if not isinstance(step, str)), None)
    return (route, None) if at is None else (route[:at], route[at])  # type: ignore[return-value]


def _as_endpoint(outcome: Outcome, lost: Censoring, root: pa.DataType) -> Endpoint | None:
    """Follow a list up to the last item that the outcome reads, or to the first that settles an `any`."""
    read = [_outer_list(route) for route in routes_read(outcome.expression, root)]
    levels = {expressions.type_check(mark, root).level for mark in lost.marks} | {(*one, Span()) for one in lost.lists}
    levels = levels or {(*read[0][0], Span()) if read[0][1] is not None else ()}
    if levels == {()}:
        return None
    level = levels.pop()
    if levels or level != (*names(level), Span()):
        raise NeedsResampling("`censoring` is about several lists, or a list in a list")
    stops = [_stop(items) if path == level[:-1] else np.inf for path, items in read]
    if lost.lists and not np.isfinite(max(stops)):
        raise NestcodecError(
            f"`censoring` says that {field(*names(level))} stops only by censoring, so the outcome needs a horizon. "
            "Read a slice such as [:4], or use Risk."
        )
    event = call("and", call("is_null", field(*level)), Expression("false"))
    if outcome.expression.function == "any" and all(path == level[:-1] for path, _ in read):
        (condition,) = outcome.expression.operands
        parts = [part for part in condition.walk() if part.operands]
        is_plain = all(FUNCTIONS[part.function].reach == Reach.ROW for part in parts)
        own = expressions.type_check(condition, root).level
        from_start = all(isinstance(items, Span) and not items.start and items.end > 0 for _, items in read)
        if is_plain and from_start and len(own) == len(level):
            event = _on_every_item(condition)
    return Endpoint(event, None, None, lost, level, max(stops), False, False, outcome.fields)


def _stop(items: int | Span | None) -> float:
    """Give how many of a list's items settle these."""
    span = Span(items, items + 1) if isinstance(items, int) else items or Span()
    return span.end if span.start >= 0 and span.end > 0 else np.inf


def _on_every_item(expression: Expression) -> Expression:
    if expression.function == "field":
        return field(*(Span() if isinstance(step, Span) else step for step in expression.value))
    return replace(expression, operands=tuple(map(_on_every_item, expression.operands)))
