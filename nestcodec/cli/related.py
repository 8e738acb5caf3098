"""Commands that join and split related tables."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

import nestcodec as nc
from nestcodec.cli import options
from nestcodec.cli.options import INPUT
from nestcodec.cli.transfer import check_output
from nestcodec.errors import NestcodecError, suggestion


def _table_name(path: Path) -> str:
    return path.name.split(".")[0]


def _places(under: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """Give the table and column that each --under joins its child to."""
    places: dict[str, tuple[str, str]] = {}
    for text in under:
        name, place = options.pair(text, "--under")
        table, _, column = place.partition(".")
        if not column:
            raise NestcodecError(f"--under takes TABLE=OTHER.KEY, not {text!r}. Name the column of {table!r}.")
        if places.setdefault(name, (table, column)) != (table, column):
            raise NestcodecError(f"--under gives {name!r} two places, but its rows can go in only one. Keep one.")
    return places


@click.command()
@click.argument("parent", type=INPUT)
@click.option("--key", required=True, help="The parent's key column.")
@click.option(
    "--child",
    "children",
    type=(INPUT, str),
    multiple=True,
    required=True,
    metavar="FILE FOREIGN_KEY",
    help="A child table, named after its file, and its column that holds the parent's key.",
)
@click.option("--order-by", multiple=True, metavar="TABLE=COLUMN", help="Sort a child's lists. Repeat for ties.")
@click.option("--under", multiple=True, metavar="TABLE=OTHER.KEY", help="Join a child to this column of another table.")
@click.option("--drop-orphans", is_flag=True, help="Leave out rows that have no parent, with a warning.")
@options.output_option("The Parquet or Arrow file to write.")
@options.reading_options
def nest(
    parent: Path,
    key: str,
    children: tuple[tuple[Path, str], ...],
    order_by: tuple[str, ...],
    under: tuple[str, ...],
    drop_orphans: bool,
    output: Path,
    reading: dict[str, Any],
) -> None:
    """Join related tables into nested records.

    \b
        nestcodec nest players.csv --key id --child batting.csv players_id --order-by batting=year -o players.parquet
        nestcodec nest users.csv --key id --child orders.csv user_id --child lines.csv order_id \\
            --under lines=orders.id -o users.parquet
    """
    check_output(output, parent, *(path for path, _ in children))
    files = {_table_name(path): (path, foreign_key) for path, foreign_key in children}
    if len(files) < len(children):
        raise NestcodecError("Two child files have the same name. Rename one.")
    orders = [options.pair(text, "--order-by") for text in order_by]
    top, above = _table_name(parent), _places(under)
    for name in [*dict(orders), *above, *(table for table, _ in above.values() if table != top)]:
        if name not in files:
            raise NestcodecError(f"No --child is named {name!r}. {suggestion(name, files)}")
    placed = set()

    def children_of(table: str) -> dict[str, nc.Child]:
        found = {}
        for name, (path, foreign_key) in files.items():
            place, parent_key = above.get(name, (top, key))
            if place == table and name not in placed:
                placed.add(name)
                own_key = next((column for other, column in above.values() if other == name), None)
                order = [column for other, column in orders if other == name]
                rows = nc.read(path, **reading)
                found[name] = nc.Child(rows, foreign_key, order, own_key, children_of(name), parent_key)
        return found

    tree = children_of(top)
    if circular := files.keys() - placed:
        raise NestcodecError(f"--under puts {', '.join(sorted(circular))} under each other. Put one under the parent.")
    records = nc.nest(nc.read(parent, **reading), tree, key=key, name=top, drop_orphans=drop_orphans)
    nc.write(records, output)


@click.command()
@click.argument("records", type=INPUT)
@options.output_option("The folder to write, with a file for each table.")
@click.option("--format", "suffix", default="csv", show_default=True, help="The files' suffix, such as parquet.")
@options.formula_guard_option
@options.reading_options
def unnest(records: Path, output: Path, suffix: str, formula_guard: bool, reading: dict[str, Any]) -> None:
    """Split nested records into related tables with fresh keys.

    \b
        nestcodec unnest synthetic.parquet -o synthetic
    """
    # Names come from the data, so they are escaped to stay inside the folder.
    tables = nc.unnest(nc.read(records, **reading))
    files = {output / f"{quote(name, safe=' ')}.{suffix.lstrip('.')}": table for name, table in tables.items()}
    try:
        output.mkdir(exist_ok=True)
    except OSError as error:
        raise NestcodecError(f"Cannot make the folder {output}: {error.strerror}. Choose another place.") from None
    for file, table in files.items():
        # These are the very names that the real tables have.
        if file.exists():
            raise NestcodecError(
                f"{file} exists already, and may be a real table. Remove it, or choose another folder."
            )
        check_output(file, records, schema=table.schema)
    for file, table in files.items():
        nc.write(table, file, formula_guard=formula_guard)
        click.echo(file)


COMMANDS = (nest, unnest)
