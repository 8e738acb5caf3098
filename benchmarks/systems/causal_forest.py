"""EconML's causal forest, on the residuals of boosted trees cross-fitted in three folds."""

from typing import Any

import pyarrow as pa
from econml.dml import CausalForestDML

from benchmarks.systems.boosting import arrays, outcome_model, propensity_model


class Fitted:
    def __init__(self, train: pa.Table, seed: int, **_: Any) -> None:
        x, t, y = arrays(train)
        nuisances = {"model_y": outcome_model(seed), "model_t": propensity_model(seed)}
        forest = CausalForestDML(**nuisances, discrete_treatment=True, cv=3, random_state=seed)
        self.effects = forest.fit(y, t, X=x).effect(x)

    def effect(self, **_: Any) -> float:
        return float(self.effects.mean())

    def effect_by_record(self, **_: Any) -> list[float]:
        return self.effects.tolist()
