"""Tables from files and folders."""

import base64
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from nestcodec.arrays import refuse_duplicate_names
from nestcodec.errors import NestcodecError
from nestcodec.files.atomic import PathLike
from nestcodec.files.delimited import read_delimited
from nestcodec.files.documents import read_documents
from nestcodec.files.formats import (
    TABLE_FORMATS,
    compression_of,
    format_of,
    format_suffix,
    read_bytes,
    read_text,
    reading,
)
from nestcodec.read_options import ReadOptions

_MAGIC = {b"PAR1": "parquet", b"ARRO": "ipc"}


def read(path: PathLike, **options: Any) -> pa.Table:
    """Read a Parquet, Arrow IPC, CSV, TSV, JSON or JSON Lines file, or a folder of Parquet or IPC files.

    The suffix gives the format and any compression. `options` are the fields of `ReadOptions`.
    """
    with reading(path) as source:
        data = _open(source, ReadOptions.from_keywords(options))
        return data if isinstance(data, pa.Table) else data.to_table()


def scan(path: PathLike, **options: Any) -> ds.Dataset:
    """Open what `read` reads as a dataset. Parquet and Arrow IPC files stay on disk until they are scanned."""
    with reading(path) as source:
        data = _open(source, ReadOptions.from_keywords(options))
        return ds.dataset(data) if isinstance(data, pa.Table) else data


def _open(source: Path, options: ReadOptions) -> pa.Table | ds.Dataset:
    if source.is_dir():
        return _open_folder(source)
    if kind := _columnar_format(source):
        return _dataset([source], kind)
    kind = format_of(source)
    if kind in ("csv", "tsv"):
        return read_delimited(read_text(source, options.encoding), "\t" if kind == "tsv" else ",", options)
    if kind in ("json", "jsonl"):
        return read_documents(read_text(source, options.encoding), kind == "jsonl", options)
    if kind == "parquet" and not compression_of(source):
        raise NestcodecError("This is not a Parquet file, or it is empty. Give it the suffix of its format.")
    contents = pa.py_buffer(read_bytes(source))
    if kind == "parquet":
        table = pq.ParquetFile(contents).read()
    else:
        table = (pa.ipc.open_file if contents[:4].to_pybytes() in _MAGIC else pa.ipc.open_stream)(contents).read_all()
    refuse_duplicate_names(table.column_names)
    return table


def _columnar_format(file: Path) -> str | None:
    """Know Parquet and IPC files by their first bytes: they go by many names, such as part-0 and x.parquet.gzip."""
    if not file.is_file() or TABLE_FORMATS.get(format_suffix(file)) in ("csv", "tsv"):
        return None
    with file.open("rb") as stream:
        return _MAGIC.get(stream.read(4))


def _open_folder(folder: Path) -> ds.Dataset:
    files = [
        file
        for file in folder.rglob("*")
        if file.is_file()
        and not any(part.startswith((".", "_")) and "=" not in part for part in file.relative_to(folder).parts)
    ]
    files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))  # part-2, part-10
    kinds = {file: _columnar_format(file) for file in files}
    found = {kind for kind in kinds.values() if kind}
    if len(found) != 1:
        raise NestcodecError("A folder must hold either Parquet files or Arrow IPC files. Name one file instead.")
    for file, kind in kinds.items():
        if not kind and TABLE_FORMATS.get(format_suffix(file)) in ("parquet", "ipc"):
            raise NestcodecError(f"{file} is damaged, empty or compressed as a whole. Repair or remove it.")
    return _dataset([file for file in files if kinds[file]], found.pop(), folder)


def _written_schema(fragment: ds.Fragment) -> pa.Schema:
    """Give a file's schema as it was before Parquet, which lacks some types, put near ones in their place."""
    schema = fragment.physical_schema
    refuse_duplicate_names(schema.names)
    stored = (fragment.metadata.metadata or {}) if isinstance(fragment, ds.ParquetFileFragment) else {}
    if b"ARROW:schema" in stored:
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored[b"ARROW:schema"])))
        if written.names == schema.names:
            fields = [_restored(found, original) for found, original in zip(schema, written, strict=True)]
            schema = pa.schema(fields, schema.metadata)
    unnamed_index = [name for name in schema.names if re.fullmatch(r"__index_level_\d+__", name)]
    if unnamed_index:  # pandas' row labels are no part of the records
        metadata = {key: value for key, value in (schema.metadata or {}).items() if key != b"pandas"}
        schema = pa.schema([field for field in schema if field.name not in unnamed_index], metadata)
    return schema


def _restored(found: pa.Field, original: pa.Field) -> pa.Field:
    try:
        pa.nulls(1, found.type).cast(original.type)
    except pa.ArrowException:
        return found
    return found if found.type == original.type else original


def _dataset(files: list[Path], kind: str, folder: Path | None = None) -> ds.Dataset:
    paths = [str(file.absolute()) for file in files]
    schemas = [_written_schema(fragment) for fragment in ds.dataset(paths, pa.schema([]), kind).get_fragments()]
    if folder is None:
        return ds.dataset(paths, schemas[0], kind)
    for file, schema in zip(files, schemas, strict=True):
        if differing := set(schema.names) ^ set(schemas[0].names):
            raise NestcodecError(
                f"Only one of {files[0]} and {file} has the column {min(differing)!r}. "
                "The files in a folder must be parts of one table."
            )
    schema = schemas[0]
    if any(other != schema for other in schemas):
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    keys = _partition_keys([file.relative_to(folder) for file in files], schema)
    schema = pa.schema([*schema, *(key for key in keys if key.name not in schema.names)], schema.metadata)
    partitioning = ds.partitioning(keys, flavor="hive")
    return ds.dataset(paths, schema, kind, partitioning=partitioning, partition_base_dir=str(folder.absolute()))


def _partition_keys(files: list[Path], schema: pa.Schema) -> pa.Schema:
    """Type the key=value folders. Arrow's own inference would drop leading zeros."""
    whole: dict[str, bool] = {}
    for key, _, value in (part.partition("=") for file in files for part in file.parent.parts if "=" in part):
        number = re.fullmatch(r"0|-?[1-9][0-9]{0,17}|__HIVE_DEFAULT_PARTITION__", value) is not None
        whole[key] = whole.get(key, True) and number
    return pa.schema(
        schema.field(key) if key in schema.names else (key, pa.int64() if number else pa.string())
        for key, number in whole.items()
    )
