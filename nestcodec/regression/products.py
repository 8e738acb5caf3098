"""Finds what an additive model misses most plainly: a jump in one feature, or a product of two.

Confounding that both regressions miss is bias, and trees alone learn such shapes only slowly.

Axes: R rows, F features, P columns of the design, C candidates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SEARCHED = 16  # features, the strongest
_MULTIPLIED = 40  # features, of which the weaker are tried only as they are
_COARSE, _FINE = 4, 40  # quantiles at which to try a jump
_MOST = 6  # of each kind, in one search
_FEWEST = 10  # rows on either side of a jump
_MOST_ROWS = 8_000


class Factor(NamedTuple):
    """A feature as it is ("line"), its size ("bend"), or whether it is above a threshold ("jump")."""

    column: int
    shape: str = "line"
    threshold: float = 0.0

    def of(self, features: np.ndarray) -> np.ndarray:
        values = features[:, self.column]
        return values if self.shape == "line" else np.abs(values) if self.shape == "bend" else values > self.threshold


Product = tuple[Factor, ...]


def columns_of(products: Sequence[Product], features: np.ndarray) -> np.ndarray:
    parts = (np.prod([factor.of(features) for factor in product], axis=0) for product in products)
    return np.column_stack([np.zeros((len(features), 0)), *parts])


def missed_products(
    features: np.ndarray, ranked: np.ndarray, design: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> list[Product]:
    """Give those that follow the residuals more closely than chance would allow, each with its own factors.

    `residuals` are already multiplied by the sampling weights, and `weights` are those of the fit's last step.
    """
    every = len(features) // _MOST_ROWS + 1
    features, design, residuals, weights = (part[::every] for part in (features, design, residuals, weights))
    if not len(ranked):
        return []
    jumps = {column: _jumps(features, column, _FINE) for column in ranked[:_SEARCHED]}
    pairs = _pairs(features, ranked, jumps, residuals)
    singles = _singles(features, [one for own in jumps.values() for one in own], design, residuals, weights)
    return [*singles, *pairs, *((factor,) for pair in pairs for factor in pair if factor.shape != "line")]


def _jumps(features: np.ndarray, column: int, count: int) -> list[Factor]:
    values = np.sort(features[:, column])
    cuts = np.unique(values[np.arange(1, count) * len(values) // count])
    below = np.searchsorted(values, cuts, "right")
    is_usable = (np.minimum(below, len(values) - below) >= _FEWEST) & (np.count_nonzero(np.diff(values)) > 1)
    return [Factor(column, "jump", cut) for cut in cuts[is_usable]]


def _centred(factors: Sequence[Factor], features: np.ndarray) -> np.ndarray:
    columns = np.array([factor.of(features) for factor in factors], float).T
    return columns - columns.mean(axis=0)


def _scores(first: np.ndarray, second: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Give the z-score of each product of two columns, [C, C]."""
    scaled = second * residuals[:, None]
    return np.abs(first.T @ scaled) / np.sqrt(first.T**2 @ scaled**2 + 1e-12)


def _best(scores: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Choose the best candidate for each key, if it stands out from so many."""
    clear = np.flatnonzero(scores > np.sqrt(2 * np.log(len(scores) + 10)))
    clear = clear[np.argsort(-scores[clear], kind="stable")]
    return clear[np.sort(np.unique(keys[clear], return_index=True)[1])][:_MOST]


def _singles(
    features: np.ndarray, jumps: list[Factor], design: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> list[Product]:
    if not jumps:
        return []
    # A spline imitates most of a jump, so only the rest of it can show in the residuals.
    columns, weighted = _centred(jumps, features), design * weights[:, None]
    ridge = weights.mean() * np.eye(design.shape[1])
    columns -= design @ np.linalg.solve(weighted.T @ design + ridge, weighted.T @ columns)
    scores = _scores(np.ones((len(features), 1)), columns, residuals)[0]
    return [(jumps[at],) for at in _best(scores, np.array([jump.column for jump in jumps]))]


def _pairs(
    features: np.ndarray, ranked: np.ndarray, jumps: dict[int, list[Factor]], residuals: np.ndarray
) -> list[Product]:
    factors = [Factor(column) for column in ranked[:_MULTIPLIED]]
    for column in (column for column, own in jumps.items() if own):
        factors += [Factor(column, "bend"), *_jumps(features, column, _COARSE)]
    columns, owner = _centred(factors, features), np.array([factor.column for factor in factors])
    first, second = np.nonzero(owner[:, None] < owner)
    scores = _scores(columns, columns, residuals)[first, second]

    def sharpened(factor: Factor, other: Factor) -> Factor:
        if factor.shape != "jump":
            return factor
        options = [factor, *jumps[factor.column]]
        return options[np.argmax(_scores(_centred([other], features), _centred(options, features), residuals))]

    # Plain products are the commonest and the fewest, so they compete only with each other.
    keys, plain = (
        owner[first] * features.shape[1] + owner[second],
        np.maximum(first, second) < len(ranked[:_MULTIPLIED]),
    )
    found: list[Product] = []
    for at in (*np.flatnonzero(plain)[_best(scores[plain], keys[plain])], *_best(scores, keys)):
        one = sharpened(factors[first[at]], factors[second[at]])
        found.append((one, sharpened(factors[second[at]], one)))
    return found
