"""A mixture of point masses and truncated logistics, on scores. Axes: A atoms, M logistics, B rows (last)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from nestcodec.nn.layers import column_sums, log_sum_exp
from nestcodec.nn.noise import Noise, pick
from nestcodec.nn.types import Array

_BISECTIONS = 30
_TAIL = 18.0  # scales from its centre at which a logistic's tail is below 32-bit precision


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


class Mixture(NamedTuple):
    log_atoms: Array  # [A, B]; with log_weights, the probabilities sum to one
    log_weights: Array  # [M, B]
    centres: Array  # [M, B]
    sharpness: Array  # [M, B], the reciprocal of each logistic's scale
    low: Array  # [1, B], the score below which no logistic reaches
    high: Array  # [1, B]

    def _standard(self, score: Array) -> Array:
        return (score - self.centres) * self.sharpness

    def _log_totals(self) -> Array:
        return _log_mass(self._standard(self.low), self._standard(self.high))

    def log_prob(self, score: Array, slope: Array, whole: Array) -> Array:
        """Give the logistics' mass on the cell of width `slope` around `score` if `whole`, or else their density."""
        middle, width = self._standard(score[None]), slope[None] * self.sharpness
        half = jnp.where(whole, width / 2, 0.0)
        cell = _log_between(middle - half, middle + half) + jnp.log(jnp.where(whole, -jnp.expm1(-width), width) + 1e-37)
        return log_sum_exp(self.log_weights + cell - self._log_totals())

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
            return jnp.where(score > self.low[0], column_sums(masses), 0.0)

        return below

    def between(self, ends: Array, atoms_inside: Array) -> tuple["Mixture", Array]:
        """Give the mixture cut down to a range of scores, and the log of the mass that it had there."""
        cut = self._replace(low=jnp.maximum(self.low, ends[:1]), high=jnp.minimum(self.high, ends[1:]))
        log_weights = jnp.where(cut.low < cut.high, self.log_weights + cut._log_totals() - self._log_totals(), -jnp.inf)
        log_atoms = jnp.where(atoms_inside, self.log_atoms, -jnp.inf)
        log_mass = jax.nn.logsumexp(jnp.concatenate([log_atoms, log_weights]), axis=0)
        return cut._replace(log_atoms=log_atoms - log_mass[None], log_weights=log_weights - log_mass[None]), log_mass

    def draw(self, noise: Noise) -> tuple[Array, Array]:
        """Draw an atom's number, or else -1 and a score."""
        atoms, weights = jnp.exp(self.log_atoms), jnp.exp(self.log_weights)
        is_atom = noise.fold(2).uniform() * (atoms.sum(axis=0) + weights.sum(axis=0)) < atoms.sum(axis=0)
        logistic = pick(weights, noise.uniform())[None]
        centre, sharpness = (jnp.take_along_axis(part, logistic, axis=0)[0] for part in (self.centres, self.sharpness))
        low, high = (self.low[0] - centre) * sharpness, (self.high[0] - centre) * sharpness
        quantile, mass = noise.fold(0).uniform(), _log_mass(low, high)
        under = jnp.logaddexp(jax.nn.log_sigmoid(low), jnp.log(quantile) + mass)
        over = jnp.logaddexp(jax.nn.log_sigmoid(-high), jnp.log1p(-quantile) + mass)
        return jnp.where(is_atom, pick(atoms, noise.uniform()), -1), centre + (under - over) / sharpness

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
