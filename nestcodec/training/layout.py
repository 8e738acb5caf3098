"""The trainable parameters as one flat vector, on which an update is a few kernels however many fields there are."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.protocol import Params
from nestcodec.nn.types import Array
from nestcodec.runtime.compiled import is_fixed


class Segment(NamedTuple):
    """One parameter's place in the flat vector."""

    name: str
    start: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(self, vector: Array) -> Array:
        return vector[self.start : self.start + self.size].reshape(self.shape)


class ParameterLayout(NamedTuple):
    """Converts between three forms of the parameters.

    `params` is a model's whole tree. `trainable` is that tree with None in place of each fixed table. `weights` is the
    vector of its leaves.
    """

    structure: Any
    leaves: tuple[Segment | None, ...]  # None for a fixed table

    @staticmethod
    def of(params: Params) -> ParameterLayout:
        paths, structure = jax.tree.flatten_with_path(params)
        leaves: list[Segment | None] = []
        start = 0
        for path, leaf in paths:
            if is_fixed(path):
                leaves.append(None)
            else:
                name = str(getattr(path[-1], "key", "")) if path else ""
                leaves.append(Segment(name, start, leaf.shape))
                start += leaf.size
        return ParameterLayout(structure, tuple(leaves))

    @property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(filter(None, self.leaves))

    def weights(self, params: Params) -> np.ndarray:
        pairs = zip(self.leaves, jax.tree.leaves(params), strict=True)
        return np.concatenate([np.ravel(leaf) for segment, leaf in pairs if segment], dtype=np.float32)

    def fixed_tables(self, params: Params) -> list[Array]:
        return [leaf for segment, leaf in zip(self.leaves, jax.tree.leaves(params), strict=True) if not segment]

    def per_weight(self, number: Callable[[Segment], float]) -> np.ndarray:
        """Give a vector in which each weight has its parameter's number."""
        numbers = np.array([number(segment) for segment in self.segments], np.float32)
        return np.repeat(numbers, [segment.size for segment in self.segments])

    def unflatten(self, weights: Array) -> Params:
        """Give the trainable tree."""
        return self.structure.unflatten([segment.view(weights) if segment else None for segment in self.leaves])

    def merge(self, trainable: Params, fixed_tables: Sequence[Array]) -> Params:
        """Give the whole tree."""
        arrays, tables = iter(jax.tree.leaves(trainable)), iter(fixed_tables)
        return self.structure.unflatten([next(arrays if segment else tables) for segment in self.leaves])


def flatten(trainable: Params) -> Array:
    """Undo `ParameterLayout.unflatten`, on the device."""
    return jnp.concatenate([leaf.reshape(-1) for leaf in jax.tree.leaves(trainable)])
