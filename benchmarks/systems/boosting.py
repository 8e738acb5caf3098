"""What the estimators of effects share: their inputs as arrays, and boosted trees for their nuisance models.

They answer one question, that of the boolean `t` on `y` adjusted for every other field, and only about the training
records. So they ignore the graph and the arguments of a query.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

# On a few thousand records scikit-learn's defaults overfit the propensity, which would make the peers easy to beat.
SHALLOW = {"max_depth": 3, "learning_rate": 0.05}


def arrays(table: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the covariates, with text as indicators, the treatment and the outcome."""
    covariates = pd.get_dummies(table.drop_columns(["t", "y"]).to_pandas())
    return covariates.to_numpy(float), table["t"].to_numpy().astype(int), table["y"].to_numpy().astype(float)


def propensity_model(seed: int) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(max_iter=300, early_stopping=True, random_state=seed, **SHALLOW)


def outcome_model(seed: int) -> HistGradientBoostingRegressor:
    return HistGradientBoostingRegressor(max_iter=200, random_state=seed, **SHALLOW)
