"""An interval from the spread of the model's own answers, over fits on resampled units.

Axes: G subgroups, A arms.
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import offsets_of, spans
from nestcodec.common.names import dotted
from nestcodec.common.progress import progress_bar
from nestcodec.errors import NestcodecWarning
from nestcodec.intervals.question import Question, contrast
from nestcodec.intervals.results import RESAMPLING, Estimate, Interval
from nestcodec.intervals.study import Study
from nestcodec.model import Model
from nestcodec.queries.effects import Outcome
from nestcodec.queries.effects.follow_up import RestrictedMean, Risk
from nestcodec.queries.policies import check_category
from nestcodec.queries.records import records_like
from nestcodec.related.nesting import taken
from nestcodec.training.corpus import held_out_size
from nestcodec.training.fit import fit
from nestcodec.training.refit import refit

_SHARED_OPTIONS = ("trainer", "max_epochs", "max_seconds")  # of `fit`, which the refits take too
_SIMULATED = 20_000  # records an arm in each refit; their noise only widens the interval a little


def resampled(
    table: pa.Table, study: Study, question: Question, refits: int, reason: str, seed: int, fitting: dict[str, Any]
) -> Interval:
    """Each refit draws the units with replacement, and stops early on those that it did not draw."""
    records = None if question.records is None else records_like(question.records, study.table.schema).to_table()
    options = {name: fitting[name] for name in _SHARED_OPTIONS if name in fitting}
    asked = {"through": question.through, "censoring": question.censoring}
    rng, count = np.random.default_rng(seed), len(study.units)

    def means_of(model: Model, n: int | None = None) -> np.ndarray:
        """Give [G, A]. Their difference is the effect, even if that is only the indirect one."""
        arms = question.outcome, question.do, question.versus
        effects = [model.effect(*arms, records, seed, n, given=given, **asked) for given in question.subgroups]
        return np.array([[effect.do.mean, effect.do.mean - effect.value] for effect in effects])

    def fitted_to(drawn: np.ndarray, left_out: np.ndarray) -> Model:
        own, held = (taken(study.units, pa.array(_by_weight(part, study.weights, rng))) for part in (drawn, left_out))
        return refit(model, own, int(rng.integers(2**63)), validation=held, progress=False, **options)

    model = fit(table, seed=seed, **fitting)
    if np.ptp(study.weights):
        held, rest = np.split(rng.permutation(count), [max(held_out_size(count), 1)])
        model = fitted_to(rest, held)
    means, others = means_of(model), []
    for _ in progress_bar(fitting.get("progress"), iterable=range(refits), desc="Refitting"):
        drawn = _drawn(study.clusters, rng)
        left_out = rng.permutation(np.setdiff1d(np.arange(count), drawn))[: held_out_size(count)]
        with warnings.catch_warnings(action="ignore", category=NestcodecWarning):  # the first fit has given them
            others.append(means_of(fitted_to(drawn, left_out if len(left_out) else drawn), _SIMULATED))
    return _interval(np.stack([means, *others], axis=-1), question, study, reason)


def _drawn(clusters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give the units of clusters that are drawn with replacement."""
    sizes = np.bincount(clusters)
    chosen = rng.integers(len(sizes), size=len(sizes))
    return np.argsort(clusters, kind="stable")[spans(offsets_of(sizes)[chosen], sizes[chosen])]


def _by_weight(units: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Repeat each unit in proportion to its weight, by systematic sampling, which adds the least noise."""
    if not np.ptp(weights):
        return units
    size = 2 * len(units)
    edges = np.cumsum(weights[units]) / weights[units].sum()
    return units[np.minimum(np.searchsorted(edges, (rng.random() + np.arange(size)) / size), len(units) - 1)]


def _can_be_negative(outcome: Any, study: Study) -> bool:
    if isinstance(outcome, Risk | RestrictedMean):
        return False
    read = Outcome.read(outcome, study.records.type, partial(check_category, study.root))
    return bool(read.measure(study.records)[0].min() < 0)


def _interval(means: np.ndarray, question: Question, study: Study, reason: str) -> Interval:
    """`means` is [G, A, fits], with the fit on all the data first."""

    def estimate(values: np.ndarray, scale: str = "linear") -> Estimate:
        return Estimate.around(values[0], float(np.std(values[1:], ddof=1)), question.level, len(values) - 2, scale)

    is_comparison, is_total = len(means) > 1, question.through is None
    has_ratio = is_total and np.all(means > 0) and not _can_be_negative(question.outcome, study)
    return Interval.of(
        estimate(contrast(means)),
        question,
        RESAMPLING,
        len(study.units),
        estimates=contrast(means)[1:].tolist(),
        reason=reason,
        clustered_by=study.shared_key and dotted(study.shared_key.path),
        do=estimate(means[0, 0]) if is_total and not is_comparison else None,
        versus=estimate(means[0, 1]) if is_total and not is_comparison else None,
        ratio=estimate(contrast(np.log(means)), "log") if has_ratio else None,
        groups=[estimate(contrast(own[None])) for own in means if is_comparison],
    )
