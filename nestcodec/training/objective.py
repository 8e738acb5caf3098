"""What training minimises: the mean negative log-likelihood, with a prior that prefers simple mechanisms."""

from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from nestcodec.batches import Batch
from nestcodec.codecs import Codec
from nestcodec.codecs.protocol import is_loss, total_loss
from nestcodec.codecs.values import Array
from nestcodec.compiling import jit
from nestcodec.network import losses
from nestcodec.training.optimiser import Flattening

# A flexible term costs _PRIOR_WEIGHT log(1 + _PRIOR_RIDGE r / _PRIOR_WEIGHT) nats over the data, where r is its squared
# size. One that could be noise is shrunk hard; one that the data clearly needs is left almost alone.
_PRIOR_WEIGHT = 10.0
_PRIOR_RIDGE = 10.0


@lru_cache(maxsize=4)
def compiled_gradient(codec: Codec, flattening: Flattening, devices: tuple[Any, ...], brief: bool) -> Any:
    """Give f(weights, fixed tables, batch, counts) -> (the batch's summed loss, the objective's gradient).

    `counts` holds the number of records in the data and in a usual batch. With several devices, the batch has one
    part for each on a leading axis. Validation calls f too, which saves a compilation.
    """

    def totals(free: list[Array], fixed: list[Array], batch: Batch) -> tuple[Array, Array]:
        tree = losses(codec, flattening.join(free, fixed), batch.value)
        terms = [term for node in jax.tree.leaves(tree, is_leaf=is_loss) if is_loss(node) for term in node.roughness]
        sizes = [jnp.tensordot(batch.weight, term, 1).reshape(-1) for term in terms]
        return total_loss(tree) @ batch.weight, jnp.concatenate([jnp.zeros(0), *sizes])

    def on_each_device(free: list[Array], fixed: list[Array], batch: Batch) -> tuple[Array, Array]:
        return jax.lax.psum(totals(free, fixed, jax.tree.map(lambda part: part[0], batch)), "data")

    mesh, whole = jax.sharding.Mesh(np.array(devices), ("data",)), PartitionSpec()
    shared = jax.shard_map(
        on_each_device, mesh=mesh, in_specs=(whole, whole, PartitionSpec("data")), out_specs=whole, check_vma=False
    )

    def gradient(weights: Array, fixed: list[Array], batch: Batch, counts: Array) -> tuple[Array, Array]:
        records, usual = counts

        def objective(free: list[Array]) -> tuple[Array, Array]:
            nats, sizes = (totals if len(devices) == 1 else shared)(free, fixed, batch)
            prior = jnp.log1p(_PRIOR_RIDGE / _PRIOR_WEIGHT * records / usual * sizes).sum()
            return nats / usual + _PRIOR_WEIGHT * prior / records, nats

        gradients, nats = jax.grad(objective, has_aux=True)([slot.of(weights) for slot in flattening.free])
        return nats, jnp.concatenate([part.reshape(-1) for part in gradients])

    return jit(gradient, brief)
