"""What training minimises: the mean negative log-likelihood, with two priors that prefer simple mechanisms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from nestcodec.codecs import Codec
from nestcodec.codecs.protocol import is_loss, total_loss
from nestcodec.nn.types import Array
from nestcodec.runtime.batches import Batch
from nestcodec.runtime.compiled import losses
from nestcodec.training.flattening import Flattening

# A flexible term costs _PRIOR_WEIGHT log(1 + _PRIOR_RIDGE r / _PRIOR_WEIGHT) nats over the data, where r is its squared
# size. One that could be noise is shrunk hard; one that the data clearly needs is left almost alone.
_PRIOR_WEIGHT = 10.0
_PRIOR_RIDGE = 10.0
_ROUNDING = 0.01  # the size of weight below which the Laplace prior is rounded off


class Constants(NamedTuple):
    """All that the objective needs besides the weights and a batch."""

    fixed: list[Array]
    records: Array
    records_a_step: Array
    sparsity: Array  # what each unit of each weight costs, in nats a record

    @staticmethod
    def of(flattening: Flattening, fixed: list[Array], records: float, records_a_step: float) -> "Constants":
        # Unlike weight decay, a Laplace prior barely touches a sharp relation. Small data pays more, against copying.
        cost = np.clip(1.5 * (5000 / records) ** 0.5, 1.5, 6) / records
        sparsity = flattening.spread(lambda slot: cost * ("weights" in slot.name))
        return Constants(fixed, np.float32(records), np.float32(records_a_step), sparsity)

    def laplace_gradient(self, weights: Array) -> Array:
        return self.sparsity * jnp.clip(weights / _ROUNDING, -1, 1)


def loss_and_gradient(
    codec: Codec, flattening: Flattening, mesh: Mesh, weights: Array, constants: Constants, batch: Batch
) -> tuple[Array, Array]:
    """Give the batch's summed loss, and the gradient of the objective without its Laplace prior.

    With several devices, the batch has a part for each on a leading axis.
    """

    def totals(parts: list[Array], fixed: list[Array], batch: Batch) -> tuple[Array, Array]:
        tree = losses(codec, flattening.join(parts, fixed), batch.value)
        terms = [term for node in jax.tree.leaves(tree, is_leaf=is_loss) if is_loss(node) for term in node.roughness]
        sizes = [jnp.tensordot(batch.weight, term, 1).reshape(-1) for term in terms]
        return total_loss(tree) @ batch.weight, jnp.concatenate([jnp.zeros(0), *sizes])

    def on_each_device(parts: list[Array], fixed: list[Array], batch: Batch) -> tuple[Array, Array]:
        return jax.lax.psum(totals(parts, fixed, jax.tree.map(lambda part: part[0], batch)), mesh.axis_names)

    whole, split = PartitionSpec(), PartitionSpec(*mesh.axis_names)
    shared = jax.shard_map(on_each_device, mesh=mesh, in_specs=(whole, whole, split), out_specs=whole, check_vma=False)

    def objective(parts: list[Array]) -> tuple[Array, Array]:
        nats, sizes = (totals if mesh.size == 1 else shared)(parts, constants.fixed, batch)
        records, usual = constants.records, constants.records_a_step
        prior = jnp.log1p(_PRIOR_RIDGE / _PRIOR_WEIGHT * records / usual * sizes).sum()
        return nats / usual + _PRIOR_WEIGHT * prior / records, nats

    gradients, nats = jax.grad(objective, has_aux=True)(flattening.parts(weights))
    return nats, jnp.concatenate([part.reshape(-1) for part in gradients])
