"""Each person's effect, in studies that simulate outcomes on real covariates: ACIC 2016 and IHDP."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.harness import Answer, Job, Settings, progress, query, run
from benchmarks.report import Row, Table, averaged
from benchmarks.suites.effects.study import ADJUSTED, TREATMENT, systems

Instance = tuple[pa.Table, np.ndarray]  # What was observed, and each person's expected effect.
FORMATS = {"system": "", "average's error": ".3f", "PEHE": ".3f", "their mean's error": ".3f"}
FORMATS |= {"seconds": ".1f", "CPU seconds": ".1f"}
NOTE = (
    "Means over instances 1 to {}. The average is by `effect`. PEHE is the root mean squared error of the effects by "
    "`effect_by_record`, and the next column is the absolute error of their mean. Times are for the fit and those "
    "effects, in a cold process."
)


def acic2016(settings: Settings, folder: Path) -> Table:
    return compare("acic2016", partial(read_acic, folder), settings)


def ihdp(settings: Settings, folder: Path) -> Table:
    return compare("ihdp", partial(read_ihdp, folder), settings)


def read_acic(folder: Path, number: int) -> Instance:
    study = csv.read_csv(folder / f"zymu_{number}.csv.gz")
    t = study["z"].cast(pa.bool_())
    observed = csv.read_csv(folder / "x.csv.gz").append_column("t", t)
    observed = observed.append_column("y", pc.if_else(t, study["y1"], study["y0"]))
    return observed, pc.subtract(study["mu1"], study["mu0"]).to_numpy()


def read_ihdp(folder: Path, number: int) -> Instance:
    covariates = [f"x{column}" for column in range(1, 26)]
    names = csv.ReadOptions(column_names=["t", "y", "counterfactual", "mu0", "mu1", *covariates])
    study = csv.read_csv(folder / f"ihdp_npci_{number}.csv.gz", names)
    observed = study.select(covariates).append_column("t", study["t"].cast(pa.bool_())).append_column("y", study["y"])
    return observed, pc.subtract(study["mu1"], study["mu0"]).to_numpy()


def compare(name: str, read: Callable[[int], Instance], settings: Settings) -> Table:
    try:
        instances, runs = [read(seed + 1) for seed in settings.seed_range(5)], []
    except FileNotFoundError as error:
        raise click.UsageError(f"An instance of {name} is missing; --seeds says how many to run. {error}") from error
    for seed, (observed, truth) in enumerate(instances):
        n = settings.training_size(len(observed))
        queries = {
            "each": query("effect_by_record", **TREATMENT, records=observed[:n], seed=seed),  # First, to be timed cold.
            "average": query("effect", **TREATMENT, seed=seed),
        }
        for system in systems(settings):
            progress("effects", name, f"instance {seed + 1}", system)
            [answers] = run(system, [Job(observed[:n], seed, ADJUSTED, queries)], settings)
            runs.append({"system": system, "instance": seed + 1, **score(answers, truth[:n])})
    return Table(name, averaged(runs, "system"), FORMATS, NOTE.format(len(instances)), runs)


def score(answers: dict[str, Answer], truth: np.ndarray) -> Row:
    errors, timed = np.array(answers["each"].value) - truth, (answers["fit"], answers["each"])
    return {
        "average's error": abs(answers["average"].value - float(truth.mean())),
        "PEHE": float(np.sqrt(np.mean(errors**2))),
        "their mean's error": abs(float(errors.mean())),
        "seconds": sum(answer.seconds for answer in timed),
        "CPU seconds": sum(answer.cpu_seconds for answer in timed),
    }
