"""A mixture over calendar time, seen as a distribution over cells. Axes: B rows, M logistics."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.calendar.lookup import at, locate, nearest_open
from nestcodec.codecs.calendar.pace import Pace
from nestcodec.codecs.calendar.ranges import Room
from nestcodec.codecs.context import Context, Exact
from nestcodec.codecs.numerical import NumericalCodec
from nestcodec.codecs.numerical.marginal import unwarp
from nestcodec.codecs.numerical.origin import Origin
from nestcodec.codecs.protocol import FIXED, Params
from nestcodec.codecs.values import Number
from nestcodec.nn.layers import log_sum_exp
from nestcodec.nn.mixture import Mixture
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree

_NARROW = 1e-3  # a cell's width in scores, below which its slope gives it more precisely than its two edges


class Paced(NamedTuple):
    mixture: Mixture  # with rows first, and only the mass that long gaps have
    origin: Origin  # in calendar time
    pace: Pace
    zero: Array  # the calendar time whose offset is zero
    first: Number  # the open cells between which it falls
    last: Number
    exceptions: Array  # the share that passes a limit


class LongGaps(NamedTuple):
    codec: NumericalCodec
    params: Params
    tables: Tree

    def predict(
        self, context: Context, logits: Array, marginal: Array, room: Room, exceptions: Array | None, log_mass: Array
    ) -> tuple[Paced, tuple[Array, ...]]:
        """Give it with the roughness of its location, its spread, its shape and its pace."""
        pace, roughness = Pace.of(self.tables, logits, room.places.cycle[0], room.places.day[0])
        times, lengths = jax.vmap(lambda place: pace.measure(self.tables, place))(room.places)
        zero = times[0] + lengths[0] / 2 + at(self.params[FIXED]["centre"][:, 0], marginal)
        lows, highs = times[1::2] - zero[None], times[2::2] + lengths[2::2] - zero[None]
        nothing = Exact.unknown(zero.shape)
        origin = Origin(marginal, nothing.number, lows[-1], highs[-1], nothing, None)
        share = jnp.zeros_like(zero)
        if exceptions is not None:
            exceptions = share = jnp.where((lows[0] > lows[1]) | (highs[0] < highs[1]), exceptions, 0.0)
        numbers = self.codec._numbers(self.params, context, origin, (lows[0], highs[0], exceptions))
        mixture = numbers.mixture.transposed()
        is_usual = (np.arange(len(mixture.centres)) < self.codec.logistics)[:, None]
        mixture = mixture._replace(log_weights=mixture.log_weights + jnp.where(is_usual, log_mass[None], 0.0))
        weight = jax.lax.stop_gradient(jnp.exp(log_mass))
        terms = *(weight * term for term in numbers.roughness[:-1]), weight[:, None] * roughness
        return Paced(mixture.transposed(), origin, pace, zero, room.first, room.last, share), terms

    def _cell(self, d: Paced, x: Number) -> tuple[Array, Array]:
        """Give the score at which a cell starts, and its width."""
        time, length = d.pace.measure(self.tables, locate(self.tables, x))
        scores, slopes = self.codec._scores(self.params, d.origin, jnp.stack([time, time + length]) - d.zero[None])
        return scores[0], jnp.where(slopes[0] * length < _NARROW, slopes[0] * length, scores[1] - scores[0])

    def log_prob(self, d: Paced, x: Number) -> Array:
        (score, width), mixture = self._cell(d, x), d.mixture.transposed()
        middle = jnp.clip(score + width / 2, mixture.low.min(axis=0), mixture.high.max(axis=0))
        is_certain = d.first.minus(d.last) == 0
        return jnp.where(is_certain, log_sum_exp(mixture.log_weights), mixture.log_prob(middle, width + 1e-30, True))

    def cdf(self, d: Paced, x: Number) -> tuple[Array, Array]:
        (score, width), mixture = self._cell(d, x), d.mixture.transposed()
        (below, up_to), total = jax.vmap(mixture.cdf())(jnp.stack([score, score + width])), jnp.exp(mixture.log_mass())
        since, until = x.minus(d.first), d.last.minus(x)
        return (
            jnp.where(since <= 0, 0.0, jnp.where(until < 0, total, below)),
            jnp.where(since < 0, 0.0, jnp.where(until <= 0, total, up_to)),
        )

    def _number(self, noise: Noise, d: Paced, score: Array) -> Number:
        offset = unwarp(self.params[FIXED]["segments"], self.codec._blend(self.params), d.origin.marginal, score)
        time = jnp.clip(offset, d.origin.low, d.origin.high) + d.zero
        return d.pace.number(self.tables, time, noise, d.first, d.last)

    def draw(self, noise: Noise, d: Paced) -> Number:
        mixture = d.mixture.transposed()
        logistics = mixture._replace(log_weights=mixture.log_weights - mixture.log_weights.max(axis=0, keepdims=True))
        return self._number(noise.fold(3), d, logistics.draw(noise)[1])

    def total_offset(self, d: Paced, base: Number) -> Array:
        """Give the sum over cells of their mass times their distance from `base`, by quadrature."""
        scores, weights = (part.reshape(-1, len(d.zero)) for part in d.mixture.transposed().quadrature())
        noise = Noise(*jnp.zeros((2, len(d.zero)), jnp.uint32))
        return jnp.sum(weights * jax.lax.map(lambda score: self._number(noise, d, score).minus(base), scores), axis=0)

    def between(self, d: Paced, low: Number, high: Number) -> Paced:
        """Keep only the mass of the cells from `low` to `high`."""
        first, last = (nearest_open(self.tables, end, d.first, d.last)[side] for end, side in ((low, 1), (high, 0)))
        (start, _), (end, width), mixture = self._cell(d, first), self._cell(d, last), d.mixture.transposed()
        is_whole = (low.minus(d.first) <= 0) & (high.minus(d.last) >= 0)
        has_room = (first.minus(last) <= 0) & (low.minus(d.last) <= 0) & (high.minus(d.first) >= 0)
        cut = mixture.inside(jnp.stack([start, end + width]), has_room)
        cut = cut._replace(log_weights=jnp.where(is_whole[None], mixture.log_weights, cut.log_weights))
        return d._replace(mixture=cut.transposed(), first=first, last=last)
