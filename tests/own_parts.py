"""Parts of training written from outside the package."""

from dataclasses import dataclass

import jax
import numpy as np
import optax

import nestcodec as nc


@dataclass(frozen=True)
class PoissonBatcher:
    batch_size: float

    def epoch(self, sizes, rng):
        for _ in range(max(round(len(sizes) / self.batch_size), 1)):
            yield np.flatnonzero(rng.random(len(sizes)) < self.batch_size / len(sizes))


def mean_gradient(objective, params, batch, key):
    return jax.grad(lambda params: objective.losses(params, batch).sum() / objective.batch_size)(params)


# Gradient descent, unlike Adam, shows an error in the scale of the gradient.
REPLACED = nc.Trainer(PoissonBatcher(100), mean_gradient, optax.sgd(0.003))
