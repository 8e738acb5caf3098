"""Nested records to related tables."""

import json
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import (
    decoded,
    decoded_type,
    is_list,
    is_string,
    is_text,
    joined,
    list_parts,
    refuse_duplicate_names,
)
from nestcodec.errors import NestcodecError, warn
from nestcodec.files.frames import as_table
from nestcodec.related.layout import LAYOUT_KEY, Layout, refuse_repeated_tables
from nestcodec.schemas.key_formats import restore_keys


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
    refuse_repeated_tables([table_name for table_name, _ in tables])
    return dict(tables)


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Keep the chunks apart, since one array may not hold their text."""
    return pa.chunked_array(map(decoded, column.chunks), decoded_type(column.type))


def _list_parts(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.ChunkedArray]:
    lengths, items = zip(*map(list_parts, _decoded(column).chunks or [decoded(column)]), strict=True)
    return np.concatenate(lengths), pa.chunked_array(items)


def _fresh_keys(count: int, kind: pa.DataType) -> pa.Array:
    """Count from 1, in the key's own kind of value."""
    numbers = pa.array(np.arange(1, count + 1))
    kind = decoded_type(kind)
    if pa.types.is_fixed_size_binary(kind) and count < 10**kind.byte_width:
        return pc.utf8_lpad(numbers.cast(pa.string()), kind.byte_width, "0").cast(pa.binary()).cast(kind)
    if is_text(kind):  # with a letter, so that they are still text after a trip through CSV
        return joined("k", pc.utf8_lpad(numbers.cast(pa.string()), len(str(count)), "0"))
    return numbers.cast(pa.int32()).cast(kind) if kind == pa.date32() else numbers


def _keys_like(field: pa.Field, count: int, layout: Layout) -> pa.Array:
    """Follow the real keys' template, if the layout has one."""
    if (described := layout.get("key_formats", {}).get(field.name)) is None:
        return _fresh_keys(count, field.type)
    kind = pa.large_string() if is_string(decoded_type(field.type)) else pa.large_binary()
    try:
        return restore_keys(described).values(
            np.arange(count), zlib.crc32(f"{layout['name']}.{field.name}".encode()), kind
        )
    except OverflowError as error:
        raise NestcodecError(f"The key {layout['name']}.{field.name}: {error}. Unnest fewer records.") from None


def _as_key_column(keys: pa.Array, field: pa.Field) -> tuple[pa.Field, pa.Array]:
    try:
        values = keys.cast(pa.decimal128(19)) if pa.types.is_decimal(field.type) else keys
        values = values.cast(decoded_type(field.type))
        values = (values.dictionary_encode() if pa.types.is_dictionary(field.type) else values).cast(field.type)
        if pc.count_distinct(decoded(values)) == pc.count_distinct(keys) or is_string(field.type):
            return field, values
    except pa.ArrowException:
        if field.type == pa.string_view():
            return field, keys.cast(field.type)
    warn(f"The type {field.type} of the key {field.name!r} cannot hold enough fresh keys, so it is now {keys.type}.")
    return field.with_type(keys.type), keys


def _restore(rows: pa.Table, count: int, layout: Layout, references: Any) -> list[tuple[str, pa.Table]]:
    key_fields = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(layout["key_types"])))
    keys = {f.name: references if f.name == layout["foreign_key"] else _keys_like(f, count, layout) for f in key_fields}
    columns = {field.name: _as_key_column(keys[field.name], field) for field in key_fields}
    below = []
    for field, column in zip(rows.schema, rows.columns, strict=True):
        if child := layout["children"].get(field.name):
            lengths, items = _list_parts(column)
            child_rows = pa.Table.from_arrays(items.flatten(), schema=pa.schema(items.type))
            owners = keys[child.get("parent_key", layout["key"])].take(np.repeat(np.arange(count), lengths))
            below += _restore(child_rows, len(items), child, owners)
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
        if pa.types.is_struct(decoded_type(column.type)):
            struct = _decoded(column)
            flat += _flattened([(f"{name}.{n}", f) for n, f in zip(struct.type.names, struct.flatten(), strict=True)])
        else:
            flat.append((name, column))
    return flat


def _unused(name: str, columns: Columns) -> str:
    return _unused(f"_{name}", columns) if any(name == taken for taken, _ in columns) else name


def _split(columns: Columns, count: int, name: str, prefix: str, reference: Columns) -> list[tuple[str, pa.Table]]:
    columns, keys = _flattened(columns), _fresh_keys(count, pa.int64())
    lists = [(path, column) for path, column in columns if is_list(decoded_type(column.type))]
    own = [(path, column) for path, column in columns if not is_list(decoded_type(column.type))]
    own = [(_unused(label, own), values) for label, values in reference] + own
    if lists:
        own.insert(0, (_unused("id", own), keys))
    refuse_duplicate_names(label for label, _ in own)
    tables = [(name, pa.table(dict(own)))]
    for path, column in lists:
        lengths, items = _list_parts(column)
        items = _decoded(items) if pa.types.is_struct(decoded_type(items.type)) else items
        is_struct = pa.types.is_struct(items.type)
        fields = list(zip(items.type.names, items.flatten(), strict=True)) if is_struct else [("value", items)]
        owners = keys.take(np.repeat(np.arange(count), lengths))
        tables += _split(fields, len(items), prefix + path, f"{prefix}{path}.", [(f"{name}_id", owners)])
    return tables
