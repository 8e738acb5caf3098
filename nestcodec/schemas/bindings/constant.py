"""The bindings of fields with nothing to learn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from nestcodec.codecs import ConstantCodec
from nestcodec.common.arrays import is_text, make_struct
from nestcodec.common.names import Path
from nestcodec.nn.types import Tree
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.bindings.base import Binding, Declaration, Place, Unseen, binds
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.instructions import Instruction, Planning
from nestcodec.schemas.bindings.leaf import LeafBinding
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.key_formats import Keys, describe_keys, restore_keys
from nestcodec.schemas.statistics import Statistics
from nestcodec.schemas.types import field_paths, innermost

NEARLY_ALL = 0.9  # the share of distinct values from which a field is unique but for dirt


@binds(ConstantCodec)
@dataclass(frozen=True, eq=False)
class ConstantBinding(LeafBinding):
    """A key, which gets fresh values; an empty struct; or a field that too few hold for it to be anything but null."""

    keys: Keys | None = None
    kind = "constant"

    @classmethod
    def declaration(cls, codec: ConstantCodec) -> Declaration:
        return "key" if codec.key else "constant"

    @classmethod
    def fit(cls, codec: ConstantCodec, statistics: Statistics) -> ConstantBinding:
        if not codec.key:
            return cls(statistics.path, statistics.type, codec)
        return cls(
            statistics.path, statistics.type, replace(codec, note="fresh unique values"), statistics.key_format()
        )

    @property
    def needs_no_place(self) -> bool:
        return True

    @property
    def is_key(self) -> bool:
        return self.keys is not None

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        return np.zeros(len(array), np.float32)

    def to_arrow(self, value: Tree, rendering: Rendering) -> pa.Array:
        if self.keys is not None:
            return self.made_up(self.keys, rendering.serials(self.path, len(value)), rendering.seed)
        return make_struct(self.type, [], len(value)) if self.type == pa.struct([]) else pa.nulls(len(value), self.type)

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        """A key that is copied or null uses up no fresh one, of which a narrow type has few."""
        fresh = np.ones(len(drawn.value), bool) if drawn.source is None else drawn.source < 0
        fresh = fresh if drawn.nulls is None else fresh & ~drawn.nulls
        array = self.to_arrow(drawn.value[fresh], rendering).take(pa.array(np.cumsum(fresh) - 1, mask=~fresh))
        return drawn.with_copies(array, rendering.exact.get(self.path))

    def without_nulls(self, instructions: Sequence[Instruction], planning: Planning) -> list[Instruction]:
        if self.keys is None and planning.fills(self.path):
            raise self.error(f"fewer than {MIN_RECORDS} training records held a value, so there is nothing to fill in.")
        return list(instructions) if self.keys is None else super().without_nulls(instructions, planning)

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        return iter(())

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        return iter(())

    def released_labels(self) -> dict[Path, pa.Array]:
        fields = [(self.path, self.type), *field_paths(self.type, self.path)]
        return {path: pa.nulls(0, innermost(kind)) for path, kind in fields} if self.keys is None else {}

    def settings(self) -> Json:
        return {"note": self.codec.note, "keys": self.keys and describe_keys(self.keys)}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        keys = node["keys"] and restore_keys(node["keys"])
        return cls(place.path, place.type, ConstantCodec(keys is not None, node["note"]), keys)


def is_unique_key(statistics: Statistics) -> bool:
    """Judge integers or texts for which the user chose no codec."""
    if statistics.declared.in_graph(statistics.path) or pa.types.is_dictionary(statistics.stored_type):
        return False
    if statistics.is_public and is_text(statistics.type):
        return False
    if statistics.identifier == "key" or (statistics.identifier and not is_text(statistics.type)):
        return statistics.distinct >= NEARLY_ALL * statistics.count
    return not statistics.identifier and statistics.looks_like_key()
