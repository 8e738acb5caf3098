"""Table 1 of Hernandez and Boussard (ICLR 2023 Tiny Papers), by a reconstruction of its protocol."""

from statistics import fmean
from typing import Any

from benchmarks.distances import biased_mmd
from benchmarks.harness import Answer, Settings, progress, query, run
from benchmarks.report import Row, Table, averaged, mean
from benchmarks.systems import OURS, TRUTH
from benchmarks.trials import PUBLISHED, Trial

PUBLISHED_ROWS = {
    "MultiCVAE": ((5.97, 11.25), (1.04, 14.67), (1.32, 4.07), 448),
    "CAREFL": ((2.19, 3.42), (2.77, 1.99), (5.33, 4.96), 292),
    "VACA": ((0.64, 1.07), (0.41, 0.29), (0.20, 0.69), 374),
    "CausalStructCodec": ((1.18, 2.34), (0.31, 0.45), (0.17, 0.70), 7.7),
}
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    TRUTH: (TRUTH, {}),
    OURS: (OURS, {}),
    f"{OURS}, at most 8 epochs": (OURS, {"max_epochs": 8}),
    f"{OURS}, the paper's decoder": (OURS, {"decoder": "attention"}),
}


def measure(settings: Settings) -> list[Table]:
    names, n, runs = settings.chosen(PUBLISHED, quick="collider"), settings.size(2500), []
    for name in names:
        trials = [Trial(name, seed, settings) for seed in settings.seed_range(10)]
        for system, queries in ((TRUTH, {}), (OURS, {"epochs": query("epochs")})):
            progress("table1", name, system)
            cases = [(label, trial) for label in VARIANTS if VARIANTS[label][0] == system for trial in trials]
            jobs = [trial.job(system, n, queries, **VARIANTS[label][1]) for label, trial in cases]
            for (label, trial), answers in zip(cases, run(system, jobs, settings), strict=True):
                runs.append({"system": label, "data": name, "seed": trial.seed, **score(trial, answers, n)})
    rows: list[Row] = [
        {"system": f"{label}, published", **dict(zip((*PUBLISHED, "epochs"), cells, strict=True))}
        for label, cells in PUBLISHED_ROWS.items()
    ]
    for label in VARIANTS:
        means = averaged([one for one in runs if one["system"] == label], "data")
        cells = {one["data"]: (one["observational"], one["interventional"]) for one in means}
        rows.append({"system": label, **cells, "epochs": mean(one["epochs"] for one in means)})
    note = (
        f"100 times the biased squared MMD, observational / interventional. Seeds: {len(trials)}. The protocol is a "
        "reconstruction, so the published rows may not be strictly comparable. The true model's row is the floor that "
        "sampling noise sets."
    )
    return [
        Table("The paper's Table 1", rows, {"system": "", **dict.fromkeys(names, ".2f"), "epochs": ".1f"}, note, runs)
    ]


def score(trial: Trial, answers: dict[str, Answer], n: int) -> Row:
    distances = []
    for world in range(len(trial.worlds)):
        fields = trial.descendants(world) if world else None
        tables = answers[f"sample {world}"].value, trial.reference(world, n)
        distances.append(biased_mmd(*(trial.standardised(table, fields) for table in tables)))
    epochs = answers.get("epochs", Answer()).value
    return {"observational": distances[0], "interventional": fmean(distances[1:]), "epochs": epochs}
