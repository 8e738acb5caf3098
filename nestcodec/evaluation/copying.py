"""Whether synthetic records lie nearer to the real ones than fresh records would."""

import numpy as np
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors

from nestcodec.counting import MIN_RECORDS
from nestcodec.evaluation.frames import HOLDOUT, REAL, SYNTHETIC, Frame
from nestcodec.evaluation.levels import Level
from nestcodec.evaluation.result import QUERIES, Score

_COLUMNS = 100
_CATEGORIES = 20


def nearest(frame: Frame, rng: np.random.Generator) -> tuple[float | None, float]:
    """Give two measures that are 0.5 for fresh records and near 1 for copies, exact or not.

    The first needs a holdout: the share of synthetic records nearer to the real records than to as many of the holdout.
    The second is the chance that a synthetic record singles out its nearest real record from the second nearest more
    sharply than a real record does among the others. Being a ratio, it does not punish records in dense regions.
    """
    real, synthetic, holdout = (rng.permutation(rows) for rows in frame.rows)
    columns = rng.permutation(len(frame.columns))[:_COLUMNS]
    points, queries = _embed(frame, columns, real), _embed(frame, columns, synthetic[:QUERIES])
    closer = None
    if count := min(len(real), len(holdout)):
        near, far = (_distances(each, queries, 1) for each in (points[:count], _embed(frame, columns, holdout[:count])))
        closer = float(np.mean(np.sign(far - near)) + 1) / 2
    if len(real) < 3:
        return closer, 0.5
    distances = np.vstack([_distances(points, queries, 2), _distances(points, points[:QUERIES], 3)[:, 1:]]) + 1e-12
    ranks = rankdata(distances[:, 0] / distances[:, 1])
    return closer, float(ranks[len(queries) :].mean() - ranks[: len(queries)].mean()) / len(ranks) + 0.5


def identical(root: Level) -> tuple[Score, float]:
    """Give the share of records that equal a rare real record in every field and item, and that share by chance.

    Chance is what the holdout scores, or without one, what each real record scores against the others.
    """
    prints = _fingerprints(root)
    known, counts = np.unique(prints[root.source == REAL], return_counts=True)
    synthetic, holdout = (np.isin(prints[root.source == k], known[counts < MIN_RECORDS]) for k in (SYNTHETIC, HOLDOUT))
    if len(holdout):
        return Score(float(synthetic.mean()), float(holdout.mean())), float(holdout.mean())
    return Score(float(synthetic.mean())), float(counts[(counts > 1) & (counts <= MIN_RECORDS)].sum() / counts.sum())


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


def _distances(points: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    distances, _ = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points).kneighbors(queries)
    return np.round(distances**2, 11)  # Equal distances must tie, whatever the rounding errors.


def _fingerprints(level: Level) -> np.ndarray:
    prints = _mixed(level.position.astype(np.uint64))
    for column in level.columns:
        prints = _mixed(prints + (column.values + 0.0).view(np.uint64))
    for child in level.children:
        np.add.at(prints, child.owner, _fingerprints(child))
        prints = _mixed(prints)
    return prints


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Spread every bit over the whole word."""
    for _ in range(3):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return bits
