"""Parquet and Arrow IPC files as one dataset.

A file stays on disk unless Arrow's scanner cannot read it right, in which case it is loaded.
"""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs

from nestcodec.common.arrays import refuse_duplicate_names
from nestcodec.errors import NestcodecError, warn
from nestcodec.files.formats import TABLE_FORMATS, compression_of, format_suffix, read_bytes
from nestcodec.files.int96 import ParquetSource, distant_columns
from nestcodec.files.variants import Place, cast, common_field, has_coded_views, with_leaves, without_views

_MAGIC = {b"PAR1": "parquet", b"ARRO": "ipc", b"\xff\xff\xff\xff": "ipc-stream"}


class _Part(NamedTuple):
    """A file's records, and the schema that they should have."""

    schema: pa.Schema
    records: ds.Fragment | pa.Table

    def table(self) -> pa.Table:
        return self.records if isinstance(self.records, pa.Table) else self.records.to_table()


def columnar_format(file: Path) -> str | None:
    """Know these files by their first bytes: they go by many names, such as part-0 and x.parquet.gzip."""
    named = TABLE_FORMATS.get(format_suffix(file))
    if named in ("csv", "tsv"):
        return None
    by_name = named if named in _MAGIC.values() else None
    if not file.is_file():  # a pipe can be read only once
        return by_name
    return _magic(file) or (by_name if compression_of(file) else None)


def _magic(file: Path) -> str | None:
    with file.open("rb") as stream:
        return _MAGIC.get(stream.read(4))


def open_columnar(files: Sequence[Path], partitions: Mapping[str, pa.Array]) -> ds.Dataset:
    """Join files of one format. `partitions` are further columns, each with one value for each file."""
    sources = [file.absolute() if file.is_file() and _magic(file) else pa.py_buffer(read_bytes(file)) for file in files]
    if columnar_format(files[0]) == "parquet":
        parquet = [ParquetSource(source) for source in sources]
        distant = distant_columns(parquet)
        parts = [_parquet_part(file, distant) for file in parquet]
    else:
        parts = [_ipc_part(source) for source in sources]
    parts = [_with_pandas_index(part) for part in parts]
    schema = _common_schema([part.schema for part in parts], files)
    keys = {name: values for name, values in partitions.items() if name not in schema.names}
    schema = pa.schema([*schema, *((name, values.type) for name, values in keys.items())], schema.metadata)
    pieces = [
        _conformed(part, schema, {name: values[row] for name, values in keys.items()}) for row, part in enumerate(parts)
    ]
    runs = [_dataset(list(run), schema) for _, run in groupby(pieces, type)]
    return runs[0] if len(runs) == 1 else ds.UnionDataset(schema, runs)


def _dataset(pieces: list[ds.Fragment | pa.Table], schema: pa.Schema) -> ds.Dataset:
    if isinstance(pieces[0], pa.Table):
        return ds.InMemoryDataset(pieces, schema)
    return ds.FileSystemDataset(pieces, schema, pieces[0].format, pieces[0].filesystem)


def _ipc_part(source: Path | pa.Buffer) -> _Part:
    if isinstance(source, Path) and _magic(source) == "ipc":
        fragment = ds.IpcFileFormat().make_fragment(str(source), pyarrow.fs.LocalFileSystem())
        return _Part(fragment.physical_schema, fragment)
    with pa.input_stream(source, compression=None) as stream:
        is_file = _MAGIC.get(stream.read(4)) == "ipc"
        stream.seek(0)
        table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream).read_all()
    return _Part(table.schema, table)


