"""Gives a calendar to each date or time that has a pattern, and keeps the rules about its weekdays and hours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.codecs import NumericalCodec
from nestcodec.codecs.calendar import Calendar, Clock
from nestcodec.codecs.numerical import FAR, Marginal
from nestcodec.common.arrays import SECONDS_A_DAY
from nestcodec.constraints.compiler import scale_of
from nestcodec.constraints.equations import is_free_number
from nestcodec.constraints.exceptions import exceptions_to
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.expressions import call
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.rules import Rows, Rule
from nestcodec.rules.expressions import evaluate, field
from nestcodec.rules.rows import Field, is_instant
from nestcodec.schemas.bindings.calendar import CalendarBinding
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.statistics.calendars import MOST_SPIKES, Times, infer_calendar
from nestcodec.schemas.statistics.gaps import moves_others, shortest_heeding_gap
from nestcodec.schemas.statistics.marginals import infer_marginal

_FEWEST_PEOPLE = 2 * MIN_RECORDS
_SHORT = 3600  # seconds: a time this soon after its start says nothing new of the calendar
_FEW_STARTLESS = 0.01  # the share of rows with no start, below which their pattern is not worth a calendar
_MOST_OTHERS = 64
_FARTHEST = 9e10  # seconds from 1970
# Days since 1970 on which each part takes all its values, in order.
_EVERY_VALUE = {
    "weekday": np.arange(7) + 4,
    "day": np.arange(31),
    "month": np.arange(12) * 31,
    "hour": np.arange(24) / 24,
}


def keep(tree: Tree, rules: Sequence[Rule]) -> None:
    for name, site in tree.sites.items():
        if is_free_number(tree, name) and type(site.leaf) is NumberBinding and _may_have_calendar(site.leaf):
            own = [(rule, part) for rule in rules if (part := _part_ruled(rule, name))]
            if _clock(site.leaf).cells == 1 and not getattr(site.leaf.type, "tz", None):  # the grid keeps the hour
                tree.kept += [rule for rule, part in own if part == "hour"]
                own = [(rule, part) for rule, part in own if part != "hour"]
            _give_calendar(tree, name, own)


def _may_have_calendar(leaf: NumberBinding) -> bool:
    """A field with a few values, or whose parent decides its value, is already exact."""
    codec, divides_a_day = leaf.codec, SECONDS_A_DAY % scale_of(leaf.grid, leaf.type)[0] == 0
    is_exact = bool(codec.dependencies.each) or (leaf.marginal.closed and not codec.steps)
    return is_instant(leaf.type) and divides_a_day and not is_exact


def _part_ruled(rule: Rule, name: str) -> str | None:
    """Name the one calendar part through which a rule reads this field, if it reads nothing else."""
    if rule.condition.fields != {name}:
        return None
    readers = {one.function for one in rule.condition.walk() if field(name) in one.operands}
    is_alone = all(one.function != "previous" for one in rule.condition.walk())
    return readers.pop() if is_alone and len(readers) == 1 and readers <= _EVERY_VALUE.keys() else None


def _allowed(rule: Rule, name: str, part: str) -> np.ndarray:
    seconds = np.round(_EVERY_VALUE[part] * float(SECONDS_A_DAY))
    rows = Rows(np.arange(len(seconds)), np.zeros(len(seconds), int), fields={name: Field(seconds, pa.timestamp("s"))})
    return evaluate(rule.condition, rows) == 1


def _clock(leaf: NumberBinding) -> Clock:
    step, zero = scale_of(leaf.grid, leaf.type)
    day, rest = divmod(zero, SECONDS_A_DAY)
    return Clock(int(SECONDS_A_DAY / step), int(day), float(rest / step), np.zeros(0), np.zeros(1))


def _tidied(seconds: np.ndarray) -> np.ndarray:
    """A float may put midnight just before itself."""
    seconds = np.where(np.abs(seconds - np.round(seconds)) < 5e-7, np.round(seconds), seconds)
    return np.where(np.abs(seconds) < _FARTHEST, seconds, np.nan)


def _others(rows: Rows) -> list[str]:
    """Name the fields of these rows and of those around them, but for times."""
    own = [name for name, one in rows.fields.items() if not is_instant(one.type)]
    return own + ([] if rows.parent is None else _others(rows.parent))


def _give_calendar(tree: Tree, name: str, rules: Sequence[tuple[Rule, str]]) -> None:
    site, rows = tree.sites[name], tree.rows_of(name)
    leaf, clock, column = site.leaf, _clock(site.leaf), _tidied(rows.look_up(name).values)
    start = call("previous", field(name)) if leaf.codec.steps_from == "previous" else tree.starts.get(name)
    # A stand-in such as 1900-01-01 is an atom, and says nothing of the calendar.
    atoms, knots = np.asarray(leaf.marginal.atoms), leaf.marginal.knots
    stand_ins = atoms[np.abs(atoms - np.clip(atoms, knots[0], knots[-1])) > knots[-1] - knots[0]]
    known = np.isfinite(column) & ~np.isin(clock.numbers(column), stand_ins)
    seconds, owner = column[known], tree.people(rows)[known]
    # A calendar's slots take the place of heaping, unless a day has too many heaps.
    is_heaped = leaf.codec.heaping is not None and clock.cells > MOST_SPIKES * leaf.codec.heaping.stride
    if len(np.unique(owner)) < _FEWEST_PEOPLE or (is_heaped and not rules):
        return
    starts = np.full(len(seconds), np.nan) if start is None else _tidied(evaluate(start, rows))[known]
    has_start, exceptions = np.isfinite(starts), [exceptions_to(tree, name, rule)[1] for rule, _ in rules]
    allowed: dict[str, np.ndarray] = {}
    for (rule, part), share in zip(rules, exceptions, strict=True):
        allowed |= {} if share else {part: allowed.get(part, True) & _allowed(rule, name, part)}
    times = Times(seconds, owner, ~(np.abs(seconds - starts) < _SHORT))
    calendar, found = infer_calendar(times, clock, getattr(leaf.type, "tz", None), allowed)
    heeding = shortest_heeding_gap(calendar, starts[has_start], seconds[has_start])
    stands_alone = np.mean(~has_start) > _FEW_STARTLESS or leaf.codec.steps_from == "previous"
    others = (rows.look_up(other).values for other in _others(rows)[:_MOST_OTHERS])
    if rules or np.isfinite(heeding) or (stands_alone and (found or moves_others(calendar, column, others))):
        settings = _settings(leaf, calendar, times, starts, heeding) | {"heaping": None}
        site.leaf = CalendarBinding.of(leaf, calendar=calendar, **settings)
        site.remark(f"by {', '.join(found) or 'other fields'}" if found or not rules else "")
        for (rule, _), share in zip(rules, exceptions, strict=True):
            site.remark(stated(rule, share))
            tree.kept.append(rule)


def _settings(leaf: NumberBinding, calendar: Calendar, times: Times, starts: np.ndarray, heeding: float) -> Any:
    """Describe the times and their long gaps in calendar time."""
    (seconds, owner, _), clock, steps = times, calendar.clock, leaf.codec.steps
    elapsed = calendar.elapsed(seconds, np.random.default_rng(0).random(len(seconds)))
    middle = np.round(np.mean(leaf.marginal.knots[[0, -1]]))
    zero = calendar.elapsed((np.array([middle + clock.zero_cells]) / clock.cells + clock.zero_day) * SECONDS_A_DAY, 0.5)
    settings = {"middle": float(middle), "longest_plain": min(np.ceil(heeding * clock.cells / SECONDS_A_DAY) - 1, FAR)}
    long_gaps = NumericalCodec(marginal=_smooth(elapsed - zero, owner))
    if steps is not None:
        stepped = np.isfinite(starts)
        ends, starts, owner = seconds[stepped], starts[stepped], owner[stepped]
        is_long = np.abs(ends - starts) >= (heeding if np.isfinite(heeding) else 0)
        gaps = elapsed[stepped] - calendar.elapsed(starts, 0.5)
        long_gaps = replace(long_gaps, steps=_smooth(gaps[is_long], owner[is_long]))
        counted = infer_marginal(calendar.open_cells(ends) - calendar.open_cells(starts), owner, whole=True)
        if _sameness(counted) > max(1.02 * _sameness(steps), 0.05):
            steps = replace(steps, atoms=counted.atoms, shares=counted.shares, closed=counted.closed)
            settings |= {"steps": steps, "counts_open": True}
    return settings | {"long_gaps": long_gaps}


def _sameness(marginal: Marginal) -> float:
    """Give the chance that two values are the same atom."""
    return float(np.sum(np.square(marginal.shares)))


def _smooth(values: np.ndarray, owner: np.ndarray) -> Marginal:
    marginal = infer_marginal(values, owner, whole=False)
    return Marginal(marginal.knots, marginal.scores, low=0.0 if marginal.knots[0] >= 0 else -np.inf)
