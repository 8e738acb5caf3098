"""Outcomes that are times to an event, and how each record's follow-up ended."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.common.arrays import is_list, is_number, is_quantity, offsets_of, ticks_a_day, valid_rows
from nestcodec.common.names import Path
from nestcodec.errors import NestcodecError
from nestcodec.expressions import CategoryCheck, Expression
from nestcodec.expressions.arithmetic import is_instant
from nestcodec.expressions.evaluator import shown
from nestcodec.queries.effects.outcomes import holds, read_condition, routes_read
from nestcodec.queries.instructions import as_values
from nestcodec.schemas.grid import raw
from nestcodec.schemas.paths import Route, Span, Target, is_path, locate, names


@dataclass(frozen=True)
class Risk:
    """The probability of having had an event by a horizon: its cumulative incidence.

    Attributes:
        event: an expression that is true or false, for each item of a list or for each record.
        by: the horizon, included. Without `time` it counts items, so 4 is "by the fourth visit".
        time: a field or expression that says when each item was, or when a flat record's follow-up ended. Dates count
            in days since the list's first item, and `by` is then a `timedelta`; or `by` is itself a date.
        competing: an expression that is true where something else, such as death, rules the event out. It is needed
            only where such an end would otherwise count as censoring.
    """

    event: Any
    by: Any
    time: Any = None
    competing: Any = None


@dataclass(frozen=True)
class RestrictedMean:
    """The mean time without the event up to the horizon, which is the area over the curve of `Risk`."""

    event: Any
    by: Any
    time: Any = None
    competing: Any = None


class End(IntEnum):
    """How follow-up ended. A stop that is neither the event nor declared as censoring is a competing end."""

    EVENT = 0
    COMPETING = 1
    CENSORED = 2


class FollowUp(NamedTuple):
    """Each has a value for each record."""

    time: np.ndarray  # of the last item of follow-up, or NaN if a flat record's time or event is null
    end: np.ndarray  # an `End`
    items: np.ndarray  # how many items follow-up covers, with the one that ended it; 1 for a flat record
    is_marked: np.ndarray  # whether an expression was true at the end, as opposed to a list that simply stopped

    @staticmethod
    def joined(parts: Sequence[FollowUp]) -> FollowUp:
        return FollowUp._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))


class Censoring(NamedTuple):
    """Where follow-up is lost: where one of the `marks` is true, and where one of the `lists` simply stops."""

    marks: tuple[Expression, ...] = ()
    lists: tuple[Route, ...] = ()

    @staticmethod
    def read(censoring: Any, root: pa.DataType, check: CategoryCheck | None = None) -> Censoring:
        """Read an expression, a list's name, or a Python list of those."""
        marks, lists = [], []
        for one in [] if censoring is None else censoring if isinstance(censoring, list) else [censoring]:
            is_name = is_path(one, root) if isinstance(one, str) else not isinstance(one, Mapping)
            place = locate(one, root, "`censoring`") if is_name else None
            if place and is_list(place.type) and pa.types.is_struct(place.type.value_type):
                lists.append(place.route)
            else:
                marks.append(read_condition(one, root, "`censoring`", check))
        return Censoring(tuple(marks), tuple(lists))

    @property
    def is_declared(self) -> bool:
        return bool(self.marks or self.lists)


