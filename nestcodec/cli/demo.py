"""The whole job on the simulated clinic, where sicker patients are treated more, so treatment looks harmful."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import nestcodec as nc
from nestcodec.examples import clinic

_ALWAYS, _NEVER = {"visits.treated": True}, {"visits.treated": False}


def scores(patients: pa.Table, treated: bool) -> np.ndarray:
    """Give the scores of the treated visits, or of the untreated ones."""
    visits = pc.list_flatten(patients["visits"])
    return pc.struct_field(visits, "score").filter(pc.equal(pc.struct_field(visits, "treated"), treated)).to_numpy()


def _difference(treated: pa.Table, untreated: pa.Table) -> float:
    return scores(treated, True).mean() - scores(untreated, False).mean()


def run(folder: Path | None = None) -> str:
    """Give the naive, estimated and true effects as text. Keep the data, graph and model in `folder`, if given."""
    files = [Path(folder or "", name) for name in ("patients.parquet", "graph.dot", "patients.model")]
    if folder is not None and (taken := [file for file in files if file.exists()]):
        raise nc.NestcodecError(f"{taken[0]} exists already. Choose another folder.")
    patients = clinic.sample(10_000, seed=0)
    model = nc.fit(patients, graph=clinic.graph, seed=0)
    effects = {
        "naive": _difference(patients, patients),
        "estimated": model.effect("visits.score", _ALWAYS, _NEVER, seed=0, n=50_000).value,
        "true": _difference(clinic.sample(100_000, _ALWAYS, 1), clinic.sample(100_000, _NEVER, 1)),
    }
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        nc.write(patients, files[0])
        files[1].write_text("digraph {\n" + "".join(f'  "{a}" -> "{b}"\n' for a, b in clinic.graph) + "}\n", "utf-8")
        model.save(files[2])
    lines = [f"  {name:<10}{effect:+.2f}" for name, effect in effects.items()]
    return "\n".join([str(model), "", "Effect of always treating on the mean symptom score (lower is better):", *lines])
