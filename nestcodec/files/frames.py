"""Whatever users hold their records in, as Arrow."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.common.arrays import is_list, refuse_duplicate_names
from nestcodec.common.read_options import OTHER_KEYS
from nestcodec.errors import NestcodecError
from nestcodec.files.datasets import ARROW_DATASETS, prepared
from nestcodec.files.objects import Builder
from nestcodec.files.reader import read, scan
from nestcodec.files.scalars import from_scalars
from nestcodec.files.series import convertible
from nestcodec.files.variants import widened


def as_dataset(data: Any, like: pa.Schema | None = None) -> ds.Dataset:
    """Like `as_table`, but datasets and Parquet or IPC files are not loaded."""
    if isinstance(data, str | os.PathLike):
        data = scan(data)
    if isinstance(data, ARROW_DATASETS):
        refuse_duplicate_names(data.schema.names)
        return prepared(data)
    return ds.dataset(as_table(data, like))


def as_table(data: Any, like: pa.Schema | None = None) -> pa.Table:
    """Convert a path, Arrow data, a pandas or polars frame, a list of dicts or a dict of columns.

    Python dicts become maps or structs as they are in the schema `like`, or else as their keys suggest.

    >>> as_table([{"a": 1}, {"b": "x"}]).to_pydict()
    {'a': [1, None], 'b': [None, 'x']}
    """
    table = _convert(data, like)
    refuse_duplicate_names(table.column_names)
    return widened(table)


def _loaded(library: str, name: str) -> Any:
    """Give a library's class without importing it: if the caller has not, nothing is an instance."""
    return getattr(sys.modules.get(library), name, ())


def _convert(data: Any, like: pa.Schema | None) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read(data)
    if isinstance(data, ARROW_DATASETS):
        return as_dataset(data).to_table()
    if isinstance(data, ds.Dataset | ds.Scanner):
        return data.to_table()
    if isinstance(data, _loaded("pandas", "DataFrame")):
        return _from_pandas(data, like)
    if isinstance(data, _loaded("polars", "LazyFrame")):
        return data.collect().to_arrow()
    if isinstance(data, _loaded("polars", "DataFrame")):
        return data.to_arrow()
    if isinstance(data, Mapping):
        return _from_columns(data.items(), like)
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        try:
            return pa.table(data)
        except pa.ArrowInvalid as error:
            raise NestcodecError(f"Expected a table, but this {type(data).__name__} is not one: {error}") from error
    rows = list(data) if isinstance(data, Iterable) else [data]
    if all(isinstance(row, Mapping) for row in rows):
        return _from_columns(_builder(like).columns(rows).items(), like)
    raise NestcodecError(
        f"Cannot take records from this {type(data).__name__}. Pass a path, an Arrow table or dataset, "
        "a pandas or polars DataFrame, a list of dicts or a dict of columns."
    )


def _builder(like: pa.Schema | None, nan_is_null: bool = False) -> Builder:
    known = dict(_objects_in(pa.struct(like), "")) if like else {}
    maps = {path for path, kind in known.items() if pa.types.is_map(kind)}
    structs = {path or "." for path, kind in known.items() if path not in maps and OTHER_KEYS not in kind.names}
    return Builder(partial(from_scalars, nan_is_null=nan_is_null), maps, structs)


def _objects_in(kind: pa.DataType, path: str) -> Iterator[tuple[str, pa.DataType]]:
    if pa.types.is_map(kind):
        yield path, kind
        yield from _objects_in(kind.item_type, f"{path}.value")
    elif pa.types.is_struct(kind):
        yield path, kind
        for field in kind:
            yield from _objects_in(field.type, f"{path}.{field.name}" if path else field.name)
    elif is_list(kind):
        yield from _objects_in(kind.value_type, path)


def _from_pandas(frame: Any, like: pa.Schema | None) -> pa.Table:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    index = [(name, frame.index.get_level_values(name)) for name in levels]
    columns = [(name, convertible(values)) for name, values in (*index, *frame.items())]
    table = _from_columns(columns, like)
    # pandas' note of the nullable types, so that `to_pandas` on a sample gives them back.
    named = zip(table.column_names, columns, strict=True)
    empty = {name: values.array[:0] for name, (_, values) in named if hasattr(values.dtype, "__from_arrow__")}
    noted = pa.Schema.from_pandas(sys.modules["pandas"].DataFrame(empty), preserve_index=False)
    return table.replace_schema_metadata(noted.metadata if empty else None)


def _from_columns(columns: Iterable[tuple[Any, Any]], like: pa.Schema | None) -> pa.Table:
    names, arrays = [], []
    for key, values in columns:
        names.append(".".join(str(part) for part in key if part != "") if isinstance(key, tuple) else str(key))
        arrays.append(_column(names[-1], values, like))
        if len(arrays[-1]) != len(arrays[0]):
            raise NestcodecError(
                f"Column {names[-1]!r} has {len(arrays[-1])} values, but {names[0]!r} has {len(arrays[0])}. "
                "Give every column one value for each record."
            )
    return pa.table(arrays, names)


def _column(name: str, values: Any, like: pa.Schema | None) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise NestcodecError(
            f"Column {name!r} is a single {type(values).__name__}, not a list of values. "
            "To pass one record, put its dict in a list."
        )
    if isinstance(values, _loaded("polars", "Series")):
        return values.to_arrow()
    is_pandas = isinstance(
        values,
        (_loaded("pandas", "Series"), _loaded("pandas", "Index"), _loaded("pandas.api.extensions", "ExtensionArray")),
    )
    if is_pandas:
        values = convertible(values)
        if values.dtype.name == "category":
            codes, labels = values.array.codes, pa.chunked_array([_column(name, values.array.categories, like)])
            return pa.DictionaryArray.from_arrays(codes, labels.combine_chunks(), codes < 0, values.array.ordered)
    if not (is_pandas or isinstance(values, np.ndarray)) or values.dtype == object or values.ndim > 1:
        return _builder(like, nan_is_null=is_pandas).column(list(values), name)
    try:
        return pa.array(values, from_pandas=is_pandas)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise NestcodecError(
            f"Column {name!r} holds {values.dtype}, which fits no Arrow type ({error}). Convert it, or leave it out."
        ) from error
