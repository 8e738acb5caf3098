"""Records as the features of a GeoJSON FeatureCollection (RFC 7946), a whole array at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import (
    decoded,
    decoded_type,
    is_list,
    is_number,
    is_string,
    joined,
    list_parts,
    make_lists,
    offsets_of,
    positions,
    valid_rows,
)
from nestcodec.files.rendering import TEXT, json_texts

# The lists around each position.
DEPTHS = {"Point": 0, "MultiPoint": 1, "LineString": 1, "MultiLineString": 2, "Polygon": 2, "MultiPolygon": 3}
_MEMBERS = ("type", "id", "geometry", "properties", "bbox")
_FEWEST_POSITIONS = {"LineString": 2, "Polygon": 4}


def has_geometry(schema: pa.Schema) -> bool:
    kind = decoded_type(schema.field("geometry").type) if "geometry" in schema.names else pa.bool_()
    if pa.types.is_struct(kind) and "type" in kind.names:
        return is_string(decoded_type(kind.field("type").type)) and bool({"coordinates", "geometries"} & {*kind.names})
    return pa.types.is_null(kind)


def feature_texts(batch: pa.RecordBatch) -> pa.Array:
    """Other columns become the properties, if there are none. A `bbox` is left out, as a sampled one is wrong."""
    columns = dict(zip(batch.schema.names, map(decoded, batch.columns), strict=True))
    others = {name: column for name, column in columns.items() if name not in _MEMBERS}
    if "properties" not in columns:
        if "type" in columns and not pc.all(pc.equal(json_texts(columns["type"]), '"Feature"')).as_py():
            others["type"] = columns["type"]
        columns["properties"], others = _objects(others) if others else pa.nulls(len(batch)), {}
    members = ['{"type":"Feature"']
    if "id" in columns:  # which may be absent, but not null
        members.append(pc.if_else(valid_rows(columns["id"]), joined(',"id":', json_texts(columns["id"])), ""))
    members += [',"geometry":', _geometries(columns["geometry"]).fill_null("null")]
    rest = json_texts(_objects({"properties": columns["properties"], **others}))
    return joined(*members, ",", pc.utf8_slice_codeunits(rest, 1))


def _objects(columns: dict[str, pa.Array]) -> pa.Array:
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def _geometries(shapes: pa.Array) -> pa.Array:
    """Give a null for one that has no known type, or no position."""
    texts = pa.nulls(len(shapes), TEXT)
    if pa.types.is_null(shapes.type):
        return texts
    members = dict(zip(shapes.type.names, map(decoded, shapes.flatten()), strict=True))
    for kind in members["type"].drop_null().unique().to_pylist():
        name, chosen = (
            "coordinates" if kind in DEPTHS else "geometries",
            pc.equal(members["type"], kind).fill_null(False),
        )
        if (kind in DEPTHS or kind == "GeometryCollection") and name in members and is_list(members[name].type):
            own = members[name].filter(chosen)
            if kind in DEPTHS:
                inside = _coordinates(own, kind, DEPTHS[kind])
            else:
                inside = _lists(list_parts(own)[0], _geometries(decoded(own.flatten())))
            texts = pc.replace_with_mask(texts, chosen, joined(f'{{"type":"{kind}","{name}":', inside, "}"))
    return texts


def _depth(kind: pa.DataType) -> int:
    return 1 + _depth(kind.value_type) if is_list(kind) else 0


def _coordinates(values: pa.Array, kind: str, depth: int) -> pa.Array:
    """Spell coordinates that should have `depth` lists around each position, whatever they have."""
    if _depth(values.type) <= depth:
        return _coordinates(make_lists(np.ones(len(values), int), values), kind, depth)
    lengths, items = list_parts(values)
    if _depth(values.type) > depth + 1:  # reading wrapped them, to match the deepest kind
        return _coordinates(items.take(pa.array(offsets_of(lengths)[:-1], mask=lengths == 0)), kind, depth)
    if not depth:
        return pc.if_else((lengths >= 2) & is_number(decoded_type(items.type)), json_texts(values), None)
    fewest = _FEWEST_POSITIONS.get(kind.removeprefix("Multi"), 1) if depth == 1 else 1
    return _lists(lengths, _coordinates(items, kind, depth - 1), fewest, is_ring=depth == 1 and "Polygon" in kind)


def _lists(lengths: np.ndarray, texts: pa.Array, fewest: int = 1, is_ring: bool = False) -> pa.Array:
    """Join the texts that are not null, and give a null if there are none. The first fills a list up, or closes it."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    lengths, texts = np.bincount(owner[valid_rows(texts)], minlength=len(lengths)), texts.drop_null()
    starts, wanted, filled = offsets_of(lengths)[:-1], np.maximum(lengths, fewest) * (lengths > 0), lengths > 0
    if is_ring:
        is_open = pc.not_equal(texts.take(starts[filled]), texts.take((starts + lengths - 1)[filled]))
        wanted[filled] = np.maximum(wanted[filled], lengths[filled] + np.asarray(is_open))
    place = positions(wanted)
    rows = np.repeat(starts, wanted) + np.where(place < np.repeat(lengths, wanted), place, 0)
    inside = pc.binary_join(make_lists(wanted, texts.take(rows), pa.array(~filled)), pa.scalar(",", TEXT))
    return joined("[", inside, "]")
