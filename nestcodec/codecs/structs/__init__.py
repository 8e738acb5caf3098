"""Structs, whose fields each follow from their parents."""

from nestcodec.codecs.structs.codec import StructCodec
from nestcodec.codecs.structs.fields import DecoderName, FieldsCodec
from nestcodec.codecs.structs.stacking import Arrangement

__all__ = ["Arrangement", "DecoderName", "FieldsCodec", "StructCodec"]
