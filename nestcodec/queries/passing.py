"""Puts the fields that a model lacks, such as an id, back into the records that it has changed."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.common.arrays import decoded, decoded_type, is_list, list_parts, make_lists, positions
from nestcodec.common.read_options import OTHER_KEYS
from nestcodec.files.streams import tables
from nestcodec.schemas.metadata import pandas_note
from nestcodec.schemas.objects import is_regrouped
from nestcodec.schemas.paths import Span, Steps
from nestcodec.schemas.types import item_field, plain, simplify, with_item

Settings = list[tuple[Steps, np.ndarray]]  # the way on to each field that `do` sets, and the rows in which it does


def _has_more(own: pa.DataType, modelled: pa.DataType) -> bool:
    """Whether the records' type has a field, at any depth, that the model's lacks."""
    own, modelled = decoded_type(own), decoded_type(modelled)
    if is_list(own) and is_list(modelled):
        return _has_more(item_field(own).type, item_field(modelled).type)
    if not (pa.types.is_struct(own) and pa.types.is_struct(modelled)):
        return False
    if OTHER_KEYS not in own.names and is_regrouped(own, modelled):  # its other fields became keys
        return False
    known = {field.name: field.type for field in modelled}
    return any(field.name not in known or _has_more(field.type, known[field.name]) for field in own)


def merged_schema(modelled: pa.Schema, own: pa.Schema) -> pa.Schema:
    """Give the records' own columns in their own order, with the model's type for each value that it may change."""
    known = {field.name: field for field in modelled}
    fields = [_merged_field(field, known[field.name]) if field.name in known else field for field in own]
    others = pa.schema([field for field in own if field.name not in known], own.metadata)
    metadata = (modelled.metadata or {}) | (own.metadata or {})
    metadata.pop(b"pandas", None)
    return pa.schema(fields, metadata | pandas_note([modelled, others]) or None)


def _merged_field(own: pa.Field, modelled: pa.Field) -> pa.Field:
    if not _has_more(own.type, modelled.type):
        return modelled
    outer, kind = decoded_type(own.type), decoded_type(modelled.type)
    if is_list(kind):
        # The model's lists may have any length, but otherwise the records' own variant serves.
        variant = kind if pa.types.is_fixed_size_list(outer) else outer
        return modelled.with_type(with_item(variant, _merged_field(item_field(outer), item_field(kind))))
    known = {field.name: field for field in kind}
    fields = [_merged_field(f, known[f.name]) if f.name in known else f.with_nullable(True) for f in outer]
    return modelled.with_type(pa.struct([*fields, *(field for field in kind if field.name not in outer.names)]))


def passed_through(
    parts: Iterable[pa.Array], schema: pa.Schema, dataset: ds.Dataset, set_fields: Sequence[Steps], draws: int
) -> Iterator[pa.Array]:
    """Add the other fields of `dataset` to `parts`, which hold `draws` rows for each of its records in turn."""
    known = {field.name: field.type for field in schema}
    columns = [f.name for f in dataset.schema if f.name not in known or _has_more(f.type, known[f.name])]
    if not columns:
        yield from parts
        return
    batches = (batch for table in tables(dataset, columns) for batch in table.to_batches() if batch.num_rows)
    own, used = pa.nulls(0), 0
    for part in parts:
        while len(part):
            if used == len(own) * draws:
                own, used = next(batches).to_struct_array(), 0
            rows = np.arange(used, min(used + len(part), len(own) * draws)) // draws
            settings = [(steps, np.ones(len(rows), bool)) for steps in set_fields]
            yield _grafted(part[: len(rows)], own[rows[0] : rows[-1] + 1], rows - rows[0], settings)
            part, used = part[len(rows) :], used + len(rows)


def _grafted(result: pa.Array, own: pa.Array, rows: np.ndarray, settings: Settings) -> pa.Array:
    """Row b of `result` came from row `rows[b]` of `own`, or is new if that is negative."""
    own, nulls = decoded(own), result.is_null() if result.null_count else None
    if is_list(result.type):
        return _grafted_lists(result, own, rows, settings, nulls)
    columns = dict(zip(result.type.names, result.flatten(), strict=True))
    for name, column in zip(own.type.names, own.flatten(), strict=True):
        if name in columns:
            inside = [(steps[1:], where) for steps, where in settings if steps[:1] in ((name,), ())]
            if _has_more(column.type, columns[name].type):
                columns[name] = _grafted(columns[name], column, rows, inside)
        else:
            columns[name] = _taken(column, pa.array(rows, mask=rows < 0))
    return pa.StructArray.from_arrays(list(columns.values()), list(columns), mask=nulls)


def _grafted_lists(result: pa.Array, own: pa.Array, rows: np.ndarray, settings: Settings, nulls: pa.Array) -> pa.Array:
    """An item is the one that had its position, unless `do` set the whole list."""
    (lengths, items), (own_lengths, own_items) = list_parts(result), list_parts(own)
    owner, position = np.repeat(np.arange(len(result)), lengths), positions(lengths)
    counts = np.append(own_lengths, [0])  # the last serves the new lists
    kept, inside = position < counts[rows][owner], []
    for steps, where in settings:
        if steps and isinstance(span := steps[0], Span):
            inside.append((steps[1:], where[owner] & span.holds(position)))
        else:
            kept &= ~where[owner]
    item_rows = np.where(kept, (np.cumsum(counts) - counts)[rows][owner] + position, -1)
    return make_lists(lengths, _grafted(items, own_items, item_rows, inside), nulls)


def _taken(column: pa.Array, rows: pa.Array) -> pa.Array:
    try:
        return column.take(rows)
    except pa.ArrowNotImplementedError:  # Arrow cannot reorder every type, such as views of text
        return simplify(column, plain(column.type)).take(rows)
