"""The base of codecs for single values. Every instruction of a plan is carried out here, and nowhere else."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp

from nestcodec.codecs.context import Context
from nestcodec.codecs.plan import DRAWN, SHIFTED, Action, Draw, LeafInstructions, Plan, Report
from nestcodec.codecs.protocol import Codec, Params, total_loss
from nestcodec.codecs.values import select
from nestcodec.nn.noise import Noise, pick
from nestcodec.nn.types import Array, Tree

_COUPLING_TRIES = 256  # a row that needs more keeps its last try; that is rarer than its moving at all


class Choice(NamedTuple):
    """A `Draw` that is not yet embedded."""

    value: Tree
    source: Array
    report: Report


class LeafCodec(Codec):
    """A codec for one number or class. Supply `embedding_size`, `init`, `encode`, `decode`, `loss` and `draw`.

    One that reads more of its context than c overrides `embed` and `predict` in place of `encode` and `decode`. The
    other methods have defaults that are right for any distribution; a codec with a CDF can do better.
    """

    def encode(self, params: Params, x: Tree) -> tuple[Array, Tree]:
        """Give the embedding [B, E] of x, and None."""
        raise NotImplementedError(f"{type(self).__name__} needs an `encode` or an `embed`.")

    def decode(self, params: Params, c: Array, h: None) -> Tree:
        """Give the distribution, from the conditioning vector c [B, C] alone."""
        raise NotImplementedError(f"{type(self).__name__} needs a `decode` or a `predict`.")

    def embed(self, params: Params, x: Tree, previous: Tree) -> tuple[Array, Tree]:
        return self.encode(params, x)[0], None

    def predict(self, params: Params, context: Context, h: Tree) -> Tree:
        return self.decode(params, context.vector, None)

    def blank(self, rows: int, capacity: float = 1) -> Tree:
        return jnp.zeros(rows)

    @property
    def children(self) -> Mapping[str, Codec]:
        return {}

    @abstractmethod
    def draw(self, params: Params, noise: Noise, d: Tree) -> Tree:
        """Draw x from d."""

    def log_prob(self, params: Params, x: Tree, d: Tree) -> Array:
        return -total_loss(self.loss(params, x, d))

    def cdf(self, params: Params, x: Tree, d: Tree) -> tuple[Array, Array]:
        """Give P(X < x) and P(X <= x), between which the quantile of x lies."""
        raise NotImplementedError(f"{type(self).__name__} has no `cdf`.")

    def carry(self, params: Params, noise: Noise, x: Tree, factual: Tree, d: Tree) -> Tree:
        """Draw from d with the noise that made x under `factual`. By default x changes as seldom as it can."""

        def log_ratio(value: Tree) -> Array:
            return self.log_prob(params, value, d) - self.log_prob(params, value, factual)

        def unsettled(state: tuple[jax.Array, Tree, jax.Array]) -> jax.Array:
            tries, _, settled = state
            return (tries < _COUPLING_TRIES) & ~settled.all()

        def attempt(state: tuple[jax.Array, Tree, jax.Array]) -> tuple[jax.Array, Tree, jax.Array]:
            tries, value, settled = state
            fresh = self.draw(params, noise.fold(2 * tries), d)
            accepted = jnp.log(noise.fold(2 * tries + 1).uniform()) > -log_ratio(fresh)
            return tries + 1, select(settled, value, fresh), settled | accepted

        stays = jnp.log(noise.uniform()) <= log_ratio(x)
        _, carried, _ = jax.lax.while_loop(unsettled, attempt, (jnp.int32(0), x, stays))
        return carried

    def draw_between(self, params: Params, noise: Noise, d: Tree, low: Tree, high: Tree) -> tuple[Tree, Array]:
        """Draw x with a log-weight, such that weighted draws follow d inside the closed range."""
        x = self.draw(params, noise, d)
        return x, jnp.where((x >= low) & (x <= high), 0.0, -jnp.inf)

    def shift(self, x: Tree, delta: Tree) -> Tree:
        return x + delta

    def typicality(self, params: Params, x: Tree, d: Tree) -> Array:
        """Say how ordinary x is under d, from 0 to 1."""
        return jnp.minimum(jnp.exp(self.log_prob(params, x, d)), 1.0)

    def sample(self, params: Params, noise: Noise, context: Context, plan: Plan) -> Draw:
        x, source, report = self.choose(params, noise, self.predict(params, context, None), plan)
        embedding, _ = self.embed_beside(params, x, context)
        return Draw(x, source if plan.copies else None, embedding, report)

    def choose(self, params: Params, noise: Noise, d: Tree, plan: Plan) -> Choice:
        """Draw from d, or carry the factual noise over to it; then follow the instructions."""
        x, rows = self.draw(params, noise.fold(0), d), len(plan.active)
        factual, instructions = plan.factual, plan.instructions
        if factual is not None:
            moved, remembered = jnp.asarray(plan.disturbed), factual.known
            if instructions is not None:
                moved &= ~instructions.ask_for(Action.KEEP)
                remembered &= ~instructions.ask_for(Action.REDRAW)
            carried = self.carry(params, noise.fold(1), factual.value, factual.distribution, d)
            x = select(remembered, select(moved, carried, factual.value), x)
        choice = Choice(x, jnp.full(rows, DRAWN, jnp.int32), Report.quiet(rows))
        if instructions is not None:
            choice = self._observe(params, noise.fold(2), d, plan, self._intervene(params, d, plan, choice))
        if factual is None:
            return choice
        same = factual.known & _equal(choice.value, factual.value)
        source = jnp.where(same & (choice.source < 0), factual.source, choice.source)
        return Choice(choice.value, source, choice.report._replace(changed=~same))

    def _intervene(self, params: Params, d: Tree, plan: Plan, choice: Choice) -> Choice:
        (x, source, report), instructions = choice, plan.instructions
        shifted, fixed = instructions.ask_for(Action.SHIFT), instructions.ask_for(Action.SET)
        if Action.SHIFT in plan.actions:
            x = select(shifted, self.shift(x, _option(instructions, 0)), x)
            source = jnp.where(shifted, SHIFTED, source)
        if Action.SET in plan.actions:
            forced = fixed | instructions.ask_for(Action.GO_ON)
            x, source = select(forced, _option(instructions, 0), x), jnp.where(forced, instructions.source, source)
        if plan.checks_overlap:
            report = report._replace(set_typicality=jnp.where(fixed | shifted, self.typicality(params, x, d), 1.0))
        return Choice(x, source, report)

    def _observe(self, params: Params, noise: Noise, d: Tree, plan: Plan, choice: Choice) -> Choice:
        (x, source, report), instructions = choice, plan.instructions
        quiet = Report.quiet(len(source))
        if Action.GIVEN in plan.actions:
            given, (chosen, log_weight) = instructions.ask_for(Action.GIVEN), self._pick(params, noise, d, instructions)
            x = select(given, _option(instructions, chosen), x)
            source = jnp.where(given, instructions.source + chosen, source)
            noticed = quiet._replace(log_weight=log_weight, given_typicality=self.typicality(params, x, d))
            report = report.merge(noticed, given)
        if Action.BETWEEN in plan.actions:
            ranged = instructions.ask_for(Action.BETWEEN)
            inside, log_weight = self.draw_between(params, noise, d, _option(instructions, 0), _option(instructions, 1))
            x = select(ranged, inside, x)
            report = report.merge(quiet._replace(log_weight=log_weight, given_typicality=jnp.exp(log_weight)), ranged)
        return Choice(x, source, report)

    def _pick(self, params: Params, noise: Noise, d: Tree, given: LeafInstructions) -> tuple[Array | int, Array]:
        """Pick one of each row's options by its probability, and give the log of their total probability."""
        if jax.tree.leaves(given.options)[0].shape[1] == 1:
            return 0, self.log_prob(params, _option(given, 0), d)
        scores = jax.vmap(lambda value: self.log_prob(params, value, d), in_axes=1)(given.options)
        scores = jnp.where(jnp.arange(len(scores))[:, None] < given.choices[None], scores, -jnp.inf)
        return pick(jax.nn.softmax(scores, axis=0), noise.uniform()), jax.nn.logsumexp(scores, axis=0)


def _option(instructions: LeafInstructions, number: Array | int) -> Tree:
    rows = slice(None) if isinstance(number, int) else jnp.arange(len(number))
    return jax.tree.map(lambda options: options[rows, number], instructions.options)


def _equal(first: Tree, second: Tree) -> Array:
    return reduce(jnp.logical_and, jax.tree.leaves(jax.tree.map(jnp.equal, first, second)))
