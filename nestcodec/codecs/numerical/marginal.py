"""How a number is mapped to a score, on which its distribution is a simple mixture.

The map is piecewise linear between knots and goes on straight past the last one. It is a learned blend of three
warps (the marginal's normal score, the number itself and its logarithm), so noise that is additive in any of them
stays additive. Axes: S marginals, J knots, W warps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr

from nestcodec.codecs.padding import padded
from nestcodec.codecs.values import Number
from nestcodec.nn.types import Array

WARPS = 3
FAR = 1e30  # stands for "no bound" where infinity would make gradients NaN


class Scaling(NamedTuple):
    """How the device sees a number. All but `centre` are measured from it."""

    centre: float  # what to subtract so that 32 bits are enough
    warps: np.ndarray  # [J, W]: the scores at the knots, each standardised over the data
    reach: tuple[float, float]  # a cause far outside the training range is held here, where the networks mean something
    mean: float
    deviation: float


@dataclass(frozen=True, eq=False)
class Marginal:
    """The marginal distribution of a number.

    Attributes:
        knots: increasing numbers. For whole numbers they lie halfway between two, so no cell straddles one.
        scores: the normal scores, at the knots, of the values that are not atoms.
        low, high: the least and greatest possible values, or infinite.
        atoms: values that have a probability of their own.
        shares: each atom's part of the data.
        closed: whether the atoms are the only values.
        saved: the `scaling` that a loaded model was trained with.
    """

    knots: np.ndarray
    scores: np.ndarray
    low: float = -np.inf
    high: float = np.inf
    atoms: np.ndarray = field(default_factory=lambda: np.zeros(0))
    shares: np.ndarray = field(default_factory=lambda: np.zeros(0))
    closed: bool = False
    saved: Scaling | None = None

    @property
    def span(self) -> tuple[float, float]:
        """The range that training saw, but for its few most extreme records."""
        return min([self.knots[0], *self.atoms]), max([self.knots[-1], *self.atoms])

    @property
    def credible_range(self) -> tuple[float, float]:
        """Past this, a value is taken for a typo."""
        (first, last), knots, scores = self.span, self.knots, self.scores
        lower, middle, upper = np.interp([scores[0] + 1, 0, scores[-1] - 1], scores, knots)
        return min(far_limit(middle, lower, knots[0]), first), max(far_limit(middle, upper, knots[-1]), last)

    @cached_property
    def scaling(self) -> Scaling:
        if self.saved is not None:
            return self.saved
        first, last = self.span
        centre = float(np.round(first)) if min(abs(first), abs(last)) > last - first else 0.0
        below, above = np.where(np.isfinite([self.low, self.high]), 0.5, 1.0) * (last - first)
        return Scaling(centre, self._warps(), (first - centre - below, last - centre + above), *self._moments(centre))

    @property
    def standard_atoms(self) -> np.ndarray:
        centre, _, _, mean, deviation = self.scaling
        return np.clip((np.asarray(self.atoms, float) - centre - mean) / deviation, -2, 2)

    def _warps(self) -> np.ndarray:
        mass = np.diff(ndtr(self.scores))
        first, last = self.knots[0], self.knots[-1]
        lower, median, upper = np.interp([-0.67, 0, 0.67], self.scores, self.knots)
        if self.low >= 0:
            logarithm = np.log(np.maximum(self.knots, 0) + max(median, last * 1e-6) / 100)
        else:
            logarithm = np.arcsinh((self.knots - median) / max(upper - lower, (last - first) * 1e-6))

        def standardised(warp: np.ndarray) -> np.ndarray:
            mean = np.average((warp[1:] + warp[:-1]) / 2, weights=mass)
            spread = ((warp[1:] + warp[:-1]) / 2 - mean) ** 2 + np.diff(warp) ** 2 / 12
            return (warp - mean) / np.sqrt(np.average(spread, weights=mass))

        return np.stack([self.scores, standardised(self.knots), standardised(logarithm)], axis=1)

    def tables(self, atoms: int, knots_kept: int) -> dict[str, np.ndarray]:
        centre, warps, reach, mean, deviation = self.scaling
        knots = self.knots - centre
        slopes = np.maximum(np.diff(warps, axis=0) / np.diff(knots)[:, None], 1e-30)
        segments = np.concatenate([knots[:-1, None], warps[:-1], slopes], axis=1)
        rest = 1e-8 if self.closed else max(1 - np.sum(self.shares), 1e-6)
        beyond = np.array(self.credible_range) - self.knots[[0, -1]]
        return {
            "segments": np.pad(segments, ((0, knots_kept - len(segments)), (0, 0)), "edge").astype(np.float32),
            "centre": np.array(Number.split(np.array(centre, np.float64))[:2]),
            "bounds": np.clip(np.array([self.low, self.high]) - centre, -FAR, FAR).astype(np.float32),
            "reach": np.array(reach, np.float32),
            "credible": np.clip(warps[[0, -1]] + slopes[[0, -1]] * beyond[:, None], -1e6, 1e6).astype(np.float32),
            "closed": np.array(self.closed),
            "standard": np.array([mean, deviation], np.float32),
            "atoms": padded(np.asarray(self.atoms) - centre, atoms, FAR),
            "log_shares": padded(np.log(self.shares), atoms, 0.0),
            "log_rest": np.array(np.log(rest), np.float32),
        }

    def _moments(self, centre: float) -> tuple[float, float]:
        """Give the mean and deviation of all values, atoms included."""
        mass = np.diff(ndtr(self.scores))
        points = np.concatenate([(self.knots[1:] + self.knots[:-1]) / 2, self.atoms]) - centre
        weights = np.concatenate([mass / mass.sum() * max(1 - np.sum(self.shares), 1e-6), self.shares])
        mean = np.average(points, weights=weights)
        first, last = self.span
        return mean, max(np.sqrt(np.average((points - mean) ** 2, weights=weights)), (last - first) / 20)


def far_limit(middle: float, inner: float, edge: float) -> float:
    """Give where a tail ends that reaches `edge` one normal score after `inner`. Heavy tails go on much farther."""
    growth = np.clip((edge - middle) / (inner - middle), 1.35, 100) if inner != middle else 100
    return float(middle + (edge - middle) * growth**2.5)


def stacked_tables(marginals: Sequence[Marginal], atoms: int, knots: int) -> dict[str, Array]:
    return jax.tree.map(lambda *tables: np.stack(tables), *(marginal.tables(atoms, knots) for marginal in marginals))


def _search(edges: Array, marginal: Array, values: Array) -> Array:
    """Find the last of `edges` [S, J], flattened, that is not above each value. J is a power of two."""
    size, flat = edges.shape[-1], jnp.asarray(edges).reshape(-1)
    found = jnp.broadcast_to(marginal * size, values.shape)
    for stride in size >> np.arange(1, size.bit_length()):
        found += jnp.where(flat.at[found + stride].get(mode="promise_in_bounds") <= values, stride, 0)
    return found


def _segment(segments: Array, index: Array) -> tuple[Array, Array, Array]:
    rows = jnp.asarray(segments).reshape(-1, 1 + 2 * WARPS).at[index].get(mode="promise_in_bounds")
    rows = jnp.moveaxis(rows, -1, 0)
    return rows[0], rows[1 : 1 + WARPS], rows[1 + WARPS :]


def warp(segments: Array, marginal: Array, values: Array) -> tuple[Array, Array]:
    """Give the scores and slopes [W, ...] of `values` under each warp."""
    knot, scores, slopes = _segment(segments, _search(segments[..., 0], marginal, values))
    return jnp.clip(scores + slopes * (values - knot)[None], -1e6, 1e6), slopes


def unwarp(segments: Array, blend: Array, marginal: Array, scores: Array) -> Array:
    """Give the B values whose scores, under the blend [S, W] of the warps, are `scores`."""
    edges = jnp.sum(segments[..., 1 : 1 + WARPS] * blend[:, None], axis=-1)
    knot, starts, slopes = _segment(segments, _search(edges, marginal, scores))
    weights = blend[marginal].T
    return knot + (scores - jnp.sum(weights * starts, axis=0)) / jnp.sum(weights * slopes, axis=0)
