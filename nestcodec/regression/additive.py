"""A penalised additive model: lines, splines, their products with the treatment, and what those clearly miss.

Each term has a normal prior whose variance is set by the evidence (MacKay 1992), so nothing is tuned by search.

Axes: R rows, F features, P columns of the design.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, logit

from nestcodec.regression.products import Product, columns_of, missed_products

_LINES, _CURVES = 150, 16  # the most of each kind, which are the strongest
_KNOTS = 7
_ROUNDS = 6
_SEARCHES = 2
_LOOSER = 4  # the last step shrinks this much less than would predict best: an effect suffers more from bias
_MOST_LOGIT = 12.0

Curve = Callable[[np.ndarray], np.ndarray]


def standardised(features: np.ndarray) -> np.ndarray:
    """Drop the constant columns, pull wild values in, and scale the rest."""
    low, high = np.quantile(features, [0.01, 0.99], axis=0)
    reach = np.where(high > low, (high - low) / 2, np.inf)
    tame = np.clip(features, low - reach, high + reach)[:, np.ptp(features, axis=0) > 0]
    tame = tame / np.abs(tame).max(axis=0)  # so that squares cannot overflow
    return (tame - tame.mean(axis=0)) / tame.std(axis=0)


def _curve(values: np.ndarray) -> Curve | None:
    """Give a basis for a column's departures from a line, in which rougher shapes are smaller."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return None
    if len(distinct) <= _KNOTS:
        return lambda x: 0.5 * (x[:, None] == distinct)
    knots = np.unique(np.quantile(values, np.linspace(0, 1, _KNOTS)))
    size = len(knots) + 2
    waves = np.arange(1, size)
    shapes = np.cos(np.pi * np.outer(np.arange(size) + 0.5, waves) / size) * (2 / np.maximum(waves, 2)) ** 1.5
    spline = BSpline(np.pad(knots, 3, "edge"), shapes, 3)
    return lambda x: np.column_stack([spline(np.clip(x, knots[0], knots[-1])), x**2 / 4])


@dataclass(frozen=True)
class _Terms:
    lines: np.ndarray
    curves: dict[int, Curve]
    products: list[Product]
    levels: int

    def design(self, features: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the design [R, P] and each column's term [P]. Term 0, the mean of each level, is not shrunk."""
        chosen = level[:, None] == np.arange(self.levels)
        lines = features[:, self.lines]
        curves = [curve(features[:, column]) for column, curve in self.curves.items()]
        singles = np.column_stack([lines, columns_of(self.products, features)])
        blocks = [chosen, *singles.T[:, :, None], *curves]
        for contrast in chosen.T[self.levels == 2 :] - 1 / self.levels if self.levels > 1 else ():
            blocks += [*(contrast * lines[:, :_CURVES].T)[:, :, None], contrast[:, None] * lines[:, _CURVES:]]
            blocks += [contrast[:, None] * curve[:, :4] for curve in curves[: _CURVES // self.levels]]
        return np.hstack(blocks, dtype=float), np.repeat(np.arange(len(blocks)), [part.shape[1] for part in blocks])


@dataclass(frozen=True)
class Additive:
    terms: _Terms
    coefficients: np.ndarray
    least: np.ndarray  # [P]: what each column reached in training, beyond which nothing is extrapolated
    greatest: np.ndarray
    limit: float

    @staticmethod
    def fit(
        features: np.ndarray, level: np.ndarray, levels: int, target: np.ndarray, weights: np.ndarray, is_share: bool
    ) -> Additive:
        """Fit to `standardised` features and a target of unit scale. One that `is_share` is modelled by its logit."""
        centred = weights * (target - np.average(target, weights=weights))
        strength = np.abs(_scores(features, centred)) + np.abs(_scores(features**2 - 1, centred)) / 2
        ranked = np.argsort(-strength, kind="stable")
        lines = ranked[: min(_LINES, len(target) // 3)]
        curves: dict[int, Curve] = {}
        for column in lines:
            if len(curves) < min(_CURVES, len(target) // 25) and (curve := _curve(features[:, column])):
                curves[column] = curve

        products: list[Product] = []
        for left in reversed(range(_SEARCHES + 1)):
            terms = _Terms(lines, curves, products, levels)
            design, term = terms.design(features, level)
            index = design @ (coefficients := _solve(design, term, target, weights, is_share))
            mean = expit(index) if is_share else index
            steps = weights * mean * (1 - mean) if is_share else weights
            missed = missed_products(features, lines, design, weights * (target - mean), steps) if left else []
            if set(missed) <= set(products):
                break
            products = list(dict.fromkeys([*products, *missed]))
        return Additive(
            terms, coefficients, design.min(axis=0), design.max(axis=0), _MOST_LOGIT if is_share else np.inf
        )

    def index(self, features: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Give the prediction, or for a share its logit."""
        design = np.clip(self.terms.design(features, level)[0], self.least, self.greatest)
        return np.clip(design @ self.coefficients, -self.limit, self.limit)


def _scores(columns: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    return residuals @ columns / np.sqrt(residuals**2 @ columns**2 + 1e-12)


def _solve(design: np.ndarray, term: np.ndarray, target: np.ndarray, weights: np.ndarray, is_share: bool) -> np.ndarray:
    """Alternate a Newton step for the coefficients with a step for the terms' variances."""
    free, count = term == 0, len(target)
    start = np.average(target, weights=weights)
    coefficients = free * (logit(np.clip(start, 0.5 / count, 1 - 0.5 / count)) if is_share else start)
    centre, variances = coefficients, np.full(term[-1] + 1, 0.2)
    is_binary = is_share and bool(np.all((target == 0) | (target == 1)))
    noise, gram = 1.0, None
    for left in reversed(range(_ROUNDS + 2 * is_share)):
        index = design @ coefficients
        mean = expit(index) if is_share else index
        slope = np.maximum(mean * (1 - mean), 1e-4) if is_share else np.ones(count)
        if gram is None or is_share:
            scaled = design * np.sqrt(weights * slope)[:, None]
            gram = scaled.T @ scaled
        if not is_binary:
            noise = max(weights @ (target - mean) ** 2 / (slope.mean() * count), 1e-4)
        penalty = noise / np.where(free, 25.0, variances[term] * (1 if left else _LOOSER))
        inverse = cho_solve(cho_factor(gram + np.diag(penalty), check_finite=False), np.eye(len(term)), False, False)
        step = inverse @ (design.T @ (weights * (target - mean)) - penalty * (coefficients - centre))
        # A full step can overshoot where a logit is far from its start.
        coefficients = coefficients + step / (max(1, np.quantile(np.abs(design @ step), 0.98) / 4) if is_share else 1)
        used = np.bincount(term, 1 - penalty * np.diag(inverse), len(variances))
        variances = np.clip(np.bincount(term, coefficients**2, len(variances)) / np.maximum(used, 1e-9), 1e-8, 25)
    return coefficients
