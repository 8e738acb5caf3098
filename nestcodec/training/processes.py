"""Sums and gathers over the processes of `jax.distributed`. With one process they do nothing."""

from functools import cache
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from nestcodec.nn.types import Array


@cache
def _adder() -> tuple[NamedSharding, Any]:
    leaders = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    mesh = jax.sharding.Mesh(np.array(leaders), ("process",))
    add = jax.jit(lambda parts: parts.sum(axis=0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("process")), add


def summed(vector: Array) -> Array:
    if jax.process_count() == 1:
        return vector
    sharding, add = _adder()
    parts = jax.make_array_from_process_local_data(sharding, np.asarray(vector, np.float32)[None])
    return np.asarray(add(parts).addressable_data(0))


def total(number: float) -> float:
    return float(summed(np.array([number]))[0])


def mean(number: float) -> float:
    return total(number) / jax.process_count()


def gathered(array: pa.Array) -> pa.Array:
    """Give every process's array, joined in the order of the processes."""
    if jax.process_count() == 1:
        return array
    batch = pa.record_batch([array], [""])
    own = np.frombuffer(batch.serialize(), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(own)))
    rows = multihost_utils.process_allgather(np.pad(own, (0, sizes.max() - len(own))))
    parts = [
        pa.ipc.read_record_batch(pa.py_buffer(row[:size].copy()), batch.schema)
        for row, size in zip(rows, sizes, strict=True)
    ]
    return pa.concat_arrays([part.column(0) for part in parts])


def agreed(number: int) -> int:
    """Give the first process's number."""
    return int(gathered(pa.array([str(number)]))[0].as_py())
