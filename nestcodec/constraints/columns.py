"""A field of the training rows as the device will see it, for the tables of dependencies. Axes: N rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.dependency import NULL
from nestcodec.common.arrays import list_parts, valid_rows
from nestcodec.constraints.tree import Site, Tree
from nestcodec.expressions import Expression
from nestcodec.privacy.holders import holders
from nestcodec.schemas.bindings.optional import OptionalBinding

MISSING, OTHER = -np.inf, np.inf  # the numbers of a null, and of any value that no table names
MOST_ENTRIES = 8192
_EXACT = 2.0**23  # the whole numbers that 32 bits hold, with room for a centre


@dataclass(frozen=True, eq=False)
class Column:
    """Attributes:
    is_presence: whether it only says if the field is null. Its one value is then 0.
    numbers: [N], each row's class or number.
    reached: [N], false where an enclosing struct is null.
    owner, least_holders: whose each value is, and how many must hold what is stored.
    breaks: as in `Input`.
    is_stepwise: whether they part ranges. Otherwise they enclose single values, in the odd cells.
    """

    name: str
    is_presence: bool
    is_class: bool
    numbers: np.ndarray
    reached: np.ndarray
    owner: np.ndarray
    least_holders: int
    breaks: np.ndarray | None = None
    is_stepwise: bool = False

    @property
    def term(self) -> tuple[str, bool]:
        return self.name, self.is_presence

    @property
    def presence(self) -> Column:
        numbers = np.where(self.numbers == MISSING, MISSING, 0.0)
        return replace(self, is_presence=True, is_class=False, numbers=numbers, breaks=np.zeros(0), is_stepwise=True)

    def cells_of(self, numbers: np.ndarray) -> np.ndarray:
        if self.breaks is None:
            cells = np.round(np.clip(numbers, NULL + 1, -NULL))
        else:
            cells = np.searchsorted(self.breaks.astype(np.float32), numbers.astype(np.float32))
        return np.where(numbers == MISSING, NULL, cells).astype(np.int64)

    @cached_property
    def cells(self) -> np.ndarray:
        return self.cells_of(self.numbers)

    def is_pooled(self, cells: np.ndarray) -> np.ndarray:
        """Mark the cells that stand for no one value: a null, and the rare class."""
        return ((cells == NULL) & (not self.is_presence)) | ((cells == RARE) & self.is_class)

    def is_stray(self, cells: np.ndarray) -> np.ndarray:
        """Mark the cells between the values that it tells apart."""
        return (cells != NULL) & (cells % 2 == 0) & (self.breaks is not None and not self.is_stepwise)


def are_held(columns: Sequence[Column], rows: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """Say of each group of these rows whether it may be stored, by the count of every one of the columns."""
    return np.all([holders(groups, own.owner[rows], size) >= own.least_holders for own in columns], axis=0)


def is_shown(columns: Sequence[Column], rows: np.ndarray, least: int) -> bool:
    return all(len(np.unique(own.owner[rows])) >= least for own in columns)


def may_be_null(site: Site) -> bool:
    return isinstance(site.binding, OptionalBinding) and site.binding.codec.share < 1


def read_column(tree: Tree, term: Expression, level: str) -> Column | None:
    """Read a field or its `is_null`, for the rows of a level at or inside its own."""
    is_presence = term.function == "is_null"
    [named] = term.operands if is_presence else [term]
    site = tree.sites.get(name := str(named)) if named.function == "field" else None
    if site is None or (rows := _rows_in(tree, site, level)) is None:
        return None
    levels = None if site.leaf is None else site.leaf.levels
    if not (may_be_null(site) if is_presence else levels):
        return None
    array, reached = _values(tree.records, site)
    valid, owner = valid_rows(array), tree.people(tree.rows_of(name)).copy()
    if len(counted := site.statistics.present().owner) == valid.sum():  # perhaps by a key that it follows
        owner[valid] = counted
    numbers = np.where(valid, np.nan_to_num(levels.measure(array)) if levels and not is_presence else 0.0, MISSING)
    is_class = bool(levels and levels.are_classes)
    column = Column(name, False, is_class, numbers[rows], reached[rows], owner[rows], site.statistics.least_holders)
    if is_presence:
        return column.presence
    return column if is_class else _told_apart(column, site)


def _rows_in(tree: Tree, site: Site, level: str) -> np.ndarray | None:
    """Give, for each row of a level, the row around it that has the field."""
    levels = dict(tree.rows.walk())
    rows, index = levels[level], np.arange(len(levels[level]))
    while rows is not levels[site.level]:
        if rows.parent is None:
            return None
        rows, index = rows.parent, rows.owner[index]
    return index


def _values(array: pa.Array, site: Site) -> tuple[pa.Array, np.ndarray]:
    for step in site.route:
        if isinstance(step, str):
            reached, array = valid_rows(array), pc.struct_field(array, [array.type.get_field_index(step)])
        else:
            array = list_parts(array)[1]
            reached = np.ones(len(array), bool)
    return array, reached


def _told_apart(column: Column, site: Site) -> Column:
    """Where the device knows a frequent number only roughly, give it a cell as wide as its rounding errors."""
    rows = np.flatnonzero(column.numbers != MISSING)
    values, which, counts = np.unique(column.numbers[rows], return_inverse=True, return_counts=True)
    is_held = are_held([column], rows, which, len(values))
    values = values[is_held][np.argsort(-counts[is_held], kind="stable")[:MOST_ENTRIES]]
    if site.leaf.line.whole and np.abs(values).max(initial=0) < _EXACT:
        return column
    reach = (np.abs(values) + abs(site.leaf.marginal.scaling.centre)) / _EXACT + 1e-30
    return replace(column, breaks=np.sort(np.append(values - reach, values + reach)))
