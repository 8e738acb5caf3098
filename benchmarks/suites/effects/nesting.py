"""Effects in nested records: in a list, and in structs beside the same fields laid flat."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import Job, Settings, query, run
from benchmarks.report import Table, averaged
from benchmarks.suites.effects.study import ADJUSTED, TREATMENT, TRUTH_RECORDS, TRUTH_SEED
from benchmarks.systems import OURS
from nestcodec.examples import clinic, loan
from nestcodec.examples.simulator import NoiseSource, logistic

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
TRUE_EFFECT = 1.0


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
        options = ADJUSTED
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
