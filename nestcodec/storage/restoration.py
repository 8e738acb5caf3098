"""Builds a fitted tree from its description. Every setting comes from the file, and none from today's defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.codecs import (
    CategoricalCodec,
    Codec,
    ConstantCodec,
    EitherCodec,
    ListCodec,
    NumericalCodec,
    OptionalCodec,
    StructCodec,
)
from nestcodec.codecs.fields import FieldsCodec
from nestcodec.codecs.match import Match, Sizes
from nestcodec.codecs.scale import Scale, Scaling
from nestcodec.codecs.stacking import Arrangement
from nestcodec.codecs_causal import CausalGraph, CausalStructCodec
from nestcodec.codecs_causal.struct import ROLES
from nestcodec.common.names import Path, field_error
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.alike import padded_again
from nestcodec.schemas.grid import Grid
from nestcodec.schemas.keys import KeyFormat
from nestcodec.schemas.labelled import SPECIAL_NOTE, SpecialFloatAdapter, TextAdapter
from nestcodec.schemas.leaves import CategoryAdapter, ConstantAdapter, NumberAdapter, OwnCodecAdapter
from nestcodec.schemas.nested import ListAdapter, OptionalAdapter, StructAdapter
from nestcodec.schemas.stand_ins import StandIns, Templates
from nestcodec.storage.container import Json
from nestcodec.storage.own import Classes, restore_setting


@dataclass(frozen=True)
class Place:
    """Where a mechanism stands in the record, with the field's plain type."""

    path: Path
    type: pa.DataType
    classes: Classes

    def of(self, kind: pa.DataType, *names: str) -> "Place":
        return Place((*self.path, *names), kind, self.classes)


def restore(node: Json, place: Place) -> Any:
    if (build := _MECHANISMS.get((node["kind"], node["version"]))) is None:
        raise field_error(place.path, f"this release lacks version {node['version']} of {node['kind']!r}. Upgrade it.")
    adapter = build(node, place)
    if node.get("embeds_null_mark"):
        return OptionalAdapter(place.path, OptionalCodec(adapter.codec, 1.0), adapter)
    return adapter


def _marginal(node: Json) -> Scale:
    low, high = node["bounds"]
    return Scale(
        node["knots"],
        node["normal_scores"],
        -np.inf if low is None else low,
        np.inf if high is None else high,
        node["atoms"],
        node["atom_shares"],
        node["only_atoms"],
        Scaling(node["centre"], node["warps"], tuple(node["reach"]), node["mean"], node["deviation"]),
    )


def _dependency(node: Json) -> Match | None:
    return node and Match(node["breaks"], node["parent_groups"], node["own_groups"])


def _key_format(node: Json) -> KeyFormat:
    space = node["first"], node["cycle"], node["stride"]
    return KeyFormat(node["scattered"], *space, tuple(node["alphabets"]), node["fixed_length"])


def _stand_ins(node: Json) -> StandIns | None:
    if "keys" in node:
        return _key_format(node["keys"])
    return Templates(node["templates"]) if "templates" in node else node.get("values")


def _number(node: Json, place: Place) -> Adapter:
    grid = Grid(*(node["grid"][name] for name in ("origin", "unit", "decimals", "whole")))
    low, high = (None if bound is None else bound[0].as_py() for bound in node["stated_bounds"])
    codec = NumericalCodec(
        low=low,
        high=high,
        whole=grid.whole,
        rules=node["takes_rules"],
        scale=_marginal(node["marginal"]),
        unit=1.0 if grid.whole else grid.unit,
        steps=node["steps"] and _marginal(node["steps"]),
        steps_from=node["steps_from"],
        side=node["side"],
        echo_share=node["repeat_share"],
        match=_dependency(node["dependency"]),
        padding=Sizes(scales=1 + node["embeds_steps"]),
        note=node["note"],
        vector_size=node["vector_size"],
        logistics=node["logistics"],
        score_limits=tuple(node["score_limits"]),
        blend_rate=node["blend_rate"],
    )
    return NumberAdapter(place.path, codec, place.type, grid, node["exact_atoms"], node["falls"])


