"""How the commands' time and memory grow along each axis of the data.

To add an axis, write a function from a size to tables, and give it a line in `AXES`.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Settings, command, progress
from benchmarks.report import Row, Table
from nestcodec.examples import wages

ITEMS = 100_000  # In the training data of every list axis.
NOTE = (
    "Each figure is a whole command, imports included. Start is a fit of one step or a sample of one record, so mostly "
    "compilation. Fits run for two epochs, but on the records axis for as long as they like. A value "
    "is one field of one record or item; its cost leaves the start out."
)


def records(size: int) -> Iterator[pa.Table]:
    for seed, start in enumerate(range(0, size, 10**6)):
        yield wages.sample(min(size - start, 10**6), seed=seed).sort_by("wage")


def fields(size: int) -> Iterator[pa.Table]:
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(size, 5)) @ rng.normal(size=(5, 5000)) + rng.normal(size=(size, 5000))
    yield pa.table({f"x{n}": np.digitize(x, [-1, 1]).astype(str) if n % 3 == 0 else x for n, x in enumerate(columns)})


def _lists(items: pa.Array, mean: float, rng: np.random.Generator) -> pa.Array:
    ends = np.cumsum(rng.integers(mean // 2, mean * 3 // 2 + 1, len(items)))
    return pa.ListArray.from_arrays(np.append([0], ends[ends <= len(items)]).astype(np.int32), items)


def length(size: int) -> Iterator[pa.Table]:
    rng = np.random.default_rng(0)
    wave = np.sin(np.arange(ITEMS) / 3) + 0.3 * rng.normal(size=ITEMS)
    yield pa.table({"events": _lists(pa.StructArray.from_arrays([wave, wave > 0.5], ["level", "alarm"]), size, rng)})


def depth(size: int) -> Iterator[pa.Table]:
    rng = np.random.default_rng(0)
    items = pa.array(rng.normal(size=ITEMS))
    for _ in range(size):
        items = _lists(items, 2, rng)
    yield pa.table({"tree": items})


def categories(size: int) -> Iterator[pa.Table]:
    rng = np.random.default_rng(0)
    kinds = rng.integers(size, size=100_000)
    yield pa.table({"kind": np.char.add("kind ", kinds.astype(str)), "x": np.sin(kinds) + rng.normal(size=len(kinds))})


class Axis(NamedTuple):
    tables: Callable[[int], Iterator[pa.Table]]
    sizes: tuple[int, ...]
    sampled: int  # Samples for each training record.
    limit: tuple[str, ...] = ("--max-epochs", "2")


AXES = {
    "records": Axis(records, (200_000, 2_000_000, 20_000_000), 1, limit=()),
    "fields": Axis(fields, (10, 100, 500, 1000), 10),
    "length": Axis(length, (20, 200, 2000, 3333), 160),
    "depth": Axis(depth, (1, 3, 10), 10),
    "categories": Axis(categories, (30, 300, 3000), 10),
}


def count_values(file: Path) -> int:
    metadata = pq.read_metadata(file)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return sum(group.column(number).num_values for group in groups for number in range(group.num_columns))


def sampling(folder: Path, count: int) -> Row:
    start, _ = command("sample", folder / "model", "-n", 1, "-o", folder / "out.parquet")
    seconds, peak = command("sample", folder / "model", "-n", count, "-o", folder / "out.parquet")
    cost = 1e6 * max(seconds - start, 0) / count_values(folder / "out.parquet")
    return {"samples": count, "sample start s": start, "sample s": seconds, "µs a value": cost, "sample MB": peak}


def point(axis: str, size: int, settings: Settings) -> Row:
    progress("scale", axis, size)
    with tempfile.TemporaryDirectory(prefix="nestcodec-benchmark-") as name:
        folder, count = Path(name), 0
        (folder / "data").mkdir()
        for number, table in enumerate(AXES[axis].tables(size)):
            pq.write_table(table, folder / "data" / f"{number}.parquet")
            count += len(table)
        fit = ("fit", folder / "data", "--seed", 0, "-o", folder / "model")
        start, _ = command(*fit, "--max-epochs", 1e-9)
        seconds, peak = (start, None) if settings.quick else command(*fit, *AXES[axis].limit)
        row = {"axis": axis, "size": size, "fit start s": start, "fit s": seconds, "fit MB": peak}
        return row | sampling(folder, settings.size(count * AXES[axis].sampled))


def customers(data: Path) -> list[Row]:
    progress("scale", "customers")
    with tempfile.TemporaryDirectory(prefix="nestcodec-benchmark-") as name:
        command("fit", data.resolve() / "cdnow" / "train.parquet", "--seed", 0, "-o", Path(name, "model"))
        return [{"axis": "customers", "size": count} | sampling(Path(name), count) for count in (500_000, 5_000_000)]


def measure(settings: Settings) -> list[Table]:
    rows = []
    for axis in settings.chosen([*AXES, *(["customers"] if settings.data else [])], quick="fields"):
        if axis == "customers" and settings.data:
            rows += customers(settings.data)
        else:
            rows += [point(axis, size, settings) for size in AXES[axis].sizes[: 1 if settings.quick else None]]
    formats = {"axis": "", "size": ",d", "fit start s": ".1f", "fit s": ".1f", "fit MB": ",.0f", "samples": ",d"}
    formats |= {"sample start s": ".1f", "sample s": ".1f", "µs a value": ".2f", "sample MB": ",.0f"}
    return [Table("Scaling", rows, formats, NOTE)]
