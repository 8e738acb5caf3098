"""A mixture of point masses and truncated logistics, on scores. Axes: A atoms, M logistics, B rows (last)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import log_ndtr, softmax

from nestcodec.nn.layers import column_sums, log_sum_exp
from nestcodec.nn.noise import Noise, pick
from nestcodec.nn.types import Array

_BISECTIONS = 30
_NEVER = -1e9
_EXCEPTION_SHARPNESS = 3.0
_TAIL = 18.0  # scales from its centre at which a logistic's tail is below 32-bit precision
_NODES = np.linspace(-4.4, 4.4, 23, dtype=np.float32)  # normal scores; the trapezoid rule is very accurate on those


@jax.custom_jvp
def _log_between(low: Array, high: Array) -> Array:
    """Give log(σ(high) σ(-low)), which is the logistic log density if the two are equal."""
    tails = (1 + jnp.exp(-jnp.abs(high))) * (1 + jnp.exp(-jnp.abs(low)))
    return jnp.minimum(high, 0.0) - jnp.maximum(low, 0.0) - jnp.log(tails)


_log_between.defjvps(
    lambda tangent, _, low, high: -tangent * jax.nn.sigmoid(low),
    lambda tangent, _, low, high: tangent * jax.nn.sigmoid(-high),
)


def _log_mass(low: Array, high: Array) -> Array:
    """Give log(σ(high) - σ(low)) = log(σ(high) σ(-low) (1 - exp(low - high))), which is stable in both tails."""
    return _log_between(low, high) + jnp.log(-jnp.expm1(-jnp.maximum(high - low, 1e-6)))


def _quantile(low: Array, high: Array, log_below: Array, log_above: Array) -> Array:
    """Give the point that has these shares of a truncated standard logistic on its two sides."""
    mass = _log_mass(low, high)
    under = jnp.logaddexp(jax.nn.log_sigmoid(low), log_below + mass)
    return under - jnp.logaddexp(jax.nn.log_sigmoid(-high), log_above + mass)


class Mixture(NamedTuple):
    log_atoms: Array  # [A, B]; with log_weights, the probabilities sum to one
    log_weights: Array  # [M, B]
    centres: Array  # [M, B]
    sharpness: Array  # [M, B], the reciprocal of each logistic's scale
    low: Array  # [1 or M, B], the score below which a logistic does not reach
    high: Array

    def transposed(self) -> Mixture:
        """Put rows first, as a codec's distribution has them, or last again."""
        return jax.tree.map(jnp.transpose, self)

    def _standard(self, score: Array) -> Array:
        return (score - self.centres) * self.sharpness

    def _log_totals(self) -> Array:
        return _log_mass(self._standard(self.low), self._standard(self.high))

    def log_prob(self, score: Array, slope: Array, whole: Array | bool) -> Array:
        """Give the logistics' mass on the cell of width `slope` around `score` if `whole`, or else their density."""
        middle, width = self._standard(score[None]), slope[None] * self.sharpness
        half = jnp.where(whole, width / 2, 0.0)
        cell = _log_between(middle - half, middle + half) + jnp.log(jnp.where(whole, -jnp.expm1(-width), width) + 1e-37)
        if len(self.low) > 1:
            cell += jnp.where((self.low <= score[None]) & (score[None] <= self.high), 0.0, _NEVER)
        return log_sum_exp(self.log_weights + cell - self._log_totals())

    def with_exceptions(self, ends: Array, share: Array) -> Mixture:
        """Give a `share` [B] of the mass to one more logistic, which lies between `ends` [2, B] outside the others."""
        edge = jnp.where(ends[0] < self.low[0], ends[1], ends[0])
        rest, count = jnp.log1p(-share)[None], len(self.centres)
        return Mixture(
            self.log_atoms + rest,
            jnp.concatenate([self.log_weights + rest, jnp.where(share > 0, jnp.log(share + 1e-30), _NEVER)[None]]),
            jnp.concatenate([self.centres, edge[None]]),
            jnp.concatenate([self.sharpness, jnp.full_like(edge, _EXCEPTION_SHARPNESS)[None]]),
            *(
                jnp.concatenate([jnp.repeat(own, count, 0), end[None]])
                for own, end in zip(self[-2:], ends, strict=True)
            ),
        )

    def cdf(self) -> Callable[[Array], Array]:
        """Give the logistics' mass below a score, with all that does not depend on the score worked out once."""
        low, high = self._standard(self.low), self._standard(self.high)

        def mass(z: Array) -> Array:
            """Give σ(z) - σ(low), times a factor that keeps it in range however far out in a tail the bounds lie."""
            sigmoid = jnp.exp(jnp.minimum(z, 0.0) - jnp.minimum(high, 0.0)) / (1 + jnp.exp(-jnp.abs(z)))
            return sigmoid * -jnp.expm1(-jnp.maximum(z - low, 1e-6))

        factors = jnp.exp(self.log_weights) / mass(high)

        def below(score: Array) -> Array:
            masses = factors * mass(self._standard(jnp.minimum(score[None], self.high)))
            return column_sums(jnp.where(score[None] > self.low, masses, 0.0))

        return below

    def between(self, ends: Array, atoms_inside: Array) -> tuple[Mixture, Array]:
        """Give the mixture cut down to a range of scores, and the log of the mass that it had there."""
        cut = self._replace(low=jnp.maximum(self.low, ends[:1]), high=jnp.minimum(self.high, ends[1:]))
        log_weights = jnp.where(cut.low < cut.high, self.log_weights + cut._log_totals() - self._log_totals(), -jnp.inf)
        log_atoms = jnp.where(atoms_inside, self.log_atoms, -jnp.inf)
        log_mass = jax.nn.logsumexp(jnp.concatenate([log_atoms, log_weights]), axis=0)
        return cut._replace(log_atoms=log_atoms - log_mass[None], log_weights=log_weights - log_mass[None]), log_mass

    def inside(self, ends: Array, has_room: Array) -> Mixture:
        """Give the logistics only the mass that they have in a range of scores, which may have no room. Atoms stay."""
        low, high = (jnp.broadcast_to(end, self.centres.shape) for end in (self.low, self.high))
        least, most = jnp.maximum(low, ends[:1]), jnp.minimum(high, ends[1:])
        is_left = has_room[None] & (least <= most)
        cut = self._replace(low=jnp.where(is_left, least, low), high=jnp.where(is_left, most, high))
        kept = jnp.where(is_left, jnp.minimum(cut._log_totals() - self._log_totals(), 0.0), _NEVER)
        return cut._replace(log_weights=self.log_weights + kept)

    def stray_mass(self, ends: Array) -> Array:
        """Give about the logistics' mass outside `ends` [2, B], on each side where no bound comes first."""
        below = jnp.where(ends[:1] > self.low, jax.nn.sigmoid(self._standard(ends[:1])), 0.0)
        above = jnp.where(ends[1:] < self.high, jax.nn.sigmoid(-self._standard(ends[1:])), 0.0)
        return column_sums(jnp.exp(self.log_weights) * (below + above))

    def log_mass(self) -> Array:
        return log_sum_exp(jnp.concatenate([self.log_atoms, self.log_weights]))

    def scaled(self, log_factor: Array) -> Mixture:
        return self._replace(
            log_atoms=self.log_atoms + log_factor[None], log_weights=self.log_weights + log_factor[None]
        )

    def reweighted(self, log_factors: Array) -> Mixture:
        """Multiply each atom's odds."""
        mixture = self._replace(log_atoms=self.log_atoms + log_factors)
        return mixture.scaled(-mixture.log_mass())

    def draw(self, noise: Noise) -> tuple[Array, Array]:
        """Draw an atom's number, or else -1 and a score."""
        atoms, weights = jnp.exp(self.log_atoms), jnp.exp(self.log_weights)
        is_atom = noise.fold(2).uniform() * (atoms.sum(axis=0) + weights.sum(axis=0)) < atoms.sum(axis=0)
        logistic = pick(weights, noise.uniform())[None]
        centre, sharpness, low, high = (
            part[0] if len(part) == 1 else jnp.take_along_axis(part, logistic, axis=0)[0]
            for part in (self.centres, self.sharpness, self.low, self.high)
        )
        low, high = (low - centre) * sharpness, (high - centre) * sharpness
        quantile = noise.fold(0).uniform()
        standard = _quantile(low, high, jnp.log(quantile), jnp.log1p(-quantile))
        return jnp.where(is_atom, pick(atoms, noise.uniform()), -1), centre + standard / sharpness

    def quadrature(self) -> tuple[Array, Array]:
        """Give increasing scores [Q, M, B] in each logistic, and the weights that integrate over those."""
        nodes = _NODES[:, None, None]
        low, high = self._standard(self.low)[None], self._standard(self.high)[None]
        standard = _quantile(low, high, log_ndtr(nodes), log_ndtr(-nodes))
        weights = softmax(-(nodes**2) / 2) * jnp.exp(self.log_weights)[None]
        return self.centres[None] + standard / self.sharpness[None], weights

    def invert(self, quantile: Array, atom_scores: Array) -> tuple[Array, Array]:
        """Find by bisection where the CDF reaches `quantile`: at an atom's number, or else -1 and a score."""
        masses, below = jnp.exp(self.log_atoms), self.cdf()

        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bracket[0] + bracket[1]) / 2
            short = below(middle) + jnp.where(atom_scores <= middle[None], masses, 0.0).sum(axis=0) < quantile
            return jnp.where(short, middle, bracket[0]), jnp.where(short, bracket[1], middle)

        centres, reach = jnp.clip(self.centres, self.low, self.high), _TAIL / self.sharpness
        points = jnp.concatenate([centres - reach, centres + reach, jnp.where(masses > 0, atom_scores, centres[:1])])
        low, high = jax.lax.fori_loop(0, _BISECTIONS, halve, (points.min(axis=0) - 1, points.max(axis=0) + 1))
        caught = jnp.where((low[None] < atom_scores) & (atom_scores <= high[None]), masses, 0.0)
        return jnp.where(caught.max(axis=0) > 0, caught.argmax(axis=0), -1), high
