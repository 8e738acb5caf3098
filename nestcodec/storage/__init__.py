"""The model file, which docs/model-file.md specifies. Loading runs no code from it."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
import safetensors

from nestcodec.codecs.protocol import Params
from nestcodec.common.history import History
from nestcodec.constraints import derived, made_up  # noqa: F401 (they register their kinds)
from nestcodec.errors import NestcodecError
from nestcodec.evaluation.graph_check import Finding
from nestcodec.files import replacing
from nestcodec.files.atomic import PathLike
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.base import Place
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.types import record_type
from nestcodec.storage import container, format1, weights
from nestcodec.subjects.panel import Panel

FORMAT_VERSION = 2


class Contents(NamedTuple):
    schema: pa.Schema
    binding: Binding
    params: Params
    history: History
    findings: Sequence[Finding]
    panel: Panel | None


def write_model(model: Contents, path: PathLike) -> None:
    description = {
        "schema": model.schema,
        "record": model.binding.describe(),
        "history": dataclasses.asdict(model.history),
        "findings": list(map(dataclasses.asdict, model.findings)),
        "panel": model.panel and dataclasses.asdict(model.panel),
    }
    document = container.Document(description, weights.export(model.binding.codec, model.params))
    with replacing(path) as temporary:
        temporary.write_bytes(container.pack(document, FORMAT_VERSION))


def _panel(node: Json) -> Panel | None:
    return node and Panel(node["subject"], tuple(node["order_by"]), tuple(node["constants"]), node["rows"])


def read_model(path: PathLike, codecs: Iterable[type]) -> Contents:
    name, classes = repr(os.fspath(path)), {cls.__name__: cls for cls in codecs}
    if not os.path.isfile(path := os.path.expanduser(path)):
        raise NestcodecError(f"There is no model file {name}. Check the path.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header, names = file.metadata() or {}, file.keys()
            if (version := int(header[container.VERSION_KEY])) > FORMAT_VERSION:
                raise NestcodecError(
                    f"{name} has format version {version}, and this release reads {FORMAT_VERSION}. Upgrade nestcodec."
                )
            tensors = {key: file.get_tensor(key) for key in names}
        description, saved = format1.migrate(header, tensors, classes) if version == 1 else container.unpack(tensors)
        schema, panel = description["schema"], _panel(description["panel"])
        nested = schema if panel is None else panel.nested_schema(schema)
        root = Place((), record_type(nested), classes).restore(description["record"])
        history, findings = History(**description["history"]), [Finding(**found) for found in description["findings"]]
        return Contents(schema, root, weights.assemble(root.codec, saved), history, findings, panel)
    except NestcodecError:
        raise
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise NestcodecError(
            f"{name} is not a nestcodec model, or is cut short or damaged. Copy it again, or fit the model again."
        ) from error
