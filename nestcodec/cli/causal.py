"""Commands that ask "what if"."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import click

import nestcodec as nc
from nestcodec.cli import options
from nestcodec.cli.options import INPUT
from nestcodec.cli.transfer import check_output, records_for, write_with_progress

_records_option = click.option("--records", type=INPUT, help="Average over these records, such as the treated.")


def _show(result: Any, as_json: bool) -> None:
    click.echo(json.dumps(dataclasses.asdict(result)) if as_json else result)


def _question(schema: Any, outcome: str, do: tuple[str, ...], versus: tuple[str, ...]) -> tuple[Any, Any, Any]:
    from nestcodec.cli.assignments import interventions
    from nestcodec.cli.assignments import outcome as read_outcome

    return read_outcome(outcome, schema), interventions(do, schema), interventions(versus, schema, "--versus")


@click.command()
@options.model_argument
@click.argument("records", type=INPUT)
@options.output_option()
@options.formula_guard_option
@options.do_option()
@click.option("--do-file", type=INPUT, help="A table of interventions, with a row for each record.")
@click.option("--draws", default=1, type=click.IntRange(min=1), help="Posterior draws of each record.")
@options.seed_option
@options.reading_options
def counterfactual(
    model_file: Path,
    records: Path,
    output: Path,
    formula_guard: bool,
    do: tuple[str, ...],
    do_file: Path | None,
    draws: int,
    seed: int | None,
    reading: dict[str, Any],
) -> None:
    """Write the same records, had an intervention held. The result is real data.

    \b
        nestcodec counterfactual patients.model patients.parquet --do visits.treated=false -o untreated.parquet
    """
    from nestcodec.cli import assignments

    if not do and do_file is None:
        raise click.UsageError("Give the intervention with --do or --do-file.")
    model = nc.load(model_file)
    check_output(output, model_file, records, do_file, schema=model.schema)
    rows = do_file and records_for(model.schema, do_file, reading).to_table()
    changes = assignments.per_record(rows) | assignments.interventions(do, model.record_schema)
    dataset = records_for(model.schema, records, reading)
    write_with_progress(model.counterfactual_batches(dataset, changes, seed, draws), output, formula_guard)


@click.command()
@options.model_argument
@click.argument("outcome")
@options.do_option(required=True)
@options.do_option("versus")
@_records_option
@options.seed_option
@options.json_option
@options.reading_options
def effect(
    model_file: Path,
    outcome: str,
    do: tuple[str, ...],
    versus: tuple[str, ...],
    records: Path | None,
    seed: int | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Print an average effect.

    It is the mean outcome under --do minus that under --versus, or under no intervention.

    OUTCOME is a number's path, FIELD=CATEGORY, or an expression such as 'score > 0' or 'sum(LIST.FIELD)'.

    \b
        nestcodec effect trial.model re78 --do treat=1 --versus treat=0 --records treated.csv
        nestcodec effect patients.model 'length(visits)' --do visits.treated=true
        nestcodec effect patients.model 'any(visits[:4].score > 0)' --do visits.treated=true
    """
    model = nc.load(model_file)
    group = records and records_for(model.schema, records, reading)
    _show(model.effect(*_question(model.record_schema, outcome, do, versus), group, seed), as_json)


@click.command()
@click.argument("data", type=INPUT)
@click.argument("outcome")
@options.do_option(required=True)
@options.do_option("versus")
@_records_option
@click.option("--refits", default=20, show_default=True, type=click.IntRange(min=2), help="Fits on resampled records.")
@click.option("--level", default=0.95, show_default=True, type=float, help="The confidence level.")
@options.fitting_options
@options.seed_option
@options.json_option
@options.reading_options
def interval(
    data: Path,
    outcome: str,
    do: tuple[str, ...],
    versus: tuple[str, ...],
    records: Path | None,
    as_json: bool,
    fitting: dict[str, Any],
    reading: dict[str, Any],
    **settings: Any,
) -> None:
    """Print an effect with a confidence interval. It fits again on resampled records.

    \b
        nestcodec interval trial.csv re78 --graph graph.dot --others causes --do treat=1 --versus treat=0
    """
    table = nc.read(data, **reading)
    group = records and records_for(table.schema, records, reading)
    measured, first, second = _question(table.schema, outcome, do, versus)
    _show(nc.confidence_interval(table, measured, first, second, records=group, **settings, **fitting), as_json)


@click.command()
@options.model_argument
@click.argument("records", type=INPUT)
@click.option("--field", "fields", multiple=True, required=True, help="A field whose nulls to fill. Repeat for more.")
@options.output_option()
@options.formula_guard_option
@options.seed_option
@options.reading_options
def impute(
    model_file: Path,
    records: Path,
    fields: tuple[str, ...],
    output: Path,
    formula_guard: bool,
    seed: int | None,
    reading: dict[str, Any],
) -> None:
    """Fill nulls with draws given the other fields. The result is real data.

    \b
        nestcodec impute people.model people.csv --field age -o filled.csv
    """
    model = nc.load(model_file)
    check_output(output, model_file, records, schema=model.schema)
    filled = model.impute_batches(records_for(model.schema, records, reading), fields, seed)
    write_with_progress(filled, output, formula_guard)


COMMANDS = (effect, interval, counterfactual, impute)
