"""Whether synthetic records lie nearer to the real ones than fresh records would."""

from collections.abc import Collection
from functools import reduce
from itertools import combinations, islice

import numpy as np
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors

from nestcodec.evaluation import twins, views
from nestcodec.evaluation.frames import HOLDOUT, REAL, SYNTHETIC, Frame, frame_of, without
from nestcodec.evaluation.levels import Level
from nestcodec.evaluation.people import find_fresh
from nestcodec.evaluation.result import Score
from nestcodec.privacy.holders import MIN_RECORDS

_QUERIES = 4_000  # Records of one table whose nearest real records are looked up.
_POOLED_QUERIES = 12_000
_COLUMNS = 100
_CATEGORIES = 20
_TREE_DIMENSIONS = 6
_GRIDS = 200  # The sets of two, of three and of four fields that are tried as keys.


def judge(root: Level, whole: Level, keys: Collection[str], rng: np.random.Generator) -> tuple[bool, Score]:
    """Say whether records are copied, and give the share that equal a rare real record but for their keys.

    `whole` has every real record, and `root` may have only a sample of them.
    """
    whole = without(whole, keys)
    ignored = [*keys, *find_fresh(whole)]
    identical = _identical(without(whole, ignored))
    ignored += _grid_axes(without(root, ignored))
    frame = frame_of(without(root, ignored))
    return bool(frame.columns) and _copies(without(whole, ignored), frame, rng), identical


def _copies(whole: Level, frame: Frame, rng: np.random.Generator) -> bool:
    """Say whether twins join real and synthetic records more often than chance explains."""
    prints, rarity = _fingerprints(whole), _rarity(whole)
    real, synthetic, holdout = (np.flatnonzero(whole.source == table) for table in (REAL, SYNTHETIC, HOLDOUT))

    def repeating_real(other: np.ndarray) -> float:
        # A table larger than the real one would bury each copied record in a crowd of its own copies.
        rows = np.append(real, rng.permutation(other)[: len(real)])
        source = np.where(whole.source[rows] == REAL, REAL, SYNTHETIC)
        return twins.among_identical(prints[rows], rarity[rows], source) if len(other) else 0.0

    identical = repeating_real(synthetic)
    if twins.are_enough(identical):
        return True
    # A holdout that repeats the real records would hide their other twins.
    tables = frame.rows[:HOLDOUT] if twins.are_enough(repeating_real(holdout)) else frame.rows
    rows = np.concatenate([rng.permutation(rows)[: len(frame.rows[REAL])] for rows in tables])
    _, firsts, _, sizes = np.unique_all(_fingerprints(frame.level)[rows])
    rows = rng.permutation(rows[firsts[sizes == 1]])
    if len(rows) < twins.NEIGHBOURS + 2:
        return False
    points = _embed(frame, rng)[rows]
    distances, neighbours = _nearest(points, points[:_POOLED_QUERIES], twins.NEIGHBOURS + 2)
    return twins.are_enough(identical, twins.among_near(neighbours, distances, frame.level.source[rows]))


def nearest(frame: Frame, rng: np.random.Generator) -> tuple[float | None, float]:
    """Give two measures that are 0.5 for fresh records and near 1 for copies, exact or not.

    The first needs a holdout: the share of synthetic records nearer to the real records than to as many of the holdout.
    The second is the chance that a synthetic record singles out its nearest real record from the second nearest more
    sharply than a real record does among the others. Being a ratio, it does not punish records in dense regions.
    """
    points = _embed(frame, rng, ranked=True)
    real, synthetic, holdout = (points[rng.permutation(rows)] for rows in frame.rows)
    queries = synthetic[:_QUERIES]
    closer = None
    if count := min(len(real), len(holdout)):
        near, far = (_nearest(table[:count], queries, 1)[0] for table in (real, holdout))
        closer = float(np.mean(np.sign(far - near)) + 1) / 2
    if len(real) < 3:
        return closer, 0.5
    distances = np.vstack([_nearest(real, queries, 2)[0], _nearest(real, real[:_QUERIES], 3)[0][:, 1:]]) + 1e-12
    ranks = rankdata(distances[:, 0] / distances[:, 1])
    return closer, float(ranks[len(queries) :].mean() - ranks[: len(queries)].mean()) / len(ranks) + 0.5


