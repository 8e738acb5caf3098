"""The binding of short lists of one length, in which each position has a mechanism of its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.codecs import Codec
from nestcodec.codecs.structs.tuples import TupleCodec
from nestcodec.common.arrays import is_number, list_parts, make_lists, offsets_of, valid_rows
from nestcodec.nn.types import Tree
from nestcodec.schemas.bindings.base import Binding, Place, Structure, Unseen, binds
from nestcodec.schemas.bindings.instructions import Instruction, Planning, free_answers
from nestcodec.schemas.bindings.marginals import note_of
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.bindings.optional import bind
from nestcodec.schemas.bindings.parts import PartsBinding
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.bindings.struct import StructBinding
from nestcodec.schemas.grid import raw
from nestcodec.schemas.paths import Span
from nestcodec.schemas.statistics import Statistics

OTHER_LENGTH = "a list of another length"
_DEGREES = (180.0, 90.0)  # how far a longitude and a latitude reach


def items_at(lists: pa.Array, places: np.ndarray) -> pa.Array:
    """Give each list's items at these positions, list after list, with a null where it has none."""
    lengths, items = list_parts(lists)
    return items.take(
        pa.array((offsets_of(lengths)[:-1, None] + places).ravel(), mask=(places >= lengths[:, None]).ravel())
    )


def has_other_length(length: int, lists: pa.Array) -> np.ndarray:
    return valid_rows(lists) & (list_parts(lists)[0] != length)


def of_length(length: int, statistics: Statistics) -> Statistics:
    """Leave out the few lists that have another length. Training cuts or pads them."""
    is_odd = partial(has_other_length, length)
    return statistics.where(lambda lists: ~is_odd(lists)) if statistics.shares(is_odd, 2)[1] else statistics


def refuse_other_lengths(binding: Binding, length: int, instructions: Sequence[Instruction]) -> None:
    if any(one.has_value and has_other_length(length, one.options).any() for one in instructions):
        raise binding.error(f"its lists hold {length:,} items. Give such a list.")


def unseen_lengths(binding: Binding, length: int, lists: pa.Array) -> Iterator[Unseen]:
    if (is_odd := has_other_length(length, lists)).any():
        yield Unseen(binding.path, OTHER_LENGTH, np.flatnonzero(is_odd))


@binds(TupleCodec)
@dataclass(frozen=True, eq=False)
class TupleBinding(PartsBinding):
    kind = "tuple"

    @classmethod
    def of_items(cls, item: Codec, length: int, statistics: Statistics) -> TupleBinding:
        statistics, parts = of_length(length, statistics), {}
        for place in range(length):
            own = statistics.transformed(partial(items_at, places=np.array([place])))
            part = bind(item, own)
            if statistics.path[-1] == "coordinates" and place < len(_DEGREES) and is_number(own.type):
                part = _within(_DEGREES[place], part, own)
            parts[f"[{place}]"] = part
        codec = TupleCodec({name: part.codec for name, part in parts.items()})
        return cls(statistics.path, statistics.type, codec, parts=parts)

    @classmethod
    def split(cls, codec: Any, array: pa.Array) -> Mapping[str, pa.Array]:
        return {name: items_at(array, np.array([place])) for place, name in enumerate(codec.fields)}

    def join(self, parts: Mapping[str, pa.Array]) -> pa.Array:
        items, length = pa.concat_arrays(list(parts.values())), len(parts)
        in_turn = np.arange(len(items)).reshape(length, -1).T
        return make_lists(np.full(len(in_turn), length), items.take(in_turn.ravel()))

    def pack(self, trees: Mapping[str, Tree], rows: int | None = None) -> Tree:
        return self.codec.pack(trees, None if rows is None else free_answers(rows))

    @cached_property
    def structure(self) -> Structure:
        return Structure({name: Span(place, place + 1) for place, name in enumerate(self.parts)}, self.codec.parents)

    def settled(self) -> Binding:
        return self.with_codec(super().settled().codec.settled())

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Tree:
        refuse_other_lengths(self, len(self.parts), instructions)
        return super().instruct(instructions, rows, planning)

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        yield from unseen_lengths(self, len(self.parts), array)
        rows = np.flatnonzero(~has_other_length(len(self.parts), array))
        yield from (found._replace(rows=rows[found.rows]) for found in super().unseen(array.take(rows)))

    def settings(self) -> Json:
        return StructBinding(self.path, self.type, self.codec, parts=self.parts).settings()

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        parts = {name: place.restore(part, place.type.value_type) for name, part in node["fields"]}
        struct = StructBinding.restored(node, parts)
        codec = TupleCodec(**{own.name: getattr(struct, own.name) for own in fields(struct)})
        return cls(place.path, place.type, codec, parts=parts)


def _within(degrees: float, part: Binding, statistics: Statistics) -> Binding:
    """Keep a GeoJSON position on the globe, unless the data is in other units."""
    leaf, past = part.leaf, statistics.where(lambda values: np.abs(raw(values)) > degrees)
    if not isinstance(leaf, NumberBinding) or past.holders >= statistics.least_holders:
        return part
    ends = leaf.grid.measure(np.array([-degrees, degrees]))
    low, high = (np.ceil(ends[0]), np.floor(ends[1])) if leaf.grid.whole else ends
    marginal = replace(leaf.marginal, low=max(leaf.marginal.low, low), high=min(leaf.marginal.high, high))
    before, after = (note_of(one, leaf.grid, leaf.type) for one in (leaf.marginal, marginal))
    return part.with_leaf(leaf.with_settings(marginal=marginal, note=leaf.codec.note.replace(before, after)))
