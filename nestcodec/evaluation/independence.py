"""A test of conditional independence for numbers, categories and nulls.

It is the generalised covariance measure (Shah and Peters 2020, arXiv 1804.07203): regress features of both variables
on the conditions, and ask whether the products of the residuals average zero. Its bias is the product of the two
regressions' errors, and it assumes nothing about the noise. Arrays are [feature, row].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtri
lazy from scipy.spatial import KDTree

from nestcodec.evaluation.levels import Column
from nestcodec.evaluation.views import frequency_ranks

_CATEGORIES = 40
_FEW_VALUES = 8
_RAREST = 10  # Rows, for a value to get a feature of its own.
_CURVED = 8  # How many conditions get a spline, and
_CROSSED = 5  # how many interact.
_NEIGHBOURS = 8
_RIDGE = 0.01
# Where the conditions explain nearly everything, what is left is mostly the regression's own error.
_VARIANCE_FLOOR = 0.02


@dataclass(frozen=True, eq=False)
class Variable:
    """The features of one column."""

    tested: np.ndarray  # A few, standardised.
    linear: np.ndarray  # What a regression on it needs at the least.
    score: np.ndarray  # One number a row: the normal score, or the code of a discrete value.
    is_discrete: bool
    is_covered: np.ndarray  # False in rows whose category has no feature, and so cannot be held fixed.

    def at(self, rows: np.ndarray | slice) -> Variable:
        return Variable(
            self.tested[:, rows], self.linear[:, rows], self.score[rows], self.is_discrete, self.is_covered[rows]
        )


def variable(column: Column) -> Variable:
    """Turn a category into indicators, and a number into its normal score, that score's square and its being null."""
    is_null = np.isnan(column.values)
    distinct, codes, counts = np.unique(column.values, return_inverse=True, return_counts=True)
    if column.is_category or len(distinct) <= _FEW_VALUES:
        ranks = frequency_ranks(codes.astype(float), slice(None), _RAREST, _CATEGORIES)
        kinds = np.unique(ranks[ranks < _CATEGORIES])
        indicators = (ranks == kinds[:, None]).astype(float)
        tested = indicators[: 1 if len(kinds) == 2 else _FEW_VALUES]
        return Variable(_standardised(tested), indicators[1:], ranks.astype(float), True, ranks < _CATEGORIES)
    present = column.values[~is_null]
    middles = np.minimum((np.cumsum(counts) - counts / 2) / len(present), 1)
    score = np.where(is_null, 0, np.clip(ndtri(middles), -3, 3)[codes])
    low, high = np.quantile(present, [0.002, 0.998])
    value = np.where(is_null, 0, (np.clip(column.values, low, high) - low) / ((high - low) or 1))
    flags = [is_null] if is_null.any() else []
    if counts.max() > max(_RAREST, len(codes) / 10):  # A heap, as at zero, often has a cause of its own.
        flags.append(codes == counts.argmax())
    tested, linear = (_standardised(np.array([score, other, *flags])) for other in (score**2, value))
    return Variable(tested, linear, score, False, np.ones(len(score), bool))