def _identical(root: Level) -> Score:
    """Give the share of records that equal a rare real record in every field and item."""
    prints = _fingerprints(root)
    known, counts = np.unique(prints[root.source == REAL], return_counts=True)
    synthetic, holdout = (np.isin(prints[root.source == k], known[counts < MIN_RECORDS]) for k in (SYNTHETIC, HOLDOUT))
    return Score(float(synthetic.mean()), float(holdout.mean()) if len(holdout) else None)


def _grid_axes(root: Level) -> list[str]:
    """Name one field of any few that together are a key, such as state and year in a panel.

    Each cell of such a grid holds one real record, and whatever synthetic record falls there would be its twin.
    """
    real = root.source == REAL
    codes = {
        column.name: np.unique(column.values[real], return_inverse=True)[1].astype(np.uint64) for column in root.columns
    }
    alike = {name: _share_alike(values) for name, values in codes.items()}
    names = sorted((name for name in codes if 0 < alike[name] < 0.6), key=alike.__getitem__)
    pairs = real.sum() ** 2 / 2
    axes: list[str] = []
    for size in (2, 3, 4):
        for axis, *others in islice(combinations(names, size), _GRIDS):
            expected = pairs * np.prod([alike[name] for name in (axis, *others)])
            if expected > max(10, real.sum() / 20) and not {axis, *others} & set(axes):
                cells = reduce(lambda cells, name: _mixed(cells) + codes[name], others, codes[axis])
                if pairs * _share_alike(cells) < 0.6 * expected - 2 * np.sqrt(expected):
                    axes.append(axis)
    return axes


def _share_alike(values: np.ndarray) -> float:
    """Give the share of pairs of rows that have the same value."""
    counts = np.unique_counts(values).counts
    return float(counts @ (counts - 1) / max(len(values) * (len(values) - 1), 1))


def _embed(frame: Frame, rng: np.random.Generator, ranked: bool = False) -> np.ndarray:
    """Place different categories one apart, and numbers by rank or on the scale of their spread: [row, axis].

    Every table is treated alike, or the real records would stand out. Ranks would turn slight noise on a common value
    into a long way, so they do not suit the search for twins.
    """
    parts = []
    for index in rng.permutation(len(frame.columns))[:_COLUMNS]:
        values = frame.columns[index].values
        nulls = np.isnan(values)
        if frame.is_category[index]:
            codes = views.frequency_ranks(values, slice(None), 2, _CATEGORIES)
            parts.append((codes[:, None] == np.unique(codes)) * np.sqrt(0.5))
        elif ranked or nulls.all():
            parts.append(np.searchsorted(np.sort(values), values)[:, None] / len(values))
        else:
            inner = np.clip(values[~nulls], *np.quantile(values[~nulls], [0.005, 0.995]))
            scores = np.where(nulls, 0, values - inner.mean()) / (inner.std() or values[~nulls].std() or 1)
            parts.append(np.arcsinh(scores / 4)[:, None])  # Linear in the bulk, and kind to outliers.
            parts += [nulls[:, None]] if nulls.any() else []
    return np.hstack(parts)


def _nearest(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the squared distances to each query's nearest points, and their rows."""
    algorithm = "kd_tree" if points.shape[1] <= _TREE_DIMENSIONS else "brute"
    distances, rows = NearestNeighbors(n_neighbors=count, algorithm=algorithm).fit(points).kneighbors(queries)
    return np.round(distances**2, 13), rows  # Equal distances must tie, whatever the rounding errors.


def _rarity(level: Level) -> np.ndarray:
    """Give each row's surprisal, were its fields and items independent."""
    rarity = np.zeros(len(level))
    for column in level.columns:
        _, index, counts = np.unique(column.values, return_inverse=True, return_counts=True)
        rarity += np.log(len(level) / counts)[index]
    for child in level.children:
        rarity += np.bincount(child.owner, _rarity(child), len(level))
    return rarity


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
