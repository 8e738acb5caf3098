"""From an Arrow schema and a graph of dotted paths to an unfitted codec tree."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import pyarrow as pa

from nestcodec.codecs import (
    CategoricalCodec,
    Codec,
    ConstantCodec,
    ListCodec,
    NumericalCodec,
    OptionalCodec,
    StructCodec,
    key_codec,
    text_codec,
)
from nestcodec.codecs.structs import DecoderName
from nestcodec.codecs_causal import Block, CausalGraph, CausalStructCodec
from nestcodec.codecs_causal.graph import members, nodes_and_edges
from nestcodec.common.arrays import is_list, is_quantity, is_text, stored
from nestcodec.common.names import Path, dotted, is_inside
from nestcodec.errors import NestcodecError, suggestion
from nestcodec.schemas.bindings import binding_class
from nestcodec.schemas.bindings.base import Declaration
from nestcodec.schemas.paths import find_field
from nestcodec.schemas.types import MAX_FIELDS, field_paths, item_field, plain, record_type

KINDS: Mapping[str, Callable[[], Codec]] = {
    "number": NumericalCodec,
    "category": CategoricalCodec,
    "text": text_codec,
    "key": key_codec,
}
Others = str | Mapping[Any, str] | None
Overrides = Mapping[Any, Codec | str] | None


def draft(
    schema: pa.Schema,
    graph: Any,
    others: Others,
    codecs: Overrides,
    decoder: DecoderName | None,
    causes: Iterable[Path] = (),
) -> Codec:
    """Build the tree. Fields that the graph leaves out are judged later, since they may be keys or free text.

    `causes` are causes of their siblings, unless the graph or their own entry in `others` says otherwise.
    """
    check_limits(schema)
    root = record_type(schema)
    if graph is None and others is not None:
        raise NestcodecError("`others` places the fields that a graph leaves out, but there is no graph. Pass one.")
    by_path = others.items() if isinstance(others, Mapping) else ()
    roles: dict[Path, Any] = {find_field(path, root, "`others`"): role for path, role in by_path}
    builder = _Builder(
        {} if graph is None else _split_graph(graph, root),
        {**dict.fromkeys(causes, "causes"), **(roles or {(): others})},
        {find_field(path, root, "`codecs`"): _named(codec, path) for path, codec in (codecs or {}).items()},
        decoder,
    )
    return builder.build(pa.field("", pa.struct(schema), nullable=False), (), in_list=False)


def check_limits(schema: pa.Schema) -> None:
    paths = Counter(path for path, _ in field_paths(pa.struct(schema)))
    if not paths:
        raise NestcodecError("The data has no fields. Check that the right file or table was given.")
    if len(paths) > MAX_FIELDS:
        raise NestcodecError(f"The data has {len(paths):,} fields, and the limit is {MAX_FIELDS:,}. Drop some.")
    for path, count in paths.items():
        if count > 1:
            raise NestcodecError(f"{count} fields are named {dotted(path)!r}. Rename all but one.")


def without(schema: pa.Schema, paths: Iterable[Any]) -> pa.Schema:
    """Remove fields, at any depth."""
    root = record_type(schema)
    dropped = {find_field(path, root, "`drop`") for path in paths}

    def prune(kind: pa.DataType, path: Path) -> pa.DataType:
        if not any(is_inside(gone, path) for gone in dropped):
            return kind
        kind = stored(kind)
        if is_list(kind):
            return pa.list_(item_field(kind).with_type(prune(item_field(kind).type, path)))
        return pa.struct([f.with_type(prune(f.type, (*path, f.name))) for f in kind if (*path, f.name) not in dropped])

    return pa.schema(prune(pa.struct(schema), ()), schema.metadata)


def declarations(codec: Codec) -> dict[Path, Declaration]:
    """Give what the choice of each field's codec says of the field."""
    found: dict[Path, Declaration] = {}
    for path, own in codec.field_codecs():
        if path not in found and (declaration := binding_class(own).declaration(own)) is not None:
            found[path] = declaration
    return found


def _named(codec: Codec | str, path: Any) -> Codec:
    if isinstance(codec, Codec):
        return codec
    if codec not in KINDS:
        raise NestcodecError(f"Field {path!r}: {codec!r} is not a codec. {suggestion(str(codec), KINDS)}")
    return KINDS[codec]()


