"""Bayesian additive regression trees, from stochtree, with the treatment and its propensity among the covariates."""

from typing import Any

import numpy as np
import pyarrow as pa
from stochtree import BARTModel

from benchmarks.systems.boosting import arrays, propensity_model


class Fitted:
    def __init__(self, train: pa.Table, seed: int, **_: Any) -> None:
        x, t, y = arrays(train)
        x = np.column_stack([x, propensity_model(seed).fit(x, t).predict_proba(x)[:, 1]])
        model = BARTModel()
        model.sample(np.column_stack([x, t]), y, num_gfr=10, num_mcmc=300, general_params={"random_seed": seed})
        # Sampling keeps its predictions for the arm that each record had, so only the other arm is left to predict.
        other = model.predict(np.column_stack([x, 1 - t]), type="mean", terms="y_hat")
        self.effects = (2 * t - 1) * (model.y_hat_train.mean(axis=1) - other)

    def effect(self, **_: Any) -> float:
        return float(self.effects.mean())

    def effect_by_record(self, **_: Any) -> list[float]:
        return self.effects.tolist()
