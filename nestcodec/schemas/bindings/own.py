"""The binding of a user's leaf that has none of its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from nestcodec.codecs import Codec, LeafCodec
from nestcodec.codecs.plan import Action
from nestcodec.common.arrays import is_quantity, valid_rows
from nestcodec.nn.types import Tree
from nestcodec.schemas.bindings.base import Declaration, binds
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.bindings.leaf import LeafBinding
from nestcodec.schemas.bindings.rendering import Rendering
from nestcodec.schemas.grid import Grid, raw
from nestcodec.schemas.statistics import Statistics


@binds(LeafCodec)
@dataclass(frozen=True, eq=False)
class PlainNumberBinding(LeafBinding):
    """Hands numbers and booleans to the codec as they are, in the array type of its `blank`."""

    @classmethod
    def declaration(cls, codec: Codec) -> Declaration:
        return "number"

    @classmethod
    def fit(cls, codec: Codec, statistics: Statistics) -> PlainNumberBinding:
        if not (is_quantity(statistics.type) or pa.types.is_boolean(statistics.type)):
            raise statistics.error(
                f"a {type(codec).__name__} gets only numbers, not {statistics.field.type}. Give it a binding "
                "(`nestcodec.binds`), or choose another codec."
            )
        return cls(statistics.path, statistics.type, codec)

    @cached_property
    def _dtype(self) -> np.dtype:
        return self.codec.shapes(1).dtype

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        return raw(array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array).astype(self._dtype)

    def to_arrow(self, value: Tree, rendering: Rendering) -> pa.Array:
        if pa.types.is_boolean(self.type):
            return pa.array(value != 0)
        return Grid().to_arrow(value.astype(np.float64), self.type)

    def amounts(self, instruction: Instruction) -> Tree:
        amounts = raw(instruction.options)
        if instruction.action == Action.BETWEEN:
            most = np.iinfo(self._dtype).max if self._dtype.kind in "iu" else np.inf
            amounts = np.where(valid_rows(instruction.options), amounts, [-most, most])
        return amounts.astype(self._dtype)
