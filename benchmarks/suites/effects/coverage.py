"""How often 95% confidence intervals hold the truth, how wide they are, and what they cost."""

from collections.abc import Sequence
from statistics import fmean

from benchmarks.harness import Job, Settings, progress, query, run
from benchmarks.report import Row, Table, mean
from benchmarks.suites.effects.designs import DESIGNS
from benchmarks.suites.effects.study import ADJUSTED, TREATMENT
from benchmarks.systems import OUR_INTERVALS, OURS

AIPW = "aipw"
FORMATS = {"design": "", "system": "", "studies": "d", "covered": "d", "bias in s.e.": ".2f", "width": ".3f"}
FORMATS |= {"width / AIPW's": ".2f", "seconds": ".1f", "time in fits": ".1f"}
NOTE = (
    "Studies of {:,} records. The bias is in standard errors of an efficient estimate. Times are of each design's "
    "first study in a cold process, and of one fit to that study in another. Ratios for all designs are their means."
)


def coverage(settings: Settings) -> Table:
    n, seeds, runs = settings.training_size(1000), settings.seed_range(100), []
    systems = [OUR_INTERVALS, *(peer for peer in settings.peers if peer == AIPW)]
    queries = {"interval": query("interval", **TREATMENT, level=0.95)}
    for first, (name, design) in zip(seeds, DESIGNS.items(), strict=False):
        jobs = [Job(design.sample(n, seed), seed, ADJUSTED, queries) for seed in seeds[first :: len(DESIGNS)]]
        truth, error = design.truth(n)
        [lone_fit] = run(OURS, [Job(jobs[0].train, first, ADJUSTED, {})], settings)
        for system in systems:
            progress("effects", "coverage", name, system)
            [timed] = run(system, jobs[:1], settings)
            rest = run(system, jobs[1:], settings) if jobs[1:] else []
            label = {"design": name, "system": system, "truth": truth, "efficient error": error}
            found = [
                label | {"seed": job.seed} | answers["interval"].value
                for job, answers in zip(jobs, [timed, *rest], strict=True)
            ]
            seconds = timed["fit"].seconds + timed["interval"].seconds
            found[0] |= {"seconds": seconds, "time in fits": seconds / lone_fit["fit"].seconds}
            runs += found
    return Table("Coverage of 95% confidence intervals", summary(runs), FORMATS, NOTE.format(n), runs)


def summary(runs: Sequence[Row]) -> list[Row]:
    """Give a row for each design and system, and then for each system over all designs."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for one in runs:
        groups.setdefault((one["design"], one["system"]), []).append(one)
    widths = {key: fmean(one["high"] - one["low"] for one in group) for key, group in groups.items()}
    rows = [
        {
            "design": design,
            "system": system,
            "studies": len(group),
            "covered": sum(one["low"] <= one["truth"] <= one["high"] for one in group),
            "bias in s.e.": fmean((one["value"] - one["truth"]) / one["efficient error"] for one in group),
            "width": widths[design, system],
            "width / AIPW's": widths[design, system] / widths[design, AIPW] if (design, AIPW) in widths else None,
            **{name: mean(one.get(name) for one in group) for name in ("seconds", "time in fits")},
        }
        for (design, system), group in groups.items()
    ]
    # The designs' outcomes have different units, so their widths are not averaged.
    return rows + [
        {"design": "all", "system": system}
        | {name: sum(row[name] for row in rows if row["system"] == system) for name in ("studies", "covered")}
        | {
            name: mean(row[name] for row in rows if row["system"] == system)
            for name in ("bias in s.e.", "width / AIPW's", "seconds", "time in fits")
        }
        for system in dict.fromkeys(row["system"] for row in rows)
    ]
