"""nestcodec, through its public interface."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import nestcodec as nc
from nestcodec import fit  # The package imports lazily, and imports are not to be timed.


class Fitted:
    def __init__(self, train: pa.Table, seed: int, graph: list[list[str]] | None = None, **options: Any) -> None:
        self.train = train
        self.graph = None if graph is None else [(cause, effect) for cause, effect in graph]
        self.model = fit(train, graph=self.graph, seed=seed, progress=False, **options)

    def epochs(self) -> float:
        return float(self.model.history.epochs)

    def sample(self, n: int, seed: int, do: dict[str, Any] | None = None) -> pa.Table:
        return self.model.sample(n, do=do, seed=seed)

    def counterfactual(self, records: pa.Table, do: dict[str, Any], seed: int) -> pa.Table:
        return self.model.counterfactual(records, do, seed=seed)

    def effect(self, **question: Any) -> float:
        return float(self.model.effect(**question).value)

    def interval(self, **question: Any) -> dict[str, float]:
        interval = nc.confidence_interval(self.train, graph=self.graph, **question)
        return {name: float(getattr(interval, name)) for name in ("value", "low", "high")}

    def marginals(self, n: int, seed: int, do: dict[str, Any]) -> dict[str, dict[str, float]]:
        """Give each field's shares of its categories, which are far smaller to hand back than the sample."""
        sample = self.sample(n, seed, do)
        return {
            name: {row["values"]: row["counts"] / n for row in pc.value_counts(sample[name]).to_pylist()}
            for name in sample.column_names
        }
