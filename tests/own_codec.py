"""A codec written from outside the package."""

from dataclasses import dataclass

import haiku as hk
import jax
import jax.numpy as jnp
from jax.scipy.stats import poisson

import nestcodec as nc

RATE = hk.without_apply_rng(hk.transform(lambda c: hk.Linear(1, w_init=jnp.zeros)(c)[:, 0]))


@dataclass(frozen=True, eq=False, repr=False)
class PoissonCodec(nc.LeafCodec):
    most: int = 200
    embedding_size = 1

    def init(self, rng, socket):
        return RATE.init(jax.random.key(rng.integers(2**31)), jnp.zeros((1, socket.condition_size)))

    def encode(self, params, x):
        return jnp.log1p(x)[:, None], None

    def decode(self, params, c, h):
        return jnp.exp(RATE.apply(params, c))

    def loss(self, params, x, rate):
        return -poisson.logpmf(x, rate)

    def draw(self, params, noise, rate):
        below = jnp.cumsum(poisson.pmf(jnp.arange(self.most)[:, None], rate[None]), axis=0)
        return jnp.sum(below < noise.uniform()[None] * below[-1:], axis=0).astype(float)
