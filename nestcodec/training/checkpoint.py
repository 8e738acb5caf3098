"""The state of an unfinished fit, in one file that is replaced whole."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from nestcodec.errors import NestcodecError
from nestcodec.files import replacing
from nestcodec.nn.types import Tree

_MARK = "nestcodec checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    path: Path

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
        except (safetensors.SafetensorError, OSError, KeyError):
            raise self._refusal("is damaged, or is some other file") from None

    def save(self, arrays: Tree, notes: dict[str, Any]) -> None:
        tensors = {str(number): np.array(leaf, order="C") for number, leaf in enumerate(jax.tree.leaves(arrays))}
        with replacing(self.path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(tensors, {_MARK: json.dumps(notes)}))

    def restore(self, like: Tree, fingerprint: str) -> tuple[Tree, dict[str, Any]] | None:
        if (notes := self.notes()) is None:
            return None
        if notes["fingerprint"] != fingerprint:
            raise self._refusal("is from a fit with other data, settings or seed")
        tensors = safetensors.numpy.load_file(self.path)
        leaves = [tensors[str(number)] for number in range(len(tensors))]
        return jax.tree.unflatten(jax.tree.structure(like), leaves), notes
