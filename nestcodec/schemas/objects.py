"""Objects as structs or as maps. A few records may not show which of the two the model's data held."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import (
    decoded,
    decoded_type,
    is_list,
    is_number,
    is_string,
    list_parts,
    make_lists,
    valid_rows,
)
from nestcodec.common.names import Path, field_error
from nestcodec.common.read_options import OTHER_KEYS

Convert = Callable[[pa.Array, pa.DataType, Path], pa.Array]


def is_text_map(kind: pa.DataType) -> bool:
    """Whether this is a map with text keys, or the list of entries that stands for one."""
    if not (is_list(kind) and pa.types.is_struct(entry := kind.field(0).type)):
        return False
    return (pa.types.is_map(kind) or entry.names == ["key", "value"]) and is_string(decoded_type(entry.field(0).type))


def is_regrouped(own: pa.DataType, kind: pa.DataType) -> bool:
    """Whether both hold objects, but `own` has keys as data that `kind` has as fields, or the reverse."""
    if pa.types.is_struct(own) and pa.types.is_struct(kind):
        if OTHER_KEYS in own.names:
            return is_text_map(own.field(OTHER_KEYS).type) and not set(kind.names) <= set(own.names)
        return OTHER_KEYS in kind.names and is_text_map(kind.field(OTHER_KEYS).type)
    return (pa.types.is_struct(own) and is_text_map(kind)) or (is_text_map(own) and pa.types.is_struct(kind))


class _Entries(NamedTuple):
    owner: np.ndarray
    keys: pa.Array
    values: pa.Array

    def where(self, kept: pa.Array) -> _Entries:
        return _Entries(self.owner[np.asarray(kept, bool)], self.keys.filter(kept), self.values.filter(kept))


def _entries(maps: pa.Array) -> _Entries:
    lengths, items = list_parts(maps)
    keys, values = map(decoded, items.flatten())
    return _Entries(np.repeat(np.arange(len(maps)), lengths), keys.cast(pa.large_string()), values)


def regrouped(objects: pa.Array, kind: pa.DataType, path: Path, convert: Convert) -> pa.Array:
    """Give objects of the plain type `kind`. A key that an object lacks is a null field, and the reverse."""
    count, nulls = len(objects), objects.is_null()
    is_struct = pa.types.is_struct(objects.type)
    fields = dict(zip(objects.type.names, objects.flatten(), strict=True)) if is_struct else {OTHER_KEYS: objects}
    rest = _entries(fields.pop(OTHER_KEYS, pa.nulls(count, pa.map_(pa.string(), pa.int8()))))
    if is_list(kind):
        return _as_maps(fields, rest, kind, path, convert, nulls)
    columns = {}
    for field in (field for field in kind if field.name != OTHER_KEYS):
        found, rows = rest.where(pc.equal(rest.keys, field.name)), np.full(count, -1)
        rows[found.owner] = np.arange(len(found.owner))
        column = fields.pop(field.name) if field.name in fields else found.values.take(pa.array(rows, mask=rows < 0))
        columns[field.name] = convert(column, field.type, (*path, field.name))
    rest = rest.where(pc.invert(pc.is_in(rest.keys, pa.array(columns, pa.large_string()))))
    if OTHER_KEYS in kind.names:
        others = kind.field(OTHER_KEYS).type
        columns[OTHER_KEYS] = _as_maps(fields, rest, others, (*path, OTHER_KEYS), convert, nulls)
    elif len(rest.keys) and not is_struct:
        raise field_error(path, f"it has the key {rest.keys[0].as_py()!r}, which the model lacks. Remove that key.")
    return pa.StructArray.from_arrays([columns[name] for name in kind.names], fields=list(kind), mask=nulls)


def _as_maps(
    fields: Mapping[str, pa.Array], rest: _Entries, kind: pa.DataType, path: Path, convert: Convert, nulls: pa.Array
) -> pa.Array:
    key, value = kind.value_type
    parts = []
    for name, column in fields.items():
        owner = np.flatnonzero(valid_rows(column := decoded(column)))
        parts.append(_Entries(owner, pa.repeat(pa.scalar(name, key.type), len(owner)), column.drop_null()))
    owners, keys, values = zip(*parts, rest, strict=True)
    values = tuple(convert(_spelled(part, value.type), value.type, (*path, value.name)) for part in values)
    entries = pa.StructArray.from_arrays([pa.concat_arrays(keys), pa.concat_arrays(values)], fields=[key, value])
    owner = np.concatenate(owners)
    return make_lists(np.bincount(owner, minlength=len(nulls)), entries.take(np.argsort(owner, kind="stable")), nulls)


def _spelled(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """A map whose values are of mixed kinds holds them all as text."""
    is_plain = is_number(values.type) or pa.types.is_boolean(values.type)
    return values.cast(kind) if is_plain and is_string(kind) else values
