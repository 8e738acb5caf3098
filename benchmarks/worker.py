"""Fits one system and puts queries to it, in a process and an environment of its own.

Run as `python -m benchmarks.worker MODULE FOLDER`. It needs pyarrow and the system, and nothing of nestcodec.
"""

import importlib
import itertools
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import feather

from benchmarks.memory import peak_megabytes


def save(value: Any, path: Path) -> None:
    """Write JSON, with any Arrow tables in files beside it."""
    numbers = itertools.count()

    def reference(table: pa.Table) -> dict[str, str]:
        name = f"{path.stem}-{next(numbers)}.arrow"
        feather.write_feather(table, path.with_name(name))
        return {"$table": name}

    path.write_text(json.dumps(value, default=reference), encoding="utf-8")


def load(path: Path) -> Any:
    def resolve(value: dict[str, Any]) -> Any:
        return feather.read_table(path.with_name(value["$table"]), memory_map=False) if "$table" in value else value

    return json.loads(path.read_text(encoding="utf-8"), object_hook=resolve)


def measured(call: Callable[[], Any]) -> dict[str, Any]:
    start, cpu_start = time.perf_counter(), time.process_time()
    value = call()
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    return {"value": value, **times, "peak_megabytes": peak_megabytes()}


def work(system: Callable[..., Any], job: dict[str, Any]) -> dict[str, Any]:
    fit = measured(partial(system, job["train"], seed=job["seed"], **job["options"]))
    fitted, answers = fit.pop("value"), {"fit": fit}
    for name, query in job["queries"].items():
        try:
            answers[name] = measured(partial(getattr(fitted, query["method"]), **query["arguments"]))
        except NotImplementedError as refusal:
            answers[name] = {"refusal": str(refusal)}
        if not query["keep"]:
            answers[name]["value"] = None
    return answers


def main(module: str, folder: str) -> None:
    system = importlib.import_module(f"benchmarks.systems.{module}").Fitted
    for path in sorted(Path(folder).glob("job*.json")):
        save(work(system, load(path)), path.with_name(path.name.replace("job", "answers")))


if __name__ == "__main__":
    main(*sys.argv[1:])
