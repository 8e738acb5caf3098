"""The command line. Its modules import nothing heavy until a command runs, so that help is instant."""

import sys
import warnings
from typing import Any

import click

from nestcodec.cli import causal, interval, judging, modelling, related
from nestcodec.errors import NestcodecError, NestcodecWarning


def _show_warning(message: Warning | str, category: type[Warning], *_: Any) -> None:
    click.echo(f"Warning: {message}", file=sys.stderr)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("default", NestcodecWarning)
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            try:
                return super().invoke(context)
            except NestcodecError as error:
                raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="nestcodec")
def main() -> None:
    """Synthetic records and answers to "what if", for tables and nested data.

    \b
        nestcodec demo
        nestcodec fit patients.parquet --graph graph.dot -o patients.model
        nestcodec sample patients.model -n 100000 --do visits.treated=true -o treated.parquet
        nestcodec effect patients.model visits.score --do visits.treated=true --versus visits.treated=false
    """


for _module in (modelling, causal, interval, related, judging):
    for _command in _module.COMMANDS:
        main.add_command(_command)
