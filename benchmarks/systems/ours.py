"""nestcodec, through its public interface."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import nestcodec as nc
from nestcodec import fit  # The package imports lazily, and imports are not to be timed.


def edges(graph: list[list[str]] | None) -> list[tuple[str, str]] | None:
    return None if graph is None else [(cause, effect) for cause, effect in graph]


def built(value: Any) -> Any:
    """Make the objects that `harness.instance` describes."""
    if not isinstance(value, dict):
        return value
    if "$instance" in value:
        return getattr(nc, value["$instance"])(**value["arguments"])
    return {key: built(part) for key, part in value.items()}


class Fitted:
    def __init__(self, train: pa.Table, seed: int, graph: list[list[str]] | None = None, **options: Any) -> None:
        self.seed = seed
        self.model = fit(train, graph=edges(graph), seed=seed, progress=False, **options)

    def epochs(self) -> float:
        return float(self.model.history.epochs)

    def sample(self, n: int, seed: int, do: dict[str, Any] | None = None) -> pa.Table:
        return self.model.sample(n, do=do, seed=seed)

    def counterfactual(self, records: pa.Table, do: dict[str, Any], seed: int) -> pa.Table:
        return self.model.counterfactual(records, do, seed=seed)

    def effect(self, **question: Any) -> float:
        return float(self.model.effect(**built(question)).value)

    def arms(self, **question: Any) -> dict[str, dict[str, float]]:
        effect = self.model.effect(**built(question), seed=self.seed)
        return {"do": {"value": float(effect.do.mean)}, "versus": {"value": float(effect.versus.mean)}}

    def effect_by_record(self, **question: Any) -> list[float]:
        return self.model.effect_by_record(**built(question)).tolist()

    def marginals(self, n: int, seed: int, do: dict[str, Any]) -> dict[str, dict[str, float]]:
        """Give each field's shares of its categories, which are far smaller to hand back than the sample."""
        sample = self.sample(n, seed, do)
        return {
            name: {row["values"]: row["counts"] / n for row in pc.value_counts(sample[name]).to_pylist()}
            for name in sample.column_names
        }