class Endpoint(NamedTuple):
    """A `Risk` or `RestrictedMean` with its censoring, checked against a type of record.

    >>> people = pa.array([{"visits": [{"ill": False}, {"ill": True}]}, {"visits": [{"ill": False}]}])
    >>> time, end, _, _ = Endpoint.read(Risk("visits.ill", by=4), "visits", people.type).follow_up(people)
    >>> time.tolist(), [End(one).name for one in end]
    ([2.0, 1.0], ['EVENT', 'CENSORED'])
    """

    event: Expression
    time: Expression | None
    competing: Expression | None
    censoring: Censoring
    level: Route  # of the items that are followed, which ends in a `Span`; or () for flat records
    horizon: float  # in the units of `FollowUp.time`
    is_mean: bool
    from_first: bool  # whether time counts from each list's first item
    fields: list[Path]  # those that it reads
    is_calendar: bool = False  # whether the horizon is a date

    @staticmethod
    def read(
        outcome: Risk | RestrictedMean, censoring: Any, root: pa.DataType, check: CategoryCheck | None = None
    ) -> Endpoint:
        if isinstance(outcome.event, Risk | RestrictedMean):
            raise NestcodecError(
                f"`event` is the event alone, here {outcome.event.event!r}. Give `by` and `time` beside it."
            )
        event, lost = read_condition(outcome.event, root, "`event`", check), Censoring.read(censoring, root, check)
        time = None if outcome.time is None else expressions.read(outcome.time, root, "`time`")
        competing = None if outcome.competing is None else read_condition(outcome.competing, root, "`competing`", check)
        level = expressions.type_check(event, root).level
        if [step for step in level if not isinstance(step, str)] not in ([], [Span()]):
            raise NestcodecError(
                f"`event` is {str(event)!r}, but must have a value for each record, or for every item of one list. "
                "Leave out any slice, and summarise an inner list with any(...)."
            )
        others = [("`time`", time), ("`competing`", competing), *(("`censoring`", mark) for mark in lost.marks)]
        unit = f"item of {shown(level)!r}" if level else "record"
        for role, other in others:
            if other is not None and expressions.type_check(other, root, role).level != level:
                raise NestcodecError(f"{role} is {str(other)!r}, but like the event must have a value for each {unit}.")
        for route in lost.lists:
            if route != level[:-1]:
                raise NestcodecError(
                    f"`censoring` names the list {shown(route)!r}, but the event is about each {unit}."
                )
        horizon, from_first = _horizon(outcome, time, level, root)
        read = [event, *(other for _, other in others if other is not None)]
        fields = list(dict.fromkeys(path for one in read for path in expressions.fields_read(one, root)))
        if (is_mean := isinstance(outcome, RestrictedMean)) and horizon <= 0:
            raise NestcodecError(f"A restricted mean counts time from 0, so `by` must be over 0, not {outcome.by!r}.")
        is_calendar = time is not None and is_instant(expressions.type_check(time, root).array.type) and not from_first
        return Endpoint(event, time, competing, lost, level, horizon, is_mean, from_first, fields, is_calendar)

    def routes(self, root: pa.DataType) -> list[Route]:
        """Give what decides the outcome. If the horizon counts items, later ones do not."""
        parts = [self.event, self.time, self.competing, *self.censoring.marks]
        routes = [route for part in parts if part is not None for route in routes_read(part, root)]
        depth, counted = len(self.level), (*self.level[:-1], Span(0, int(self.horizon)))
        is_cut = self.time is None
        return [(*counted, *route[depth:]) if is_cut and route[:depth] == self.level else route for route in routes]

    def error(self, message: str) -> NestcodecError:
        return NestcodecError(f"The event {str(self.event)!r}: {message}")

    def times(self, records: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Give the time and the record of each item, or of each flat record. A null takes the time before it."""
        values = expressions.evaluate(self.time or self.event, records)
        owner, kind = values.rows_at(0), values.array.type
        rows, first = np.arange(len(owner)), offsets_of(np.bincount(owner, minlength=len(records)))[owner]
        if self.time is None:
            return rows - first + 1.0, owner
        times = raw(values.array) / (1 if is_number(kind) else ticks_a_day(kind))
        is_known = valid_rows(values.array) & np.isfinite(times)
        latest = np.maximum.accumulate(np.where(is_known, rows, -1))
        if self.from_first:
            earliest = np.minimum.accumulate(np.where(is_known, rows, len(rows) - 1)[::-1])[::-1]
            times = times - times[earliest[first]]
        return np.where(latest >= first, times[latest], 0.0 if self.level else np.nan), owner

    def follow_up(self, records: pa.Array) -> FollowUp:
        """Read plain records. Within one item, the event comes before a competing end, and that before censoring."""
        times, owner = self.times(records)
        ends = np.full(len(owner), -1)
        marks = [*((End.CENSORED, mark) for mark in self.censoring.marks), (End.COMPETING, self.competing)]
        for end, mark in [*marks, (End.EVENT, self.event)]:
            if mark is not None:
                ends[holds(mark, records)] = end
        if not self.level:
            is_unknown = ~valid_rows(expressions.evaluate(self.event, records).array) & (ends < 0)
            times = np.where(is_unknown, np.nan, times)
        offsets = offsets_of(np.bincount(owner, minlength=len(records)))
        stops, marked = offsets[1:].copy(), np.flatnonzero(ends >= 0)
        np.minimum.at(stops, owner[marked], marked + 1)
        items = stops - offsets[:-1]
        last = np.where(items > 0, stops - 1, -1)  # an empty list gets what is appended below
        time, ended = np.append(times, [0.0])[last], np.append(ends, [-1])[last]
        unmarked = End.CENSORED if self.censoring.lists else End.COMPETING
        return FollowUp(time, np.where(ended < 0, unmarked, ended), items, ended >= 0)

    def value(self, follow_up: FollowUp) -> np.ndarray:
        """Give each record's outcome, as if one that was censored never had the event."""
        had_event = (follow_up.end == End.EVENT) & (follow_up.time <= self.horizon)
        value = np.where(had_event, follow_up.time, self.horizon) if self.is_mean else had_event
        return np.where(np.isnan(follow_up.time), np.nan, value)


def _horizon(
    outcome: Risk | RestrictedMean, time: Expression | None, level: Route, root: pa.DataType
) -> tuple[float, bool]:
    """Give the horizon as a number, and whether time counts from each list's first item."""
    by = outcome.by
    is_amount = isinstance(by, numbers.Real) and not isinstance(by, bool | np.timedelta64) and np.isfinite(float(by))
    if time is None:
        if not level:
            raise NestcodecError(
                "The event is about whole records, so `time` must say when each one's follow-up ended."
            )
        if not is_amount or by < 1 or by != int(by):
            raise NestcodecError(f"Without `time`, `by` counts items, so it is a whole number from 1, not {by!r}.")
        return float(by), False
    values = expressions.type_check(time, root, "`time`")
    kind = values.array.type
    if not is_quantity(kind) or pa.types.is_time(kind):
        raise NestcodecError(f"`time` is {str(time)!r}, which is {kind}. Give a number, date, timestamp or duration.")
    if is_number(kind):
        if not is_amount:
            raise NestcodecError(f"`by` must be a finite number in the units of {str(time)!r}, not {by!r}.")
        return float(by), False
    if isinstance(by, timedelta | np.timedelta64) or (is_amount and pa.types.is_date(kind)):
        if is_instant(kind) and not level:
            raise NestcodecError(
                f"`time` is {str(time)!r}, a date, and flat records have no first item to count from. Give the days "
                "since each one's start, as in '(ended - started) / 86400'."
            )
        return float(by if is_amount else by / np.timedelta64(1, "D")), is_instant(kind)
    if is_amount or not is_instant(kind) or isinstance(outcome, RestrictedMean):
        raise NestcodecError(f"`time` is {kind}, so `by` must be a length of time such as timedelta(days=90).")
    day = as_values([by], Target(values.source or names(level), kind), kind)
    return float(raw(day)[0] / ticks_a_day(kind)), False
