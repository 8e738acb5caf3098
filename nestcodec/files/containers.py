"""Arrays from Python's containers, of which there are more than JSON's dicts and lists."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import is_list
from nestcodec.common.read_options import OTHER_KEYS
from nestcodec.errors import NestcodecError
from nestcodec.files.objects import Builder, Objects
from nestcodec.files.scalars import from_scalars


class PythonBuilder(Builder):
    """Where the schema `like` has a map or a struct, dicts become one, since a few records may not show which."""

    def __init__(self, like: pa.Schema | None, nan_is_null: bool = False) -> None:
        self.nan_is_null, self.known = nan_is_null, dict(_objects_in(pa.struct(like), "")) if like else {}
        maps = {path for path, kind in self.known.items() if pa.types.is_map(kind)}
        structs = {path or "." for path in self.known.keys() - maps}
        super().__init__(partial(from_scalars, nan_is_null=nan_is_null), maps, structs)

    def _array(self, values: list[Any], path: str, owners: np.ndarray) -> pa.Array:
        kinds = set(map(type, values)) - {type(None)}
        if kinds == {np.ndarray} and _are_alike_vectors(values):
            return pa.array(values, from_pandas=self.nan_is_null)
        if kinds == {list} and path in self.maps and set(map(type, chain(*filter(None, values)))) <= {tuple}:
            values = [None if pairs is None else dict(pairs) for pairs in values]  # as `to_pylist` gives a map
        return super()._array(_plain(values, kinds), path, owners)

    def _fields(self, objects: Objects, prefix: str, owners: np.ndarray, data_keys: set[Any]) -> dict[Any, pa.Array]:
        names = getattr(self.known.get(prefix.removesuffix(".")), "names", ())
        if OTHER_KEYS in names and OTHER_KEYS not in (keys := set(chain.from_iterable(objects))):
            data_keys = {OTHER_KEYS, *keys.difference(names)}
        return super()._fields(objects, prefix, owners, data_keys)

    def _map(self, objects: Objects, path: str, owners: np.ndarray, absent: pa.Array | None = None) -> pa.Array:
        """Bring values of one kind, such as dates and datetimes, to one type. Otherwise they would become text."""
        values = [value for found in objects for value in found.values()]
        if len(kinds := set(map(type, values)) - {type(None)}) > 1:
            values = _plain(values, kinds)
            if not any(isinstance(value, dict | list) for value in values):
                with suppress(NestcodecError):
                    values = self.scalars(values, path).to_pylist()
            alike = iter(values)
            objects = [dict(zip(found, alike, strict=False)) for found in objects]
        return super()._map(objects, path, owners, absent)


def _objects_in(kind: pa.DataType, path: str) -> Iterator[tuple[str, pa.DataType]]:
    if pa.types.is_map(kind):
        yield path, kind
        yield from _objects_in(kind.item_type, f"{path}.value")
    elif pa.types.is_struct(kind):
        yield path, kind
        for field in kind:
            yield from _objects_in(field.type, f"{path}.{field.name}" if path else field.name)
    elif is_list(kind):
        yield from _objects_in(kind.value_type, path)


def _are_alike_vectors(values: list[Any]) -> bool:
    forms = {(value.dtype, value.ndim) for value in values if value is not None}
    return len(forms) == 1 and all(dtype.kind in "biuf" and axes == 1 for dtype, axes in forms)


def _plain(values: list[Any], kinds: set[type]) -> list[Any]:
    """Put a dict, a list or None in the place of whatever stands for one."""
    forms = {kind: form for kind in kinds if (form := _plain_form(kind))}
    return [forms[type(value)](value) if type(value) in forms else value for value in values] if forms else values


def _plain_form(kind: type) -> Callable[[Any], Any] | None:
    if (pd := sys.modules.get("pandas")) and kind in (type(pd.NA), type(pd.NaT)):
        return lambda _: None
    if issubclass(kind, np.ndarray):
        return lambda array: list(array) if array.ndim else array[()]
    if issubclass(kind, tuple | set | frozenset):
        return list
    return dict if issubclass(kind, Mapping) and not issubclass(kind, dict) else None
