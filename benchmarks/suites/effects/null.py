"""A treatment that does nothing, given to records whose outcomes would have been higher anyway."""

from statistics import fmean

from benchmarks.harness import Job, Settings, progress, query, run
from benchmarks.report import Table
from benchmarks.suites.effects.designs import DESIGNS
from benchmarks.suites.effects.study import ADJUSTED, TREATMENT, least_squares, systems

FORMATS = {"design": "", "system": "", "naive": ".3f", "estimate": ".3f", "s.e.": ".3f", "worst distance": ".2f"}
NOTE = (
    "Each seed draws {:,} new records. The s.e. is that of an efficient estimate from one such study, and the worst "
    "distance from zero is in those errors, so chance alone takes it to 1 or 2."
)


def null(settings: Settings) -> Table:
    n, seeds, rows, runs = settings.training_size(5000), settings.seed_range(3), [], []
    for name in DESIGNS:
        design = DESIGNS[name].without_effect()
        jobs = [
            Job(design.sample(n, seed), seed, ADJUSTED, {"effect": query("effect", **TREATMENT, seed=seed)})
            for seed in seeds
        ]
        naive, (_, error) = fmean(least_squares(job.train)[0] for job in jobs), design.truth(n)
        for system in systems(settings):
            progress("effects", "null", name, system)
            estimates = [answers["effect"].value for answers in run(system, jobs, settings)]
            label, worst = {"design": name, "system": system}, max(map(abs, estimates)) / error
            rows.append(label | {"naive": naive, "estimate": fmean(estimates), "s.e.": error, "worst distance": worst})
            runs += [label | {"seed": seed, "estimate": estimates[seed]} for seed in seeds]
    return Table("A true zero under strong confounding", rows, FORMATS, NOTE.format(n), runs)
