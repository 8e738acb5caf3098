"""Whatever users hold their records in, as Arrow."""

import itertools
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.arrays import refuse_duplicate_names
from nestcodec.errors import NestcodecError
from nestcodec.files.reader import read, scan


def as_dataset(data: Any) -> ds.Dataset:
    """Like `as_table`, but datasets and Parquet or IPC files are not loaded."""
    if isinstance(data, str | os.PathLike):
        return scan(data)
    if isinstance(data, ds.Dataset):
        refuse_duplicate_names(data.schema.names)
        return data
    return ds.dataset(as_table(data))


def as_table(data: Any) -> pa.Table:
    """Convert a path, Arrow data, a pandas or polars frame, a list of dicts or a dict of columns.

    >>> as_table([{"a": 1}, {"b": "x"}]).to_pydict()
    {'a': [1, None], 'b': [None, 'x']}
    """
    table = _convert(data)
    refuse_duplicate_names(table.column_names)
    return table


def _is_instance(data: Any, library: str, name: str) -> bool:
    """Test for a library's class without importing it: if the caller has not, this is no instance."""
    return isinstance(data, getattr(sys.modules.get(library), name, ()))


def _convert(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read(data)
    if isinstance(data, ds.Dataset | ds.Scanner):
        return data.to_table()
    if _is_instance(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if _is_instance(data, "polars", "LazyFrame"):
        return data.collect().to_arrow()
    if _is_instance(data, "polars", "DataFrame"):
        return data.to_arrow()
    if isinstance(data, Mapping):
        return _from_columns(data.items())
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        try:
            return pa.table(data)
        except pa.ArrowInvalid as error:
            raise NestcodecError(f"Expected a table, but this {type(data).__name__} is not one: {error}") from error
    rows = list(data) if isinstance(data, Iterable) else [data]
    if all(isinstance(row, Mapping) for row in rows):
        keys = dict.fromkeys(itertools.chain.from_iterable(rows))
        return _from_columns((key, [row.get(key) for row in rows]) for key in keys)
    raise NestcodecError(
        f"Cannot take records from this {type(data).__name__}. Pass a path, an Arrow table or dataset, "
        "a pandas or polars DataFrame, a list of dicts or a dict of columns."
    )


def _from_pandas(frame: Any) -> pa.Table:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    index = [(name, frame.index.get_level_values(name).to_series()) for name in levels]
    columns = [*index, *frame.items()]
    table = _from_columns(columns)
    # pandas' note of the nullable types, so that `to_pandas` on a sample gives them back.
    named = zip(table.column_names, columns, strict=True)
    empty = {name: values.array[:0] for name, (_, values) in named if hasattr(values.dtype, "__from_arrow__")}
    noted = pa.Schema.from_pandas(sys.modules["pandas"].DataFrame(empty), preserve_index=False)
    return table.replace_schema_metadata(noted.metadata if empty else None)


def _from_columns(columns: Iterable[tuple[Any, Any]]) -> pa.Table:
    names, arrays = [], []
    for key, values in columns:
        names.append(".".join(str(part) for part in key if part != "") if isinstance(key, tuple) else str(key))
        arrays.append(_column(names[-1], values))
        if len(arrays[-1]) != len(arrays[0]):
            raise NestcodecError(
                f"Column {names[-1]!r} has {len(arrays[-1])} values, but {names[0]!r} has {len(arrays[0])}. "
                "Give every column one value for each record."
            )
    return pa.table(arrays, names)


def _column(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise NestcodecError(
            f"Column {name!r} is a single {type(values).__name__}, not a list of values. "
            "To pass one record, put its dict in a list."
        )
    is_pandas = _is_instance(values, "pandas", "Series")
    if is_pandas and hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    try:
        # Python's NaN is a value among floats, but elsewhere it is pandas' way to say "missing".
        try:
            return pa.array(values, from_pandas=is_pandas)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            return pa.array(values, from_pandas=True)
        except OverflowError:
            return pa.array(values, pa.uint64(), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        kinds = " and ".join(sorted({type(value).__name__ for value in values if value is not None}))
        raise NestcodecError(
            f"Column {name!r} holds {kinds} values that fit no single Arrow type ({error}). "
            "Convert them to one type, such as str."
        ) from error
