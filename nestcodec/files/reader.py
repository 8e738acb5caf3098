"""Tables from files and folders."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.common.read_options import ReadOptions
from nestcodec.errors import NestcodecError
from nestcodec.files.atomic import PathLike
from nestcodec.files.columnar import columnar_format, open_columnar
from nestcodec.files.delimited import read_delimited
from nestcodec.files.documents import read_documents
from nestcodec.files.folders import partition_values, table_files
from nestcodec.files.formats import format_of, read_text, reading
from nestcodec.files.variants import widened


def read(path: PathLike, **options: Any) -> pa.Table:
    """Read a Parquet, Arrow IPC, CSV, TSV, JSON or JSON Lines file, or a folder of Parquet or IPC files.

    The suffix gives the format and any compression. `options` are the fields of `ReadOptions`.
    """
    with reading(path) as source:
        data = _open(source, ReadOptions.from_keywords(options))
        return data if isinstance(data, pa.Table) else widened(data.to_table())


def scan(path: PathLike, **options: Any) -> ds.Dataset:
    """Open what `read` reads as a dataset. Parquet and Arrow IPC files stay on disk until they are scanned."""
    with reading(path) as source:
        data = _open(source, ReadOptions.from_keywords(options))
        return ds.dataset(data) if isinstance(data, pa.Table) else data


def _open(source: Path, options: ReadOptions) -> pa.Table | ds.Dataset:
    if source.is_dir():
        files = table_files(source.absolute())
        return open_columnar(files, partition_values(files, source.absolute()))
    if columnar_format(source):
        return open_columnar([source], {})
    kind = format_of(source)
    if kind in ("csv", "tsv"):
        return read_delimited(read_text(source, options.encoding), "\t" if kind == "tsv" else ",", options)
    if kind in ("json", "jsonl"):
        return read_documents(read_text(source, options.encoding), kind == "jsonl", options)
    name = "a Parquet" if kind == "parquet" else "an Arrow"
    raise NestcodecError(f"This is not {name} file, or it is empty. Give it the suffix of its format.")
