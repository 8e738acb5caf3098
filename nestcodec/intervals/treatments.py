"""Reads both arms into treatments: the level that each row took, and the chance that each arm gives each level.

Axes: R rows, which are units or the items of one list; L levels.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.common.arrays import is_quantity, list_parts, positions, valid_rows
from nestcodec.common.names import Path, dotted, field_error
from nestcodec.intervals.study import NeedsResampling, Study, field_at
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.queries.causality import check_interventions
from nestcodec.queries.instructions import read_do
from nestcodec.queries.policies import Rule, check_category
from nestcodec.queries.values import PerRecord, Shift
from nestcodec.schemas.paths import Span, Steps, Target, names
from nestcodec.schemas.statistics.people import value_numbers

_FEW_VALUES = 20  # that nearly all rows hold, for a number to count as discrete
_OWN_LEVELS = 5  # beyond which the values that no arm sets are pooled


class Rows(NamedTuple):
    """The units, or the items of the list at `path`."""

    path: Path | None
    array: pa.Array
    unit: np.ndarray
    place: np.ndarray

    @staticmethod
    def of(records: pa.Array, path: Path | None) -> Rows:
        lengths, array = (np.ones(len(records), int), records) if path is None else list_parts(field_at(records, path))
        return Rows(path, array, np.repeat(np.arange(len(records)), lengths), positions(lengths))

    def values(self, path: Path) -> pa.Array:
        return field_at(self.array, path[len(self.path or ()) :])


class Treatment(NamedTuple):
    path: Path
    steps: list[Steps]  # of the arms' entries
    rows: Rows
    level: np.ndarray  # [R]
    prescribed: np.ndarray  # [arms, R, L], all zero where an arm leaves the row alone
    labels: list[Any]  # of the levels
    reads: list[Path]  # what its policies read
    is_constant: bool  # whether no arm that intervenes lets its causes matter


class _Setting(NamedTuple):
    """One entry of an arm."""

    arm: int
    steps: Steps
    value: pa.Array | Rule


def read_treatments(study: Study, arms: Sequence[Any]) -> list[Treatment]:
    """Give the fields that either arm sets, causes first."""
    by_path = defaultdict(list)
    for number, (arm, role) in enumerate(zip(arms, ("`do`", "`versus`"), strict=True)):
        for setting in _settings(study, number, arm, role):
            by_path[names(setting.steps)].append(setting)
    intervening = {number for number, arm in enumerate(arms) if arm}
    found = [_treatment(study, path, settings, intervening) for path, settings in by_path.items()]
    return sorted(found, key=lambda treatment: study.order.rank[treatment.path])


def _settings(study: Study, number: int, arm: Any, role: str) -> Iterator[_Setting]:
    for value in arm.values() if isinstance(arm, Mapping) else ():
        if isinstance(value, Shift | PerRecord):
            raise NeedsResampling(f"{role} has a {type(value).__name__}")
    instructions = read_do(arm, study.records.type, 0, role)
    check_interventions(study.root, instructions)
    for one in instructions:
        if one.policy is not None:
            yield _Setting(number, one.steps, Rule.read(one.policy, Target(one.steps, one.options.type), study.root))
        elif pa.types.is_nested(one.options.type):
            raise NeedsResampling(f"{role} sets a whole struct or list")
        else:
            check_category(study.root, names(one.steps), one.options.drop_null())
            yield _Setting(number, one.steps, one.options)


def _treatment(study: Study, path: Path, settings: list[_Setting], intervening: set[int]) -> Treatment:
    lists = [at for at, step in enumerate(settings[0].steps) if isinstance(step, Span)]
    if len(lists) > 1 or path not in study.order.rank:
        raise NeedsResampling(f"{dotted(path)!r} is in a list in a list, or part of a larger value")
    rows = Rows.of(study.records, names(settings[0].steps[: lists[0]]) if lists else None)
    seen, count = rows.values(path), len(rows.unit)
    exists = valid_rows(rows.values(path[:-1])) if path != rows.path else np.ones(count, bool)
    # For each arm and row, two values and the chance of the second. A later setting replaces an earlier one.
    pool, choice, chance = [seen], np.full((2, 2, count), -1), np.zeros((2, count))
    for setting in settings:
        span = next((step for step in setting.steps if isinstance(step, Span)), Span())
        applies = exists & span.holds(rows.place)
        options, picks, own = _options(setting.value, study.records, count)
        picks = np.where(picks < 0, -1, picks + sum(map(len, pool)))
        choice[setting.arm][:, applies], chance[setting.arm, applies] = picks[:, applies], own[applies]
        pool.append(options)
    values = pa.concat_arrays(pool)
    codes = value_numbers(values)
    wanted = np.unique(codes[choice[choice >= 0]])
    level_of, labels = _levels(path, values, codes, count, wanted)
    prescribed = np.zeros((2, count, len(labels)))
    arm, row = np.nonzero(choice[:, 0] >= 0)
    for which, share in enumerate((1 - chance, chance)):
        prescribed[arm, row, level_of[codes[choice[arm, which, row]]]] += share[arm, row]
    rules = [setting.value for setting in settings if isinstance(setting.value, Rule)]
    reads = [read for rule in rules for read in expressions.fields_read(rule.expression, study.records.type)]
    is_constant = not rules and not lists and {setting.arm for setting in settings} == intervening
    return Treatment(
        path, [one.steps for one in settings], rows, level_of[codes[:count]], prescribed, labels, reads, is_constant
    )


def _options(value: pa.Array | Rule, records: pa.Array, rows: int) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Give some values, two places among them for each row or else -1, [2, R], and the chance of the second."""
    if not isinstance(value, Rule):
        return value, np.zeros((2, rows), int), np.zeros(rows)
    results = value.evaluate(records).array
    if value.random:
        return value.no_and_yes, np.where(valid_rows(results), [[0], [1]], -1), results.fill_null(0).to_numpy()
    return results, np.tile(np.where(valid_rows(results), np.arange(rows), -1), (2, 1)), np.zeros(rows)


def _levels(
    path: Path, values: pa.Array, codes: np.ndarray, seen: int, wanted: np.ndarray
) -> tuple[np.ndarray, list[Any]]:
    """Give each code's level, and the levels' labels. The first `seen` values are those in the data."""
    counts, first = (
        np.bincount(codes[:seen], minlength=codes.max(initial=0) + 1),
        np.unique(codes, return_index=True)[1],
    )
    ranked, is_rare = np.argsort(-counts, kind="stable"), counts[wanted] < MIN_RECORDS
    if is_quantity(values.type) and counts[ranked[:_FEW_VALUES]].sum() < 0.95 * seen:
        raise NeedsResampling(f"{dotted(path)!r} is continuous")
    if is_rare.any():
        value = values[first[wanted[is_rare][0]]].as_py()
        # A model can borrow from a dose's neighbours, but a number with two values is only a label.
        if is_quantity(values.type) and len(np.unique(codes[:seen][valid_rows(values[:seen])])) > 2:
            raise NeedsResampling(f"fewer than {MIN_RECORDS} records have the value of {dotted(path)!r} that is set")
        raise field_error(path, f"fewer than {MIN_RECORDS} records have the value {value!r}. Set one that they do.")
    common = ranked[:_OWN_LEVELS][counts[ranked[:_OWN_LEVELS]] >= max(0.02 * seen, MIN_RECORDS)]
    own = np.union1d(wanted, common)
    level_of = np.full(len(counts), len(own))
    level_of[own] = np.arange(len(own))
    return level_of, values.take(first[own]).to_pylist() + ["(other)"] * int(counts[own].sum() < seen)
