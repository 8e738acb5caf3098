"""Objects as a model groups their keys.

Whether a key of a JSON object is read as a field or as an entry of a map depends on the records around it, so a few
records may be read otherwise than the many that the model was fitted on.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.arrays import is_list, list_parts, make_lists, valid_rows
from nestcodec.read_options import OTHER_KEYS

Convert = Callable[[pa.Array, pa.DataType], pa.Array]


def regrouped(objects: pa.Array, kind: pa.DataType, convert: Convert) -> pa.Array:
    """Move keys between fields and maps to suit the plain type `kind`. `convert` gives an array a plain type."""
    if pa.types.is_map(objects.type) and pa.types.is_struct(kind):
        fields, rest = {}, objects
    elif pa.types.is_struct(objects.type):
        fields = dict(zip(objects.type.names, objects.flatten(), strict=True))
        rest = fields.pop(OTHER_KEYS, None)
    else:
        return objects
    if is_list(kind) and pa.types.is_struct(kind.value_type) and kind.value_type.names == ["key", "value"]:
        return _gathered(objects, fields, rest, [], kind.value_type, convert)
    if not pa.types.is_struct(kind) or (rest is None and OTHER_KEYS not in kind.names):
        return objects
    if rest is not None and pa.types.is_map(rest.type) and pa.types.is_string(rest.type.key_type):
        fields = {name: pc.map_lookup(rest, name, "first") for name in kind.names} | fields
    if OTHER_KEYS in kind.names:
        others = {name: values for name, values in fields.items() if name not in kind.names}
        entry = kind.field(OTHER_KEYS).type.value_type
        fields[OTHER_KEYS] = _gathered(objects, others, rest, kind.names, entry, convert)
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=objects.is_null())


def _gathered(
    objects: pa.Array,
    fields: dict[str, pa.Array],
    rest: pa.Array | None,
    taken: list[str],
    entry: pa.DataType,
    convert: Convert,
) -> pa.Array:
    """Give lists of entries: the `fields` that have a value, then the entries of `rest` whose keys are not `taken`."""
    owners, entries = [np.zeros(0, np.int64)], [pa.array([], entry)]
    for name, values in fields.items():
        owners.append(np.flatnonzero(valid_rows(values)))
        pairs = [pa.repeat(name, len(owners[-1])), values.take(owners[-1])]
        entries.append(convert(pa.StructArray.from_arrays(pairs, entry.names), entry))
    if rest is not None and is_list(rest.type):
        lengths, items = list_parts(rest)
        kept = ~np.asarray(pc.is_in(items.field(0).cast(pa.string()), pa.array(taken, pa.string())))
        owners.append(np.repeat(np.arange(len(rest)), lengths)[kept])
        entries.append(convert(items.filter(kept), entry))
    owner = np.concatenate(owners)
    ordered = pa.concat_arrays(entries).take(np.argsort(owner, kind="stable"))
    return make_lists(np.bincount(owner, minlength=len(objects)), ordered, objects.is_null())
