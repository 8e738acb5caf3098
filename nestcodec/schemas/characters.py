"""Strings and bytes as flat arrays of code points."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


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
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int64)
    if pa.types.is_large_string(kind):
        data = points.astype("<u4").tobytes().decode("utf-32-le").encode("utf-8")
        offsets = np.append(0, np.cumsum(np.searchsorted([0, 0x80, 0x800, 0x10000], points, side="right")))[offsets]
    else:
        data = points.astype(np.uint8).tobytes()
    return pa.Array.from_buffers(kind, len(lengths), [None, pa.py_buffer(offsets), pa.py_buffer(data)])
