"""Describes a fitted tree in the words of docs/model-file.md, which name no class. `restoration` reads them back."""

from functools import singledispatch

import numpy as np
import pyarrow as pa

from nestcodec.codecs.match import Match
from nestcodec.codecs.scale import Scale
from nestcodec.codecs_causal import CausalStructCodec
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.keys import KeyFormat
from nestcodec.schemas.labelled import SpecialFloatAdapter, TextAdapter
from nestcodec.schemas.leaves import CategoryAdapter, ConstantAdapter, NumberAdapter, OwnCodecAdapter
from nestcodec.schemas.nested import ListAdapter, OptionalAdapter, StructAdapter
from nestcodec.schemas.stand_ins import StandIns, Templates
from nestcodec.storage.container import Json
from nestcodec.storage.own import describe_setting


def _mechanism(kind: str, **settings: Json) -> Json:
    return {"kind": kind, "version": 1, **settings}


@singledispatch
def describe(adapter: Adapter) -> Json:
    raise NotImplementedError(type(adapter))


def _marginal(scale: Scale) -> Json:
    scaling = scale.scaling
    return {
        "knots": scale.knots,
        "normal_scores": scale.scores,
        "bounds": [bound if np.isfinite(bound) else None for bound in (scale.low, scale.high)],
        "atoms": scale.atoms,
        "atom_shares": scale.shares,
        "only_atoms": scale.closed,
        "centre": scaling.centre,
        "warps": scaling.warps,
        "reach": scaling.reach,
        "mean": scaling.mean,
        "deviation": scaling.deviation,
    }


def _dependency(match: Match | None) -> Json:
    return match and {"breaks": match.breaks, "parent_groups": match.parent_groups, "own_groups": match.own_groups}


def _key_format(keys: KeyFormat) -> Json:
    return {
        "scattered": keys.scattered,
        "first": keys.first,
        "cycle": keys.cycle,
        "stride": keys.stride,
        "alphabets": keys.alphabets,
        "fixed_length": keys.fixed_length,
    }


def _stand_ins(source: StandIns) -> Json:
    if isinstance(source, KeyFormat):
        return {"keys": _key_format(source)}
    return {"templates": source.texts} if isinstance(source, Templates) else {"values": source}


@describe.register
def _number(adapter: NumberAdapter) -> Json:
    codec, grid = adapter.codec, adapter.grid
    return _mechanism(
        "number",
        note=codec.note,
        grid={"origin": grid.origin, "unit": grid.unit, "decimals": grid.decimals, "whole": grid.whole},
        stated_bounds=[None if bound is None else pa.array([bound]) for bound in (codec.low, codec.high)],
        takes_rules=codec.rules,
        marginal=_marginal(adapter.scale),
        exact_atoms=adapter.atoms,
        steps=codec.steps and _marginal(codec.steps),
        steps_from=codec.steps_from,
        embeds_steps=codec.sizes.scales > 1,
        side=codec.side,
        repeat_share=codec.echo_share,
        dependency=_dependency(codec.match),
        falls=adapter.falls,
        vector_size=codec.atom_vector_size,
        logistics=codec.logistics,
        score_limits=codec.score_limits,
        blend_rate=codec.blend_rate,
    )


@describe.register
def _category(adapter: CategoryAdapter) -> Json:
    codec = adapter.codec
    return _mechanism(
        "category",
        note=codec.note,
        labels=adapter.labels,
        shares=codec.shares,
        least_share=codec.least_share,
        draws_rare=codec.draws_rare,
        stand_ins=None if adapter.stand_ins is None else {"count": codec.stand_ins, **_stand_ins(adapter.stand_ins)},
        ordered=bool(codec.ordered),
        takes_rules=codec.rules,
        dependency=_dependency(codec.match),
        vector_size=codec.embedding_size,
    )


@describe.register
def _constant(adapter: ConstantAdapter) -> Json:
    note = adapter.codec.note
    if adapter.keys is None:
        return _mechanism("constant", note=note)
    return _mechanism("key", note=note, format=_key_format(adapter.keys))


@describe.register
def _own(adapter: OwnCodecAdapter) -> Json:
    return _mechanism("own", codec=describe_setting(adapter.codec))


@describe.register
def _text(adapter: TextAdapter) -> Json:
    return _mechanism(
        "text",
        frequent=describe(adapter.frequent),
        spelling=describe(adapter.spelling),
        embeds_spelling=adapter.codec.reveals,
        trained_share=adapter.share,
        most_spellings=adapter.variety,
    )


@describe.register
def _special_float(adapter: SpecialFloatAdapter) -> Json:
    labels = adapter.codec.labels
    return _mechanism(
        "float",
        shares=labels.shares,
        least_share=labels.least_share,
        vector_size=labels.embedding_size,
        finite=describe(adapter.finite),
    )


@describe.register
def _optional(adapter: OptionalAdapter) -> Json:
    if adapter.codec.share == 1:
        return describe(adapter.inner) | {"embeds_null_mark": True}
    return _mechanism("optional", present_share=adapter.codec.share, value=describe(adapter.inner))


@describe.register
def _list(adapter: ListAdapter) -> Json:
    codec = adapter.codec
    return _mechanism(
        "list",
        note=codec.note,
        lengths=[codec.least, codec.cap],
        survival=codec.survival,
        occupancy=codec.occupancy,
        width=codec.width,
        stop_width=codec.stop_width,
        widest_condition=codec.widest_condition,
        item=describe(adapter.item),
    )


@describe.register
def _struct(adapter: StructAdapter) -> Json:
    codec = adapter.codec
    if isinstance(codec, CausalStructCodec):
        graph = codec.whole_graph
        roles = {"causes": graph.causes, "effects": graph.effects}
        parents: Json = {"graph": {"nodes": graph.nodes, "edges": graph.edges, "blocks": graph.blocks, **roles}}
    else:
        parents = {"order": [name for name in codec.parents if name not in codec.sinks]}
    return _mechanism(
        "struct",
        fields=[[name, describe(adapter.fields[name])] for name in codec.fields],
        **parents,
        sinks=list(codec.sinks),
        links=sorted(codec.links.items()),
        embedding_order=codec.arrangement.order,
        indirect=sorted(codec.arrangement.indirect),
        widest_embedding=codec.widest_embedding,
        decoder={
            "kind": codec.decoder_name,
            "width": codec.width,
            "layers": codec.layers,
            "heads": codec.heads,
            "direct_parents": codec.direct_parents,
            "pool": codec.pool,
        },
    )
