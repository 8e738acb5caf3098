"""The base of codecs for single values: it derives a sampler that follows any plan from a plain draw."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.plan import DRAWN, SHIFTED, Action, Draw, Plan, Report, is_action
from nestcodec.codecs.protocol import Codec, Params, Socket, total_loss
from nestcodec.codecs.values import Anchors, count_rows, is_scalar, select
from nestcodec.nn.noise import Noise, pick
from nestcodec.nn.types import Array, Tree

_COUPLING_TRIES = 256


class LeafCodec(Codec):
    """A codec for one number or class. Supply `embedding_size`, `init`, `encode`, `decode`, `loss` and `draw`.

    The other methods have defaults that are right for any distribution; a codec with a CDF can do better.
    """

    def blank(self, rows: int, room: float = 1) -> Tree:
        return jnp.zeros(rows)

    @abstractmethod
    def draw(self, params: Params, noise: Noise, d: Tree) -> Tree:
        """Draw x from d."""

    def log_prob(self, params: Params, x: Tree, d: Tree) -> Array:
        return -total_loss(self.loss(params, x, d))

    def carry(self, params: Params, noise: Noise, x: Tree, factual: Tree, d: Tree) -> Tree:
        """Draw from d with the noise that made x under `factual`. By default x changes as seldom as it can."""

        def log_ratio(value: Tree) -> Array:
            return self.log_prob(params, value, d) - self.log_prob(params, value, factual)

        def attempt(state: tuple[Array, Tree, Array]) -> tuple[Array, Tree, Array]:
            tries, value, settled = state
            fresh = self.draw(params, noise.fold(2 * tries), d)
            accepted = jnp.log(noise.fold(2 * tries + 1).uniform()) > -log_ratio(fresh)
            return tries + 1, select(settled, value, fresh), settled | accepted

        start = (jnp.int32(0), x, jnp.log(noise.uniform()) <= log_ratio(x))
        return jax.lax.while_loop(lambda state: (state[0] < _COUPLING_TRIES) & ~state[2].all(), attempt, start)[1]

    def draw_between(self, params: Params, noise: Noise, d: Tree, low: Tree, high: Tree) -> tuple[Tree, Array]:
        """Draw x with a log-weight, such that weighted draws follow d inside the closed range."""
        x = self.draw(params, noise, d)
        return x, jnp.where((x >= low) & (x <= high), 0.0, -jnp.inf)

    def shift(self, x: Tree, delta: Tree) -> Tree:
        return x + delta

    def support(self, params: Params, x: Tree, d: Tree) -> Array:
        """Say how ordinary x is under d, from 0 to 1."""
        return jnp.minimum(jnp.exp(self.log_prob(params, x, d)), 1.0)

    def sample(self, params: Params, noise: Noise, c: Array, plan: Plan) -> Draw:
        anchors = Anchors(plan.previous, plan.sibling)
        d = self.decode(params, c, anchors)
        x = self.draw(params, noise.fold(0), d)
        source, report, factual = jnp.full(len(c), DRAWN, jnp.int32), Report.quiet(len(c)), plan.factual
        if factual is not None:
            moved = plan.disturbed
            if plan.orders is not None:
                moved &= ~is_action(plan.orders.action, Action.KEEP)
            carried = self.carry(params, noise.fold(1), factual.value, factual.distribution, d)
            x = select(factual.known, select(moved, carried, factual.value), x)
        if plan.orders is not None:
            x, source, report = self._obey(params, noise.fold(2), x, d, plan)
        if factual is not None:
            same = factual.known & _equal(x, factual.value)
            source = jnp.where(same & (source < 0), factual.source, source)
            report = report._replace(changed=~same)
        embedding, _ = self.encode(params, x._replace(anchors=anchors) if is_scalar(x) else x)
        return Draw(x, source if plan.copies else None, embedding, report)

    def _obey(self, params: Params, noise: Noise, x: Tree, d: Tree, plan: Plan) -> tuple[Tree, Array, Report]:
        order, actions, rows = plan.orders, plan.actions, len(plan.active)
        source, report = jnp.full(rows, DRAWN, jnp.int32), Report.quiet(rows)

        def option(choice: Array) -> Tree:
            rows = slice(None) if isinstance(choice, int) else jnp.arange(len(choice))
            return jax.tree.map(lambda options: options[rows, choice], order.options)

        if Action.SHIFT in actions:
            shifted = is_action(order.action, Action.SHIFT)
            x, source = select(shifted, self.shift(x, option(0)), x), jnp.where(shifted, SHIFTED, source)
        if Action.SET in actions:
            fixed = is_action(order.action, Action.SET)
            x, source = select(fixed, option(0), x), jnp.where(fixed, order.source, source)
        if plan.gauges:
            forced = is_action(order.action, Action.SET) | is_action(order.action, Action.SHIFT)
            report = report._replace(support=jnp.where(forced, self.support(params, x, d), 1.0))
        if Action.GIVEN in actions:
            given = is_action(order.action, Action.GIVEN)
            scores = jax.vmap(lambda value: self.log_prob(params, value, d), in_axes=1)(order.options)
            scores = jnp.where(jnp.arange(len(scores))[:, None] < order.count[None], scores, -jnp.inf)
            choice = pick(jax.nn.softmax(scores, axis=0), noise.uniform())
            x, source = select(given, option(choice), x), jnp.where(given, order.source + choice, source)
            report = report._replace(
                log_weight=jnp.where(given, jax.nn.logsumexp(scores, axis=0), 0.0),
                credence=jnp.where(given, self.support(params, x, d), 1.0),
            )
        if Action.BETWEEN in actions:
            ranged = is_action(order.action, Action.BETWEEN)
            inside, log_weight = self.draw_between(params, noise, d, option(0), option(1))
            x = select(ranged, inside, x)
            report = report.merge(
                Report.quiet(rows)._replace(log_weight=log_weight, credence=jnp.exp(log_weight)), ranged
            )
        return x, source, report


def _equal(first: Tree, second: Tree) -> Array:
    return reduce(jnp.logical_and, jax.tree.leaves(jax.tree.map(jnp.equal, first, second)))


@dataclass(frozen=True, eq=False, repr=False)
class ConstantCodec(LeafCodec):
    """A field with nothing to learn: one that is always null, or a `key`, which the host numbers afresh."""

    key: bool = False
    note: str = ""
    embedding_size = 0
    signature = "constant"

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        return {}

    def encode(self, params: Params, x: Tree) -> tuple[Array, Tree]:
        return jnp.zeros((count_rows(x), 0)), None

    def decode(self, params: Params, c: Array, h: Tree) -> Tree:
        return jnp.zeros(len(c))

    def draw(self, params: Params, noise: Noise, d: Tree) -> Tree:
        return d

    def carry(self, params: Params, noise: Noise, x: Tree, factual: Tree, d: Tree) -> Tree:
        return x

    def loss(self, params: Params, x: Tree, d: Tree) -> Tree:
        return d

    def describe(self, child: str | None = None) -> str:
        return ("Key" if self.key else "Constant") + (self.note and f"({self.note})")
