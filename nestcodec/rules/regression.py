"""Sparse linear fits that a few wrong rows do not disturb: orthogonal matching pursuit with trimmed least squares."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_MOST_TERMS = (10, 40)  # in the widest pools, and in any
_SCREENING_STEPS = 1e8
_ATTEMPTS = 3
_FEWEST_ROWS = 15
_WIDE = 300  # columns, beyond which correlations are taken in 32 bits
_LARGEST = 1e100  # Can be squared and summed.
CLOSE = 0.1  # A fit that leaves more of the target's spread is no equation, however coarse its rounding.
_TRUSTED = 0.9  # The share of rows that a fit must suit.


class Fit(NamedTuple):
    columns: list[int]
    weights: np.ndarray
    spread: float  # The residual that the trusted rows stay within, as a share of the target's standard deviation.


class Design:
    """The columns from which targets are explained. `values` is [row, column], with NaN for null."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = _without_outliers(np.where(np.abs(values) < _LARGEST, values, np.nan))
        self._present = ~np.isnan(self.values)
        counts = np.maximum(self._present.sum(axis=0), 1)
        self._centred = np.nan_to_num(self.values - np.nansum(self.values, axis=0) / counts)
        self._norms = np.linalg.norm(self._centred, axis=0) + 1e-300
        self._unit = (self._centred / self._norms).astype(np.float32 if values.shape[1] > _WIDE else np.float64)
        self._squares = self._unit**2
        self._threshold = 2 * np.log(values.shape[1]) + 4  # that the best of so many chi-squares seldom passes

    def promising(self, targets: list[int], allowed: np.ndarray, least: float) -> list[tuple[int, int]]:
        """Pursue all the targets at once, on the correlations alone. `allowed` is [target, column].

        Give the number of each target of whose variance the `least` share is explained, the best first, with how many
        columns that took.
        """
        unit, rows = self._centred / self._norms, self._present[:, targets].sum(axis=0)
        gram, active = unit.T @ unit, np.arange(len(targets))
        explained, steps = np.zeros(len(targets)), np.zeros(len(targets), int)
        covariances, variances, basis = gram[targets] * allowed, np.ones(allowed.shape), list[np.ndarray]()
        for _ in range(int(np.clip(np.sqrt(_SCREENING_STEPS / allowed.size), *_MOST_TERMS))):
            gains = covariances**2 / np.maximum(variances, 1e-12) * allowed[active]
            best, gain, left = gains.argmax(axis=1), gains.max(axis=1), 1 - explained[active]
            goes_on = (gain * rows[active] > self._threshold * left) & (left > 1e-9)
            if not goes_on.all():
                active, best, covariances, variances, *basis = (
                    each[goes_on] for each in (active, best, covariances, variances, *basis)
                )
            if not len(active):
                break
            chosen = np.arange(len(active)), best
            length = np.sqrt(np.maximum(variances[chosen], 1e-12))[:, None]
            basis.append((gram[best] - sum(each[chosen][:, None] * each for each in basis)) / length)
            weight = covariances[chosen][:, None] / length
            covariances, variances = covariances - weight * basis[-1], variances - basis[-1] ** 2
            explained[active] += weight[:, 0] ** 2
            steps[active] += 1
        # Where the target is null, the others vary to no purpose.
        scores = np.minimum(explained * len(unit) / np.maximum(rows, 1), 1) + explained
        return [
            (at, steps[at]) for at in np.argsort(-scores.round(9), kind="stable") if scores[at] - explained[at] > least
        ]

    def fits(self, target: int, allowed: np.ndarray, expected: int) -> Iterator[Fit]:
        """Give the best fit, and while they are close, others in case it is no equation."""
        allowed = allowed.copy()
        for _ in range(_ATTEMPTS):
            yield (fit := self._best(target, allowed, expected))
            if fit.spread > CLOSE:
                return
            # A second column may only have told how the target was rounded.
            if len(fit.columns) == 2:
                yield from (self._fit(target, [column])[0] for column in fit.columns)
            allowed[fit.columns[0]] = False  # It may only have resembled the true ones.

    def _best(self, target: int, allowed: np.ndarray, expected: int) -> Fit:
        """Give the few allowed columns of which the target is most nearly a linear function."""
        fit, residual = self._fit(target, [])
        allowed = allowed.copy()
        for _ in range(expected + 4):
            if fit.spread < 1e-9:
                break
            column = self._most_promising(residual, fit.columns, allowed)
            if column is None:
                break
            allowed[column] = False
            longer, rest = self._fit(target, [*fit.columns, column])
            if longer.spread < np.inf:
                fit, residual = longer, rest
        if not fit.columns or fit.spread > CLOSE:
            return fit._replace(spread=np.inf)
        # A column that only resembled the true ones is of no use once they are in.
        for column in fit.columns[::-1] if len(fit.columns) > 1 else []:
            shorter, _ = self._fit(target, [other for other in fit.columns if other != column])
            if shorter.columns and shorter.spread < 1.25 * fit.spread + 1e-9:
                fit = shorter
        return fit

    def _most_promising(self, residual: np.ndarray, chosen: list[int], allowed: np.ndarray) -> int | None:
        """Give the column of highest partial correlation with the residual, unless chance explains it."""
        rows = ~np.isnan(residual)
        count = rows.sum()
        if count < _FEWEST_ROWS:
            return None
        limit = 3 * np.sort(np.abs(residual[rows]))[int(_TRUSTED * count)]
        clipped = np.clip(np.nan_to_num(residual) / limit, -1, 1)
        basis, _ = np.linalg.qr(np.column_stack([rows, self._unit[:, chosen] * rows[:, None]]))
        clipped = (clipped - basis @ (basis.T @ clipped)).astype(basis.dtype)
        left = rows.astype(basis.dtype) @ self._squares - ((basis.T @ self._unit) ** 2).sum(axis=0)
        correlations = (
            np.abs(clipped @ self._unit)
            / np.sqrt(np.maximum(left, 8 * np.finfo(basis.dtype).eps))
            / (np.linalg.norm(clipped) + 1e-30)
        )
        correlations *= allowed
        best = int(np.argmax(correlations > 0.9999 * correlations.max()))  # Of equals, the first is the simplest.
        return best if correlations[best] ** 2 * count > self._threshold else None

    def _fit(self, target: int, columns: list[int]) -> tuple[Fit, np.ndarray]:
        rows = self._present[:, [target, *columns]].all(axis=1)
        residual = np.full(len(rows), np.nan)
        y = self._centred[rows, target]
        if len(y) < _FEWEST_ROWS + 2 * len(columns) or not np.ptp(y):
            return Fit(columns, np.zeros(len(columns)), np.inf), residual
        x = np.column_stack([self._centred[np.ix_(rows, columns)] / self._norms[columns], np.ones(len(y))])
        trusted, rank = np.ones(len(y), bool), int(_TRUSTED * len(y))
        for _ in range(4 if columns else 1):
            weights = np.linalg.lstsq(x[trusted], y[trusted], rcond=1e-11)[0]
            errors = np.abs(y - x @ weights)
            reach = np.partition(errors, rank)[rank]
            trusted = errors <= 2 * reach + 1e-12 * y.std()
        residual[rows] = y - x @ weights
        return Fit(columns, weights[:-1] / self._norms[columns], float(reach / y.std())), residual


def _without_outliers(values: np.ndarray) -> np.ndarray:
    """Blank the values so far out that one of them would steer a fit."""
    ordered, counts = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    low, high = (ordered[(share * (counts - 1)).round().astype(int), np.arange(len(counts))] for share in (0.04, 0.96))
    margin = np.where(high > low, 2 * (high - low), np.inf)
    return np.where((values < low - margin) | (values > high + margin), np.nan, values)
