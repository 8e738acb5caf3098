"""Generative models for nested Arrow data, composed from codecs, that can also answer "what if"."""

from nestcodec.errors import NestcodecError, NestcodecWarning

# Imported on first use, so that `nestcodec --help` does not wait for JAX.
lazy from nestcodec import examples, testing
lazy from nestcodec.codecs import (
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
lazy from nestcodec.codecs.plan import Action
lazy from nestcodec.codecs.protocol import FIXED
lazy from nestcodec.codecs_causal import Block, CausalStructCodec
lazy from nestcodec.evaluation import evaluate
lazy from nestcodec.files import read, write
lazy from nestcodec.intervals import confidence_interval
lazy from nestcodec.model import Model, load
lazy from nestcodec.nn.noise import Noise
lazy from nestcodec.queries.effects.follow_up import RestrictedMean, Risk
lazy from nestcodec.queries.values import PerRecord, Policy, Range, Shift
lazy from nestcodec.related import Child, nest, unnest
lazy from nestcodec.schemas.bindings import Binding, LeafBinding, PartsBinding, TransformBinding, bind, binds
lazy from nestcodec.schemas.bindings.base import Structure
lazy from nestcodec.schemas.bindings.instructions import Instruction
lazy from nestcodec.schemas.from_schema import from_schema
lazy from nestcodec.schemas.paths import Span
lazy from nestcodec.schemas.statistics import Statistics
lazy from nestcodec.training.fit import fit
lazy from nestcodec.training.objective import Objective
lazy from nestcodec.training.optimiser import eigenbasis_adam
lazy from nestcodec.training.refit import refit
lazy from nestcodec.training.trainer import Batcher, Trainer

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
