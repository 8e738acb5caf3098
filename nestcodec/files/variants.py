"""Types that hold the same values in different layouts, and the one that serves for them all."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import is_bytes, is_string, list_parts

Place = tuple[str, ...]  # the field names that lead to a leaf
_VIEWS = (pa.string_view(), pa.binary_view())
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType  # no views: Arrow casts those wrongly


def with_leaves(field: pa.Field, change: Callable[[pa.DataType, Place], pa.DataType], above: Place = ()) -> pa.Field:
    """Change the type of each value within a field's structs, lists and maps."""
    kind, place = field.type, (*above, field.name)
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(with_leaves(child, change, place) for child in kind))
    if not isinstance(kind, _LISTS):
        return field.with_type(change(kind, place))
    item = with_leaves(kind.field(0), change, place)
    if pa.types.is_map(kind):
        return field.with_type(pa.map_(*item.type, keys_sorted=kind.keys_sorted))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(item))
    return field.with_type(pa.list_(item, getattr(kind, "list_size", -1)))


def schema_with_leaves(schema: pa.Schema, change: Callable[[pa.DataType, Place], pa.DataType]) -> pa.Schema:
    return pa.schema([with_leaves(field, change) for field in schema], schema.metadata)


def leaves(array: pa.Array, place: Place) -> Iterator[tuple[Place, pa.Array]]:
    """Give the values at each of the places that `with_leaves` visits."""
    if pa.types.is_struct(array.type):
        for name, child in zip(array.type.names, array.flatten(), strict=True):
            yield from leaves(child, (*place, name))
    elif isinstance(array.type, _LISTS):
        yield from leaves(list_parts(array)[1], (*place, array.type.field(0).name))
    else:
        yield place, array


def large_text(kind: pa.DataType, place: Place = ()) -> pa.DataType:
    """Give the layout of text that has no limit of 2 GB and, unlike a view, can be filtered and reordered."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, large_text(kind.value_type), kind.ordered)
    if is_bytes(kind) and not pa.types.is_fixed_size_binary(kind):
        return pa.large_binary()
    return pa.large_string() if is_string(kind) else kind


def without_views(schema: pa.Schema) -> pa.Schema:
    def change(kind: pa.DataType, place: Place) -> pa.DataType:
        values = kind.value_type if pa.types.is_dictionary(kind) else kind
        return large_text(kind) if values in _VIEWS else kind

    return schema_with_leaves(schema, change)


def has_coded_views(field: pa.Field) -> bool:
    """Say whether a field holds a dictionary of views, which Arrow can decode only after `without_views`."""
    kinds = (leaf.type for _, leaf in leaves(pa.nulls(0, field.type), ()))
    return any(pa.types.is_dictionary(kind) and kind.value_type in _VIEWS for kind in kinds)


def common_field(fields: Sequence[pa.Field]) -> pa.Field:
    """Give a field that holds the values of all these, or raise Arrow's error if there is none."""
    first = fields[0].with_nullable(any(field.nullable for field in fields))
    kinds = list(dict.fromkeys(field.type for field in fields if not pa.types.is_null(field.type)))
    return first.with_type(_common_type(kinds)) if kinds else first


def _common_type(kinds: list[pa.DataType]) -> pa.DataType:
    """Arrow merges only plain leaves well: it refuses mixed layouts, and leaves a one-sided field `not null`."""
    if len(set(kinds)) == 1:
        return kinds[0]
    if any(map(pa.types.is_dictionary, kinds)):
        values = _common_type([kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds])
        if not all(map(pa.types.is_dictionary, kinds)):
            return large_text(values)
        index = max((kind.index_type for kind in kinds), key=_most_labels)
        return pa.dictionary(index, values, all(kind.ordered for kind in kinds))
    if all(map(pa.types.is_struct, kinds)):
        names = dict.fromkeys(name for kind in kinds for name in kind.names)
        return pa.struct(
            common_field([kind.field(name) if name in kind.names else pa.field(name, pa.null()) for kind in kinds])
            for name in names
        )
    if all(map(pa.types.is_map, kinds)):
        keys, items = [kind.key_field for kind in kinds], [kind.item_field for kind in kinds]
        return pa.map_(common_field(keys), common_field(items))
    if all(isinstance(kind, _LISTS) and not pa.types.is_map(kind) for kind in kinds):
        lists = pa.large_list if any(map(pa.types.is_large_list, kinds)) else pa.list_
        return lists(common_field([kind.value_field for kind in kinds]))
    schemas = [pa.schema([("", large_text(kind))]) for kind in kinds]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def _most_labels(index: pa.DataType) -> int:
    return np.iinfo(str(index)).max


def has_narrow_index(field: pa.Field) -> bool:
    return with_leaves(field, wide_index) != field


def wide_index(kind: pa.DataType, place: Place = ()) -> pa.DataType:
    is_narrow = pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32
    return pa.dictionary(pa.int32(), kind.value_type, kind.ordered) if is_narrow else kind


def with_room_for_labels(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Schema:
    """Widen each dictionary's index that can number the labels of any one batch, but not those of all."""
    labels: dict[Place, pa.Array] = {}
    for batch in batches:
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            for place, leaf in leaves(column, (name,)):
                if pa.types.is_dictionary(leaf.type) and not pa.types.is_nested(leaf.type.value_type):
                    found = leaf.dictionary.cast(large_text(leaf.type.value_type))
                    found = found.storage if isinstance(found, pa.ExtensionArray) else found
                    labels[place] = pa.concat_arrays([labels.get(place, found[:0]), found]).unique()

    def change(kind: pa.DataType, place: Place) -> pa.DataType:
        if place not in labels:
            return kind
        indices = (kind.index_type, pa.int16(), pa.int32())
        index = next(index for index in indices if len(labels[place]) <= _most_labels(index))
        return pa.dictionary(index, kind.value_type, kind.ordered)

    return schema_with_leaves(schema, change)


def widened(table: pa.Table) -> pa.Table:
    """Give the table with dictionaries whose chunks can be joined."""
    narrow = [field.name for field in table.schema if table[field.name].num_chunks > 1 and has_narrow_index(field)]
    return cast(table, with_room_for_labels(table.schema, table.select(narrow).to_batches())) if narrow else table


def cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Like `Table.cast`, but the columns may be in any order, and those of the right type are left alone."""
    columns = [table[f.name] if table[f.name].type == f.type else table[f.name].cast(f.type) for f in schema]
    return pa.Table.from_arrays(columns, schema=schema)
