"""How much a rule may be broken, and whether chance explains it."""

from dataclasses import replace

import numpy as np
from scipy.special import bdtr

from nestcodec.expressions import Expression
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.rules.expressions import evaluate
from nestcodec.rules.rows import Field, Rows

FEWEST_RECORDS = 20
SURPRISE = 0.08  # A rule breaks at most this share as often as it would by chance.
_FALSE_RULES = 1e-4  # The chance of inventing a rule of one kind in a level of independent columns.
_RECORDS_FOR_ONE_DIRTY = 12


def significance(tries: int) -> float:
    return _FALSE_RULES / max(tries, 1)


def count_records(rows: Rows, marked: np.ndarray) -> int:
    """The items of one record are no independent evidence."""
    return int(np.count_nonzero(np.diff(rows.record[marked], prepend=-1)))


def dirty_records(records: int) -> int:
    """Give how many records may break a rule, whatever their share."""
    return min(MIN_RECORDS - 1, records // _RECORDS_FOR_ONE_DIRTY)


def exception_rate(outcomes: np.ndarray, rows: Rows) -> float:
    """Give the share of cases that break a rule, or zero if a few dirty records hold them all."""
    if count_records(rows, outcomes == 0) <= dirty_records(count_records(rows, outcomes >= 0)):
        return 0.0
    return float(np.sum(outcomes == 0) / np.sum(outcomes >= 0))


def holds(condition: Expression, rows: Rows, exceptions: float, tries: int, chance: float | None = None) -> bool:
    """Say whether few rows break a condition, and far fewer than if its first field were shuffled.

    Clean rows are judged as if they were dirty, so that a few wrong records change nothing.
    """
    outcomes = evaluate(condition, rows)
    records, rate = count_records(rows, outcomes >= 0), exception_rate(outcomes, rows)
    if records < FEWEST_RECORDS or rate > exceptions:
        return False
    dirty, by_record = dirty_records(records), 1.0
    if chance is None:
        unrelated = evaluate(condition, shuffled(condition, rows, outcomes))
        chance = np.sum(unrelated == 0) / max(np.sum(unrelated >= 0), 1)
        records_by_chance = min(count_records(rows, unrelated == 0) / records, 1)
        by_record = bdtr(max(count_records(rows, outcomes == 0), dirty), records, records_by_chance)
    by_row = bdtr(max(np.ceil(rate * records), dirty), records, chance)
    return bool(rate <= SURPRISE * chance and min(by_row, by_record) < significance(tries))


def shuffled(condition: Expression, rows: Rows, outcomes: np.ndarray) -> Rows:
    """Shuffle the first field or length that a condition names, among the rows to which it applies."""
    subject = next(part for part in condition.walk() if part.function in ("field", "length"))
    values = evaluate(subject, rows).copy()
    looks_back = any(part.function == "previous" for part in condition.walk())
    known = ~np.isnan(values if looks_back else outcomes)
    values[known] = np.random.default_rng(0).permutation(values[known])
    if subject.function == "field":
        return replace(rows, fields=rows.fields | {str(subject): Field(values, rows.look_up(str(subject)).type)})
    owner = np.repeat(np.arange(len(rows)), np.nan_to_num(values).astype(int))
    name = str(subject.operands[0])
    return replace(rows, lists=rows.lists | {name: replace(rows.lists[name], owner=owner)})
