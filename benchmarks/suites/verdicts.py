"""How often `evaluate` calls honest data copies, and how often it catches 5% of copied records.

Each trial draws some fields and some records of a real table, and deals the records into a real table, an honest
"synthetic" one and, half of the time, a holdout. Only the copying part of `evaluate` is run.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from benchmarks.harness import Settings, progress
from benchmarks.report import Row, Table, mean
from benchmarks.suites.fidelity import data_sets
from nestcodec.common.arrays import is_list
from nestcodec.evaluation import copying, verbatim
from nestcodec.evaluation.comparison import read_compared
from nestcodec.examples import clinic

TRIALS = 200
COPIED = 0.05
JITTER = 0.01  # Of each field's standard deviation.
HONEST = ("halves", "narrower", "smoother")
COPIES = ("exact", "fresh keys", "jittered")
SIZES = (100, 300, 1_000, 5_000, np.inf)
NOTE = (
    "The share of trials graded `copies`. The first three columns are honest: real records, real records chosen for "
    f"being typical, and real records with noise. In the others {COPIED:.0%} of the synthetic records are copies. "
    "Trials in which most records repeat by chance are left out of those, as are tables with nothing to jitter."
)


def measure(settings: Settings) -> list[Table]:
    if settings.data is None and settings.quick:
        tables = {"clinic": clinic.sample(900, seed=0)}
    else:
        files = ("test.parquet", "train.parquet")
        tables = {name: pq.read_table([settings.data / name / f for f in files]) for name in data_sets(settings)}
    runs = []
    for seed in settings.seed_range(TRIALS):
        name = list(tables)[seed % len(tables)]
        progress("verdicts", name, f"seed {seed}")
        runs.append({"data": name} | trial(tables[name], np.random.default_rng(seed), settings.size(25_000)))
    formats = {"records": "", "trials": "d"} | dict.fromkeys(HONEST + COPIES, ".1%")
    return [Table("Copying", list(by_size(runs)), formats, NOTE, runs)]


def by_size(runs: Sequence[Row]) -> Iterator[Row]:
    ranges = {
        f"{low:,} or more" if high == np.inf else f"{low:,} to {high - 1:,}": (low, high)
        for low, high in pairwise(SIZES)
    }
    for label, (low, high) in (ranges | {"all": (0, np.inf)}).items():
        if group := [run for run in runs if low <= min(run["real"], run["synthetic"]) < high]:
            rates = {kind: mean(run.get(kind) for run in group) for kind in HONEST + COPIES}
            yield {"records": label, "trials": len(group), **rates}


def trial(table: pa.Table, rng: np.random.Generator, most: int) -> Row:
    """Give the sizes of one random deal, and for each kind of synthetic table whether it is called copies."""
    width = rng.choice([2, 3, 6, table.num_columns, table.num_columns])
    table = table.select(rng.permutation(table.num_columns)[:width].tolist()).take(rng.permutation(len(table)))
    parts = rng.integers(2, 4)
    largest = min(most, len(table) // parts)
    size = np.exp(rng.uniform(np.log(100), np.log(1.5 * largest)))
    sizes = np.clip(size * rng.choice([1, 1, 1, 0.25, 4], parts), 100, largest).astype(int)
    real, fresh, *holdout = (table.slice(end - size, size) for size, end in zip(sizes, np.cumsum(sizes), strict=True))
    synthetic = {"halves": fresh, "narrower": narrowed(fresh, rng), "smoother": jittered(fresh, 0.2, rng)}
    found = {kind: is_called_copies(real, each, *holdout) for kind, each in synthetic.items()}
    # A copy cannot be told where most records have a double anyway.
    if share_repeated(real, fresh) < 0.5:
        stolen = real.take(rng.integers(len(real), size=round(COPIED * len(fresh))))
        blurred = jittered(stolen, JITTER, rng)
        exact, near = (pa.concat_tables([part, fresh[len(part) :]]) for part in (stolen, blurred))
        found["exact"] = is_called_copies(real, exact, *holdout)
        found["fresh keys"] = is_called_copies(*(with_keys(each, rng) for each in (real, exact, *holdout)))
        if not blurred.equals(stolen):
            found["jittered"] = is_called_copies(real, near, *holdout)
    return {
        "fields": table.column_names,
        **dict(zip(("real", "synthetic", "holdout"), sizes.tolist(), strict=False)),
        **found,
    }


def is_called_copies(*tables: pa.Table) -> bool:
    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        root, whole, keys = read_compared(list(tables), (), None, rng)
        return copying.judge(root, whole, keys, rng)[0] or any(v.leaks for v in verbatim.find_verbatim(whole).values())


def share_repeated(*tables: pa.Table) -> float:
    return float(pa.concat_tables(tables).to_pandas().astype(str).duplicated(keep=False).mean())


def with_keys(table: pa.Table, rng: np.random.Generator) -> pa.Table:
    number, text = rng.integers(10**12, size=(2, len(table)))
    return table.append_column("serial", [number]).append_column("token", [text.astype(str)])


def narrowed(table: pa.Table, rng: np.random.Generator) -> pa.Table:
    """Keep about half of the records, mostly those whose values are central or common."""
    oddity = np.zeros(len(table))
    for name, values in table.to_pandas().items():
        values = values.str.len() if is_list(table[name].type) else values
        is_number = values.dtype.kind in "iuf"
        ranks = (values if is_number else -values.groupby(values, dropna=False).transform("size")).rank(pct=True)
        oddity += (2 * (ranks - 0.5).abs() if is_number else ranks).fillna(0.5).to_numpy()
    return table.filter(oddity + rng.normal(0, oddity.std() / 2, len(table)) <= np.median(oddity))


def jittered(table: pa.Table, scale: float, rng: np.random.Generator) -> pa.Table:
    """Add noise to every number, in lists too. Whole numbers stay whole."""

    def moved(array: pa.Array) -> pa.Array:
        if pa.types.is_struct(array.type):
            return pa.StructArray.from_arrays([moved(part) for part in array.flatten()], fields=list(array.type))
        if pa.types.is_list(array.type):
            return pa.ListArray.from_arrays(array.offsets, moved(array.values), array.type)
        if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)) or array.null_count == len(array):
            return array
        values = np.asarray(array, float)
        values = values + rng.normal(0, scale * np.nanstd(values), len(values))
        return pa.array(values.round() if pa.types.is_integer(array.type) else values, from_pandas=True).cast(
            array.type
        )

    whole = table.take(np.arange(len(table)))  # A slice's lists would still hold the items of other records.
    return pa.table([moved(column.combine_chunks()) for column in whole.columns], schema=table.schema)
