"""A user's own codec in a model file: its class name and its settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.codecs import Codec
from nestcodec.errors import NestcodecError

Json = Any  # JSON values, among which NumPy arrays, Arrow arrays and Arrow schemas may stand
Classes = Mapping[str, type]


def describe_codec(codec: Any) -> Json:
    """A child is saved as a mechanism of its own, so here it is only named."""
    names = [field.name for field in dataclasses.fields(codec)] if dataclasses.is_dataclass(codec) else vars(codec)
    children = codec.children
    settings = [
        [name, {"child": name} if name in children else describe_setting(getattr(codec, name))] for name in names
    ]
    return {"class": type(codec).__name__, "settings": settings}


def describe_setting(value: Any) -> Json:
    if value is None or isinstance(value, bool | int | float | str | np.generic | np.ndarray | pa.Array):
        return value
    if isinstance(value, list):
        return list(map(describe_setting, value))
    if isinstance(value, tuple):
        return {"tuple": list(map(describe_setting, value))}
    if isinstance(value, Mapping):
        return {"mapping": [[describe_setting(key), describe_setting(item)] for key, item in value.items()]}
    if not isinstance(value, Codec) or type(value).__module__.startswith("nestcodec.") or value.children:
        raise NestcodecError(f"A codec's settings must be JSON values, or NumPy or Arrow arrays, not {value!r}.")
    return describe_codec(value)


def restore_setting(value: Json, classes: Classes, children: Mapping[str, Codec]) -> Any:
    match value:
        case list():
            return [restore_setting(item, classes, children) for item in value]
        case {"tuple": items}:
            return tuple(restore_setting(items, classes, children))
        case {"mapping": items}:
            return dict(restore_setting(items, classes, children))
        case {"child": name}:
            return children[name]
        case {"class": name, "settings": settings}:
            return own_class(name, classes)(**dict(restore_setting(settings, classes, children)))
    return value


def own_class(name: str, classes: Classes) -> type:
    if name not in classes:
        raise NestcodecError(f"The model uses a codec of your own, {name}. Load it with codecs=[{name}].")
    return classes[name]
