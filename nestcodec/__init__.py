"""Generative models for nested Arrow data, composed from codecs, that can also answer "what if"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nestcodec.errors import NestcodecError, NestcodecWarning

if TYPE_CHECKING:
    from nestcodec import examples, testing
    from nestcodec.codecs import (
        CategoricalCodec,
        Codec,
        Context,
        Draw,
        EitherCodec,
        Exact,
        LeafCodec,
        ListCodec,
        NumericalCodec,
        OptionalCodec,
        Plan,
        Socket,
        StructCodec,
        WrapperCodec,
        exact_values,
        key_codec,
        text_codec,
    )
    from nestcodec.codecs.plan import Action
    from nestcodec.codecs.protocol import FIXED
    from nestcodec.codecs_causal import Block, CausalStructCodec
    from nestcodec.evaluation import evaluate
    from nestcodec.files import read, write
    from nestcodec.intervals import confidence_interval
    from nestcodec.model import Model, load
    from nestcodec.nn.noise import Noise
    from nestcodec.queries.effects.follow_up import RestrictedMean, Risk
    from nestcodec.queries.values import PerRecord, Policy, Range, Shift
    from nestcodec.related import Child, nest, unnest
    from nestcodec.schemas.bindings import Binding, LeafBinding, PartsBinding, TransformBinding, bind, binds
    from nestcodec.schemas.bindings.base import Structure
    from nestcodec.schemas.bindings.instructions import Instruction
    from nestcodec.schemas.from_schema import from_schema
    from nestcodec.schemas.paths import Span
    from nestcodec.schemas.statistics import Statistics
    from nestcodec.training.fit import fit
    from nestcodec.training.objective import Objective
    from nestcodec.training.optimiser import eigenbasis_adam
    from nestcodec.training.refit import refit
    from nestcodec.training.trainer import Batcher, Trainer

# Names are imported on first use, so that `nestcodec --help` does not wait for JAX.
_HOMES = {
    "codecs": "CategoricalCodec Codec Context Draw EitherCodec Exact LeafCodec ListCodec NumericalCodec OptionalCodec "
    "Plan Socket StructCodec WrapperCodec exact_values key_codec text_codec",
    "codecs.plan": "Action",
    "codecs.protocol": "FIXED",
    "codecs_causal": "Block CausalStructCodec",
    "evaluation": "evaluate",
    "files": "read write",
    "intervals": "confidence_interval",
    "model": "Model load",
    "nn.noise": "Noise",
    "queries.effects.follow_up": "RestrictedMean Risk",
    "queries.values": "PerRecord Policy Range Shift",
    "related": "Child nest unnest",
    "schemas.bindings": "Binding LeafBinding PartsBinding TransformBinding bind binds",
    "schemas.bindings.base": "Structure",
    "schemas.bindings.instructions": "Instruction",
    "schemas.from_schema": "from_schema",
    "schemas.paths": "Span",
    "schemas.statistics": "Statistics",
    "training.fit": "fit",
    "training.objective": "Objective",
    "training.optimiser": "eigenbasis_adam",
    "training.refit": "refit",
    "training.trainer": "Batcher Trainer",
}
__all__ = [
    "FIXED",
    "Action",
    "Batcher",
    "Binding",
    "Block",
    "CategoricalCodec",
    "CausalStructCodec",
    "Child",
    "Codec",
    "Context",
    "Draw",
    "EitherCodec",
    "Exact",
    "Instruction",
    "LeafBinding",
    "LeafCodec",
    "ListCodec",
    "Model",
    "NestcodecError",
    "NestcodecWarning",
    "Noise",
    "NumericalCodec",
    "Objective",
    "OptionalCodec",
    "PartsBinding",
    "PerRecord",
    "Plan",
    "Policy",
    "Range",
    "RestrictedMean",
    "Risk",
    "Shift",
    "Socket",
    "Span",
    "Statistics",
    "StructCodec",
    "Structure",
    "Trainer",
    "TransformBinding",
    "WrapperCodec",
    "bind",
    "binds",
    "confidence_interval",
    "eigenbasis_adam",
    "evaluate",
    "exact_values",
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
