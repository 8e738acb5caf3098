"""Adam on one flat vector, with each node's first layer turned into the eigenbasis of its gradients.

Parents are often nearly collinear (a length, a width and a weight), and a child may hang on their small differences.
Adam crawls along such valleys; in the turned basis it does not. This is one side of SOAP (Vyas et al. 2024).
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from nestcodec.codecs.protocol import Params
from nestcodec.codecs.values import Array
from nestcodec.compiling import jit
from nestcodec.network import is_fixed

_ADAM = optax.scale_by_adam(b1=0.9, b2=0.99)
_ROUNDING = 0.01  # the size of weight below which the prior is rounded off
_MOST_TURNED_INPUTS = 384
_AVERAGING = 15  # the average spans about this part of the steps so far: a fifteenth
_OBSERVED_EVERY = 4
_TURNED_EVERY = 128


def _sparsity(records: float) -> float:
    """Give the nats that each unit of weight costs over the whole data: a Laplace prior.

    Unlike weight decay it barely touches a sharp relation. Small data pays more, which keeps it from being copied.
    """
    return float(np.clip(1.5 * (5000 / records) ** 0.5, 1.5, 6))


class Slot(NamedTuple):
    """One parameter's place in the flat vector."""

    start: int
    shape: tuple[int, ...]
    sparse: bool
    turned: bool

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
            name = str(getattr(path[-1], "key", ""))
            turned = name == "edge_weights" and leaf.shape[-1] <= _MOST_TURNED_INPUTS
            slots.append(None if is_fixed(path) else Slot(start, leaf.shape, "weights" in name, turned))
            start += 0 if is_fixed(path) else leaf.size
        return Flattening(structure, tuple(slots))

    @property
    def free(self) -> tuple[Slot, ...]:
        return tuple(filter(None, self.slots))

    def split(self, params: Params) -> tuple[np.ndarray, list[Array]]:
        pairs = list(zip(self.slots, jax.tree.leaves(params), strict=True))
        weights = np.concatenate([np.ravel(leaf) for slot, leaf in pairs if slot], dtype=np.float32)
        return weights, [leaf for slot, leaf in pairs if not slot]

    def join(self, free: Sequence[Array], fixed: Sequence[Array]) -> Params:
        weights, tables = iter(free), iter(fixed)
        return self.structure.unflatten([next(weights if slot else tables) for slot in self.slots])


class State(NamedTuple):
    weights: Array
    average: Array  # of recent weights: what is validated and kept
    adam: optax.ScaleByAdamState
    bases: list[Array]  # [F, I, I] for each turned parameter


@lru_cache(maxsize=4)
def _compiled_update(slots: tuple[Slot, ...]) -> Any:
    turned = [slot for slot in slots if slot.turned]

    def turn(vector: Array, bases: Sequence[Array]) -> Array:
        for slot, basis in zip(turned, bases, strict=True):
            vector = jax.lax.dynamic_update_slice(vector, (slot.of(vector) @ basis).reshape(-1), (slot.start,))
        return vector

    def update(state: State, gradient: Array, prior: Array, rates: Array) -> State:
        rate, averaging = rates
        gradient += prior * jnp.clip(state.weights / _ROUNDING, -1, 1)
        direction, adam = _ADAM.update(turn(gradient, state.bases), state.adam)
        weights = optax.apply_updates(state.weights, -rate * turn(direction, [b.swapaxes(-1, -2) for b in state.bases]))
        return State(weights, optax.incremental_update(weights, state.average, averaging), adam, state.bases)

    return jit(update, donate_argnums=0)


class Optimiser:
    def __init__(self, flattening: Flattening, weights: np.ndarray, records: float) -> None:
        slots = flattening.free
        self._turned = [slot for slot in slots if slot.turned]
        self._update = _compiled_update(slots)
        strengths = np.array([slot.sparse * _sparsity(records) / records for slot in slots], np.float32)
        self._prior = jax.device_put(np.repeat(strengths, [math.prod(slot.shape) for slot in slots]))
        self.covariances = [np.zeros((*s.shape[:-2], s.shape[-1], s.shape[-1]), np.float32) for s in self._turned]
        bases = [np.eye(len(c.T), dtype=np.float32) + c for c in self.covariances]
        adam = optax.ScaleByAdamState(np.int32(0), np.zeros_like(weights), np.zeros_like(weights))
        self.state = jax.device_put(State(weights, weights.copy(), adam, bases))

    def step(self, number: int, gradient: Array, rate: float) -> None:
        averaging = min(1.0, _AVERAGING / number)
        self.state = self._update(self.state, gradient, self._prior, np.array([rate, averaging], np.float32))
        if self._turned and (number % _OBSERVED_EVERY == 0 or number < 2 * _OBSERVED_EVERY):
            for slot, covariance in zip(self._turned, self.covariances, strict=True):
                block = slot.of(np.asarray(gradient))
                covariance *= 0.93
                covariance += block.swapaxes(-1, -2) @ block
        # Often at first, while the gradients change fast.
        if self._turned and (number % _TURNED_EVERY == 0 or number in (8, 24, 64)):
            self._turn()

    def _turn(self) -> None:
        if not all(np.isfinite(covariance).all() for covariance in self.covariances):
            return  # the next validation reports the divergence
        adam, bases = self.state.adam, [np.linalg.eigh(covariance)[1] for covariance in self.covariances]
        mean, square = np.array(adam.mu), np.array(adam.nu)
        for slot, old, new in zip(self._turned, self.state.bases, bases, strict=True):
            change = np.asarray(old).swapaxes(-1, -2) @ new
            slot.of(mean)[:], slot.of(square)[:] = slot.of(mean) @ change, slot.of(square) @ change**2
        self.state = jax.device_put(self.state._replace(adam=adam._replace(mu=mean, nu=square), bases=bases))
