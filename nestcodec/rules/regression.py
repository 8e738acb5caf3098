"""Sparse linear fits that a few wrong rows do not disturb: orthogonal matching pursuit with trimmed least squares."""

from typing import NamedTuple

import numpy as np

_MOST_TERMS = 12
_FEWEST_ROWS = 15
_LARGEST = 1e100  # Can be squared and summed.
_TRUSTED = 0.9  # The share of rows that a fit must suit.
_CLOSE = 0.1  # A fit that leaves more of the target's spread is no equation, however coarse its rounding.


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
        self._unit = (self._centred / self._norms).astype(np.float32)
        self._squares = self._unit**2

    def explain(self, target: int, allowed: np.ndarray) -> Fit | None:
        """Give the few allowed columns of which the target is nearly a linear function, if there are any."""
        fit, residual = self._fit(target, [])
        allowed = allowed.copy()
        for _ in range(_MOST_TERMS):
            if fit.spread < 1e-9:
                break
            column = self._most_promising(residual, fit.columns, allowed)
            if column is None:
                break
            allowed[column] = False
            longer, rest = self._fit(target, [*fit.columns, column])
            if longer.spread < np.inf:
                fit, residual = longer, rest
        if not fit.columns or fit.spread > _CLOSE:
            return None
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
        limit = 3 * np.quantile(np.abs(residual[rows]), _TRUSTED)
        clipped = np.clip(np.nan_to_num(residual) / limit, -1, 1)
        basis, _ = np.linalg.qr(np.column_stack([rows, self._unit[:, chosen] * rows[:, None]]).astype(np.float32))
        clipped = (clipped - basis @ (basis.T @ clipped)).astype(np.float32)
        left = rows.astype(np.float32) @ self._squares - ((basis.T @ self._unit) ** 2).sum(axis=0)
        correlations = (
            np.abs(clipped @ self._unit) / np.sqrt(np.maximum(left, 1e-6)) / (np.linalg.norm(clipped) + 1e-30)
        )
        correlations *= allowed
        best = int(np.argmax(correlations > 0.9999 * correlations.max()))  # Of equals, the first is the simplest.
        return best if correlations[best] ** 2 * count > 2 * np.log(len(allowed)) + 4 else None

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
