"""JSON and JSON Lines input.

The standard library parses the text, because Arrow's reader rounds large integers and takes neither a wrapped
array nor a field whose type varies.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.errors import NestcodecError, suggestion
from nestcodec.files.columns import refuse_unknown_text_columns, typed_columns, without
from nestcodec.files.objects import Builder
from nestcodec.read_options import ReadOptions, spelled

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


def _record_lists(document: dict[str, Any], prefix: str = "") -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for key, value in document.items():
        if isinstance(value, dict):
            found |= _record_lists(value, f"{prefix}{key}.")
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            found[prefix + key] = value
    return found


def _unwrap(document: dict[str, Any], key: str | None) -> list[Any]:
    lists = _record_lists(document)
    if key is not None and key not in lists:
        raise NestcodecError(f"There is no list of records under {key!r}. {suggestion(key, lists) if lists else ''}")
    if key is not None or len(lists) == 1:
        return lists[next(iter(lists)) if key is None else key]
    if lists:
        raise NestcodecError(
            f"The object holds several lists of records: {', '.join(map(repr, lists))}. "
            f"Choose one, as in {spelled('json_key', next(iter(lists)))}."
        )
    values = list(document.values())
    if all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    raise NestcodecError(
        'The file holds one object with no list of records in it. Save a list of objects (pandas: orient="records").'
    )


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

    table = pa.table(Builder(scalars).columns(records))
    refuse_unknown_text_columns(options, paths)
    return table


def _scalars(values: list[Any], path: str, options: ReadOptions) -> pa.Array:
    kinds, as_text = set(map(type, values)) - {type(None)}, path in options.text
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