def _classes(node: Json, **settings: Any) -> CategoricalCodec:
    return CategoricalCodec(
        shares=node["shares"], least_share=node["least_share"], vector_size=node["vector_size"], **settings
    )


def _category(node: Json, place: Place) -> Adapter:
    codec = _classes(
        node,
        ordered=node["ordered"],
        rules=node["takes_rules"],
        draws_rare=node["draws_rare"],
        match=_dependency(node["dependency"]),
        note=node["note"],
        stand_ins=node["stand_ins"]["count"] if node["stand_ins"] else 0,
    )
    return CategoryAdapter(place.path, codec, place.type, node["labels"], _stand_ins(node["stand_ins"] or {}))


def _constant(node: Json, place: Place) -> Adapter:
    return ConstantAdapter(place.path, ConstantCodec(note=node["note"]), place.type)


def _key(node: Json, place: Place) -> Adapter:
    return ConstantAdapter(place.path, ConstantCodec(True, node["note"]), place.type, _key_format(node["format"]))


def _own(node: Json, place: Place) -> Adapter:
    return OwnCodecAdapter(place.path, restore_setting(node["codec"], place.classes), place.type)


def _text(node: Json, place: Place) -> Adapter:
    frequent, spelling = restore(node["frequent"], place), restore(node["spelling"], place.of(pa.list_(pa.uint32())))
    codec = EitherCodec(frequent.codec, spelling.codec, node["embeds_spelling"], "Text")
    return TextAdapter(place.path, codec, frequent, spelling, node["trained_share"], node["most_spellings"])


def _special_float(node: Json, place: Place) -> Adapter:
    labels, finite = _classes(node, draws_rare=True, note=SPECIAL_NOTE), restore(node["finite"], place)
    return SpecialFloatAdapter(place.path, EitherCodec(labels, finite.codec, True, "Float"), finite)


def _optional(node: Json, place: Place) -> Adapter:
    value = restore(node["value"], place)
    return OptionalAdapter(place.path, OptionalCodec(value.codec, node["present_share"]), value)


def _list(node: Json, place: Place) -> Adapter:
    item, (least, cap) = restore(node["item"], place.of(place.type.value_type)), node["lengths"]
    names = ("width", "survival", "occupancy", "note", "stop_width", "widest_condition")
    return ListAdapter(place.path, ListCodec(item.codec, cap, least, **{name: node[name] for name in names}), item)


def struct_codec(node: Json, fields: Mapping[str, Codec], **settings: Any) -> FieldsCodec:
    """Give the struct in which `fields` have the parents that the node describes."""
    if "graph" not in node:
        return StructCodec(fields, node["order"], sinks=node["sinks"], **settings)
    graph = node["graph"]
    edges = tuple((tuple(cause), tuple(effect)) for cause, effect in graph["edges"])
    placed = CausalGraph(tuple(graph["nodes"]), edges, tuple(map(tuple, graph["blocks"])))
    others = {name: role for role in ROLES for name in graph[role]}
    return CausalStructCodec(fields, placed, others, sinks=node["sinks"], **settings)


def _struct(node: Json, place: Place) -> Adapter:
    types, decoder = {field.name: field.type for field in place.type}, node["decoder"]
    fields = padded_again({name: restore(field, place.of(types[name], name)) for name, field in node["fields"]})
    codec = struct_codec(
        node,
        {name: field.codec for name, field in fields.items()},
        links=dict(node["links"]),
        saved=Arrangement(tuple(node["embedding_order"]), frozenset(node["indirect"])),
        widest_embedding=node["widest_embedding"],
        decoder=decoder["kind"],
        **{name: decoder[name] for name in ("width", "layers", "heads", "direct_parents", "pool")},
    )
    return StructAdapter(place.path, codec, {name: fields[name] for name in types})


_MECHANISMS: Mapping[tuple[str, int], Callable[[Json, Place], Adapter]] = {
    ("number", 1): _number,
    ("category", 1): _category,
    ("constant", 1): _constant,
    ("key", 1): _key,
    ("own", 1): _own,
    ("text", 1): _text,
    ("float", 1): _special_float,
    ("optional", 1): _optional,
    ("list", 1): _list,
    ("struct", 1): _struct,
}
