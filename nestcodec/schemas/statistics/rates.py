"""Fits the rates of some cells, such as days, as a product of factors, such as a weekday's and a month's.

A factor is kept only if chance does not explain it. Classes that fewer than MIN_RECORDS people hold share one value,
which is zero if they are that few together and should have had many more. Axes: N cells, K classes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, gammaln, pdtr

from nestcodec.privacy.holders import MIN_RECORDS, holders

SIGNIFICANCE = 1e-4
_CLOSING = 0.05  # the chance of closing a class in error, once there is some pattern. It costs little
_PLAIN_TO_SEE = 5.0  # standard errors, past which a class's rate is not shrunk
_MOST_FACTORS = 10


@dataclass(frozen=True, eq=False)
class Sightings:
    """Attributes:
    cell, owner: of each row.
    counts: [N], of the rows that say something of the rates. All rows say that a cell is open.
    dispersion: the variance of a count, over its mean.
    """

    cell: np.ndarray
    owner: np.ndarray
    counts: np.ndarray
    dispersion: float = 1.0


class Factor(NamedTuple):
    values: np.ndarray  # [K]
    evidence: float  # about the nats that it gains


@dataclass(frozen=True, eq=False)
class Classing:
    """`expected` gives the counts [N] under some rates, with all that is no business of these classes smoothed in."""

    classes: np.ndarray  # [N]
    seen: Sightings
    expected: Callable[[np.ndarray], np.ndarray]

    @cached_property
    def _is_rare(self) -> np.ndarray:
        return holders(self.classes[self.seen.cell], self.seen.owner, self.classes.max() + 1) < MIN_RECORDS

    def _are_few(self, chosen: np.ndarray) -> bool:
        return len(np.unique(self.seen.owner[chosen[self.classes[self.seen.cell]]])) < MIN_RECORDS

    def factor(self, rates: np.ndarray, closing: float) -> Factor | None:
        observed, expected = (
            np.bincount(self.classes, counts) / self.seen.dispersion
            for counts in (self.seen.counts, self.expected(rates))
        )
        is_used = expected > 0
        if is_used.sum() < 2:
            return None
        rare, count = self._is_rare & is_used, int(is_used.sum())
        ways = gammaln(count + 1) - gammaln(rare.sum() + 1) - gammaln(count - rare.sum() + 1)
        all_rare = np.log(pdtr(observed[rare].sum(), expected[rare].sum()) + 1e-300) + min(ways, 300) < np.log(closing)
        low = rare if all_rare and self._are_few(rare) else rare & (pdtr(observed, expected) < closing / count)
        values, others = np.ones(len(expected)), is_used & ~low
        values[low] = 0.0 if self._are_few(low) else observed[low].sum() / expected[low].sum()
        # The closed time's share goes to the rest, so that it does not look busy.
        scale = observed[others].sum() / expected[others].sum() if low.any() and observed[others].any() else 1.0
        varied = self._varied(observed, scale * expected, others)
        if varied is None and not low.any():
            return None
        values[others] = scale * (1.0 if varied is None else varied[others])
        gain = observed * np.log(np.where(values > 0, values, 1)) - expected * (values - 1)
        return Factor(values, float(gain.sum() - (0 if varied is None else others.sum())))

    def _varied(self, observed: np.ndarray, expected: np.ndarray, chosen: np.ndarray) -> np.ndarray | None:
        """Give the posterior mean of each class's rate under a gamma prior, if they differ beyond chance."""
        # A few records together, where next to none are expected, are no evidence.
        counted = np.where(self._is_rare & (expected < 2), np.minimum(observed, np.ceil(expected)), observed)
        excess, count = ((counted - expected) ** 2 - counted) / np.maximum(expected, 2), np.count_nonzero(chosen)
        if count < 2 or chdtrc(count, max(count + excess[chosen].sum(), 0)) > SIGNIFICANCE:
            return None
        # Classes that stand out from the median one keep their own rates, and do not widen the prior of the rest.
        ratios = observed[chosen] / expected[chosen]
        usual = expected * np.quantile(ratios, 0.5, weights=expected[chosen], method="inverted_cdf")
        is_plain = chosen & ~self._is_rare & ((observed - usual) ** 2 > _PLAIN_TO_SEE**2 * np.maximum(usual, 2))
        rest = chosen & ~is_plain
        level = (observed[rest].sum() + 0.5) / (expected[rest].sum() + 0.5)
        expected = level * expected
        variance = np.sum(((observed - expected) ** 2 - observed)[rest]) / max(np.sum(expected[rest] ** 2), 1e-9)
        prior = np.where(is_plain, 1e-3, 1 / max(variance, 1e-9))
        values, rare = (observed + prior) / (expected + prior), chosen & self._is_rare
        if rare.any():
            pooled = (observed[rare].sum() + prior[rare].sum()) / (expected[rare].sum() + prior[rare].sum())
            values[rare] = 1.0 if self._are_few(rare) else pooled
        return level * values


def fit_rates(rates: np.ndarray, classings: Mapping[str, Classing], found: list[str]) -> np.ndarray:
    """Multiply in the strongest factor for as long as any is significant, and add the names of those to `found`."""
    for _ in range(min(_MOST_FACTORS, 2 * len(classings) - 1)):
        factors = {name: one.factor(rates, _CLOSING if found else SIGNIFICANCE) for name, one in classings.items()}
        significant = {name: factor for name, factor in factors.items() if factor is not None}
        if not significant:
            break
        name = max(significant, key=lambda name: significant[name].evidence)
        rates = rates * significant[name].values[classings[name].classes]
        found += [] if name in found else [name]
    return rates
