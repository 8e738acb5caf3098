"""Arrays from nested values, as JSON and Python hold them. An object is a struct, or a map if its keys are data."""

import itertools
import json
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import offsets_of
from nestcodec.common.read_options import OTHER_KEYS
from nestcodec.errors import NestcodecError
from nestcodec.files.data_keys import Objects, data_keys
from nestcodec.files.kinds import kind_of, plain_containers, types_of


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


class Builder:
    """Builds each field's array from the Python values that it takes across all records.

    `scalars(values, path)` converts the values at a path that holds single values, or NumPy vectors of one type. The
    objects at the paths in `maps` and `structs` are read as such, whatever their keys.
    """

    def __init__(
        self, scalars: Callable[[list[Any], str], pa.Array], maps: Collection[str] = (), structs: Collection[str] = ()
    ) -> None:
        self.scalars, self.maps, self.structs = scalars, maps, structs
        self.object_paths = ["."]

    def columns(self, records: Objects) -> dict[Any, pa.Array]:
        owners = np.arange(len(records))
        return self._fields(records, "", owners, set() if "." in self.structs else data_keys(records, owners))

    def column(self, values: list[Any], name: str) -> pa.Array:
        return self._array(values, name, np.arange(len(values)))

    def _array(self, values: list[Any], path: str, owners: np.ndarray) -> pa.Array:
        if _are_alike_vectors(values):  # which convert much faster whole
            return self.scalars(values, path)
        values = plain_containers(values)
        types = types_of(values)
        if not types & {dict, list}:
            return self.scalars(values, path)
        if types == {dict}:
            return self._objects(values, path, owners)
        if types == {list} and path in self.maps and _are_pairs(values):  # as `to_pylist` and `to_pandas` give a map
            return self._objects([None if pairs is None else dict(pairs) for pairs in values], path, owners)
        if types == {list}:
            offsets, items, owners = _flattened([value or () for value in values], owners)
            return pa.ListArray.from_arrays(offsets, self._array(items, path, owners), mask=_absent(values))
        # Many programs write [], {}, "" or NaN for "nothing here", whatever the field's type.
        cleared = [None if _is_nothing(value) else value for value in values]
        if cleared.count(None) > values.count(None):
            return self._array(cleared, path, owners)
        found = {kind_of(type(value)): value for value in values[::-1] if value is not None}
        examples = " and ".join(f"{kind} ({json.dumps(value, default=str)[:40]})" for kind, value in found.items())
        raise NestcodecError(f"Field {path!r} holds both {examples}. Give it the same shape in every record.")

    def _objects(self, values: list[Any], path: str, owners: np.ndarray) -> pa.Array:
        objects = [value or {} for value in values]
        self.object_paths.append(path)
        as_data = set() if path in self.structs else data_keys(objects, owners)
        if path in self.maps or not any(objects) or (as_data and _is_one_map(objects, as_data)):
            return self._map(objects, path, owners, _absent(values))
        fields = self._fields(objects, f"{path}.", owners, as_data)
        return pa.StructArray.from_arrays(list(fields.values()), list(map(str, fields)), mask=_absent(values))

    def _fields(self, objects: Objects, prefix: str, owners: np.ndarray, as_data: set[Any]) -> dict[Any, pa.Array]:
        names = (key for key in dict.fromkeys(itertools.chain.from_iterable(objects)) if key not in as_data)
        fields = {key: self._array([found.get(key) for found in objects], f"{prefix}{key}", owners) for key in names}
        if as_data:
            if OTHER_KEYS in fields:
                raise NestcodecError(f"The name {prefix + OTHER_KEYS!r} is kept for keys that are data. Rename it.")
            others = [{key: value for key, value in found.items() if key not in fields} for found in objects]
            fields[OTHER_KEYS] = self._map(others, prefix + OTHER_KEYS, owners)
        return fields

    def _map(self, objects: Objects, path: str, owners: np.ndarray, absent: pa.Array | None = None) -> pa.Array:
        offsets, keys, owners = _flattened(objects, owners)
        values = [value for found in objects for value in found.values()]
        if len(_value_kinds(values)) > 1:
            values = list(map(_as_text, plain_containers(values)))
        names = pa.array(keys) if len(set(map(type, keys))) == 1 else pa.array(map(str, keys), pa.string())
        return pa.MapArray.from_arrays(offsets, names, self._array(values, f"{path}.value", owners), mask=absent)


def _are_alike_vectors(values: list[Any]) -> bool:
    if types_of(values) != {np.ndarray}:
        return False
    forms = {(value.dtype, value.ndim) for value in values if value is not None}
    return len(forms) == 1 and all(dtype.kind in "biuf" and axes == 1 for dtype, axes in forms)


def _are_pairs(lists: list[Any]) -> bool:
    return all(isinstance(item, tuple) and len(item) == 2 for items in lists for item in items or ())


def _is_nothing(value: Any) -> bool:
    return (isinstance(value, list | dict | str) and not value) or (isinstance(value, float) and value != value)


def _absent(values: list[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _flattened(groups: Sequence[Any], owners: np.ndarray) -> tuple[pa.Array, list[Any], np.ndarray]:
    lengths = np.fromiter(map(len, groups), np.int64)
    return pa.array(offsets_of(lengths), pa.int32()), list(itertools.chain(*groups)), np.repeat(owners, lengths)


def _value_kinds(values: list[Any]) -> set[str]:
    floats = ("NaN", "Infinity", "-Infinity")  # as `write` spells them
    kept = [v for v in plain_containers(values) if not _is_nothing(v) and not (isinstance(v, str) and v in floats)]
    return set(map(kind_of, types_of(kept)))


def _is_one_map(objects: Objects, as_data: set[Any]) -> bool:
    """Say whether any other keys are few and hold the same kind of value, as a total does beside its parts."""
    names = set(itertools.chain.from_iterable(objects)) - as_data
    values = [value for found in objects for value in found.values()]
    return not names or (len(names) <= min(len(as_data), 3) and len(_value_kinds(values)) <= 1)
