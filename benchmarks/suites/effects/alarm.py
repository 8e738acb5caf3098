"""Interventions on a discrete network whose exact marginals are known."""

from pathlib import Path
from statistics import fmean

import networkx as nx
import numpy as np
import pyarrow.compute as pc

from benchmarks.harness import Job, Settings, query, run
from benchmarks.networks import read_bif
from benchmarks.report import Table, averaged
from benchmarks.systems import OURS

FEWEST_RECORDS = 50  # A state that is rarer in training is not set.


def alarm(settings: Settings, folder: Path) -> Table:
    network, runs = read_bif(folder / "alarm.bif"), []
    graph, n = network.graph, settings.size(100_000)
    for seed in settings.seed_range(1):
        train = network.sample(settings.training_size(10_000), seed)
        worlds = {
            f"{node}={row['values']}": {node: row["values"]}
            for node in graph
            for row in pc.value_counts(train[node]).to_pylist()
            if graph.out_degree(node) and row["counts"] >= FEWEST_RECORDS
        }
        queries = {label: query("marginals", n=n, do=do, seed=seed) for label, do in worlds.items()}
        [answers] = run(OURS, [Job(train, seed, {"graph": list(graph.edges)}, queries)], settings)
        counted = network.counted(train)
        distances: dict[str, dict[str, float]] = {OURS: {}, "counted tables": {}}
        for label, do in worlds.items():
            for node in sorted(nx.descendants(graph, *do)):
                shares = [answers[label].value[node].get(state, 0.0) for state in network.states[node]]
                truth = network.marginal(node, do)
                for found, estimate in zip(distances.values(), (shares, counted.marginal(node, do)), strict=True):
                    found[f"{node} under {label}"] = float(np.abs(estimate - truth).sum() / 2)
        runs += [
            {"system": system, "seed": seed, "interventions": len(worlds), "mean": fmean(found.values())}
            | {"within 0.02": fmean(value <= 0.02 for value in found.values()), "worst": max(found.values())}
            | {"worst case": max(found, key=found.__getitem__)}
            for system, found in distances.items()
        ]
    formats = {"system": "", "interventions": ".0f", "mean": ".4f", "within 0.02": ".1%", "worst": ".4f"}
    note = (
        "Total variation from the exact marginal of each descendant, under do of each state that at least "
        f"{FEWEST_RECORDS} training records have. Tables counted from the same records show what that much data allows."
    )
    return Table("alarm", averaged(runs, "system"), formats, note, runs)
