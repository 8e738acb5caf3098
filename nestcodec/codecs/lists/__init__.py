"""Lists, whose items each follow from the earlier ones."""

from nestcodec.codecs.lists.codec import MAX_LENGTH, ListCodec

__all__ = ["MAX_LENGTH", "ListCodec"]
