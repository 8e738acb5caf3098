"""The codec protocol and the codecs that need no causal graph. Nothing here knows of Arrow or files."""

from nestcodec.codecs.categorical import CategoricalCodec
from nestcodec.codecs.leaf import ConstantCodec, LeafCodec
from nestcodec.codecs.lists import ListCodec
from nestcodec.codecs.numerical import NumericalCodec
from nestcodec.codecs.optional import EitherCodec, OptionalCodec
from nestcodec.codecs.protocol import Codec
from nestcodec.codecs.recipes import key_codec, text_codec
from nestcodec.codecs.struct import StructCodec

__all__ = [
    "CategoricalCodec",
    "Codec",
    "ConstantCodec",
    "EitherCodec",
    "LeafCodec",
    "ListCodec",
    "NumericalCodec",
    "OptionalCodec",
    "StructCodec",
    "key_codec",
    "text_codec",
]
