"""Sums up a number's marginal distribution as a `Marginal` that gives no record's value away.

Atoms and bounds are values that MIN_RECORDS records share. Knots are round numbers with that many records on each side
and between each two, so a marginal is a histogram with no small bin.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from nestcodec.codecs.lists import MAX_LENGTH
from nestcodec.codecs.numerical import ATOMS, Marginal
from nestcodec.codecs.numerical.marginal import far_limit
from nestcodec.privacy.holders import MIN_RECORDS, extremes, holders, most_odd, people_in
from nestcodec.schemas.statistics.bounds import Landmarks, infer_bounds

MOST_ATOMS = 1024
_ZERO_ALONE = Landmarks()
_MOST_SPIKES = 224  # with the other knots, their edges fit a table of 512


def infer_marginal(
    values: np.ndarray,
    owner: np.ndarray,
    whole: bool,
    landmarks: Landmarks = _ZERO_ALONE,
    every_atom: bool = False,
    least_holders: int = MIN_RECORDS,
    stride: int = 1,
) -> Marginal:
    """Describe `values`, which belong to the people numbered `owner`. A few odd ones among many leave no trace.

    Args:
        landmarks: numbers that may be bounds.
        every_atom: whether every frequent value gets a probability of its own.
        least_holders: how many must hold a value for it to be frequent.
        stride: of which most whole values are multiples.
    """
    if (people := people_in(owner)) < MIN_RECORDS:
        start = landmarks.zero - whole / 2
        return Marginal(np.array([start, start + 10]), np.array([-2.0, 2.0]), low=landmarks.zero)
    values, odd = np.round(values) if whole else values, min(most_odd(people), least_holders - 1)
    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    frequent = holders(which, owner, len(distinct)) >= least_holders
    low, high = infer_bounds(values, owner, distinct[frequent], landmarks, odd)
    first, last = _credible_range(values, owner, odd)
    counts[(distinct < max(low, first)) | (distinct > min(high, last))] = 0
    is_atom = _choose_atoms(distinct / stride, counts, frequent, whole, every_atom)
    rest = (~is_atom & (counts > 0))[which]
    # Between two frequent bounds, a value that is none of the set is dirt. Elsewhere it is the last of a tail.
    is_closed = people_in(owner[rest]) <= odd * np.isin([low, high], distinct[is_atom]).all()
    shares = counts[is_atom] / counts[is_atom | (not is_closed)].sum()
    if people_in(owner[rest]) < 2 * MIN_RECORDS:
        rest = (is_atom if is_closed else counts > 0)[which]
    knots, scores = _histogram(np.round(values[rest] / stride) if whole else values[rest], owner[rest], whole)
    return Marginal(knots * stride, scores, low, high, distinct[is_atom], shares, bool(is_closed))


def _credible_range(values: np.ndarray, owner: np.ndarray, odd: int) -> tuple[float, float]:
    """Give the range outside which the values of up to `odd` people are typos."""
    if not odd:
        return -np.inf, np.inf
    (least, most), inner = extremes(values, owner, odd + 1), -ndtri((odd + 1) / len(values)) - 1
    lower, middle, upper = np.quantile(values, ndtr([-inner, 0, inner]), method="nearest")
    return min(far_limit(middle, lower, least), least), max(far_limit(middle, upper, most), most)


def infer_steps(steps: np.ndarray, owner: np.ndarray, whole: bool, stride: int, falls: bool) -> Marginal:
    """Describe steps that go one way but for exceptions. A knot parts those from the rest, and so fixes their share."""
    marginal, edge = infer_marginal(steps, owner, whole, stride=stride), (1 if falls else -1) * whole * stride / 2
    others = steps[~np.isin(steps, marginal.atoms)]
    share = np.mean(others <= edge if falls else others < edge) if len(others) else 0.0
    if not 0 < share < 1 or edge in marginal.knots or np.isfinite(marginal.high if falls else marginal.low):
        return marginal
    knots, scores, score = marginal.knots, marginal.scores, ndtri(share)
    kept = (knots - edge) * (scores - score) > 0
    at = np.searchsorted(knots[kept], edge)
    return replace(marginal, knots=np.insert(knots[kept], at, edge), scores=np.insert(scores[kept], at, score))


def _choose_atoms(
    distinct: np.ndarray, counts: np.ndarray, frequent: np.ndarray, whole: bool, every: bool
) -> np.ndarray:
    total, cover = counts.sum(), counts[frequent].sum() / counts.sum()
    most = MOST_ATOMS if every or (not whole and cover > 0.5 and frequent.sum() > ATOMS) else ATOMS
    if every or not whole or (frequent.sum() <= ATOMS and cover > 0.9):
        merit = counts * frequent
    else:
        beside = np.minimum(np.searchsorted(distinct, (wanted := distinct + np.array([[-1], [1]]))), len(distinct) - 1)
        neighbours = np.mean(counts[beside] * (distinct[beside] == wanted), axis=0)
        stands_out = (counts > 2 * neighbours + 3 * np.sqrt(counts)) & (counts > total / 1000)
        merit = counts * (frequent & (stands_out | (counts > total / 10)))
    chosen = np.zeros(len(distinct), bool)
    chosen[np.argsort(-merit, kind="stable")[:most]] = True
    return chosen & (merit > 0)


def _power_of_two_below(numbers: np.ndarray | float) -> np.ndarray:
    return 2.0 ** np.floor(np.log2(numbers))


def _round_knots(values: np.ndarray, owner: np.ndarray, whole: bool) -> np.ndarray:
    """Place knots evenly in normal score, round each by about its distance from the next, and merge small bins."""
    farthest = -ndtri(min(MIN_RECORDS / len(values), 0.4))
    count = int(np.clip(1.5 * len(values) ** (1 / 3), 3, 48))
    quantiles = np.unique(np.quantile(values, ndtr(np.linspace(-farthest, farthest, count)), method="nearest"))
    if len(quantiles) < 2:
        return quantiles[:0]
    gaps = np.diff(quantiles)
    step = _power_of_two_below(np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1])))
    knots = np.round(quantiles / step) * step
    knots = np.unique(np.append(np.floor(knots), np.floor(knots[0]) - 1) + 0.5 if whole else knots)
    while len(knots):
        held = holders(np.searchsorted(knots, values), owner, len(knots) + 1)
        if held.min() >= MIN_RECORDS:
            break
        knots = np.delete(knots, min(int(held.argmin()), len(knots) - 1))
    return knots


def _moment_knots(values: np.ndarray, owner: np.ndarray, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """Too few records for a histogram: use a rounded mean and deviation, with the most extreme records pulled in."""
    least, most = sorted(extremes(values, owner, int(np.clip(len(np.unique(owner)) // 4, 2, MIN_RECORDS))))
    pulled = np.clip(values, least, most)
    deviation = 1.3 * pulled.std() if least < most else 0.0
    shared = len(np.unique(owner[values == least])) >= MIN_RECORDS
    step = float(_power_of_two_below(deviation / 2 or np.maximum(1, abs(least) / (2**20 if shared else 4))))
    mean, reach = np.round(pulled.mean() / step) * step, max(np.round(2 * deviation / step), 2) * step
    knots = np.array([mean - reach, mean + reach])
    return (np.array([np.ceil(knots[0]) - 0.5, np.floor(knots[1]) + 0.5]) if whole else knots), np.array([-2.0, 2.0])


def _histogram(values: np.ndarray, owner: np.ndarray, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    knots = _round_knots(values, owner, whole)
    if len(knots) < 2:
        return _moment_knots(values, owner, whole)
    scores = ndtri(np.searchsorted(np.sort(values), knots, side="right") / len(values))
    knots, scores = _with_tails(knots, scores, whole)
    return _with_spikes(knots, scores, values, owner) if whole else (knots, scores)


def _with_tails(knots: np.ndarray, scores: np.ndarray, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """Add a knot at each end, about where the most extreme record is expected, at the slope of the outer bins."""
    depth = min(0.7, scores[-1] - scores[0])
    inner = np.interp([scores[0] + depth, scores[-1] - depth], scores, knots)
    rates = np.abs(knots[[0, -1]] - inner) / depth
    widths = np.ceil(0.6 * rates) if whole else 0.6 * rates
    return (
        np.concatenate([[knots[0] - widths[0]], knots, [knots[-1] + widths[1]]]),
        np.concatenate([[scores[0] - widths[0] / rates[0]], scores, [scores[-1] + widths[1] / rates[1]]]),
    )


def _with_spikes(
    knots: np.ndarray, scores: np.ndarray, values: np.ndarray, owner: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give a bin of its own to each frequent whole number that the smooth histogram gets wrong."""

    def below(points: np.ndarray) -> np.ndarray:
        return len(values) * ndtr(_extended(points, knots, scores))

    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    expected = below(distinct + 0.5) - below(distinct - 0.5)
    surprise = np.abs(counts - expected) / np.sqrt(counts + expected)
    surprise *= (holders(which, owner, len(distinct)) >= MIN_RECORDS) & (np.abs(distinct - knots[0]) < 2**22)
    best = np.argsort(-surprise, kind="stable")[:_MOST_SPIKES]
    spikes = distinct[best[surprise[best] > 2]]
    if not len(spikes):
        return knots, scores
    edges = np.unique(np.concatenate([knots, spikes - 0.5, spikes + 0.5]))
    bins = np.searchsorted(edges, values)
    mass = np.bincount(bins, minlength=len(edges) + 1).astype(np.float64)
    # Bins that few records hold share one pool, so none of their counts shows.
    small = holders(bins, owner, len(mass)) < MIN_RECORDS
    smooth = np.diff(below(edges), prepend=0, append=len(values)) + 1e-3
    mass[small] = (mass[small].sum() + 0.5) * smooth[small] / smooth[small].sum()
    mass[[0, -1]] = np.maximum(mass[[0, -1]], 0.1)
    mass[[1, -2]] = np.maximum(mass[[1, -2]], 3 * mass[[0, -1]] * small[[1, -2]])  # keeps the tails' slopes sane
    return edges, ndtri(np.cumsum(mass)[:-1] / mass.sum())


def _extended(points: np.ndarray, knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    segment = np.clip(np.searchsorted(knots, points) - 1, 0, len(knots) - 2)
    return scores[segment] + (points - knots[segment]) * (np.diff(scores) / np.diff(knots))[segment]


def infer_survival(lengths: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Give P(length > t) for t = 0, 1, ..., from a marginal, so that no rare length shows."""
    marginal = infer_marginal(lengths.astype(np.float64), owner, whole=True)
    longest = int(np.clip(marginal.high if np.isfinite(marginal.high) else marginal.span[1] + 1, 0, MAX_LENGTH))
    counts = np.arange(longest + 1)
    above = ndtr(-_extended(np.arange(-1, longest + 1) + 0.5, marginal.knots, marginal.scores))
    above = np.minimum(above, above[int(np.clip(marginal.low, 0, longest))]) - (
        above[-1] if marginal.high <= longest else 0
    )
    rest = (0 if marginal.closed else 1 - np.sum(marginal.shares)) * above[1:] / max(above[0], 1e-300)
    return rest + (np.asarray(marginal.atoms)[None] > counts[:, None]) @ np.asarray(marginal.shares, np.float64)
