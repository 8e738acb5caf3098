"""An interval from cross-fitted regressions and weights, with its diagnostics.

Axes: G subgroups, A arms, C independent sources of error.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError, warn
from nestcodec.intervals import diagnostics
from nestcodec.intervals.course import Course
from nestcodec.intervals.decisions import Histories, is_lost, stages_of
from nestcodec.intervals.features import Feature
from nestcodec.intervals.groups import expected_membership, repeated_in, subgroup
from nestcodec.intervals.question import Question, contrast
from nestcodec.intervals.results import DOUBLY_ROBUST, Estimate, Interval, Placebo, Sensitivity
from nestcodec.intervals.sequential import Chances, Fit, Group, Weights, propensities, weigh
from nestcodec.intervals.study import NeedsResampling, Study
from nestcodec.intervals.treatments import read_treatments
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.regression.cross_fitting import FEWEST_ROWS, CrossFitter

_MOST_UNFOLLOWED = 0.25  # of the rows, in stages that almost no follower reaches, before a model is the better guide
_MOST_SPARSE = 0.1  # of the rows, in stages too small for a regression
_FEWEST_EVENTS = 2  # whose variance an arm has at least, so that none in n gives an upper limit of about 3 / n


def doubly_robust(study: Study, question: Question, seed: int, insists: bool = False) -> Interval:
    """Unless it `insists`, it gives up on histories so long that nobody followed an arm to their end."""
    if question.through is not None:
        raise NeedsResampling("it has `through`")
    with threadpool_limits(1):  # the problems are small, and threads only get in each other's way
        analysis = _Analysis(study, question, seed)
        if not analysis.is_moved:
            warn("The effect is zero by construction: the arms are the same, or the graph has no path to the outcome.")
            return Interval.of(Estimate(0.0, 0.0, 0.0, 0.0), question, DOUBLY_ROBUST, len(study.records))
        if not insists:
            analysis.require_support()
        interval = analysis.interval()
        if question.placebo is not None:
            return replace(interval, placebo=_negative_control(analysis, study, question, seed))
    return interval


def _negative_control(main: _Analysis, study: Study, question: Question, seed: int) -> Placebo:
    own = replace(question, outcome=question.placebo, censoring=None)
    hidden = Course.read(study, question.placebo, None).fields
    effect = _Analysis(study, own, seed, main.course.fields, hidden).effect()
    found = diagnostics.placebo(str(question.placebo), effect, question.level)
    if not found.passed:
        warn(
            f"The placebo test failed: the treatment seems to change {found.outcome} by {effect}. Some confounder is "
            "not adjusted for, so look for one to add."
        )
    return found


class _Analysis:
    """For a placebo, it adjusts for what bears on the real outcome's fields, `also`, but never for the `hidden`."""

    def __init__(
        self, study: Study, question: Question, seed: int, also: Collection[Path] = (), hidden: Collection[Path] = ()
    ) -> None:
        self._study, self._question, self._seed = study, question, seed
        self.course = Course.read(study, question.outcome, question.censoring)
        treatments = read_treatments(study, (question.do, question.versus))
        roles = zip(question.subgroups, ("`given`", "`versus_given`"), strict=False)
        self._subgroups = [subgroup(study, given, treatments, role) for given, role in roles]
        wanted = [*also, *(path for one in self._subgroups for path in one.fields)]
        self._repeated = None if question.records is None else repeated_in(study, question.records)
        if self._repeated is not None:  # its rule may read any field
            wanted += [(name,) for name in study.records.type.names]
        marks = [Feature("subgroup", (), one.members * 1.0) for one in self._subgroups if not one.members.all()]
        self._histories = Histories(self.course, treatments, wanted, hidden, marks)
        self._stages = stages_of(self._histories.decisions())
        self._decisions = list(dict.fromkeys(stage.decision for stage in self._stages))
        self._treated = [stage for stage in self._stages if stage.decision.path is not None]
        differ = [one for one in treatments if np.any(one.prescribed[0] != one.prescribed[1])]
        causes = [one.rows.path or one.path for one in differ]
        self.is_moved = bool(self._treated) and study.order.follows(self.course.fields, causes)

    @cached_property
    def _fitter(self) -> CrossFitter:
        clusters = self._study.clusters
        strata = np.full(clusters.max() + 1, -1)
        for stage in self._treated[:1]:
            strata[clusters[stage.unit]] = stage.decision.level[stage.rows]
        rows = sum(len(stage.rows) for stage in self._stages)
        fitter = CrossFitter.of(strata, self._study.weights, rows, self._seed)
        return replace(fitter, folds=fitter.folds[:, clusters])

    @cached_property
    def _chances(self) -> Chances:
        return propensities(self._decisions, self._fitter)

    @cached_property
    def _groups(self) -> list[Group]:
        """Each subgroup, and last of all their union."""
        members = expected = self._study.weights
        if self._repeated is not None:
            chance = expected_membership(self._repeated, self._histories.baseline(), self._stages[0], self._chances)
            members, expected = members * self._repeated, expected * chance
        masks = [one.members for one in self._subgroups]
        if not all(np.any(members * mask) for mask in masks):
            raise NestcodecError("None of `records` is in the subgroup. Widen it.")
        return [Group(members * mask, expected * mask) for mask in (*masks, np.any(masks, axis=0))]

    @cached_property
    def _weights(self) -> list[list[Weights]]:
        sampling = self._study.weights
        return [[weigh(self._stages, self._chances, arm, one, sampling) for arm in (0, 1)] for one in self._groups]

    def require_support(self) -> None:
        sizes = np.array([len(stage.rows) for stage in self._treated])
        if sizes[sizes < FEWEST_ROWS].sum() > _MOST_SPARSE * sizes.sum():
            raise NeedsResampling("too few units reach each treatment")
        at = [number for number, stage in enumerate(self._stages) if stage.decision.path is not None]
        followers = np.min([[np.count_nonzero(arm.by_stage[number]) for number in at] for arm in self._weights[-1]], 0)
        if self._is_over_time and sizes[followers < MIN_RECORDS].sum() > _MOST_UNFOLLOWED * sizes.sum():
            raise NeedsResampling("the histories are so long that almost nobody followed an arm throughout")

    @property
    def _is_over_time(self) -> bool:
        return any(stage.place for stage in self._treated)

    @cached_property
    def _fit(self) -> Fit:
        return Fit.of(self._stages, self.course, self._fitter)

    @cached_property
    def _means(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the means [G + 1, A] and their influences [G + 1, A, C], whose squares sum to the variances."""
        pairs = zip(self._groups, self._weights, strict=True)
        means = [[self._fit.mean(self._stages, arm, own[arm], group) for arm in (0, 1)] for group, own in pairs]
        values = np.array([[one.value for one in pair] for pair in means])
        influences = np.array([[np.bincount(self._study.clusters, one.influence) for one in pair] for pair in means])
        if np.isnan(values).any():
            raise NestcodecError("The outcome is never defined in one arm. Choose another outcome.")
        unseen = np.diag([self._unseen(arm) for pair in self._weights for arm in pair])
        return values, np.concatenate([influences, unseen.reshape(*values.shape, -1)], axis=-1)

    def _unseen(self, arm: Weights) -> float:
        """Give the error that residuals cannot show, in a risk whose followers almost all had the same outcome."""
        total, count, _ = self.course.measured[:, arm.final > 0]
        if not self.course.is_risk:
            return 0.0
        lacking = max(_FEWEST_EVENTS - min(total.sum(), (count - total).sum()), 0)
        return float(np.sqrt(lacking) / max(self._size(arm.final), 1))

    def _size(self, weights: np.ndarray) -> float:
        return diagnostics.effective_size(np.bincount(self._study.clusters, weights))

    @cached_property
    def _degrees(self) -> float:
        return max(min(self._size(arm.final) for pair in self._weights for arm in pair) - 1, 4)

    def _estimate(self, value: Any, influence: np.ndarray, scale: str = "linear") -> Estimate:
        return Estimate.around(value, float(np.linalg.norm(influence)), self._question.level, self._degrees, scale)

    def effect(self) -> Estimate:
        return self._effect_in(slice(-1))

    def _effect_in(self, groups: slice) -> Estimate:
        means, influences = self._means
        return self._estimate(contrast(means[groups]), contrast(influences[groups]))

    def _arm(self, arm: int) -> Estimate:
        mean = self._estimate(*(part[-1, arm] for part in self._means))
        if not self.course.is_risk:
            return mean
        value, low, high = np.clip([mean.value, mean.low, mean.high], 0, 1).tolist()
        return replace(mean, value=value, low=low, high=high)

    def interval(self) -> Interval:
        (means, influences), total = self._means, self.course.measured[0]
        effect, ratio, arms, group = self.effect(), None, self._weights[-1], self._groups[-1]
        has_events = all(arm.final @ total > 0 for pair in self._weights for arm in pair)
        if np.all(means > 0) and total.min() >= 0 and has_events:
            ratio = self._estimate(contrast(np.log(means[:-1])), contrast((influences / means[..., None])[:-1]), "log")
        overlap = diagnostics.overlap(self._treated[0].decision, self._chances, arms, self.course.measured, group)
        diagnostics.warn_of(overlap, self._treated[0].decision, self._is_over_time)
        balance, is_comparison = diagnostics.balance(self._stages, arms, self._study.weights), len(means) > 2
        fields = (feature.field for decision in self._decisions for feature in decision.history if feature.field)
        return Interval.of(
            effect,
            self._question,
            DOUBLY_ROBUST,
            int(np.count_nonzero(group.members)),
            clustered_by=self._study.shared_key and dotted(self._study.shared_key.path),
            do=self._arm(0),
            versus=self._arm(1),
            ratio=ratio,
            groups=[self._effect_in(slice(at, at + 1)) for at in (0, 1) if is_comparison],
            adjusted_for=sorted(set(map(dotted, fields)) - {decision.name for decision in self._decisions}),
            balance=balance,
            overlap=overlap,
            placebo=self._placebo() if balance else None,
            sensitivity=None if is_comparison else self._sensitivity(effect, ratio),
        )

    def _placebo(self) -> Placebo | None:
        """Test the weights of the first stage. The prognosis is that of an arm which sets every row there."""
        decision, _, rows = stage = self._stages[0]
        sets_all = np.flatnonzero(np.all(decision.prescribed[:, rows].any(axis=2), axis=1))
        if decision.path is None or not len(sets_all):
            return None
        prognosis, weights = (
            self._fit.totals[sets_all[-1]].start[stage.unit],
            [a.by_stage[0] for a in self._weights[-1]],
        )
        return diagnostics.prognosis_placebo(prognosis, weights, self._study.clusters[stage.unit], self._degrees)

    def _sensitivity(self, effect: Estimate, ratio: Estimate | None) -> Sensitivity | None:
        total, count, _ = self.course.measured
        outcome = np.where((count > 0) & ~is_lost(self._stages, len(total)), total / np.maximum(count, 1), np.nan)
        units = self._size(self._study.weights * (self._groups[-1].expected > 0))
        return diagnostics.sensitivity(effect, ratio if self.course.is_risk else None, units, self._treated[0], outcome)
