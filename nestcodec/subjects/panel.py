"""Nests the rows of each subject into one record, and flattens records again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.lists import MAX_LENGTH
from nestcodec.common.arrays import decoded, list_parts, offsets_of, refuse_missing_columns, valid_rows
from nestcodec.common.names import ROWS
from nestcodec.errors import NestcodecError, suggestion
from nestcodec.files.rendering import json_texts
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.privacy.identifiers import can_be_key
from nestcodec.related.nesting import as_lists, sort_key, taken
from nestcodec.schemas.statistics.people import group_numbers, value_numbers

_MOST_ODD = 0.05  # of the subjects with several rows, in which a constant may vary and still count as one


class SubjectIndex(NamedTuple):
    """Subjects are numbered in the order in which they first appear."""

    subject: np.ndarray  # of each row
    order: np.ndarray  # the rows, by subject and then in time
    lengths: np.ndarray  # of each subject

    @property
    def starts(self) -> np.ndarray:
        return offsets_of(self.lengths)[:-1]

    def representatives(self, column: pa.ChunkedArray) -> np.ndarray:
        """Give the row that holds each subject's value: its first that is not null, if it has one."""
        valid = valid_rows(decoded(column))[self.order]
        return self.order[np.lexsort((~valid, self.subject[self.order]))[self.starts]]

    def odd_rows(self, column: pa.ChunkedArray) -> np.ndarray:
        """Give the rows that do not hold their subject's value."""
        numbers = comparable(column)
        return np.flatnonzero(numbers != numbers[self.representatives(column)][self.subject])


def comparable(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Give numbers that are equal where the values are."""
    values = decoded(column)
    return value_numbers(json_texts(values) if pa.types.is_nested(values.type) else values)


@dataclass(frozen=True)
class Panel:
    """How a table's rows make records.

    Attributes:
        subject: the column that says whose a row is. A row in which it is null is a subject of its own.
        order_by: the columns that sort a subject's rows. Ties keep the table's order.
        constants: the columns that do not change within a subject, and so are fields of the record.
        rows: how many the training table had.
    """

    subject: str
    order_by: tuple[str, ...]
    constants: tuple[str, ...] = ()
    rows: int = 0

    @staticmethod
    def of(table: pa.Table, subject: str, order_by: str | Sequence[str] | None) -> Panel:
        order_by = (order_by,) if isinstance(order_by, str) else tuple(order_by or ())
        for role, name in (("subject", subject), *(("order_by", name) for name in order_by)):
            if name not in table.column_names:
                remedy = suggestion(str(name), table.column_names)
                raise NestcodecError(f"`{role}` names {name!r}, which is not one of the columns to be fitted. {remedy}")
        if ROWS in table.column_names:
            raise NestcodecError(f"The column {ROWS!r} has the name under which a subject's rows are kept. Rename it.")
        if not can_be_key(decoded(table[subject])):
            kind = table[subject].type
            raise NestcodecError(
                f"The subject {subject!r} must hold whole numbers or text. Convert its {kind} values to one of those."
            )
        grouping = Panel(subject, order_by).grouping(table)
        most_odd = min(MIN_RECORDS - 1, _MOST_ODD * np.sum(grouping.lengths > 1))
        constants = tuple(
            name
            for name in table.column_names
            if name not in (subject, *order_by)
            and len(np.unique(grouping.subject[grouping.odd_rows(table[name])])) <= most_odd
        )
        return Panel(subject, order_by, constants, table.num_rows)

    def is_lifted(self, name: str) -> bool:
        return name == self.subject or name in self.constants

    def nested_schema(self, schema: pa.Schema) -> pa.Schema:
        row = pa.field("item", pa.struct([field for field in schema if not self.is_lifted(field.name)]), False)
        return pa.schema([*(f for f in schema if self.is_lifted(f.name)), pa.field(ROWS, pa.list_(row), False)])

    def grouping(self, table: pa.Table) -> SubjectIndex:
        refuse_missing_columns([self.subject, *self.order_by], table.column_names)
        keys = decoded(table[self.subject])
        _, first, subject = np.unique(group_numbers(keys), return_index=True, return_inverse=True)
        subject = np.argsort(np.argsort(first))[subject]
        criteria = [pa.array(subject), *(sort_key(table, "the data", name) for name in self.order_by)]
        labels = list(map(str, range(len(criteria))))
        order = pc.sort_indices(pa.table(criteria, labels), [(label, "ascending") for label in labels])
        lengths = np.bincount(subject)
        if lengths.max(initial=0) > MAX_LENGTH:
            row = np.sort(first)[lengths.argmax()]
            raise NestcodecError(
                f"The {self.subject!r} of row {row + 1} has {lengths.max():,} rows, and the limit is {MAX_LENGTH:,}. "
                "Keep fewer of its rows, or split them among several subjects."
            )
        return SubjectIndex(subject, order.to_numpy().astype(np.int64), lengths)

    def nest(self, table: pa.Table, grouping: SubjectIndex | None = None) -> pa.Table:
        """Give a record for each subject. Every column that is not lifted goes into its list of rows."""
        grouping = grouping or self.grouping(table)
        lifted = [name for name in table.column_names if self.is_lifted(name)]
        parts = [taken(table.select([name]), pa.array(grouping.representatives(table[name]))) for name in lifted]
        rows = as_lists(taken(table.drop_columns(lifted), pa.array(grouping.order)), grouping.lengths)
        fields = [*(part.field(0) for part in parts), pa.field(ROWS, rows.type, False)]
        return pa.table([*(part.column(0) for part in parts), rows], schema=pa.schema(fields))


def flat_schema(nested: pa.Schema, names: Sequence[str], metadata: dict[bytes, bytes] | None) -> pa.Schema:
    fields = {field.name: field for field in (*nested, *nested.field(ROWS).type.value_type)}
    return pa.schema([fields[name] for name in names], metadata)


def flatten(records: pa.Table, schema: pa.Schema) -> pa.Table:
    """Undo `Panel.nest`, giving the columns of the `flat_schema`."""
    lengths, rows = list_parts(records[ROWS].combine_chunks())
    lifted = taken(records.drop_columns(ROWS), pa.array(np.repeat(np.arange(len(lengths)), lengths)))
    columns = dict(zip([*lifted.column_names, *rows.type.names], [*lifted.columns, *rows.flatten()], strict=True))
    return pa.table([columns[name] for name in schema.names], schema=schema)
