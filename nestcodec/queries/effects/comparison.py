"""Average effects: the comparison of arms that share their noise, over as many rounds as it takes to be precise."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from nestcodec.errors import warn
from nestcodec.queries.core import Exogenous
from nestcodec.queries.effects.baseline import Baseline
from nestcodec.queries.effects.expectation import Expectation
from nestcodec.queries.effects.experiment import Experiment, Measured
from nestcodec.queries.effects.replicates import most_rows, quietly, round_seed

POOR_OVERLAP = 0.01  # a treatment less probable than this, given a record's causes, rests on almost no data
_NOISE = 0.08  # the Monte Carlo error that is aimed at, in standard errors of a randomised trial
_LARGEST_TRIAL = 200_000
_WORTH_EXPECTATION = 2  # times the error aimed at, from which conditional means are quicker than more draws


@dataclass(frozen=True)
class Arm:
    """The outcome under one intervention.

    Attributes:
        mean: over the outcomes that are defined.
        defined: the share that are, rather than null or in an item that does not exist.
        poor_overlap: the share of records for which this treatment had a probability under 1%, given their causes.
        ended_early: the share whose follow-up ended before the outcome's horizon without the event. They count as
            never having it, as after a competing event.
    """

    mean: float
    defined: float
    poor_overlap: float
    ended_early: float = 0.0

    def __str__(self) -> str:
        early = f", ended early without the event {self.ended_early:.1%}" if self.ended_early >= 0.0005 else ""
        return f"mean {self.mean:.5g}, defined {self.defined:.1%}, poor overlap {self.poor_overlap:.1%}{early}"


@dataclass(frozen=True)
class Effect:
    """The mean outcome under `do` minus that under `versus`.

    With `through`, `value` is the natural indirect effect, and `total` is that plus the natural `direct` effect.
    `monte_carlo_error` is the standard error of `value` from simulation alone. It says nothing of the model's own
    uncertainty, which `confidence_interval` measures.
    """

    value: float
    monte_carlo_error: float
    do: Arm
    versus: Arm
    direct: float | None = None
    total: float | None = None

    @property
    def poor_overlap(self) -> float:
        return max(self.do.poor_overlap, self.versus.poor_overlap)

    def __str__(self) -> str:
        lines = [f"effect: {self.value:.5g} (Monte Carlo error {self.monte_carlo_error:.2g})"]
        if self.direct is not None:
            lines = [f"indirect {lines[0]}", f"direct effect: {self.direct:.5g}", f"total effect: {self.total:.5g}"]
        note = "The data's own uncertainty is not shown here: confidence_interval (the `interval` command) gives it."
        return "\n".join([*lines, f"do: {self.do}", f"versus: {self.versus}", note])


class Tally(NamedTuple):
    """Sums over the rows of some rounds. Those of two tallies add up."""

    rows: int
    sums: np.ndarray  # [arm, column]: weighted, of the total, found, possible, poor, judged, ended, unexplained and 1
    noise: float  # of the squared influence of each row on the contrast
    spread: float  # the same, had the arms been two halves of a trial

    @staticmethod
    def of(experiment: Experiment, arms: Sequence[Measured], draws: int | None) -> Tally:
        """With `draws`, each run of that many rows is one of the user's records."""
        sums, influences = [], []
        for total, found, possible, support, ended, unexplained, weight, _ in arms:
            columns = total, found, possible, support < POOR_OVERLAP, support >= 0, ended, unexplained, 1
            sums.append([np.sum(weight * column) for column in columns])
            if not sums[-1][1]:
                raise experiment.outcome.error("it is never defined in one arm. Choose another outcome.")
            influences.append(weight * (total - sums[-1][0] / sums[-1][1] * found) / np.mean(weight * found))
        contrast = influences[0] - influences[-1]
        # The user's records are not drawn at random, so only the variation within each is simulation error.
        variance = contrast.var() if draws is None else contrast.reshape(-1, draws).var(axis=1, ddof=1).mean()
        spread = 2 * (influences[0].var() + influences[-1].var())
        return Tally(len(contrast), np.array(sums), len(contrast) * variance, len(contrast) * spread)

    def plus(self, other: Tally) -> Tally:
        return Tally._make(map(operator.add, self, other, strict=True))

    def with_overlap_of(self, other: Tally) -> Tally:
        return self._replace(sums=np.hstack([self.sums[:, :3], other.sums[:, 3:5], self.sums[:, 5:]]))

    @property
    def error(self) -> float:
        return float(np.sqrt(self.noise)) / self.rows

    def effect(self) -> Effect:
        """Give the effect, and warn of what casts doubt on it."""
        total, found, possible, poor, judged, ended, unexplained, weight = self.sums.T
        overlap = poor / np.where(judged, judged, 1)
        columns = np.column_stack([total / found, found / possible, overlap, ended / weight])
        do, versus, *crossed = (Arm(*row) for row in columns.tolist())
        parts = (crossed[0].mean - versus.mean, do.mean - versus.mean) if crossed else ()
        value = do.mean - (crossed[0] if crossed else versus).mean
        effect = Effect(value, self.error, do, versus, *parts)
        _warn_of(effect, float(np.max(unexplained / weight)))
        return effect


