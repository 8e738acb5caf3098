"""What training minimises: the mean negative log-likelihood, with priors that prefer simple and credible mechanisms.

Axes: B the records of a batch, with its padding; T the flexible terms of all fields; W weights.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs import Codec
from nestcodec.codecs.protocol import Params, is_loss, total_loss
from nestcodec.nn.roles import has_laplace_prior
from nestcodec.nn.types import Array
from nestcodec.runtime.batches import Batch
from nestcodec.runtime.compiled import losses
from nestcodec.training.layout import ParameterLayout

# A flexible term costs _PRIOR_WEIGHT log(1 + _PRIOR_RIDGE r / _PRIOR_WEIGHT) nats over the data, where r is its squared
# size. One that could be noise is shrunk hard; one that the data clearly needs is left almost alone.
_PRIOR_WEIGHT = 10.0  # about the nats that a term must gain to escape
_PRIOR_RIDGE = 10.0  # near zero, the prior is a ridge of this strength

# The likelihood barely minds a small share of absurd values, though a few ruin a sample's means and correlations.
_STRAY_COST = 100.0  # nats for each that the model expects

# A unit of weight costs from 1.5 to 6 nats over the data. Data under _SMALL_DATA records pays more, against copying.
_LEAST_LAPLACE_COST, _MOST_LAPLACE_COST = 1.5, 6.0
_SMALL_DATA = 5000
_HUBER_WIDTH = 0.01  # below this size of weight the Laplace prior is quadratic, or weights would jump across zero


class Totals(NamedTuple):
    """Sums over the records of a batch."""

    loss: jax.Array
    roughness: jax.Array  # [T]
    stray: jax.Array


@dataclass(frozen=True, eq=False)
class Objective:
    """What a gradient estimator differentiates. `params` is the tree of trainable parameters.

    Attributes:
        records: how many there are in all the training data.
        batch_size: the mean number in a batch. Divide sums by this, not by a batch's own count.
    """

    codec: Codec
    layout: ParameterLayout
    fixed_tables: list[Array]
    records: Array
    batch_size: Array

    def __call__(self, params: Params, batch: Batch) -> jax.Array:
        """Give the mean loss of a record, plus its priors. That of roughness is not a sum over records."""
        return self.from_totals(self.totals(params, batch))

    def losses(self, params: Params, batch: Batch) -> jax.Array:
        """Give each record's negative log-likelihood [B], which is zero for padding."""
        return total_loss(losses(self.codec, self.layout.merge(params, self.fixed_tables), batch.value)) * batch.weight

    def totals(self, params: Params, batch: Batch) -> Totals:
        tree = losses(self.codec, self.layout.merge(params, self.fixed_tables), batch.value)
        fields = list(filter(is_loss, jax.tree.leaves(tree, is_leaf=is_loss)))
        roughness = [jnp.tensordot(batch.weight, term, 1).reshape(-1) for field in fields for term in field.roughness]
        stray = total_loss([jnp.zeros_like(batch.weight), *(field.stray for field in fields)]) @ batch.weight
        return Totals(total_loss(tree) @ batch.weight, jnp.concatenate([jnp.zeros(0), *roughness]), stray)

    def from_totals(self, totals: Totals) -> jax.Array:
        prior = jnp.log1p(_PRIOR_RIDGE / _PRIOR_WEIGHT * self.records / self.batch_size * totals.roughness).sum()
        return (totals.loss + _STRAY_COST * totals.stray) / self.batch_size + _PRIOR_WEIGHT * prior / self.records


def laplace_costs(layout: ParameterLayout, records: float) -> np.ndarray:
    """Give what a unit of each weight costs [W], in nats a record.

    Unlike weight decay, a Laplace prior barely touches a sharp relation.
    """
    cost = np.clip(_LEAST_LAPLACE_COST * (_SMALL_DATA / records) ** 0.5, _LEAST_LAPLACE_COST, _MOST_LAPLACE_COST)
    return layout.per_weight(lambda segment: cost / records * has_laplace_prior(segment.name))


def laplace_gradient(costs: Array, weights: Array) -> Array:
    return costs * jnp.clip(weights / _HUBER_WIDTH, -1, 1)
