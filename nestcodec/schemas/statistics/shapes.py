"""Tells lists of one length apart: sequences, tuples and vectors. Axes: N lists, D positions."""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import chi2

from nestcodec.common.arrays import is_number, is_quantity, list_parts, valid_rows
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.grid import raw

LONGEST_TUPLE = 32
_SHORTEST_SERIES = 9
_MOST_VALUES = 2**22  # that are looked at
_SERIAL_CORRELATION = 0.3
_CLASSES = 8  # into which values are sorted, to compare positions
_CHANCE = 1e-6
_NORM_ERROR = 2e-3  # half precision, or three decimals, may leave this


class Shape(NamedTuple):
    kind: Literal["sequence", "tuple", "vector"]
    length: int = 0
    norm: int | None = None  # the p for which every vector's p-norm is one


SEQUENCE = Shape("sequence")


def are_few(owner: np.ndarray) -> bool:
    """Say whether too few people show something for it to leave a trace."""
    return len(np.unique(owner)) < MIN_RECORDS


def spaced(count: int, length: int) -> np.ndarray:
    """Choose evenly from `count` lists, if they hold too many values."""
    return np.arange(0, count, max(count * length // _MOST_VALUES, 1))


def as_matrix(lists: pa.Array) -> np.ndarray:
    """Give [N, D] from lists of quantities of one length, with NaN for a null or an infinity."""
    items = lists.flatten()
    values = raw(items).astype(np.float64)
    return np.where(valid_rows(items) & np.isfinite(values), values, np.nan).reshape(len(lists), -1)


def infer_shape(lists: pa.Array, owner: np.ndarray) -> Shape:
    """`lists` hold bare values, and none is null."""
    lengths, kind = list_parts(lists)[0], lists.type.value_type
    length = int(np.bincount(lengths, minlength=1).argmax())
    if length < 2 or not are_few(owner[lengths != length]) or are_few(owner[lengths == length]):
        return SEQUENCE
    rows = np.flatnonzero(lengths == length)
    rows = rows[spaced(len(rows), length)]
    lists, owner = lists.take(rows), owner[rows]
    if not is_quantity(kind):
        return Shape("tuple", length) if length <= LONGEST_TUPLE and _differ(_labels(lists)) else SEQUENCE
    values = as_matrix(lists)
    is_whole = ~np.isnan(values).any(axis=1)
    if not are_few(owner[is_whole]):
        if _is_sorted(values[is_whole], owner[is_whole]) or _is_series(values[is_whole]):
            return SEQUENCE
        if is_number(kind) and are_few(owner[~is_whole]):
            norm = _unit_norm(values[is_whole], owner[is_whole])
            if length > LONGEST_TUPLE or (norm == 2 and length > 2):
                return Shape("vector", length, norm)
    # A few like values gain nothing from being told apart, and as a list they keep their totals.
    is_tuple = length <= LONGEST_TUPLE and (not 2 < length < _SHORTEST_SERIES or _differ(_ranges(values)))
    return Shape("tuple", length) if is_tuple else SEQUENCE


def _labels(lists: pa.Array) -> np.ndarray:
    """Number the commonest values, and put the others in one class."""
    codes = pc.dictionary_encode(lists.flatten(), null_encoding="encode").indices.to_numpy()
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.minimum(ranks[codes], _CLASSES).reshape(len(lists), -1)


def _ranges(values: np.ndarray) -> np.ndarray:
    known = ~np.isnan(values)
    edges = np.quantile(values[known] if known.any() else 0.0, np.arange(1, _CLASSES) / _CLASSES)
    return np.where(known, np.searchsorted(edges, values), _CLASSES)


def _differ(classes: np.ndarray) -> bool:
    """Say whether the positions of [N, D] have different distributions, beyond chance."""
    counts = np.stack([np.bincount(column, minlength=_CLASSES + 1) for column in classes.T])
    counts = counts[:, counts.any(axis=0)]
    expected, freedom = counts.mean(axis=0), (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return bool(chi2.sf(np.sum((counts - expected) ** 2 / expected), max(freedom, 1)) < _CHANCE)


def _is_sorted(values: np.ndarray, owner: np.ndarray) -> bool:
    """Positions that lie far apart, as a longitude and a latitude may, are in order by themselves."""
    for signed in (values, -values):
        if are_few(owner[(signed[:, 1:] < signed[:, :-1]).any(axis=1)]):
            unrelated = np.random.default_rng(0).permutation(signed)[:, 1:] < signed[:, :-1]
            if values.shape[1] > LONGEST_TUPLE or unrelated.any(axis=1).sum() >= 3 * MIN_RECORDS:
                return True
    return False


def _is_series(values: np.ndarray) -> bool:
    """Say whether a value is much more like the next than like a far one. In an image, so is the one below it."""
    length = values.shape[1]
    if length < _SHORTEST_SERIES:
        return False
    centred = np.clip(values, *np.quantile(values, [0.02, 0.98], axis=0))
    centred -= centred.mean(axis=0)

    def correlation(lag: int) -> float:
        early, late = centred[:, :-lag], centred[:, lag:]
        return float(np.sum(early * late) / (np.sqrt(np.sum(early**2) * np.sum(late**2)) or 1))

    near, side = correlation(1), round(length**0.5)
    if length > LONGEST_TUPLE and side**2 == length and correlation(side) > correlation(side // 2) + 0.1:
        return False
    return near > _SERIAL_CORRELATION and 1 - near < 0.8 * (1 - correlation(length // 2))


def _unit_norm(values: np.ndarray, owner: np.ndarray) -> int | None:
    """One-hot lists have a norm of one too, but scaling would not keep it."""
    if (values == np.round(values)).all():
        return None
    errors = ((order, np.abs(np.linalg.norm(values, order, axis=1) - 1)) for order in (2, 1))
    return next((order for order, error in errors if are_few(owner[error > _NORM_ERROR])), None)
