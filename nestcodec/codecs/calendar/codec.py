"""Dates and times with a calendar. Axes: B rows, A atoms, M logistics. An offset is a number minus its row's base."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.calendar import lookup
from nestcodec.codecs.calendar.calendar import Calendar, Extent
from nestcodec.codecs.calendar.long_gaps import LongGaps, Paced
from nestcodec.codecs.calendar.pace import LOGITS
from nestcodec.codecs.calendar.ranges import find_room
from nestcodec.codecs.context import Context, Exact
from nestcodec.codecs.dependency import AGAINST_RULE, NEVER
from nestcodec.codecs.moments import Moments
from nestcodec.codecs.numerical import FAR, NumericalCodec
from nestcodec.codecs.numerical.origin import Origin
from nestcodec.codecs.protocol import FIXED, Family, Loss, Params, Socket
from nestcodec.codecs.values import Number, select
from nestcodec.nn.layers import Head, Outputs, Pure, log_sum_exp
from nestcodec.nn.mixture import Mixture
from nestcodec.nn.noise import Noise, pick
from nestcodec.nn.types import Array, Tree

_LEAST_LONG = 1e-5  # the part of the logistics' mass that is never a plain duration, so that no open cell is impossible
_FIRST_PULL = 0.5
_DAYS_SEARCHED = 2.0**22  # on either side of a row's base


class Times(NamedTuple):
    """It starts as `Numbers` does, but `mixture` has only the mass of atoms and of plain durations."""

    mixture: Mixture
    origin: Origin
    roughness: tuple[Array, ...]
    plain: Array  # [B, 2], the least and greatest offsets of a plain duration
    paced: Paced


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalendarCodec(NumericalCodec):
    """P(x | c) = P₀(x | c) [x is an atom, or near its start] + r(c) Q(τ(x + 1; c) - τ(x; c) | c).

    P₀ is the plain `NumericalCodec`. It keeps exact gaps, and short ones that meet no closed time. The rest r of its
    mass goes to Q, a second mixture over the calendar time τ of a `Pace`, in which a closed cell has no length. That is
    time rescaling (Brown et al. 2002, Neural Computation 14).

    Args:
        long_gaps: Q, whose marginals are in calendar time: since `middle`, and since the start.
        middle: a number amid the data.
        longest_plain: the longest gap that may be a plain duration, in cells.
        counts_open: whether the atoms of its `steps` count open cells, as "the next business day" does.
        sibling_counts_open, least_extent: the needs of its stack.
    """

    calendar: Calendar
    long_gaps: NumericalCodec
    middle: float = 0.0
    longest_plain: float = 0.0
    counts_open: bool = False
    sibling_counts_open: bool = False
    least_extent: Extent = Extent()  # noqa: RUF009 (a tuple)

    @property
    def _extent(self) -> Extent:
        return Extent(*map(max, self.calendar.extent, self.least_extent, strict=True))

    @property
    def _may_count(self) -> bool:
        return self.counts_open or self.sibling_counts_open

    @property
    def embedding_size(self) -> int:
        return super().embedding_size + lookup.FEATURES

    @property
    def signature(self) -> Hashable | None:
        plain = super().signature
        return plain and ("calendar", plain, self.long_gaps.signature, self._extent, self._may_count)

    @property
    def family(self) -> Family | None:
        plain = super().family
        return plain and plain._replace(key=("calendar", plain.key))

    def padded(self, siblings: Sequence[Any]) -> CalendarCodec:
        codec: Any = super().padded(siblings)
        long_gaps = self.long_gaps.padded([sibling.long_gaps for sibling in siblings])
        extent = Extent(*map(max, self._extent, *(sibling._extent for sibling in siblings), strict=True))
        long_gaps, counts = replace(long_gaps, embeds_steps=codec.embeds_steps), any(one._may_count for one in siblings)
        return replace(codec, long_gaps=long_gaps, least_extent=extent, sibling_counts_open=counts)

    def scratch_size(self, with_items: bool) -> float:
        return 2 * super().scratch_size(with_items) + 4 * (self._extent.slots + 64)

    def describe(self, child: str | None = None) -> str:
        return f"Calendar({self.note})"

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        params, long_gaps = super().init(rng, socket), self.long_gaps.init(rng, socket)
        del long_gaps["table"]  # it is never embedded
        tables = self.calendar.tables(self._extent) | {
            "middle": np.stack(Number.split(np.array(self.middle))),
            "longest_plain": np.array(self.longest_plain, np.float32),
        }
        tables |= {"counts_open": np.array(self.counts_open)} if self._may_count else {}
        return params | {
            "long_gaps": long_gaps,
            "pace": {"head": _pace_head(socket.condition_size).init(rng)},
            "pull": np.full(1, _FIRST_PULL, np.float32),
            FIXED: params[FIXED] | {"calendar": tables},
        }

    def embed(
        self, params: Params, x: Number, previous: Exact | None, start: Exact | None = None
    ) -> tuple[Array, Tree]:
        plain, _ = super().embed(params, x, previous, start)
        return jnp.concatenate([plain, lookup.features(params[FIXED]["calendar"], x)], axis=1), None

    def _long(self, params: Params) -> LongGaps:
        return LongGaps(self.long_gaps, params["long_gaps"], params[FIXED]["calendar"])

    @property
    def _has_starts(self) -> bool:
        """Without any, P₀ has only its atoms, and its logistics need not be compiled."""
        return len(self.marginals) > 1

    def predict(self, params: Params, context: Context, h: Tree) -> Any:
        origin = self._origin(params, context)
        *usual, exceptions = self._usual_range(params, origin)
        room = find_room(params[FIXED], origin, jnp.stack(usual + [origin.low, origin.high] * (exceptions is not None)))
        low, high = room.usual
        origin = origin._replace(
            low=jnp.minimum(origin.low, low), high=jnp.maximum(origin.high, high), atoms=room.atoms.T
        )
        whole = self._numbers(params, context, origin, (low, high, None))
        mixture = whole.mixture.transposed()
        if self._has_starts:  # An exact gap is likelier where it ends on a busy day.
            mixture = mixture.reweighted(params["pull"][:, None] * room.log_weights)
            short = mixture.inside(self._edges(params, origin, *room.plain), room.plain[0] <= room.plain[1])
        else:
            short = mixture._replace(log_weights=jnp.full_like(mixture.log_weights, NEVER))
        kept = jnp.exp(short.log_weights - mixture.log_weights) * (1 - _LEAST_LONG)
        log_long = log_sum_exp(mixture.log_weights + jnp.log1p(-kept))
        [terms] = _pace_head(context.vector.shape[1])(params["pace"]["head"], context.vector)
        paced, rough = self._long(params).predict(context, terms.total.T, origin.marginal, room, exceptions, log_long)
        short = short if exceptions is None else short.scaled(jnp.log1p(-paced.exceptions))
        roughness = (*rough, *whole.roughness[0 if self._has_starts else -1 :])
        return Times(short.transposed(), origin, roughness, room.plain.T, paced)

    def _nearest_open(self, params: Params, x: Number, d: Times) -> Number:
        return lookup.nearest_open(params[FIXED]["calendar"], x, d.paced.first, d.paced.last)[1]

    def loss(self, params: Params, x: Number, d: Any) -> Loss:
        # A value in closed time is scored at the next opening, and pays what one past a bound does.
        nearest = self._nearest_open(params, x, d)
        long = self._long(params).log_prob(d.paced, nearest) + jnp.where(nearest.minus(x) == 0, 0.0, AGAINST_RULE)
        long = jnp.where(lookup.at(params[FIXED]["closed"], d.origin.marginal), jax.lax.stop_gradient(long), long)
        if self._has_starts:
            short = -super().loss(params, x, d).nats
        else:
            short = jnp.where(d.origin.atoms == x.minus(d.origin.base)[:, None], d.mixture.log_atoms, NEVER)
            short = log_sum_exp(short.T)
        return Loss(-jnp.logaddexp(short, long), d.roughness)

    def draw(self, params: Params, noise: Noise, d: Any) -> Number:
        mixture, origin = d.mixture.transposed(), d.origin._replace(low=d.plain[:, 0], high=d.plain[:, 1])
        long, short = d.paced.mixture.transposed().log_mass(), mixture.log_mass()
        mixture, is_long = mixture.scaled(-short), noise.fold(3).uniform() < jax.nn.sigmoid(long - short)
        if self._has_starts:
            plain = self._number(params, noise, origin, *mixture.draw(noise))
        else:
            plain = _atom(origin, pick(jnp.exp(mixture.log_atoms), noise.uniform()))
        return select(is_long, self._long(params).draw(noise.fold(4), d.paced), plain)

    def cdf(self, params: Params, x: Number, d: Any) -> tuple[Array, Array]:
        (below, up_to), (long_below, long_up_to) = super().cdf(params, x, d), self._long(params).cdf(d.paced, x)
        return below + long_below, up_to + long_up_to

    def mean(self, params: Params, d: Any) -> Number:
        return _moved(super().mean(params, d), self._long(params).total_offset(d.paced, d.origin.base))

    def moments(self, params: Params, x: Number, d: Any) -> Moments:
        def long_mass(offset: Array) -> Array:
            below, up_to = self._long(params).cdf(d.paced, _moved(d.origin.base, offset))
            return up_to - below

        moments = super().moments(params, x, d)
        return moments._replace(probs=moments.probs + jax.lax.map(long_mass, d.origin.atoms.T).T)

    def tilted(self, params: Params, logits: Array, location: Array) -> Params:
        no_atoms = jnp.zeros((len(self.long_gaps.class_shares), len(location)))
        long_gaps = self.long_gaps.tilted(params["long_gaps"], no_atoms, location)
        return super().tilted(params, logits, location) | {"long_gaps": long_gaps}

    def carry(self, params: Params, noise: Noise, x: Number, factual: Any, d: Any) -> Number:
        """Keep the quantile, which is found one binary digit at a time."""
        tables, origin, (start, end) = params[FIXED]["calendar"], d.origin, self.cdf(params, x, factual)
        total = jnp.exp(d.mixture.transposed().log_mass()) + jnp.exp(d.paced.mixture.transposed().log_mass())
        quantile = total * jnp.clip(start + noise.uniform() * (end - start), 1e-7, 1 - 1e-6)

        def halve(state: tuple[jax.Array, Number]) -> tuple[jax.Array, Number]:
            stride, short = state
            trial = _moved(short, stride)
            return stride / 2, select(self.cdf(params, trial, d)[1] < quantile, trial, short)

        reach = jnp.ldexp(_DAYS_SEARCHED, jnp.frexp(tables["cells"])[1])
        _, short = jax.lax.while_loop(lambda state: state[0] >= 1, halve, (reach, _moved(origin.base, -reach)))
        found = _moved(short, 1)
        hits = (origin.atoms == found.minus(origin.base)[:, None]) & (jnp.exp(d.mixture.log_atoms) > 0)
        return select(hits.any(axis=1), _atom(origin, hits.argmax(axis=1)), self._nearest_open(params, found, d))

    def draw_between(self, params: Params, noise: Noise, d: Any, low: Tree, high: Tree) -> tuple[Tree, Array]:
        least, most = low.minus(d.origin.base), high.minus(d.origin.base)
        plain = jnp.maximum(d.plain[:, 0], least), jnp.minimum(d.plain[:, 1], most)
        short = d.mixture.transposed().inside(self._edges(params, d.origin, *plain), plain[0] <= plain[1])
        is_inside = (least[None] <= d.origin.atoms.T) & (most[None] >= d.origin.atoms.T)
        short = short._replace(log_atoms=jnp.where(is_inside, short.log_atoms, -FAR))
        paced = self._long(params).between(d.paced, low, high)
        log_mass = jnp.logaddexp(short.log_mass(), paced.mixture.transposed().log_mass())
        x = self.draw(params, noise, d._replace(mixture=short.transposed(), plain=jnp.stack(plain, 1), paced=paced))
        return x, jnp.where(log_mass > -1e8, log_mass, -jnp.inf)

    def typicality(self, params: Params, x: Number, d: Any) -> Array:
        is_open = self._nearest_open(params, x, d).minus(x) == 0
        most = jnp.where(is_open, 1.0, jnp.exp(self.log_prob(params, x, d)))
        return jnp.minimum(super().typicality(params, x, d), most)


def _pace_head(inputs: int) -> Pure:
    return Pure(Head, inputs, Outputs(LOGITS))


def _moved(x: Number, cells: Array | float) -> Number:
    return x.plus(Number(cells + jnp.zeros_like(x.coarse), jnp.zeros_like(x.coarse)))


def _atom(origin: Origin, index: Array) -> Number:
    offsets = jnp.asarray(origin.atoms)
    x = _moved(origin.base, jnp.take_along_axis(offsets, index[:, None], axis=1)[:, 0])
    return origin.inside_limits(select(index == offsets.shape[1] - 1, origin.repeated.number, x))
