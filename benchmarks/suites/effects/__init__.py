"""Estimates of effects, against the truth or an outside yardstick.

To add a study, write a function from the settings to a table, and give it a line in `SIMULATED` or `PUBLIC`.
"""

import click

from benchmarks.harness import Settings, progress
from benchmarks.report import Table
from benchmarks.suites.effects import alarm, coverage, follow_up, individuals, nesting, null, randomised, surveys

SIMULATED = {
    "clinic": nesting.clinic_arms,
    "loan": nesting.regrouped_loan,
    "confounders": nesting.many_confounders,
    "trials": randomised.trials,
    "null": null.null,
    "coverage": coverage.coverage,
    "cohort": follow_up.risks,
}
# Each reads the folder of its name in the data folder.
PUBLIC = {
    "alarm": alarm.alarm,
    "lalonde": surveys.lalonde,
    "nhefs": surveys.nhefs,
    "acic2016": individuals.acic2016,
    "ihdp": individuals.ihdp,
}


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
