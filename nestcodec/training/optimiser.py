"""Adam on one flat vector, with each node's first layer turned into the eigenbasis of its gradients.

Parents are often nearly collinear (a length, a width and a weight), and a child may hang on their small differences.
Adam crawls along such valleys; in the turned basis it does not. This is one side of SOAP (Vyas et al. 2024).
Axes: F nodes, I inputs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from nestcodec.nn.types import Array
from nestcodec.training.flattening import Flattening, Slot

_ADAM = optax.scale_by_adam(b1=0.9, b2=0.99)
_MOST_TURNED_INPUTS = 384
_INPUTS_AT_FULL_PACE = 32
_AVERAGING = 15  # the average spans about this part of the steps so far: a fifteenth
_OBSERVED_EVERY = 4
_EARLY_TURNS = (8, 24, 64)  # while the gradients change fast
_TURNED_EVERY = 128


class State(NamedTuple):
    weights: Array
    average: Array  # of recent weights: what is validated and kept
    adam: optax.ScaleByAdamState
    bases: list[Array]  # [F, I, I] for each turned parameter
    covariances: list[Array]  # [F, I, I], of its recent gradients


def _turned(flattening: Flattening) -> list[Slot]:
    return [slot for slot in flattening.free if slot.name == "edge_weights" and slot.shape[-1] <= _MOST_TURNED_INPUTS]


def pace(slot: Slot) -> float:
    """Give the part of the rate that a parameter learns at.

    Adam moves every weight equally far, so a layer's output moves more the more inputs it has. At the full rate, the
    chains of wide layers in nested lists diverge.
    """
    inputs = max(slot.shape[-1], 1) if slot.name == "weights" and slot.shape else 1
    share = _INPUTS_AT_FULL_PACE / inputs
    return min(1.0, share**0.5, 2 * share)


def initial_state(flattening: Flattening, weights: np.ndarray) -> State:
    covariances = [np.zeros((*s.shape[:-2], s.shape[-1], s.shape[-1]), np.float32) for s in _turned(flattening)]
    bases = [np.eye(zeros.shape[-1], dtype=np.float32) + zeros for zeros in covariances]
    adam = optax.ScaleByAdamState(np.int32(0), np.zeros_like(weights), np.zeros_like(weights))
    return State(weights, weights, adam, bases, covariances)


def update(flattening: Flattening, state: State, gradient: Array, prior: Array, rate: Array) -> State:
    """Take a step down the sum of the data's `gradient` and the `prior`'s."""
    slots = _turned(flattening)

    def turn(vector: Array, bases: Sequence[Array]) -> Array:
        for slot, basis in zip(slots, bases, strict=True):
            vector = jax.lax.dynamic_update_slice(vector, (slot.of(vector) @ basis).reshape(-1), (slot.start,))
        return vector

    def observe(covariances: list[Array]) -> list[Array]:
        blocks = [slot.of(gradient) for slot in slots]
        return [0.93 * covariance + block.mT @ block for covariance, block in zip(covariances, blocks, strict=True)]

    direction, adam = _ADAM.update(turn(gradient + prior, state.bases), state.adam)
    weights = optax.apply_updates(state.weights, -rate * turn(direction, [basis.mT for basis in state.bases]))
    average = optax.incremental_update(weights, state.average, jnp.minimum(1.0, _AVERAGING / adam.count))
    observed = (adam.count % _OBSERVED_EVERY == 0) | (adam.count < 2 * _OBSERVED_EVERY)
    return State(weights, average, adam, state.bases, jax.lax.cond(observed, observe, list, state.covariances))


def next_turn(step: int) -> int:
    """Give the first step after `step` at which the bases are renewed."""
    return next((early for early in _EARLY_TURNS if early > step), (step // _TURNED_EVERY + 1) * _TURNED_EVERY)


def with_new_bases(flattening: Flattening, state: State) -> State:
    """Renew the bases, on the host, and carry Adam's moments over to them."""
    covariances = jax.device_get(state.covariances)
    if not covariances or not all(np.isfinite(covariance).all() for covariance in covariances):
        return state  # the next validation reports a divergence
    bases = [np.linalg.eigh(covariance)[1] for covariance in covariances]
    mean, square = np.array(state.adam.mu), np.array(state.adam.nu)
    for slot, old, new in zip(_turned(flattening), state.bases, bases, strict=True):
        change = np.asarray(old).mT @ new
        slot.of(mean)[:], slot.of(square)[:] = slot.of(mean) @ change, slot.of(square) @ change**2
    return state._replace(adam=state.adam._replace(mu=mean, nu=square), bases=bases)
