"""Quality, time and memory on real data, beside the generative peers.

To add a data set, put a folder with `train.parquet` and `test.parquet` in the data folder.
"""

from collections.abc import Sequence

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Job, Settings, progress, query, run
from benchmarks.report import Row, Table, averaged
from benchmarks.systems import OURS, PEERS
from nestcodec.evaluation import evaluate
from nestcodec.examples import wages

TARGETS = {"adult": "income"}  # The column to predict after training on synthetic records.
TIMED_RECORDS, PEER_TIMED_RECORDS = 1_000_000, 50_000  # A million would take a peer up to a quarter of an hour.
COSTS = {"fit s": ".1f", "records/s": ",.0f", "peak MB": ",.0f"}
NOTE = (
    "Scores are those of `nestcodec.evaluate`; detect and closer are best at 0.5, and a dotted score is of a list's "
    f"consecutive items. Rates are from a second call, for {TIMED_RECORDS:,} records from nestcodec and "
    f"{PEER_TIMED_RECORDS:,} from a peer. Peak memory is the main process's, after the fit and the scored sample."
)


def measure(settings: Settings) -> list[Table]:
    peers, runs = settings.peers_in("fidelity"), []
    for name in data_sets(settings):
        for seed in settings.seed_range(3):
            train, test = halves(name, seed, settings)
            for system in (OURS, *peers):
                progress("fidelity", name, f"seed {seed}", system)
                runs += contest(name, train, test, seed, system, settings)
    rows = averaged(runs, "data", "system")
    items = {name: ".3f" for row in rows for name in row if name.endswith(".detect")}
    scores = {"detect": ".3f", **items, "shape": ".2f", "trend": ".2f", "closer": ".3f", "tstr": ".3f"}
    note = NOTE
    if peers:
        note += f" A peer's list model is stopped after {settings.list_minutes:g} minutes"
        note += f", and its flat model after {settings.flat_minutes:g}." if settings.flat_minutes else "."
    gains = {"fit speed-up": ".1f", "sampling speed-up": ".1f", "share of memory": ".2f", "share of detect gap": ".2f"}
    return [
        Table("Fidelity", rows, {"data": "", "records": ",.0f", "system": "", **scores, **COSTS}, note, runs),
        Table("nestcodec against each peer", ratios(rows), {"data": "", "peer": "", **gains}),
    ]


def data_sets(settings: Settings) -> list[str]:
    if settings.data is None:
        if not settings.quick:
            raise click.UsageError("This suite needs real data. Give its folder with --data.")
        return settings.chosen(["wages"], quick="wages")
    folders = [path.parent for path in sorted(settings.data.glob("*/train.parquet"))]
    names = [folder.name for folder in folders if (folder / "test.parquet").exists()]
    if not names:
        raise click.UsageError(f"No folder in {settings.data} holds both train.parquet and test.parquet.")
    return settings.chosen(names, quick=names[0])


def halves(name: str, seed: int, settings: Settings) -> list[pa.Table]:
    """Give training and test records. A subset cuts both alike, since `closer` is 0.5 only for equal sizes."""
    if settings.data is None:
        return [wages.sample(settings.training_size(5000), seed=2 * seed + half) for half in (0, 1)]
    tables = [pq.read_table(settings.data / name / f"{half}.parquet") for half in ("train", "test")]
    size, generator = settings.training_size(max(map(len, tables))), np.random.default_rng(seed)
    return [table.take(np.sort(generator.permutation(len(table))[:size])) for table in tables]


def contest(name: str, train: pa.Table, test: pa.Table, seed: int, system: str, settings: Settings) -> list[Row]:
    """Give the system's row, and before nestcodec's a row of what real records score."""
    many = settings.size(TIMED_RECORDS if system == OURS else PEER_TIMED_RECORDS)
    limits = {} if system == OURS else {"list_minutes": settings.list_minutes, "flat_minutes": settings.flat_minutes}
    queries = {
        "sample": query("sample", n=len(train), seed=seed),
        "timed": query("sample", keep=False, n=many, seed=seed + 1),
    }
    [answers] = run(system, [Job(train, seed, limits, queries)], settings)
    synthetic = answers["sample"].value
    pq.write_table(synthetic, settings.out / f"{name}-{len(train)}-{system}-seed{seed}.parquet")
    evaluation = evaluate(train, synthetic, holdout=test, target=TARGETS.get(name))
    label = {"data": name, "records": len(train), "seed": seed}
    real = [label | {"system": "real", **evaluation.holdout_scores()}] if system == OURS else []
    costs = {
        "fit s": answers["fit"].seconds,
        "records/s": many / answers["timed"].seconds,
        "peak MB": answers["sample"].peak_megabytes,
    }
    return [*real, label | {"system": system, **evaluation.scores(), **costs}]


def ratios(rows: Sequence[Row]) -> list[Row]:
    ours = {row["data"]: row for row in rows if row["system"] == OURS}
    return [
        {
            "data": theirs["data"],
            "peer": theirs["system"],
            "fit speed-up": theirs["fit s"] / own["fit s"],
            "sampling speed-up": own["records/s"] / theirs["records/s"],
            "share of memory": own["peak MB"] and own["peak MB"] / theirs["peak MB"],
            "share of detect gap": (own["detect"] - 0.5) / (theirs["detect"] - 0.5) if theirs["detect"] > 0.5 else None,
        }
        for theirs in rows
        if theirs["system"] in PEERS and (own := ours[theirs["data"]])
    ]
