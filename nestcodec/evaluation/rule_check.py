"""Find the real data's rules, and count how often each table keeps them."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import hypergeom

from nestcodec.common.arrays import is_number, is_string
from nestcodec.common.names import Path
from nestcodec.evaluation.frames import HOLDOUT, REAL, SYNTHETIC
from nestcodec.evaluation.levels import Column, Level
from nestcodec.evaluation.result import RuleCheck
from nestcodec.expressions import field
from nestcodec.rules import Field, Rows, Rule, find_rules
from nestcodec.rules.reading import as_numbers
from nestcodec.schemas.forms import find_form

_FALSE_ALARMS = 0.002  # For all the rules together.
_SLACK = 0.005  # The share of rows that may break a rule, beyond twice the real share.


def check_rules(root: Level, keys: Collection[str]) -> tuple[RuleCheck, ...]:
    """Give the broken rules first, and then the worst kept. No arithmetic is done on `keys`."""
    labels = [column.labels for level in root.walk() for column in level.columns if column.labels is not None]
    texts = pa.chunked_array(labels, pa.large_binary()).unique().sort()
    numbers = {
        column: _numbers(level, column, texts, column.name in keys)
        for level in root.walk()
        for column in level.columns
        if not column.view
    }
    tables = [_rows(root, table, numbers, None) for table in (REAL, SYNTHETIC, HOLDOUT)]
    for table in tables:
        table.texts = texts
    rules = find_rules(tables[REAL])
    checks = [_check(rule, tables, _FALSE_ALARMS / len(rules)) for rule in rules]
    return tuple(sorted(checks, key=lambda check: (not check.broken, -check.shortfall)))


def _numbers(level: Level, column: Column, texts: pa.Array, is_key: bool) -> Field:
    kind = pa.binary() if is_key or column.identifies else column.type  # Even a number is then only a label.
    if (times := _times(level, column) if is_number(kind) or is_string(kind) else None) is not None:
        return times
    if column.labels is None:
        return Field(column.values, kind)
    codes = pc.equal(column.labels, b"true") if pa.types.is_boolean(column.type) else pc.index_in(column.labels, texts)
    values = np.append(np.asarray(codes, float), [np.nan])[np.nan_to_num(column.values, nan=-1).astype(int)]
    return Field(values, kind)


def _times(level: Level, column: Column) -> Field | None:
    """Read dates and times that are held as text or numbers, as `fit` does."""
    are_null = np.isnan(column.values)
    if column.labels is None:
        values = pa.array(column.values, mask=are_null)
    else:
        values = column.labels.cast(pa.large_string()).take(
            pa.array(np.nan_to_num(column.values).astype(int), mask=are_null)
        )
    real = (level.source == REAL) & ~are_null
    form = find_form(values.filter(real), level.record[real])
    return None if form is None else Field(as_numbers(form.parse(values)), form.type)


def _name(level: Level, path: Path) -> str:
    """Spell a field or list of this level as an expression does. The items of a list of bare values keep brackets."""
    if level.parent is not None and level.path == path:
        return f"{_name(level.parent, path)}[]"
    return str(field(*path))


def _rows(level: Level, table: int, numbers: dict[Column, Field], parent: Rows | None) -> Rows:
    part = slice(*np.searchsorted(level.source, [table, table + 1]))
    first_owner = np.searchsorted((level.parent or level).source, table)
    rows = Rows(level.owner[part] - first_owner, level.position[part], parent)
    for column in level.columns:
        if column in numbers:
            rows.fields[_name(level, column.path)] = Field(numbers[column].values[part], numbers[column].type)
        elif column.view in ("present", "length"):
            values = column.values[part]
            rows.nulls[_name(level, column.path)] = values == 0 if column.view == "present" else np.isnan(values)
    rows.lists = {_name(level, child.path): _rows(child, table, numbers, rows) for child in level.children}
    return rows


def _check(rule: Rule, tables: list[Rows], significance: float) -> RuleCheck:
    real, synthetic, holdout = outcomes = [rule.check(table) for table in tables]
    rates = [float(holds.mean()) if len(holds) else None for holds, _ in outcomes]
    # What the holdout breaks as often is no rule.
    broken = _is_worse(synthetic, real, significance)
    broken = broken and not (_is_worse(holdout, real, 0.05) and not _is_worse(synthetic, holdout, 0.05))
    is_unclear = not len(synthetic[0]) or _is_worse(synthetic, real, 0.05)
    status = "broken" if broken else "unclear" if is_unclear else "kept"
    return RuleCheck(str(rule), rule.meaning, float(real[0].mean()), rates[SYNTHETIC], rates[HOLDOUT], status)


def _is_worse(one: tuple[np.ndarray, np.ndarray], other: tuple[np.ndarray, np.ndarray], significance: float) -> bool:
    """Say whether a rule breaks markedly more often, and in more records than Fisher's exact test allows."""
    if not (len(one[0]) and len(other[0])) or np.mean(~one[0]) <= 2 * np.mean(~other[0]) + _SLACK:
        return False
    (broken, count), (other_broken, other_count) = (
        (len(np.unique(record[~holds])), len(np.unique(record))) for holds, record in (one, other)
    )
    return bool(hypergeom.sf(broken - 1, count + other_count, broken + other_broken, count) < significance)
