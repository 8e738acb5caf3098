"""One seed's draws from a flat simulator, which every system gets alike, and the interventions to ask about."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa

from benchmarks.harness import Job, Settings, query
from benchmarks.systems import TRUTH
from nestcodec.examples import FLAT

PUBLISHED = ("loan", "collider", "mgraph")
STEPS = (-1, -0.5, 0.5, 1)  # Deviations from the mean at which to intervene.


class Trial:
    """`worlds` holds no intervention and then each of them; a world's number also picks its random streams."""

    def __init__(self, name: str, seed: int, settings: Settings) -> None:
        self.name, self.seed, self.simulator = name, seed, FLAT[name]
        self.graph = nx.DiGraph(self.simulator.graph)
        self.train = self.simulator.sample(settings.training_size(5000), seed=self.stream(0))
        self.validation = self.simulator.sample(settings.size(2500), seed=self.stream(1))
        self.worlds: list[dict[str, Any]] = [{}]
        self.worlds += [{field: value} for field in self.simulator.treatments for value in self._levels(field)]

    def stream(self, number: int) -> int:
        """Give a seed that no other draw of any trial uses."""
        return 1000 * self.seed + number

    def _levels(self, field: str) -> list[Any]:
        values = self.train[field].to_numpy()
        distinct = np.unique(values)
        if len(distinct) <= 2 or values.dtype.kind not in "fi":
            return distinct.tolist()
        if self.name in PUBLISHED:
            return [float(values.mean() + step * values.std()) for step in STEPS]
        # A deviation below the mean of a skewed field may be impossible; the matching quantile never is.
        return np.quantile(values, [NormalDist().cdf(step) for step in STEPS], method="nearest").tolist()

    def job(self, system: str, n: int, queries: dict[str, Any], **options: Any) -> Job:
        """Ask for n records of each world, as "sample NUMBER", after the other queries."""
        options |= {"graph": self.simulator.graph, "validation": self.validation}
        if system == TRUTH:
            options["simulator"] = self.name
        samples = {
            f"sample {world}": query("sample", n=n, do=do or None, seed=self.stream(100 + world))
            for world, do in enumerate(self.worlds)
        }
        return Job(self.train, self.seed, options, queries | samples)

    def reference(self, world: int, n: int) -> pa.Table:
        return self.simulator.sample(n, do=self.worlds[world], seed=self.stream(200 + world))

    def descendants(self, world: int) -> list[str]:
        [field] = self.worlds[world]
        return sorted(nx.descendants(self.graph, field))

    def standardised(self, table: pa.Table, fields: Sequence[str] | None = None) -> np.ndarray:
        """Give records by columns, each field with a variance of one in training. Text becomes indicators."""
        blocks = []
        for field in self.train.column_names if fields is None else fields:
            training, values = self._columns(self.train, field), self._columns(table, field)
            blocks.append((values - training.mean(axis=0)) / np.sqrt(training.var(axis=0).sum()))
        return np.hstack(blocks)

    def _columns(self, table: pa.Table, field: str) -> np.ndarray:
        values = table[field].to_numpy()[:, None]
        return (values == self.train[field].unique().to_pylist() if values.dtype == object else values).astype(float)
