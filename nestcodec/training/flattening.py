"""The parameters that training changes, as one flat vector."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nestcodec.codecs.protocol import Params
from nestcodec.nn.types import Array
from nestcodec.runtime.compiled import is_fixed


class Slot(NamedTuple):
    """One parameter's place in the flat vector."""

    name: str
    start: int
    shape: tuple[int, ...]

    def of(self, vector: Array) -> Array:
        return vector[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


class Flattening(NamedTuple):
    """Splits parameters into a vector of weights and the fixed tables. A slot of None is a fixed table."""

    structure: Any
    slots: tuple[Slot | None, ...]

    @staticmethod
    def of(params: Params) -> "Flattening":
        paths, structure = jax.tree.flatten_with_path(params)
        slots, start = [], 0
        for path, leaf in paths:
            slots.append(None if is_fixed(path) else Slot(str(getattr(path[-1], "key", "")), start, leaf.shape))
            start += 0 if is_fixed(path) else leaf.size
        return Flattening(structure, tuple(slots))

    @property
    def free(self) -> tuple[Slot, ...]:
        return tuple(filter(None, self.slots))

    def split(self, params: Params) -> tuple[np.ndarray, list[Array]]:
        pairs = list(zip(self.slots, jax.tree.leaves(params), strict=True))
        weights = np.concatenate([np.ravel(leaf) for slot, leaf in pairs if slot], dtype=np.float32)
        return weights, [leaf for slot, leaf in pairs if not slot]

    def spread(self, number: Callable[[Slot], float]) -> np.ndarray:
        """Give a vector in which each weight has its parameter's number."""
        numbers = np.array([number(slot) for slot in self.free], np.float32)
        return np.repeat(numbers, [math.prod(slot.shape) for slot in self.free])

    def parts(self, weights: Array) -> list[Array]:
        return [slot.of(weights) for slot in self.free]

    def join(self, parts: Sequence[Array], fixed: Sequence[Array]) -> Params:
        weights, tables = iter(parts), iter(fixed)
        return self.structure.unflatten([next(weights if slot else tables) for slot in self.slots])
