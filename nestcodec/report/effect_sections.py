"""The parts of a page that show an effect and its diagnostics. An `Interval` holds no record, so nor do they."""

from collections.abc import Iterator

from nestcodec.report import effect_plots
from nestcodec.report.markup import element, figure, grid, note, table
lazy from nestcodec.intervals import Interval

_COVARIATES = 20


def effect(interval: Interval) -> Iterator[str]:
    (heading, result), *rest = interval.lines()
    is_doubtful = interval.placebo is not None and not interval.placebo.passed
    is_doubtful |= interval.overlap is not None and interval.overlap.doubt is not None
    yield element("h2", interval.question)
    yield element("p", f"{heading.capitalize()}: {result}", "verdict fair" if is_doubtful else "verdict")
    yield table(["", ""], [(heading.capitalize(), text) for heading, text in rest])
    yield note("The interval covers chance alone. It assumes that the graph is right and that no confounder is hidden.")
    yield grid("wide", _figures(interval))


def _figures(interval: Interval) -> Iterator[str]:
    if interval.balance:
        shown = sorted(interval.balance, key=lambda one: -max(abs(one.before), abs(one.after)))[:_COVARIATES]
        remark = f"The {len(shown)} largest of {len(interval.balance)}. " * (len(shown) < len(interval.balance))
        yield figure(
            "Covariate balance", f"{remark}Weighted differences should lie in the band.", effect_plots.balance(shown)
        )
    if (overlap := interval.overlap) is not None:
        remark = "Both should cover the same range. Bars of fewer than five units are empty."
        yield figure("Overlap", remark, effect_plots.overlap(overlap))
    estimates = {"effect": interval, **dict(zip(("first subgroup", "second subgroup"), interval.groups, strict=False))}
    if interval.placebo is None:
        yield figure("Estimate", "", effect_plots.estimates(estimates))
    else:
        remark = f"The placebo is {interval.placebo.outcome}. Its interval should cover zero."
        yield figure("Placebo test", remark, effect_plots.estimates({**estimates, "placebo": interval.placebo.effect}))
    if (sensitivity := interval.sensitivity) is not None:
        remark = "A hidden confounder above the solid line would erase the effect."
        yield figure("Sensitivity to a hidden confounder", remark, effect_plots.sensitivity(sensitivity))
