"""Finds the keys that have no telling name, from what follows from them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_quantity, is_string, matches, valid_rows
from nestcodec.common.names import Path
from nestcodec.privacy import vocabulary as words
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.privacy.identifiers import can_be_key, name_words, names_a_thing
from nestcodec.schemas.grid import raw

_PAIRS_JUDGED = 200  # of rows with one value
_FEWEST_PAIRS = 20
_MOST_FOLLOWERS = 12  # of one column, that are looked at closely
_MOST_WHOLES = 50  # columns that are tried as the other part of a key
_NEARLY_ALWAYS = 0.9  # the share of pairs that agree in what follows, in dirty data
_ALWAYS = 0.98  # the same where only coarse columns follow, as sex nearly does from a survey's weight
_MOMENT = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2})([ t].*)?|\d+(:\d\d){1,2}|\d{4}[ -]?q[1-4]"


def neighbours(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give pairs of rows that are in one group."""
    order = np.argsort(groups, kind="stable")
    same = np.flatnonzero(np.diff(groups[order]) == 0)
    return order[same], order[same + 1]


class Dependencies:
    """Which of some columns follow from which. `numbers` is equal where a column's values are."""

    def __init__(self, columns: Mapping[Path, pa.Array], numbers: Mapping[Path, np.ndarray]) -> None:
        self.columns, self.numbers, self.paths = columns, numbers, list(columns)
        self.distinct = {at: int(own.max(initial=-1)) + 1 for at, own in numbers.items()}

    @cached_property
    def _table(self) -> np.ndarray:
        """Rows by columns, with -1 for a null."""
        parts = [np.where(valid_rows(self.columns[at]), self.numbers[at], -1).astype(np.int32) for at in self.paths]
        return np.stack(parts, axis=1)

    def followers(self, groups: np.ndarray, agreement: float = _NEARLY_ALWAYS) -> list[Path]:
        """Give the columns that agree within groups, and far more often than by chance."""
        first, second = neighbours(groups)
        # The largest group may be of nulls or zeros, which agree in much.
        chosen = np.flatnonzero(groups[first] != np.bincount(groups, minlength=1).argmax())
        if len(chosen) < _FEWEST_PAIRS:
            return []
        chosen = np.random.default_rng(0).permutation(chosen)[:_PAIRS_JUDGED]
        first, second = first[chosen], second[chosen]
        # A few pairs rule out nearly every column.
        likely = np.flatnonzero(np.mean(self._table[first[:16]] == self._table[second[:16]], axis=0) > 0.6)
        left, right = self._table[np.ix_(first, likely)], self._table[np.ix_(second, likely)]
        is_alike, others = np.mean(left == right, axis=0) >= agreement, np.roll(right, 1, axis=0)
        strays, by_chance = (np.sum((left != rows) & (left >= 0) & (rows >= 0), axis=0) for rows in (right, others))
        return [self.paths[k] for k in likely[is_alike & (by_chance >= 10 + 5 * strays)]]

    def keys(self, candidates: list[Path]) -> Iterator[Path]:
        """Give the candidates that act as keys."""
        things = {at for at in self.paths if _is_impersonal(at[-1])}
        for at in candidates:
            if self.distinct[at] < MIN_RECORDS or at in things or names_a_thing(at[-1]):
                continue
            if not (followers := self._attributes(at)) or self._are_all(at, _MOMENT):
                continue
            # A product's price only tells products apart.
            if any(self.distinct[thing] >= _NEARLY_ALWAYS * self.distinct[at] for thing in things & {*followers}):
                followers = []
            if self.is_person(at) or self._acts_as_key(at, [other for other in followers if other not in things]):
                yield at

    def _attributes(self, at: Path, agreement: float = _NEARLY_ALWAYS) -> list[Path]:
        """Give the most telling of the columns that follow from one, without its own rescalings and bands."""
        followers = [other for other in self.followers(self.numbers[at], agreement) if other != at]
        if not (followers and can_be_key(self.columns[at])):
            return []
        followers.sort(key=lambda other: (not _is_trait(other[-1]), -self.distinct[other]))
        return [other for other in followers[:_MOST_FOLLOWERS] if self._turns(at, other) is not None]

    def is_person(self, at: Path) -> bool:
        """What has one sex, age or salary is a person, unless it may be a grade or a given name."""
        if _is_trait(at[-1]) or names_a_thing(at[-1], words.GATHERINGS):
            return False
        if not (followers := self._attributes(at, _ALWAYS)):
            return False
        is_code, traits = self._is_code(at), sum(_is_trait(other[-1]) for other in followers)
        if is_code and name_words(at[-1])[-1] in words.PEOPLE - words.AMBIGUOUS_PEOPLE | {"subject"}:
            return True
        return self.distinct[at] >= 10 and (traits >= 1 if is_code else traits >= 2 and self._are_all(at, ".+ .+"))

    def _acts_as_key(self, at: Path, followers: list[Path]) -> bool:
        """A category has few values or many rows for each, and a label or a coarser category follows from it."""
        count, rows = self.distinct[at], len(self.numbers[at])
        varied = [other for other in followers if 2 * self.distinct[other] >= count]
        large = np.sort(np.bincount(self.numbers[at]))[-2]  # the largest may be of nulls
        is_fine = count >= 50 and rows <= 40 * count and large <= rows / 20
        if is_fine and varied:
            return True
        if count < 20 or len(followers) < 2 or names_a_thing(at[-1], words.GATHERINGS) or not self._is_code(at):
            return False
        if is_fine:
            followers = [other for other in self._attributes(at, _ALWAYS) if other in followers]
            return sum((self._turns(at, other) or 0) >= 10 for other in followers) >= 2
        is_named = len(parts := name_words(at[-1])) > 1 and parts[-1] in words.KEY_ENDINGS
        is_even = large <= 2 * rows / count  # as a study's subjects are, and regions are not
        return is_even and not is_named and any(is_quantity(self.columns[other].type) for other in varied)

    def _are_all(self, at: Path, pattern: str) -> bool:
        values = self.columns[at]
        return is_string(values.type) and (pc.mean(matches(values.unique()[:100], pattern)).as_py() or 0) >= 0.8

    def _is_code(self, at: Path) -> bool:
        return not is_string(self.columns[at].type) or self._are_all(at, r"\S*\d\S*")

    def _turns(self, at: Path, other: Path) -> int | None:
        """Count the changes of `other` as `at` rises, beyond those that bands need. Give None for a rescaling."""
        key, values = self.columns[at], self.columns[other]
        rows = np.flatnonzero(valid_rows(key) & valid_rows(values))
        rows = rows[np.unique(self.numbers[at][rows], return_index=True)[1]]
        rows = rows[pc.sort_indices(key.take(rows)).to_numpy()]
        if is_quantity(key.type) and is_quantity(values.type):
            steps = np.diff(raw(values.take(rows)).astype(np.float64))
            if min(np.sum(steps < 0), np.sum(steps > 0)) <= 0.1 * np.count_nonzero(steps):
                return None
        numbers = self.numbers[other][rows]
        return int(np.count_nonzero(np.diff(numbers))) - len(np.unique(numbers)) + 1

    def completion(self, at: Path) -> Path | None:
        """Give the column within which a key with few values is numbered, such as the site of a patient's number."""
        own, known = self.numbers[at], {at, *self.followers(self.numbers[at])}
        wholes = [other for other in self.paths if 2 <= self.distinct[other] <= len(own) / 4 and other not in known]
        for whole in sorted(wholes, key=self.distinct.__getitem__)[:_MOST_WHOLES]:
            gained = {*self.followers(self.numbers[whole] * self.distinct[at] + own)} - known - {whole}
            if gained and gained - {*self.followers(self.numbers[whole])}:
                return whole
        return None


def _is_trait(name: str) -> bool:
    parts = set(name_words(name))
    return bool(parts & words.TRAITS) and not parts & words.SUMMARIES


def _is_impersonal(name: str) -> bool:
    """Say whether a field is named after a thing, other than one that each person may have their own of."""
    return not set(name_words(name)) & words.PEOPLE and names_a_thing(name, words.IMPERSONAL)
