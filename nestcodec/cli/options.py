"""Options that several commands share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from nestcodec.common.read_options import ReadOptions
from nestcodec.errors import NestcodecError

Command = Callable[..., Any]
INPUT = click.Path(exists=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

model_argument = click.argument("model_file", metavar="MODEL", type=FILE)
seed_option = click.option("--seed", type=click.IntRange(min=0), help="Makes the result repeatable.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
formula_guard_option = click.option(
    "--no-formula-guard",
    "formula_guard",
    flag_value=False,
    default=True,
    help="In CSV, put no apostrophe before text that a spreadsheet would run. For loading into a database.",
)


def output_option(what: str = "The file to write. Its suffix gives the format.") -> Command:
    return click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help=what)


def do_option(name: str = "do", required: bool = False) -> Command:
    description = (
        "Set a field. Shift it with += or -=, set it by a rule with FIELD:=RULE, or at random with FIELD~=PROBABILITY. "
        "Repeat for more fields."
    )
    return click.option(f"--{name}", multiple=True, required=required, metavar="FIELD=VALUE", help=description)


def _with_options(command: Command, options: Iterable[Command]) -> Command:
    return functools.reduce(lambda decorated, option: option(decorated), reversed(list(options)), command)


def reading_options(command: Command) -> Command:
    """Add a flag for each field of `ReadOptions`, and pass them on together as `reading`."""
    fields = dataclasses.fields(ReadOptions)

    @functools.wraps(command)
    def collect(**given: Any) -> Any:
        reading = {field.name: value for field in fields if (value := given.pop(field.name)) not in (None, ())}
        return command(reading=reading, **given)

    return _with_options(
        collect,
        (
            click.option(
                f"--{field.name.replace('_', '-')}",
                type=click.Choice(field.metadata["choices"]) if field.metadata["choices"] else field.metadata["type"],
                multiple=field.metadata["multiple"],
                help=field.metadata["help"],
            )
            for field in fields
        ),
    )


def pair(text: str, option: str) -> tuple[str, str]:
    name, sign, value = text.rpartition("=")
    if not sign:
        raise NestcodecError(f"{option} takes NAME=VALUE, not {text!r}.")
    return name, value


def fitting_options(command: Command) -> Command:
    """Add the flags that describe a model, and pass them on together as `fitting`: keywords for `fit`."""

    @functools.wraps(command)
    def collect(others: tuple[str, ...], codec: tuple[str, ...], **given: Any) -> Any:
        names = ("graph", "drop", "subject", "order_by", "public", "decoder", "max_epochs", "max_seconds")
        fitting = {name: given.pop(name) for name in names}
        vetoes = (*given.pop("no_rule"), *"*" * given.pop("no_rules"))
        for text in set(added := given.pop("rule")).intersection(vetoes):
            raise NestcodecError(f"{text!r} is given with both --rule and --no-rule. Leave one out.")
        fitting["rules"] = dict.fromkeys(added, True) | dict.fromkeys(vetoes, False)
        by_path = len(others) > 1 or any("=" in text for text in others)
        fitting["others"] = dict(pair(text, "--others") for text in others) if by_path else next(iter(others), None)
        return command(fitting=fitting | {"codecs": dict(pair(text, "--codec") for text in codec)}, **given)

    positive = click.FloatRange(min=0, min_open=True)
    options = [
        click.option("--graph", type=FILE, help="The causal graph: a DOT, GML or edge-list CSV file."),
        click.option(
            "--others", multiple=True, metavar="[FIELD=]causes|effects", help="The role of fields the graph leaves out."
        ),
        click.option("--codec", multiple=True, metavar="FIELD=KIND", help="Model as number, category, text or key."),
        click.option("--drop", multiple=True, metavar="FIELD", help="Leave a field out."),
        click.option("--subject", metavar="COLUMN", help="Whose each row is, where a person or case has several."),
        click.option("--order-by", multiple=True, metavar="COLUMN", help="Sort a subject's rows. Repeat for ties."),
        click.option(
            "--public", multiple=True, metavar="FIELD", help="A field whose values are no secret, however rare."
        ),
        click.option("--rule", multiple=True, metavar="RULE", help="A rule that every sample must keep."),
        click.option("--no-rule", multiple=True, metavar="RULE|FIELD", help="Veto a found rule, or all on a field."),
        click.option("--no-rules", is_flag=True, help="Look for no rules. Those given with --rule are kept."),
        click.option("--decoder", type=click.Choice(["edges", "pooled", "attention"]), help="The structs' network."),
        click.option("--max-epochs", type=positive, help="Train for no more epochs than this."),
        click.option("--max-seconds", type=positive, help="Train for about this long at most."),
    ]
    return _with_options(collect, options)
