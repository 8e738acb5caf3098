"""Runs jobs in worker processes, under the same conditions for every system."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import pyarrow as pa

from benchmarks import worker
from benchmarks.systems import MODULES, OUR_INTERVALS, OURS, PEERS

UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # They pin BLAS to kernels that may not suit the processor.
CACHES = ("JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME")


@dataclass(frozen=True)
class Settings:
    """The command's options."""

    out: Path
    quick: bool = False
    peers: Sequence[str] = ()
    interpreters: Mapping[str, str] = field(default_factory=dict)  # By environment.
    seeds: int | None = None
    data: Path | None = None
    only: Sequence[str] = ()
    records: int | None = None
    list_minutes: float = 8
    flat_minutes: float | None = None

    def seed_range(self, usual: int) -> range:
        return range(self.seeds or (1 if self.quick else usual))

    def size(self, usual: int) -> int:
        return min(usual, 300) if self.quick else usual

    def training_size(self, usual: int) -> int:
        return self.records or self.size(usual)

    def chosen(self, names: Iterable[str], quick: str) -> list[str]:
        """Give the data sets to run, out of a suite's."""
        names = list(names)
        for name in self.only:
            if name not in names:
                raise click.UsageError(f"This suite has no data set {name!r}. Choose from {', '.join(names)}.")
        return list(self.only) or ([quick] if self.quick else names)

    def peers_in(self, suite: str) -> list[str]:
        return [name for name in self.peers if PEERS[name].suite == suite]


def query(method: str, keep: bool = True, **arguments: Any) -> dict[str, Any]:
    """Describe a call of a fitted system. With `keep=False` only its time comes back."""
    return {"method": method, "keep": keep, "arguments": arguments}


def instance(name: str, **arguments: Any) -> dict[str, Any]:
    """Describe one of nestcodec's objects in a query, which travels as JSON: `instance("Policy", rule="x > 0")`."""
    return {"$instance": name, "arguments": arguments}


@dataclass(frozen=True)
class Job:
    """One fit, and the named queries to put to it in order."""

    train: pa.Table
    seed: int
    options: Mapping[str, Any]
    queries: Mapping[str, dict[str, Any]]


@dataclass(frozen=True)
class Answer:
    value: Any = None
    seconds: float = math.nan
    cpu_seconds: float = math.nan  # Summed over threads.
    peak_megabytes: float | None = None  # Of the process, up to the end of this query.
    refusal: str | None = None


def run(system: str, jobs: Sequence[Job], settings: Settings) -> list[dict[str, Answer]]:
    """Give each job's answers by name, with the fit's time under "fit".

    The jobs share one process, so only the first starts cold: pass a single job wherever time or memory is reported.
    """
    python = settings.interpreters[PEERS[system].environment] if system in PEERS else sys.executable
    haste = {"max_epochs": 2} if settings.quick and system in (OURS, OUR_INTERVALS) else {}
    with tempfile.TemporaryDirectory(prefix="nestcodec-benchmark-") as name:
        folder = Path(name)
        for number, job in enumerate(jobs):
            worker.save(vars(job) | {"options": {**job.options, **haste}}, folder / f"job{number:05}.json")
        environment = {key: value for key, value in os.environ.items() if key not in UNSET}
        environment |= {key: str(folder / "cache" / key.lower()) for key in CACHES}
        if len(jobs) == 1:  # A lone fit may be timed, and writing a cache that nothing will read would only slow it.
            del environment["JAX_COMPILATION_CACHE_DIR"]
        finished = subprocess.run(
            [python, "-m", "benchmarks.worker", MODULES[system], name],
            cwd=Path(__file__).parents[1],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        with (settings.out / "workers.log").open("a", encoding="utf-8") as log:
            log.write(f"== {system}\n{finished.stdout}")
        if finished.returncode:
            raise click.ClickException(f"{system} failed with status {finished.returncode}:\n{finished.stdout[-4000:]}")
        answers = [worker.load(path) for path in sorted(folder.glob("answers*.json"))]
    return [{key: Answer(**answer) for key, answer in answered.items()} for answered in answers]


def command(*arguments: object, folder: str | None = None) -> tuple[float, float]:
    """Run nestcodec in `folder`, and give its seconds and peak megabytes."""
    environment = {key: value for key, value in os.environ.items() if key not in (*UNSET, *CACHES)}
    # The command reports its own peak, since the kernel's count for a child starts from its parent's.
    script = (
        "from nestcodec.cli import main; main(standalone_mode=False); "
        "from benchmarks.memory import peak_megabytes; print(peak_megabytes() or 'nan')"
    )
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])
    started, call = time.perf_counter(), [sys.executable, "-c", script, *map(str, arguments)]
    finished = subprocess.run(call, cwd=folder, env=environment, capture_output=True, text=True)
    if finished.returncode:
        raise click.ClickException(f"nestcodec {arguments[0]} failed:\n{finished.stderr[-4000:]}")
    return time.perf_counter() - started, float(finished.stdout.split()[-1])


def progress(*words: object) -> None:
    click.echo(", ".join(map(str, words)), err=True)