def _split_graph(graph: Any, root: pa.DataType) -> dict[Path, CausalGraph]:
    """Give each struct that the graph enters its own part. An edge belongs where its two paths part."""
    nodes, edges = nodes_and_edges(graph)
    known = {dotted(path) for path, _ in field_paths(root)}

    def paths(node: Any) -> list[Path]:
        if isinstance(node, str) and node.startswith("{") and node.endswith("}") and node not in known:
            node = Block(*(name.strip() for name in node[1:-1].split(",")))
        return [find_field(name, root, "The graph") for name in members(node)]

    found = {node: paths(node) for node in nodes}
    placed: dict[Path, dict[str, None]] = defaultdict(dict, {(): {}})
    lifted, blocks = defaultdict(list), defaultdict(list)
    for group in found.values():
        for path in group:
            for depth, name in enumerate(path):
                placed[path[:depth]][name] = None
        if len({path[:-1] for path in group}) > 1:
            raise NestcodecError(f"The block of {', '.join(map(dotted, group))} must hold fields of one struct.")
        if len(group) > 1:
            blocks[group[0][:-1]].append(tuple(path[-1] for path in group))
    for cause, effect in (pair for first, second in edges for pair in product(found[first], found[second])):
        if cause != effect and (is_inside(effect, cause) or is_inside(cause, effect)):
            raise NestcodecError(
                f"The edge {dotted(cause)} -> {dotted(effect)} joins a field to a part of itself. Remove it."
            )
        shared = next((n for n, name in enumerate(cause) if name != effect[n]), len(cause) - 1)
        lifted[cause[:shared]].append((cause[shared:], effect[shared:]))
    return {path: CausalGraph(tuple(names), tuple(lifted[path]), tuple(blocks[path])) for path, names in placed.items()}


@dataclass(frozen=True)
class _Builder:
    graphs: Mapping[Path, CausalGraph]
    roles: Mapping[Path, Any]
    overrides: Mapping[Path, Codec]
    decoder: DecoderName | None

    def build(self, field: pa.Field, path: Path, in_list: bool) -> Codec:
        kind, override = stored(field.type), self.overrides.get(path)
        if override is not None and (not is_list(kind) or binding_class(override).takes_lists(override)):
            if path in self.graphs:
                raise NestcodecError(f"Field {dotted(path)!r} has its own codec, so put its edges in that codec.")
            return override
        if is_list(kind):
            codec: Codec = ListCodec(self.build(item_field(kind), path, in_list=True), provisional=override is None)
        elif pa.types.is_struct(kind) and kind.num_fields:
            codec = self._struct(kind, path, in_list)
        else:
            codec = _leaf(kind, path)
        return OptionalCodec(codec) if field.nullable else codec

    def _struct(self, kind: pa.DataType, path: Path, in_list: bool) -> Codec:
        fields = {field.name: self.build(field, (*path, field.name), in_list) for field in kind}
        if path not in self.graphs:
            return StructCodec(fields, decoder=self.decoder)
        self.graphs[path].parents(list(fields), path, in_list)
        roles = {name: self._role((*path, name)) for name in fields}
        others = {name: role for name, role in roles.items() if role is not None}
        return CausalStructCodec(fields, self.graphs[path], others, decoder=self.decoder)

    def _role(self, path: Path) -> Any:
        return self.roles.get(path) or (self._role(path[:-1]) if path else None)


def _leaf(kind: pa.DataType, path: Path) -> Codec:
    simple = plain(kind)
    if pa.types.is_null(simple) or simple == pa.struct([]):
        return ConstantCodec()
    if pa.types.is_boolean(simple):
        return CategoricalCodec()
    if is_text(simple) or (pa.types.is_dictionary(kind) and is_quantity(simple)):
        return CategoricalCodec(provisional=True)
    if is_quantity(simple):
        return NumericalCodec(provisional=pa.types.is_integer(simple) or pa.types.is_float64(simple))
    raise NestcodecError(
        f"Field {dotted(path)!r} has the unsupported type {kind}. Convert it, or leave it out with "
        f"drop=[{dotted(path)!r}] (--drop on the command line)."
    )
