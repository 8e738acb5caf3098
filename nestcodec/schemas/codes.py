"""Finds the templates that codes follow: their widths, their constant parts and the class of each position.

Axes: N codes, W positions.
"""

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_string, matches, spans
from nestcodec.privacy.holders import MIN_RECORDS, holders
from nestcodec.schemas.characters import to_points

Alphabets = tuple[np.ndarray, ...]  # the sorted symbols that each position may hold

_JUDGED = 4000  # distinct values
_MOST_TEMPLATES = 48
_MOST_LAYOUTS = 8
_MOST_WORDS = 32
_ROWS_A_SYMBOL = 20  # from which a symbol that was not seen is taken never to occur
_SHORTEST_FRAME = 4
_UUID = re.compile(r"[\da-f]{8}(-?)[\da-f]{4}\1([1-8])[\da-f]{3}\1([89ab])[\da-f]{3}\1[\da-f]{12}", re.I | re.A)


def points_of(text: str) -> np.ndarray:
    return np.array(sorted(map(ord, text)), np.uint32)


DIGITS, _LOWER, _UPPER = map(points_of, (string.digits, string.ascii_lowercase, string.ascii_uppercase))
BYTES = np.arange(256, dtype=np.uint32)


class Template(NamedTuple):
    alphabets: Alphabets
    share: float


