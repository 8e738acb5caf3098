"""The model file: safetensors, whose header holds the fitted tree as JSON. Loading runs no code from it.

The JSON is a list of objects, each a class name and its fields; an object refers to earlier ones by number, and to
arrays by name. Arrow arrays, types and the schema are stored as Arrow IPC bytes.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy

from nestcodec import codecs, codecs_causal
from nestcodec.codecs.match import Match
from nestcodec.codecs.protocol import Params
from nestcodec.codecs.scale import Scale
from nestcodec.errors import NestcodecError
from nestcodec.evaluation.graph_check import Finding
from nestcodec.files import replacing
from nestcodec.files.atomic import PathLike
from nestcodec.history import History
from nestcodec.network import initial_params, is_fixed
from nestcodec.schemas import labelled, leaves, nested
from nestcodec.schemas.grid import Grid
from nestcodec.schemas.keys import KeyFormat

FORMAT_VERSION = 1
_CLASSES = {
    cls.__name__: cls
    for cls in (
        *(codecs.CategoricalCodec, codecs.NumericalCodec, codecs.ConstantCodec, codecs.OptionalCodec),
        *(codecs.EitherCodec, codecs.ListCodec, codecs.StructCodec),
        *(codecs_causal.CausalStructCodec, codecs_causal.CausalGraph),
        *(leaves.NumberAdapter, leaves.CategoryAdapter, leaves.ConstantAdapter, leaves.OwnCodecAdapter),
        *(labelled.TextAdapter, labelled.SpecialFloatAdapter),
        *(nested.OptionalAdapter, nested.ListAdapter, nested.StructAdapter),
        *(Scale, Match, Grid, KeyFormat, History, Finding),
    )
}


class Contents(NamedTuple):
    schema: pa.Schema
    adapter: nested.StructAdapter
    params: Params
    history: History
    findings: Sequence[Finding]


class _Writer:
    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.tensors: dict[str, np.ndarray] = {}
        self._numbers: dict[int, int] = {}

    def _tensor(self, array: np.ndarray) -> str:
        name = f"data/{len(self.tensors)}"
        self.tensors[name] = array
        return name

    def write(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        if isinstance(value, list):
            return list(map(self.write, value))
        if isinstance(value, tuple):
            return {"tuple": list(map(self.write, value))}
        if isinstance(value, Mapping):
            return {"mapping": [[self.write(key), self.write(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            return {"array": self._tensor(value)}
        if isinstance(value, pa.Schema):
            return {"schema": self._tensor(np.frombuffer(value.serialize(), np.uint8))}
        if isinstance(value, pa.DataType):
            return {"type": self.write(pa.schema([("", value)]))}
        if isinstance(value, pa.Array):  # copied by `take`, so that no bytes of other values come along
            batch = pa.record_batch([value.take(np.arange(len(value)))], [""])
            return {"column": [self.write(batch.schema), self._tensor(np.frombuffer(batch.serialize(), np.uint8))]}
        if id(value) not in self._numbers:
            self._add_object(value)
        return {"object": self._numbers[id(value)]}

    def _add_object(self, value: Any) -> None:
        name, own = type(value).__name__, _CLASSES.get(type(value).__name__) is not type(value)
        if own and not isinstance(value, codecs.Codec):
            raise NestcodecError(f"A codec's settings must be JSON values or NumPy arrays, not {value!r}.")
        names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else vars(value)
        fields = {name: self.write(getattr(value, name)) for name in names}
        self._numbers[id(value)] = len(self.objects)
        self.objects.append({"class": name, "own": own, "fields": fields})


class _Reader:
    def __init__(self, tensors: Mapping[str, np.ndarray], own_classes: Mapping[str, type]) -> None:
        self.tensors, self.own_classes = tensors, own_classes
        self.objects: list[Any] = []

    def add_object(self, entry: Mapping[str, Any]) -> None:
        name = entry["class"]
        if entry["own"] and name not in self.own_classes:
            raise NestcodecError(f"The model uses a codec of your own, {name}. Load it with codecs=[{name}].")
        cls = (self.own_classes if entry["own"] else _CLASSES)[name]
        self.objects.append(cls(**{key: self.read(item) for key, item in entry["fields"].items()}))

    def read(self, value: Any) -> Any:
        match value:
            case list():
                return list(map(self.read, value))
            case {"tuple": items}:
                return tuple(map(self.read, items))
            case {"mapping": items}:
                return {self.read(key): self.read(item) for key, item in items}
            case {"array": name}:
                return self.tensors[name]
            case {"schema": name}:
                return pa.ipc.read_schema(pa.py_buffer(self.tensors[name]))
            case {"type": schema}:
                return self.read(schema).field(0).type
            case {"column": [schema, name]}:
                batch = pa.ipc.read_record_batch(pa.py_buffer(self.tensors[name]), self.read(schema))
                batch.validate(full=True)
                return batch.column(0)
            case {"object": number}:
                return self.objects[number]
        return value


def _weight_name(path: tuple[Any, ...]) -> str:
    return "weights/" + jax.tree_util.keystr(path, simple=True, separator="/")


def named_weights(params: Params) -> dict[str, np.ndarray]:
    """Give what training learned. The fixed tables are made again from the tree."""
    return {
        _weight_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(params) if not is_fixed(path)
    }


def _checksum(description: str, tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def write_model(model: Contents, path: PathLike) -> None:
    writer = _Writer()
    parts = writer.write([model.schema, model.adapter, model.history, list(model.findings)])
    description = json.dumps({"objects": writer.objects, "model": parts})
    # safetensors silently corrupts arrays that are not contiguous.
    tensors = {
        name: np.array(array, order="C") for name, array in (writer.tensors | named_weights(model.params)).items()
    }
    header = {"nestcodec": str(FORMAT_VERSION), "description": description, "sha256": _checksum(description, tensors)}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, header))


def read_model(path: PathLike, codecs: Iterable[type]) -> Contents:
    name = repr(os.fspath(path))
    damaged = f"{name} is not a nestcodec model, or is cut short or damaged. Copy it again, or fit the model again."
    if not os.path.isfile(path):
        raise NestcodecError(f"There is no model file {name}. Check the path.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header, names = file.metadata() or {}, file.keys()
            version = int(header["nestcodec"])
            if version > FORMAT_VERSION:
                raise NestcodecError(
                    f"{name} has format version {version}, and this release reads {FORMAT_VERSION}. Upgrade nestcodec."
                )
            tensors = {key: file.get_tensor(key) for key in names}
        if _checksum(header["description"], tensors) != header["sha256"]:
            raise NestcodecError(damaged)
        description, reader = json.loads(header["description"]), _Reader(tensors, {cls.__name__: cls for cls in codecs})
        for entry in description["objects"]:
            reader.add_object(entry)
        schema, adapter, history, findings = reader.read(description["model"])
    except NestcodecError:
        raise
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise NestcodecError(damaged) from error

    def restore(place: tuple[Any, ...], start: Any) -> Any:
        saved = start if is_fixed(place) else tensors.get(_weight_name(place))
        if saved is None or (saved.shape, saved.dtype) != (start.shape, start.dtype):
            raise NestcodecError(
                f"{name} has no {_weight_name(place)} of shape {start.shape}. Has one of its codecs changed?"
            )
        return saved

    params = jax.tree.map_with_path(restore, initial_params(adapter.codec, 0))
    return Contents(schema, adapter, params, history, findings)
