"""A suite's results, as Markdown for reading and JSON for keeping."""

import json
import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from benchmarks.harness import Settings

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[Row]
    formats: Mapping[str, str]  # The columns to show, each with its format specification; "" for text.
    note: str = ""
    runs: Sequence[Row] = field(default_factory=list)  # The single runs behind the rows.

    def markdown(self) -> str:
        columns = [name for name in self.formats if any(row.get(name) is not None for row in self.rows)]
        lines = [
            [_cell(name, "") for name in columns],
            ["---:" if self.formats[name] else "---" for name in columns],
            *([_cell(row.get(name), self.formats[name]) for name in columns] for row in self.rows),
        ]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join(part for part in (f"## {self.title}", grid, self.note) if part)


def _cell(value: Any, specification: str) -> str:
    if isinstance(value, tuple):
        return " / ".join(_cell(part, specification) for part in value)
    if isinstance(value, str):
        return value.replace("|", r"\|")
    return "" if value is None else format(value, specification)


def mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def averaged(runs: Sequence[Row], *keys: str) -> list[Row]:
    """Average over seeds the runs that agree on the keys. Text is carried over."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for run in runs:
        groups.setdefault(tuple(run[key] for key in keys), []).append(run)
    return [
        {
            name: value if isinstance(value, str) else mean(run.get(name) for run in group)
            for name, value in group[0].items()
            if name != "seed"
        }
        for group in groups.values()
    ]


def write(suite: str, tables: Sequence[Table], settings: Settings) -> str:
    """Write SUITE.md and SUITE.json in the output folder, and give the Markdown."""
    tables = [table for table in tables if table.rows]
    warning = ["A quick run: its figures show only that the harness works."] if settings.quick else []
    text = "\n\n".join(warning + [table.markdown() for table in tables]) + "\n"
    record = {
        "machine": {"platform": platform.platform(), "cores": os.cpu_count(), "python": platform.python_version()},
        "settings": {
            name: value for name, value in vars(settings).items() if name not in ("out", "data", "interpreters")
        },
        "tables": [asdict(table) for table in tables],
    }
    (settings.out / f"{suite}.md").write_text(text, encoding="utf-8")
    (settings.out / f"{suite}.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
    return text
