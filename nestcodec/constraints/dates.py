"""Keeps a date that is held as year, month and day columns a real one, by limiting the day."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from nestcodec.codecs.ties import Limit
from nestcodec.constraints.compiler import Compiler, Sum
from nestcodec.constraints.equations import is_free_number
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.privacy.identifiers import name_words
from nestcodec.rules import Rows
from nestcodec.rules.expressions import field

_RANGES = {"year": (1600, 2300), "month": (1, 12), "day": (1, 31)}
_WORDS = {"year": {"year", "yr", "yyyy", "y"}, "month": {"month", "mon", "mo", "mm", "m"}, "day": {"day", "dd", "d"}}
_DAYS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_EVIDENCE = 15  # impossible dates that unrelated columns would have made, if their names do not vouch for them
_MOST_CANDIDATES = 8  # for each part


def keep(tree: Tree) -> None:
    for _, rows in tree.rows.walk():
        years, months, days = (list(_candidates(tree, rows, part))[:_MOST_CANDIDATES] for part in _RANGES)
        for day in (name for name in days if is_free_number(tree, name)):
            options = [(_merit(rows, year, month, day), year, month) for year, month in product(years or [""], months)]
            merit, year, month = max(options, default=(0, "", ""))
            if merit >= _EVIDENCE and tree.may_read(day, filter(None, [year, month])):
                _limit(tree, year, month, day)


def _candidates(tree: Tree, rows: Rows, part: str) -> Iterator[str]:
    """Those whose names say so come first."""
    (low, high), names = _RANGES[part], sorted(rows.fields, key=lambda name: (_stem(name, part) is None, name))
    for name in (name for name in names if getattr(tree.sites[name].leaf, "line", None) is not None):
        values = rows.fields[name].values[~np.isnan(rows.fields[name].values)]
        is_odd = (values < low) | (values > high) | (values % 1 != 0)
        if len(values) >= 20 and is_odd.sum() < MIN_RECORDS and (part != "day" or values.max() > 28):
            yield name


def _stem(name: str, part: str) -> frozenset[str] | None:
    """Give the rest of a name, such as "birth", if it names this part."""
    words = frozenset(name_words(name))
    return words - _WORDS[part] if words & _WORDS[part] else None


def _merit(rows: Rows, year: str, month: str, day: str) -> float:
    days, months = rows.fields[day].values, rows.fields[month].values
    years = rows.fields[year].values if year else np.zeros(len(days))
    known = np.isfinite(days + months + years)
    lengths = _DAYS[np.clip(months[known], 1, 12).astype(int) - 1] + ((months == 2) & _is_leap(years))[known]
    if month == day or np.sum(days[known] > lengths) >= MIN_RECORDS:
        return 0
    by_chance = sum(np.sum(lengths == length) * np.mean(days[known] > length) for length in set(lengths))
    stem = _stem(day, "day")
    is_named = [stem is not None and _stem(name, part) == stem for name, part in ((month, "month"), (year, "year"))]
    return by_chance - np.sum(days[known] > lengths) + len(days) * _EVIDENCE * is_named[0] * (1 + is_named[1])


def _limit(tree: Tree, year: str, month: str, day: str) -> None:
    compiler, site = Compiler(tree, day), tree.sites[day]
    months, breaks = compiler.natural(field(month)), np.arange(1.5, 12)
    length = Sum.of("table", months, value=(breaks, _DAYS))
    years = np.arange(*_RANGES["year"])
    leap = Sum.of("table", compiler.natural(field(year)), value=(years[1:] - 0.5, _is_leap(years))) if year else None
    february = Sum.of("table", months, value=(breaks, np.arange(12) == 1))
    # The first holds even where the year is null.
    edges = [length + february, *([length + Sum.of("*", february, leap)] if leap else [])]
    ties = site.leaf.codec.ties
    limits = (*ties.limits, *(Limit(compiler.in_own_units(edge), -1) for edge in edges))
    site.leaf = site.leaf.with_settings(ties=replace(ties, limits=limits))
    site.remark(stated(f"a day of {' and '.join(filter(None, [month, year]))}"))
    tree.read(day, filter(None, [year, month]))


def _is_leap(years: np.ndarray) -> np.ndarray:
    return (years % 4 == 0) & ((years % 100 != 0) | (years % 400 == 0))
