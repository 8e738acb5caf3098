"""Interventions and counterfactuals on every flat simulator, beside the causal peers on the same draws.

To add a data set, add a simulator to `nestcodec.examples.FLAT`.
"""

from collections.abc import Sequence
from statistics import fmean, median

import networkx as nx
import numpy as np
import pyarrow as pa

from benchmarks.distances import fine_mmd
from benchmarks.harness import Answer, Settings, progress, query, run
from benchmarks.report import Row, Table, averaged, mean
from benchmarks.systems import OURS, TRUTH
from benchmarks.trials import PUBLISHED, Trial
from nestcodec.examples import FLAT

UNIDENTIFIED = ("mgraph",)  # Not monotone in its noise.
ERRORS = ("MMD obs.", "MMD do", "RMSE", "RMSE all")
COSTS = {"fit s": ".1f", "records/s": ",.0f", "cold records/s": ",.0f", "peak MB": ",.0f"}
FORMATS = {"data": "", "system": "", **dict.fromkeys(ERRORS, ".3f"), **COSTS, "no counterfactuals": ""}
NOTE = (
    "MMD is 100 times the unbiased squared MMD, as observed and under do. RMSE is that of counterfactuals, in training "
    "deviations, over the descendants that data can pin down: continuous, with no discrete field on the way. RMSE all "
    "takes every descendant; there even an exact posterior draw errs. Rates are under do, at the second call and at "
    "the first, which includes compilation. Peak memory is the main process's."
)


def measure(settings: Settings) -> list[Table]:
    peers, runs = settings.peers_in("causal"), []
    for name in settings.chosen(FLAT, quick="dosing"):
        for seed in settings.seed_range(3):
            trial = Trial(name, seed, settings)
            for system in (TRUTH, OURS, *peers):
                progress("causal", name, f"seed {seed}", system)
                runs.append({"data": name, "system": system, "seed": seed, **contest(trial, system, settings)})
    rows = averaged(runs, "data", "system")
    note = (
        "Over the simulators that are not the paper's, wherever both systems give an answer. Lower favours nestcodec."
    )
    formats = {"peer": "", "error": "", "models": "d", "ratio of means": ".2f", "median ratio": ".2f", "wins": "d"}
    return [
        Table("Causal models with known truth", rows, FORMATS, NOTE, runs),
        Table("nestcodec's error as a share of the peer's", ratios(rows, peers), formats, note),
    ]


def contest(trial: Trial, system: str, settings: Settings) -> Row:
    n, many = settings.size(20_000), settings.size(1_000_000)
    factual = trial.simulator.sample(settings.size(2500), seed=trial.stream(2))
    timed = query("sample", keep=False, n=many, do=trial.worlds[1], seed=trial.stream(3))
    queries = {} if system == TRUTH else {"cold": timed, "warm": timed}
    if system != TRUTH and trial.name not in UNIDENTIFIED:
        for world, do in enumerate(trial.worlds[1:], start=1):
            seed = trial.stream(300 + world)
            queries[f"counterfactual {world}"] = query("counterfactual", records=factual, do=do, seed=seed)
    [answers] = run(system, [trial.job(system, n, queries)], settings)
    distances = [
        fine_mmd(
            trial.standardised(answers[f"sample {world}"].value),
            trial.standardised(trial.reference(world, n)),
            seed=trial.stream(400 + world),
        )
        for world in range(len(trial.worlds))
    ]
    row: Row = {"MMD obs.": distances[0], "MMD do": fmean(distances[1:])}
    if system == TRUTH:
        return row
    return (
        row
        | counterfactual_errors(trial, answers)
        | {
            "fit s": answers["fit"].seconds,
            "records/s": many / answers["warm"].seconds,
            "cold records/s": many / answers["cold"].seconds,
            "peak MB": answers["warm"].peak_megabytes,
        }
    )


def counterfactual_errors(trial: Trial, answers: dict[str, Answer]) -> Row:
    refusal = "not identified" if trial.name in UNIDENTIFIED else answers["counterfactual 1"].refusal
    if refusal:
        return {"no counterfactuals": refusal}

    def error(world: int, fields: Sequence[str]) -> float | None:
        if not fields:
            return None
        estimate = answers[f"counterfactual {world}"].value
        truth = trial.simulator.sample(len(estimate), do=trial.worlds[world], seed=trial.stream(2))
        squares = np.square(trial.standardised(estimate, fields) - trial.standardised(truth, fields))
        return float(np.sqrt(squares.sum(axis=1).mean() / len(fields)))

    worlds = range(1, len(trial.worlds))
    return {
        "RMSE": mean(error(world, determined(trial, world)) for world in worlds),
        "RMSE all": mean(error(world, trial.descendants(world)) for world in worlds),
    }


def determined(trial: Trial, world: int) -> list[str]:
    """Give the descendants whose counterfactual is one value, not a distribution, given the factual record."""
    descendants = trial.descendants(world)
    discrete = [field for field in descendants if not pa.types.is_floating(trial.train[field].type)]
    uncertain = set(discrete).union(*(nx.descendants(trial.graph, field) for field in discrete))
    return [field for field in descendants if field not in uncertain]


def ratios(rows: Sequence[Row], peers: Sequence[str]) -> list[Row]:
    ours = {row["data"]: row for row in rows if row["system"] == OURS and row["data"] not in PUBLISHED}
    summary = []
    for peer in peers:
        theirs = [row for row in rows if row["system"] == peer and row["data"] in ours]
        for error in ERRORS[1:]:
            pairs = [(ours[row["data"]][error], row[error]) for row in theirs if row.get(error) is not None]
            if pairs:
                summary.append(
                    {
                        "peer": peer,
                        "error": error,
                        "models": len(pairs),
                        "ratio of means": sum(a for a, _ in pairs) / sum(b for _, b in pairs),
                        "median ratio": median(a / b for a, b in pairs),
                        "wins": sum(a < b for a, b in pairs),
                    }
                )
    return summary
