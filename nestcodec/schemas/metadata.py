"""The schema that a model releases. Metadata may hold anything, so only what is understood is kept, and rebuilt."""

import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import is_list, is_string
from nestcodec.common.names import Path
from nestcodec.schemas.types import Dictionaries, item_field, with_item

POLARS_ENUM = b"_PL_ENUM_VALUES2"  # each label after its length in bytes and a semicolon
_PANDAS = b"pandas"
_PANDAS_DTYPE = re.compile(
    r"U?Int(8|16|32|64)|Float(32|64)|boolean|str|string(\[(python|pyarrow)\])?"
    r"|period\[\d*[A-Za-z]{1,3}(-[A-Z]{3})?\]|interval\[(u?int|float)\d\d?, (left|right|both|neither)\]"
)
_EXTENSION_NAME, _EXTENSION_METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"
# Extension types whose parameters describe only the type.
_KNOWN_EXTENSIONS = {
    *("arrow.bool8", "arrow.fixed_shape_tensor", "arrow.json", "arrow.uuid"),
    *("pandas.interval", "pandas.period"),
}


def has_fixed_labels(kind: pa.DataType) -> bool:
    """Whether this is a dictionary that cannot simply take in new labels, for its order or its narrow index."""
    return pa.types.is_dictionary(kind) and (kind.ordered or kind.index_type.bit_width < 32)


def released_schema(schema: pa.Schema, labels: Dictionaries) -> pa.Schema:
    """Keep pandas' dtypes, polars' Enums of these `labels`, and extension types that hold no data.

    A dictionary gets a wider index if its own cannot hold all that may be drawn.
    """
    fields = [_released_field(field, labels, (field.name,)) for field in schema]
    return pa.schema(fields, pandas_note([schema]) or None)


def _released_field(field: pa.Field, labels: Dictionaries, path: Path) -> pa.Field:
    kind, found, metadata = _released_type(field.type, labels, path), field.metadata or {}, {}
    if POLARS_ENUM in found and path in labels and has_fixed_labels(kind) and is_string(kind.value_type):
        metadata[POLARS_ENUM] = b"".join(b"%d;%b" % (len(text), text) for text in _encoded(labels[path]))
    # An extension type that this process has not registered shows as metadata.
    if name := found.get(_EXTENSION_NAME):
        parameters = found.get(_EXTENSION_METADATA, b"")
        if not parameters or name.decode(errors="replace") in _KNOWN_EXTENSIONS:
            metadata |= {_EXTENSION_NAME: name, _EXTENSION_METADATA: parameters}
    return pa.field(field.name, kind, field.nullable, metadata or None)


def _encoded(labels: pa.Array) -> list[bytes]:
    return labels.cast(pa.large_binary()).to_pylist()


def _released_type(kind: pa.DataType, labels: Dictionaries, path: Path) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        storage = _released_type(kind.storage_type, labels, path)
        bare = isinstance(kind, pa.ExtensionType) and not kind.__arrow_ext_serialize__()
        unchanged = storage.equals(kind.storage_type, check_metadata=True)
        return kind if unchanged and (bare or kind.extension_name in _KNOWN_EXTENSIONS) else storage
    if pa.types.is_run_end_encoded(kind):
        return pa.run_end_encoded(kind.run_end_type, _released_type(kind.value_type, labels, path))
    if pa.types.is_dictionary(kind):
        room = np.iinfo(kind.index_type.to_pandas_dtype()).max
        fits = kind.index_type.bit_width >= 32 or (path in labels and len(labels[path]) <= room)
        index = kind.index_type if fits else pa.int32()
        return pa.dictionary(index, _released_type(kind.value_type, labels, path), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([_released_field(field, labels, (*path, field.name)) for field in kind])
    return with_item(kind, _released_field(item_field(kind), labels, path)) if is_list(kind) else kind


def pandas_note(schemas: Iterable[pa.Schema]) -> dict[bytes, bytes]:
    """Give the metadata from which `to_pandas` restores the dtypes of these schemas' columns, and nothing else."""
    columns, index = [], []
    for schema in schemas:
        dtypes, levels = _read_pandas_note(schema)
        index += [name for name in levels if name in schema.names]
        for field in schema:
            dtype = dtypes.get(field.name, "")
            arrow_backed = dtype == f"{field.type}[pyarrow]" and not pa.types.is_nested(field.type)
            if (known := arrow_backed or _PANDAS_DTYPE.fullmatch(dtype)) or field.name in levels:
                names = {"name": field.name, "field_name": field.name}
                types = {"pandas_type": "object", "numpy_type": dtype if known else "object"}
                columns.append(names | types | {"metadata": None})
    note = {"index_columns": index, "column_indexes": [], "columns": columns}
    return {_PANDAS: json.dumps(note).encode()} if columns else {}


def _read_pandas_note(schema: pa.Schema) -> tuple[dict[str, str], list[Any]]:
    """Give each column's dtype, and the levels of the index."""
    try:
        note = schema.pandas_metadata
        dtypes = {column["field_name"]: str(column["numpy_type"]) for column in note["columns"]}
        return dtypes, [level for level in note["index_columns"] if isinstance(level, str)]
    except ValueError, LookupError, TypeError:  # there is none, or it is not as pandas writes it
        return {}, []
