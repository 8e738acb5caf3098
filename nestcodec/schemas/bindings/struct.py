"""The bindings of structs, with and without a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import networkx as nx
import pyarrow as pa

from nestcodec.codecs import Codec, StructCodec
from nestcodec.codecs.structs import Arrangement, FieldsCodec
from nestcodec.codecs_causal import CausalGraph, CausalStructCodec
from nestcodec.codecs_causal.struct import ROLES, causal_structs, unplaced
from nestcodec.common.names import dotted
from nestcodec.errors import NestcodecError, suggestion
from nestcodec.nn.types import Tree
from nestcodec.schemas.bindings.base import Binding, Place, Structure, binds
from nestcodec.schemas.bindings.instructions import free_answers
from nestcodec.schemas.bindings.optional import bind
from nestcodec.schemas.bindings.parts import PartsBinding
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.statistics import Statistics

TEXT_TURN = 2
_DECODER_SIZES = ("width", "layers", "heads", "direct_parents", "pool")


@binds(StructCodec)
@dataclass(frozen=True, eq=False)
class StructBinding(PartsBinding):
    """Its parts are in the schema's order."""

    is_order_free: bool = False  # until it is saved
    kind = "struct"

    @classmethod
    def split(cls, codec: Any, array: pa.Array) -> Mapping[str, pa.Array]:
        return dict(zip(array.type.names, array.flatten(), strict=True))

    def join(self, parts: Mapping[str, pa.Array], mask: pa.Array = None) -> pa.Array:
        return pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=mask)

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        records = decoded = self.join(self.decode_parts(drawn, rendering), drawn.mask)
        for binding in self._completing:
            records = binding.complete(decoded, records, rendering)
        return records

    @cached_property
    def _completing(self) -> list[Binding]:
        found = [] if self.path else [binding for binding in self.walk(as_drawn=True) if binding.completes]
        return sorted(found, key=lambda binding: binding.completion_turn)

    def pack(self, trees: Mapping[str, Tree], rows: int | None = None) -> Tree:
        return self.codec.pack(trees, None if rows is None else free_answers(rows))

    @cached_property
    def structure(self) -> Structure:
        return Structure({name: name for name in self.parts}, self.codec.parents, sinks=self.codec.sinks)

    @property
    def skippable(self) -> frozenset[str]:
        return self.codec.skippable

    @classmethod
    def fit(cls, codec: Any, statistics: Statistics) -> Binding:
        fields = {name: bind(codec.fields[name], own) for name, own in _statistics(codec, statistics).items()}
        may_sink = [name for name in fields if name not in cls._placed(codec)]
        sinks = [name for name in may_sink if name in codec.sinks or fields[name].needs_no_place]
        codec = replace(codec, sinks=sorted(sinks, key=lambda name: (fields[name].turn != TEXT_TURN, name)), saved=None)
        codec = codec.with_children({name: field.codec for name, field in fields.items()})
        if unplaced(codec):  # `infer` refuses it, together with any others
            return cls(statistics.path, statistics.type, codec, parts=fields)
        if is_free := cls._is_order_free(codec):
            codec = replace(codec, order=_in_turn({name: fields[name] for name in codec.fields}))
        return cls(statistics.path, statistics.type, codec, parts=fields, is_order_free=is_free)

    def drawn_in(self, order: Sequence[str], parts: Mapping[str, Binding]) -> StructBinding:
        """Take new parts, and draw them in this order wherever the order is free."""
        codec = self.codec.with_children({name: part.codec for name, part in parts.items()})
        return replace(self, codec=replace(codec, order=order) if self.is_order_free else codec, parts=parts)

    def settled(self) -> Binding:
        struct = super().settled()
        return struct.with_codec(struct.codec.settled())

    @classmethod
    def _placed(cls, codec: Any) -> tuple[str, ...]:
        return ()

    @classmethod
    def _is_order_free(cls, codec: Any) -> bool:
        """A plain struct's is, unless the user gave one or it orders causal structs."""
        return codec.order is None and not causal_structs(codec)

    def _describe_parents(self) -> Json:
        return {"order": [name for name in self.codec.parents if name not in self.codec.sinks]}

    def settings(self) -> Json:
        codec, arrangement = self.codec, self.codec.execution.arrangement
        return {
            "fields": [[name, self.parts[name].describe()] for name in codec.fields],
            **self._describe_parents(),
            "sinks": list(codec.sinks),
            "embedding_order": arrangement.order,
            "indirect": sorted(arrangement.indirect),
            "null_marks": sorted(arrangement.null_marks),
            "widest_embedding": codec.widest_embedding,
            "whole_readers": list(codec.whole_readers),
            "decoder": {"kind": codec.decoder_name, **{name: getattr(codec, name) for name in _DECODER_SIZES}},
        }

    @classmethod
    def restore_codec(cls, node: Json, fields: Mapping[str, Codec], **settings: Any) -> FieldsCodec:
        """Give the struct in which `fields` have the parents that the node describes."""
        return StructCodec(fields, node["order"], sinks=node["sinks"], **settings)

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        types = {field.name: field.type for field in place.type}
        fields = {name: place.restore(field, types[name], name) for name, field in node["fields"]}
        return cls(place.path, place.type, cls.restored(node, fields), parts={name: fields[name] for name in types})

    @classmethod
    def restored(cls, node: Json, fields: Mapping[str, Binding]) -> FieldsCodec:
        decoder = node["decoder"]
        return cls.restore_codec(
            node,
            {name: field.codec for name, field in fields.items()},
            saved=Arrangement(
                tuple(node["embedding_order"]), frozenset(node["indirect"]), frozenset(node["null_marks"])
            ),
            widest_embedding=node["widest_embedding"],
            whole_readers=node.get("whole_readers", ()),
            decoder=decoder["kind"],
            **{name: decoder[name] for name in _DECODER_SIZES},
        )


