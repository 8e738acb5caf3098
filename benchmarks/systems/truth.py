"""The simulator itself, posing as a fitted model. Its scores are the floor that sampling noise sets."""

from typing import Any

import pyarrow as pa

from nestcodec.examples import FLAT


class Fitted:
    def __init__(self, train: pa.Table, simulator: str, **_: Any) -> None:
        self.sample = FLAT[simulator].sample

    def counterfactual(self, **_: Any) -> pa.Table:
        raise NotImplementedError("its counterfactuals are the reference")
