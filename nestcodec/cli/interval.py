"""The command that gives an effect with its confidence interval."""

from pathlib import Path
from typing import Any

import click

import nestcodec as nc
from nestcodec.cli import options, questions
from nestcodec.cli.causal import _question, _records_option, _show
from nestcodec.cli.options import INPUT
from nestcodec.cli.transfer import records_for
lazy from nestcodec.cli import assignments
lazy from nestcodec.files import refuse_overwriting_inputs
lazy from nestcodec.report import write_effect_report
lazy from nestcodec.subjects.panel import Panel


@click.command()
@click.argument("data", type=INPUT)
@click.argument("outcome")
@options.do_option(required=True)
@options.do_option("versus")
@_records_option
@questions.given_option
@click.option("--versus-given", multiple=True, metavar="CONDITION", help="A subgroup whose effect is subtracted.")
@questions.through_option
@questions.follow_up_options
@questions.mean_option
@click.option("--weights", metavar="COLUMN", help="The sampling weights.")
@click.option("--placebo", metavar="OUTCOME", help="An outcome that the treatment cannot change, as a test.")
@click.option("--report", type=click.Path(path_type=Path), help="Also write an HTML page. Needs the extra `report`.")
@click.option("--method", type=click.Choice(["doubly robust", "resampling"]), help="Insist on one method.")
@click.option("--refits", default=8, show_default=True, type=click.IntRange(min=2), help="Fits, if it resamples.")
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
    report: Path | None,
    as_json: bool,
    fitting: dict[str, Any],
    reading: dict[str, Any],
    **asked: Any,
) -> None:
    """Print an effect with a confidence interval, and the checks that a reviewer asks for.

    For discrete treatments it is doubly robust, and trains no model. Otherwise it fits again on resampled records.

    \b
        nestcodec interval trial.csv re78 --graph graph.dot --others causes --do treat=1 --versus treat=0
        nestcodec interval visits.csv event --graph graph.dot --subject person --by 6 --censoring rows \\
            --do treated=true --versus treated=false --report effect.html
    """
    if report is not None:
        refuse_overwriting_inputs(report, [data, records, fitting["graph"]])
    table = nc.read(data, **reading)
    schema, group = table.schema, records and records_for(table.schema, records, reading)
    if fitting["subject"] is not None:
        schema = Panel.of(table, fitting["subject"], fitting["order_by"]).nested_schema(schema)
    measured, first, second = _question(schema, outcome, do, versus)
    timing = {name: asked.pop(name) for name in ("by", "time", "competing", "restricted_mean")}
    asked |= {name: questions.subgroup(asked[name], schema) for name in ("given", "versus_given")}
    asked |= {"through": list(asked["through"]) or None, "censoring": questions.marks(asked["censoring"], schema)}
    asked["placebo"] = asked["placebo"] and assignments.outcome(asked["placebo"], schema)
    measured = questions.timed(measured, **timing)
    result = nc.confidence_interval(table, measured, first, second, records=group, **asked, **fitting)
    _show(result, as_json)
    if report is not None:
        write_effect_report(result, report)


COMMANDS = (interval,)
