"""Figures of an effect's diagnostics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from nestcodec.report.plots import ALARM_COLOUR, REAL_COLOUR, SYNTHETIC_COLOUR, image, short
lazy from nestcodec.intervals.results import Balance, Overlap, Sensitivity

_GREY = "#888888"


def balance(covariates: Sequence[Balance]) -> str:
    figure = Figure((4.4, max(2.4, 0.6 + 0.19 * len(covariates))))
    axes, places = figure.subplots(), np.arange(len(covariates))
    are_several = len({one.treatment for one in covariates}) > 1
    axes.axvspan(-covariates[0].LIMIT, covariates[0].LIMIT, color="#eef1f4")
    axes.axvline(0, color=_GREY, linewidth=0.8)
    axes.plot([one.before for one in covariates], places, "o", color=REAL_COLOUR, label="before weighting")
    axes.plot([one.after for one in covariates], places, "D", color=SYNTHETIC_COLOUR, markersize=4, label="after")
    axes.set_yticks(places, [short(f"{one.treatment}: " * are_several + one.covariate, 36) for one in covariates])
    axes.set(xlabel="standardised difference", ylim=(len(covariates) - 0.5, -0.5))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return image(figure, "Standardised differences before and after weighting")


def overlap(found: Overlap) -> str:
    figure = Figure((5.0, 2.4))
    axes, treatment = figure.subplots(), short(found.treatment, 36)
    axes.stairs(100 * np.array(found.others), found.edges, fill=True, color=REAL_COLOUR, label="the others")
    axes.stairs(100 * np.array(found.treated), found.edges, color=SYNTHETIC_COLOUR, linewidth=1.5, label=treatment)
    axes.set(xlabel=f"estimated probability of {treatment}", xlim=(0, 1))
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return image(figure, "The probability of treatment among the treated and the others")


def estimates(named: Mapping[str, Any]) -> str:
    """Each has a `value`, a `low` and a `high`."""
    figure = Figure((4.8, 0.6 + 0.45 * len(named)))
    axes = figure.subplots()
    axes.axvline(0, color=_GREY, linewidth=0.8)
    for place, one in enumerate(named.values()):
        axes.plot([one.low, one.high], [place, place], color=SYNTHETIC_COLOUR)
        axes.plot(one.value, place, "o", color=SYNTHETIC_COLOUR)
    axes.set_yticks(range(len(named)), list(named))
    axes.set_ylim(len(named) - 0.5, -0.5)
    return image(figure, "Estimates with their confidence intervals")


def sensitivity(found: Sensitivity) -> str:
    """Draw the pairs of partial R² that confound as much as each robustness value, and the strongest covariate."""
    figure = Figure((5.0, 2.6))
    axes, strongest = figure.subplots(), found.strongest
    points = [found.robustness, 0.004, *((strongest.treatment_r2, strongest.outcome_r2) if strongest else ())]
    reach = min(2.5 * max(points), 0.999)
    across = np.linspace(reach / 400, reach, 400)
    curves = ("-", found.robustness, "effect is zero"), ("--", found.robustness_of_interval, "interval reaches zero")
    for look, value, name in curves:
        if value > 0:
            up = value**2 / max(1 - value, 1e-9) * (1 - across) / across
            axes.plot(100 * across, 100 * up, look, color=ALARM_COLOUR, label=name)
    if strongest is not None:
        at = 100 * strongest.treatment_r2, 100 * strongest.outcome_r2
        axes.plot(*at, "D", color=SYNTHETIC_COLOUR, clip_on=False, label=f"as strong as {short(strongest.covariate)}")
    axes.set(xlabel="partial R² with the treatment", ylabel="partial R² with the outcome")
    axes.set(xlim=(0, 100 * reach), ylim=(0, 100 * reach))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}%")
    if axes.lines:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return image(figure, "How strong a hidden confounder would have to be")
