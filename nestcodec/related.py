"""Related tables to nested records, and back."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.arrays import (
    is_bytes,
    is_list,
    is_text,
    joined,
    list_parts,
    offsets_of,
    plain,
    plain_type,
    refuse_duplicate_names,
)
from nestcodec.errors import NestcodecError, suggestion, warn
from nestcodec.files.frames import as_table

LAYOUT_KEY = b"nestcodec.tables"
# A table's name, key, foreign_key, columns (in order), key_types and children (by name). It holds no values.
Layout = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Child:
    """A table whose rows each belong to one row of the table above.

    `foreign_key` holds the key of that row. `order_by` names the columns that sort each list, ascending with nulls
    last; ties keep the table's order. `key` is the table's own key, which its `children` refer to.
    """

    table: Any
    foreign_key: str
    order_by: str | Sequence[str] = ()
    key: str | None = None
    children: Mapping[str, "Child"] = dataclasses.field(default_factory=dict)


def nest(
    parent: Any, children: Mapping[str, Child], *, key: str, name: str = "records", drop_orphans: bool = False
) -> pa.Table:
    """Give one record for each row of `parent`, with a list of rows for each child table.

    Key columns are left out. The schema's metadata keeps their names and types, so that `unnest` restores the tables.
    Rows that belong to no parent are an error, unless `drop_orphans` is set.

    >>> visits = Child({"patient": [7, 7], "day": [5, 2]}, foreign_key="patient", order_by="day")
    >>> records = nest({"id": [7, 9], "age": [40, 51]}, {"visits": visits}, key="id", name="patients")
    >>> records.to_pylist()
    [{'age': 40, 'visits': [{'day': 2}, {'day': 5}]}, {'age': 51, 'visits': []}]
    >>> unnest(records)["visits"].to_pydict()
    {'patient': [1, 1], 'day': [2, 5]}
    """
    _refuse_repeated_tables([name, *_table_names(children)])
    records, layout = _nest(as_table(parent), name, key, None, children, drop_orphans)
    return records.replace_schema_metadata({LAYOUT_KEY: json.dumps(layout)})


def _table_names(children: Mapping[str, Child]) -> list[str]:
    if not isinstance(children, Mapping) or not all(isinstance(child, Child) for child in children.values()):
        raise NestcodecError('Give the children by name, as in {"visits": Child(visits, foreign_key="patient_id")}.')
    return [found for name, child in children.items() for found in (name, *_table_names(child.children))]


def _refuse_repeated_tables(names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise NestcodecError(f"Two tables are named {name!r}. Rename one.")


def _column(table: pa.Table, table_name: str, column: str) -> pa.Array:
    if not isinstance(column, str):
        raise NestcodecError(f"A key of {table_name!r} must be the name of one column, not {column!r}.")
    if column not in table.column_names:
        raise NestcodecError(f"Table {table_name!r} has no column {column!r}. {suggestion(column, table.column_names)}")
    values = plain(table[column])
    if pa.types.is_nested(values.type):
        raise NestcodecError(f"{table_name}.{column} is nested, so it cannot be a key or give an order.")
    return values.cast(pa.large_string()) if is_text(values.type) else values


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
            if not all(_is_number(side.type) for side in (references, keys)):
                raise pa.ArrowInvalid
            references, keys = (side.cast(pa.decimal256(60, 20)) for side in (references, keys))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise NestcodecError(
                f"The keys differ in type: {source} has values such as {_examples(references)}, but {target} has "
                f'{_examples(keys)}. Give both one type; read CSV files with text="COLUMN" (--text COLUMN).'
            ) from None
    return pc.index_in(references, keys)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _nest(
    table: pa.Table,
    name: str,
    key: str | None,
    foreign_key: str | None,
    children: Mapping[str, Child],
    drop_orphans: bool,
) -> tuple[pa.Table, Layout]:
    if children and key is None:
        raise NestcodecError(f"Table {name!r} has children, so it needs a `key` for them to refer to.")
    keys = None if key is None else _own_keys(table, name, key)
    key_fields = [field for field in table.schema if field.name in (key, foreign_key)]
    layout: Layout = {"name": name, "key": key, "foreign_key": foreign_key, "columns": table.column_names}
    layout |= {"key_types": pa.schema(key_fields).serialize().to_pybytes().hex(), "children": {}}
    records = table.drop_columns([field.name for field in key_fields])
    for child_name, child in children.items():
        if child_name in table.column_names:
            raise NestcodecError(f"Table {name!r} already has a column {child_name!r}. Give the child another name.")
        rows = as_table(child.table)
        references = _column(rows, child_name, child.foreign_key)
        source, target = f"{child_name}.{child.foreign_key}", f"{name}.{key}"
        owners = _owners(references, keys, source, target)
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
            rows, child_name, child.key, child.foreign_key, child.children, drop_orphans
        )
        records = records.append_column(child_name, _lists(items, np.bincount(owners, minlength=len(table))))
    return records, layout


def _sorted_by_owner(
    rows: pa.Table, owners: pa.Array, name: str, order_by: str | Sequence[str] | None
) -> tuple[pa.Table, np.ndarray]:
    """Sort the rows by parent and then by `order_by`, leaving out those with no parent."""
    columns = [order_by] if isinstance(order_by, str) else order_by or ()
    criteria = [owners, *(_order(rows, name, column) for column in columns)]
    labels = [str(position) for position in range(len(criteria))]
    order = pc.sort_indices(pa.table(criteria, labels), [(label, "ascending") for label in labels])
    order = order[: len(owners) - owners.null_count]
    sortable = pa.schema(map(_without_views, rows.schema))
    return rows.cast(sortable).take(order).cast(rows.schema), owners.take(order).to_numpy()


def _without_views(field: pa.Field) -> pa.Field:
    """Arrow cannot reorder views of text or bytes."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_without_views, field.type)))
    if pa.types.is_list(field.type) or pa.types.is_large_list(field.type):
        return field.with_type(pa.large_list(_without_views(field.type.value_field)))
    for view, large in ((pa.string_view(), pa.large_string()), (pa.binary_view(), pa.large_binary())):
        if field.type == view:
            return field.with_type(large)
    return field


