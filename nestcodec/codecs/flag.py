"""The yes-or-no draw behind "is it present?" and "is there another?"."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nestcodec.codecs.plan import Action, Factual, Gate, Report, is_action
from nestcodec.codecs.protocol import Loss, Params
from nestcodec.nn.layers import Block, Head, Network
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array


class Flag(NamedTuple):
    """A Bernoulli distribution for each of B rows."""

    logit: Array
    flexible: Array

    @staticmethod
    def head(inputs: int) -> Network:
        return Network(Head, inputs, Block(1, trend=1.0))

    @staticmethod
    def read(params: Params, c: Array, offset: Array) -> "Flag":
        [terms] = Flag.head(c.shape[1])(params, c)
        return Flag(terms.total[0] + offset, terms.flexible[0])

    def log_prob(self, answer: Array) -> Array:
        return jax.nn.log_sigmoid(jnp.where(answer, self.logit, -self.logit))

    def loss(self, answer: Array) -> Loss:
        chance = jax.lax.stop_gradient(jax.nn.sigmoid(self.logit))
        return Loss(-self.log_prob(answer), (chance * (1 - chance) * self.flexible**2,))

    def sample(
        self, noise: Noise, gate: Gate | None, factual: Factual | None, disturbed: Array
    ) -> tuple[Array, Report]:
        """Draw the answer. With two classes, keeping the quantile is the same as keeping Gumbel noise."""
        quantile, chance = noise.uniform(), jax.nn.sigmoid(self.logit)
        answer, report = quantile < chance, Report.quiet(len(quantile))
        if factual is not None:
            then = jax.nn.sigmoid(factual.distribution.logit)
            kept = jnp.where(factual.value, quantile * then, then + quantile * (1 - then))
            moved = disturbed if gate is None else disturbed & ~is_action(gate.action, Action.KEEP)
            answer = jnp.where(factual.known, jnp.where(moved, kept < chance, factual.value), answer)
        if gate is not None:
            fixed, given = is_action(gate.action, Action.SET), is_action(gate.action, Action.GIVEN)
            answer = jnp.where(fixed | given, gate.answer, answer)
            log_prob = self.log_prob(answer)
            report = report._replace(
                log_weight=jnp.where(given, log_prob, 0.0),
                support=jnp.where(fixed, jnp.exp(log_prob), 1.0),
                credence=jnp.where(given, jnp.exp(log_prob), 1.0),
            )
        if factual is not None:
            report = report._replace(changed=~factual.known | (answer != factual.value))
        return answer, report