def _judged(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(count, min(count, _JUDGED), replace=False)


def is_nearly_all(count: int, total: int, share: float = 0.95) -> bool:
    """Allow a few odd rows, however small the data, as long as they are the few."""
    return count >= max(min(share * total, total - MIN_RECORDS + 1), total / 2, 1)


def distinct_values(values: pa.Array, owner: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Give each value once, with the first who holds it."""
    encoded = values.dictionary_encode()
    return encoded.dictionary, owner[np.unique(encoded.indices, return_index=True)[1]]


def grid_of(array: pa.Array, width: int) -> np.ndarray:
    """Give the symbols [N, W] of the values that have this width."""
    lengths, points = to_points(array)
    starts = (np.cumsum(lengths) - lengths)[lengths == width]
    return points[spans(starts, np.full(len(starts), width))].reshape(-1, width)


def are_codes(distinct: pa.Array) -> bool:
    """Say whether strings are codes in a few widths, rather than words, sentences or amounts."""
    if not is_string(distinct.type) or len(distinct) < 4 * MIN_RECORDS:
        return False
    texts = distinct.take(_judged(len(distinct)))

    def share(marks: pa.Array) -> float:
        return marks.true_count / len(texts)

    def has_widths(values: pa.Array, most: int) -> bool:
        counts = np.sort(np.bincount(pc.utf8_length(values).to_numpy()))
        return is_nearly_all(counts[-most:].sum(), len(texts), 0.9)

    if share(pc.match_substring_regex(texts, r"\s.*[a-z]{2}|[a-z]{2}.*\s|[^\x00-\x7f].*\s")) > 0.25:
        return False
    if share(pc.match_substring_regex(texts, r"\d")) < 0.5:
        return has_widths(texts, 1) and share(pc.match_substring_regex(texts, r"^[A-Z -]+$")) > 0.5
    if share(matches(texts, r"[^\da-z]{0,2}(0|[1-9][\d,]*)(\.\d+)?\W?")) > 0.75:
        return has_widths(texts, 1) and share(pc.match_substring(texts, ".")) < 0.5
    return has_widths(texts, 4) or has_widths(pc.replace_substring_regex(texts, r"\d+", "0"), 4)


def _common_start(one: str, other: str) -> str:
    return one[: next((k for k, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(other))]


def find_frame(distinct: pa.Array, owner: np.ndarray) -> tuple[str, str]:
    """Give the start and the end that all but a few odd strings have, as a site's URLs do."""
    rows = _judged(len(distinct))
    texts, odd = distinct.take(rows).to_pylist(), MIN_RECORDS - 1
    if not is_string(distinct.type) or len(np.unique(owner[rows])) < 4 * MIN_RECORDS:
        return "", ""

    def start(strings: list[str]) -> str:
        ordered = sorted(strings)  # strings that share a start are neighbours
        common = max((_common_start(ordered[k], ordered[k - odd - 1]) for k in range(odd + 1)), key=len)
        found = re.match(r".*[\W_]", common, re.S)  # of whole words
        return found[0] if found and len(found[0]) >= _SHORTEST_FRAME else ""

    prefix = start(texts)
    return prefix, start([text.removeprefix(prefix)[::-1] for text in texts])[::-1]


def find_templates(distinct: pa.Array, owner: np.ndarray) -> list[Template]:
    """Give the templates that five people share, the commonest first. No code fits two of them."""
    rows = _judged(len(distinct))
    distinct, owner = distinct.take(rows), owner[rows]
    lengths, _ = to_points(distinct)
    widths = [int(lengths[group[0]]) for group in _groups(lengths, owner, _MOST_TEMPLATES) if lengths[group[0]]]
    found: list[tuple[Alphabets, int]] = []
    for width in widths:
        grid, holder = grid_of(distinct, width), owner[lengths == width]
        if is_string(distinct.type) or is_nearly_all(((grid >= 32) & (grid <= 126)).all(axis=1).sum(), len(grid)):
            found += _templates(grid, holder)
        else:
            found.append((_byte_alphabets(grid, holder), len(grid)))
    found = sorted(found, key=lambda template: -template[1])[:_MOST_TEMPLATES] or [((DIGITS,) * 8, 1)]
    total = sum(count for _, count in found)
    return [Template(alphabets, count / total) for alphabets, count in found]


def _groups(labels: np.ndarray, owner: np.ndarray, most: int) -> list[np.ndarray]:
    """Give the rows of each label [N] or [N, W] that five people hold, the commonest first."""
    if labels.ndim > 1:
        labels = labels.astype(np.uint64) @ np.random.default_rng(0).integers(2**63, size=labels.shape[1], dtype="u8")
    kinds, which = np.unique(labels, return_inverse=True)
    held = holders(which, owner, len(kinds))
    return [np.flatnonzero(which == k) for k in np.argsort(-held, kind="stable")[:most] if held[k] >= MIN_RECORDS]


def _partitions(grid: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Give ways to tell templates apart, each with the most kinds that it may have: by layout, then by their words."""
    classes = sum(k * np.isin(grid, symbols) for k, symbols in enumerate((DIGITS, _LOWER, _UPPER), 1))
    yield np.where(classes, 0, grid), _MOST_LAYOUTS
    yield np.asarray(classes), _MOST_LAYOUTS
    edges = np.flatnonzero(np.diff(np.all(np.greater(classes, 1), axis=0), prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2):
        yield grid[:, start:stop], _MOST_WORDS if stop > start + 1 else _MOST_LAYOUTS


def _templates(grid: np.ndarray, owner: np.ndarray) -> list[tuple[Alphabets, int]]:
    if uuids := _uuid_templates(grid, owner):
        return uuids
    for labels, most in _partitions(grid):
        groups = _groups(labels, owner, most)
        if groups and len(groups[0]) < len(grid) and is_nearly_all(sum(map(len, groups)), len(grid)):
            return [template for rows in groups for template in _templates(grid[rows], owner[rows])]
    return [(_alphabets(grid, owner), len(grid))]


def _is_shared(marks: np.ndarray, owner: np.ndarray) -> bool:
    return len(np.unique(owner[marks])) >= MIN_RECORDS


def _frequent(column: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, bool]:
    """Give the symbols that five people hold at a position, and whether it is clear that it has no others."""
    symbols, which = np.unique(column, return_inverse=True)
    is_frequent = holders(which, owner, len(symbols)) >= MIN_RECORDS
    count, covered = is_frequent.sum(), is_frequent[which].sum()
    is_enough = covered >= _ROWS_A_SYMBOL * count or (count == 1 and covered >= 0.8 * len(column))
    return symbols[is_frequent], bool(count and is_enough and len(column) - covered < MIN_RECORDS)


def _alphabets(grid: np.ndarray, owner: np.ndarray) -> Alphabets:
    seen = [_frequent(column, owner) for column in grid.T]
    varying = grid[:, [len(symbols) != 1 or not is_closed for symbols, is_closed in seen]]
    is_hex = not _is_shared(np.isin(varying, np.append(_LOWER[6:], _UPPER[6:])).sum(axis=1) > 0, owner)
    classes = [DIGITS, *(letters[: 6 if is_hex else None] for letters in (_LOWER, _UPPER))]

    def alphabet(column: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        marks = [np.isin(column, own) for own in classes]
        held = [own for own, mark in zip(classes, marks, strict=True) if _is_shared(mark, owner)]
        whole = np.unique(np.concatenate([symbols, *(held or [classes[np.argmax(np.sum(marks, axis=1))]])]))
        is_unpadded = np.array_equal(whole, DIGITS) and not (column == DIGITS[0]).any()
        return whole[1:] if is_unpadded else whole

    return tuple(
        own if is_closed else alphabet(column, own) for column, (own, is_closed) in zip(grid.T, seen, strict=True)
    )


def _uuid_templates(grid: np.ndarray, owner: np.ndarray) -> list[tuple[Alphabets, int]]:
    """Give a template for each version and letter case, if the codes hold UUIDs at one place."""
    probes = ["".join(map(chr, row)) for row in grid[: 2 * MIN_RECORDS]] if grid.shape[1] >= 32 else []
    found = [match for match in map(_UUID.search, probes) if match]
    if len(found) < max(len(probes) - MIN_RECORDS + 1, MIN_RECORDS):
        return []
    match = sorted(found, key=re.Match.span)[len(found) // 2]
    inside, version, variant = slice(*match.span()), match.start(2), match.start(3)
    is_upper = np.isin(grid[:, inside], _UPPER).sum(axis=1) > 0
    templates = []
    for rows in _groups(np.column_stack([grid[:, version], is_upper]), owner, _MOST_LAYOUTS):
        alphabets, case = list(_alphabets(grid[rows], owner[rows])), str.upper if is_upper[rows[0]] else str.lower
        # Only a clock's leading digits stay constant. A machine's address at the end does not.
        first = next((k for k in range(inside.start, version) if len(alphabets[k]) > 1), version)
        for place in range(first, inside.stop):
            alphabets[place] = points_of("-" if match.string[place] == "-" else case("0123456789abcdef"))
        alphabets[version], alphabets[variant] = grid[rows[0], [version]], points_of(case("89ab"))
        templates.append((tuple(alphabets), len(rows)))
    return templates


def _byte_alphabets(grid: np.ndarray, owner: np.ndarray) -> Alphabets:
    seen = (_frequent(column, owner) for column in grid.T)
    alphabets = [symbols if is_closed and len(symbols) == 1 else BYTES for symbols, is_closed in seen]
    if len(alphabets) == 16:  # a UUID has its version in half of one byte, and its variant in a quarter of another
        version = np.bincount(grid[:, 6] >> 4).argmax()
        if is_nearly_all(np.sum((grid[:, 6] >> 4 == version) & (grid[:, 8] >> 6 == 2)), len(grid)):
            alphabets[6], alphabets[8] = BYTES[version == BYTES >> 4], BYTES[BYTES >> 6 == 2]
    return tuple(alphabets)


def widened(alphabets: Alphabets, constants_too: bool = False) -> Alphabets:
    """Let the last number that varies take any digits, also in its padding, or even in its constant first digits."""
    is_digit = [bool(np.isin(alphabet, DIGITS).all()) for alphabet in alphabets]
    varying = [place for place, alphabet in enumerate(alphabets) if is_digit[place] and len(alphabet) > 1]
    if not varying:
        return alphabets
    start = stop = varying[-1] + 1
    while start and is_digit[start - 1] and stop - start < 12:
        is_padding = alphabets[start - 1].tolist() == [DIGITS[0]]
        is_inside = any(all(is_digit[place:start]) for place in varying if place < start)
        if not (constants_too or is_padding or is_inside):
            break
        start -= 1
    return (*alphabets[:start], *[DIGITS] * (stop - start), *alphabets[stop:])
