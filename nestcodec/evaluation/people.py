"""Which fields are keys, which identify someone, and whose each row is."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import is_string
from nestcodec.common.names import Path, dotted, is_inside
from nestcodec.errors import NestcodecError, suggestion
from nestcodec.evaluation.frames import REAL, SYNTHETIC
from nestcodec.evaluation.levels import Column, Level
from nestcodec.privacy.holders import holders
from nestcodec.privacy.identifiers import key_kind, personal_kind

_FEWEST_PEOPLE = 20  # A second key with fewer, such as the sales staff, is a category.


def public_paths(root: Level, names: str | Iterable[str]) -> list[Path]:
    """Resolve the dotted paths of `public`. A struct or a list stands for all that it holds."""
    paths = {
        column.path[:end] for level in root.walk() for column in level.columns for end in range(len(column.path) + 1)
    }
    known = {spell(path): path for path in sorted(paths - {()}) for spell in (".".join, dotted)}
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in known:
            raise NestcodecError(f"`public` names {name!r}, which is not a field. {suggestion(str(name), known)}")
    return [known[name] for name in names]


def mark_people(root: Level, public: Collection[Path]) -> None:
    """Note on each column what it identifies, and on each level whose its rows are."""
    for level in root.walk():
        level.columns = [_marked(level, column, public) for column in level.columns]
        keys = sorted(
            (column for column in level.columns if column.identifies == "person"),
            key=lambda column: -len(_real_values(level, column)),
        )
        keys = keys[:1] * (level.parent is None) + [
            key for key in keys if len(_real_values(level, key)) >= _FEWEST_PEOPLE
        ]
        level.people = [person_numbers(level, key) for key in dict.fromkeys(keys)]
        level.people += [] if level.parent is None else [people[level.owner] for people in level.parent.people]


def person_numbers(level: Level, key: Column) -> np.ndarray:
    """Number the people whom a key names. Where it is null, the record is a person of its own."""
    return np.where(np.isnan(key.values), level.record, level.record.max() + 1 + np.unique_inverse(key.values)[1])


def count_holders(cells: np.ndarray, size: int, owners: Iterable[np.ndarray]) -> np.ndarray:
    """Count who holds each of `size` cells, by whichever of several ways to tell owners apart gives the fewest."""
    return np.min([holders(cells[np.argsort(owner)], np.sort(owner), size) for owner in owners], axis=0)


def find_keys(root: Level) -> list[str]:
    """Name the fields that only number the rows or their owners, and so say nothing of how like the tables are."""
    return [column.name for level in root.walk() for column in level.columns if _is_key(level, column)]


def find_fresh(root: Level) -> list[str]:
    """Name the texts and unique whole numbers of which no synthetic value is real. They would hide a copied record."""
    fresh = [
        column.name
        for level in root.walk()
        for column in level.columns
        if (column.is_category or _never_repeats(level, column)) and not _share_real(level, column)
    ]
    return fresh if any(column.name not in fresh for column in root.columns) else []


def _marked(level: Level, column: Column, public: Collection[Path]) -> Column:
    if any(is_inside(column.path, path) for path in public):
        return replace(column, is_public=True)
    name, values = column.path[-1], _real_values(level, column)
    if not len(values):
        return column
    return replace(column, identifies="person" if key_kind(name, values) == "person" else personal_kind(name, values))


def _real_values(level: Level, column: Column) -> pa.Array:
    """Give the distinct real values of a field of texts or plain numbers, and none for any other."""
    values = np.unique(column.values[(level.source == REAL) & ~np.isnan(column.values)])
    if column.labels is not None and is_string(column.type):
        return column.labels.take(values.astype(int)).cast(pa.large_string())
    if column.view or not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return pa.nulls(0)
    return pa.array(values).cast(pa.int64(), safe=False) if pa.types.is_integer(column.type) else pa.array(values)


def _is_key(level: Level, column: Column) -> bool:
    real = column.values[level.source == REAL]
    if _never_repeats(level, column) and len(real) ** 2 > 20 * np.ptp(real):  # Chance would repeat numbers so close.
        return True
    values = _real_values(level, column)
    if column.identifies == "person" or not len(values) or column.is_public:
        return column.identifies == "person"
    # Where the synthetic data keeps the real values, they serve it as categories.
    return key_kind(column.path[-1], values) is not None and _share_real(level, column) < 0.5


def _never_repeats(level: Level, column: Column) -> bool:
    real = column.values[level.source == REAL]
    return pa.types.is_integer(column.type) and not column.view and 20 < len(real) == len(np.unique(real))


def _share_real(level: Level, column: Column) -> float:
    synthetic = column.values[(level.source == SYNTHETIC) & ~np.isnan(column.values)]
    return np.isin(synthetic, column.values[level.source == REAL]).sum() / max(len(synthetic), 1)
