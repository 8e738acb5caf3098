"""The bindings of structs, with and without a graph."""

from collections.abc import Mapping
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
from nestcodec.schemas.bindings.links import find_links
from nestcodec.schemas.bindings.optional import bind
from nestcodec.schemas.bindings.parts import PartsBinding
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.statistics import Statistics

_TEXT = 2  # its `turn`
_DECODER_SIZES = ("width", "layers", "heads", "direct_parents", "pool")


@binds(StructCodec)
@dataclass(frozen=True, eq=False)
class StructBinding(PartsBinding):
    """Its parts are in the schema's order."""

    kind = "struct"

    @classmethod
    def split(cls, codec: Any, array: pa.Array) -> Mapping[str, pa.Array]:
        return dict(zip(array.type.names, array.flatten(), strict=True))

    def join(self, parts: Mapping[str, pa.Array], mask: pa.Array = None) -> pa.Array:
        return pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=mask)

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        return self.join(self.decode_parts(drawn, rendering), drawn.mask)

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
        codec = replace(codec, sinks=sorted(sinks, key=lambda name: fields[name].turn != _TEXT), saved=None)
        codec = codec.with_children({name: field.codec for name, field in fields.items()})
        if unplaced(codec):  # `infer` refuses it, together with any others
            return cls(statistics.path, statistics.type, codec, parts=fields)
        codec, fields = cls._linked(codec, fields, statistics)
        codec = codec.with_children({name: field.codec for name, field in fields.items()})
        return cls(statistics.path, statistics.type, codec, parts=fields).with_codec(codec.settled())

    @classmethod
    def _placed(cls, codec: Any) -> tuple[str, ...]:
        return ()

    @classmethod
    def _is_order_free(cls, codec: Any) -> bool:
        """A plain struct's is, unless the user gave one or it orders causal structs."""
        return codec.order is None and not causal_structs(codec)

    @classmethod
    def _linked(cls, codec: Any, fields: dict[str, Binding], statistics: Statistics) -> tuple[Any, dict[str, Binding]]:
        """Tie fields to their siblings by the rules that hold, and choose an order that suits them if it is free."""
        # What sorts a list is drawn first, and lists last, since their embeddings lose detail.
        if is_free := cls._is_order_free(codec):
            codec = replace(codec, order=sorted(codec.fields, key=lambda name: fields[name].turn))
        linkable = {name: field for name, field in fields.items() if name not in codec.sinks}
        found = list(find_links(linkable, codec.parents, statistics, may_reorder=is_free))
        fields = fields | {name: field for name, _, field in found}
        if is_free:
            links = {name: parent for name, parent, _ in found}
            codec = replace(codec, order=_parents_first(list(codec.parents), links, fields))
        return codec, fields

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
            "decoder": {"kind": codec.decoder_name, **{name: getattr(codec, name) for name in _DECODER_SIZES}},
        }

    @classmethod
    def restore_codec(cls, node: Json, fields: Mapping[str, Codec], **settings: Any) -> FieldsCodec:
        """Give the struct in which `fields` have the parents that the node describes."""
        return StructCodec(fields, node["order"], sinks=node["sinks"], **settings)

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        types, decoder = {field.name: field.type for field in place.type}, node["decoder"]
        fields = {name: place.restore(field, types[name], name) for name, field in node["fields"]}
        codec = cls.restore_codec(
            node,
            {name: field.codec for name, field in fields.items()},
            saved=Arrangement(
                tuple(node["embedding_order"]), frozenset(node["indirect"]), frozenset(node["null_marks"])
            ),
            widest_embedding=node["widest_embedding"],
            decoder=decoder["kind"],
            **{name: decoder[name] for name in _DECODER_SIZES},
        )
        return cls(place.path, place.type, codec, parts={name: fields[name] for name in types})


@binds(CausalStructCodec)
@dataclass(frozen=True, eq=False)
class CausalStructBinding(StructBinding):
    kind = "causal struct"

    @cached_property
    def structure(self) -> Structure:
        graph, steps = self.codec.whole_graph, {name: name for name in self.parts}
        return Structure(steps, self.codec.parents, True, graph.edges, graph.all_blocks, self.codec.sinks)

    @classmethod
    def _placed(cls, codec: CausalStructCodec) -> tuple[str, ...]:
        return codec.graph.nodes

    @classmethod
    def _is_order_free(cls, codec: CausalStructCodec) -> bool:
        return False

    def _describe_parents(self) -> Json:
        graph = self.codec.whole_graph
        return {"graph": {name: getattr(graph, name) for name in ("nodes", "edges", "blocks", *ROLES)}}

    @classmethod
    def restore_codec(cls, node: Json, fields: Mapping[str, Codec], **settings: Any) -> FieldsCodec:
        graph = node["graph"]
        edges = tuple((tuple(cause), tuple(effect)) for cause, effect in graph["edges"])
        placed = CausalGraph(tuple(graph["nodes"]), edges, tuple(map(tuple, graph["blocks"])))
        others = {name: role for role in ROLES for name in graph[role]}
        return CausalStructCodec(fields, placed, others, sinks=node["sinks"], **settings)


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


def _parents_first(order: list[str], links: Mapping[str, str], fields: Mapping[str, Binding]) -> list[str]:
    """A field that must wait for a text waits for them all, since a run of texts compiles once."""
    before = nx.DiGraph({name: [] for name in order})
    referred = ((path[0], name) for name in order for path in fields[name].codec.references)
    before.add_edges_from((parent, name) for parent, name in referred if parent in fields and parent != name)
    ranks = {name: (3 if fields[name].codec.composite else 1, place) for place, name in enumerate(order)}
    ranks |= {name: (2, 0) for name, parent in links.items() if fields[parent].turn == _TEXT != fields[name].turn}
    return list(nx.lexicographical_topological_sort(before, ranks.get))
