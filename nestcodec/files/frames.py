"""Whatever users hold their records in, as Arrow."""

import os
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.arrays import refuse_duplicate_names
from nestcodec.errors import NestcodecError
from nestcodec.files.datasets import ARROW_DATASETS, Scanned, from_scanner, prepared
from nestcodec.files.objects import Builder
from nestcodec.files.reader import read, scan
from nestcodec.files.scalars import from_scalars
from nestcodec.files.variants import widened


def as_dataset(data: Any) -> ds.Dataset | Scanned:
    """Like `as_table`, but datasets, scanners and Parquet or IPC files are not loaded."""
    if isinstance(data, str | os.PathLike):
        data = scan(data)
    if isinstance(data, ARROW_DATASETS):
        refuse_duplicate_names(data.schema.names)
        return prepared(data)
    if type(data) is ds.Scanner:
        refuse_duplicate_names(data.projected_schema.names)
        return from_scanner(data)
    return data if isinstance(data, Scanned) else ds.dataset(as_table(data))


def as_table(data: Any) -> pa.Table:
    """Convert a path, Arrow data, a pandas or polars frame, a list of dicts or a dict of columns.

    >>> as_table([{"a": 1}, {"b": "x"}]).to_pydict()
    {'a': [1, None], 'b': [None, 'x']}
    """
    table = _convert(data)
    refuse_duplicate_names(table.column_names)
    return widened(table)


def _loaded(library: str, name: str) -> Any:
    """Give a library's class without importing it: if the caller has not, nothing is an instance."""
    return getattr(sys.modules.get(library), name, ())


def _convert(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read(data)
    if isinstance(data, ARROW_DATASETS):
        return as_dataset(data).to_table()
    if isinstance(data, ds.Dataset | ds.Scanner | Scanned):
        return data.to_table()
    if isinstance(data, _loaded("pandas", "DataFrame")):
        return _from_pandas(data)
    if isinstance(data, _loaded("polars", "LazyFrame")):
        return data.collect().to_arrow()
    if isinstance(data, _loaded("polars", "DataFrame")):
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
        return _from_columns(_PythonBuilder(nan_is_null=False).columns(rows).items())
    raise NestcodecError(
        f"Cannot take records from this {type(data).__name__}. Pass a path, an Arrow table or dataset, "
        "a pandas or polars DataFrame, a list of dicts or a dict of columns."
    )


def _from_pandas(frame: Any) -> pa.Table:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    index = [(name, frame.index.get_level_values(name)) for name in levels]
    columns = [(name, _convertible(values)) for name, values in (*index, *frame.items())]
    table = _from_columns(columns)
    # pandas' note of the nullable types, so that `to_pandas` on a sample gives them back.
    named = zip(table.column_names, columns, strict=True)
    empty = {name: values.array[:0] for name, (_, values) in named if hasattr(values.dtype, "__from_arrow__")}
    noted = pa.Schema.from_pandas(sys.modules["pandas"].DataFrame(empty), preserve_index=False)
    return table.replace_schema_metadata(noted.metadata if empty else None)


def _convertible(values: Any) -> Any:
    """Give a pandas column as a Series of a type that means the same in Arrow, and in any file written from it."""
    pd = sys.modules["pandas"]
    series = pd.Series(values, dtype=values.dtype, copy=False)
    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if isinstance(series.dtype, pd.PeriodDtype):
        if series.dtype == pd.PeriodDtype("D"):
            return series.dt.start_time.dt.date
        if isinstance(series.dtype.freq, pd.offsets.Tick):  # hours and less
            return series.dt.start_time
    if isinstance(series.dtype, pd.IntervalDtype | pd.PeriodDtype):
        series = series.astype("category").cat.as_ordered()
    if isinstance(getattr(series.dtype, "categories", None), pd.IntervalIndex | pd.PeriodIndex):
        return series.cat.rename_categories(str).cat.as_ordered()
    return series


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
    if isinstance(values, _loaded("polars", "Series")):
        return values.to_arrow()
    is_pandas = isinstance(
        values,
        (_loaded("pandas", "Series"), _loaded("pandas", "Index"), _loaded("pandas.api.extensions", "ExtensionArray")),
    )
    if is_pandas:
        values = _convertible(values)
        if values.dtype.name == "category":
            codes, labels = values.array.codes, pa.chunked_array([_column(name, values.array.categories)])
            return pa.DictionaryArray.from_arrays(codes, labels.combine_chunks(), codes < 0, values.array.ordered)
    if not (is_pandas or isinstance(values, np.ndarray)) or values.dtype == object or values.ndim > 1:
        return _PythonBuilder(nan_is_null=is_pandas).column(list(values), name)
    try:
        return pa.array(values, from_pandas=is_pandas)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise NestcodecError(
            f"Column {name!r} holds {values.dtype}, which fits no Arrow type ({error}). Convert it, or leave it out."
        ) from error


class _PythonBuilder(Builder):
    """Also takes what Python has and JSON lacks: other containers, and pandas' own values."""

    def __init__(self, nan_is_null: bool) -> None:
        super().__init__(partial(from_scalars, nan_is_null=nan_is_null))
        self.nan_is_null = nan_is_null

    def _array(self, values: list[Any], path: str, owners: np.ndarray) -> pa.Array:
        kinds = set(map(type, values)) - {type(None)}
        if kinds == {np.ndarray} and _are_alike_vectors(values):
            return pa.array(values, from_pandas=self.nan_is_null)
        if plain := {kind: convert for kind in kinds if (convert := _plain_form(kind))}:
            values = [plain[type(value)](value) if type(value) in plain else value for value in values]
        if kinds & {_loaded("pandas", "Interval"), _loaded("pandas", "Period")}:
            inferred = sys.modules["pandas"].Series(values)
            if inferred.dtype != object:
                return _column(path, inferred)
        return super()._array(values, path, owners)


def _are_alike_vectors(values: list[Any]) -> bool:
    forms = {(value.dtype, value.ndim) for value in values if value is not None}
    return len(forms) == 1 and all(dtype.kind in "biuf" and axes == 1 for dtype, axes in forms)


def _plain_form(kind: type) -> Any:
    """Give what turns a value of this type into a dict, a list or None, if it stands for one."""
    if (pd := sys.modules.get("pandas")) and kind in (type(pd.NA), type(pd.NaT)):
        return lambda _: None
    if issubclass(kind, np.ndarray):
        return lambda array: list(array) if array.ndim else array[()]
    if issubclass(kind, tuple | set | frozenset):
        return list
    return dict if issubclass(kind, Mapping) and not issubclass(kind, dict) else None
