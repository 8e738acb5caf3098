"""The options that say more of a causal question than its outcome and arms, and how they are read."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import click
lazy import pyarrow as pa

import nestcodec as nc
from nestcodec.cli.options import Command, _with_options
lazy from nestcodec.cli import assignments
lazy from nestcodec.expressions import read as read_expression
lazy from nestcodec.files import parse_value
lazy from nestcodec.queries.effects.outcomes import equality
lazy from nestcodec.schemas.types import record_type

given_option = click.option(
    "--given",
    multiple=True,
    metavar="CONDITION",
    help="A subgroup: FIELD=VALUE, or an expression. Repeat to narrow it.",
)
through_option = click.option(
    "--through", multiple=True, metavar="FIELD", help="Give the indirect effect through a mediator. Repeat for more."
)
mean_option = click.option(
    "--restricted-mean", is_flag=True, help="With --by: the mean time without the event, in place of its risk."
)


def follow_up_options(command: Command) -> Command:
    """Add --by, --time, --competing and --censoring."""
    by = "The horizon of an event's risk: a count of items, or with --time a number, a length such as 90d, or a date."
    censoring = "Remove censoring: an expression that is true where it happens, or a list that simply stops there."
    options = [
        click.option("--by", metavar="HORIZON", help=by),
        click.option("--time", metavar="EXPRESSION", help="When each item was, or when a record's follow-up ended."),
        click.option("--competing", metavar="EXPRESSION", help="True where something else rules the event out."),
        click.option("--censoring", multiple=True, metavar="EXPRESSION|LIST", help=censoring),
    ]
    return _with_options(command, options)


def subgroup(texts: Sequence[str], schema: pa.Schema) -> Any:
    """Read --given: as `sample` does if it can be, with a FIELD=VALUE, and otherwise as conditions that all hold."""
    read = {text: assignments.outcome(text, schema) for text in texts}
    if values := [text for text, one in read.items() if isinstance(one, Mapping)]:
        with suppress(nc.NestcodecError):
            return assignments.conditions(texts, schema)
    parts = [text for text in read if text not in values]
    for path, value in assignments.conditions(values, schema).items():
        options = value if isinstance(value, set) else [value]
        parts.append(" or ".join(str(equality(read_expression(path, record_type(schema)), one)) for one in options))
    return " and ".join(f"({text})" for text in parts) if len(parts) > 1 else next(iter(parts), None)


def marks(texts: Sequence[str], schema: pa.Schema) -> list[Any] | None:
    """Read --censoring, in which FIELD=VALUE is a condition too."""
    return [assignments.outcome(text, schema) for text in texts] or None


def horizon(text: str) -> Any:
    """Read a number, or else a length of time, or else leave a date to be read in its field's type."""
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return int(number) if number.is_integer() else number
    with suppress(nc.NestcodecError):
        return parse_value(text, pa.duration("us"), "--by")
    return text


def timed(outcome: Any, by: str | None, time: str | None, competing: str | None, restricted_mean: bool = False) -> Any:
    """With --by the outcome is an event, and what is measured is its risk or restricted mean."""
    if by is not None:
        return (nc.RestrictedMean if restricted_mean else nc.Risk)(outcome, horizon(by), time, competing)
    if time or competing or restricted_mean:
        raise click.UsageError("--time, --competing and --restricted-mean need a horizon. Give it with --by.")
    return outcome
