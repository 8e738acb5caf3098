"""A user's records, with their keys grouped as a model groups them.

Whether a key of an object is read as a field or as an entry of a map depends on the records around it, so a few records
may be read otherwise than the many that the model was fitted on. `simplify` alone would drop what the model lacks,
whereas here that stays, to be passed through.
"""

import os
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.common.arrays import decoded, decoded_type, is_list, is_text, list_parts, make_lists
from nestcodec.common.names import Path
from nestcodec.common.read_options import OTHER_KEYS
from nestcodec.errors import NestcodecError
from nestcodec.files import as_dataset, scan
from nestcodec.files.atomic import PathLike
from nestcodec.files.data_keys import FEWEST_HOLDERS
from nestcodec.schemas.objects import is_text_map, regrouped
from nestcodec.schemas.types import item_field, plain, restore, simplify

_is_struct = pa.types.is_struct


def records_like(data: Any, schema: pa.Schema, partial: bool = False) -> ds.Dataset:
    """Open records for a model with this schema. They are loaded only if some keys must move.

    `partial` records, such as conditions, have only some of the columns, and keep just those.
    """
    dataset = scan_like(data, schema) if isinstance(data, str | os.PathLike) else as_dataset(data, like=schema)
    own, kind = pa.struct(dataset.schema), pa.struct(schema)
    if partial:
        kind = pa.struct(schema.field(field.name) if field.name in schema.names else field for field in own)
    if not _differs(own, kind):
        return dataset
    records = _regrouped(dataset.to_table().to_struct_array(), kind, ())
    return ds.dataset(pa.Table.from_struct_array(records).replace_schema_metadata(dataset.schema.metadata))


def scan_like(path: PathLike, schema: pa.Schema, **reading: Any) -> ds.Dataset:
    """Open a file. A column that the model holds as text stays text, however it looks in this one."""
    dataset, texts = scan(path, **reading), {field.name for field in schema if is_text(decoded_type(field.type))}
    misread = [field.name for field in dataset.schema if field.name in texts and not is_text(decoded_type(field.type))]
    return scan(path, **reading | {"text": [*reading.get("text", ()), *misread]}) if misread else dataset


def _is_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or is_text_map(kind)


def _keys_differ(own: pa.DataType, kind: pa.DataType) -> bool:
    """Say whether keys may have to move between an object's fields and its map."""
    if not (_is_struct(own) and _is_struct(kind)):
        return (_is_map(own) and _is_struct(kind)) or (_is_struct(own) and _is_map(kind))
    maps = [field.type for field in (*own, *kind) if field.name == OTHER_KEYS]
    return bool(maps) and all(map(_is_map, maps)) and set(own.names) != set(kind.names)


def _differs(own: pa.DataType, kind: pa.DataType) -> bool:
    """Say whether they may have to at any depth."""
    own, kind = decoded_type(own), decoded_type(kind)
    if is_list(own) and is_list(kind):
        return _differs(item_field(own).type, item_field(kind).type)
    shared = [field for field in kind if field.name in own.names] if _is_struct(own) and _is_struct(kind) else []
    return _keys_differ(own, kind) or any(_differs(own.field(field.name).type, field.type) for field in shared)


def _regrouped(array: pa.Array, kind: pa.DataType, path: Path) -> pa.Array:
    if not _differs(array.type, kind):
        return array
    array, kind = decoded(array), decoded_type(kind)
    if is_list(array.type) and is_list(kind):
        lengths, items = list_parts(array)
        return make_lists(lengths, _regrouped(items, item_field(kind).type, path), array.is_null())
    if _is_map(kind):
        return regrouped(array, _with_text_keys(kind), path, _converted)
    fields = {OTHER_KEYS: array} if is_list(array.type) else dict(zip(array.type.names, array.flatten(), strict=True))
    if _keys_differ(array.type, kind):
        fields = _with_keys_moved(fields, kind, path, array.is_null())
    fields |= {f.name: _regrouped(fields[f.name], f.type, (*path, f.name)) for f in kind if f.name in fields}
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=array.is_null())


def _converted(array: pa.Array, kind: pa.DataType, path: Path) -> pa.Array:
    return simplify(_regrouped(array, kind, path), kind, path)


def _with_text_keys(kind: pa.DataType) -> pa.DataType:
    """Give the plain type of a map that can hold the names of fields. `simplify` parses them if it wants numbers."""
    key, value = item_field(kind).type
    return plain(pa.large_list(pa.struct([key.with_type(pa.string()), value])))


def _with_keys_moved(fields: dict[str, pa.Array], kind: pa.DataType, path: Path, nulls: pa.Array) -> dict[str, Any]:
    """Take the fields that `kind` has out of the map, and put into it those that `kind` has as keys."""
    has_map, wants_map = OTHER_KEYS in fields, OTHER_KEYS in kind.names
    map_type = kind.field(OTHER_KEYS).type if wants_map else fields[OTHER_KEYS].type
    entries = _with_text_keys(map_type)
    unknown = [name for name in fields if name not in kind.names] if wants_map else []
    loose = {name: fields[name] for name in unknown if _is_key(name, fields[name], entries, has_map)}
    loose[OTHER_KEYS] = fields[OTHER_KEYS] if has_map else pa.nulls(len(nulls), entries)
    wanted = {field.name: plain(field.type) for field in kind if has_map and field.name not in fields}
    objects = pa.StructArray.from_arrays(list(loose.values()), list(loose), mask=nulls)
    *taken, rest = regrouped(objects, pa.struct(wanted | {OTHER_KEYS: entries}), path, _converted).flatten()
    fields = {name: values for name, values in fields.items() if name not in loose}
    fields |= zip(wanted, taken, strict=True)
    if wants_map:
        return fields | {OTHER_KEYS: rest}
    return fields | {OTHER_KEYS: restore(rest, map_type, {})} if len(rest.flatten()) else fields


def _is_key(name: str, values: pa.Array, entries: pa.DataType, beside_keys: bool) -> bool:
    """Tell a key from a field that the model lacks, such as an id: that misfits the map, or stands out from keys."""
    holders = len(values) - values.null_count
    if beside_keys and holders >= FEWEST_HOLDERS and 2 * holders > len(values):
        return False
    try:
        regrouped(pa.StructArray.from_arrays([values], [name]), entries, (), _converted)
    except NestcodecError:
        return False
    return True
