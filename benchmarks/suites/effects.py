"""Effects that the peers cannot estimate or that have an outside yardstick.

To add a study, write a function from the settings to a table, and give it a line in `SIMULATED` or `PUBLIC`.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import click
import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.harness import Job, Settings, progress, query, run
from benchmarks.networks import read_bif
from benchmarks.report import Row, Table, averaged
from benchmarks.systems import OURS
from nestcodec.examples import clinic, loan
from nestcodec.examples.simulator import NoiseSource, logistic

TRUTH_RECORDS, TRUTH_SEED = 400_000, 10**6
LOAN_PATHS = {
    "G": "person.birth.G",
    "A": "person.birth.A",
    "E": "person.E",
    "L": "money.credit.L",
    "D": "money.credit.D",
    "I": "money.means.I",
    "S": "money.means.S",
}
# Outcome, treatment, and the treatment's value in the two arms.
LOAN_QUESTIONS = [
    ("S", "G", 1, 0),
    ("D", "G", 1, 0),
    ("I", "A", 10.0, -10.0),
    ("D", "L", 2.0, -2.0),
    ("S", "I", 3.0, -1.0),
]
TREATMENT: dict[str, Any] = {"outcome": "y", "do": {"t": True}, "versus": {"t": False}}
TRUE_EFFECT = 1.0
NSW_EFFECT, NSW_ERROR = 1794, 671  # Dehejia and Wahba (1999).
FEWEST_RECORDS = 50  # A state of `alarm` that is rarer in training is not set.


def clinic_arms(settings: Settings) -> Table:
    arms = {"always": {"visits.treated": True}, "never": {"visits.treated": False}}
    seeds, n = settings.seed_range(3), settings.size(100_000)
    jobs = [
        Job(
            clinic.sample(settings.training_size(10_000), seed=seed),
            seed,
            {"graph": clinic.graph},
            {arm: query("sample", n=n, do=do, seed=seed) for arm, do in arms.items()},
        )
        for seed in seeds
    ]
    truths = {arm: visit_means(clinic.sample(settings.size(TRUTH_RECORDS), do, TRUTH_SEED)) for arm, do in arms.items()}
    runs = []
    for seed, answers in zip(seeds, run(OURS, jobs, settings), strict=True):
        for arm, (true_length, true_score) in truths.items():
            length, score = visit_means(answers[arm].value)
            runs.append(
                {"treated": arm, "seed": seed, "length": length, "true length": true_length}
                | {"length error": abs(length / true_length - 1), "score": score, "true score": true_score}
                | {"score error": abs(score - true_score)}
            )
    formats = {name: ".2f" for name in runs[0] if name != "seed"} | {"treated": "", "length error": ".1%"}
    return Table("clinic", averaged(runs, "treated"), formats, "Errors are absolute, then averaged over seeds.", runs)


def visit_means(patients: pa.Table) -> tuple[float, float]:
    scores = pc.struct_field(pc.list_flatten(patients["visits"]), "score")
    return len(scores) / len(patients), pc.mean(scores).as_py()


def regrouped_loan(settings: Settings) -> Table:
    forms = {"flat": {name: name for name in LOAN_PATHS}, "nested": LOAN_PATHS}
    truths = {}
    for outcome, field, *levels in LOAN_QUESTIONS:
        arms = [loan.sample(settings.size(TRUTH_RECORDS), {field: level}, TRUTH_SEED)[outcome] for level in levels]
        truths[f"{field} from {levels[1]:g} to {levels[0]:g} on {outcome}"] = pc.mean(pc.subtract(*arms)).as_py()

    def job(form: str, seed: int) -> Job:
        path = forms[form]
        queries = {
            label: query("effect", outcome=path[outcome], do={path[field]: high}, versus={path[field]: low}, seed=seed)
            for label, (outcome, field, high, low) in zip(truths, LOAN_QUESTIONS, strict=True)
        }
        graph = [(path[cause], path[effect]) for cause, effect in loan.graph]
        return Job(nest(loan.sample(settings.training_size(5000), seed=seed), path), seed, {"graph": graph}, queries)

    return flat_and_nested("loan, regrouped into causal structs two deep", job, truths, settings)


def many_confounders(settings: Settings) -> Table:
    def job(form: str, seed: int) -> Job:
        table = confounded(settings.training_size(5000), 30, seed)
        options: dict[str, Any] = {"graph": [("t", "y")], "others": "causes"}
        if form == "nested":
            table = nest(table, {name: name if name in ("t", "y") else f"z.{name}" for name in table.column_names})
            options = {"graph": [("z", "t"), ("z", "y"), ("t", "y")]}
        return Job(table, seed, options, {"t on y": query("effect", **TREATMENT, seed=seed)})

    return flat_and_nested("A struct of 30 confounders", job, {"t on y": TRUE_EFFECT}, settings)


def flat_and_nested(
    title: str, job: Callable[[str, int], Job], truths: Mapping[str, float], settings: Settings
) -> Table:
    seeds = settings.seed_range(3)
    flat, nested = (run(OURS, [job(form, seed) for seed in seeds], settings) for form in ("flat", "nested"))
    runs = [
        {"effect": label, "seed": seed, "truth": truth, "flat": flat[seed][label].value}
        | {"nested": nested[seed][label].value}
        for label, truth in truths.items()
        for seed in seeds
    ]
    formats = {"effect": "", "truth": ".3f", "flat": ".3f", "nested": ".3f"}
    return Table(title, averaged(runs, "effect"), formats, runs=runs)


def nest(table: pa.Table, paths: Mapping[str, str]) -> pa.Table:
    """Move each column to a dotted path."""
    columns: dict[str, Any] = {}
    for head in dict.fromkeys(path.partition(".")[0] for path in paths.values()):
        tails = {name: path.partition(".")[2] for name, path in paths.items() if path.partition(".")[0] == head}
        columns[head] = nest(table, tails).to_struct_array() if all(tails.values()) else table[next(iter(tails))]
    return pa.table(columns)


def confounded(n: int, confounders: int, seed: int) -> pa.Table:
    """Simulate correlated confounders that each matter a little. The effect of t varies about `TRUE_EFFECT`."""
    u = NoiseSource(n, seed)
    common = u.normal()
    z = np.stack([0.4 * common + np.sqrt(0.84) * u.normal() for _ in range(confounders)], axis=1)
    weights = np.cos(np.arange(confounders)) + 0.3
    index = z @ weights / np.linalg.norm(weights)
    t = u.bernoulli(logistic(0.8 * index))
    y = index + 0.5 * np.abs(z[:, 1]) + (TRUE_EFFECT + 0.3 * z[:, 0]) * t + u.normal()
    return pa.table({f"z{number}": column for number, column in enumerate(z.T)} | {"t": t, "y": y})


def coverage(settings: Settings) -> Table:
    graph = [("z0", "z1"), ("t", "y"), *((z, child) for z in ("z0", "z1") for child in ("t", "y"))]
    n, refits, seeds = settings.training_size(1000), 3 if settings.quick else 20, settings.seed_range(20)
    jobs = [
        Job(
            confounded(n, 2, seed),
            seed,
            {"graph": graph},
            {"interval": query("interval", **TREATMENT, refits=refits, level=0.95, seed=seed)},
        )
        for seed in seeds
    ]
    runs = [answers["interval"].value for answers in run(OURS, jobs, settings)]
    row = {
        "data sets": len(runs),
        "covered": sum(one["low"] <= TRUE_EFFECT <= one["high"] for one in runs),
        "truth": TRUE_EFFECT,
        **spread([one["value"] for one in runs]),
        "mean width": fmean(one["high"] - one["low"] for one in runs),
    }
    formats = dict.fromkeys(row, ".3f") | {"data sets": "d", "covered": "d"}
    return Table("Coverage of 95% confidence intervals", [row], formats, f"{n:,} records, {refits} refits.", runs)


def spread(estimates: Sequence[float]) -> Row:
    return {"estimate": fmean(estimates), "s.d. over seeds": stdev(estimates) if len(estimates) > 1 else None}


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


def lalonde(settings: Settings, folder: Path) -> Table:
    def read(name: str) -> pa.Table:
        return csv.read_csv(folder / f"{name}.csv").drop_columns("data_id")

    treated, seeds, rows, runs = read("nsw_dw").filter(pc.field("treat") == 1), settings.seed_range(5), [], []
    question = {"outcome": "re78", "do": {"treat": 1.0}, "versus": {"treat": 0.0}, "records": treated}
    for survey in ("CPS", "PSID"):
        controls = read(f"{survey.lower()}_controls")
        train = pa.concat_tables([treated, controls.slice(0, settings.training_size(len(controls)))])
        options = {"graph": [("treat", "re78")], "others": "causes"}
        jobs = [Job(train, seed, options, {"effect": query("effect", **question, seed=seed)}) for seed in seeds]
        estimates = [answers["effect"].value for answers in run(OURS, jobs, settings)]
        naive = pc.mean(treated["re78"]).as_py() - pc.mean(controls["re78"]).as_py()
        rows.append({"controls": survey, "naive": naive, **spread(estimates), "trial": NSW_EFFECT})
        runs += [{"controls": survey, "seed": seed, "estimate": estimates[seed]} for seed in seeds]
    note = f"The effect of training on the trained men's 1978 earnings. The trial's standard error is {NSW_ERROR}."
    return Table("lalonde", rows, dict.fromkeys(rows[0], ",.0f") | {"controls": ""}, note, runs)


SIMULATED = {"clinic": clinic_arms, "loan": regrouped_loan, "confounders": many_confounders, "coverage": coverage}
PUBLIC = {"alarm": alarm, "lalonde": lalonde}  # Each reads the folder of its name in the data folder.


def measure(settings: Settings) -> list[Table]:
    names = settings.chosen([*SIMULATED, *PUBLIC], quick="clinic")
    folders = {name: settings.data / name for name in PUBLIC if settings.data and (settings.data / name).is_dir()}
    for name in names:
        if name in PUBLIC and name not in folders:
            raise click.UsageError(f"Give --data a folder that holds {name}/, or leave {name} out with --only.")
    tables = []
    for name in names:
        progress("effects", name)
        tables.append(PUBLIC[name](settings, folders[name]) if name in PUBLIC else SIMULATED[name](settings))
    return tables