def estimate(experiment: Experiment, first: Exogenous, trial: int) -> Effect:
    """Simulate rounds until the error is negligible beside that of a `trial` of this size; with 0, just the first."""

    def simulate(number: int, run: Callable[[Exogenous], list[Measured]]) -> Tally:
        noise = replace(first, seed=round_seed(first.seed, number))
        with quietly(number > 0):
            return Tally.of(experiment, run(noise), None if noise.factual is None else noise.draws)

    run, numbers = experiment.run, count(1)
    tally = simulate(0, run)
    tolerance = _NOISE * np.sqrt(tally.spread / tally.rows / min(trial, _LARGEST_TRIAL)) if trial else np.inf
    # A record's own counterfactual depends on its outcome's noise, so only the population's can be averaged out.
    is_slow = tally.error > _WORTH_EXPECTATION * tolerance and first.factual is None
    if is_slow and (expectation := Expectation.of(experiment.core, experiment.outcome)) is not None:
        experiment = replace(experiment, expectation=expectation)
        run = experiment.run_once if _shares_records(experiment, tally) else experiment.run
        quiet = simulate(next(numbers), run)
        tally = min(tally.plus(quiet), quiet.with_overlap_of(tally), key=lambda one: one.error)
    while tally.error > tolerance and tally.rows < most_rows(experiment.core):
        tally = tally.plus(simulate(next(numbers), run))
    return tally.effect()


def _shares_records(experiment: Experiment, first: Tally) -> bool:
    """Whether one arm's records serve both, since the outcome is always defined and its other parents are the same."""
    if experiment.subgroup or experiment.mediators or (first.sums[:, 1] < first.sums[:, 2]).any():
        return False
    core = experiment.core
    return experiment.settles(Baseline.of(core.root, experiment.treated, experiment.routes, core.schema.names))


def _warn_of(effect: Effect, unexplained: float) -> None:
    if abs(effect.do.defined - effect.versus.defined) > 0.01:
        warn(
            f"The outcome is defined in {effect.do.defined:.1%} of cases under `do` and {effect.versus.defined:.1%} "
            "under `versus`, so the two means are over different groups."
        )
    if effect.poor_overlap > 0.2:
        warn(
            f"Overlap is poor: for {effect.poor_overlap:.0%} of records, one arm's treatment has a probability under "
            f"{POOR_OVERLAP:.0%}, so the effect extrapolates. Consider `records=` for a group that gets both."
        )
    warn_of_early_ends(unexplained)


def warn_of_early_ends(share: float) -> None:
    if share > 0.01:
        warn(
            f"Follow-up stops before the horizon without the event in up to {share:.0%} of records. They count as "
            "never having it, as after a competing event. If they were lost, say so with censoring= (--censoring), "
            "which takes the list's name or an expression."
        )
