"""Tables and graphs in files."""

import os
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from nestcodec.files.atomic import PathLike, refuse_overwriting_inputs, replacing

__all__ = ["as_dataset", "as_table", "read", "refuse_overwriting_inputs", "replacing", "write"]


def read(path: PathLike) -> pa.Table:
    return pq.read_table(path)


def write(data: pa.Table, path: PathLike) -> None:
    with replacing(path) as temporary:
        pq.write_table(data, temporary)


def as_table(data: Any) -> pa.Table:
    if isinstance(data, str | os.PathLike):
        return read(data)
    if isinstance(data, ds.Dataset):
        return data.to_table()
    return pa.Table.from_pylist(data) if isinstance(data, list) else pa.table(data)


def as_dataset(data: Any) -> ds.Dataset:
    return data if isinstance(data, ds.Dataset) else ds.dataset(as_table(data))
