"""Related tables to nested records."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import decoded, is_number, is_string, is_text, offsets_of
from nestcodec.errors import NestcodecError, suggestion, warn
from nestcodec.files.frames import as_table
from nestcodec.files.variants import cast, large_text, schema_with_leaves
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.related.layout import LAYOUT_KEY, Layout, refuse_repeated_tables
from nestcodec.schemas.forms import MOST_ODD, best_form
from nestcodec.schemas.key_formats import describe_keys
from nestcodec.schemas.keys import infer_key_format

_MOST_BYTES = 2**31 - 1  # that the offsets of a string array can count


@dataclasses.dataclass(frozen=True)
class Child:
    """A table whose rows each belong to one row of the table above.

    `foreign_key` holds the key of that row. `order_by` names the columns that sort each list, ascending with nulls
    last; ties keep the table's order. `key` is the table's own key, which its `children` refer to. `parent_key`
    names the column of the table above that `foreign_key` refers to, if that is not its `key`.
    """

    table: Any
    foreign_key: str
    order_by: str | Sequence[str] = ()
    key: str | None = None
    children: Mapping[str, Child] = dataclasses.field(default_factory=dict)
    parent_key: str | None = None


def nest(
    parent: Any, children: Mapping[str, Child], *, key: str, name: str = "records", drop_orphans: bool = False
) -> pa.Table:
    """Give one record for each row of `parent`, with a list of rows for each child table.

    Key columns are left out. The schema's metadata keeps their names, types and templates, so that `unnest` restores
    the tables. Rows that belong to no parent are an error, unless `drop_orphans` is set.

    >>> visits = Child({"patient": [7, 7], "day": [5, 2]}, foreign_key="patient", order_by="day")
    >>> records = nest({"id": [7, 9], "age": [40, 51]}, {"visits": visits}, key="id", name="patients")
    >>> records.to_pylist()
    [{'age': 40, 'visits': [{'day': 2}, {'day': 5}]}, {'age': 51, 'visits': []}]
    >>> from nestcodec import unnest
    >>> unnest(records)["visits"].to_pydict()
    {'patient': [1, 1], 'day': [2, 5]}
    """
    refuse_repeated_tables([name, *_table_names(children)])
    table = as_table(parent)
    records, layout = _nest(table, np.arange(len(table)), name, key, None, children, drop_orphans)
    return records.replace_schema_metadata({LAYOUT_KEY: json.dumps(layout)})


def _table_names(children: Mapping[str, Child]) -> list[str]:
    if not isinstance(children, Mapping) or not all(isinstance(child, Child) for child in children.values()):
        raise NestcodecError('Give the children by name, as in {"visits": Child(visits, foreign_key="patient_id")}.')
    return [found for name, child in children.items() for found in (name, *_table_names(child.children))]


def _column(table: pa.Table, table_name: str, column: str) -> pa.Array:
    if not isinstance(column, str):
        raise NestcodecError(f"A key of {table_name!r} must be the name of one column, not {column!r}.")
    if column not in table.column_names:
        raise NestcodecError(f"Table {table_name!r} has no column {column!r}. {suggestion(column, table.column_names)}")
    values = decoded(table[column].cast(large_text(table[column].type)))
    if pa.types.is_nested(values.type):
        raise NestcodecError(f"{table_name}.{column} is nested, so it cannot be a key or give an order.")
    return values.cast(large_text(values.type))


def _examples(values: pa.Array) -> str:
    return ", ".join("null" if value is None else repr(value) for value in values.unique()[:3].to_pylist())


def _own_keys(table: pa.Table, name: str, key: str) -> pa.Array:
    keys = _column(table, name, key)
    absent = keys.is_null(nan_is_null=True)
    if absent.true_count:
        raise NestcodecError(
            f"The key {name}.{key} is null in {absent.true_count} rows, first in row "
            f"{pc.index(absent, True).as_py() + 1}. Give every row a key."
        )
    distinct, counts = keys.value_counts().flatten()
    if len(repeated := distinct.filter(pc.greater(counts, 1))):
        raise NestcodecError(
            f"The key {name}.{key} has duplicates: {len(repeated)} values occur more than once, such as "
            f"{_examples(repeated)}. Remove the repeated rows, or choose a column that is unique."
        )
    return keys


def _owners(references: pa.Array, keys: pa.Array, source: str, target: str) -> pa.Array:
    """Give the parent's row number for each reference, or null where there is none."""
    if references.null_count == len(references) or not len(keys):
        return pa.nulls(len(references), pa.int32())
    if references.type != keys.type:
        try:
            if not all(is_number(side.type) for side in (references, keys)):
                raise pa.ArrowInvalid
            references, keys = (side.cast(pa.decimal256(60, 20)) for side in (references, keys))
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            raise NestcodecError(
                f"The keys differ in type: {source} has values such as {_examples(references)}, but {target} has "
                f'{_examples(keys)}. Give both one type; read CSV files with text="COLUMN" (--text COLUMN).'
            ) from None
    return pc.index_in(references, keys)