@binds(CausalStructCodec)
@dataclass(frozen=True, eq=False)
class CausalStructBinding(StructBinding):
    kind = "causal struct"

    @cached_property
    def structure(self) -> Structure:
        graph, steps = self.codec.whole_graph, {name: name for name in self.parts}
        return Structure(steps, self.codec.parents, True, graph.edges, graph.all_blocks, self.codec.sinks)

    def drawn_in(self, order: Sequence[str], parts: Mapping[str, Binding]) -> StructBinding:
        graph, struct = self.codec.graph, super().drawn_in(order, parts)
        blocks = tuple(tuple(sorted(block, key=order.index)) for block in graph.blocks)
        return replace(struct, codec=replace(struct.codec, graph=replace(graph, blocks=blocks), order=order))

    @classmethod
    def _placed(cls, codec: CausalStructCodec) -> tuple[str, ...]:
        return codec.graph.nodes

    @classmethod
    def _is_order_free(cls, codec: CausalStructCodec) -> bool:
        return False

    def _describe_parents(self) -> Json:
        graph = self.codec.whole_graph
        parts = {name: getattr(graph, name) for name in ("nodes", "edges", "blocks", *ROLES)}
        return {"graph": parts, "order": self.codec.order}

    @classmethod
    def restore_codec(cls, node: Json, fields: Mapping[str, Codec], **settings: Any) -> FieldsCodec:
        graph = node["graph"]
        edges = tuple((tuple(cause), tuple(effect)) for cause, effect in graph["edges"])
        placed = CausalGraph(tuple(graph["nodes"]), edges, tuple(map(tuple, graph["blocks"])))
        others = {name: role for role in ROLES for name in graph[role]}
        return CausalStructCodec(
            fields, placed, others, node.get("order") or list(others), sinks=node["sinks"], **settings
        )


def _statistics(codec: FieldsCodec, statistics: Statistics) -> Mapping[str, Statistics]:
    """Give each field's, if the codec and the data have the same fields."""
    if not pa.types.is_struct(statistics.type):
        raise statistics.misfit(codec)
    found = statistics.fields()
    for name in codec.fields.keys() - found.keys():
        spelled = dotted((*statistics.path, name))
        raise NestcodecError(f"The codec has a field {spelled!r} that the data lacks. {suggestion(name, found)}")
    for name in found.keys() - codec.fields.keys():
        raise found[name].error("the codec has no such field. Add a codec for it, or drop it.")
    return found


def _in_turn(fields: Mapping[str, Binding]) -> list[str]:
    """What sorts a list is drawn first, and lists last, since their embeddings lose detail. References come earlier."""
    before = nx.DiGraph({name: [] for name in fields})
    referred = ((path[0], name) for name, field in fields.items() for path in field.codec.references)
    before.add_edges_from((parent, name) for parent, name in referred if parent in fields and parent != name)
    ranks = {name: (field.turn, place) for place, (name, field) in enumerate(fields.items())}
    return list(nx.lexicographical_topological_sort(before, ranks.get))