def _order(rows: pa.Table, name: str, column: str) -> pa.Array:
    values = _column(rows, name, column)
    ranked = getattr(rows[column].type, "ordered", False)  # ordered categories sort by rank, not by spelling
    return rows[column].combine_chunks().indices if ranked else values


def _lists(items: pa.Table, lengths: np.ndarray) -> pa.Array:
    kind = pa.struct(items.schema)
    columns = [column.combine_chunks() for column in items.columns]
    structs = pa.StructArray.from_buffers(kind, int(lengths.sum()), [None], children=columns)
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), structs)


def unnest(table: Any, name: str | None = None) -> dict[str, pa.Table]:
    """Split nested records into related tables with fresh keys, parents first. `name` renames the top table.

    Records that came from `nest`, or from a model fitted on such records, get back their tables' names, key columns
    and column order. In any others, each list becomes a table named by its path and structs become dotted columns.
    """
    records = as_table(table)
    stored = (records.schema.metadata or {}).get(LAYOUT_KEY)
    try:
        layout = json.loads(stored) if stored else None
        if layout:
            tables = _restore(records, len(records), layout | {"name": name or layout["name"]}, None)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise NestcodecError(f"The schema's {LAYOUT_KEY.decode()} metadata is damaged. Remove it.") from error
    if not layout:
        columns = list(zip(records.column_names, records.columns, strict=True))
        tables = _split(columns, len(records), name or "records", "", [])
    _refuse_repeated_tables([table_name for table_name, _ in tables])
    return dict(tables)


def _fresh_keys(count: int, kind: pa.DataType) -> pa.Array:
    """Count from 1, in the key's own kind of value."""
    numbers = pa.array(np.arange(1, count + 1))
    kind = plain_type(kind)
    if pa.types.is_fixed_size_binary(kind) and count < 10**kind.byte_width:
        return pc.utf8_lpad(numbers.cast(pa.string()), kind.byte_width, "0").cast(pa.binary()).cast(kind)
    if is_text(kind) or is_bytes(kind):  # with a letter, so that they are still text after a trip through CSV
        return joined("k", pc.utf8_lpad(numbers.cast(pa.string()), len(str(count)), "0"))
    return numbers.cast(pa.int32()).cast(kind) if kind == pa.date32() else numbers


