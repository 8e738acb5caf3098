"""The binding of lists. Axes: B lists, N items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs import ListCodec
from nestcodec.codecs.lists.rules import NO_RULES
from nestcodec.codecs.plan import Action, ItemInstructions, ListInstructions
from nestcodec.codecs.protocol import total_loss
from nestcodec.codecs.values import Ragged, map_rows
from nestcodec.common.arrays import is_list, is_quantity, is_string, list_parts, make_lists, positions, spans, stored
from nestcodec.common.names import Path, too_long
from nestcodec.nn.types import Array, Tree
from nestcodec.schemas.bindings.base import Binding, Place, Unseen, binds
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.instructions import NOWHERE, WEIGHTED, Instruction, Planning, fix_answers, free_answers
from nestcodec.schemas.bindings.list_rules import describe_list_rules, kept_apart, restore_list_rules
from nestcodec.schemas.bindings.optional import bind
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.bindings.tuples import TupleBinding
from nestcodec.schemas.bindings.vector import VectorBinding
from nestcodec.schemas.paths import Span
from nestcodec.schemas.statistics import Statistics
from nestcodec.schemas.statistics.shapes import SEQUENCE
from nestcodec.schemas.types import item_field

_PLAIN_SETTINGS = ("note", "survival", "occupancy", "width", "stop_width", "widest_condition")


def _ragged(lengths: np.ndarray, items: Tree) -> Ragged:
    return Ragged((np.cumsum(lengths) - lengths).astype(np.int32), lengths.astype(np.int32), items)


@binds(ListCodec)
@dataclass(frozen=True, eq=False)
class ListBinding(Binding):
    kind = "list"

    @property
    def item(self) -> Binding:
        return self.parts[""]

    @classmethod
    def takes_lists(cls, codec: ListCodec) -> bool:
        return True

    @classmethod
    def fit(cls, codec: ListCodec, statistics: Statistics) -> Binding:
        if not is_list(statistics.type):
            raise statistics.misfit(codec)
        shape = statistics.shape() if codec.provisional and _are_bare(statistics) else SEQUENCE
        if shape.kind == "tuple":
            return TupleBinding.of_items(codec.item, shape.length, statistics)
        if shape.kind == "vector":
            return VectorBinding.of_shape(shape, statistics)
        codec = with_lengths(codec, statistics, getattr(statistics.stored_type, "list_size", None))
        return cls.around(codec, bind(codec.item, statistics.items()))

    @classmethod
    def around(cls, codec: ListCodec, item: Binding) -> ListBinding:
        return cls(item.path, pa.large_list(item.type), replace(codec, item=item.codec), parts={"": item})

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Ragged:
        lengths, items = list_parts(array)
        if lengths.max(initial=0) > self.codec.cap:
            raise too_long(self.path, lengths.max(), self.codec.cap)
        return _ragged(lengths, self.item.encode(items, rng))

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        lists, rows = drawn.value, spans(drawn.value.starts, drawn.value.lengths)
        items, sources = map_rows(lambda array: array[rows], (lists.items, drawn.source and drawn.source.items))
        inside = Drawn(items, sources, None if drawn.factual is None else drawn.factual.flatten())
        array = self.item.decode(inside, rendering)
        for rule in self.codec.rules.unique:
            owner = np.repeat(np.arange(len(lists.lengths)), lists.lengths)
            array = kept_apart(self.item, rule.path, array, inside, owner, rendering)
        return make_lists(lists.lengths, array, drawn.mask)

    def _count_positions(self, instructions: Sequence[Instruction], rows: int) -> np.ndarray:
        """Count each list's positions that have instructions of their own, and one for all later positions."""
        counts, least, cap = np.ones(rows, np.int64), self.codec.least, self.codec.cap
        for instruction in instructions:
            if instruction.has_value:
                lengths = list_parts(instruction.options)[0][instruction.rows]
                if (instruction.applies & ((lengths < least) | (lengths > cap))).any():
                    raise self.error(f"its lists hold {least} to {cap:,} items. Give such a list.")
                counts = np.maximum(counts, np.where(instruction.applies, lengths + 1, 0))
            elif instruction.steps:
                span = cast(Span, instruction.steps[0])
                if span.start >= cap:
                    raise self.error(f"its lists hold at most {cap:,} items, so there is no position {span.start}.")
                counts = np.maximum(counts, (span.start if span.end > cap else span.end) + 1).astype(np.int64)
                if instruction.by_position:
                    counts = np.maximum(counts, np.append(list_parts(instruction.options)[0], [0])[instruction.rows])
        return counts

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> ListInstructions:
        instructions = self.without_nulls(instructions, planning)
        counts = self._count_positions(instructions, rows)
        owner, position = np.repeat(np.arange(rows), counts), positions(counts)
        exists, inside = free_answers(len(owner)), []
        for instruction in (one._replace(rows=one.rows[owner]) for one in instructions):
            if instruction.has_value:
                lengths, items = list_parts(instruction.options)
                within = instruction.applies & (position < lengths[instruction.rows])
                fix_answers(exists, instruction.applies, instruction.action, within)
                item_rows = (np.cumsum(lengths) - lengths)[instruction.rows] + position
                inside.append(instruction._replace(options=items, rows=np.where(within, item_rows, NOWHERE)))
            elif instruction.steps:
                span = cast(Span, instruction.steps[0])
                reached = instruction.applies & (position < span.end)
                if instruction.action == Action.GO_ON and len(instruction.steps) == 1:
                    fix_answers(exists, reached, Action.SET if instruction.counts_overlap else Action.GO_ON)
                    continue
                if instruction.action in WEIGHTED and span.stop is not None:  # one on every item asks for none
                    fix_answers(exists, reached, Action.GIVEN)
                if instruction.action == Action.KEEP and instruction.choices == 0 and len(instruction.steps) == 1:
                    fix_answers(exists, reached, Action.KEEP)
                inside.append(
                    instruction.where(span.holds(position)).at(position)._replace(steps=instruction.steps[1:])
                )
            elif instruction.choices:
                fix_answers(exists, instruction.applies, instruction.action)
                inside.append(instruction)
        items = ItemInstructions(exists, self.item.instruct(inside, len(owner), planning))
        return ListInstructions(_ragged(counts, items))

    def losses(self, losses: Tree) -> Iterator[tuple[Path, Array]]:
        yield self.path, total_loss(losses.length)
        yield from self.item.losses(losses.items)

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        lists, d = observed.value, observed.part.distribution
        rows, position = spans(lists.starts, lists.lengths), positions(lists.lengths)
        outer = np.repeat(observed.index, lists.lengths, axis=0)
        # Each list is asked whether it has a first item, and each item whether another follows.
        later = map_rows(lambda array: array[rows], d.positions.items.another)
        yield Conditional.of_answers(
            self.path,
            "exists",
            jax.tree.map(np.append, d.first, later),
            np.append(lists.lengths > 0, position + 1 < np.repeat(lists.lengths, lists.lengths)),
            np.column_stack([np.vstack([observed.index, outer]), np.append(0 * lists.lengths, position + 1)]),
        )
        part = observed.child("", None).part
        distribution, items = map_rows(lambda array: array[rows], (part.distribution, lists.items))
        index = np.column_stack([outer, position])
        yield from self.item.conditionals(Observed(part._replace(distribution=distribution), items, index))

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        yield from super().unseen(array)
        lengths, items = list_parts(array)
        owner = np.repeat(np.arange(len(lengths)), lengths)
        yield from (found._replace(rows=owner[found.rows]) for found in self.item.unseen(items))

    def settings(self) -> Json:
        settings = {name: getattr(self.codec, name) for name in _PLAIN_SETTINGS}
        settings["rules"] = describe_list_rules(self.codec.rules)
        return settings | {"lengths": [self.codec.least, self.codec.cap], "item": self.item.describe()}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        item, (least, cap) = place.restore(node["item"], place.type.value_type), node["lengths"]
        settings = {name: node[name] for name in _PLAIN_SETTINGS}
        rules = restore_list_rules(node.get("rules"))
        return cls.around(ListCodec(item.codec, cap, least, rules=rules, **settings), item)


def _are_bare(statistics: Statistics) -> bool:
    """Say whether the lists hold single values, of a type that says nothing more than its plain one."""
    kind = stored(item_field(statistics.stored_type).type)
    return is_quantity(kind) or is_string(kind) or pa.types.is_boolean(kind)


def with_lengths(codec: ListCodec, statistics: Statistics, fixed_size: int | None) -> ListCodec:
    survival, codec = statistics.survival(codec.cap), replace(codec, occupancy=statistics.presence, rules=NO_RULES)
    if fixed_size is None:
        return replace(codec, survival=survival, note=f"mean length {survival.sum():.3g}")
    survival = (np.arange(fixed_size + 1) < fixed_size).astype(np.float64)
    return replace(codec, cap=fixed_size, least=fixed_size, survival=survival, note=f"length {fixed_size}")
