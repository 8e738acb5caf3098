"""Confounded, nonlinear studies of one treatment, whose true propensity and outcome means are known."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from benchmarks.suites.effects.study import TRUTH_RECORDS, TRUTH_SEED
from nestcodec.examples.simulator import NoiseSource, Values, logistic

COVARIATES = 6
LEAST_PROPENSITY = 0.04  # Every record could have had either arm, so an honest interval exists.


@dataclass(frozen=True)
class Design:
    """The functions take `x` as [covariates, records]. The covariates are correlated standard normals."""

    log_odds: Callable[[np.ndarray], np.ndarray]  # Of treatment.
    mean: Callable[[np.ndarray, Values], np.ndarray]  # Of the outcome, given the treatment too.
    outcome: Callable[[NoiseSource, np.ndarray], np.ndarray]  # A draw with that mean.

    def propensity(self, x: np.ndarray) -> np.ndarray:
        return LEAST_PROPENSITY + (1 - 2 * LEAST_PROPENSITY) * logistic(self.log_odds(x))

    def sample(self, n: int, seed: int) -> pa.Table:
        x, t, y = self._draw(n, seed)
        return pa.table({f"x{number}": column for number, column in enumerate(x)} | {"t": t, "y": y})

    def truth(self, n: int) -> tuple[float, float]:
        """Give the average effect, and the standard error of an efficient estimate from n records (Hahn 1998)."""
        x, t, y = self._draw(TRUTH_RECORDS, TRUTH_SEED)
        effects, propensity = self.mean(x, 1) - self.mean(x, 0), self.propensity(x)
        scores = effects + (y - self.mean(x, t)) / np.where(t, propensity, propensity - 1)
        return float(effects.mean()), float(scores.std() / np.sqrt(n))

    def without_effect(self) -> Design:
        """Give the design with twice the log odds, and a treatment that does nothing."""
        return replace(self, log_odds=lambda x: 2 * self.log_odds(x), mean=lambda x, t: self.mean(x, 0))

    def _draw(self, n: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        u = NoiseSource(n, seed)
        x = 0.5 * u.normal() + np.sqrt(0.75) * np.stack([u.normal() for _ in range(COVARIATES)])
        t = u.bernoulli(self.propensity(x))
        return x, t, self.outcome(u, self.mean(x, t))


DESIGNS = {
    "curved": Design(
        lambda x: 0.5 * x[0] ** 2 + np.sin(1.5 * x[1]) + 0.4 * x[2] - 0.5,
        lambda x, t: 0.7 * x[0] ** 2 + np.sin(1.5 * x[1]) + 0.5 * x[2] + t * (1 + 0.5 * np.tanh(x[3])),
        lambda u, mean: mean + u.normal(),
    ),
    "steps": Design(
        lambda x: 1.5 * (x[0] > 0) * (x[1] > -0.5) + 0.9 * (np.abs(x[2]) > 1) - 1.2,
        lambda x, t: 2 * (x[0] > 0) * (x[1] > -0.5) + np.abs(x[2]) + 0.5 * x[3] * x[4] + t * (x[1] > 0),
        lambda u, mean: mean + 0.8 * u.student(5),
    ),
    "binary": Design(
        lambda x: 0.6 * x[0] * x[1] + np.abs(x[2]) + 0.5 * x[3] - 1,
        lambda x, t: logistic(0.8 * x[0] * x[1] + 1.2 * np.abs(x[2]) + 0.6 * x[3] - 2 + 0.7 * t),
        lambda u, mean: u.bernoulli(mean),
    ),
    "skewed": Design(
        lambda x: np.maximum(x[0], x[1]) + 0.8 * np.cos(2 * x[2]) - 1,
        lambda x, t: np.exp(0.5 * np.maximum(x[0], x[1]) + 0.4 * np.cos(2 * x[2]) + t * (0.2 + 0.1 * x[3])),
        lambda u, mean: mean * u.gamma(3),
    ),
}
