"""Distances between the real and the synthetic distribution of each column, and of each pair of columns."""

import numpy as np

from nestcodec.evaluation.frames import BINS, CATEGORIES, HOLDOUT, REAL, SYNTHETIC, Frame
from nestcodec.evaluation.result import Score

_SCREENED_ROWS = 2_000


def shapes(frame: Frame) -> list[Score]:
    """Give each column's Kolmogorov-Smirnov distance, or total variation for categories, in percent."""
    return [
        _variation(frame, values.astype(int), CATEGORIES + 1) if is_category else _kolmogorov(frame, values)
        for values, is_category in zip(frame.values, frame.is_category, strict=True)
    ]


def trends(
    frame: Frame, limit: int, rng: np.random.Generator, among_first: int | None = None
) -> tuple[Score | None, dict[tuple[int, int], Score]]:
    """Give the mean total variation over pairs of binned columns, and that of each pair that was measured.

    Past `limit` pairs, the mean is over a random choice, and the pairs whose correlation moved most are added.
    With `among_first`, only pairs that include one of so many first columns count.
    """
    if among_first == 0:
        return None, {}
    bins = np.array([frame.binned(index) for index in range(len(frame.columns))])
    pairs = np.column_stack(np.triu_indices(len(bins), 1))
    averaged = suspects = pairs = pairs[pairs[:, 0] < (among_first or len(bins))]
    if len(pairs) > limit:
        averaged = pairs[rng.choice(len(pairs), limit, replace=False)]
        real, synthetic = (
            _correlations(bins[:, rng.permutation(frame.rows[source])[:_SCREENED_ROWS]]) for source in (REAL, SYNTHETIC)
        )
        suspects = pairs[np.argpartition(-np.abs(real - synthetic)[*pairs.T], limit // 10)[: limit // 10]]
    measured = dict.fromkeys((a, b) for a, b in np.vstack([averaged, suspects]).tolist())
    scores = {(a, b): _variation(frame, bins[a] * BINS + bins[b], BINS**2) for a, b in measured}
    return (average([scores[a, b] for a, b in averaged.tolist()]) if len(pairs) else None), scores


def average(scores: list[Score]) -> Score:
    holdout = [score.holdout for score in scores if score.holdout is not None]
    return Score(float(np.mean([score.value for score in scores])), float(np.mean(holdout)) if holdout else None)


def _by_table(frame: Frame, values: np.ndarray) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(frame.rows[REAL]), len(frame.rows[SYNTHETIC])]))


def _variation(frame: Frame, cells: np.ndarray, size: int) -> Score:
    real, *others = (np.bincount(part, minlength=size) / max(len(part), 1) for part in _by_table(frame, cells))
    return _score(frame, [1 - np.minimum(real, other).sum() for other in others])


def _kolmogorov(frame: Frame, values: np.ndarray) -> Score:
    # A null counts as the lowest value, so that a wrong share of nulls shows.
    parts = [np.sort(part) for part in _by_table(frame, np.where(np.isnan(values), -np.inf, values))]
    points = np.concatenate(parts)
    real, *others = (np.searchsorted(part, points, side="right") / max(len(part), 1) for part in parts)
    return _score(frame, [np.abs(real - other).max() for other in others])


def _score(frame: Frame, distances: list[float]) -> Score:
    synthetic, holdout = (100 * max(float(distance), 0.0) for distance in distances)
    return Score(synthetic, holdout if len(frame.rows[HOLDOUT]) else None)


def _correlations(bins: np.ndarray) -> np.ndarray:
    centred = (bins - bins.sum(axis=1, keepdims=True) / max(bins.shape[1], 1)).astype(np.float32)
    unit = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9)
    return unit @ unit.T
