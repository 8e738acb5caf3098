"""A codec for strings such as "AB-12-x", which a struct models part by part."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

import nestcodec as nc

INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"  # "007" and "+7" would not come back as they were written


@dataclass(frozen=True, eq=False, repr=False)
class DelimitedCodec(nc.WrapperCodec):
    """`inner` is a struct or a causal struct with a field for each part, in order. Parts are strings or `integers`."""

    delimiter: str = "-"
    integers: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.inner, nc.StructCodec | nc.CausalStructCodec):
            raise nc.NestcodecError("A DelimitedCodec wraps a StructCodec or a CausalStructCodec of the parts.")
        if unknown := set(self.integers) - set(self.inner.fields):
            raise nc.NestcodecError(f"`integers` names {min(unknown)!r}, which is not one of the struct's fields.")


@nc.binds(DelimitedCodec)
class DelimitedBinding(nc.TransformBinding):
    @classmethod
    def declaration(cls, codec: DelimitedCodec) -> str:
        return "text"  # so that it is not taken for a key, however many values it has

    @classmethod
    def forward(cls, codec: DelimitedCodec, array: pa.Array) -> pa.Array:
        if not pa.types.is_large_string(array.type):
            raise ValueError("a DelimitedCodec models strings. Choose another codec.")
        names, pieces = list(codec.inner.fields), pc.split_pattern(array, codec.delimiter)
        require(array, pc.equal(pc.list_value_length(pieces), len(names)), f"the form {codec.delimiter.join(names)}")
        parts = {name: pc.list_element(pieces, place) for place, name in enumerate(names)}
        for name in codec.integers:
            require(array, pc.match_substring_regex(parts[name], INTEGER), f"a plain integer as its {name}")
            parts[name] = parts[name].cast(pa.int64())
        return pa.StructArray.from_arrays(list(parts.values()), names)

    def backward(self, array: pa.Array) -> pa.Array:
        parts = [part.cast(self.type) for part in array.flatten()]
        return pc.binary_join_element_wise(*parts, pa.scalar(self.codec.delimiter, self.type))


def require(strings: pa.Array, holds: pa.Array, what: str) -> None:
    if len(wrong := strings.filter(pc.invert(holds))):
        raise ValueError(f"{wrong[0].as_py()!r} does not have {what}. Mend it, or model the field as text.")