def _parquet_part(file: ParquetSource, distant: set[str]) -> _Part:
    """Restore the schema as it was before Parquet, which lacks some types, put near ones in their place."""
    schema, records = file.read(distant)
    stored = (records if isinstance(records, ds.Fragment) else file.fragment()).metadata.metadata or {}
    if b"ARROW:schema" in stored:
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored[b"ARROW:schema"])))
        if written.names == schema.names:
            originals = (with_leaves(field, _no_nanoseconds) if field.name in distant else field for field in written)
            schema = pa.schema(map(_restored, schema, originals, strict=True), schema.metadata)
    part = _Part(schema, records)
    return part if isinstance(file.source, Path) else _Part(schema, part.table())


def _no_nanoseconds(kind: pa.DataType, place: Place) -> pa.DataType:
    return pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) and kind.unit == "ns" else kind


def _restored(found: pa.Field, original: pa.Field) -> pa.Field:
    try:
        pa.nulls(1, found.type).cast(original.type)
    except pa.ArrowException:
        return found
    return found if found.type == original.type else original


def _with_pandas_index(part: _Part) -> _Part:
    """Leave out unnamed row labels, and make a column of a named range, of which pandas stores only the ends."""
    refuse_duplicate_names(part.schema.names)
    notes = part.schema.pandas_metadata or {}
    fields = [field for field in part.schema if not re.fullmatch(r"__index_level_\d+__", field.name)]
    ranges = [index for index in notes.get("index_columns", ()) if isinstance(index, dict)]
    named = [index for index in ranges if index["name"] is not None and str(index["name"]) not in part.schema.names]
    if len(fields) == len(part.schema) and not named:
        return part
    records = part.records
    for index in named:
        name, labels, table = str(index["name"]), np.arange(index["start"], index["stop"], index["step"]), part.table()
        if len(labels) == len(table):
            fields.insert(0, pa.field(name, pa.int64()))
            records = table.append_column(name, pa.array(labels))
        else:
            warn(f"The pandas index {name!r} was lost when its frame was cut up. Call reset_index() before saving.")
    schema = pa.schema(fields, part.schema.metadata)
    if notes:  # or `to_pandas` would make the same index again
        notes["index_columns"] = [index for index in notes.get("index_columns", ()) if index in schema.names]
        schema = schema.with_metadata({**schema.metadata, b"pandas": json.dumps(notes)})
    return _Part(schema, records)


def _common_schema(schemas: list[pa.Schema], files: Sequence[Path]) -> pa.Schema:
    for file, schema in zip(files, schemas, strict=True):
        if differing := set(schema.names) ^ set(schemas[0].names):
            raise NestcodecError(
                f"Only one of {files[0]} and {file} has the column {min(differing)!r}. "
                "The files in a folder must be parts of one table."
            )
    fields = []
    for name in schemas[0].names:
        versions = [schema.field(name) for schema in schemas]
        try:
            fields.append(common_field(versions))
        except pa.ArrowInvalid, pa.ArrowTypeError:
            holders = {field.type: file for field, file in zip(versions, files, strict=True)}
            found = " and ".join(f"{kind} in {file}" for kind, file in holders.items())
            raise NestcodecError(f"Column {name!r} is {found}. Give it one type in all the files.") from None
    return pa.schema(fields, schemas[0].metadata)


def _conformed(part: _Part, schema: pa.Schema, keys: dict[str, pa.Scalar]) -> ds.Fragment | pa.Table:
    """Give the records with the partition's values, in a form that can be scanned as `schema`."""
    records = part.records
    held = records.schema if isinstance(records, pa.Table) else records.physical_schema
    unlike = [field for field in held if field.name in schema.names and field.type != schema.field(field.name).type]
    if isinstance(records, ds.Fragment) and not any(map(has_coded_views, unlike)):
        known = ds.scalar(True)
        for name, value in keys.items():
            known &= ds.field(name) == value if value.is_valid else ds.field(name).is_null()
        return records.format.make_fragment(records.path, records.filesystem, known)
    table = part.table()
    for name, value in keys.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    for field in without_views(pa.schema(unlike)):
        table = table.set_column(table.column_names.index(field.name), field, table[field.name].cast(field.type))
    return cast(table, schema)
