"""Commands that ask "what if"."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import click
lazy import pyarrow as pa

import nestcodec as nc
from nestcodec.cli import options, questions
from nestcodec.cli.options import INPUT
from nestcodec.cli.transfer import check_output, records_for, write_with_progress
lazy from nestcodec.cli import assignments
lazy from nestcodec.cli.assignments import interventions
lazy from nestcodec.cli.assignments import outcome as read_outcome

_records_option = click.option("--records", type=INPUT, help="Average over these records, such as the treated.")


def _show(result: Any, as_json: bool) -> None:
    click.echo(json.dumps(dataclasses.asdict(result)) if as_json else result)


def _question(schema: Any, outcome: str, do: tuple[str, ...], versus: tuple[str, ...]) -> tuple[Any, Any, Any]:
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
@questions.given_option
@questions.through_option
@questions.follow_up_options
@questions.mean_option
@options.seed_option
@options.json_option
@options.reading_options
def effect(
    model_file: Path,
    outcome: str,
    do: tuple[str, ...],
    versus: tuple[str, ...],
    records: Path | None,
    given: tuple[str, ...],
    through: tuple[str, ...],
    censoring: tuple[str, ...],
    seed: int | None,
    as_json: bool,
    reading: dict[str, Any],
    **timing: Any,
) -> None:
    """Print an average effect.

    It is the mean outcome under --do minus that under --versus, or under no intervention.

    OUTCOME is a number's path, FIELD=CATEGORY, or an expression such as 'score > 0' or 'sum(LIST.FIELD)'. With --by it
    is an event, whose risk is compared.

    \b
        nestcodec effect trial.model re78 --do treat=1 --versus treat=0 --records treated.csv
        nestcodec effect trial.model re78 --do treat=1 --versus treat=0 --given 'age > 30' --through hours
        nestcodec effect patients.model 'length(visits)' --do visits.treated=true
        nestcodec effect cohort.model event --by 6 --censoring rows --do treated=true --versus treated=false
    """
    model = nc.load(model_file)
    group = records and records_for(model.schema, records, reading)
    measured, first, second = _question(model.record_schema, outcome, do, versus)
    asked = {"given": questions.subgroup(given, model.record_schema), "through": list(through) or None}
    result = model.effect(
        questions.timed(measured, **timing),
        first,
        second,
        group,
        seed,
        **asked,
        censoring=questions.marks(censoring, model.record_schema),
    )
    _show(result, as_json)


@click.command("effect-by-record")
@options.model_argument
@click.argument("outcome")
@click.argument("records", type=INPUT)
@options.output_option()
@options.formula_guard_option
@options.do_option(required=True)
@options.do_option("versus")
@questions.follow_up_options
@questions.mean_option
@click.option("--draws", type=click.IntRange(min=2), help="Draws of each record, where its mean is not exact.")
@options.seed_option
@options.reading_options
def effect_by_record(
    model_file: Path,
    outcome: str,
    records: Path,
    output: Path,
    formula_guard: bool,
    do: tuple[str, ...],
    versus: tuple[str, ...],
    censoring: tuple[str, ...],
    draws: int | None,
    seed: int | None,
    reading: dict[str, Any],
    **timing: Any,
) -> None:
    """Write each record's expected effect, as a column `effect`.

    RECORDS need only the fields that come before the treatment. A model of subjects gives a row for each, with its key.

    \b
        nestcodec effect-by-record trial.model re78 applicants.csv --do treat=1 --versus treat=0 -o effects.csv
    """
    check_output(output, model_file, records)
    model = nc.load(model_file)
    table = records_for(model.schema, records, reading).to_table()
    measured, first, second = _question(model.record_schema, outcome, do, versus)
    measured = questions.timed(measured, **timing)
    effects = model.effect_by_record(
        measured, first, second, table, seed, censoring=questions.marks(censoring, model.record_schema), draws=draws
    )
    columns, names = [pa.array(effects, from_pandas=True)], ["effect"]
    if model.panel is not None and (key := model.panel.subject) in table.column_names:
        subjects = dataclasses.replace(model.panel, order_by=()).nest(table.select([key]).append_column("", table[key]))
        columns, names = [subjects[key], *columns], [key, *names]
    nc.write(pa.table(columns, names), output, formula_guard)


@click.command()
@options.model_argument
@click.argument("event")
@options.output_option()
@options.do_option()
@options.do_option("versus")
@questions.follow_up_options
@_records_option
@questions.given_option
@options.seed_option
@options.reading_options
def survival(
    model_file: Path,
    event: str,
    output: Path,
    do: tuple[str, ...],
    versus: tuple[str, ...],
    by: str | None,
    time: str | None,
    competing: str | None,
    censoring: tuple[str, ...],
    records: Path | None,
    given: tuple[str, ...],
    seed: int | None,
    reading: dict[str, Any],
) -> None:
    """Write the curves of an event's risk under --do and --versus, up to --by.

    \b
        nestcodec survival cohort.model event --by 8 --censoring rows --do treated=true -o curves.csv
        nestcodec survival trial.model died --time days --by 365 --censoring 'not died' --do arm=a -o curves.csv
    """
    if by is None:
        raise click.UsageError("Give the curves' last time with --by.")
    check_output(output, model_file, records)
    model = nc.load(model_file)
    curves = model.survival(
        *_question(model.record_schema, event, do, versus),
        questions.horizon(by),
        time,
        censoring=questions.marks(censoring, model.record_schema),
        competing=competing,
        given=questions.subgroup(given, model.record_schema),
        records=records and records_for(model.schema, records, reading),
        seed=seed,
    )
    nc.write(curves, output)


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


COMMANDS = (effect, effect_by_record, survival, counterfactual, impute)