def _as_key_column(keys: pa.Array, field: pa.Field) -> tuple[pa.Field, pa.Array]:
    try:
        values = keys.cast(pa.decimal128(19)) if pa.types.is_decimal(field.type) else keys
        values = values.cast(plain_type(field.type))
        values = (values.dictionary_encode() if pa.types.is_dictionary(field.type) else values).cast(field.type)
        if pc.count_distinct(plain(values)) == pc.count_distinct(keys) or is_text(field.type):
            return field, values
    except pa.ArrowException:
        if field.type == pa.string_view():
            return field, keys.cast(field.type)
    warn(f"The type {field.type} of the key {field.name!r} cannot hold enough fresh keys, so it is now {keys.type}.")
    return field.with_type(keys.type), keys


def _restore(rows: pa.Table, count: int, layout: Layout, references: pa.Array | None) -> list[tuple[str, pa.Table]]:
    key_fields = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(layout["key_types"])))
    key, keys = layout["key"], references
    if key not in (None, layout["foreign_key"]):
        keys = _fresh_keys(count, key_fields.field(key).type)
    columns = {field.name: _as_key_column(keys if field.name == key else references, field) for field in key_fields}
    below = []
    for field, column in zip(rows.schema, rows.columns, strict=True):
        if field.name in layout["children"] and keys is not None:
            lengths, items = list_parts(plain(column))
            child_rows = pa.Table.from_arrays(items.flatten(), schema=pa.schema(items.type))
            owners = keys.take(np.repeat(np.arange(count), lengths))
            below += _restore(child_rows, len(items), layout["children"][field.name], owners)
        elif field.name in columns:
            raise NestcodecError(f"Column {field.name!r} has the name of a key of {layout['name']!r}. Rename it.")
        else:
            columns[field.name] = field, column
    names = dict.fromkeys(name for name in (*layout["columns"], *columns) if name in columns)
    fields, arrays = zip(*(columns[name] for name in names), strict=True)
    return [(layout["name"], pa.Table.from_arrays(list(arrays), schema=pa.schema(fields))), *below]


Columns = list[tuple[str, Any]]


def _flattened(columns: Columns) -> Columns:
    flat: Columns = []
    for name, column in columns:
        if pa.types.is_struct(plain_type(column.type)):
            struct = plain(column)
            flat += _flattened([(f"{name}.{n}", f) for n, f in zip(struct.type.names, struct.flatten(), strict=True)])
        else:
            flat.append((name, column))
    return flat


def _unused(name: str, columns: Columns) -> str:
    return _unused(f"_{name}", columns) if any(name == taken for taken, _ in columns) else name


def _split(columns: Columns, count: int, name: str, prefix: str, reference: Columns) -> list[tuple[str, pa.Table]]:
    columns, keys = _flattened(columns), _fresh_keys(count, pa.int64())
    lists = [(path, plain(column)) for path, column in columns if is_list(plain_type(column.type))]
    own = [(path, column) for path, column in columns if not is_list(plain_type(column.type))]
    own = [(_unused(label, own), values) for label, values in reference] + own
    if lists:
        own.insert(0, (_unused("id", own), keys))
    refuse_duplicate_names(label for label, _ in own)
    tables = [(name, pa.table(dict(own)))]
    for path, column in lists:
        lengths, items = list_parts(column)
        items = plain(items) if pa.types.is_struct(plain_type(items.type)) else items
        is_struct = pa.types.is_struct(items.type)
        fields = list(zip(items.type.names, items.flatten(), strict=True)) if is_struct else [("value", items)]
        owners = keys.take(np.repeat(np.arange(count), lengths))
        tables += _split(fields, len(items), prefix + path, f"{prefix}{path}.", [(f"{name}_id", owners)])
    return tables
