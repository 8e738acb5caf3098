"""JSON, JSON Lines and GeoJSON input.

The standard library parses the text, because Arrow's reader rounds large integers and takes neither a wrapped
array nor a field whose type varies.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.read_options import ReadOptions, spelled
from nestcodec.errors import NestcodecError, suggestion, warn
from nestcodec.files.columns import refuse_unknown, typed_columns, without
from nestcodec.files.data_keys import keyed_by_data
from nestcodec.files.geojson import DEPTHS
from nestcodec.files.kinds import types_of
from nestcodec.files.objects import Builder

_SPACE = re.compile(r"\s*")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise NestcodecError(f"An object has the key {key!r} twice. Rename or delete one.")
    return found


def _documents(text: str) -> list[Any]:
    decoder, documents, position = json.JSONDecoder(object_pairs_hook=_object), [], 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            document, position = decoder.raw_decode(text, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise NestcodecError(
            f"Line {error.lineno}, column {error.colno} is not valid JSON ({error.msg}, at "
            f"{text[error.pos : error.pos + 20]!r}). Look for a comment, a trailing comma or a cut-off file."
        ) from None
    except ValueError as error:
        raise NestcodecError(str(error)) from None
    return documents


def _members(document: dict[str, Any], key: str | None, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Give the values in a wrapper by their dotted keys, down to `key` and to those that hold records."""
    for name, value in document.items():
        path = prefix + name
        if isinstance(value, dict) and (f"{key}".startswith(f"{path}.") or not _are_keyed_records(value)):
            yield from _members(value, key, f"{path}.")
        else:
            yield path, value


def _are_keyed_records(document: dict[str, Any]) -> bool:
    """Say whether this is {"id1": {...}, "id2": {...}}, by whether the values are alike."""
    values = [value for value in document.values() if value not in (None, {})]
    if not values or not all(isinstance(value, dict) for value in values):
        return False
    [(_, holders)] = Counter(key for value in values for key in value).most_common(1)
    is_pair = len(values) == 2 and values[0].keys() == values[1].keys()
    return is_pair or holders > max(len(values) / 2, 2) or keyed_by_data([document])


def _keyed_records(document: dict[str, Any]) -> list[Any]:
    values = [value or {} for value in document.values()]
    if all(value.keys() == values[0].keys() for value in values) and not keyed_by_data([document]):
        if list(values[0]) == list(map(str, range(len(values[0])))):
            return _transposed({name: list(column.values()) for name, column in document.items()})
        one_type_each = all(len(types_of(list(value.values()))) == 1 for value in values)
        if all(map(str.isdecimal, values[0])) or (one_type_each and len(values[0]) > len(values)):
            raise NestcodecError('The objects may be records or columns. Save a list (pandas: orient="records").')
    name, taken = "key", {key for value in values for key in value}
    while name in taken:
        name = f"_{name}"
    return [{name: key} | value for key, value in zip(document, values, strict=True)]


def _transposed(columns: dict[str, list[Any]]) -> list[Any]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _holds_records(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value))


def _unwrap(document: dict[str, Any], key: str | None) -> list[Any]:
    if key is None and document.get("type") in ("FeatureCollection", "Feature"):
        return _features(document["features"] if isinstance(document.get("features"), list) else [document])
    if key is None and _are_keyed_records(document):
        return _keyed_records(document)
    members = dict(_members(document, key))
    found = [name for name, value in members.items() if _holds_records(value)]
    if key is None:
        lengths = {len(value) if isinstance(value, list) else None for value in document.values()}
        if len(lengths) == 1 and None not in lengths and len(found) < len(document):
            return _transposed(document)
        key = _only_records(members, found)
    elif key not in found:
        raise NestcodecError(f"There is no list of records under {key!r}. {suggestion(key, found) if found else ''}")
    return members[key] if isinstance(members[key], list) else _keyed_records(members[key])


def _only_records(members: dict[str, Any], found: list[str]) -> str:
    """Give the key of the records in a wrapper, provided that what is left out cannot be part of them."""
    if not found:
        raise NestcodecError('The file holds one object with no records. Save a list (pandas: orient="records").')
    found = [name for name in found if isinstance(members[name], list)] or found
    key, level = found[0], found[0].rpartition(".")[0]
    others = [name for name, value in members.items() if name != key and value not in (None, [], "")]
    lists = [name for name in others if isinstance(members[name], list)]
    rivals = found[1:] or [n for n in lists if n.rpartition(".")[0] == level or len(members[n]) == len(members[key])]
    if rivals:
        raise NestcodecError(
            f"The object holds {key!r} and also {rivals[0]!r}. To read one list of records and leave out the rest, "
            f"pass {spelled('json_key', key)}. Otherwise save a list with one object for each record."
        )
    if others:
        warn(
            f"The records are those under {key!r}, so {', '.join(map(repr, others[:5]))}{', ...' * (len(others) > 5)} "
            f"beside them is left out. Pass {spelled('json_key', key)} if that is meant."
        )
    return key


def _features(features: list[Any]) -> list[Any]:
    """Give all coordinates the depth of the deepest, since points and polygons must share one Arrow type."""
    shapes: list[Any] = [feature.get("geometry") for feature in features if isinstance(feature, dict)]
    for shape in shapes:
        shapes += shape.get("geometries") or [] if isinstance(shape, dict) else []
    shapes = [shape for shape in shapes if isinstance(shape, dict) and shape.get("coordinates")]
    depths = [DEPTHS.get(str(shape.get("type")), 3) for shape in shapes]
    deepest = max(depths, default=0)
    for shape, depth in zip(shapes, depths, strict=True):
        for _ in range(depth, deepest):
            shape["coordinates"] = [shape["coordinates"]]
    return features


def read_documents(text: str, one_per_line: bool, options: ReadOptions) -> pa.Table:
    records = _documents(text)
    if len(records) == 1 and isinstance(records[0], list):
        records = records[0]
    elif len(records) == 1 and isinstance(records[0], dict) and (options.json_key or not one_per_line):
        records = _unwrap(records[0], options.json_key)
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise NestcodecError(f"Record {number} is {json.dumps(record)[:40]}, not an object with named fields.")
    paths = []

    def scalars(values: list[Any], path: str) -> pa.Array:
        paths.append(path)
        return _scalars(values, path, options)

    builder = Builder(scalars, options.maps, options.structs)
    table = pa.table(builder.columns(records))
    for option, known in (("text", paths), ("maps", builder.object_paths[1:]), ("structs", builder.object_paths)):
        refuse_unknown(option, options, known)
    return table


def _scalars(values: list[Any], path: str, options: ReadOptions) -> pa.Array:
    kinds, as_text = types_of(values), path in options.text
    if (kinds <= {int, float} or kinds == {bool}) and not as_text and not options.missing:
        with suppress(OverflowError, pa.ArrowInvalid):  # integers too long for their type go the way of text
            return pa.array(values)
    if not kinds:
        return pa.nulls(len(values))
    spelled_out = values if kinds == {str} else [v if v is None or type(v) is str else json.dumps(v) for v in values]
    texts = without(pa.array(spelled_out, pa.string()), () if as_text else options.missing)
    typed = typed_columns({path: texts}, options, quoted=[path] if kinds == {str} else []).get(path, texts)
    if pa.types.is_floating(typed.type) and "NaN" in values:  # how `write` tells NaN from null
        return pc.if_else(pc.equal(texts, "NaN"), float("nan"), typed)
    return typed
