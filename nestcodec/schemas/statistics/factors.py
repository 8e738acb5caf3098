"""Sums vectors up by a factor analysis that gives no record away. Axes: N vectors, D positions, K factors.

Each person weighs the same, each position is pulled in to what MIN_RECORDS people reach, a direction counts only if
many lie along it, and every number is rounded to about its standard error, which is far more than one person moves it.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec.privacy.holders import MIN_RECORDS, extremes
from nestcodec.schemas.grid import Grid
from nestcodec.schemas.statistics.shapes import as_matrix, spaced

_MOST_FACTORS = 64
_PEOPLE_A_FACTOR = 4 * MIN_RECORDS
_ROUNDS = 9
_SPARE = 16  # further directions that the power iteration follows, so that the wanted ones converge
_LEAST_NOISE = 0.02  # of a position's deviation
_SCALES_AN_OCTAVE = 16


class Factors(NamedTuple):
    """A vector is about `centre + scale * (basis @ z + ε)`, with ε standard normal."""

    centre: np.ndarray  # [D]
    scale: np.ndarray  # [D]
    is_constant: np.ndarray  # [D]
    loadings: np.ndarray  # [D, K], whole numbers
    spreads: np.ndarray  # [K], of z plus the noise

    @property
    def basis(self) -> np.ndarray:
        """The loadings, made orthonormal again in a way that leaves no sign to the machine."""
        basis, triangle = np.linalg.qr(self.loadings.astype(np.float64))
        return basis * np.where(np.diag(triangle) < 0, -1, 1)


def infer_factors(lists: pa.Array, owner: np.ndarray, grid: Grid) -> Factors:
    rows = spaced(len(lists), len(lists[0]))
    rows = rows[~np.isnan(as_matrix(lists.take(rows))).any(axis=1)]
    values, owner = grid.numbers(lists.take(rows).flatten()).reshape(len(rows), -1), owner[rows]
    _, which, counts = np.unique(owner, return_inverse=True, return_counts=True)
    people, weights = len(counts), 1 / counts[which] / len(counts)
    # With few people, the fifth from each end would leave too little between.
    rank = int(np.clip(people // 4, 1, MIN_RECORDS))
    low, high = np.array([extremes(column, owner, rank) for column in values.T]).T
    pulled, is_constant = np.clip(values, low, high), low >= high
    centre = weights @ pulled
    centred = np.where(is_constant, 0.0, pulled - centre) * np.sqrt(weights)[:, None]
    deviation = np.linalg.norm(centred, axis=0)
    deviation[is_constant] = np.median(deviation[~is_constant]) if not is_constant.all() else 1.0
    noise, basis, variances = _analyse(centred / deviation, which)
    step = 2.0 ** np.floor(np.log2(deviation / people**0.5))
    # A loading's standard error is this, but rounding must leave each direction something.
    errors = np.clip(1 / np.sqrt(people * variances), 2.0**-14, 1 / len(basis) ** 0.5)
    return Factors(
        np.where(is_constant & (rank == MIN_RECORDS), low, np.round(centre / step) * step),
        _rounded(noise * deviation),
        is_constant & (rank == MIN_RECORDS),
        np.round(basis / errors).astype(np.int16),
        _rounded(np.sqrt(variances)),
    )


def _rounded(scales: np.ndarray) -> np.ndarray:
    return 2.0 ** (np.round(_SCALES_AN_OCTAVE * np.log2(scales)) / _SCALES_AN_OCTAVE)


def _analyse(standard: np.ndarray, person: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each position's noise, and in units of that the principal directions [D, K] and their variances.

    `standard` has columns of length one. Each round takes the noise to be what the directions leave unexplained.
    """
    (rows, length), people = standard.shape, person.max() + 1
    most = max(min(_MOST_FACTORS, people // _PEOPLE_A_FACTOR, length - 1), 1)
    edge = 1.05 * (1 + (length / people) ** 0.5) ** 2  # that the variances of white noise reach (Marchenko-Pastur)
    block = np.random.default_rng(0).standard_normal((length, min(most + _SPARE, length, rows)))
    noise, varying = np.ones(length), max(np.count_nonzero(standard.any(axis=0)), 1)
    for round_ in range(_ROUNDS + 1):
        scaled = standard / noise
        block = np.linalg.qr(scaled.T @ (scaled @ block)).Q
        scores = scaled @ block
        variances, turn = (part[..., ::-1][..., :most] for part in np.linalg.eigh(scores.T @ scores))
        # The mean variance of the directions that are left after each, and after none.
        rest = (np.sum(scaled**2) - np.append([0], np.cumsum(variances))) / np.maximum(varying - np.arange(most + 1), 1)
        # Directions are let in gradually, or some would stand for positions whose noise is still misjudged.
        count = min(int(np.cumprod(variances > edge * rest[1:]).sum()), 2**round_)
        kept = [k for k in range(count) if _is_shared(scores @ turn[:, k], person)]
        basis, variances = block @ turn[:, kept], variances[kept]
        if round_ < _ROUNDS:
            explained = noise**2 * (basis**2 @ (variances - rest[count]))
            noise = np.sqrt(np.maximum(1 - explained, _LEAST_NOISE**2))
    # Where nothing stands out, any one direction will do.
    return (noise, basis, np.maximum(variances, 1)) if kept else (noise, np.eye(length, 1), np.ones(1))


def _is_shared(scores: np.ndarray, person: np.ndarray) -> bool:
    """Say whether a direction's variance is spread over many people."""
    shares = np.bincount(person, scores**2)
    return bool(shares.sum() ** 2 > 2 * MIN_RECORDS * np.sum(shares**2))
