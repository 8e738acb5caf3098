"""The state of an unfinished fit, in one file that is replaced whole."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from nestcodec.errors import NestcodecError
from nestcodec.files import replacing
from nestcodec.files.atomic import PathLike, check_destination
from nestcodec.nn.types import Array, Tree

_MARK = "nestcodec checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    @staticmethod
    def at(where: PathLike) -> Checkpoint:
        """Each process has read its own records up to its own place, so each keeps its own file."""
        path = Path(os.path.expanduser(where))
        path = path.with_name(f"{path.name}.{jax.process_index()}") if jax.process_count() > 1 else path
        check_destination(path)
        return Checkpoint(path)

    def _refusal(self, cause: str) -> NestcodecError:
        return NestcodecError(
            f"The checkpoint {str(self.path)!r} {cause}. Delete it to start afresh, or choose another."
        )

    def notes(self) -> dict[str, Any] | None:
        """Give what was saved beside the arrays, or None if nothing has been saved."""
        if not self.path.exists():
            return None
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                return json.loads((file.metadata() or {})[_MARK])
        except safetensors.SafetensorError, OSError, KeyError:
            raise self._refusal("is damaged, or is some other file") from None

    def save(self, arrays: Tree, notes: dict[str, Any]) -> None:
        tensors = {str(number): _to_bytes(leaf) for number, leaf in enumerate(jax.tree.leaves(arrays))}
        with replacing(self.path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(tensors, {_MARK: json.dumps(notes)}))

    def restore(self, like: Tree, fingerprint: str) -> tuple[Tree, dict[str, Any]] | None:
        if (notes := self.notes()) is None:
            return None
        if notes["fingerprint"] != fingerprint:
            raise self._refusal("is from a fit with other data, settings or seed")
        tensors = safetensors.numpy.load_file(self.path)
        leaves = [_from_bytes(tensors[str(number)], leaf) for number, leaf in enumerate(jax.tree.leaves(like))]
        return jax.tree.unflatten(jax.tree.structure(like), leaves), notes


def _is_key(array: Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _to_bytes(array: Array) -> np.ndarray:
    """An optimiser's state may hold what the file has no type for, such as random keys."""
    return np.frombuffer(np.asarray(jax.random.key_data(array) if _is_key(array) else array).tobytes(), np.uint8)


def _from_bytes(raw: np.ndarray, like: Array) -> Array:
    if _is_key(like):
        data = _from_bytes(raw, jax.random.key_data(like))
        return jax.random.wrap_key_data(jax.numpy.asarray(data), impl=jax.random.key_impl(like))
    return np.frombuffer(raw.tobytes(), like.dtype).reshape(like.shape)