def _key_formats(keys: Mapping[Any, pa.Array], record: np.ndarray) -> dict[str, Any]:
    """Describe the text keys, if enough records have any for a template to say nothing of one."""
    formats = {}
    for name, values in keys.items() if len(np.unique(record)) >= 2 * MIN_RECORDS else ():
        if is_text(kind := values.type):
            texts = values.cast(pa.large_string() if is_string(kind) else pa.large_binary())
            formats[name] = describe_keys(infer_key_format(texts, record, pa.types.is_fixed_size_binary(kind)))
    return formats


def _nest(
    table: pa.Table,
    record: np.ndarray,
    name: str,
    key: str | None,
    foreign_key: str | None,
    children: Mapping[str, Child],
    drop_orphans: bool,
) -> tuple[pa.Table, Layout]:
    targets = {label: key if child.parent_key is None else child.parent_key for label, child in children.items()}
    if None in targets.values():
        raise NestcodecError(f"Table {name!r} has children, so it needs a `key` for them to refer to.")
    keys: dict[str | None, pa.Array] = {
        column: _own_keys(table, name, column)
        for column in [key, *(other for other in targets.values() if other != key)]
        if column is not None
    }
    key_fields = [field for field in table.schema if field.name in (*keys, foreign_key)]
    layout: Layout = {"name": name, "key": key, "foreign_key": foreign_key, "columns": table.column_names}
    layout |= {"key_types": pa.schema(key_fields).serialize().to_pybytes().hex(), "children": {}}
    layout["key_formats"] = _key_formats(keys, record)
    records = table.drop_columns([field.name for field in key_fields])
    for child_name, child in children.items():
        if child_name in table.column_names:
            raise NestcodecError(f"Table {name!r} already has a column {child_name!r}. Give the child another name.")
        rows = as_table(child.table)
        references = _column(rows, child_name, child.foreign_key)
        source, target = f"{child_name}.{child.foreign_key}", f"{name}.{targets[child_name]}"
        owners = _owners(references, keys[targets[child_name]], source, target)
        if owners.null_count:
            report = (
                f"{owners.null_count} of {len(rows)} rows of {child_name!r} are orphans: {source} is null or matches "
                f"no {target} (such as {_examples(references.filter(owners.is_null()))})."
            )
            if not drop_orphans:
                raise NestcodecError(f"{report} Correct them, or pass drop_orphans=True (--drop-orphans).")
            warn(f"{report} They were dropped.")
        rows, owners = _sorted_by_owner(rows, owners, child_name, child.order_by)
        items, layout["children"][child_name] = _nest(
            rows, record[owners], child_name, child.key, child.foreign_key, child.children, drop_orphans
        )
        if targets[child_name] != key:
            layout["children"][child_name]["parent_key"] = targets[child_name]
        records = records.append_column(child_name, as_lists(items, np.bincount(owners, minlength=len(table))))
    return records, layout


def _sorted_by_owner(
    rows: pa.Table, owners: pa.Array, name: str, order_by: str | Sequence[str] | None
) -> tuple[pa.Table, np.ndarray]:
    """Sort the rows by parent and then by `order_by`, leaving out those with no parent."""
    columns = [order_by] if isinstance(order_by, str) else order_by or ()
    criteria = [owners, *(sort_key(rows, name, column) for column in columns)]
    labels = [str(position) for position in range(len(criteria))]
    order = pc.sort_indices(pa.table(criteria, labels), [(label, "ascending") for label in labels])
    order = order[: len(owners) - owners.null_count]
    return taken(rows, order), owners.take(order).to_numpy()


def taken(rows: pa.Table, order: pa.Array) -> pa.Table:
    """Reorder rows into one chunk. Columns keep their types, except that over 2 GB of text takes the large variant."""
    large = cast(rows, schema_with_leaves(rows.schema, large_text)).take(order)
    fields = [large.field(f.name) if large[f.name].nbytes > _MOST_BYTES else f for f in rows.schema]
    return cast(large, pa.schema(fields)).replace_schema_metadata(rows.schema.metadata)


def sort_key(rows: pa.Table, name: str, column: str) -> pa.Array:
    values = _column(rows, name, column)
    ranked = getattr(rows[column].type, "ordered", False)  # ordered categories sort by rank, not by spelling
    if ranked:
        return rows[column].cast(large_text(rows[column].type)).combine_chunks().indices
    return _as_times(values) if is_string(values.type) else values


def _as_times(texts: pa.Array) -> pa.Array:
    """Text that spells dates or times sorts as those. Its few odd values come last, with the nulls."""
    distinct = texts.drop_null().unique().sort()
    if not len(distinct) or (form := best_form(distinct)) is None:
        return texts
    times = form.parse(distinct)
    is_spelled_alike = times.null_count <= max(min(MIN_RECORDS - 1, len(distinct) // 4), MOST_ODD * len(distinct))
    return times.take(pc.index_in(texts, distinct)) if is_spelled_alike else texts


def as_lists(items: pa.Table, lengths: np.ndarray) -> pa.Array:
    kind = pa.struct(items.schema)
    columns = [column.combine_chunks() for column in items.columns]
    structs = pa.StructArray.from_buffers(kind, int(lengths.sum()), [None], children=columns)
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), structs)
