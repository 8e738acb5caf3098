"""Numbers. Axes: B rows, A atoms, M logistics, S marginals, W warps. An offset is a number minus its row's base."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.categorical import NEVER
from nestcodec.codecs.context import Context, Exact
from nestcodec.codecs.dependency import (
    VIOLATION,
    FunctionalDependency,
    count_breaks,
    dependency_tables,
    parent_in,
    violations,
)
from nestcodec.codecs.leaf import LeafCodec
from nestcodec.codecs.numerical.heads import Heads, head_outputs
from nestcodec.codecs.numerical.marginal import FAR, WARPS, Marginal, stacked_tables, unwarp, warp
from nestcodec.codecs.numerical.origin import Origin
from nestcodec.codecs.padding import CLASSES_WORTH_A_COMPILATION, NO_PADDING, Sizes
from nestcodec.codecs.protocol import FIXED, Family, Loss, Params, Socket
from nestcodec.codecs.values import Number, select
from nestcodec.common.names import Path
from nestcodec.nn.layers import Head, Pure, Table
from nestcodec.nn.mixture import Mixture
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree

ATOMS = 16  # the most that a field usually gets: each costs as much as a class
_UNFITTED = Marginal(np.array([-2.5, 2.5]), np.array([-2.5, 2.5]))
_FIRST_BLEND = (0.25, 0, 0)  # mostly the normal score, under which every marginal starts out right


class Numbers(NamedTuple):
    mixture: Mixture  # with rows first
    origin: Origin
    roughness: tuple[Array, ...]


@dataclass(frozen=True, eq=False, repr=False)
class NumericalCodec(LeafCodec):
    """P(x | c) = Σ_a π_a(c) [x = a] + Σ_m w_m(c) Logistic(t(x); μ(c) + s(c) μ_m(c), s(c) s_m(c)).

    The atoms a are values that stand out, and t is the monotone map of a `Marginal`. A whole number has the logistics'
    mass on its cell; any other has their density. The logistics are truncated at the bounds, if there are any.

    Args:
        low, high: bounds in the field's own units, in place of the inferred ones.
        whole: whether values lie on a grid, and so have a mass. False makes floats continuous whatever the data.
        rules: whether `fit` may tie the field to the previous item or to a parent.
        marginal: the distribution of all values. `fit` supplies this and the rest.
        unit: the size of one in the field's own units, in which densities are given.
        steps, steps_from: the distribution of the difference from another value, which is modelled where that is known.
        parent: a field whose exact value it reads.
        side: 1 if values are never below the parent, -1 if never above it.
        repeat_share: the part of the values that repeat the parent if `side` is set, or else the previous item.
        dependency: a rule that ties the atoms to the parent.
        padding: the least `Sizes` of its tables.
        provisional: whether `fit` may find the field to be a key or text instead.
        vector_size: the size of an atom's embedding. By default it grows with the logarithm of the padded atoms.
        embeds_steps: whether the embedding has channels for a step, although there are no `steps`.
        logistics: M.
        score_limits: where the embedding's normal score and logarithm are clipped. Past a bound they are huge, and
            would swamp the fields that read them.
        blend_rate: multiplies the logits that blend the warps, which have far to go in few steps.
    """

    low: object = None
    high: object = None
    whole: bool | None = None
    rules: bool = True
    marginal: Marginal | None = None
    unit: float = 1.0
    steps: Marginal | None = None
    steps_from: Literal["previous", "parent"] | None = None
    parent: Path | None = None
    side: int = 0
    repeat_share: float = 0.0
    dependency: FunctionalDependency | None = None
    padding: Sizes = NO_PADDING
    provisional: bool = False
    note: str = ""
    vector_size: int | None = None
    embeds_steps: bool = False
    logistics: int = 5
    score_limits: tuple[float, float] = (3.0, 5.0)
    blend_rate: float = 6.0

    @property
    def marginals(self) -> list[Marginal]:
        """That of the number, then that of its step if the embedding has channels for one."""
        marginal = self.marginal or _UNFITTED
        return [marginal, self.steps or marginal] if self.steps or self.embeds_steps else [marginal]

    @property
    def sizes(self) -> Sizes:
        atoms = max(1, *(len(marginal.atoms) for marginal in self.marginals))
        knots = 2 ** max(len(marginal.knots) - 2 for marginal in self.marginals).bit_length()
        return Sizes(atoms, count_breaks(self.dependency), knots).covering(self.padding)

    @property
    def _atoms(self) -> int:
        return self.sizes.classes

    @property
    def atom_vector_size(self) -> int:
        return self.vector_size or int(np.clip(np.log2(self._atoms) + 1, 1, 12))

    @property
    def embedding_size(self) -> int:
        return WARPS * len(self.marginals) + self.atom_vector_size

    @property
    def references(self) -> tuple[Path, ...]:
        return () if self.parent is None else (self.parent,)

    @property
    def signature(self) -> Hashable:
        embedding = len(self.marginals), self.atom_vector_size, self.score_limits
        return "numerical", self.sizes, embedding, self.logistics, self.blend_rate

    @property
    def family(self) -> Family:
        """Once its embedding is settled, it can be padded only beside others with the same."""
        embedding = self.vector_size and (self.vector_size, len(self.marginals))
        return Family(("numerical", embedding), ((self._atoms, CLASSES_WORTH_A_COMPILATION),))

    def padded(self, siblings: Sequence["NumericalCodec"]) -> "NumericalCodec":
        padding = self.sizes.covering(*(sibling.sizes for sibling in siblings))
        codec = replace(self, padding=padding, embeds_steps=any(len(sibling.marginals) > 1 for sibling in siblings))
        return replace(codec, vector_size=codec.atom_vector_size)

    def scratch_size(self, with_items: bool) -> float:
        return super().scratch_size(with_items) + 2 * self._atoms

    def describe(self, child: str | None = None) -> str:
        return f"Numerical({self.note})" if self.note else "Numerical"

    def blank(self, rows: int, capacity: float = 1) -> Number:
        return Number(jnp.zeros(rows), jnp.zeros(rows))

    @property
    def _table(self) -> Pure:
        return Pure(Table, len(self.marginals) * (self._atoms + 1), self.atom_vector_size, 0.5)

    def _head(self, inputs: int) -> Pure:
        return Pure(Head, inputs, *head_outputs(self._atoms + 1, self.logistics) * len(self.marginals))

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        # The odds stay finite where every value is a repeat.
        repeat = np.log(self.repeat_share / (1.001 - self.repeat_share)) if self.repeat_share else NEVER
        fixed = stacked_tables(self.marginals, self._atoms + 1, self.sizes.knots)
        numbers = {"side": self.side, "log_repeat": repeat, "log_unit": np.log(self.unit)}
        fixed |= {name: np.array(number, np.float32) for name, number in numbers.items()}
        fixed |= {f"from_{role}": np.array(self.steps_from == role) for role in ("previous", "parent")}
        fixed["whole"] = np.array(bool(self.whole))
        return {
            "table": self._table.init(rng),
            "head": self._head(socket.condition_size).init(rng),
            "blend": np.tile(np.array(_FIRST_BLEND, np.float32), (len(self.marginals), 1)),
            FIXED: fixed | dependency_tables(self.dependency, self.sizes._replace(classes=self._atoms + 1)),
        }

    def embed(self, params: Params, x: Number, previous: Exact | None) -> tuple[Array, Tree]:
        """Give the standardised number, its normal score and its logarithm, the same of its step, and its atom."""
        fixed, count = params[FIXED], len(self.marginals)
        offsets, shown = [x.minus(Number(*fixed["centre"][0]))], [jnp.ones(x.coarse.shape, bool)]
        if count > 1:
            previous = previous or Exact.unknown(x.coarse.shape)
            offsets.append(x.minus(previous.number.plus(Number(*fixed["centre"][1]))))
            shown.append(previous.known & fixed["from_previous"])
        offset, visible, marginal = jnp.stack(offsets), jnp.stack(shown), np.arange(count)[:, None]  # [S, B]
        held = jnp.clip(offset, fixed["reach"][:, :1], fixed["reach"][:, 1:])
        (normal, _, logarithm), _ = warp(fixed["segments"], marginal, held)
        plain = (held - fixed["standard"][:, :1]) / fixed["standard"][:, 1:]
        limited = (
            jnp.clip(score, -limit, limit) for score, limit in zip((normal, logarithm), self.score_limits, strict=True)
        )
        smooth = jnp.where(visible[None], jnp.stack([plain, *limited]), 0.0).reshape(WARPS * count, -1)
        numbers = np.arange(1, self._atoms + 2)[None, :, None]
        atom = jnp.max(jnp.where(fixed["atoms"][..., None] == offset[:, None], numbers, 0), axis=1)
        vectors = self._table(params["table"], jnp.where(visible & (atom > 0), marginal * (self._atoms + 1) + atom, 0))
        return jnp.concatenate([smooth.T, vectors.sum(axis=0)], axis=1), None

    def _blend(self, params: Params) -> Array:
        return jax.nn.softmax(self.blend_rate * params["blend"], axis=-1)

    def _scores(self, params: Params, origin: Origin, offsets: Array) -> tuple[Array, Array]:
        """Give the scores of offsets [K, B], and the slopes there."""
        blend = origin.by_marginal(self._blend(params)[..., None])[:, None]
        scores, slopes = warp(params[FIXED]["segments"], origin.marginal, offsets)
        return jnp.sum(blend * scores, axis=0), jnp.sum(blend * slopes, axis=0)

    def _edges(self, params: Params, origin: Origin, low: Array, high: Array) -> Array:
        """Give the scores [2, B] at which the closed range from `low` to `high` starts and ends."""
        half = jnp.where(params[FIXED]["whole"], 0.5, 0.0)
        return self._scores(params, origin, jnp.stack([low - half, high + half]))[0]

    def predict(self, params: Params, context: Context, h: Tree) -> Numbers:
        fixed, origin = params[FIXED], Origin.of(params[FIXED], context)
        terms, each = self._head(context.vector.shape[1])(params["head"], context.vector), len(Heads._fields)
        heads = Heads(*(jax.tree.map(lambda *parts: origin.by_marginal(parts), *terms[k::each]) for k in range(each)))
        offsets = origin.atom_offsets(fixed)
        possible = (origin.low[None] <= offsets) & (offsets <= origin.high[None]) & (offsets < FAR)
        start = origin.with_repeat(fixed["log_shares"], fixed["log_repeat"]) + violations(fixed, parent_in(context))
        log_atoms = jnp.where(possible, heads.atoms.total + start, NEVER)
        log_rest = origin.by_marginal(fixed["log_rest"][:, None, None])
        mixture = heads.mixture(log_atoms, log_rest, self._edges(params, origin, origin.low, origin.high))
        return Numbers(_transposed(mixture), origin, heads.roughness(mixture))

    def loss(self, params: Params, x: Number, d: Numbers) -> Loss:
        mixture, origin, whole = _transposed(d.mixture), d.origin, params[FIXED]["whole"]
        offset = x.minus(origin.base)
        nearest = jnp.where(whole, jnp.round(offset), offset)
        inside = jnp.clip(nearest, origin.low, origin.high)
        (score,), (slope,) = self._scores(params, origin, inside[None])
        smooth = mixture.log_prob(score, slope, whole) - params[FIXED]["log_unit"]
        hits = origin.atom_offsets(params[FIXED]) == inside[None]
        point = jnp.sum(jnp.where(hits, jnp.exp(mixture.log_atoms), 0.0), axis=0)
        log_point = jnp.log(point + 1e-35)
        log_prob = jnp.where(point > 0, jnp.where(whole, jnp.logaddexp(log_point, smooth), log_point), smooth)
        # A value past a bound is scored at the bound, and pays twice what a broken dependency does.
        return Loss(-log_prob - jnp.where(inside == nearest, 0.0, 2 * VIOLATION), d.roughness)

    def _number(self, params: Params, noise: Noise, origin: Origin, atom: Array, score: Array) -> Number:
        """Turn an atom's number, or else a score, into a value."""
        fixed = params[FIXED]
        offset = unwarp(fixed["segments"], self._blend(params), origin.marginal, score)
        offset = jnp.clip(jnp.where(fixed["whole"], jnp.round(offset), offset), origin.low, origin.high)
        # The digits past 32-bit precision are drawn too, so that large numbers do not fall on a false grid.
        digits = (noise.fold(1).uniform() - 0.5) * jnp.abs(offset) * 2.0**-23
        digits = jnp.where((atom < 0) & (origin.low < offset) & (offset < origin.high), digits, 0.0)
        exact = jnp.take_along_axis(origin.atom_offsets(params[FIXED]), jnp.maximum(atom, 0)[None], axis=0)[0]
        digits = jnp.where(fixed["whole"], jnp.round(digits), digits)
        x = origin.base.plus(Number(jnp.where(atom < 0, offset, exact), digits))
        x = select(atom == self._atoms, origin.repeated.number, x)
        return select(origin.limit.known & (fixed["side"] * x.minus(origin.limit.number) < 0), origin.limit.number, x)

    def draw(self, params: Params, noise: Noise, d: Numbers) -> Number:
        return self._number(params, noise, d.origin, *_transposed(d.mixture).draw(noise))

    def cdf(self, params: Params, x: Number, d: Numbers) -> tuple[Array, Array]:
        mixture, offset = _transposed(d.mixture), x.minus(d.origin.base)
        offsets, masses = d.origin.atom_offsets(params[FIXED]), jnp.exp(mixture.log_atoms)
        start, end = jax.vmap(mixture.cdf())(self._edges(params, d.origin, offset, offset))
        return (
            start + jnp.where(offsets < offset[None], masses, 0.0).sum(axis=0),
            end + jnp.where(offsets <= offset[None], masses, 0.0).sum(axis=0),
        )

    def carry(self, params: Params, noise: Noise, x: Number, factual: Numbers, d: Numbers) -> Number:
        start, end = self.cdf(params, x, factual)
        # The quantile stays clear of 0 and 1 by about the precision of 32 bits.
        quantile = jnp.clip(start + noise.uniform() * (end - start), 1e-7, 1 - 1e-6)
        atom_scores, _ = self._scores(params, d.origin, d.origin.atom_offsets(params[FIXED]))
        return self._number(params, noise, d.origin, *_transposed(d.mixture).invert(quantile, atom_scores))

    def draw_between(self, params: Params, noise: Noise, d: Numbers, low: Tree, high: Tree) -> tuple[Tree, Array]:
        low, high = (
            jnp.maximum(low.minus(d.origin.base), d.origin.low),
            jnp.minimum(high.minus(d.origin.base), d.origin.high),
        )
        origin, offsets = d.origin._replace(low=low, high=high), d.origin.atom_offsets(params[FIXED])
        inside = (low[None] <= offsets) & (offsets <= high[None])
        mixture, log_mass = _transposed(d.mixture).between(self._edges(params, origin, low, high), inside)
        return self._number(params, noise, origin, *mixture.draw(noise)), jnp.where(low <= high, log_mass, -jnp.inf)

    def shift(self, x: Number, delta: Number) -> Number:
        return x.plus(delta)

    def typicality(self, params: Params, x: Number, d: Numbers) -> Array:
        start, end = self.cdf(params, x, d)
        mass = jnp.where(jnp.asarray(params[FIXED]["closed"])[d.origin.marginal], end - start, 1.0)
        return jnp.minimum(jnp.minimum(end, 1 - start), mass)


def _transposed(mixture: Mixture) -> Mixture:
    return jax.tree.map(jnp.transpose, mixture)
