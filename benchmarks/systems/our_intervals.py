"""nestcodec's confidence intervals. They start from the data, so no model is fitted beforehand."""

from typing import Any

import pyarrow as pa

from benchmarks.systems.ours import built, edges
from nestcodec import confidence_interval


class Fitted:
    def __init__(self, train: pa.Table, seed: int, graph: list[list[str]], **options: Any) -> None:
        self.train, self.options = train, {"graph": edges(graph), "seed": seed, "progress": False, **options}

    def interval(self, **question: Any) -> dict[str, float]:
        return _bounds(confidence_interval(self.train, **built(question), **self.options))

    def arms(self, **question: Any) -> dict[str, dict[str, float]]:
        interval = confidence_interval(self.train, **built(question), **self.options)
        return {"do": _bounds(interval.do), "versus": _bounds(interval.versus)}


def _bounds(estimate: Any) -> dict[str, float]:
    return {name: float(getattr(estimate, name)) for name in ("value", "low", "high")}
