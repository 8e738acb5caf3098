"""Finds whose rows are whose, so that the five-record rule counts people even where one has many rows."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_string, matches, valid_rows
from nestcodec.common.names import Path
from nestcodec.privacy.identifiers import is_contact, is_placeholder, key_kind, personal_kind
from nestcodec.schemas.statistics.interface import Declared
from nestcodec.schemas.statistics.unnamed_keys import Dependencies, neighbours

_ROWS_JUDGED = 20_000
_FEWEST_PEOPLE = 10  # counted by fewer, no field could be learned at all; likewise for keys that need not be people
_FEWEST_GROUPS = 30
_MOST_KEYS = 8  # the finest ones, of which each field is asked whether it follows
_ALIKE = 1.25  # the ratio of their numbers of values, up to which two keys are taken to count the same people
_WHOLE_NAME = ".* .*|[一-鿿가-힣]{2,4}"  # Chinese and Korean ones have no space
_STRAYS = 0.2  # the part of the disagreement by chance that dirty data may keep


class Key(NamedTuple):
    path: Path
    is_person: bool
    groups: np.ndarray  # for each row, a number that it shares with the rows that have its key
    distinct: int

    @property
    def repeats(self) -> bool:
        return self.distinct < len(self.groups)


class Survey(NamedTuple):
    """What the fields of one level, the records or the items of a list, say of people."""

    identifiers: Mapping[Path, str]  # "key", or a kind of personal identifier
    keys: list[Key]

    @property
    def people(self) -> Key | None:
        """The key by which to count, or None if each row is a person.

        A customer may have several addresses, so a coarser key is taken; a doctor has many patients, so not that one.
        """
        if people := [key for key in self.keys if key.is_person and key.distinct >= _FEWEST_PEOPLE]:
            finest = max(key.distinct for key in people)
            candidates = [key for key in people if 5 * key.distinct > finest]
        else:
            candidates = [key for key in self.keys if key.distinct >= _FEWEST_GROUPS]
        # Of keys that are nearly one, the coarsest is often a salary or a name that two people share.
        fewest = min((key.distinct for key in candidates), default=0)
        alike = [key for key in candidates if key.distinct <= _ALIKE * fewest]
        key = min(alike, key=lambda key: self.identifiers.get(key.path) != "key", default=None)
        return key if key is not None and key.repeats else None

    @property
    def repeated(self) -> list[np.ndarray]:
        keys = sorted((key for key in self.keys if key.repeats), key=lambda key: (not key.is_person, -key.distinct))
        return [key.groups for key in keys[:_MOST_KEYS]]


def _leaves(values: pa.Array, path: Path) -> Iterator[tuple[Path, pa.Array]]:
    if pa.types.is_struct(values.type):
        for name, column in zip(values.type.names, values.flatten(), strict=True):
            yield from _leaves(column, (*path, name))
    elif not (pa.types.is_nested(values.type) or pa.types.is_null(values.type)):
        yield path, values


def value_numbers(values: pa.Array) -> np.ndarray:
    """Number the distinct values. A null is one of them."""
    if pa.types.is_float16(values.type):  # Arrow hashes only the wider types
        values = values.cast(pa.float32())
    elif pa.types.is_decimal(values.type) and values.type.bit_width < 128:
        values = values.cast(pa.decimal128(values.type.precision, values.type.scale))
    return values.dictionary_encode(null_encoding="encode").indices.to_numpy().astype(np.int64)


def group_numbers(*columns: pa.Array) -> np.ndarray:
    """Number the rows so that those with one key share a number. A row that gives no key is a group of its own."""
    groups, unknown = np.zeros(len(columns[0]), np.int64), np.ones(len(columns[0]), bool)
    for column in columns:
        groups = np.unique(groups * len(column) + value_numbers(column), return_inverse=True)[1]
        is_null = column.is_null(nan_is_null=True).to_numpy(False)
        unknown &= is_null | (is_string(column.type) and is_placeholder(column).to_numpy(False))
    return np.unique(np.where(unknown, -1 - np.arange(len(groups)), groups), return_inverse=True)[1]


def _key(path: Path, is_person: bool, *columns: pa.Array) -> Key:
    groups = group_numbers(*columns)
    return Key(path, is_person, groups, groups.max(initial=-1) + 1)


def survey(rows: pa.Array, path: Path, declared: Declared, in_list: bool = False) -> Survey:
    """Judge the fields outside any further list. In a list, a key that is not a person's is a plain category."""
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), _ROWS_JUDGED), replace=False)
    leaves, samples = dict(_leaves(rows, path)), dict(_leaves(rows.take(chosen), path))
    identifiers: dict[Path, str] = {}
    plain: dict[Path, pa.Array] = {}
    keys, names = [], []
    for at, sample in samples.items():
        if at in declared.numbers and pa.types.is_integer(sample.type):
            continue
        personal, kind = personal_kind(at[-1], sample), "person" if at == declared.subject else key_kind(at[-1], sample)
        is_free = not (in_list or declared.is_public(at) or at in declared.categories or declared.in_graph(at))
        if personal == "name":
            names.append(at)
        elif personal == "e-mail":  # many people may share a "none given"
            keys.append(_key(at, True, pc.if_else(is_contact(leaves[at]), leaves[at], None)))
        elif personal or kind == "person" or (is_free and (kind or at in declared.keys)):
            keys.append(_key(at, bool(personal) or kind == "person", leaves[at]))
        else:
            plain |= {at: sample} if is_free else {}
            continue
        identifiers[at] = personal or "key"
    for struct in dict.fromkeys(at[:-1] for at in names):
        parts = [at for at in names if at[:-1] == struct]
        is_whole = len(parts) > 1 or (pc.mean(matches(samples[parts[0]], _WHOLE_NAME)).as_py() or 0) > 0.5
        if is_whole:  # many people share a given name
            keys.append(_key(parts[0], True, *(leaves[at] for at in parts)))
        else:
            plain[parts[0]] = samples[parts[0]]
    found = Dependencies(samples, {at: value_numbers(sample) for at, sample in samples.items()})
    keys = _with_people([*keys, *(_key(at, False, leaves[at]) for at in found.keys(list(plain)))], found)
    for at in [key.path for key in keys if key.is_person and key.distinct < _FEWEST_GROUPS][:_MOST_KEYS]:
        if identifiers.get(at) == "key" and (whole := found.completion(at)) is not None:
            keys.append(_key(at, True, leaves[whole], leaves[at]))
    return Survey({at: kind for at, kind in identifiers.items() if not declared.is_public(at)}, keys)


def _with_people(keys: list[Key], found: Dependencies) -> list[Key]:
    """If no name says which keys are people's, take the coarsest with a person's traits. An order has those too."""
    if any(key.is_person for key in keys):
        return keys
    fewest = min((key.distinct for key in keys if found.is_person(key.path)), default=0)
    return [key._replace(is_person=fewest <= key.distinct <= _ALIKE * fewest) for key in keys]


def followed_key(values: pa.Array, keys: tuple[np.ndarray, ...]) -> np.ndarray | None:
    """Give the coarsest of the `keys` from which the values follow, if there is one."""
    found = []
    for groups in keys if not (pa.types.is_nested(values.type) or pa.types.is_null(values.type)) else ():
        rows = np.flatnonzero((groups % (len(groups) // _ROWS_JUDGED + 1) == 0) & valid_rows(values))
        codes, (first, second) = value_numbers(values.take(rows)), neighbours(groups[rows])
        by_chance = len(first) * (1 - np.sum((np.bincount(codes) / max(len(codes), 1)) ** 2))
        if by_chance >= 4 and np.sum(codes[first] != codes[second]) <= _STRAYS * by_chance:
            found.append(groups)
    return min(found, key=lambda groups: np.count_nonzero(np.bincount(groups)), default=None)
