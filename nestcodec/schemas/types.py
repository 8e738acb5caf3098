"""Arrow's many types as a few plain ones: struct, large list, large string, large binary, boolean and numbers."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import (
    decoded_type,
    is_bytes,
    is_list,
    is_string,
    is_text,
    list_parts,
    make_lists,
    make_struct,
    spans,
    stored,
    valid_rows,
)
from nestcodec.common.names import Path, dotted, field_error
from nestcodec.errors import NestcodecError
from nestcodec.schemas.conversion import converted
from nestcodec.schemas.objects import is_regrouped, regrouped

MAX_DEPTH = 16
MAX_FIELDS = 5_000
Dictionaries = Mapping[Path, pa.Array]
OnDictionary = Callable[[Path, pa.Array, bool], None] | None  # hears of each one's labels, and whether it is ordered
_is = pa.types


def item_field(kind: pa.DataType) -> pa.Field:
    return kind.field(0)


def innermost(kind: pa.DataType) -> pa.DataType:
    """Look through lists."""
    return innermost(item_field(stored(kind)).type) if is_list(stored(kind)) else stored(kind)


def with_item(kind: pa.DataType, item: pa.Field) -> pa.DataType:
    """Give the same variant of list, with other items."""
    if _is.is_map(kind):
        return pa.map_(*item.type, keys_sorted=kind.keys_sorted)
    if _is.is_fixed_size_list(kind):
        return pa.list_(item, kind.list_size)
    variants = (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    return next(variant(item) for variant in variants if variant(item).id == kind.id)


def plain(kind: pa.DataType) -> pa.DataType:
    kind = decoded_type(kind)
    if _is.is_struct(kind):
        return pa.struct([(field.name, plain(field.type)) for field in kind])
    if is_list(kind):
        return pa.large_list(plain(item_field(kind).type))
    return pa.large_string() if is_string(kind) else pa.large_binary() if is_bytes(kind) else kind


def record_type(schema: pa.Schema) -> pa.DataType:
    return plain(pa.struct(schema))


def field_paths(kind: pa.DataType, path: Path = (), depth: int = 0) -> Iterator[tuple[Path, pa.DataType]]:
    """Give every field at every depth, with its type."""
    kind = stored(kind)
    if depth > MAX_DEPTH:
        raise NestcodecError(
            f"Field {dotted(path)!r} is nested more than {MAX_DEPTH} levels deep. Flatten it, or drop it."
        )
    if is_list(kind):
        yield from field_paths(item_field(kind).type, path, depth + 1)
    elif _is.is_struct(kind):
        for field in kind:
            yield (*path, field.name), field.type
            yield from field_paths(field.type, (*path, field.name), depth + 1)


def simplify(array: pa.Array, kind: pa.DataType, path: Path = (), on_dictionary: OnDictionary = None) -> pa.Array:
    """Convert `array` to the plain type `kind`, taking struct fields by name."""
    if isinstance(array, pa.ExtensionArray):
        return simplify(array.storage, kind, path, on_dictionary)
    if _is.is_run_end_encoded(array.type):
        return simplify(pc.run_end_decode(array), kind, path, on_dictionary)
    if _is.is_dictionary(array.type):
        dictionary = simplify(array.dictionary, kind, path)
        if on_dictionary is not None:
            on_dictionary(path, dictionary, array.type.ordered)
        return dictionary.take(array.indices)
    nulls = array.is_null() if array.null_count else None
    if is_regrouped(array.type, kind):
        return regrouped(array, kind, path, simplify)
    if _is.is_struct(kind) and _is.is_struct(array.type):
        found = dict(zip(array.type.names, array.flatten(), strict=True))
        missing = [dotted((*path, name)) for name in kind.names if name not in found]
        if missing and found and array.null_count < len(array):
            raise NestcodecError(f"The records lack {', '.join(map(repr, missing))}. Give every field of the model.")
        absent = pa.nulls(len(array))
        columns = [simplify(found.get(f.name, absent), f.type, (*path, f.name), on_dictionary) for f in kind]
        return make_struct(kind, columns, len(array), nulls)
    if is_list(array.type):
        lengths, items = list_parts(array)
        if is_list(kind):
            return make_lists(lengths, simplify(items, kind.value_type, path, on_dictionary), nulls)
        if _is.is_struct(kind) and not len(items):  # many programs write [] for "nothing here"
            return pa.nulls(len(array), kind)
    if is_list(kind) and array.type == pa.struct([]):
        return make_lists(np.zeros(len(array), int), pa.nulls(0, kind.value_type), nulls)
    return converted(array, kind, path)


def restore(array: pa.Array, kind: pa.DataType, dictionaries: Dictionaries, path: Path = ()) -> pa.Array:
    """Undo `simplify`. A dictionary starts with its entry in `dictionaries`, so that batches agree on the order."""
    if array.type == kind:
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, restore(array, kind.storage_type, dictionaries, path))
    if _is.is_run_end_encoded(kind):
        return pc.run_end_encode(restore(array, kind.value_type, dictionaries, path), run_end_type=kind.run_end_type)
    if _is.is_dictionary(kind):
        values = pa.concat_arrays([dictionaries.get(path, array[:0]), array.drop_null()]).unique()
        if len(values) - 1 > np.iinfo(kind.index_type.to_pandas_dtype()).max:
            raise field_error(path, f"{len(values):,} categories are too many for {kind}. Give it a wider index.")
        indices = pc.index_in(array, values).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, restore(values, kind.value_type, {}), ordered=kind.ordered)
    nulls = array.is_null() if array.null_count else None
    if _is.is_struct(kind):
        unused, columns = ~valid_rows(array) if array.null_count else None, []
        found = dict(zip(array.type.names, array.flatten(), strict=True))  # null wherever the struct is
        for field in kind:
            column, inner = found[field.name], (*path, field.name)
            column = column if unused is None else _filled(column, field, unused, dictionaries, inner)
            columns.append(restore(column, field.type, dictionaries, inner))
        return make_struct(kind, columns, len(array), nulls)
    return _restore_lists(array, kind, dictionaries, path, nulls) if is_list(kind) else array.cast(kind)


def _filled(array: pa.Array, field: pa.Field, unused: np.ndarray, labels: Dictionaries, path: Path) -> pa.Array:
    """Replace the nulls that a null parent left in a field that allows none; Parquet refuses them."""
    if field.nullable or not array.null_count:
        return array
    valid = valid_rows(array)
    filler = array.take([valid.argmax()]) if valid.any() else _blank(field.type, labels, path).cast(array.type)
    return pa.concat_arrays([array, filler]).take(np.where(unused & ~valid, len(array), np.arange(len(array))))


def _blank(kind: pa.DataType, labels: Dictionaries, path: Path) -> pa.Array:
    """Give one value, in the plain type, that has no null anywhere."""
    kind = decoded_type(kind)
    if _is.is_struct(kind):
        return make_struct(plain(kind), [_blank(field.type, labels, (*path, field.name)) for field in kind], 1)
    if is_list(kind):
        size = getattr(kind, "list_size", 0)
        return make_lists(np.array([size]), _blank(item_field(kind).type, labels, path).take(np.zeros(size, int)))
    if len(labels.get(path, ())):
        return labels[path][:1]
    if is_text(kind):
        return pa.array([bytes(kind.byte_width if _is.is_fixed_size_binary(kind) else 0)], plain(kind))
    return pa.nulls(1) if _is.is_null(kind) else pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bytes(32))])


def _restore_lists(
    array: pa.Array, kind: pa.DataType, dictionaries: Dictionaries, path: Path, nulls: pa.Array
) -> pa.Array:
    lengths, items = list_parts(array)
    if _is.is_map(kind) and not _is.is_nested(items.type.field(0).type):
        lengths, items = _without_repeated_keys(lengths, items)
        items = _sorted_by_key(lengths, items) if kind.keys_sorted else items
    starts = np.cumsum(lengths) - lengths
    if _is.is_fixed_size_list(kind):  # even a null list takes up its slots
        valid = valid_rows(array)
        if len(wrong := lengths[valid & (lengths != kind.list_size)]):
            raise field_error(path, f"its lists hold {kind.list_size} items, not {wrong[0]}. Give such lists.")
        unused = np.repeat(~valid, kind.list_size)
        items = items.take(pa.array(spans(starts, np.full(len(array), kind.list_size)), mask=unused))
        items = _filled(items, item_field(kind), unused, dictionaries, path)
    items = restore(items, item_field(kind).type, dictionaries, path)
    offsets = np.append(starts, [len(items)])
    if _is.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=nulls)
    if _is.is_map(kind):
        return pa.MapArray.from_arrays(offsets, items.field(0), items.field(1), type=kind, mask=nulls)
    if _is.is_list_view(kind) or _is.is_large_list_view(kind):
        view = pa.ListViewArray if _is.is_list_view(kind) else pa.LargeListViewArray
        return view.from_arrays(starts, lengths, items, type=kind, mask=nulls)
    return (pa.ListArray if _is.is_list(kind) else pa.LargeListArray).from_arrays(offsets, items, type=kind, mask=nulls)


def _without_repeated_keys(lengths: np.ndarray, entries: pa.Array) -> tuple[np.ndarray, pa.Array]:
    owner = np.repeat(np.arange(len(lengths)), lengths)
    keys = entries.field(0).dictionary_encode().indices.to_numpy()
    first = np.sort(np.unique(owner * (len(entries) + 1) + keys, return_index=True)[1])
    return np.bincount(owner[first], minlength=len(lengths)), entries.take(first)


def _sorted_by_key(lengths: np.ndarray, entries: pa.Array) -> pa.Array:
    order = pa.table({"owner": np.repeat(np.arange(len(lengths)), lengths), "key": entries.field(0)})
    return entries.take(pc.sort_indices(order, [("owner", "ascending"), ("key", "ascending")]))


def as_records(table: pa.Table, schema: pa.Schema, on_dictionary: OnDictionary = None) -> pa.Array:
    """Give a table's rows as one array of the plain struct type of `schema`."""
    kind = record_type(schema)
    batches = [batch for batch in table.to_batches() if batch.num_rows]
    parts = [simplify(batch.to_struct_array(), kind, (), on_dictionary) for batch in batches]
    return parts[0] if len(parts) == 1 else pa.concat_arrays([pa.array([], kind), *parts])


def as_batch(records: pa.Array, schema: pa.Schema, dictionaries: Dictionaries) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(restore(records, pa.struct(schema), dictionaries).flatten(), schema=schema)
