"""The benchmarks' command line."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from benchmarks import report
from benchmarks.harness import Settings
from benchmarks.suites import causal, commands, effects, fidelity, scale, table1, verdicts
from benchmarks.systems import PEERS

SUITES = {"table1": table1, "causal": causal, "effects": effects, "fidelity": fidelity, "scale": scale}
SUITES |= {"commands": commands, "verdicts": verdicts}
HOME = Path(__file__).parent
COUNT = click.IntRange(min=1)
MINUTES = click.FloatRange(min=0, min_open=True)


def _names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [name for value in values for name in value.split(",") if name]


@click.command(context_settings={"max_content_width": 110})
@click.argument("suites", nargs=-1, required=True, type=click.Choice([*SUITES, "all"]))
@click.option("--quick", is_flag=True, help="One tiny data set and one seed for each suite, to check that all runs.")
@click.option("--peers", multiple=True, callback=_names, metavar="NAMES", help=f"Of {','.join(PEERS)}, or all.")
@click.option("--python", "pythons", multiple=True, metavar="ENVIRONMENT=PATH", help="A peer environment's Python.")
@click.option("--seeds", type=COUNT, help="How many seeds, in place of each suite's own number.")
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The real data's folder.")
@click.option("--only", multiple=True, callback=_names, metavar="NAMES", help="Data sets to run, with commas between.")
@click.option("--records", type=click.IntRange(min=10), help="Train on this many records.")
@click.option("--list-minutes", type=MINUTES, default=8.0, show_default=True, help="Limit on a peer's list model.")
@click.option("--flat-minutes", type=MINUTES, help="Limit on a peer's flat model in the fidelity suite.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=HOME / "out", help="[benchmarks/out]")
def main(suites: tuple[str, ...], peers: list[str], pythons: tuple[str, ...], **options: Any) -> None:
    """Measure nestcodec beside its peers and the truth. Run it from the repository's root.

    \b
    table1    The paper's Table 1 on loan, collider and mgraph. Ten seeds.
    causal    Fine MMD, counterfactual error, time and memory on each flat simulator. Three seeds.
              Peers: dowhy, flow.
    effects   clinic, loan (regrouped), confounders, trials, null, coverage (100 intervals), cohort, and from --data
              alarm (alarm/alarm.bif), lalonde (lalonde/{nsw_dw,cps_controls,psid_controls}.csv),
              nhefs (nhefs/nhefs.csv.gz), acic2016 (acic2016/{x,zymu_1,...}.csv.gz) and ihdp
              (ihdp/ihdp_npci_{1,...}.csv.gz). In the last two, --seeds counts instances.
              Peers: bart, forest and aipw on null, nhefs, acic2016 and ihdp; aipw on coverage.
    fidelity  Quality, time and memory on each folder of --data that holds train.parquet and test.parquet.
              Three seeds. Peer: argn (TabularARGN).
    scale     Time and memory of the commands along each axis: records, fields, length, depth, categories,
              and from --data customers (cdnow/train.parquet).
    commands  The time of every command on 1,000 and 100,000 simulated records: flat, nested.
    verdicts  False alarms of the copying test on 200 pairs of halves, and the copies that it catches, on each
              folder of --data that holds train.parquet and test.parquet.

    Each suite prints its tables, and writes SUITE.md and SUITE.json (with every run) to the output folder, beside the
    synthetic records and the workers' log. A timed fit has a process of its own and an empty compilation cache; its
    time includes preprocessing and compilation, but not imports.

    Peers live in environments of their own, on a Python that they all support. In causal and argn, install a CPU
    build of torch first, to spare a large download.

    \b
        python3.13 -m venv benchmarks/.envs/causal
        benchmarks/.envs/causal/bin/pip install -r benchmarks/requirements/causal.txt
        python3.13 -m venv benchmarks/.envs/argn
        benchmarks/.envs/argn/bin/pip install -r benchmarks/requirements/argn.txt
        benchmarks/.envs/argn/bin/pip install --no-deps mostlyai-engine==2.7.3
        python3.13 -m venv benchmarks/.envs/effects
        benchmarks/.envs/effects/bin/pip install -r benchmarks/requirements/effects.txt

    For an environment elsewhere, give --python causal=PATH or set BENCHMARK_PYTHON_CAUSAL; likewise for the rest.

    \b
        python -m benchmarks all --quick
        python -m benchmarks causal --peers dowhy,flow
        python -m benchmarks effects --data DATA --peers bart,forest --only acic2016,ihdp
        python -m benchmarks fidelity --data DATA --peers argn --only adult --records 5000
    """
    peers = list(PEERS) if "all" in peers else peers
    for name in peers:
        if name not in PEERS:
            raise click.UsageError(f"There is no peer {name!r}. Choose from {', '.join(PEERS)}.")
    suites = tuple(SUITES) if "all" in suites else suites
    given = dict(text.partition("=")[::2] for text in pythons)
    needed = {PEERS[name].environment for name in peers if PEERS[name].suite in suites}
    settings = Settings(peers=peers, interpreters={name: interpreter(name, given) for name in needed}, **options)
    settings.out.mkdir(parents=True, exist_ok=True)

    def measure(suite: str) -> None:
        click.echo(report.write(suite, SUITES[suite].measure(settings), settings))

    if settings.quick:  # Its times mean nothing, so suites may compete for the processor.
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(measure, suites))
    else:
        for suite in suites:
            measure(suite)


def interpreter(environment: str, given: dict[str, str]) -> str:
    variable = f"BENCHMARK_PYTHON_{environment.upper()}"
    path = given.get(environment) or os.environ.get(variable) or HOME / ".envs" / environment / "bin" / "python"
    found = shutil.which(path)
    if found is None:
        raise click.UsageError(
            f"The environment {environment!r} has no Python at {path}. Install it as --help shows, "
            f"or give its Python with --python {environment}=PATH or {variable}."
        )
    return os.path.abspath(found)  # Resolving links would lead out of a virtual environment.


if __name__ == "__main__":
    main()
