"""Binds a codec tree to training data: finds each field's vocabulary, scale, nulls and rules."""

from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
import pyarrow as pa

from nestcodec.codecs import Codec, ConstantCodec, ListCodec, OptionalCodec, StructCodec
from nestcodec.codecs.fields import FieldsCodec
from nestcodec.codecs_causal import CausalStructCodec
from nestcodec.codecs_causal.struct import refuse_unplaced
from nestcodec.common.arrays import is_list, list_parts, stored, valid_rows
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError, suggestion, warn
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.alike import made_alike
from nestcodec.schemas.build import causal_structs, unplaced
from nestcodec.schemas.column import Column
from nestcodec.schemas.infer_categories import is_made_up
from nestcodec.schemas.infer_leaves import fit_leaf, fit_lengths
from nestcodec.schemas.labelled import TextAdapter
from nestcodec.schemas.leaves import CategoryAdapter, ConstantAdapter
from nestcodec.schemas.nested import ListAdapter, OptionalAdapter, StructAdapter, bare, in_place_of_bare, too_long
from nestcodec.schemas.people import Declared, Key, Survey, followed_key, survey
from nestcodec.schemas.relations import Leaf, find_links
from nestcodec.schemas.types import Dictionaries, item_field


def infer(
    codec: Codec, schema: pa.Schema, records: pa.Array, dictionaries: Dictionaries, declared: Declared | None = None
) -> StructAdapter:
    """Give the adapter tree, whose `codec` is the fitted one. `dictionaries` orders the labels of some fields."""
    if not isinstance(codec, FieldsCodec):
        raise NestcodecError(f"A table's codec is a StructCodec or a CausalStructCodec, not {type(codec).__name__}.")
    edges = [
        ((*path, *cause), (*path, *effect))
        for path, struct in causal_structs(codec).items()
        for cause, effect in struct.graph.edges
    ]
    declared = declared or Declared.of(codec, frozenset(), None)
    inference = _Inference(dictionaries, declared, {cause for cause, _ in edges}, {effect for _, effect in edges})
    found = survey(records, (), declared)
    owner = np.arange(len(records)) if found.people is None else found.people.groups
    root = inference.struct(codec, _surveyed(Column((), pa.field("", pa.struct(schema)), records, owner), found))
    refuse_unplaced([path for path, _ in unplaced(root.codec)])
    if declared.subject is None and found.people is not None and found.people.distinct < 0.9 * len(records):
        _warn_of_repeated_rows(found.people, root)
    return root


def _surveyed(column: Column, found: Survey) -> Column:
    return column._replace(keys=(*column.keys, *found.repeated), identifiers=found.identifiers)


def _warn_of_repeated_rows(people: Key, root: Adapter) -> None:
    key = dotted(people.path)
    made_up = ", ".join(repr(dotted(a.path)) for a in root.walk() if isinstance(a, CategoryAdapter) and is_made_up(a))
    together = f"pass subject={key!r} (--subject)" if len(people.path) == 1 else "nest them"
    warn(
        f"The data has several rows for each {key!r}, so values are counted by that key, and samples treat the rows as "
        f"unrelated. To keep each one's rows together, {together}."
        + (f" Mostly made up: {made_up}. If one is no secret, name it in public= (--public)." if made_up else "")
    )


def _needs_no_place(adapter: Adapter) -> bool:
    return isinstance(bare(adapter), ConstantAdapter) or is_made_up(bare(adapter))


