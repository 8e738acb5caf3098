"""From a plain struct array of records to `Rows`."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import SECONDS_A_DAY, is_list, is_quantity, list_parts, positions, ticks_a_day, valid_rows
from nestcodec.expressions import field
from nestcodec.rules.rows import Field, Rows
from nestcodec.schemas.grid import raw
from nestcodec.schemas.paths import Route, Span, names


class _Column(NamedTuple):
    rows: Rows
    name: str
    array: pa.Array


def name_of(route: Route) -> str:
    """Spell a field or a list as `Rows` does. Only the items of a list of bare values keep their brackets."""
    last_name = max(at for at, step in enumerate(route) if isinstance(step, str))
    return str(field(*names(route))) + "[]" * (len(route) - 1 - last_name)


def seconds_a_tick(kind: pa.DataType) -> float:
    """Give what turns a raw value into the number that rules see."""
    return SECONDS_A_DAY / ticks_a_day(kind) if pa.types.is_temporal(kind) else 1.0


@np.errstate(invalid="ignore")  # Arithmetic warns at a signalling NaN.
def as_numbers(quantities: pa.Array) -> np.ndarray:
    numbers = raw(quantities) * seconds_a_tick(quantities.type)
    return np.where(valid_rows(quantities) & np.isfinite(numbers), numbers, np.nan)


def read_rows(
    records: pa.Array, wanted: Callable[[str], bool] = lambda name: True, labels: Collection[str] = ()
) -> Rows:
    """Give every list and null, and the `wanted` fields. No arithmetic is done on those named in `labels`."""
    root = Rows(np.arange(len(records)), np.zeros(len(records), int))
    columns = []
    for column in _columns(records, (), root):
        if not (pa.types.is_nested(column.array.type)) and wanted(column.name):
            columns.append(column)
        elif column.array.null_count:
            column.rows.nulls[column.name] = ~valid_rows(column.array)
    are_texts = (column for column in columns if not (is_quantity(column.array.type) or _is_flag(column.array)))
    texts = {column.name: column.array.cast(pa.large_binary()) for column in are_texts}
    root.texts = known = pa.chunked_array(list(texts.values()), pa.large_binary()).drop_null().unique().sort()
    for rows, name, array in columns:
        if name in texts or _is_flag(array):
            values = np.asarray((pc.index_in(texts[name], known) if name in texts else array).cast(pa.float64()))
        else:
            values = as_numbers(array)
        rows.fields[name] = Field(values, pa.binary() if name in labels else array.type)
    return root


def _is_flag(array: pa.Array) -> bool:
    return pa.types.is_boolean(array.type)


def _columns(array: pa.Array, route: Route, rows: Rows) -> Iterator[_Column]:
    if route and not pa.types.is_null(array.type):
        yield _Column(rows, name_of(route), array)
    if pa.types.is_struct(array.type):
        for name, column in zip(array.type.names, array.flatten(), strict=True):
            yield from _columns(column, (*route, name), rows)
    elif is_list(array.type):
        lengths, items = list_parts(array)
        rows.lists[name_of(route)] = Rows(np.repeat(np.arange(len(lengths)), lengths), positions(lengths), rows)
        yield from _columns(items, (*route, Span()), rows.lists[name_of(route)])
