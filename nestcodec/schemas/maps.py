"""Records whose keys are grouped as a model groups them.

Whether a key of a JSON object is read as a field or as an entry of a map depends on the records around it, so a few
records may be read otherwise than the many that the model was fitted on.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from nestcodec.common.arrays import decoded, decoded_type, is_list, list_parts, make_lists, offsets_of, valid_rows
from nestcodec.common.names import Path
from nestcodec.common.read_options import OTHER_KEYS
from nestcodec.errors import NestcodecError
from nestcodec.schemas.types import item_field, plain, simplify

Entries = tuple[np.ndarray, pa.StructArray]  # keys and values, with the row that holds each
_is = pa.types


def regrouped(dataset: ds.Dataset, schema: pa.Schema) -> ds.Dataset:
    """Move keys between fields and maps to suit `schema`. The records are loaded only if some must move."""
    if not _differs(pa.struct(dataset.schema), pa.struct(schema)):
        return dataset
    records = _regrouped(dataset.to_table().to_struct_array(), pa.struct(schema), ())
    return ds.dataset(pa.Table.from_struct_array(records).replace_schema_metadata(dataset.schema.metadata))


def _differs(own: pa.DataType, kind: pa.DataType) -> bool:
    own, kind = decoded_type(own), decoded_type(kind)
    if is_list(own) and is_list(kind):
        return _differs(item_field(own).type, item_field(kind).type)
    if not (_is.is_struct(own) and _is.is_struct(kind)):
        return (_is.is_map(own) and _is.is_struct(kind)) or (_is.is_struct(own) and _is.is_map(kind))
    if OTHER_KEYS in own.names + kind.names and set(own.names) != set(kind.names):
        return True
    return any(_differs(own.field(field.name).type, field.type) for field in kind if field.name in own.names)


def _regrouped(array: pa.Array, kind: pa.DataType, path: Path) -> pa.Array:
    array, kind = decoded(array), decoded_type(kind)
    if not _differs(array.type, kind):
        return array
    if is_list(array.type) and is_list(kind):
        lengths, items = list_parts(array)
        return make_lists(lengths, _regrouped(items, item_field(kind).type, path), array.is_null())
    fields = dict(zip(array.type.names, array.flatten(), strict=True)) if _is.is_struct(array.type) else {}
    rest = fields.pop(OTHER_KEYS, None) if _is.is_struct(array.type) else array
    entries = []
    names = [name for name in kind.names if name != OTHER_KEYS] if _is.is_struct(kind) else []
    if rest is not None and _is.is_map(rest.type):
        lengths, items = list_parts(rest)
        owners, keys = np.repeat(np.arange(len(rest)), lengths), items.field(0).cast(pa.string())
        for name in [name for name in names if name not in fields]:
            found = np.asarray(pc.equal(keys, name))
            places = pc.index_in(pa.array(np.arange(len(rest))), pa.array(owners[found]))
            fields[name] = items.field(1).filter(found).take(places)
        left = ~np.asarray(pc.is_in(keys, pa.array(names, pa.string())))
        entries = [(owners[left], items.filter(left))]
    if _is.is_map(kind):
        parts = [_fitted(part, kind, path) for part in [*map(_entries, fields.items()), *entries]]
        return _map(array, [_no_entries(kind), *parts])
    if OTHER_KEYS in kind.names:
        map_type, inside = kind.field(OTHER_KEYS).type, (*path, OTHER_KEYS)
        entries = [_no_entries(map_type), *(_fitted(part, map_type, inside) for part in entries)]
        for name in [name for name in fields if name not in names]:
            with suppress(NestcodecError):  # what does not fit the map is a field that the model lacks
                entries.append(_fitted(_entries((name, fields[name])), map_type, inside))
                del fields[name]
    fields |= {n: _regrouped(fields[n], kind.field(n).type, (*path, n)) for n in names if n in fields}
    if entries:
        fields[OTHER_KEYS] = _map(array, entries)
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=array.is_null())


def _no_entries(map_type: pa.MapType) -> Entries:
    return np.zeros(0, np.int64), pa.array([], plain(map_type).value_type)


def _entries(field: tuple[str, pa.Array]) -> Entries:
    name, values = field
    rows = np.flatnonzero(valid_rows(values))
    return rows, pa.StructArray.from_arrays([pa.repeat(name, len(rows)), values.take(rows)], ["key", "value"])


def _fitted(entries: Entries, map_type: pa.MapType, path: Path) -> Entries:
    rows, items = entries
    entry = item_field(map_type).type
    items = pa.StructArray.from_arrays(items.flatten(), entry.names)
    return rows, simplify(_regrouped(items, entry, path), plain(entry), path)


def _map(objects: pa.Array, entries: list[Entries]) -> pa.Array:
    rows = np.concatenate([rows for rows, _ in entries])
    items = pa.concat_arrays([items for _, items in entries]).take(np.argsort(rows, kind="stable"))
    offsets = pa.array(offsets_of(np.bincount(rows, minlength=len(objects))), pa.int32())
    return pa.MapArray.from_arrays(offsets, *items.flatten(), mask=objects.is_null())
