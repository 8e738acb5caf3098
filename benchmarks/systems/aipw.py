"""Augmented inverse-probability weighting, with boosted trees cross-fitted in five folds."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.model_selection import StratifiedKFold

from benchmarks.systems.boosting import arrays, outcome_model, propensity_model

FOLDS = 5
LEAST_PROPENSITY = 0.01


class Fitted:
    def __init__(self, train: pa.Table, seed: int, **_: Any) -> None:
        x, t, y = arrays(train)
        propensity, means = np.empty(len(y)), np.empty((2, len(y)))
        for seen, unseen in StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(x, t):
            propensity[unseen] = propensity_model(seed).fit(x[seen], t[seen]).predict_proba(x[unseen])[:, 1]
            outcome = outcome_model(seed).fit(np.column_stack([x, t])[seen], y[seen])
            for arm in (0, 1):
                means[arm, unseen] = outcome.predict(np.column_stack([x[unseen], np.full(len(unseen), arm)]))
        propensity = propensity.clip(LEAST_PROPENSITY, 1 - LEAST_PROPENSITY)
        self.effects = means[1] - means[0]
        self.scores = self.effects + t * (y - means[1]) / propensity - (1 - t) * (y - means[0]) / (1 - propensity)

    def effect(self, **_: Any) -> float:
        return float(self.scores.mean())

    def effect_by_record(self, **_: Any) -> list[float]:
        """Give the outcome model's own contrast, since the weighting corrects only the average."""
        return self.effects.tolist()

    def interval(self, level: float, **_: Any) -> dict[str, float]:
        value, error = self.effect(), float(self.scores.std(ddof=1) / np.sqrt(len(self.scores)))
        reach = NormalDist().inv_cdf((1 + level) / 2) * error
        return {"value": value, "low": value - reach, "high": value + reach}
