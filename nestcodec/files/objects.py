"""Arrays from nested Python values, as JSON and lists of dicts hold them.

An object is a struct if its keys are the names of fields, and a map if they are data. Names are stored in models and
printed, whereas the keys of a map get the protection that all values get.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import offsets_of
from nestcodec.common.read_options import OTHER_KEYS
from nestcodec.errors import NestcodecError

Objects = Sequence[Mapping[Any, Any]]

_FEWEST_HOLDERS, _MOST_FIELDS = 5, 2_000
_IDENTIFIER = re.compile(
    r".*[^\s@]@[^\s@]+\.\w+.*"  # e-mail address
    r"|(.*[\W_])?(?=[a-f-]*\d)[\da-f]{8}-?[\da-f]{4}-?[\da-f]{4}.*"  # UUID or hash
    r"|\d+(\.\d+){3}(:\d+)?|\+\d[\d ()-]{6,}",  # IP address, telephone number
    re.IGNORECASE,
)
_NUMBER_OR_DATE = re.compile(r"[-+(]?\d[-+\d.,:/ ()TWQZ]*")
_CODE = re.compile(r"(?!(sha|md|iso|rfc|crc|utf|x|p)[-_]?\d+$)(.*\d{3}.*|(.*\d+[a-z]+){2}\d.*)|.*/.*/.*", re.IGNORECASE)
_COMPOUND = re.compile(r"_*[a-z]+([_.-][a-z\d]+|[A-Z][a-z\d]*)+")  # retry_after, userAgent
_KINDS = {dict: "an object", list: "a list", str: "a text", bool: "a boolean", int: "a number", float: "a number"}


def keyed_by_data(objects: Objects) -> bool:
    """Say whether the objects found at one path have keys that are values, not the names of fields.

    >>> keyed_by_data([{"ann@mail.example": 1}]), keyed_by_data([{"id": 1}, {"id": 2, "note": "late"}])
    (True, False)
    """
    return bool(_data_keys(objects, np.arange(len(objects))))


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), f"a {type(value).__name__}")


def _data_keys(objects: Objects, owners: np.ndarray) -> set[Any]:
    """Give the keys that are values, by their spelling or by their spread. `owners` numbers each object's record."""
    counts = holders = Counter(itertools.chain.from_iterable(objects))
    filled = sum(map(bool, objects))
    if len(counts) > _MOST_FIELDS and counts.total() < filled * len(counts) / 2:
        return {key for key in counts if 2 * counts[key] <= filled}
    loose = {key for key in counts if 2 * counts[key] <= filled or filled == 1 <= len(objects) // _FEWEST_HOLDERS}
    if loose and np.any(owners[1:] == owners[:-1]):
        held = {(owner, key) for owner, found in zip(owners.tolist(), objects, strict=True) for key in found}
        holders = Counter(key for _, key in held)
    rare = {key for key in loose if holders[key] < _FEWEST_HOLDERS}
    spelled = _spelled_like_data({key: str(key) for key in counts}, loose, rare)
    return spelled | (_spread_like_data(objects, counts, loose, rare) if len(loose) > 1 else set())


def _spelled_like_data(texts: dict[Any, str], loose: set[Any], rare: set[Any]) -> set[Any]:
    found = {key for key, text in texts.items() if _IDENTIFIER.fullmatch(text)}
    numbers = {key for key, text in texts.items() if _NUMBER_OR_DATE.fullmatch(text)}
    # Years or percentiles that every object has serve as names.
    if len(numbers) == len(texts) and (loose or max(map(len, texts.values()), default=0) > 4):
        return numbers
    codes = numbers | {key for key in loose if _CODE.fullmatch(texts[key])}
    if codes & rare:
        found |= codes & loose
    # A name among fields that are spelled otherwise. One capital may be a slip, but not two, nor a full name.
    capitalised = {key for key, text in texts.items() if text[:1].isupper() and not re.search(r"[a-z][-_A-Z]", text)}
    if capitalised <= loose and len(loose) < len(texts) and len(capitalised & rare) > 1:
        found |= capitalised
    full_names = {key for key, text in texts.items() if " " in text and text.istitle()}
    if full_names & rare and all(key in loose for key, text in texts.items() if " " in text):
        found |= full_names
    stems = {key: re.sub(r"\d+", "0", texts[key]) for key in loose}  # u1, u2, u7
    numbered = Counter(stems[key] for key in rare)
    return found | {key for key, stem in stems.items() if numbered[stem] > 2}


def _spread_like_data(objects: Objects, counts: Counter[Any], loose: set[Any], rare: set[Any]) -> set[Any]:
    """Values keep bringing new keys, all for one kind of thing. Optional fields are few, and each is its own thing."""
    kinds: dict[Any, str] = {}
    first_holder: dict[Any, int] = {}
    for position, found in enumerate(objects):
        for key in found.keys() - kinds.keys():
            first_holder.setdefault(key, position)
            if found[key] is not None:
                kinds[key] = _kind(found[key])
    usual = Counter(kinds.get(key) for key in rare or loose).most_common(1)[0][0]
    alike = {key for key in counts if kinds.get(key, usual) == usual}
    sources = len({first_holder[key] for key in rare})  # a record with many odd fields counts once
    filled, fixed = sum(map(bool, objects)), len(counts) - len(loose)
    share_with_rare = sum(not rare.isdisjoint(found) for found in objects) / filled
    mostly_compounds = 2 * sum(bool(_COMPOUND.fullmatch(str(key))) for key in rare or loose) >= len(rare or loose)
    if len(alike) == len(counts) and not mostly_compounds:
        if not fixed and sources >= 2 and len(objects) >= _FEWEST_HOLDERS:
            return loose
        if len(loose) >= 20 * max(fixed / 3, 1) and (filled == 1 or counts.total() < filled * len(counts) / 3):
            return loose
    common = len(counts) - len(rare)
    if len(rare & alike) >= 0.9 * len(rare) and not mostly_compounds:
        is_open = sources >= 12 or (sources > max(common, 2) and share_with_rare >= 0.05)
    else:
        is_open = len(rare) > common and (
            sources >= 50 or (sources >= (12 if fixed else 5) and share_with_rare >= 0.25)
        )
    if not is_open:
        return set()
    return rare | (loose & alike) if share_with_rare >= 0.05 else rare


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


class Builder:
    """Builds each field's array from the Python values that it takes across all records.

    `scalars(values, path)` converts the values at a path that holds neither dicts nor lists. The objects at the paths
    in `maps` and `structs` are read as such, whatever their keys.
    """

    def __init__(
        self, scalars: Callable[[list[Any], str], pa.Array], maps: Collection[str] = (), structs: Collection[str] = ()
    ) -> None:
        self.scalars, self.maps, self.structs = scalars, maps, structs
        self.object_paths = ["."]

    def columns(self, records: Objects) -> dict[Any, pa.Array]:
        owners = np.arange(len(records))
        return self._fields(records, "", owners, set() if "." in self.structs else _data_keys(records, owners))

    def column(self, values: list[Any], name: str) -> pa.Array:
        return self._array(values, name, np.arange(len(values)))

    def _array(self, values: list[Any], path: str, owners: np.ndarray) -> pa.Array:
        kinds = set(map(type, values)) - {type(None)}
        if not any(issubclass(kind, dict | list) for kind in kinds):
            return self.scalars(values, path)
        if all(issubclass(kind, dict) for kind in kinds):
            return self._objects(values, path, owners)
        if all(issubclass(kind, list | tuple) for kind in kinds):
            offsets, items, owners = _flattened([value or () for value in values], owners)
            return pa.ListArray.from_arrays(offsets, self._array(items, path, owners), mask=_absent(values))
        # Many programs write [], {}, "" or NaN for "nothing here", whatever the field's type.
        cleared = [None if _is_nothing(value) else value for value in values]
        if cleared.count(None) > values.count(None):
            return self._array(cleared, path, owners)
        found = {_kind(value): json.dumps(value, default=str)[:40] for value in values[::-1] if value is not None}
        examples = " and ".join(f"{kind} ({example})" for kind, example in found.items())
        raise NestcodecError(f"Field {path!r} holds both {examples}. Give it the same shape in every record.")

    def _objects(self, values: list[Any], path: str, owners: np.ndarray) -> pa.Array:
        objects = [value or {} for value in values]
        self.object_paths.append(path)
        data_keys = set() if path in self.structs else _data_keys(objects, owners)
        if path in self.maps or not any(objects) or (data_keys and _is_one_map(objects, data_keys)):
            return self._map(objects, path, owners, _absent(values))
        fields = self._fields(objects, f"{path}.", owners, data_keys)
        return pa.StructArray.from_arrays(list(fields.values()), list(map(str, fields)), mask=_absent(values))

    def _fields(self, objects: Objects, prefix: str, owners: np.ndarray, data_keys: set[Any]) -> dict[Any, pa.Array]:
        names = (key for key in dict.fromkeys(itertools.chain.from_iterable(objects)) if key not in data_keys)
        fields = {key: self._array([found.get(key) for found in objects], f"{prefix}{key}", owners) for key in names}
        if data_keys:
            if OTHER_KEYS in fields:
                raise NestcodecError(f"The name {prefix + OTHER_KEYS!r} is kept for keys that are data. Rename it.")
            others = [{key: value for key, value in found.items() if key not in fields} for found in objects]
            fields[OTHER_KEYS] = self._map(others, prefix + OTHER_KEYS, owners)
        return fields

    def _map(self, objects: Objects, path: str, owners: np.ndarray, absent: pa.Array | None = None) -> pa.Array:
        offsets, keys, owners = _flattened(objects, owners)
        values = [value for found in objects for value in found.values()]
        if len(_value_kinds(values)) > 1:
            values = list(map(_as_text, values))
        names = pa.array(keys) if len(set(map(type, keys))) == 1 else pa.array(map(str, keys), pa.string())
        return pa.MapArray.from_arrays(offsets, names, self._array(values, f"{path}.value", owners), mask=absent)


def _is_nothing(value: Any) -> bool:
    return (isinstance(value, list | dict | str) and not value) or (isinstance(value, float) and value != value)


def _absent(values: list[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _flattened(groups: Sequence[Any], owners: np.ndarray) -> tuple[pa.Array, list[Any], np.ndarray]:
    lengths = np.fromiter(map(len, groups), np.int64)
    return pa.array(offsets_of(lengths), pa.int32()), list(itertools.chain(*groups)), np.repeat(owners, lengths)


def _value_kinds(values: Any) -> set[str]:
    floats = ("NaN", "Infinity", "-Infinity")  # as `write` spells them
    kept = (v for v in values if v is not None and not _is_nothing(v) and not (isinstance(v, str) and v in floats))
    return set(map(_kind, kept))


def _is_one_map(objects: Objects, data_keys: set[Any]) -> bool:
    """Say whether any other keys are few and hold the same kind of value, as a total does beside its parts."""
    names = set(itertools.chain.from_iterable(objects)) - data_keys
    values = (value for found in objects for value in found.values())
    return not names or (len(names) <= min(len(data_keys), 3) and len(_value_kinds(values)) <= 1)
