"""A test of copying that needs no model of the data.

Pool the tables, forget where each record came from, and pick out the twins: records that are the same, or much nearer
to each other than to any third. Then look where they came from. If the tables are independent samples of one
population, twins join a real record to a synthetic one as often as any two records do. If the generator is narrower or
smoother than the data, they do so less often, since each table then keeps to its own regions. Copying makes it more
often. The pairing is that of the cross-match test, read in its other tail.
"""

import numpy as np
from scipy.special import bdtrc, comb, logsumexp

from nestcodec.evaluation.frames import REAL, SYNTHETIC
from nestcodec.privacy.holders import MIN_RECORDS

NEIGHBOURS = 12  # Records around a set of twins, which show the local mix of the tables.

_ENOUGH, _ENOUGH_TOGETHER = np.log(600), np.log(6_000)
_LARGEST_GROUP = 6
# How much likelier than chance a mixed set of twins may be. A model that has merely learned stays below the least.
_ODDS = np.array([1.3, 2, 4, 16, 1e6])
_PRIOR = np.array([0.05, 0.05, 0.1, 0.15, 0.65])
# A set of twins has no synthetic record, or both a synthetic and a real one, or a synthetic one and no real one.
_NOT_SYNTHETIC, _MIXED, _NOT_REAL = range(3)


def are_enough(*found: float) -> bool:
    """Say whether the evidence of one kind of twins, or of all kinds together, shows copying."""
    return bool(max(found) >= _ENOUGH or sum(found) >= _ENOUGH_TOGETHER)


def among_identical(prints: np.ndarray, rarity: np.ndarray, source: np.ndarray) -> float:
    """Weigh the groups of records with one fingerprint: the smallest groups first, and of those the rarest records."""
    order = np.lexsort([prints, -rarity])
    _, starts, group, sizes = np.unique_all(prints[order])
    kinds, chances = [], []
    for size in range(2, _LARGEST_GROUP + 1):
        rows = np.flatnonzero(sizes[group] <= size)  # One table may hold more than its share of the common records.
        first, peers = np.searchsorted(rows, np.sort(starts[sizes == size]))[:, None], source[order[rows]]
        around = (first + np.r_[-NEIGHBOURS // 2 : 0, size : size + NEIGHBOURS // 2]) % max(len(peers), 1)
        kinds.append(_kinds(peers[first + np.arange(size)]))
        chances.append(_chances(size, peers, peers[around]))
    found = _evidence(np.concatenate(kinds), np.concatenate(chances))
    # With Poisson counts, five mixed pairs and no other repeat come less than one time in 100 at the very worst.
    return max(found, _ENOUGH) if MIN_RECORDS <= np.sum(sizes > 1) == np.sum(kinds[0] == _MIXED) else found


def among_near(neighbours: np.ndarray, distances: np.ndarray, source: np.ndarray) -> float:
    """Weigh the pairs of near records, those that stand out most from their surroundings first.

    A row of `neighbours` is a record and then those nearest to it, at `distances`.
    """
    surroundings = np.prod(distances[:, 2:6] ** 0.25, axis=1)
    # Among equal ratios, which discrete fields give, the pair that is further from all else stands out more.
    order = np.lexsort([-surroundings, distances[:, 1] / (surroundings + 1e-300)])
    neighbours = neighbours[order][(distances[:, 1] < distances[:, 2])[order]]
    is_new = np.zeros(2 * len(neighbours), bool)  # No record may count twice.
    is_new[np.unique(neighbours[:, :2], return_index=True)[1]] = True
    sources = source[neighbours[is_new.reshape(-1, 2).all(axis=1)]]
    return _evidence(_kinds(sources[:, :2]), _chances(2, source, sources[:, 2:]))


def _evidence(kinds: np.ndarray, chances: np.ndarray) -> float:
    """Give the evidence that sets of twins are mixed too often. `chances` is [set, kind].

    Real records may avoid each other, as on a grid or after duplicates were removed. Their twins are then no yardstick,
    and the synthetic records' own twins must serve alone.
    """
    found, count = _best_bayes_factor(kinds == _MIXED, chances[:, _MIXED])
    is_unmixed = kinds[:count] != _MIXED
    if is_unmixed.any():
        expected = chances[:count][is_unmixed].sum(axis=0)
        share = expected[_NOT_REAL] / (expected[_NOT_REAL] + expected[_NOT_SYNTHETIC])
        if bdtrc(np.sum(kinds[:count] == _NOT_REAL) - 1, is_unmixed.sum(), share) < 0.05:
            chance = chances[:, _MIXED] / (chances[:, _MIXED] + chances[:, _NOT_REAL])
            counted = kinds != _NOT_SYNTHETIC
            return min(found, _best_bayes_factor(kinds[counted] == _MIXED, chance[counted])[0])
    return found


def _best_bayes_factor(is_mixed: np.ndarray, chance: np.ndarray) -> tuple[float, int]:
    """Give the largest log Bayes factor for copying over the first 0, 1, 2... sets, and the number of sets it takes.

    The factor is a martingale, so by Ville's inequality chance takes it to K less than one time in K.
    """
    steps = is_mixed[:, None] * np.log(_ODDS) - np.log1p(chance[:, None] * (_ODDS - 1))
    factors = np.append([0], logsumexp(np.cumsum(steps, axis=0), b=_PRIOR, axis=1) if len(steps) else [])
    return float(factors.max()), int(factors.argmax())


def _kinds(sources: np.ndarray) -> np.ndarray:
    mixed_or_not = np.where((sources == REAL).any(axis=1), _MIXED, _NOT_REAL)
    return np.where((sources == SYNTHETIC).any(axis=1), mixed_or_not, _NOT_SYNTHETIC)


def _chances(size: int, source: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Give, for each set of twins in turn, the probability of each kind among so many records.

    That of a mixed set is the larger of that in the whole pool and that around the twins so far. The second matters
    where twins lie in a region that a small synthetic table favours, or that the holdout avoids.
    """
    chances = np.repeat(_drawn(size, source[None]), len(around), axis=0)
    local = np.cumsum(_drawn(size, around)[:, _MIXED]) / np.arange(1, len(around) + 1)
    chances[:, _MIXED] = np.maximum(chances[:, _MIXED], np.minimum(local, 1 - 2 * 0.5**size))
    return chances.clip(1e-9)


def _drawn(size: int, sources: np.ndarray) -> np.ndarray:
    """Give the probability of each kind when `size` records are drawn from a row, without replacement."""
    real, synthetic = ((sources == table).sum(axis=1) for table in (REAL, SYNTHETIC))
    count = sources.shape[1]
    no_real, no_synthetic, neither = (
        comb(count - left_out, size) / max(comb(count, size), 1) for left_out in (real, synthetic, real + synthetic)
    )
    return np.column_stack([no_synthetic, 1 - no_synthetic - no_real + neither, no_real - neither])
