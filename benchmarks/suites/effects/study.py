"""What the studies share. Most call their treatment `t` and their outcome `y`, as the peers expect."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.harness import Settings
from benchmarks.report import Row
from benchmarks.systems import OURS

TRUTH_RECORDS, TRUTH_SEED = 400_000, 10**6
TREATMENT: dict[str, Any] = {"outcome": "y", "do": {"t": True}, "versus": {"t": False}}
ADJUSTED: dict[str, Any] = {"graph": [("t", "y")], "others": "causes"}


def systems(settings: Settings) -> list[str]:
    return [OURS, *settings.peers_in("effects")]


def spread(estimates: Sequence[float]) -> Row:
    return {"estimate": fmean(estimates), "s.d. over seeds": stdev(estimates) if len(estimates) > 1 else None}


def least_squares(table: pa.Table, covariates: Sequence[np.ndarray] = ()) -> tuple[float, float]:
    """Give the coefficient of `t` in the regression of `y` on it and the covariates, and its robust (HC1) error."""
    design = np.column_stack([table["t"].to_numpy(), np.ones(len(table)), *covariates])
    (n, terms), y, inverse = design.shape, table["y"].to_numpy().astype(float), np.linalg.pinv(design)
    coefficients = inverse @ y
    influence = inverse[0] * (y - design @ coefficients)
    return float(coefficients[0]), float(np.sqrt(influence @ influence * n / (n - terms)))
