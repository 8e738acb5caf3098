"""Nested tables as flat numeric columns: one level for the records, and one for the items of each list.

Several tables are read together, one after the other, so that a category has the same code in all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import (
    SECONDS_A_DAY,
    decoded,
    is_list,
    is_number,
    is_quantity,
    list_parts,
    positions,
    ticks_a_day,
)
from nestcodec.common.names import Path
from nestcodec.errors import NestcodecError, suggestion

_LARGEST = 1e100  # Stands for infinity, and can be squared and summed.


@dataclass(frozen=True, eq=False)
class Column:
    """One value for each row of a level: a number (times are in seconds) or a category's code, and NaN for null."""

    path: Path
    field: str  # The path as it is shown.
    values: np.ndarray
    type: pa.DataType
    labels: pa.Array | None = None  # For categories, the bytes that each code stands for.
    view: str = ""  # What was derived from the field, such as "length". Empty for the field itself.
    identifies: str | None = None  # "person" for a person's key, or a kind such as "e-mail". Never to be shown.
    is_public: bool = False

    @property
    def name(self) -> str:
        return f"{self.field} ({self.view})" if self.view else self.field

    @property
    def is_category(self) -> bool:
        return self.labels is not None

    def at(self, rows: np.ndarray, view: str = "") -> Column:
        """Give the values of these rows. Row -1 is a null."""
        return replace(self, values=np.append(self.values, [np.nan])[rows], view=self._within(view))

    def derived(self, view: str, values: np.ndarray) -> Column:
        identifies = None if self.is_category else self.identifies  # A text's length is no secret, a number's mean is.
        return replace(
            self, values=values, type=pa.float64(), labels=None, view=self._within(view), identifies=identifies
        )

    def _within(self, view: str) -> str:
        return " of ".join(part for part in (view, self.view) if part)


@dataclass(eq=False)
class Level:
    """The records, or the items of one list. Rows are ordered by table, then by record, then by position."""

    name: str
    path: Path
    source: np.ndarray  # The table that each row is from.
    record: np.ndarray  # Its record, numbered on through the tables.
    owner: np.ndarray  # Its row in the parent level.
    position: np.ndarray  # Its place in its list.
    parent: Level | None = None
    columns: list[Column] = field(default_factory=list)
    children: list[Level] = field(default_factory=list)
    people: list[np.ndarray] = field(default_factory=list)  # Whose each row is, by each key that names people.

    def __len__(self) -> int:
        return len(self.record)

    def walk(self) -> Iterator[Level]:
        yield self
        for child in self.children:
            yield from child.walk()

    def find(self, name: str, role: str) -> tuple[Level, Column]:
        """Give the column with this dotted path, and its level. A list stands for its length."""
        known: dict[str, tuple[Level, Column]] = {}
        for level in self.walk():
            for column in level.columns:
                if column.view in ("", "length"):
                    known.setdefault(column.field, (level, column))
        if name not in known:
            raise NestcodecError(f"The {role} {name!r} is not a number, category or list. {suggestion(name, known)}")
        return known[name]


def read_levels(*tables: pa.Table) -> Level:
    """Flatten the fields of the first table, and the same fields of the others, and give the level of records."""
    source = np.repeat(np.arange(len(tables)), [table.num_rows for table in tables])
    rows = np.arange(len(source))
    root = Level("", (), source, rows, rows, np.zeros_like(rows))
    fields = [
        {name: column.combine_chunks() for name, column in zip(table.column_names, table.columns, strict=True)}
        for table in tables
    ]
    _add_fields(root, (), "", fields)
    return root


