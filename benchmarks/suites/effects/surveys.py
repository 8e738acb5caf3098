"""Real observational studies, whose only yardsticks are a trial and a textbook."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.harness import Job, Settings, query, run
from benchmarks.report import Table
from benchmarks.suites.effects.study import ADJUSTED, TREATMENT, least_squares, spread, systems
from benchmarks.systems import OURS

NSW_EFFECT, NSW_ERROR = 1794, 671  # Dehejia and Wahba (1999).
NHEFS_CATEGORIES = ("sex", "race", "education", "exercise", "active")
NHEFS_NUMBERS = ("age", "smokeintensity", "smokeyrs", "wt71")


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


def nhefs(settings: Settings, folder: Path) -> Table:
    people, seeds, rows, runs = read_nhefs(folder), settings.seed_range(5), [], []
    people = people.slice(0, settings.training_size(len(people)))
    jobs = [Job(people, seed, ADJUSTED, {"effect": query("effect", **TREATMENT, seed=seed)}) for seed in seeds]
    for system in systems(settings):
        estimates = [answers["effect"].value for answers in run(system, jobs, settings)]
        rows.append({"system": system, **spread(estimates), "lowest": min(estimates), "highest": max(estimates)})
        runs += [{"system": system, "seed": seed, "estimate": estimates[seed]} for seed in seeds]
    estimate, error = textbook_estimate(people)
    note = (
        f"Kilograms gained by quitting smoking, in {len(people):,} people. Least squares with squared terms gives "
        f"{estimate:.2f} (s.e. {error:.2f})."
    )
    return Table("nhefs", rows, dict.fromkeys(rows[0], ".2f") | {"system": ""}, note, runs)


def read_nhefs(folder: Path) -> pa.Table:
    """Give the people who were weighed again, with the nine confounders of Hernán and Robins (2020)."""
    people = csv.read_csv(folder / "nhefs.csv.gz").filter(pc.field("wt82_71").is_valid())
    confounders = {name: people[name] for name in NHEFS_CATEGORIES + NHEFS_NUMBERS}
    return pa.table(confounders | {"t": people["qsmk"].cast(pa.bool_()), "y": people["wt82_71"]})


def textbook_estimate(people: pa.Table) -> tuple[float, float]:
    categories = [people[name].to_numpy() for name in NHEFS_CATEGORIES]
    indicators = [values == level for values in categories for level in np.unique(values)[1:]]
    powers = [people[name].to_numpy() ** power for name in NHEFS_NUMBERS for power in (1, 2)]
    return least_squares(people, indicators + powers)
