"""Lists of one length, in which each position has a meaning of its own."""

from collections.abc import Iterator
from dataclasses import dataclass

from nestcodec.codecs.protocol import Codec
from nestcodec.codecs.structs.codec import StructCodec
from nestcodec.common.names import Path


@dataclass(frozen=True, eq=False, repr=False)
class TupleCodec(StructCodec):
    """A struct whose fields are positions. As in a list, each is conditioned on c and on the earlier ones."""

    def field_codecs(self, path: Path = ()) -> Iterator[tuple[Path, Codec]]:
        """Positions add no name to a path."""
        return Codec.field_codecs(self, path)
