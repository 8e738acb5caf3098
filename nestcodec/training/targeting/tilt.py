"""Tilts a mechanism until its residuals are uncorrelated with those of each named cause.

That is the estimating equation of double machine learning, solved inside the model as in TMLE. It undoes whatever
priors and early stopping took from an average effect, and is right if either the cause's mechanism or the effect's is.
Axes: N rows, T the causes' terms with a constant, R the effect's own terms.
"""

from typing import NamedTuple

import numpy as np

from nestcodec.codecs.moments import Moments
from nestcodec.training.targeting.instruments import Instruments
from nestcodec.training.targeting.mechanisms import Mechanism, Terms
from nestcodec.training.targeting.node import Examples, apply_tilt, no_tilt, score
from nestcodec.training.targeting.spare import GAIN, carry

_LEAST_ROWS = 5  # for each term, or the tilt would be mostly noise
_PRIOR_DEVIATION = 3.0  # of a tilt, in logits or in scales of the noise: it only keeps an empty cell finite
_PROBE = 0.05  # the finite difference that gives each row's slope
_PROBED_ROWS = 2**13
_TOLERANCE = 0.03  # standard errors: of every moment, or by which a further step would move it
_MOST_STEPS = 12


def _residuals(terms: Terms, moments: Moments, by_mean: np.ndarray) -> np.ndarray:
    """Give [N, T, R]. Arms are compared by their means, as a trial compares them, and doses by ranks."""
    classes = moments.is_class[:, terms.classes] - moments.probs[:, terms.classes]
    residuals = np.repeat(classes[:, None], len(by_mean), axis=1)
    if not terms.has_value:
        return residuals
    value = np.where(by_mean, (moments.value - moments.mean)[:, None], moments.rank[:, None])
    return np.concatenate([residuals, value[..., None]], axis=2)


class _Equations(NamedTuple):
    mechanism: Mechanism
    examples: Examples
    features: np.ndarray  # [N, T], as the spare units carry them
    weights: np.ndarray  # [N, T]
    by_mean: np.ndarray  # [T]

    def head(self, tilt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn a tilt [T, R] into slopes on the spare units and a bias."""
        (logits, location), terms = no_tilt(self.mechanism), self.mechanism.terms
        slopes = np.zeros((terms.size, len(location)), np.float32)
        slopes[:, self.mechanism.spare[: len(tilt) - 1]] = tilt[:-1].T / GAIN
        slopes[:, -1] = tilt[-1]
        logits[terms.classes] = slopes[: len(terms.classes)]
        return logits, slopes[-1] if terms.has_value else location

    def residuals(self, tilt: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        scores = score(self.mechanism, self.examples.at(rows), self.head(tilt))
        return _residuals(self.mechanism.terms, scores.moments, self.by_mean)

    def jacobian(self, tilt: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Give the derivative [T R, T R] of the moments, from an even part of the rows."""
        stride, (count, size) = -(-len(residuals) // _PROBED_ROWS), tilt.shape
        rows, probes = slice(None, None, stride), np.zeros((size, count, size))
        probes[:, -1] = _PROBE * np.eye(size)
        slopes = np.stack([self.residuals(tilt + probe, rows) - residuals[rows] for probe in probes], axis=-1)
        weighted = stride / _PROBE * self.weights[rows, :, None, None] * slopes
        return np.einsum("ntrs,nu->trus", weighted, self.features[rows], optimize=True).reshape(tilt.size, tilt.size)

    def solve(self) -> np.ndarray:
        """Minimise the squared moments, in standard errors, by Gauss-Newton steps that halve if they overshoot."""
        terms = self.mechanism.terms
        tilt = np.zeros((len(self.by_mean), terms.size))
        residuals = self.residuals(tilt)
        # A class that the model rightly all but rules out must not look like a significant error.
        floor = np.where(np.arange(terms.size) < len(terms.classes), 0.1, 1e-12)
        errors = np.sqrt(np.square(self.weights[..., None] * residuals).sum(axis=0) + floor)

        def misfit(tilt: np.ndarray, residuals: np.ndarray) -> np.ndarray:
            return np.append(np.einsum("nt,ntr->tr", self.weights, residuals) / errors, tilt / _PRIOR_DEVIATION)

        step = None
        for _ in range(_MOST_STEPS):
            if np.abs((now := misfit(tilt, residuals))[: tilt.size]).max() < _TOLERANCE:
                break
            if step is None:
                jacobian = self.jacobian(tilt, residuals) / errors.reshape(-1, 1)
                jacobian = np.vstack([jacobian, np.eye(tilt.size) / _PRIOR_DEVIATION])
                if not (np.isfinite(jacobian).all() and np.isfinite(now).all()):
                    break
                step = np.linalg.lstsq(jacobian, -now)[0].reshape(tilt.shape)
            if np.abs(jacobian @ step.ravel()).max() < _TOLERANCE:
                break
            tried = self.residuals(tilt + step)
            if np.linalg.norm(misfit(tilt + step, tried)) < np.linalg.norm(now):
                tilt, residuals, step = tilt + step, tried, None
            else:
                step = step / 2
        return tilt


def tilt_towards(mechanism: Mechanism, examples: Examples, causes: Instruments) -> None:
    """Change the mechanism's weights in place. The examples are those where its value is present."""
    count = min(causes.terms.shape[1], len(examples.inputs) // _LEAST_ROWS - 1)
    if count < 1:
        return
    pairs = zip(mechanism.spare[:count], causes.terms.T, strict=False)
    carried = [carry(mechanism.network, unit, examples.inputs, term) for unit, term in pairs]
    ones, are_classes = np.ones(len(examples.inputs)), causes.are_classes[:count]
    equations = _Equations(
        mechanism,
        examples.through(mechanism),
        np.column_stack([*carried, ones]),
        np.column_stack([causes.residuals[:, :count], ones]),
        np.append(are_classes, are_classes.any()),
    )
    apply_tilt(mechanism, equations.examples, equations.head(equations.solve()))
