"""Cross-fitted regressions: an additive model, then boosted trees on what it leaves, as far as they help.

Axes: R rows, F features, L levels of a treatment, S repeats of the split.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from threadpoolctl import ThreadpoolController
lazy from sklearn.ensemble import HistGradientBoostingRegressor

from nestcodec.regression.additive import Additive, standardised

_FOLDS = 5
_MOST_REPEATS = 4
_REPEATED_ROWS = 6_000  # splits are repeated until they have seen about this many rows
FEWEST_ROWS = 20  # for more than a mean
_TREE_ROWS = 200
_MOST_ROWS = 50_000  # to learn from, or to predict at once
_BINS = 64


@dataclass(frozen=True)
class CrossFitter:
    """Predicts each row from the units in other folds.

    Attributes:
        folds: [S, units].
        weights: each unit's sampling weight.
    """

    folds: np.ndarray
    weights: np.ndarray
    seed: int

    @staticmethod
    def of(strata: np.ndarray, weights: np.ndarray, rows: int, seed: int) -> CrossFitter:
        """Deal each stratum evenly into folds. `rows` is how many all the regressions will see."""
        rng, count = np.random.default_rng(seed), len(strata)
        repeats = int(np.clip(round(_REPEATED_ROWS / max(rows, 1)), 1, _MOST_REPEATS))
        orders = [np.lexsort((rng.random(count), strata)) for _ in range(repeats)]
        folds = _FOLDS if count < _MOST_ROWS else 2
        return CrossFitter(np.argsort(orders, axis=1) % folds, weights, int(rng.integers(2**31)))

    def regression(
        self,
        unit: np.ndarray,
        features: np.ndarray,
        target: np.ndarray,
        level: np.ndarray | None = None,
        levels: int = 1,
        known: np.ndarray | None = None,
        trees: bool = True,
    ) -> np.ndarray:
        """Give E[target | features, level] at every level, [R, L]. Only the rows that are `known` teach it."""
        level = np.zeros(len(unit), int) if level is None else level
        known = np.ones(len(unit), bool) if known is None else known
        seen = target[known]
        if not len(seen) or np.ptp(seen) <= 1e-12 * np.abs(seen).max():
            return np.full((len(unit), levels), seen[0] if len(seen) else 0.0)
        if len(seen) < FEWEST_ROWS:
            return np.full((len(unit), levels), seen.mean())
        is_share = bool(seen.min() >= 0 and seen.max() <= 1)
        centre, scale = (0.0, 1.0) if is_share else (seen.mean(), seen.std())
        weights = self.weights[unit] * self.weights[unit].sum() / np.sum(self.weights[unit] ** 2)
        task = _Task(standardised(features), (target - centre) / scale, level, levels, known, weights, is_share)
        predictions = []
        for folds in self.folds[:, unit]:
            index, correction = task.out_of_fold(folds, trees and len(seen) >= _TREE_ROWS, self.seed)
            share = task.worth(index, correction)
            trees = share > 0  # trees that did not help are not grown again
            predictions.append(task.mean(index + share * correction))
        return centre + scale * np.mean(predictions, axis=0)

    def probabilities(self, unit: np.ndarray, features: np.ndarray, level: np.ndarray, levels: int) -> np.ndarray:
        """Give each level's calibrated probability, [R, L]."""
        columns = []
        for one in range(levels == 2, levels):
            is_one = (level == one).astype(float)
            columns.append(_calibrated(self.regression(unit, features, is_one)[:, 0], is_one, self.weights[unit]))
        chances = np.column_stack([1 - columns[0], *columns] if levels == 2 else columns)
        return chances / chances.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class _Task:
    features: np.ndarray  # [R, F]
    target: np.ndarray
    level: np.ndarray
    levels: int
    known: np.ndarray
    weights: np.ndarray
    is_share: bool

    def mean(self, index: np.ndarray) -> np.ndarray:
        return expit(index) if self.is_share else index

    def out_of_fold(self, folds: np.ndarray, trees: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the additive model's index and the trees' correction to it, each [R, L]."""
        index, correction = np.zeros((2, len(folds), self.levels))
        for fold in np.unique(folds):
            train, test = np.flatnonzero((folds != fold) & self.known), np.flatnonzero(folds == fold)
            if not len(train):
                continue
            if len(train) > _MOST_ROWS:
                train = np.random.default_rng(seed).choice(train, _MOST_ROWS, replace=False)
            features, level = self.features[train], self.level[train]
            model = Additive.fit(features, level, self.levels, self.target[train], self.weights[train], self.is_share)
            boosted = self._boost(train, model.index(features, level), seed) if trees else None
            for rows in np.array_split(test, len(test) // _MOST_ROWS + 1):
                for one in range(self.levels):
                    level = np.full(len(rows), one)
                    index[rows, one] = model.index(self.features[rows], level)
                    if boosted is not None:
                        correction[rows, one] = boosted(np.column_stack([self.features[rows], level, index[rows, one]]))
        return index, correction

    def _boost(self, train: np.ndarray, index: np.ndarray, seed: int) -> Callable[[np.ndarray], np.ndarray]:
        """Fit trees to the Newton step from `index`, and give the function that predicts it."""
        mean = self.mean(index)
        slope = np.maximum(mean * (1 - mean), 0.02) if self.is_share else np.ones(len(train))
        inputs = np.column_stack([self.features[train], self.level[train], index])
        edges = np.quantile(inputs, np.linspace(0, 1, _BINS + 1)[1:-1], axis=0).T

        def binned(columns: np.ndarray) -> np.ndarray:  # weighted quantiles, which the trees would take, are slow
            pairs = zip(edges, columns.T, strict=True)
            return np.column_stack([own.searchsorted(x) + own.searchsorted(x, "right") for own, x in pairs])

        trees = HistGradientBoostingRegressor(
            learning_rate=0.15,
            max_iter=200,
            max_leaf_nodes=6 if len(train) < 2_000 else 10,
            early_stopping=True,
            validation_fraction=0.2,
            n_iter_no_change=6,
            random_state=seed,
        )
        on_one_thread = _thread_pools().wrap(limits=1, user_api="openmp")  # more would only wait for each other
        on_one_thread(trees.fit)(binned(inputs), (self.target[train] - mean) / slope, self.weights[train] * slope)
        return lambda columns: on_one_thread(trees.predict)(binned(columns))

    def worth(self, index: np.ndarray, correction: np.ndarray) -> float:
        """Give the share of the correction that predicts best."""
        rows = np.flatnonzero(self.known)
        shares = np.linspace(0, 1.25, 6)
        tried = index[rows, self.level[rows]] + shares[:, None] * correction[rows, self.level[rows]]
        losses = (
            np.logaddexp(0, tried) - self.target[rows] * tried if self.is_share else (self.target[rows] - tried) ** 2
        )
        return float(shares[np.argmin(losses @ self.weights[rows])])


@cache
def _thread_pools() -> ThreadpoolController:
    """Call it once the trees are imported: a caller's earlier limit misses their pool, which did not yet exist."""
    return ThreadpoolController()


def _calibrated(chances: np.ndarray, happened: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rescale the logits to fit (Platt 1999). Predictions that are only noise, as in a trial, become the mean."""
    if not np.ptp(happened):
        return happened
    index = logit(np.clip(chances, 1e-6, 1 - 1e-6))
    design = np.column_stack([np.ones(len(index)), index - index.mean()])
    weights = weights / weights.sum()

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = design @ line
        return weights @ (np.logaddexp(0, fitted) - happened * fitted), weights * (expit(fitted) - happened) @ design

    best = minimize(loss, [index.mean(), 1.0], jac=True, bounds=[(None, None), (0, 1.5)], tol=1e-10)
    return expit(design @ best.x)