class Conditioned:
    """A flexible regression on the conditions, shaped to fit the `outcome` features."""

    def __init__(self, outcome: np.ndarray, conditions: Sequence[Variable], record: np.ndarray) -> None:
        self._record = np.unique(record, return_inverse=True)[1]
        self._ranked = sorted(conditions, key=lambda one: -np.abs(one.tested @ outcome.T).max(initial=0))
        self._basis = _basis(self._ranked, len(record))
        self._gram = self._basis @ self._basis.T
        if not all(one.is_discrete for one in conditions) or len(conditions) > 2:
            # A curve of the fitted value catches a bent sum of many conditions.
            fitted = outcome[:1] - _residuals(self._basis, self._gram, outcome[:1])
            self._basis, self._gram = self._extended(_hinges(fitted[0], 7))
        self.outcome = outcome
        self.left = _residuals(self._basis, self._gram, outcome)

    def test(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the partial correlation and z-score of each feature with each outcome feature, [outcome, feature]."""
        left = _residuals(self._basis, self._gram, features)
        return _measure(self.left, left, self.left**2 @ (left**2).T, len(self._basis))

    def confirm(self, index: int, feature: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
        """Test one pair again, with a closer fit and a variance that allows for rare values and for records."""
        pair = np.array([self.outcome[index], feature])
        left = _residuals(self._basis, self._gram, pair)
        basis, gram = self._basis, self._gram
        if self._ranked:
            # Whatever the regression missed, rows with like conditions share.
            fitted = pair - left
            places = _standardised(np.vstack([fitted, *(one.score for one in self._ranked[:3])])).T
            places = places + rng.normal(0, 1e-6, places.shape)
            distances, neighbours = (part[:, 1:] for part in KDTree(places).query(places, _NEIGHBOURS + 1, eps=0.5))
            if not all(one.is_discrete for one in self._ranked) and _fades(left, distances[:, :2], neighbours[:, :2]):
                return 0.0, 0.0
            curves = [_hinges(values, 15) for values in fitted]
            crossed = _products(*(np.vstack([values, _hinges(values, 3)]) for values in fitted))
            basis, gram = self._extended(np.vstack([*curves, crossed, left[:, neighbours].mean(axis=2)]))
            left = _residuals(basis, gram, pair)
        # Two rare values may never meet in the sample, and then their products understate the variance.
        expected = np.maximum(left**2 - _residuals(basis, gram, left**2), 0).prod(axis=0).sum()
        clustered = (np.bincount(self._record, left.prod(axis=0)) ** 2).sum()
        strength, z = _measure(left[:1], left[1:], np.array(max(expected, clustered)), len(basis))
        return strength.item(), z.item()

    def _extended(self, more: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        across = self._basis @ more.T
        return np.vstack([self._basis, more]), np.block([[self._gram, across], [across.T, more @ more.T]])


def _fades(left: np.ndarray, distances: np.ndarray, neighbours: np.ndarray) -> bool:
    """Tell whether the residuals' covariance mostly vanishes between close neighbours, as a regression's error does."""
    products = (left[:, :, None] - left[:, neighbours]).prod(axis=0) / 2
    covariance = left.prod(axis=0).mean()
    return products[distances <= np.quantile(distances, 0.75)].mean() * covariance < 0.3 * covariance**2


def _measure(one: np.ndarray, other: np.ndarray, variance: np.ndarray, terms: int) -> tuple[np.ndarray, np.ndarray]:
    rows = one.shape[1]
    total = np.abs(one @ other.T)
    sizes = [np.einsum("fr,fr->f", left, left) / rows for left in (one, other)]
    strength = total / rows / np.sqrt(np.outer(*(np.maximum(size, _VARIANCE_FLOOR) for size in sizes)))
    variance = np.maximum(variance, rows * np.outer(*sizes)) + 1e-12
    return strength, total * np.sqrt(max(1 - terms / rows, 0) / variance)


def _basis(ranked: Sequence[Variable], rows: int) -> np.ndarray:
    """Take every condition's own features, then as many curves and interactions as the rows can bear."""
    needed = np.vstack([np.ones(rows), *(one.linear for one in ranked)])
    room = min(rows // 8, 200)
    extras = [_hinges(one.score, 7) for one in [one for one in ranked if not one.is_discrete][:_CURVED]]
    discrete = [one for one in ranked if one.is_discrete][:_CROSSED]
    if len(discrete) > 1:
        cells = np.ravel_multi_index([one.score.astype(int) for one in discrete], [_CATEGORIES + 1] * len(discrete))
        ranks = frequency_ranks(np.unique(cells, return_inverse=True)[1].astype(float), slice(None), 2, room // 2)
        extras.append(ranks == np.unique(ranks)[:, None])
    for one, other in combinations(ranked[:_CROSSED], 2):
        if not (one.is_discrete and other.is_discrete):
            extras.append(_products(one.tested[:4], other.tested[:4]))
    return np.vstack([needed, *extras])[: len(needed) + room]


def _residuals(basis: np.ndarray, gram: np.ndarray, features: np.ndarray) -> np.ndarray:
    weights = np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), basis @ features.T)
    return features - weights.T @ basis


def _hinges(values: np.ndarray, count: int) -> np.ndarray:
    """Give the pieces of a linear spline with knots at quantiles, closer together in the tails."""
    levels = (1 - np.cos(np.pi * np.arange(1, count + 1) / (count + 1))) / 2
    knots = np.unique(np.sort(values)[(levels * len(values)).astype(int)])
    return np.maximum(values - knots[:, None], 0)


def _products(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one[:, None] * other[None]).reshape(-1, one.shape[1])


def _standardised(features: np.ndarray) -> np.ndarray:
    """Scale to unit variance, and leave out what is constant."""
    deviations = features.std(axis=1)
    varied = features[deviations > 1e-9]
    return (varied - varied.mean(axis=1, keepdims=True)) / deviations[deviations > 1e-9, None]
