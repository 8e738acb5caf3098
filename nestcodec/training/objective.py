"""The compiled part of training: the gradient of the objective, and the update, on one flat vector of weights."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from nestcodec.batches import Batch
from nestcodec.codecs import Codec
from nestcodec.codecs.protocol import Params, is_loss, total_loss
from nestcodec.codecs.values import Array, align
from nestcodec.compiling import jit
from nestcodec.network import is_fixed, losses
import os
T = lambda n, d: float(os.environ.get(n, d))

# A flexible term costs _PRIOR_WEIGHT log(1 + _PRIOR_RIDGE r / _PRIOR_WEIGHT) nats over the data, where r is its squared
# size. One that could be noise is shrunk hard; one that the data clearly needs is left almost alone.
_PRIOR_WEIGHT = T("PW", 10.0)
_PRIOR_RIDGE = T("PR", 10.0)
_WEIGHT_DECAY = T("WD", 0.02)


class State(NamedTuple):
    weights: Array
    average: Array  # of recent weights: what is validated and kept
    optimiser: optax.OptState


class Objective:
    """Mean negative log-likelihood, with a prior that prefers simple mechanisms."""

    def __init__(self, codec: Codec, params: Params, records: int, records_a_step: float) -> None:
        self.codec, self.records, self.records_a_step = codec, records, records_a_step
        paths, self._structure = jax.tree.flatten_with_path(params)
        self._is_fixed = [is_fixed(path) for path, _ in paths]
        self._free = [np.asarray(leaf) for path, leaf in paths if not is_fixed(path)]
        self._fixed = [leaf for path, leaf in paths if is_fixed(path)]
        self._optimiser = optax.chain(optax.clip_by_global_norm(T("CLIP", 1e9)), optax.scale_by_adam(b1=T("B1", 0.9), b2=T("B2", 0.99)))
        self._gradient = jit(self._value_and_gradient)
        self.update = jit(self._update, donate_argnums=0)

    def start(self) -> State:
        weights = np.concatenate([leaf.reshape(-1) for leaf in self._free], dtype=np.float32)
        shapes = jax.eval_shape(self._optimiser.init, weights)
        return State(weights, weights.copy(), jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes))

    def _split(self, weights: Array) -> list[Array]:
        ends = np.cumsum([leaf.size for leaf in self._free])
        return [weights[end - leaf.size : end].reshape(leaf.shape) for leaf, end in zip(self._free, ends, strict=True)]

    def _params(self, free: list[Array], fixed: list[Array]) -> Params:
        sources = {False: iter(free), True: iter(fixed)}
        return self._structure.unflatten([next(sources[kind]) for kind in self._is_fixed])

    def params(self, weights: Array) -> Params:
        return self._params(self._split(np.asarray(weights)), self._fixed)

    def _value_and_gradient(self, weights: Array, fixed: list[Array], batch: Batch) -> tuple[Array, Array]:
        def objective(free: list[Array]) -> tuple[Array, Array]:
            tree = losses(self.codec, self._params(free, fixed), batch.value)
            nats = total_loss(tree) @ batch.weight
            terms = [node.roughness for node in jax.tree.leaves(tree, is_leaf=is_loss) if is_loss(node)]
            sizes = (jnp.sum(term * align(batch.weight, term), axis=0) * self.records / self.records_a_step for term in terms)
            prior = sum(_PRIOR_WEIGHT * jnp.log1p(_PRIOR_RIDGE / _PRIOR_WEIGHT * size).sum() for size in sizes)
            return nats / self.records_a_step + prior / self.records, nats

        gradients, nats = jax.grad(objective, has_aux=True)(self._split(weights))
        return nats, jnp.concatenate([gradient.reshape(-1) for gradient in gradients])

    @cached_property
    def _device_fixed(self) -> Any:
        return jax.device_put(self._fixed)

    def gradient(self, weights: Array, batch: Batch) -> tuple[Array, Array]:
        """Give the batch's summed loss and the objective's gradient. Validation calls it too, to compile once."""
        return self._gradient(weights, self._device_fixed, batch)

    def _update(self, state: State, gradient: Array, rate: Array, averaging: Array) -> State:
        direction, optimiser = self._optimiser.update(gradient, state.optimiser)
        weights = state.weights - rate * (direction + _WEIGHT_DECAY * state.weights)
        return State(weights, optax.incremental_update(weights, state.average, averaging), optimiser)
