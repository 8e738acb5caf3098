"""Risks in a cohort with time-varying confounding and informative dropout, under three ways to treat."""

from typing import Any

from benchmarks.harness import Job, Settings, instance, progress, query, run
from benchmarks.report import Table, averaged
from benchmarks.suites.effects.study import TRUTH_RECORDS, TRUTH_SEED
from benchmarks.systems import OUR_INTERVALS, OURS
from nestcodec.examples import cohort

THRESHOLD = 0.5
# Each way to treat, as the simulator takes it and as nestcodec does.
ARMS: dict[str, tuple[Any, Any]] = {
    "never": (False, False),
    "always": (True, True),
    f"if marker > {THRESHOLD}": (lambda marker: marker > THRESHOLD, instance("Policy", rule=f"marker > {THRESHOLD}")),
}
FORMATS = {"risk": "", "by": "", "truth": ".3f", "estimate": ".3f", "worst error": ".3f", "covered": ".0%"}
NOTE = "The risk of the event by visit {}, had nobody dropped out, from {:,} people. Each seed draws new people."


def risks(settings: Settings) -> Table:
    n, runs = settings.training_size(10_000), []
    truths = {arm: float(cohort.risk(treated, TRUTH_RECORDS, TRUTH_SEED)[-1]) for arm, (treated, _) in ARMS.items()}
    do = {arm: {"visits.treated": value} for arm, (_, value) in ARMS.items()}
    never, *others = ARMS
    risk = {"outcome": instance("Risk", event="visits.event", by=cohort.visits), "censoring": "visits"}
    queries = {arm: query("arms", **risk, do=do[arm], versus=do[never]) for arm in others}
    for seed in settings.seed_range(3):
        job = Job(cohort.sample(n, seed=seed), seed, {"graph": cohort.graph}, queries)
        for by, system in (("effect", OURS), ("confidence_interval", OUR_INTERVALS)):
            progress("effects", "cohort", f"seed {seed}", by)
            [answers] = run(system, [job], settings)
            found = {never: answers[others[0]].value["versus"]} | {arm: answers[arm].value["do"] for arm in others}
            runs += [
                {"risk": arm, "by": by, "seed": seed, "truth": truths[arm], "estimate": one["value"]}
                | {"error": abs(one["value"] - truths[arm])}
                | {"covered": one["low"] <= truths[arm] <= one["high"] if "low" in one else None}
                for arm, one in found.items()
            ]
    rows = averaged(runs, "risk", "by")
    for row in rows:
        row["worst error"] = max(one["error"] for one in runs if (one["risk"], one["by"]) == (row["risk"], row["by"]))
    return Table("cohort", rows, FORMATS, NOTE.format(cohort.visits, n), runs)
