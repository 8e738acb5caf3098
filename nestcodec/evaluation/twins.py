"""A test of copying that needs no model of the data.

Pool the tables, forget where each record came from, and pick out the twins: records that are the same, or much nearer
to each other than to any third. Then look where they came from. If the tables are independent samples of one
population, twins join a real record to a synthetic one as often as any two records do. If the generator is narrower or
smoother than the data, they do so less often, since each table then keeps to its own regions. Only copying makes it
more often. The pairing is that of the cross-match test, read in its other tail.
"""

import numpy as np
from scipy.special import comb, logsumexp

from nestcodec.counting import MIN_RECORDS
from nestcodec.evaluation.frames import REAL, SYNTHETIC

NEIGHBOURS = 12  # Records around a set of twins, which show the local mix of the tables.

_ENOUGH, _ENOUGH_TOGETHER = np.log(300), np.log(2_000)
_LARGEST_GROUP = 6
# How much likelier than chance a real-synthetic twin may be. A model that has merely learned stays below the least.
_ODDS = np.array([1.3, 2, 4, 16, 1e6])
_PRIOR = np.array([0.05, 0.05, 0.1, 0.15, 0.65])


def evidence(mixed: np.ndarray, chance: np.ndarray) -> float:
    """Give the largest log Bayes factor for copying, over the first 1, 2, 3... sets of twins.

    `mixed` marks the sets with both a real and a synthetic record, and `chance` is the probability of that without
    copying. The factor is a martingale, so by Ville's inequality chance takes it to K less than one time in K.
    """
    steps = mixed[:, None] * np.log(_ODDS) - np.log1p(chance[:, None] * (_ODDS - 1))
    return float(logsumexp(np.cumsum(steps, axis=0), b=_PRIOR, axis=1).max(initial=0.0))


def are_enough(*found: float) -> bool:
    """Say whether the evidence of one kind of twins, or of all kinds together, shows copying."""
    return bool(max(found) >= _ENOUGH or sum(found) >= _ENOUGH_TOGETHER)


def among_identical(prints: np.ndarray, rarity: np.ndarray, source: np.ndarray) -> float:
    """Weigh the groups of records with one fingerprint: the smallest groups first, and of those the rarest records."""
    order = np.lexsort([prints, -rarity])
    source = source[order]
    _, starts, group, sizes = np.unique_all(prints[order])
    mixed, chance = [], []
    for size in range(2, _LARGEST_GROUP + 1):
        rows = np.flatnonzero(sizes[group] <= size)  # One table may hold more than its share of the common records.
        first, peers = np.searchsorted(rows, np.sort(starts[sizes == size]))[:, None], source[rows]
        around = (first + np.r_[-NEIGHBOURS // 2 : 0, size : size + NEIGHBOURS // 2]) % max(len(peers), 1)
        mixed.append(_is_mixed(peers[first + np.arange(size)]))
        chance.append(_chance(size, peers, peers[around]))
    # With Poisson counts, five such twins and none within a table come less than one time in 100 at the very worst.
    if MIN_RECORDS <= np.sum(sizes > 1) == mixed[0].sum() and chance[0].max() <= 0.5:
        return max(_ENOUGH, evidence(mixed[0], chance[0]))
    return evidence(np.concatenate(mixed), np.concatenate(chance))


def among_near(neighbours: np.ndarray, distances: np.ndarray, source: np.ndarray) -> float:
    """Weigh the pairs of near but different records, those that stand out most from their surroundings first.

    A row of `neighbours` is a record and then those nearest to it, at `distances`.
    """
    # Among equal ratios, which discrete fields give, the pair that is further from all else stands out more.
    surroundings = np.prod(distances[:, 2:6] ** 0.25, axis=1)
    order = np.lexsort([-surroundings, distances[:, 1] / (surroundings + 1e-300)])
    neighbours = neighbours[order][(distances[:, 1] < distances[:, 2])[order]]
    # No record may count twice.
    is_new = np.zeros(2 * len(neighbours), bool)
    is_new[np.unique(neighbours[:, :2], return_index=True)[1]] = True
    neighbours = neighbours[is_new.reshape(-1, 2).all(axis=1)]
    sources = source[neighbours]
    return evidence(_is_mixed(sources[:, :2]), _chance(2, source, sources[:, 2:]))


def _is_mixed(sources: np.ndarray) -> np.ndarray:
    return (sources == REAL).any(axis=1) & (sources == SYNTHETIC).any(axis=1)


def _chance(size: int, source: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Give, for each set of twins in turn, the probability that so many records are mixed.

    It is the larger of that in the whole pool and that around the twins so far. The second matters where twins lie in
    a region that a small synthetic table favours, or that the holdout avoids.
    """
    local = np.cumsum(_drawn_mixed(size, around)) / np.arange(1, len(around) + 1)
    return np.maximum(_drawn_mixed(size, source[None]), np.minimum(local, 1 - 2 * 0.5**size))


def _drawn_mixed(size: int, sources: np.ndarray) -> np.ndarray:
    """Give the probability that `size` records, drawn from a row without replacement, are mixed."""
    real, synthetic = ((sources == table).sum(axis=1) for table in (REAL, SYNTHETIC))
    count = sources.shape[1]
    unmixed = comb(count - real, size) + comb(count - synthetic, size) - comb(count - real - synthetic, size)
    return 1 - unmixed / max(comb(count, size), 1)
