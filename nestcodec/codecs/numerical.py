"""Numbers. Axes: B rows, A atoms, M logistics, S scales, W warps. An offset is a number minus its row's base."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from nestcodec.codecs.categorical import NEVER
from nestcodec.codecs.frame import Frame
from nestcodec.codecs.leaf import LeafCodec
from nestcodec.codecs.match import MISMATCH, Match, Sizes, count_breaks, match_tables, mismatch
from nestcodec.codecs.protocol import FIXED, Loss, Params, Socket
from nestcodec.codecs.scale import FAR, WARPS, Scale, stacked_tables, unwarp, warp
from nestcodec.codecs.values import Anchor, Anchors, Number, select
from nestcodec.nn.layers import Block, Head, Network, Table, log_sum_exp
from nestcodec.nn.mixture import Mixture
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree

Role = Literal["previous", "sibling"]
ATOMS = 16
_UNFITTED = Scale(np.array([-2.5, 2.5]), np.array([-2.5, 2.5]))


class Numbers(NamedTuple):
    mixture: Mixture  # with rows first
    frame: Frame
    roughness: tuple[Array, ...]


@dataclass(frozen=True, eq=False, repr=False)
class NumericalCodec(LeafCodec):
    """P(x | c) = Σ_a π_a(c) [x = a] + Σ_m w_m(c) Logistic(t(x); μ(c) + s(c) μ_m(c), s(c) s_m(c)).

    The atoms a are values that stand out, and t is the monotone map of a `Scale`. A whole number has the logistics'
    mass on its cell; any other has their density. The logistics are truncated at the bounds, if there are any.

    Args:
        low, high: bounds in the field's own units, in place of the inferred ones.
        whole: whether values lie on a grid, and so have a mass. False makes floats continuous whatever the data.
        rules: whether `fit` may tie the field to the previous item or to a parent.
        scale: the marginal distribution. `fit` supplies this and the rest.
        unit: the size of one in the field's own units, in which densities are given.
        steps, steps_from: the distribution of the difference from an anchor, which is modelled wherever it is known.
        side: 1 if values are never below the sibling anchor, -1 if never above it.
        echo_share: the part of the values that repeat the sibling if `side` is set, or else the previous item.
        match: a rule that ties the atoms to a parent.
        padding: the least `Sizes` of its tables.
        provisional: whether `fit` may find the field to be a key or text instead.
        vector_size: the size of an atom's embedding. By default it grows with the logarithm of the padded atoms.
        logistics: M.
        score_limits: where the embedding's normal score and logarithm are clipped. Past a bound they are huge, and
            would swamp the fields that read them.
        blend_rate: multiplies the logits that blend the warps, which have far to go in few steps.
    """

    low: object = None
    high: object = None
    whole: bool | None = None
    rules: bool = True
    scale: Scale | None = None
    unit: float = 1.0
    steps: Scale | None = None
    steps_from: Role | None = None
    side: int = 0
    echo_share: float = 0.0
    match: Match | None = None
    padding: tuple[int, ...] = (0, 0, 0, 0)
    provisional: bool = False
    note: str = ""
    vector_size: int | None = None
    logistics: int = 5
    score_limits: tuple[float, float] = (3.0, 5.0)
    blend_rate: float = 6.0

    @property
    def _scales(self) -> list[Scale]:
        scale = self.scale or _UNFITTED
        return [scale, self.steps or scale][: max(1 + (self.steps is not None), Sizes(*self.padding).scales)]

    @property
    def sizes(self) -> Sizes:
        atoms = max(1, *(len(scale.atoms) for scale in self._scales))
        knots = 2 ** max(len(scale.knots) - 2 for scale in self._scales).bit_length()
        return Sizes(atoms, count_breaks(self.match), len(self._scales), knots).covering(self.padding)

    @property
    def _atoms(self) -> int:
        return self.sizes.classes

    def _head(self, inputs: int) -> Network:
        """The logits of the atoms, echo and logistics; the logistics' own centres and scales; and the shared ones."""
        spread = np.linspace(-1.3, 1.3, self.logistics)  # together, about a standard normal
        blocks = [
            Block(self._atoms + 1),
            Block(self.logistics, bias=np.log(softmax(-(spread**2) / 2))),
            Block(self.logistics, bias=spread),
            Block(self.logistics, bias=-1.1),
            Block(1, trend=1.0),
            Block(1),
        ]
        return Network(Head, inputs, *blocks * len(self._scales))

    @property
    def embedding_size(self) -> int:
        return WARPS * len(self._scales) + self.atom_vector_size

    @property
    def atom_vector_size(self) -> int:
        return self.vector_size or int(np.clip(np.log2(self._atoms) + 1, 1, 12))

    @property
    def signature(self) -> Hashable:
        return "numerical", self.sizes, self.atom_vector_size, self.logistics, self.score_limits, self.blend_rate

    def describe(self, child: str | None = None) -> str:
        return f"Numerical({self.note})" if self.note else "Numerical"

    def blank(self, rows: int, room: float = 1) -> Number:
        return Number(jnp.zeros(rows), jnp.zeros(rows))

    @property
    def _table(self) -> Network:
        return Network(Table, len(self._scales) * (self._atoms + 1), self.atom_vector_size, 0.5)

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        count = len(self._scales)
        echo = np.log(self.echo_share / (1.001 - self.echo_share)) if self.echo_share else NEVER
        fixed = stacked_tables(self._scales, self._atoms + 1, self.sizes.knots)
        numbers = {"side": self.side, "echo": echo, "log_unit": np.log(self.unit)}
        fixed |= {name: np.float32(number) for name, number in numbers.items()} | {"whole": np.array(bool(self.whole))}
        fixed |= {f"from_{role}": np.array(self.steps_from == role) for role in Anchors._fields}
        return {
            "table": self._table.init(rng),
            "head": self._head(socket.condition_size).init(rng),
            "blend": np.tile(np.array([0.25, 0, 0], np.float32), (count, 1)),
            FIXED: fixed | match_tables(self.match, self.sizes._replace(classes=self._atoms + 1)),
        }

    def encode(self, params: Params, x: Number) -> tuple[Array, Tree]:
        fixed, count = params[FIXED], len(self._scales)
        offsets, shown = [x.minus(Number(*fixed["centre"][0]))], [jnp.ones(x.coarse.shape, bool)]
        if count > 1:
            # A step from a sibling stays out, or it would show that parent to this field's children.
            previous = x.anchors.previous or Anchor.unknown(x.coarse.shape)
            offsets.append(x.minus(Number(*previous[:2]).plus(Number(*fixed["centre"][1]))))
            shown.append(previous.known & fixed["from_previous"])
        offset, visible, scale = jnp.stack(offsets), jnp.stack(shown), np.arange(count)[:, None]  # [S, B]
        held = jnp.clip(offset, fixed["reach"][:, :1], fixed["reach"][:, 1:])
        scores, _ = warp(fixed["segments"], scale, held)
        plain = (held - fixed["standard"][:, :1]) / fixed["standard"][:, 1:]
        normal, logarithm = self.score_limits
        smooth = jnp.stack([plain, jnp.clip(scores[0], -normal, normal), jnp.clip(scores[2], -logarithm, logarithm)])
        numbers = np.arange(1, self._atoms + 2)[None, :, None]
        atom = jnp.max(jnp.where(fixed["atoms"][..., None] == offset[:, None], numbers, 0), axis=1)
        vectors = self._table(params["table"], jnp.where(visible & (atom > 0), scale * (self._atoms + 1) + atom, 0))
        smooth = jnp.where(visible[None], smooth, 0.0).reshape(WARPS * count, -1)
        return jnp.concatenate([smooth.T, vectors.sum(axis=0)], axis=1), x.anchors

    def _blend(self, params: Params) -> Array:
        return jax.nn.softmax(self.blend_rate * params["blend"], axis=-1)

    def _scores(self, params: Params, frame: Frame, offsets: Array) -> tuple[Array, Array]:
        """Give the scores of offsets [K, B], and the slopes there."""
        blend = frame.by_scale(self._blend(params)[..., None])[:, None]
        scores, slopes = warp(params[FIXED]["segments"], frame.scale, offsets)
        return jnp.sum(blend * scores, axis=0), jnp.sum(blend * slopes, axis=0)

    def _edges(self, params: Params, frame: Frame, low: Array, high: Array) -> Array:
        """Give the scores [2, B] at which the closed range from `low` to `high` starts and ends."""
        half = jnp.where(params[FIXED]["whole"], 0.5, 0.0)
        return self._scores(params, frame, jnp.stack([low - half, high + half]))[0]

    def decode(self, params: Params, c: Array, h: Anchors) -> Numbers:
        fixed = params[FIXED]
        frame, blocks = Frame.of(fixed, h, jnp.zeros(len(c))), self._head(c.shape[1])(params["head"], c)
        each = len(blocks) // len(self._scales)
        atoms, weights, centres, log_scales, centre, log_scale = (
            jax.tree.map(lambda *parts: frame.by_scale(parts), *blocks[first::each]) for first in range(each)
        )
        offsets = frame.atom_offsets(params[FIXED])
        possible = (frame.low[None] <= offsets) & (offsets <= frame.high[None]) & (offsets < FAR)
        start = frame.with_echo(fixed["start"], fixed["echo"]) + mismatch(fixed, h.sibling)
        log_atoms, log_weights = jnp.where(possible, atoms.total + start, NEVER), weights.total
        log_weights += frame.by_scale(fixed["rest"][:, None, None])
        log_total = jnp.logaddexp(log_sum_exp(log_atoms), log_sum_exp(log_weights))[None]
        shared_scale = jnp.clip(log_scale.total, -9.0, 4.0)
        low, high = self._edges(params, frame, frame.low, frame.high)
        mixture = Mixture(
            log_atoms=log_atoms - log_total,
            log_weights=log_weights - log_total,
            centres=centre.total + jnp.exp(shared_scale) * centres.total,
            sharpness=jnp.exp(-shared_scale - jnp.clip(log_scales.total, -5.0, 3.0)),
            low=low[None],
            high=high[None],
        )
        # Each term is sized by how much it moves the distribution.
        held = jax.lax.stop_gradient(mixture)
        chances, precision = jnp.exp(held.log_weights), jnp.exp(-2 * jax.lax.stop_gradient(shared_scale))
        roughness = (
            jnp.sum(chances * centre.flexible**2 * precision, axis=0),
            jnp.sum(chances * log_scale.flexible**2 * 2, axis=0),
            jnp.sum(chances * (weights.flexible**2 + centres.flexible**2 + log_scales.flexible**2), axis=0),
            jnp.sum(jnp.exp(held.log_atoms) * atoms.flexible**2, axis=0),
        )
        return Numbers(_transposed(mixture), frame, roughness)

    def loss(self, params: Params, x: Number, d: Numbers) -> Loss:
        mixture, frame, whole = _transposed(d.mixture), d.frame, params[FIXED]["whole"]
        offset = x.minus(frame.base)
        nearest = jnp.where(whole, jnp.round(offset), offset)
        inside = jnp.clip(nearest, frame.low, frame.high)
        (score,), (slope,) = self._scores(params, frame, inside[None])
        smooth = mixture.log_prob(score, slope, whole) - params[FIXED]["log_unit"]
        hits = frame.atom_offsets(params[FIXED]) == inside[None]
        point = jnp.sum(jnp.where(hits, jnp.exp(mixture.log_atoms), 0.0), axis=0)
        log_point = jnp.log(point + 1e-35)
        log_prob = jnp.where(point > 0, jnp.where(whole, jnp.logaddexp(log_point, smooth), log_point), smooth)
        return Loss(-log_prob - jnp.where(inside == nearest, 0.0, 2 * MISMATCH), d.roughness)

    def _number(self, params: Params, noise: Noise, frame: Frame, atom: Array, score: Array) -> Number:
        """Turn an atom's number, or else a score, into a value."""
        fixed = params[FIXED]
        offset = unwarp(fixed["segments"], self._blend(params), frame.scale, score)
        offset = jnp.clip(jnp.where(fixed["whole"], jnp.round(offset), offset), frame.low, frame.high)
        # The digits past 32-bit precision are drawn too, so that large numbers do not fall on a false grid.
        digits = (noise.fold(1).uniform() - 0.5) * jnp.abs(offset) * 2.0**-23
        digits = jnp.where((atom < 0) & (frame.low < offset) & (offset < frame.high), digits, 0.0)
        exact = jnp.take_along_axis(frame.atom_offsets(params[FIXED]), jnp.maximum(atom, 0)[None], axis=0)[0]
        digits = jnp.where(fixed["whole"], jnp.round(digits), digits)
        x = frame.base.plus(Number(jnp.where(atom < 0, offset, exact), digits))
        x = select(atom == self._atoms, Number(*frame.echo[:2]), x)
        return select(frame.limit.known & (fixed["side"] * x.minus(frame.limit) < 0), Number(*frame.limit[:2]), x)

    def draw(self, params: Params, noise: Noise, d: Numbers) -> Number:
        return self._number(params, noise, d.frame, *_transposed(d.mixture).draw(noise))

    def _cell(self, params: Params, x: Number, d: Numbers) -> tuple[Array, Array]:
        """Give P(X < x) and P(X <= x)."""
        mixture, offset = _transposed(d.mixture), x.minus(d.frame.base)
        offsets, masses = d.frame.atom_offsets(params[FIXED]), jnp.exp(mixture.log_atoms)
        start, end = jax.vmap(mixture.cdf())(self._edges(params, d.frame, offset, offset))
        return (
            start + jnp.where(offsets < offset[None], masses, 0.0).sum(axis=0),
            end + jnp.where(offsets <= offset[None], masses, 0.0).sum(axis=0),
        )

    def carry(self, params: Params, noise: Noise, x: Number, factual: Numbers, d: Numbers) -> Number:
        start, end = self._cell(params, x, factual)
        quantile = jnp.clip(start + noise.uniform() * (end - start), 1e-7, 1 - 1e-6)
        atom_scores, _ = self._scores(params, d.frame, d.frame.atom_offsets(params[FIXED]))
        return self._number(params, noise, d.frame, *_transposed(d.mixture).invert(quantile, atom_scores))

    def draw_between(self, params: Params, noise: Noise, d: Numbers, low: Tree, high: Tree) -> tuple[Tree, Array]:
        low, high = (
            jnp.maximum(low.minus(d.frame.base), d.frame.low),
            jnp.minimum(high.minus(d.frame.base), d.frame.high),
        )
        frame, offsets = d.frame._replace(low=low, high=high), d.frame.atom_offsets(params[FIXED])
        inside = (low[None] <= offsets) & (offsets <= high[None])
        mixture, log_mass = _transposed(d.mixture).between(self._edges(params, frame, low, high), inside)
        return self._number(params, noise, frame, *mixture.draw(noise)), jnp.where(low <= high, log_mass, -jnp.inf)

    def shift(self, x: Number, delta: Number) -> Number:
        return x.plus(delta)

    def support(self, params: Params, x: Number, d: Numbers) -> Array:
        start, end = self._cell(params, x, d)
        mass = jnp.where(jnp.asarray(params[FIXED]["closed"])[d.frame.scale], end - start, 1.0)
        return jnp.minimum(jnp.minimum(end, 1 - start), mass)


def _transposed(mixture: Mixture) -> Mixture:
    return jax.tree.map(jnp.transpose, mixture)
