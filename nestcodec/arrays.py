"""Small Arrow helpers that treat all variants of a type alike."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.errors import NestcodecError


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Give the type of the values behind a dictionary, run-end encoding or extension."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    return plain_type(kind.value_type) if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType) else kind


def plain(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Give one array of the `plain_type`."""
    if isinstance(array, pa.ChunkedArray):
        return pa.concat_arrays([plain(chunk) for chunk in array.chunks or [pa.nulls(0, array.type)]])
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.RunEndEncodedArray):
        return plain(pc.run_end_decode(array))
    return plain(array.dictionary_decode()) if isinstance(array, pa.DictionaryArray) else array


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def is_list(kind: pa.DataType) -> bool:
    """Say whether values are lists of any variant. A map counts as a list of keys and values."""
    return pa.types.is_map(kind) or isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def list_parts(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Give each list's length, zero for a null, and the items of all lists end to end."""
    if pa.types.is_map(lists.type):
        lists = lists.view(pa.list_(lists.type.field(0)))
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64), lists.flatten()


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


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
