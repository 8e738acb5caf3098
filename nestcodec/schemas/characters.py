"""Strings and bytes as flat arrays of code points."""

from collections.abc import Callable
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import offsets_of, positions

_MOVES = 24
_RUNS = (ord("0"), 10), (ord("A"), 26), (ord("a"), 26)


def to_points(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Give the length of each string, zero for a null, and all the code points; for binary, the bytes."""
    is_string = pa.types.is_large_string(array.type)
    array = array.fill_null(pa.scalar("", array.type))
    offsets = np.frombuffer(array.buffers()[1] or bytes(8), np.int64)[array.offset : array.offset + len(array) + 1]
    data = memoryview(array.buffers()[2] or b"")[offsets[0] : offsets[-1]]
    if not is_string:
        return np.diff(offsets), np.frombuffer(data, np.uint8).astype(np.uint32)
    return pc.utf8_length(array).to_numpy(), np.frombuffer(str(data, "utf-8").encode("utf-32-le"), np.uint32)


def from_points(lengths: np.ndarray, points: np.ndarray, kind: pa.DataType) -> pa.Array:
    offsets = np.append([0], np.cumsum(lengths)).astype(np.int64)
    if pa.types.is_large_string(kind):
        data = points.astype("<u4").tobytes().decode("utf-32-le").encode("utf-8")
        offsets = np.append([0], np.cumsum(np.searchsorted([0, 0x80, 0x800, 0x10000], points, side="right")))[offsets]
    else:
        data = points.astype(np.uint8).tobytes()
    return pa.Array.from_buffers(kind, len(lengths), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def hashed(array: pa.Array) -> np.ndarray:
    """Give a number for each string that is the same in every process."""
    lengths, points = to_points(array)
    terms = points.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) ** (positions(lengths) + 1).astype(np.uint64)
    sums = np.cumsum(np.append(np.uint64(0), terms))[offsets_of(lengths)]
    return (np.diff(sums) >> np.uint64(17)).astype(np.int64)


def unlike(texts: pa.Array, is_taken: Callable[[pa.Array], np.ndarray]) -> pa.Array:
    """Change each text that is taken until it is not: by moving a digit or letter on, or at last by adding one."""
    for attempt in count():
        if not (rows := is_taken(texts)).any():
            break
        lengths, points = to_points(texts.filter(rows))
        ends = np.cumsum(lengths)
        if attempt < _MOVES:
            places, points = (ends - 1 - attempt % np.maximum(lengths, 1))[lengths > 0], points.copy()
            for first, size in _RUNS:
                own = places[(points[places] >= first) & (points[places] < first + size)]
                points[own] = first + (points[own] - first + 1) % size
        else:
            lengths, points = lengths + 1, np.insert(points, ends, ord("0"))
        texts = pc.replace_with_mask(texts, pa.array(rows), from_points(lengths, points, texts.type))
    return texts
