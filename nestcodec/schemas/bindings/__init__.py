"""The host's side of each kind of codec: how it is fitted, converts to and from Arrow, and is saved.

Importing a binding registers it for its codec.
"""

from nestcodec.schemas.bindings import calendar, category, constant, lists, number, own, special_float, struct, text
from nestcodec.schemas.bindings.base import Binding, binding_class, binds
from nestcodec.schemas.bindings.leaf import LeafBinding
from nestcodec.schemas.bindings.optional import bind
from nestcodec.schemas.bindings.parts import PartsBinding
from nestcodec.schemas.bindings.struct import StructBinding
from nestcodec.schemas.bindings.transform import TransformBinding

BUILT_IN = (calendar, category, constant, lists, number, own, special_float, struct, text)
__all__ = [
    "Binding",
    "LeafBinding",
    "PartsBinding",
    "StructBinding",
    "TransformBinding",
    "bind",
    "binding_class",
    "binds",
]
