"""The codec protocol, its value types, and the codecs that need no causal graph. Nothing here knows of Arrow."""

from nestcodec.codecs.categorical import CategoricalCodec
from nestcodec.codecs.constant import ConstantCodec, key_codec
from nestcodec.codecs.context import Context, Exact, exact_values
from nestcodec.codecs.either import EitherCodec, text_codec
from nestcodec.codecs.leaf import LeafCodec
from nestcodec.codecs.lists import ListCodec
from nestcodec.codecs.numerical import NumericalCodec
from nestcodec.codecs.optional import OptionalCodec
from nestcodec.codecs.plan import Draw, Plan, Report
from nestcodec.codecs.protocol import Codec, Socket
from nestcodec.codecs.structs import StructCodec
from nestcodec.codecs.wrapper import WrapperCodec

__all__ = [
    "CategoricalCodec",
    "Codec",
    "ConstantCodec",
    "Context",
    "Draw",
    "EitherCodec",
    "Exact",
    "LeafCodec",
    "ListCodec",
    "NumericalCodec",
    "OptionalCodec",
    "Plan",
    "Report",
    "Socket",
    "StructCodec",
    "WrapperCodec",
    "exact_values",
    "key_codec",
    "text_codec",
]
