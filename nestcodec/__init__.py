"""Generative models for nested Arrow data, composed from codecs, that can also answer "what if"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nestcodec.errors import NestcodecError, NestcodecWarning

if TYPE_CHECKING:
    from nestcodec import examples, testing
    from nestcodec.codecs import (
        CategoricalCodec,
        Codec,
        EitherCodec,
        LeafCodec,
        ListCodec,
        NumericalCodec,
        OptionalCodec,
        StructCodec,
        key_codec,
        text_codec,
    )
    from nestcodec.codecs_causal import Block, CausalStructCodec
    from nestcodec.evaluation import evaluate
    from nestcodec.files import read, write
    from nestcodec.intervals import confidence_interval
    from nestcodec.model import Model, load
    from nestcodec.queries.values import PerRecord, Range, Shift
    from nestcodec.related import Child, nest, unnest
    from nestcodec.schemas.from_schema import from_schema
    from nestcodec.training.fit import fit
    from nestcodec.training.objective import Objective
    from nestcodec.training.optimiser import eigenbasis_adam
    from nestcodec.training.refit import refit
    from nestcodec.training.trainer import Batcher, Trainer

# Names are imported on first use, so that `nestcodec --help` does not wait for JAX.
_HOMES = {
    "codecs": "CategoricalCodec Codec EitherCodec LeafCodec ListCodec NumericalCodec OptionalCodec StructCodec "
    "key_codec text_codec",
    "codecs_causal": "Block CausalStructCodec",
    "evaluation": "evaluate",
    "files": "read write",
    "intervals": "confidence_interval",
    "model": "Model load",
    "queries.values": "PerRecord Range Shift",
    "related": "Child nest unnest",
    "schemas.from_schema": "from_schema",
    "training.fit": "fit",
    "training.objective": "Objective",
    "training.optimiser": "eigenbasis_adam",
    "training.refit": "refit",
    "training.trainer": "Batcher Trainer",
}
__all__ = [
    "Batcher",
    "Block",
    "CategoricalCodec",
    "CausalStructCodec",
    "Child",
    "Codec",
    "EitherCodec",
    "LeafCodec",
    "ListCodec",
    "Model",
    "NestcodecError",
    "NestcodecWarning",
    "NumericalCodec",
    "Objective",
    "OptionalCodec",
    "PerRecord",
    "Range",
    "Shift",
    "StructCodec",
    "Trainer",
    "confidence_interval",
    "eigenbasis_adam",
    "evaluate",
    "examples",
    "fit",
    "from_schema",
    "key_codec",
    "load",
    "nest",
    "read",
    "refit",
    "testing",
    "text_codec",
    "unnest",
    "write",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'nestcodec' has no attribute {name!r}")
    home = next((module for module, names in _HOMES.items() if name in names.split()), None)
    return import_module(f"nestcodec.{name}") if home is None else getattr(import_module(f"nestcodec.{home}"), name)


def __dir__() -> list[str]:
    return __all__
