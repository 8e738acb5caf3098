"""A cause's terms, and the part of each that its own causes do not predict. Axes: N rows, T terms, P covariates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from nestcodec.codecs.moments import Moments
from nestcodec.codecs.values import Code, Nullable, Number
from nestcodec.nn.types import Tree
from nestcodec.regression.cross_fitting import CrossFitter
from nestcodec.training.targeting.mechanisms import POSITION_TERMS, Terms

_LEAST_CLASS = 0.02  # the share of a covariate's class that is worth a column
_FARTHEST = 5.0  # deviations, at which a number is held so that no one row decides a slope
_RIDGE = 10.0  # times the squared ratio of covariates to rows: nothing for a few, and most of the fit for very many


class Instruments(NamedTuple):
    terms: np.ndarray  # [N, T], zero where the cause is null
    residuals: np.ndarray  # [N, T]
    are_classes: np.ndarray  # [T]

    @staticmethod
    def joined(parts: Sequence[Instruments]) -> Instruments:
        return Instruments(*map(np.hstack, zip(*parts, strict=True)))

    def at(self, rows: np.ndarray) -> Instruments:
        """Give these rows, with zeros for -1."""
        terms, residuals = (np.where(rows[:, None] < 0, 0.0, part[rows]) for part in (self.terms, self.residuals))
        return Instruments(terms, residuals, self.are_classes)


def of_position(position: np.ndarray) -> Instruments:
    """Give the terms of a list's position. Errors that follow it would add up along a sampled history."""
    terms = np.column_stack([position == 0, np.log1p(position)])
    return Instruments(terms, terms - terms.mean(axis=0), np.ones(POSITION_TERMS, bool))


def instruments(
    terms: Terms, moments: Moments, present: np.ndarray, covariates: Tree, records: np.ndarray | None
) -> Instruments:
    """The residuals are also made orthogonal to the covariates, as in a regression that adjusts for them.

    Given each row's record, the propensities are cross-fitted anew. The effect's network and the cause's are apt to
    miss the same things, such as thresholds, and only errors that they share bias an effect.
    """
    design = np.column_stack([np.ones(len(present)), *_columns(covariates, np.ones(len(present), bool))])
    observed, expected = moments.is_class[:, terms.classes], np.array(moments.probs[:, terms.classes], float)
    if records is not None and present.any():
        for own, happened in zip(expected.T, observed.T, strict=True):
            own[present] = _cross_fitted(own[present], happened[present], design[present], records[present])
    variances = expected * (1 - expected)
    if terms.has_value:
        value, mean = np.clip([moments.value, moments.mean], -_FARTHEST, _FARTHEST)
        observed, expected = np.column_stack([observed, value]), np.column_stack([expected, mean])
        variances = np.column_stack([variances, present])
    observed, expected, variances = (np.where(present[:, None], part, 0.0) for part in (observed, expected, variances))
    residuals = [_orthogonal(*own, design) for own in zip((observed - expected).T, variances.T, strict=True)]
    return Instruments(observed, np.column_stack(residuals), np.arange(terms.size) < len(terms.classes))


def _cross_fitted(chances: np.ndarray, happened: np.ndarray, design: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Give new propensities, unless the network's score better. Those are a feature too: it alone has read lists."""
    unit = np.unique(records, return_inverse=True)[1]
    strata = np.bincount(unit, happened) > 0
    fitter = CrossFitter.of(strata, np.ones(len(strata)), len(unit), seed=0)
    features = np.column_stack([design, logit(np.clip(chances, 1e-4, 1 - 1e-4))])
    candidates = chances, fitter.probabilities(unit, features, happened.astype(int), 2)[:, 1]
    return max(candidates, key=lambda own: np.log(np.where(happened, own, 1 - own) + 1e-6).sum())


def _orthogonal(residual: np.ndarray, variance: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Take one Newton step of a generalised linear model that has the mechanism's own prediction as its offset."""
    rows, columns = max(min(4 * variance.sum(), len(design)), 1), design.shape[1]
    ridge = variance.sum() * _RIDGE * (columns / rows) ** 2 * (np.arange(columns) > 0) + 1e-6
    slopes = np.linalg.solve(design.T @ (variance[:, None] * design) + np.diag(ridge), design.T @ residual)
    return residual - variance * (design @ slopes)


def _columns(x: Tree, known: np.ndarray) -> Iterator[np.ndarray]:
    """Give standardised columns [N] for the numbers, common classes and nulls in a tree of values."""
    match x:
        case Mapping():
            for part in x.values():
                yield from _columns(part, known)
        case Nullable():
            yield from _standardised(np.asarray(x.present), known)
            yield from _columns(x.value, known & x.present)
        case Number():
            yield from _standardised(_without_outliers(x.joined(), known), known)
        case Code():
            classes = np.maximum(x.number, 0)
            counts = np.bincount(classes[known], minlength=1)
            for common in np.argsort(-counts, kind="stable")[1 : np.sum(counts >= _LEAST_CLASS * len(known))]:
                yield from _standardised(classes == common, known)


def _without_outliers(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values[known] if known.any() else values, [0.01, 0.99])
    return np.clip(values, 2 * low - high, 2 * high - low)


def _standardised(values: np.ndarray, known: np.ndarray) -> Iterator[np.ndarray]:
    if known.any() and (deviation := values[known].std()):
        yield np.where(known, (values - values[known].mean()) / deviation, 0.0)
