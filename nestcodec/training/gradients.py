"""One step's gradient, over the devices of a process. With several, a batch has a part for each on a leading axis."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from nestcodec.codecs.protocol import Params
from nestcodec.errors import NestcodecError
from nestcodec.nn.types import Tree
from nestcodec.runtime.batches import Batch
from nestcodec.training.objective import Objective
from nestcodec.training.trainer import GradientEstimator

DEVICE_AXIS = "data"


class Estimate(NamedTuple):
    loss: jax.Array  # summed over the batch
    gradient: Params


def exact_gradient(objective: Objective, params: Params, batch: Batch, mesh: Mesh) -> Estimate:
    """The default: `jax.grad(objective)` of the whole batch, with the loss from the same forward pass."""

    def value(params: Params) -> tuple[jax.Array, jax.Array]:
        summed = _summed_over_devices(Objective.totals, objective, params, batch, mesh)
        return objective.from_totals(summed), summed.loss

    gradient, loss = jax.grad(value, has_aux=True)(params)
    return Estimate(loss, gradient)


def estimated_gradient(
    estimator: GradientEstimator, objective: Objective, params: Params, batch: Batch, key: jax.Array, mesh: Mesh
) -> Estimate:
    """Average a user's estimator over the devices."""

    def estimate(objective: Objective, params: Params, part: Batch) -> Estimate:
        own_key = key if mesh.size == 1 else jax.random.fold_in(key, jax.lax.axis_index(DEVICE_AXIS))
        gradient = estimator(replace(objective, batch_size=objective.batch_size / mesh.size), params, part, own_key)
        if jax.tree.map(jnp.shape, gradient) != jax.tree.map(jnp.shape, params):
            raise NestcodecError("`gradient` must give just one tree, with the structure and shapes of `params`.")
        return Estimate(objective.losses(params, part).sum(), gradient)

    loss, gradient = _summed_over_devices(estimate, objective, params, batch, mesh)
    return Estimate(loss, jax.tree.map(lambda total: total / mesh.size, gradient))


def _summed_over_devices(
    function: Callable[[Objective, Params, Batch], Tree], objective: Objective, params: Params, batch: Batch, mesh: Mesh
) -> Tree:
    if mesh.size == 1:
        return function(objective, params, batch)

    # The fixed tables are passed in, since JAX cannot index an array that the function only closes over.
    def on_each_device(tables: Tree, params: Params, parts: Batch) -> Tree:
        own, part = replace(objective, fixed_tables=tables), jax.tree.map(lambda part: part[0], parts)
        return jax.lax.psum(function(own, params, part), DEVICE_AXIS)

    whole, split = PartitionSpec(), PartitionSpec(DEVICE_AXIS)
    sharded = jax.shard_map(on_each_device, mesh=mesh, in_specs=(whole, whole, split), out_specs=whole, check_vma=False)
    return sharded(objective.fixed_tables, params, batch)
