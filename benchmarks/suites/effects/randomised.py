"""Randomised trials with small effects, where a model should say what the trial's own analysis says."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import pyarrow as pa

from benchmarks.harness import Job, Settings, progress, query, run
from benchmarks.report import Row, Table
from benchmarks.suites.effects.study import ADJUSTED, TREATMENT, TRUTH_RECORDS, TRUTH_SEED, least_squares, spread
from benchmarks.systems import OURS
from nestcodec.examples.simulator import NoiseSource, Values, logistic

SIZES = (500, 5_000, 50_000)
EFFECTS = (0.05, 0.1, 0.2)  # In deviations of the untreated outcome.
WEIGHTS = np.array([0.8, -0.5, 0.3, 0.0, 0.0])  # Of the covariates in a record's prognosis.
# Each outcome's mean is proportional to `lift`.
OUTCOMES: dict[str, Callable[[NoiseSource, np.ndarray, Values], np.ndarray]] = {
    "binary": lambda u, prognosis, lift: u.bernoulli(lift * 0.6 * logistic(prognosis)),
    "rare binary": lambda u, prognosis, lift: u.bernoulli(lift * 0.06 * logistic(prognosis)),
    "skewed": lambda u, prognosis, lift: lift * np.exp(0.5 * prognosis + 0.8 * u.normal()),
    "zero-heavy": lambda u, prognosis, lift: np.round(
        u.bernoulli(0.4 * logistic(prognosis)) * lift * np.exp(3 + u.normal()), 2
    ),
}
FORMATS = {"outcome": "", "records": ",d", "deviations": ".2f", "least squares": ".4f", "s.e.": ".4f"}
FORMATS |= {"estimate": ".4f", "worst distance": ".2f", "spread": ".2f"}
NOTE = (
    "Each row is one trial, fitted with each seed. Least squares adjusts for the covariates. The worst distance from "
    "it and the spread, which is the standard deviation over seeds, are in its robust standard errors."
)


def trials(settings: Settings) -> Table:
    seeds, rows, runs = settings.seed_range(3), [], []
    sizes = dict.fromkeys(settings.training_size(n) for n in SIZES)
    for number, ((row, outcome), (column, n)) in enumerate(product(enumerate(OUTCOMES), enumerate(sizes))):
        progress("effects", "trials", outcome, f"{n:,} records")
        effect = EFFECTS[(row + column) % len(EFFECTS)]  # Every outcome and every size meets every effect.
        table = trial(outcome, effect, n, number)
        jobs = [Job(table, seed, ADJUSTED, {"effect": query("effect", **TREATMENT, seed=seed)}) for seed in seeds]
        estimates = [answers["effect"].value for answers in run(OURS, jobs, settings)]
        label = {"outcome": outcome, "records": n, "deviations": effect}
        rows.append(label | score(table, estimates))
        runs += [label | {"seed": seed, "estimate": estimates[seed]} for seed in seeds]
    return Table("Randomised trials", rows, FORMATS, NOTE, runs)


def trial(outcome: str, effect: float, n: int, seed: int) -> pa.Table:
    """Simulate a trial whose treatment raises the mean by `effect` deviations."""
    untreated = _draw(outcome, 1.0, TRUTH_RECORDS, TRUTH_SEED)["y"].to_numpy()
    return _draw(outcome, 1 + effect * untreated.std() / untreated.mean(), n, seed)


def _draw(outcome: str, lift: float, n: int, seed: int) -> pa.Table:
    u = NoiseSource(n, seed)
    x, t = np.stack([u.normal() for _ in WEIGHTS]), u.bernoulli(0.5)
    y = OUTCOMES[outcome](u, WEIGHTS @ x, np.where(t, lift, 1.0))
    return pa.table({f"x{number}": column for number, column in enumerate(x)} | {"t": t, "y": y})


def score(table: pa.Table, estimates: Sequence[float]) -> Row:
    adjusted, error = least_squares(table, [column.to_numpy() for column in table.drop_columns(["t", "y"]).columns])
    distances = [(estimate - adjusted) / error for estimate in estimates]
    return {
        "least squares": adjusted,
        "s.e.": error,
        "estimate": spread(estimates)["estimate"],
        "worst distance": max(map(abs, distances)),
        "spread": spread(distances)["s.d. over seeds"],
    }
