"""A discrete Bayesian network from a BIF file, with exact marginals under an intervention."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Network:
    states: dict[str, list[str]]
    parents: dict[str, list[str]]
    tables: dict[str, np.ndarray]  # An axis for each parent, then the node's own.

    @property
    def graph(self) -> nx.DiGraph:
        return nx.DiGraph(self.parents).reverse()

    def sample(self, n: int, seed: int) -> pa.Table:
        generator = np.random.default_rng(seed)
        codes: dict[str, np.ndarray] = {}
        for node in nx.topological_sort(self.graph):
            cumulative = self.tables[node].cumsum(axis=-1)[tuple(codes[parent] for parent in self.parents[node])]
            codes[node] = (generator.random((n, 1)) > cumulative[..., :-1]).sum(axis=-1)
        return pa.table({node: pa.array(states).take(codes[node]) for node, states in self.states.items()})

    def marginal(self, node: str, do: Mapping[str, str]) -> np.ndarray:
        """Give P(node | do), by summing the product of its ancestors' tables."""
        cut = replace(self, parents=self.parents | {field: [] for field in do})
        tables = self.tables | {field: np.array(self.states[field]) == value for field, value in do.items()}
        axes = {name: axis for axis, name in enumerate([node, *sorted(nx.ancestors(cut.graph, node))])}
        operands: list[Any] = []
        for name in axes:
            operands += [tables[name].astype(float), [axes[other] for other in (*cut.parents[name], name)]]
        return np.einsum(*operands, [0], optimize=("greedy", 10**7))

    def counted(self, records: pa.Table) -> Network:
        """Estimate the tables from records, with one imagined record spread over each row."""
        codes = {node: pc.index_in(records[node], pa.array(states)).to_numpy() for node, states in self.states.items()}
        tables = {}
        for node, table in self.tables.items():
            counts = np.full(table.shape, 1 / table.shape[-1])
            np.add.at(counts, tuple(codes[name] for name in (*self.parents[node], node)), 1)
            tables[node] = counts / counts.sum(axis=-1, keepdims=True)
        return replace(self, tables=tables)


def read_bif(path: Path) -> Network:
    """Read the form that the bnlearn repository's networks take: a `table` for a root, else a line for each case."""
    text = path.read_text(encoding="utf-8")
    variables = re.findall(r"variable\s+(\S+)\s*\{[^{]*\{([^}]*)\}", text)
    states = {node: _words(listed) for node, listed in variables}
    parents, tables = {}, {}
    for heading, body in re.findall(r"probability\s*\(([^)]*)\)\s*\{([^}]*)\}", text):
        node, *parents[node] = _words(heading)
        table = np.full([len(states[name]) for name in (*parents[node], node)], np.nan)
        for case, numbers in re.findall(r"(?:\(([^)]*)\)|table)([^;]*);", body):
            row = tuple(states[parent].index(state) for parent, state in zip(parents[node], _words(case), strict=True))
            table[row] = np.array(_words(numbers), float)
        tables[node] = table / table.sum(axis=-1, keepdims=True)
    return Network(states, parents, tables)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,|]+", text)
