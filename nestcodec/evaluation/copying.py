"""Whether synthetic records lie nearer to the real ones than fresh records would."""

import numpy as np
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors

from nestcodec.evaluation.frames import HOLDOUT, REAL, SYNTHETIC, Frame
from nestcodec.evaluation.levels import Level
from nestcodec.evaluation.result import Score

_QUERIES = 4_000
_REFERENCES = 25_000
_COLUMNS = 100
_CATEGORIES = 20


def closer(frame: Frame, rng: np.random.Generator) -> float:
    """Give the share of synthetic records that lie nearer to the real records than to as many of the holdout.

    Without a holdout, give the chance that a synthetic record lies nearer to the real records than a real one lies
    to the others. Both are 0.5 for fresh records and near 1 for copies.
    """
    real, synthetic, holdout = (rng.permutation(rows)[:_REFERENCES] for rows in frame.rows)
    columns = rng.permutation(len(frame.columns))[:_COLUMNS]
    queries = _embed(frame, columns, synthetic[:_QUERIES])
    if len(holdout):
        count = min(len(real), len(holdout))
        near, far = (_distances(_embed(frame, columns, rows[:count]), queries, 1) for rows in (real, holdout))
        return float(np.mean(np.sign(far - near)) + 1) / 2
    points = _embed(frame, columns, real)
    near, usual = _distances(points, queries, 1), _distances(points, points[:_QUERIES], min(2, len(real)))
    farther = rankdata(np.append(near, usual))[: len(near)].mean() - (len(near) + 1) / 2
    return float(1 - farther / len(usual))


def identical(root: Level) -> tuple[Score, float]:
    """Give the share of records that equal a real record in every field and item, and that share by chance.

    Chance is the share of real records that equal another real record.
    """
    prints = _fingerprints(root)
    known, counts = np.unique(prints[root.source == REAL], return_counts=True)
    synthetic, holdout = (np.isin(prints[root.source == source], known) for source in (SYNTHETIC, HOLDOUT))
    score = Score(float(synthetic.mean()), float(holdout.mean()) if len(holdout) else None)
    return score, float(counts[counts > 1].sum() / counts.sum())


def _embed(frame: Frame, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Place numbers at their real quantile, and different categories one apart."""
    parts = []
    for index in columns:
        values, real = frame.values[index, rows], frame.values[index, frame.rows[REAL]]
        if frame.is_category[index]:
            common = np.minimum(values, _CATEGORIES)
            kinds = np.union1d(np.minimum(real, _CATEGORIES), [_CATEGORIES])
            parts.append((common[:, None] == kinds) * np.sqrt(0.5))
        else:
            parts.append(np.searchsorted(np.sort(real), values)[:, None] / len(real))
    return np.hstack(parts)


def _distances(points: np.ndarray, queries: np.ndarray, rank: int) -> np.ndarray:
    distances, _ = NearestNeighbors(n_neighbors=rank, algorithm="brute").fit(points).kneighbors(queries)
    return np.round(distances[:, -1] ** 2, 11)  # Equal distances must tie, whatever the rounding errors.


def _fingerprints(level: Level) -> np.ndarray:
    prints = _mixed(level.position.astype(np.uint64))
    for column in level.columns:
        prints = _mixed(prints + np.where(np.isnan(column.values), np.inf, column.values + 0.0).view(np.uint64))
    for child in level.children:
        np.add.at(prints, child.owner, _fingerprints(child))
        prints = _mixed(prints)
    return prints


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Spread every bit over the whole word."""
    for _ in range(3):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return bits
