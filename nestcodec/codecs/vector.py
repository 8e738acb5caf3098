"""Long lists of numbers of one length, such as embeddings.

Axes: B rows, D positions, K principal directions, M Gaussians, R learned directions.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jax.scipy.stats import norm

from nestcodec.codecs.context import Context
from nestcodec.codecs.leaf import LeafCodec
from nestcodec.codecs.plan import Action, Draw, Factual, Plan, Report
from nestcodec.codecs.protocol import FIXED, Codec, Loss, Params, Socket
from nestcodec.nn.noise import Noise, pick
from nestcodec.nn.types import Array, Tree

RANGED = -3  # the source of a position that was drawn inside a range
_LOG_SCALE_RANGE = (-6.0, 2.0)  # of each factor of a Gaussian's deviation, beside the spread of all the data
_FARTHEST = 6.0  # deviations at which the embedding is clipped
_SHIFT_ROUGHNESS = 0.1  # leaves a third of a shift that is mere noise, and nearly all of a clear one


class Vectors(NamedTuple):
    log_weights: Array  # [B, M]
    centres: Array  # [B, K], which the Gaussians share
    log_scales: Array  # [B, K], likewise
    shift: Array  # [B, R]


@dataclass(frozen=True, eq=False, repr=False)
class VectorCodec(Codec):
    """x = U z + V h(c) + ε, where z ~ Σ_m w_m(c) Normal(μ(c) + μ_m, s(c) s_m) and ε is standard normal.

    That is a mixture of factor analysers with common loadings (Baek, McLachlan and Flack 2010). Since U is orthonormal,
    Uᵀx is a mixture of diagonal Gaussians and the rest of x is white, so the density is exact and costs O(D K). V and
    the embedding's own projection are learned, and catch relations along directions in which x does not stand out.

    Args:
        basis: U [D, K].
        spreads: the deviation [K] of Uᵀx.
        log_unit: the log of the volume of a unit cube, in the field's own units.
        gaussians, shifts: M and R.
        projections: the learned directions in the embedding, beside the K.
    """

    basis: np.ndarray
    spreads: np.ndarray
    log_unit: float = 0.0
    gaussians: int = 4
    shifts: int = 8
    projections: int = 8
    note: str = ""
    composite = True

    @property
    def length(self) -> int:
        return len(self.basis)

    @property
    def embedding_size(self) -> int:
        return len(self.spreads) + self.projections

    def scratch_size(self, with_items: bool) -> float:
        return 4 * self.length + self.gaussians * len(self.spreads)

    def describe(self, child: str | None = None) -> str:
        return f"Vector({self.note})" if self.note else "Vector"

    def blank(self, rows: int, capacity: float = 1) -> Array:
        return jnp.zeros((rows, self.length))

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        (length, rank), inputs = self.basis.shape, socket.condition_size

        def layer(outputs: int, inputs: int, gain: float = 0.0) -> Params:
            weights = gain / inputs**0.5 * rng.standard_normal((outputs, inputs))
            return {"weights": weights, "bias": np.zeros((1, outputs))}

        params = {
            "log_weights": layer(self.gaussians, inputs),
            "centres": layer(rank, inputs),
            "log_scales": layer(rank, inputs),
            "shift": layer(self.shifts, inputs, gain=1.0),
            "directions": {"weights": np.zeros((length, self.shifts))},
            "projection": {"weights": 0.1 / length**0.5 * rng.standard_normal((self.projections, length))},
            "own_centres": 0.3 * rng.standard_normal((1, self.gaussians, rank)),
            "own_log_scales": np.zeros((1, self.gaussians, rank)),
            FIXED: {"basis": self.basis, "spreads": self.spreads[None]},
        }
        return jax.tree.map(lambda array: array.astype(np.float32), params)

    def embed(self, params: Params, x: Array, previous: Tree) -> tuple[Array, Tree]:
        """Give x's standardised place along each principal direction, and a learned projection of the rest of it."""
        projection = _split(params, params["projection"]["weights"])[1]
        both = x @ jnp.concatenate([params[FIXED]["basis"] / params[FIXED]["spreads"], projection.T], axis=1)
        return jnp.clip(both, -_FARTHEST, _FARTHEST), None

    def predict(self, params: Params, context: Context, h: Tree) -> Vectors:
        d = Vectors(*(context.vector @ params[name]["weights"].T + params[name]["bias"] for name in Vectors._fields))
        return d._replace(log_weights=jax.nn.log_softmax(d.log_weights))

    def _log_prob(self, params: Params, x: Array, d: Vectors) -> Array:
        along, rest = _split(params, x - _shift(params, d))
        white = -jnp.sum(rest**2, axis=1) / 2 - self.length * float(np.log(2 * np.pi)) / 2
        return jax.nn.logsumexp(_joint(params, along, d), axis=1) + white - self.log_unit

    def loss(self, params: Params, x: Array, d: Vectors) -> Loss:
        return Loss(-self._log_prob(params, x, d), (_SHIFT_ROUGHNESS * _shift(params, d) ** 2,))

    def _draw_mean(self, params: Params, noise: Noise, d: Vectors) -> Array:
        """Draw all of x but ε."""
        centres, scales = _chosen(_gaussians(params, d), pick(jnp.exp(d.log_weights).T, noise.fold(0).uniform()))
        z = centres + scales * ndtri(noise.fold(1).uniforms(len(self.spreads)).T)
        return z @ params[FIXED]["basis"].T + _shift(params, d)

    def _change(self, params: Params, noise: Noise, x: Array, then: Vectors, now: Vectors) -> Array:
        """Give how far x moves if it keeps its noise. It changes Gaussian as seldom as it can."""
        along, _ = _split(params, x - _shift(params, then))
        own = pick(jax.nn.softmax(_joint(params, along, then)).T, noise.fold(0).uniform())
        stays = jnp.log(noise.fold(1).uniform()) <= _chosen(now.log_weights - then.log_weights, own)
        gains = jnp.maximum(jnp.exp(now.log_weights) - jnp.exp(then.log_weights), 0.0)
        new = jnp.where(stays, own, pick(gains.T, noise.fold(2).uniform()))
        (start, before), (end, after) = _chosen(_gaussians(params, then), own), _chosen(_gaussians(params, now), new)
        moved = end + (along - start) * jnp.sqrt((1 + after**2) / (1 + before**2))
        return (moved - along) @ params[FIXED]["basis"].T + _shift(params, now) - _shift(params, then)

    def sample(self, params: Params, noise: Noise, context: Context, plan: Plan) -> Draw:
        """Given their mean the positions are independent, so they are drawn as B D rows of one leaf.

        Instructions and sources have a row for each vector and a column for each position.
        """
        d, rows, factual = self.predict(params, context, None), len(plan.active), plan.factual
        mean, places = self._draw_mean(params, noise.fold(0), d), np.arange(self.length, dtype=np.int32)[None]

        def flat(tree: Tree) -> Tree:
            return jax.tree.map(lambda array: array.reshape(rows * self.length, *array.shape[2:]), tree)

        def each(tree: Tree) -> Tree:
            return jax.tree.map(lambda array: jnp.repeat(array, self.length), tree)

        if factual is not None:
            before = mean - self._change(params, noise.fold(1), factual.value, factual.distribution, d)
            sources = factual.source[:, None] * self.length + places
            factual = Factual(flat(factual.value), flat(before), each(factual.known), flat(sources))
        inside = Plan(each(plan.active), flat(plan.instructions), factual, each(plan.disturbed), plan.actions)
        keys = flat(jax.tree.map(lambda key: key[:, None], noise.fold(2)).fold(places))
        choice = _POSITION.choose(None, keys, flat(mean), inside)
        x, source, report = jax.tree.map(lambda array: array.reshape(rows, self.length), choice)
        log_weight = report.log_weight.sum(axis=1)
        if plan.instructions is not None and Action.GIVEN in plan.actions:  # a whole vector has its exact weight
            is_whole = plan.instructions.ask_for(Action.GIVEN).all(axis=1)
            log_weight = jnp.where(is_whole, self._log_prob(params, x, d), log_weight)
        if Action.BETWEEN in plan.actions and plan.instructions is not None:
            source = jnp.where(plan.instructions.ask_for(Action.BETWEEN), RANGED, source)
        report = Report.quiet(rows)._replace(log_weight=log_weight, changed=report.changed.any(axis=1))
        return Draw(x, source if plan.copies else None, self.embed(params, x, None)[0], report)


