"""The time of every command, on small and large inputs: simulated drivers, alone and with lists of their trips."""

import shlex
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import nestcodec as nc
from benchmarks.harness import Settings, command, progress
from benchmarks.report import Table
from nestcodec.examples import insurance

SIZES = (1_000, 100_000)
NOTE = "Seconds for each whole command, imports and compilation included. A driver has five trips on average."
_QUESTION = "cost --do vehicle=van --versus vehicle=compact"
_FIT = "--graph graph.csv --others effects --seed 0"
_COMMON = {
    "fit": f"fit {{data}} {_FIT} -o model",
    "info": "info model",
    "sample": "sample model -o synthetic.parquet",
    "sample --do, to JSON": "sample model --do vehicle=van -o out.jsonl",
    "sample --given": "sample model --given 'claims>=2' -o out.parquet",
    "counterfactual": "counterfactual model {data} --do vehicle=van -o out.parquet",
    "effect": f"effect model {_QUESTION}",
    "effect --records": f"effect model {_QUESTION} --records {{data}}",
    "impute": "impute model {data} --field mileage -o out.parquet",
    "log-prob": "log-prob model {data} -o out.parquet",
    "evaluate": "evaluate {data} synthetic.parquet --target renewed",
    "report": "report {data} synthetic.parquet --model model --treatment vehicle --outcome cost -o report.html",
}
COMMANDS = {
    "flat": {"--help": "--help"} | _COMMON | {"interval, 4 refits": f"interval {{data}} {_QUESTION} {_FIT} --refits 4"},
    "nested": {"nest": "nest drivers.csv --key id --child trips.csv driver --order-by trips=day -o {data}"}
    | _COMMON
    | {"unnest": "unnest synthetic.parquet -o tables"},
}
DATA = {"flat": "drivers.csv", "nested": "drivers.parquet"}


def write_inputs(folder: Path, size: int) -> None:
    rng, drivers = np.random.default_rng(0), insurance.sample(size)
    mileage, ids = drivers["mileage"].to_numpy(), np.arange(size) + 1
    drivers = drivers.drop_columns("mileage").append_column("mileage", pa.array(mileage, mask=rng.random(size) < 0.05))
    nc.write(drivers.add_column(0, "id", pa.array(ids)), folder / "drivers.csv")
    owner = np.repeat(np.arange(size), rng.poisson(5 * mileage / mileage.mean()))
    distance = rng.gamma(2, mileage[owner]).round(1)
    trips = {
        "driver": ids[owner],
        "day": np.datetime64("2024-01-01") + rng.integers(365, size=len(owner)).astype("m8[D]"),
    }
    trips |= {"distance": distance, "road": np.where(distance * rng.random(len(owner)) > 15, "motorway", "town")}
    nc.write(trips, folder / "trips.csv")
    nc.write(dict(zip(("cause", "effect"), zip(*insurance.graph, strict=True), strict=True)), folder / "graph.csv")


def seconds(shape: str, size: int, settings: Settings) -> dict[str, float]:
    progress("commands", shape, size)
    with tempfile.TemporaryDirectory(prefix="nestcodec-benchmark-") as name:
        write_inputs(Path(name), size)
        lines = list(COMMANDS[shape].items())[: 2 if settings.quick else None]
        return {title: command(*shlex.split(line.format(data=DATA[shape])), folder=name)[0] for title, line in lines}


def measure(settings: Settings) -> list[Table]:
    sizes = [settings.training_size(SIZES[0])] if settings.quick or settings.records else SIZES
    cases = [(shape, size) for shape in settings.chosen(COMMANDS, quick="flat") for size in sizes]
    columns = {f"{shape}, {size:,}": seconds(shape, size, settings) for shape, size in cases}
    titles = dict.fromkeys(title for column in columns.values() for title in column)
    rows = [{"command": title} | {name: column.get(title) for name, column in columns.items()} for title in titles]
    return [Table("Commands", rows, {"command": ""} | dict.fromkeys(columns, ".1f"), NOTE)]
