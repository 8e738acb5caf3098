"""Small Arrow helpers that treat all variants of a type alike."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.errors import NestcodecError

TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_A_DAY = 86_400


def stored(kind: pa.DataType) -> pa.DataType:
    """Look through extension types and run-end encoding."""
    if isinstance(kind, pa.BaseExtensionType):
        return stored(kind.storage_type)
    return stored(kind.value_type) if pa.types.is_run_end_encoded(kind) else kind


def decoded_type(kind: pa.DataType) -> pa.DataType:
    """Look through dictionaries too."""
    kind = stored(kind)
    return decoded_type(kind.value_type) if pa.types.is_dictionary(kind) else kind


def decoded(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Give one array of the `decoded_type`."""
    if isinstance(array, pa.ChunkedArray):
        return pa.concat_arrays([decoded(chunk) for chunk in array.chunks or [pa.nulls(0, array.type)]])
    if isinstance(array, pa.ExtensionArray):
        return decoded(array.storage)
    if isinstance(array, pa.RunEndEncodedArray):
        return decoded(pc.run_end_decode(array))
    return decoded(array.dictionary_decode()) if isinstance(array, pa.DictionaryArray) else array


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_quantity(kind: pa.DataType) -> bool:
    """Say whether values lie on a line: numbers, dates, times and durations."""
    return is_number(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def ticks_a_day(kind: pa.DataType) -> int:
    """Give how many units of a date, time or duration make a day."""
    return 1 if pa.types.is_date32(kind) else SECONDS_A_DAY * TICKS_A_SECOND[getattr(kind, "unit", "ms")]


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def is_text(kind: pa.DataType) -> bool:
    return is_string(kind) or is_bytes(kind)


def is_list(kind: pa.DataType) -> bool:
    """Say whether values are lists of any variant. A map counts as a list of keys and values."""
    return pa.types.is_map(kind) or isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def list_parts(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Give each list's length, zero for a null, and the items of all lists end to end."""
    if pa.types.is_map(lists.type):
        # `view` and `cast` give a null-typed child the wrong length, and refuse a null fixed-size list.
        kind, buffers = pa.list_(lists.type.field(0)), lists.buffers()[:2]
        lists = pa.Array.from_buffers(kind, len(lists), buffers, offset=lists.offset, children=[lists.values])
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64), lists.flatten()


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Give the numbers in each range from `starts` to `starts + lengths`, one range after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def valid_rows(array: pa.Array) -> np.ndarray:
    return array.is_valid().to_numpy(zero_copy_only=False)


def make_lists(lengths: np.ndarray, items: pa.Array, nulls: pa.Array | None = None) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets_of(lengths), items, mask=nulls)


def make_struct(kind: pa.DataType, columns: list[pa.Array], rows: int, nulls: pa.Array | None = None) -> pa.Array:
    if not columns:
        return pa.repeat(pa.scalar({}, kind), rows).take(pa.array(np.arange(rows), mask=nulls and np.asarray(nulls)))
    return pa.StructArray.from_arrays(columns, fields=list(kind), mask=nulls)


def values_at(array: pa.Array, path: tuple[str, ...]) -> pa.Array:
    """Give all the values of a field, at any depth."""
    if is_list(array.type):
        return values_at(array.flatten(), path)
    return values_at(pc.struct_field(array, [array.type.get_field_index(path[0])]), path[1:]) if path else array


def mapped_at(array: pa.Array, path: tuple[str, ...], function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Replace all the values of a field, at any depth of a plain array, by a function of them."""
    if is_list(array.type):
        lengths, items = list_parts(array)
        return make_lists(lengths, mapped_at(items, path, function), array.is_null())
    if not path:
        return function(array)
    columns = dict(zip(array.type.names, array.flatten(), strict=True))
    columns[path[0]] = mapped_at(columns[path[0]], path[1:], function)
    return pa.StructArray.from_arrays(list(columns.values()), list(columns), mask=array.is_null())


def beside(array: pa.Array, path: tuple[str, ...], other: tuple[str, ...], found: pa.Array = None) -> pa.Array:
    """Give, for each value of the field at `path`, that of an `other` field of its own row or of one around it."""
    if is_list(array.type):
        lengths, items = list_parts(array)
        return beside(
            items, path, other, None if found is None else found.take(np.repeat(np.arange(len(lengths)), lengths))
        )
    if not path:
        return found
    if found is None and path[0] != other[0]:
        found = pc.struct_field(array, list(other))
    return beside(pc.struct_field(array, [path[0]]), path[1:], other[1:], found)


def positions(lengths: np.ndarray) -> np.ndarray:
    """Give each item's place in its list."""
    return spans(np.zeros(len(lengths), np.int64), lengths)


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    """Mark the texts that match a regular expression in full, in any letter case."""
    return pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True)


def any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(matches(texts, pattern)).as_py())


def all_match(texts: pa.Array, pattern: str) -> bool:
    """Say whether there are texts and all match. A look at the first spares most columns the full scan."""
    return all(pc.all(matches(part, pattern)).as_py() for part in (texts.drop_null()[:1], texts))


def joined(*parts: pa.Array | str) -> pa.Array:
    """Concatenate texts element by element; a null in any part gives a null."""
    kind = next(part.type for part in parts if not isinstance(part, str))
    return pc.binary_join_element_wise(*(pa.scalar(p, kind) if isinstance(p, str) else p for p in (*parts, "")))


def refuse_duplicate_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise NestcodecError(f"{count} columns are named {name!r}. Give each column a name of its own.")


def refuse_missing_columns(needed: Iterable[str], found: Iterable[str]) -> None:
    known = set(found)
    if missing := [name for name in needed if name not in known]:
        raise NestcodecError(f"The records lack {', '.join(map(repr, missing))}. Give every field of the model.")
