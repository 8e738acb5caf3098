"""Commands that judge synthetic records."""

import json
from pathlib import Path
from typing import Any

import click

import nestcodec as nc
from nestcodec.cli import options
from nestcodec.cli.options import FILE, INPUT
lazy from nestcodec.files import refuse_overwriting_inputs
lazy from nestcodec.report import write_report

_holdout_option = click.option("--holdout", type=INPUT, help="Real records that the model never saw, as a yardstick.")
_target_option = click.option("--target", help="A field to predict, to measure the synthetic records' utility.")
_public_option = click.option("--public", multiple=True, metavar="FIELD", help="A field whose values are no secret.")


@click.command()
@click.argument("real", type=INPUT)
@click.argument("synthetic", type=INPUT)
@_holdout_option
@_target_option
@_public_option
@options.json_option
@options.reading_options
def evaluate(
    real: Path,
    synthetic: Path,
    holdout: Path | None,
    target: str | None,
    public: tuple[str, ...],
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Score synthetic records for fidelity, utility, rules and copying.

    \b
        nestcodec evaluate train.csv synthetic.csv --holdout test.csv --target income
    """
    first, second, third = (path and nc.read(path, **reading) for path in (real, synthetic, holdout))
    result = nc.evaluate(first, second, third, target, public=public)
    click.echo(json.dumps(result.summary()) if as_json else result)


@click.command()
@click.argument("real", type=INPUT)
@click.argument("synthetic", type=INPUT)
@options.output_option("The HTML file to write.")
@_holdout_option
@_target_option
@_public_option
@click.option("--model", "model_file", type=FILE, help="Add the model's tree, training curve and graph.")
@click.option("--treatment", help="With --model and --outcome, add response curves and the effect's diagnostics.")
@click.option("--outcome", help="The field whose response to plot.")
@options.reading_options
def report(
    real: Path,
    synthetic: Path,
    output: Path,
    holdout: Path | None,
    model_file: Path | None,
    reading: dict[str, Any],
    **fields: Any,
) -> None:
    """Write a page that compares synthetic and real records. Needs the extra `report`.

    \b
        nestcodec report train.csv synthetic.csv --holdout test.csv --model people.model -o report.html
    """
    refuse_overwriting_inputs(output, [real, synthetic, holdout, model_file])
    first, second, third = (path and nc.read(path, **reading) for path in (real, synthetic, holdout))
    model = None if model_file is None else nc.load(model_file)
    click.echo(write_report(first, second, output, third, model=model, **fields).verdict)


COMMANDS = (evaluate, report)
