"""The estimator: regressions backwards through the stages, corrected by weights carried forwards through them.

With Qₖ the regression at stage k of what the next stage expects, and wₖ the weight of having followed the arm so far,
a unit contributes Q₀ + Σₖ wₖ (Qₖ₊₁ − Qₖ), the efficient influence function (Bang and Robins 2005). The weights are
scaled to keep their total at each stage, which makes this the TMLE whose update is an intercept. With one stage it is
AIPW.

Axes: U units, R rows of a decision or a stage, L levels.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nestcodec.intervals.course import Course
from nestcodec.intervals.decisions import Decision, Stage, is_lost
from nestcodec.intervals.features import matrix
from nestcodec.queries.effects import POOR_OVERLAP
from nestcodec.regression.cross_fitting import CrossFitter

Chances = Mapping[Decision, np.ndarray]  # [R, L]


class Group(NamedTuple):
    """The units to average over. Each array is [U], and includes the sampling weight."""

    members: np.ndarray
    expected: np.ndarray  # membership given the history before the first stage, whose treatment may decide it


class Weights(NamedTuple):
    """One arm's."""

    by_stage: list[np.ndarray]  # each [R]
    steps: list[np.ndarray]  # each [R]: the weights for that stage alone
    final: np.ndarray  # [U]
    poor_overlap: float  # the share of the group that comes to a decision which almost nobody like it takes
    unsupported: float  # the share of the weight that nobody was left to carry


class Mean(NamedTuple):
    value: float
    influence: np.ndarray  # [U]: the root of its sum of squares is the standard error


def propensities(decisions: Sequence[Decision], fitter: CrossFitter) -> Chances:
    """Fit each decision once for all its places, so that late and rare ones borrow from the rest."""
    found = {}
    for one in decisions:
        features = np.column_stack([matrix(one.history, len(one.unit)), one.place, one.place == 0])
        found[one] = fitter.probabilities(one.unit, features, one.level, one.levels)
    return found


def weigh(stages: Sequence[Stage], chances: Chances, arm: int, group: Group, sampling: np.ndarray) -> Weights:
    weights, total, count = group.members.copy(), group.members.sum(), int(np.count_nonzero(group.members))
    by_stage, steps, unsupported, is_poor = [], [], 0.0, np.zeros(len(weights), bool)
    poor, bound = 0.0, np.sqrt(count) * np.log(max(count, 2)) / 5  # of Gruber et al. 2022
    for number, (decision, _, rows) in enumerate(stages):
        unit, taken = decision.unit[rows], (np.arange(len(rows)), decision.level[rows])
        prescribed, chance = decision.prescribed[arm, rows], chances[decision][rows]
        is_set, before = prescribed.any(axis=1), weights[unit]
        if not is_set.any():
            by_stage.append(before)
            steps.append(group.members[unit])
            continue
        doubtful = np.sum(prescribed * (chance < POOR_OVERLAP), axis=1)
        poor += before @ (doubtful * ~is_poor[unit]) / total
        is_poor[unit] |= doubtful > 0.5
        # A treatment that is rare for everyone needs large weights, which are then no sign of trouble.
        bound = max(bound, 10 / max(np.mean(np.sum(prescribed * chance, axis=1)[is_set]), POOR_OVERLAP / 10))
        ratio = np.where(is_set, prescribed[taken] / np.maximum(chance[taken], 1e-9), 1)
        alone = np.where(is_set & (number == 0), group.expected[unit], group.members[unit])
        limit = bound * sampling[unit]
        after = np.minimum(ratio * (alone if number == 0 else before), limit)
        after = np.minimum(after * before.sum() / (after.sum() or 1), limit)
        unsupported += (before.sum() - after.sum()) / total
        weights[unit] = after
        by_stage.append(after)
        steps.append(np.minimum(ratio * alone, limit))
    return Weights(by_stage, steps, weights, float(poor), float(unsupported))


class Regressions(NamedTuple):
    """One arm's, of one target."""

    start: np.ndarray  # [U]: Q₀
    residuals: list[np.ndarray]  # each [R]

    def corrected(self, stages: Sequence[Stage], weights: Weights, group: Group) -> np.ndarray:
        terms = group.members * self.start
        for stage, weight, residual in zip(stages, weights.by_stage, self.residuals, strict=True):
            terms[stage.unit] += weight * residual
        return terms


class Fit(NamedTuple):
    """The regressions of both arms. The mean is centre + E[total − centre × count] / E[count]."""

    centre: float
    totals: Sequence[Regressions]
    counts: Sequence[Regressions] | None  # None if every unit has one value

    @staticmethod
    def of(stages: Sequence[Stage], course: Course, fitter: CrossFitter) -> Fit:
        total, count, _ = course.measured
        so_far = [_so_far(stage, course) for stage in stages]
        if np.all(count[~is_lost(stages, len(count))] == 1):
            return Fit(0.0, _backwards(stages, total, [own[0] for own in so_far], fitter, trees=True), None)
        # Centred, the total holds nearly all that matters, and the count needs no trees.
        centre = float(total.sum() / count.sum())
        totals = _backwards(stages, total - centre * count, [t - centre * c for t, c in so_far], fitter, trees=True)
        return Fit(centre, totals, _backwards(stages, count, [own[1] for own in so_far], fitter, trees=False))

    def mean(self, stages: Sequence[Stage], arm: int, weights: Weights, group: Group) -> Mean:
        total = self.totals[arm].corrected(stages, weights, group)
        count = group.members if self.counts is None else self.counts[arm].corrected(stages, weights, group)
        if count.sum() <= 0:
            return Mean(np.nan, total)
        shift = total.sum() / count.sum()
        return Mean(float(self.centre + shift), (total - shift * count) / count.sum())


def _so_far(stage: Stage, course: Course) -> np.ndarray:
    decision = stage.decision
    if decision.within is None:
        return np.zeros((2, len(stage.rows)))
    return course.so_far(decision.within, stage.unit, stage.place + int(np.isinf(decision.turn[1])))


def _backwards(
    stages: Sequence[Stage], outcome: np.ndarray, so_far: Sequence[np.ndarray], fitter: CrossFitter, trees: bool
) -> list[Regressions]:
    """Each stage predicts only what is still to come, which for a sum over items is the part that is uncertain."""
    arms = [Regressions(outcome.astype(float), []) for _ in range(2)]
    for (decision, _, rows), settled in zip(reversed(stages), reversed(so_far), strict=True):
        unit, level = decision.unit[rows], decision.level[rows]
        features = np.column_stack([matrix((feature.at(rows) for feature in decision.history), len(rows)), settled])
        fitted: tuple[np.ndarray, np.ndarray] | None = None
        for (expected, residuals), prescribed in zip(arms, decision.prescribed[:, rows], strict=True):
            is_set, target = prescribed.any(axis=1), expected[unit] - settled
            if not is_set.any():
                residuals.insert(0, np.zeros(len(rows)))
                continue
            if fitted is None or not np.array_equal(target, fitted[0]):  # the arms agree until a treatment parts them
                if decision.path is None:
                    fitted = target, fitter.regression(unit, features, target, known=level == 0, trees=trees)[:, [0, 0]]
                else:
                    fitted = target, fitter.regression(unit, features, target, level, decision.levels, trees=trees)
            as_taken = fitted[1][np.arange(len(rows)), level]
            residuals.insert(0, target - as_taken)
            expected[unit] = settled + np.where(is_set, np.sum(prescribed * fitted[1], axis=1), as_taken)
    return arms
