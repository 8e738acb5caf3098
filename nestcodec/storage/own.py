"""A user's own codec, as its class name and its settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from nestcodec.codecs import Codec
from nestcodec.errors import NestcodecError
from nestcodec.storage.container import Json

Classes = Mapping[str, type]


def describe_setting(value: Any) -> Json:
    if value is None or isinstance(value, bool | int | float | str | np.generic | np.ndarray):
        return value
    if isinstance(value, list):
        return list(map(describe_setting, value))
    if isinstance(value, tuple):
        return {"tuple": list(map(describe_setting, value))}
    if isinstance(value, Mapping):
        return {"mapping": [[describe_setting(key), describe_setting(item)] for key, item in value.items()]}
    if not isinstance(value, Codec) or type(value).__module__.startswith("nestcodec."):
        raise NestcodecError(f"A codec's settings must be JSON values or NumPy arrays, not {value!r}.")
    names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else vars(value)
    settings = [[name, describe_setting(getattr(value, name))] for name in names]
    return {"class": type(value).__name__, "settings": settings}


def restore_setting(value: Json, classes: Classes) -> Any:
    match value:
        case list():
            return [restore_setting(item, classes) for item in value]
        case {"tuple": items}:
            return tuple(restore_setting(items, classes))
        case {"mapping": items}:
            return dict(restore_setting(items, classes))
        case {"class": name, "settings": settings}:
            return own_class(name, classes)(**dict(restore_setting(settings, classes)))
    return value


def own_class(name: str, classes: Classes) -> type:
    if name not in classes:
        raise NestcodecError(f"The model uses a codec of your own, {name}. Load it with codecs=[{name}].")
    return classes[name]
