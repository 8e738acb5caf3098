"""The yes-or-no draw behind "is it present?" and "is there another?". Axes: B rows."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.leaf import LeafCodec
from nestcodec.codecs.plan import Action, Plan, Report
from nestcodec.codecs.protocol import Loss, Params, Socket
from nestcodec.nn.layers import Head, Outputs, Pure
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array


class Bernoulli(NamedTuple):
    logit: Array
    flexible: Array  # the part of the logit that came from hidden units


@dataclass(frozen=True, eq=False, repr=False)
class BernoulliCodec(LeafCodec):
    """P(yes | c) = σ(w·c + b + offset). Its owner supplies the offset, and embeds the answer in its own way."""

    embedding_size = 0

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        return _head(socket.condition_size).init(rng)

    def distribution(self, params: Params, c: Array, offset: Array) -> Bernoulli:
        [terms] = _head(c.shape[1])(params, c)
        return Bernoulli(terms.total[0] + offset, terms.flexible[0])

    def loss(self, params: Params, x: Array, d: Bernoulli) -> Loss:
        # The flexible term is sized by its Fisher information, p (1 - p): by how much it moves the distribution.
        chance = jax.lax.stop_gradient(jax.nn.sigmoid(d.logit))
        return Loss(-jax.nn.log_sigmoid(jnp.where(x, d.logit, -d.logit)), (chance * (1 - chance) * d.flexible**2,))

    def draw(self, params: Params, noise: Noise, d: Bernoulli) -> Array:
        return noise.uniform() < jax.nn.sigmoid(d.logit)

    def cdf(self, params: Params, x: Array, d: Bernoulli) -> tuple[Array, Array]:
        no = jax.nn.sigmoid(-d.logit)
        return jnp.where(x, no, 0.0), jnp.where(x, 1.0, no)

    def carry(self, params: Params, noise: Noise, x: Array, factual: Bernoulli, d: Bernoulli) -> Array:
        """With two classes, keeping the quantile is the same as keeping Gumbel noise."""
        then, uniform = jax.nn.sigmoid(factual.logit), noise.uniform()
        return jnp.where(x, uniform * then, then + uniform * (1 - then)) < jax.nn.sigmoid(d.logit)

    def answer(self, noise: Noise, d: Bernoulli, plan: Plan) -> tuple[Array, Report]:
        """Draw under a plan. A range or shift of what lies behind the answer reaches it only as a yes that is given."""
        choice = self.choose(None, noise, d, plan.but(actions=frozenset({Action.SET, Action.GIVEN})))
        return choice.value, choice.report


def _head(inputs: int) -> Pure:
    return Pure(Head, inputs, Outputs(1, trend=1.0))


BERNOULLI = BernoulliCodec()