@dataclass(frozen=True)
class _Inference:
    dictionaries: Dictionaries
    declared: Declared
    causes: set[Path]
    effects: set[Path]

    def field(self, codec: Codec, column: Column) -> Adapter:
        """The data, not the tree, decides what is optional."""
        while isinstance(codec, OptionalCodec):
            codec = codec.inner
        present = column.where(valid_rows(column.values)) if column.values.null_count else column
        share = len(present.values) / max(len(column.values), 1)
        if column.declared.nullable and present.records < column.least_holders:
            note = f"null; fewer than {MIN_RECORDS} records hold a value" if present.records else "null"
            return ConstantAdapter(column.path, ConstantCodec(note=note), column.values.type)
        if isinstance(codec, ListCodec):
            adapter: Adapter = self.list(codec, present, share)
        elif isinstance(codec, FieldsCodec):
            adapter = self.struct(codec, present)
        else:
            adapter = fit_leaf(codec, present, self.dictionaries)
        if present is column:
            return adapter
        return OptionalAdapter(column.path, OptionalCodec(adapter.codec, share), adapter)

    def list(self, codec: ListCodec, column: Column, occupancy: float) -> ListAdapter:
        if not is_list(column.values.type):
            raise column.error(f"a ListCodec cannot model {column.declared.type}. Choose another codec.")
        lengths, values = list_parts(column.values)
        if lengths.max(initial=0) > codec.cap:
            raise too_long(column.path, lengths.max(), codec.cap)
        sequence = np.repeat(np.arange(len(lengths)), lengths)
        declared = item_field(stored(column.declared.type))
        items = column._replace(declared=declared, values=values, owner=column.owner[sequence], sequence=sequence)
        items = items._replace(leads=False, keys=tuple(groups[sequence] for groups in column.keys))
        item = self.field(codec.item, _surveyed(items, survey(values, column.path, self.declared, in_list=True)))
        codec = fit_lengths(replace(codec, item=item.codec), column, lengths, column.owner, occupancy)
        return ListAdapter(column.path, codec, item)

    def _counted(self, column: Column) -> Column:
        """What follows from a key is held by its keys, however many rows each has."""
        if self.declared.is_public(column.path):
            return column._replace(public=True, owner=np.arange(len(column.values)))
        groups = followed_key(column.values, column.keys)
        return column if groups is None else column._replace(owner=groups, follows_key=True)

    def _columns(self, codec: FieldsCodec, column: Column) -> dict[str, Column]:
        if not pa.types.is_struct(column.values.type):
            raise column.error(f"a {type(codec).__name__} cannot model {column.declared.type}. Choose another codec.")
        columns: dict[str, Column] = {}
        for field, values in zip(stored(column.declared.type), column.values.flatten(), strict=True):
            path = (*column.path, field.name)
            is_cause = path in self.causes
            in_graph = is_cause or path in self.effects
            part = column._replace(path=path, declared=field, values=values)
            columns[field.name] = self._counted(part._replace(leads=not columns, in_graph=in_graph, is_cause=is_cause))
        for name in codec.fields.keys() - columns.keys():
            spelled = dotted((*column.path, name))
            raise NestcodecError(f"The codec has a field {spelled!r} that the data lacks. {suggestion(name, columns)}")
        for name in columns.keys() - codec.fields.keys():
            raise columns[name].error("the codec has no such field. Add a codec for it, or drop it.")
        return columns

    def struct(self, codec: FieldsCodec, column: Column) -> StructAdapter:
        columns = self._columns(codec, column)
        fields = {name: self.field(codec.fields[name], part) for name, part in columns.items()}
        placed = codec.graph.nodes if isinstance(codec, CausalStructCodec) else ()
        sinks = [
            name for name in fields if name not in placed and (name in codec.sinks or _needs_no_place(fields[name]))
        ]
        sinks.sort(key=lambda name: not _is_text(fields[name]))
        codec = replace(
            codec, fields={name: fields[name].codec for name in codec.fields}, sinks=sinks, links={}, saved=None
        )
        if isinstance(codec, CausalStructCodec) and codec.unplaced:
            return StructAdapter(column.path, codec, fields)  # `infer` refuses it, together with any others
        # A plain struct's order is free, unless it orders causal structs.
        if isinstance(codec, StructCodec) and codec.order is None and not causal_structs(codec):
            codec = replace(codec, order=sorted(codec.fields, key=lambda name: _rank(fields[name])))
            fields, links = _linked(codec, fields, columns, reorder=True)
            codec = replace(codec, order=_parents_first(list(codec.parents), links, fields))
        else:
            fields, links = _linked(codec, fields, columns, reorder=False)
        fields = made_alike(fields)
        codec = replace(codec, fields={name: fields[name].codec for name in codec.fields}, links=links)
        return StructAdapter(column.path, codec, fields)


def _linked(
    codec: FieldsCodec, fields: dict[str, Adapter], columns: dict[str, Column], reorder: bool
) -> tuple[dict[str, Adapter], dict[str, str]]:
    """Give the fields with the rules that tie them to a sibling, and each one's sibling."""
    leaves = {name: Leaf.of(bare(fields[name]), columns[name]) for name in fields if name not in codec.sinks}
    found = list(find_links({name: leaf for name, leaf in leaves.items() if leaf}, codec.parents, reorder))
    ruled = {name: in_place_of_bare(fields[name], adapter) for name, _, adapter in found}
    return fields | ruled, {name: parent for name, parent, _ in found}


def _parents_first(order: list[str], links: dict[str, str], fields: dict[str, Adapter]) -> list[str]:
    """A field that must wait for a text waits for them all, since a run of texts compiles once."""
    before = nx.DiGraph({name: [] for name in order})
    before.add_edges_from((parent, name) for name, parent in links.items())
    ranks = {name: (3 if fields[name].codec.composite else 1, place) for place, name in enumerate(order)}
    ranks |= {name: (2, 0) for name in links if _is_text(fields[links[name]]) and not _is_text(fields[name])}
    return list(nx.lexicographical_topological_sort(before, ranks.get))


def _is_text(adapter: Adapter) -> bool:
    return isinstance(bare(adapter), TextAdapter)


def _rank(adapter: Adapter) -> int:
    """Draw what sorts a list first, and lists last, since their embeddings lose detail."""
    if getattr(bare(adapter).codec, "steps", None) is not None:
        return 0
    return 3 if adapter.codec.composite else 2 if _is_text(adapter) else 1