def subsample(table: pa.Table, records: int, size: int, rng: np.random.Generator) -> pa.Table:
    """Draw at most so many records, and about `size` bytes, in their order."""
    count = min(records, max(200, size * table.num_rows // max(table.nbytes, 1)))
    if count >= table.num_rows:
        return table
    rows = np.sort(rng.choice(table.num_rows, count, replace=False))
    try:
        return table.take(rows)
    except pa.ArrowNotImplementedError:  # Arrow cannot gather views or runs, but it can slice anything.
        return pa.concat_tables(table.slice(row, 1) for row in rows)


def _add_fields(level: Level, path: Path, prefix: str, structs: Sequence[dict[str, pa.Array]]) -> None:
    for name in structs[0]:
        for struct in structs:
            if name not in struct:
                raise NestcodecError(
                    f"The real data has the field {prefix + name!r}, but a table compared with it does not. "
                    "Give every table the same fields."
                )
        _add(level, (*path, name), prefix + name, [struct[name] for struct in structs])


def _add(level: Level, path: Path, name: str, arrays: Sequence[pa.Array]) -> None:
    arrays = [decoded(array) for array in arrays]
    kind = next((array.type for array in arrays if not pa.types.is_null(array.type)), pa.bool_())
    arrays = [pa.nulls(len(array), kind) if pa.types.is_null(array.type) else array for array in arrays]
    for array in arrays:
        if (pa.types.is_struct(array.type), is_list(array.type)) != (pa.types.is_struct(kind), is_list(kind)):
            raise _mismatch(name, kind, array.type)
    if pa.types.is_struct(kind):
        if any(array.null_count for array in arrays):
            present = _joined([array.is_valid() for array in arrays])
            level.columns.append(Column(path, name, present, pa.int8(), view="present"))
        structs = [dict(zip(array.type.names, array.flatten(), strict=True)) for array in arrays]
        _add_fields(level, path, name.removesuffix("[]") + ".", structs)
    elif is_list(kind):
        sizes, items = zip(*map(list_parts, arrays), strict=True)
        counts = np.concatenate(sizes)
        lengths = np.where(_joined([array.is_valid() for array in arrays]), counts, np.nan)
        level.columns.append(Column(path, name, lengths, pa.int64(), view="length"))
        owner = np.repeat(np.arange(len(level)), counts)
        position = positions(counts)
        level.children.append(Level(name, path, level.source[owner], level.record[owner], owner, position, level))
        _add(level.children[-1], path, name + "[]", items)
    else:
        try:
            level.columns.append(_leaf(path, name, kind, arrays))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            other = next((array.type for array in arrays if array.type != kind), kind)
            raise _mismatch(name, kind, other) from error


def _leaf(path: Path, name: str, kind: pa.DataType, arrays: Sequence[pa.Array]) -> Column:
    if is_number(kind):
        values = _joined(arrays)
        values[np.isnan(values)] = np.nan  # One NaN for all: arithmetic warns at a signalling one.
        return Column(path, name, np.clip(values, -_LARGEST, _LARGEST), kind)
    if is_quantity(kind):
        whole = pa.int32() if kind.bit_width == 32 else pa.int64()
        ticks = _joined([array.cast(kind, safe=False).cast(whole) for array in arrays])
        return Column(path, name, ticks * tick_seconds(kind), kind)
    coded = pa.concat_arrays([_as_bytes(array) for array in arrays]).dictionary_encode()
    return Column(path, name, _joined([coded.indices]), kind, coded.dictionary)


def tick_seconds(kind: pa.DataType) -> float:
    """Give the seconds in one unit of a date, time or duration."""
    return SECONDS_A_DAY / ticks_a_day(kind)


def _as_bytes(array: pa.Array) -> pa.Array:
    if pa.types.is_union(array.type) or pa.types.is_interval(array.type):  # Arrow has no cast for these.
        array = pa.array([None if value is None else repr(value) for value in array.to_pylist()], pa.string())
    elif pa.types.is_primitive(array.type):
        array = array.cast(pa.string())
    return array.cast(pa.large_binary())


def _joined(arrays: Sequence[pa.Array]) -> np.ndarray:
    return np.concatenate([array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) for array in arrays])


def _mismatch(name: str, kind: pa.DataType, other: pa.DataType) -> NestcodecError:
    return NestcodecError(
        f"The field {name!r} is {kind} in the real data but {other} in a table compared with it. "
        "Cast that table to the real data's schema."
    )
