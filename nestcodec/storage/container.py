"""One safetensors file that holds a JSON document, the arrays that it refers to, weights, and a digest of them all."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy

from nestcodec.schemas.bindings.saving import Json

Weights = dict[str, np.ndarray]
# The header's only key, since safetensors writes several in an order that changes from run to run.
VERSION_KEY = "nestcodec"


class Document(NamedTuple):
    description: Json
    weights: Weights


def _bytes(content: Any) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def _digest(tensors: Mapping[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.tobytes())
    return _bytes(digest.digest())


def _stream(array: pa.Array) -> np.ndarray:
    """Serialise a copy, so that no bytes of other values come along in the buffers."""
    batch, sink = pa.record_batch([array.take(np.arange(len(array)))], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return _bytes(sink.getvalue())


def pack(document: Document, version: int) -> bytes:
    tables: dict[str, np.ndarray] = {}

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"tables/{len(tables)}"
        if isinstance(value, pa.Schema):
            tables[name] = _bytes(value.serialize())
            return {"$schema": name}
        if isinstance(value, pa.Array):
            tables[name] = _stream(value)
            return {"$column": name}
        tables[name] = value
        return {"$array": name}

    description = json.dumps(document.description, default=refer, ensure_ascii=False, separators=(",", ":"))
    tensors = {"description": _bytes(description.encode()), **tables}
    tensors |= {f"weights{name}": weights for name, weights in document.weights.items()}
    # safetensors silently corrupts arrays that are not contiguous.
    tensors = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    return safetensors.numpy.save(tensors | {"sha256": _digest(tensors)}, {VERSION_KEY: str(version)})


def unpack(tensors: dict[str, np.ndarray]) -> Document:
    """Undo `pack`. A damaged file raises a `ValueError` or a `LookupError`."""
    if not np.array_equal(tensors.pop("sha256"), _digest(tensors)):
        raise ValueError("the digest does not match")

    def resolve(value: dict[str, Any]) -> Any:
        match value:
            case {"$array": name}:
                return tensors[name]
            case {"$schema": name}:
                return pa.ipc.read_schema(pa.py_buffer(tensors[name]))
            case {"$column": name}:
                batch = pa.ipc.open_stream(pa.py_buffer(tensors[name])).read_next_batch()
                batch.validate(full=True)
                return batch.column(0)
        return value

    weights = {name.removeprefix("weights"): tensor for name, tensor in tensors.items() if name.startswith("weights")}
    return Document(json.loads(tensors["description"].tobytes(), object_hook=resolve), weights)