def _split(params: Params, x: Array) -> tuple[Array, Array]:
    """Give the place [B, K] along the principal directions, and what is left [B, D]."""
    along = x @ params[FIXED]["basis"]
    return along, x - along @ params[FIXED]["basis"].T


def _shift(params: Params, d: Vectors) -> Array:
    return d.shift @ params["directions"]["weights"].T


def _gaussians(params: Params, d: Vectors) -> tuple[Array, Array]:
    """Give the centres and deviations [B, M, K] of z."""
    spreads = params[FIXED]["spreads"][None]
    shared, own = (jnp.exp(jnp.clip(logs, *_LOG_SCALE_RANGE)) for logs in (d.log_scales, params["own_log_scales"]))
    return spreads * (d.centres[:, None] + params["own_centres"]), shared[:, None] * (spreads * own)


def _joint(params: Params, along: Array, d: Vectors) -> Array:
    """Give log P(Gaussian, Uᵀx) [B, M], but for the constant in 2π."""
    centres, scales = _gaussians(params, d)
    variances = 1 + scales**2
    return d.log_weights - jnp.sum((along[:, None] - centres) ** 2 / variances + jnp.log(variances), axis=2) / 2


def _chosen(tree: Tree, gaussian: Array) -> Tree:
    return jax.tree.map(lambda array: array[jnp.arange(len(gaussian)), gaussian], tree)


class _Position(LeafCodec):
    """A normal number of deviation one, whose distribution is its mean."""

    embedding_size = 0

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        return {}

    def loss(self, params: Params, x: Array, d: Array) -> Array:
        return -norm.logpdf(x, d)

    def draw(self, params: Params, noise: Noise, d: Array) -> Array:
        return d + ndtri(noise.uniform())

    def carry(self, params: Params, noise: Noise, x: Array, factual: Array, d: Array) -> Array:
        return x + (d - factual)


_POSITION = _Position()
