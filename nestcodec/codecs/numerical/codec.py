"""Numbers. Axes: B rows, A atoms, M logistics, S marginals, W warps. An offset is a number minus its row's base."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import Context, Exact
from nestcodec.codecs.dependency import (
    AGAINST_RULE,
    ENTRIES_WORTH_A_COMPILATION,
    NEVER,
    NO_DEPENDENCIES,
    Dependencies,
    Found,
    finite,
)
from nestcodec.codecs.leaf import LeafCodec
from nestcodec.codecs.moments import Moments
from nestcodec.codecs.numerical.heads import Heads, head_outputs
from nestcodec.codecs.numerical.heaping import Heaping
from nestcodec.codecs.numerical.marginal import FAR, WARPS, Marginal, stacked_tables, unwarp, warp
from nestcodec.codecs.numerical.origin import Origin, step_start
from nestcodec.codecs.padding import CLASSES_WORTH_A_COMPILATION, NO_PADDING, Sizes, padded
from nestcodec.codecs.protocol import FIXED, Family, Loss, Params, Socket
from nestcodec.codecs.ties import FREE, NODES_WORTH_A_COMPILATION, Anchors, Ties
from nestcodec.codecs.values import Number, select
from nestcodec.common.names import Path
from nestcodec.nn.layers import Head, Pure, Table, log_sum_exp
from nestcodec.nn.mixture import Mixture
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree

ATOMS = 16  # the most that a field usually gets: each costs as much as a class
_UNFITTED = Marginal(np.array([-2.5, 2.5]), np.array([-2.5, 2.5]))
_FIRST_BLEND = (0.25, 0, 0)  # mostly the normal score, under which every marginal starts out right
_FARTHEST_MOMENT = 3  # widths of the reach. A value farther out than this is taken for a typo, and left out of means


class Numbers(NamedTuple):
    mixture: Mixture  # with rows first
    origin: Origin
    roughness: tuple[Array, ...]
    made_up: Exact | None = None  # what is drawn in its place, as `Dependency` says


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
        heaping: a coarser grid, on which most whole numbers lie.
        ties: formulas of other fields: the start of steps from a "parent", and limits.
        repeat_share, repeats: the part of the values that equal the previous item, or else the first limit.
        dependencies: the tables by which other fields decide it, or limit its atoms. Their first two classes are the
            logistics and the number that they decide.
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
    heaping: Heaping | None = None
    ties: Ties = FREE
    repeat_share: float = 0.0
    repeats: Literal["previous", "limit"] = "previous"
    dependencies: Dependencies = NO_DEPENDENCIES
    padding: Sizes = NO_PADDING
    provisional: bool = False
    note: str = ""
    vector_size: int | None = None
    embeds_steps: bool = False
    logistics: int = 5
    score_limits: tuple[float, float] = (3.0, 5.0)
    blend_rate: float = 6.0
    is_number = True

    @property
    def marginals(self) -> list[Marginal]:
        """That of the number, then that of its step if the embedding has channels for one."""
        marginal = self.marginal or _UNFITTED
        return [marginal, self.steps or marginal] if self.steps or self.embeds_steps else [marginal]

    @property
    def sizes(self) -> Sizes:
        atoms = max(1, *(len(marginal.atoms) for marginal in self.marginals))
        knots = 2 ** max(len(marginal.knots) - 2 for marginal in self.marginals).bit_length()
        return Sizes(atoms, knots).covering(self.padding)

    @property
    def _atoms(self) -> int:
        return self.sizes.classes

    @property
    def class_shares(self) -> np.ndarray:
        """Those of its atoms. Where it has steps, the atoms differ from row to row, so none stands for a class."""
        return padded(np.zeros(0) if self.steps else self.marginals[0].shares, self._atoms + 1, 0.0)

    @property
    def atom_vector_size(self) -> int:
        return self.vector_size or int(np.clip(np.log2(self._atoms) + 1, 1, 12))

    @property
    def embedding_size(self) -> int:
        return WARPS * len(self.marginals) + self.atom_vector_size

    @property
    def references(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys([*self.ties.references, *self.dependencies.references]))

    @property
    def is_derived(self) -> bool:
        return self.ties.is_derived

    @property
    def embeds_references(self) -> bool:
        return self.ties.needs.gap

    @property
    def signature(self) -> Hashable | None:
        if (ties := self.ties.signature) is None:
            return None
        embedding = len(self.marginals), self.atom_vector_size, self.score_limits
        needs = self.dependencies.needs, ties, self.heaping is None
        return "numerical", self.sizes, embedding, self.logistics, self.blend_rate, needs

    @property
    def family(self) -> Family | None:
        """Once its embedding is settled, it can be padded only beside others with the same."""
        embedding = self.vector_size and (self.vector_size, len(self.marginals))
        sizes = (self._atoms, CLASSES_WORTH_A_COMPILATION), (self.ties.size, NODES_WORTH_A_COMPILATION)
        entries = self.dependencies.size, ENTRIES_WORTH_A_COMPILATION
        return None if self.ties.signature is None else Family(("numerical", embedding), (*sizes, entries))

    def padded(self, siblings: Sequence[NumericalCodec]) -> NumericalCodec:
        padding = self.sizes.covering(*(sibling.sizes for sibling in siblings))
        codec = replace(self, padding=padding, embeds_steps=any(len(sibling.marginals) > 1 for sibling in siblings))
        ties = self.ties.padded([sibling.ties for sibling in siblings])
        heaping = self.heaping or (Heaping() if any(sibling.heaping for sibling in siblings) else None)
        dependencies = self.dependencies.padded(sibling.dependencies for sibling in siblings)
        return replace(codec, vector_size=codec.atom_vector_size, ties=ties, heaping=heaping, dependencies=dependencies)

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
        atoms = (padded(marginal.standard_atoms, self._atoms + 1, 0.0) for marginal in self.marginals)
        return Pure(Head, inputs, *(block for own in atoms for block in head_outputs(own, self.logistics)))

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        # The odds stay finite where every value is a repeat.
        repeat = np.log(self.repeat_share / (1.001 - self.repeat_share)) if self.repeat_share else NEVER
        fixed = stacked_tables(self.marginals, self._atoms + 1, self.sizes.knots)
        numbers = {"log_repeat": repeat, "log_unit": np.log(self.unit)}
        fixed |= {name: np.array(number, np.float32) for name, number in numbers.items()}
        fixed |= {f"from_{role}": np.array(self.steps_from == role) for role in ("previous", "parent")}
        fixed["whole"] = np.array(bool(self.whole))
        if self.heaping:  # A derived number lies wherever its inputs put it.
            fixed["heaping"] = (Heaping() if self.is_derived else self.heaping).tables()
        if self.ties.needs.formulas:
            fixed |= {"ties": self.ties.tables(self.references), "repeats_limit": np.array(self.repeats == "limit")}
        return {
            "table": self._table.init(rng),
            "head": self._head(socket.condition_size).init(rng),
            "blend": np.tile(np.array(_FIRST_BLEND, np.float32), (len(self.marginals), 1)),
            FIXED: fixed | self.dependencies.tables(self.references, self._atoms + 2),
        }

    def embed_beside(self, params: Params, x: Number, context: Context) -> tuple[Array, Tree]:
        anchors = self._anchors(params, context) if self.embeds_references else None
        start = anchors and anchors.start._replace(known=anchors.start.known & params[FIXED]["ties"]["shows_gap"])
        return self.embed(params, x, context.previous, start)

    def _anchors(self, params: Params, context: Context) -> Anchors | None:
        if not self.ties.needs.formulas:
            return None
        return self.ties.anchors(params[FIXED]["ties"], self.references, context, params[FIXED]["whole"])

    def embed(
        self, params: Params, x: Number, previous: Exact | None, start: Exact | None = None
    ) -> tuple[Array, Tree]:
        """Give the standardised number, its normal score and its logarithm, the same of its step, and its atom."""
        fixed, count = params[FIXED], len(self.marginals)
        offsets = [x.minus(Number(*fixed["centre"][0]))]
        shown: list[Array] = [jnp.ones(x.coarse.shape, bool)]
        if count > 1:
            start = step_start(fixed, previous or Exact.unknown(x.coarse.shape), start)
            offsets.append(x.minus(start.number.plus(Number(*fixed["centre"][1]))))
            shown.append(start.known)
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
        if heaping := _heaping(params):
            (low, high), half = heaping.multiples(origin.base, low, high), half * heaping.stride
        return self._scores(params, origin, jnp.stack([low - half, high + half]))[0]

    def _origin(self, params: Params, context: Context) -> Origin:
        return Origin.of(params[FIXED], len(context.vector), context.previous, self._anchors(params, context))

    def predict(self, params: Params, context: Context, h: Tree) -> Numbers:
        origin = self._origin(params, context)
        found = self.dependencies.look_up(params[FIXED], context.references, len(context.vector), self._atoms + 2)
        if found is not None and found.value is not None:
            origin = origin._replace(repeated=select(found.value.known, found.value, origin.repeated))
        return self._numbers(params, context, origin, self._usual_range(params, origin), found)

    def _numbers(
        self,
        params: Params,
        context: Context,
        origin: Origin,
        usual: tuple[Array, Array, Array | None],
        found: Found | None = None,
    ) -> Numbers:
        fixed, (low, high, exceptions) = params[FIXED], usual
        terms, each = self._head(context.vector.shape[1])(params["head"], context.vector), len(Heads._fields)
        heads = Heads(*(jax.tree.map(lambda *parts: origin.by_marginal(parts), *terms[k::each]) for k in range(each)))
        offsets = origin.atom_offsets(fixed)
        possible = (low[None] <= offsets) & (offsets <= high[None]) & (offsets < FAR)
        if heaping := _heaping(params):  # or else one exception would put all later items off the stride
            is_astray = fixed["from_previous"] & (origin.marginal == 1) & (heaping.excess(origin.base) != 0)
            possible &= ~is_astray[None]
        start = origin.with_repeat(fixed["log_shares"], fixed["log_repeat"])
        log_atoms: Array = jnp.where(possible, heads.atoms.total + start, NEVER)
        log_rest = origin.by_marginal(fixed["log_rest"][:, None, None])
        if found is not None:
            log_atoms, log_rest = self._limited(fixed, found, heads, offsets, log_atoms, log_rest)
        mixture = heads.mixture(log_atoms, log_rest, self._edges(params, origin, low, high))
        roughness = heads.roughness(mixture)
        if exceptions is not None:
            first, last = self._edges(params, origin, origin.low, origin.high)
            below, above = jnp.stack([first, mixture.low[0]]), jnp.stack([mixture.high[0], last])
            ends = jnp.where((low > origin.low)[None], below, above)
            mixture = mixture.with_exceptions(ends, exceptions)
        return Numbers(mixture.transposed(), origin, roughness, found and found.made_up)

    def _limited(
        self, fixed: Params, found: Found, heads: Heads, offsets: Array, log_atoms: Array, log_rest: Array
    ) -> tuple[Array, Array]:
        """Apply the dependencies. A number that they decide takes the place of a repeat, and of an equal atom."""
        if found.value is not None:
            is_last = (np.arange(len(offsets)) == self._atoms)[:, None]
            is_decided = found.value.known[None] & (offsets == offsets[-1:])
            log_atoms = jnp.where(is_decided, jnp.where(is_last, 0.0, NEVER), log_atoms)
        logits = jnp.concatenate([log_sum_exp(heads.weights.total)[None] + log_rest, jnp.roll(log_atoms, 1, axis=0)])
        added = self.dependencies.penalties(fixed, found, logits)
        return log_atoms + jnp.roll(added[1:], -1, axis=0), log_rest + added[:1]

    def _usual_range(self, params: Params, origin: Origin) -> tuple[Array, Array, Array | None]:
        """Give the offsets inside a limit that has exceptions, and the share of those in each row."""
        if origin.anchors is None or not self.ties.needs.exceptions:
            return origin.low, origin.high, None
        tables, limit = params[FIXED]["ties"], origin.anchors.first
        edge, side = (
            jnp.clip(limit.number.minus(origin.base), origin.low, origin.high),
            tables["sides"] @ (tables["is_first"] & ~tables["is_firm"]),
        )
        low = jnp.where(limit.known & (side > 0), edge, origin.low)
        high = jnp.where(limit.known & (side < 0), edge, origin.high)
        return low, high, jnp.where((low > origin.low) | (high < origin.high), tables["exceptions"], 0.0)

    def _offset(self, params: Params, origin: Origin, x: Number) -> Array:
        """A derived number's remainder is an atom if rounding errors could be all that parts them."""
        offset = x.minus(origin.base)
        if not self.ties.needs.derivation or origin.anchors is None:
            return offset
        atoms = origin.atom_offsets(params[FIXED])
        nearest = jnp.take_along_axis(atoms, jnp.abs(atoms - offset[None]).argmin(axis=0)[None], axis=0)[0]
        return jnp.where(
            jnp.abs(nearest - offset) <= origin.anchors.slack + 2.0**-22 * jnp.abs(offset), nearest, offset
        )

    def loss(self, params: Params, x: Number, d: Numbers) -> Loss:
        mixture, origin, whole = d.mixture.transposed(), d.origin, params[FIXED]["whole"]
        offset = self._offset(params, origin, x)
        nearest = jnp.where(whole, jnp.round(offset), offset)
        inside = jnp.clip(nearest, origin.low, origin.high)
        (score,), (slope,) = self._scores(params, origin, inside[None])
        smooth = mixture.log_prob(score, slope, whole) - params[FIXED]["log_unit"]
        if heaping := _heaping(params):
            centre = jnp.clip(inside, *heaping.multiples(origin.base, origin.low, origin.high))
            start, end = self._edges(params, origin, centre, centre)
            width = jnp.where(end - start > 1e-3, end - start, slope * heaping.stride)  # which 32 bits still resolve
            cell = mixture.log_prob((start + end) / 2, width, True)
            smooth = jnp.where(heaping.applies, cell + heaping.log_share(x), smooth)
        hits = origin.atom_offsets(params[FIXED]) == inside[None]
        point = jnp.sum(jnp.where(hits, jnp.exp(mixture.log_atoms), 0.0), axis=0)
        log_point = jnp.log(point + 1e-35)
        log_prob: Array = jnp.where(point > 0, jnp.where(whole, jnp.logaddexp(log_point, smooth), log_point), smooth)
        # Where only atoms are possible, the odd value that is none must not teach the logistics to draw others.
        is_odd = jnp.asarray(params[FIXED]["closed"])[origin.marginal] & (point == 0)
        log_prob = jnp.where(is_odd, jax.lax.stop_gradient(log_prob), log_prob)
        log_prob = finite(log_prob) if self.dependencies.needs.tables else log_prob
        credible = jnp.sum(params[FIXED]["credible"] * self._blend(params)[:, None], axis=-1, keepdims=True)
        stray = mixture.stray_mass(origin.by_marginal(credible))
        # A value past a bound is scored at the bound, and pays as for a broken dependency.
        return Loss(-log_prob - jnp.where(inside == nearest, 0.0, AGAINST_RULE), d.roughness, stray)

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
        if heaping := _heaping(params):
            x = select(atom < 0, heaping.draw(noise.fold(3), origin.base, offset, x, origin.low, origin.high), x)
        x = select(atom == self._atoms, origin.repeated.number, x)
        return origin.inside_limits(x)

    def draw(self, params: Params, noise: Noise, d: Numbers) -> Number:
        x = self._number(params, noise, d.origin, *d.mixture.transposed().draw(noise))
        return x if d.made_up is None else select(d.made_up.known, d.origin.inside_limits(d.made_up.number), x)

    def cdf(self, params: Params, x: Number, d: Numbers) -> tuple[Array, Array]:
        mixture, offset = d.mixture.transposed(), self._offset(params, d.origin, x)
        offsets, masses = d.origin.atom_offsets(params[FIXED]), jnp.exp(mixture.log_atoms)
        start, end = jax.vmap(mixture.cdf())(self._edges(params, d.origin, offset, offset))
        return (
            start + jnp.where(offsets < offset[None], masses, 0.0).sum(axis=0),
            end + jnp.where(offsets <= offset[None], masses, 0.0).sum(axis=0),
        )

    def mean(self, params: Params, d: Numbers) -> Number:
        """Give E[x], by quadrature."""
        fixed, mixture, origin = params[FIXED], d.mixture.transposed(), d.origin
        scores, weights = mixture.quadrature()
        marginal = jnp.broadcast_to(origin.marginal, scores.shape).reshape(-1)
        offsets = unwarp(fixed["segments"], self._blend(params), marginal, scores.reshape(-1)).reshape(scores.shape)
        offsets += jnp.where(fixed["whole"], _mean_rounding(offsets), 0.0)
        masses = jnp.exp(mixture.log_atoms)
        atoms = jnp.where(masses > 0, masses * origin.atom_offsets(fixed), 0.0).sum(axis=0)
        return origin.base.plus(Number(atoms + jnp.sum(weights * offsets, axis=(0, 1)), jnp.zeros_like(atoms)))

    def moments(self, params: Params, x: Number, d: Numbers) -> Moments:
        fixed, origin = params[FIXED], d.origin
        centre, (least, most), (mean, deviation) = Number(*fixed["centre"][0]), fixed["reach"][0], fixed["standard"][0]
        value, expected = x.minus(centre), self.mean(params, d).minus(centre)
        is_credible = jnp.abs(value - jnp.clip(value, least, most)) < _FARTHEST_MOMENT * (most - least)
        mixture, atoms = d.mixture.transposed(), origin.atom_offsets(fixed)
        # The logistics have mass on a whole atom's cell too.
        cells = jax.vmap(partial(mixture.log_prob, whole=True))(*self._scores(params, origin, atoms))
        return Moments(
            (atoms == x.minus(origin.base)[None]).T,
            (jnp.exp(mixture.log_atoms) + jnp.where(fixed["whole"] & (atoms < FAR), jnp.exp(cells), 0.0)).T,
            (jnp.where(is_credible, value, expected) - mean) / deviation,
            (expected - mean) / deviation,
            (jnp.add(*self.cdf(params, x, d)) - 1) / 2,
        )

    def tilted(self, params: Params, logits: Array, location: Array) -> Params:
        """The logistics move by `location` times their shared scale, and the atoms' logits by it times their values."""
        fixed, head = params[FIXED], params["head"]
        for marginal in range(len(self.marginals)):
            atoms, (mean, deviation) = fixed["atoms"][marginal], fixed["standard"][marginal]
            values, first = jnp.where(atoms < FAR, (atoms - mean) / deviation, 0.0), marginal * len(Heads._fields)
            head = Head.moved(head, first, logits + values[:, None] * location[None])
            head = Head.moved(head, first + Heads._fields.index("centres"), location[None])
        return params | {"head": head}

    def carry(self, params: Params, noise: Noise, x: Number, factual: Numbers, d: Numbers) -> Number:
        start, end = self.cdf(params, x, factual)
        # The quantile stays clear of 0 and 1 by about the precision of 32 bits.
        quantile = jnp.clip(start + noise.uniform() * (end - start), 1e-7, 1 - 1e-6)
        atom_scores, _ = self._scores(params, d.origin, d.origin.atom_offsets(params[FIXED]))
        return self._number(params, noise, d.origin, *d.mixture.transposed().invert(quantile, atom_scores))

    def draw_between(self, params: Params, noise: Noise, d: Numbers, low: Tree, high: Tree) -> tuple[Tree, Array]:
        low, high = (
            jnp.maximum(low.minus(d.origin.base), d.origin.low),
            jnp.minimum(high.minus(d.origin.base), d.origin.high),
        )
        origin, offsets = d.origin._replace(low=low, high=high), d.origin.atom_offsets(params[FIXED])
        inside = (low[None] <= offsets) & (offsets <= high[None])
        mixture, log_mass = d.mixture.transposed().between(self._edges(params, origin, low, high), inside)
        return self._number(params, noise, origin, *mixture.draw(noise)), jnp.where(low <= high, log_mass, -jnp.inf)

    def shift(self, x: Number, delta: Number) -> Number:
        return x.plus(delta)

    def typicality(self, params: Params, x: Number, d: Numbers) -> Array:
        start, end = self.cdf(params, x, d)
        mass = jnp.where(jnp.asarray(params[FIXED]["closed"])[d.origin.marginal], end - start, 1.0)
        return jnp.minimum(jnp.minimum(end, 1 - start), mass)


def _heaping(params: Params) -> Heaping | None:
    return Heaping(**params[FIXED]["heaping"]) if "heaping" in params[FIXED] else None


def _mean_rounding(nodes: Array) -> Array:
    """Give the mean of round(v) - v over the stretch that each node stands for, the first axis being increasing."""
    edges = jnp.concatenate([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])
    integral, width = -((edges - jnp.round(edges)) ** 2) / 2, jnp.diff(edges, axis=0)
    return jnp.where(width > 1e-3, jnp.diff(integral, axis=0) / jnp.maximum(width, 1e-3), jnp.round(nodes) - nodes)
