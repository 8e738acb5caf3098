"""Ready-made compositions, for overriding what `fit` would infer."""

from nestcodec.codecs.categorical import CategoricalCodec
from nestcodec.codecs.leaf import ConstantCodec
from nestcodec.codecs.lists import ListCodec
from nestcodec.codecs.optional import EitherCodec


def text_codec() -> EitherCodec:
    """A frequent string, or else a list of characters."""
    return EitherCodec(CategoricalCodec(), ListCodec(CategoricalCodec()), reveals=False, name="Text")


def key_codec() -> ConstantCodec:
    """A field that gets fresh unique values in the format of the real ones."""
    return ConstantCodec(key=True)
