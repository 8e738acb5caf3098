"""Commands that make, show and sample a model."""

import sys
from pathlib import Path
from typing import Any

import click

import nestcodec as nc
from nestcodec.cli import options
from nestcodec.cli.options import INPUT
from nestcodec.cli.transfer import check_output, records_for, write_with_progress
from nestcodec.errors import NestcodecError
lazy from nestcodec.cli import assignments
lazy from nestcodec.cli.demo import run
lazy from nestcodec.files import refuse_overwriting_inputs, scan
lazy from nestcodec.files.atomic import check_destination


@click.command()
@click.argument("data", type=INPUT)
@options.output_option("The model file to write.")
@options.fitting_options
@click.option("--validation", type=INPUT, help="Records for early stopping, in place of a held-out part.")
@options.seed_option
@options.reading_options
def fit(
    data: Path,
    output: Path,
    validation: Path | None,
    seed: int | None,
    fitting: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Fit a model to a table.

    DATA is a Parquet, Arrow, CSV or JSON file, or a folder of Parquet or Arrow files. A long fit keeps
    OUTPUT.checkpoint; after an interruption, run the same command again to go on from there.

    \b
        nestcodec fit people.csv -o people.model
        nestcodec fit invoices.csv --subject customer_id --order-by date --public country -o invoices.model
        nestcodec fit trial.csv --graph graph.dot --others causes -o trial.model
    """
    refuse_overwriting_inputs(output, [data, validation, fitting["graph"]])
    check_destination(output)
    dataset = scan(data, **reading)
    held_out = validation and records_for(dataset.schema, validation, reading)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    model = nc.fit(dataset, seed=seed, validation=held_out, checkpoint=checkpoint, **fitting)
    model.save(output)
    if sys.stderr.isatty():
        click.echo(model, err=True)


@click.command()
@options.model_argument
def info(model_file: Path) -> None:
    """Show a model's tree and its graph check.

    \b
        nestcodec info people.model
    """
    model = nc.load(model_file)
    click.echo(model.describe(findings=len(model.findings)))


@click.command()
@options.model_argument
@click.option("-n", "count", type=click.IntRange(min=0), help="How many records. By default, as many as in training.")
@click.option("--subjects", type=click.IntRange(min=0), help="How many whole subjects, if fitted with --subject.")
@options.output_option()
@options.formula_guard_option
@options.do_option()
@click.option("--given", multiple=True, metavar="FIELD=VALUE", help="Condition, also with >= or <=. Repeat for a set.")
@click.option("--do-file", type=INPUT, help="A table of interventions, with a row for each record.")
@click.option("--given-file", type=INPUT, help="A table of conditions, with a row for each record.")
@click.option("--shard", default="1/1", metavar="I/K", help="Write only the I-th of K parts. All need one --seed.")
@options.seed_option
@options.reading_options
def sample(
    model_file: Path,
    count: int | None,
    subjects: int | None,
    output: Path,
    formula_guard: bool,
    do: tuple[str, ...],
    given: tuple[str, ...],
    do_file: Path | None,
    given_file: Path | None,
    shard: str,
    seed: int | None,
    reading: dict[str, Any],
) -> None:
    """Write synthetic records.

    \b
        nestcodec sample people.model -n 100000 -o synthetic.parquet
        nestcodec sample people.model --given 'age>=65' --given sex=Female -o older.csv
        nestcodec sample patients.model --do visits.treated=true --do age+=5 -o treated.parquet
    """
    part, _, parts = shard.partition("/")
    if not (part.isdecimal() and parts.isdecimal() and 1 <= int(part) <= int(parts)):
        raise NestcodecError(f"--shard takes I/K with I from 1 to K, such as 2/8, not {shard!r}.")
    model = nc.load(model_file)
    check_output(output, model_file, do_file, given_file, schema=model.schema)
    rows = [records_for(model.schema, path, reading).to_table() if path else None for path in (do_file, given_file)]
    if count is None and subjects is None:
        usual = next((table.num_rows for table in rows if table is not None), model.history.records)
        count, subjects = (usual, None) if model.panel is None else (None, usual)
    reader = model.sample_batches(
        count,
        assignments.per_record(rows[0]) | assignments.interventions(do, model.record_schema),
        assignments.per_record(rows[1]) | assignments.conditions(given, model.record_schema),
        seed,
        (int(part) - 1, int(parts)),
        subjects=subjects,
    )
    write_with_progress(reader, output, formula_guard, count and count // int(parts))


@click.command("log-prob")
@options.model_argument
@click.argument("records", type=INPUT)
@options.output_option()
@options.formula_guard_option
@click.option("--by-field", is_flag=True, help="Write a column for each field.")
@options.reading_options
def log_prob(
    model_file: Path, records: Path, output: Path, formula_guard: bool, by_field: bool, reading: dict[str, Any]
) -> None:
    """Write each record's log-probability.

    \b
        nestcodec log-prob people.model people.csv --by-field -o scores.csv
    """
    check_output(output, model_file, records)
    model = nc.load(model_file)
    scores = model.log_prob_batches(records_for(model.schema, records, reading), by_field)
    write_with_progress(scores, output, formula_guard)


@click.command()
@click.option(
    "--save", type=click.Path(file_okay=False, path_type=Path), help="A folder for the data, graph and model."
)
def demo(save: Path | None) -> None:
    """Estimate a known effect on simulated patients.

    \b
        nestcodec demo --save clinic
    """
    click.echo(run(save))


COMMANDS = (demo, fit, info, sample, log_prob)
