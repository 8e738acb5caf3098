"""`from_schema`: an unfitted codec tree, for a graph in any form."""

import os
from typing import Any

import pyarrow as pa

from nestcodec.codecs import Codec
from nestcodec.codecs.structs import DecoderName
from nestcodec.codecs_causal.struct import refuse_unplaced, unplaced
from nestcodec.files import read_graph
from nestcodec.schemas.build import Others, Overrides, declarations, draft
from nestcodec.schemas.types import field_paths, record_type


def opened(graph: Any) -> Any:
    return read_graph(graph) if isinstance(graph, str | os.PathLike) else graph


def from_schema(
    schema: pa.Schema,
    graph: Any = None,
    others: Others = None,
    codecs: Overrides = None,
    decoder: DecoderName | None = None,
) -> Codec:
    """Build an unfitted codec tree, which `fit(data, codec=tree)` trains.

    `fit` drops the `Optional` of a field that has no nulls, and may find a string to be text or a key.

    Args:
        schema: the data's Arrow schema.
        graph: (cause, effect) pairs of dotted paths, a `networkx.DiGraph`, or a DOT, GML or CSV file.
        others: "causes" or "effects", the role of fields that the graph leaves out; or a role for each path.
        codecs: for any path, a codec or one of "number", "category", "text" and "key".
        decoder: "edges", "pooled" or the paper's "attention", for every struct.

    >>> visit = pa.struct([pa.field("dose", pa.float64(), False), pa.field("cured", pa.bool_(), False)])
    >>> schema = pa.schema([("age", pa.int64()), pa.field("visits", pa.list_(pa.field("item", visit, False)), False)])
    >>> from_schema(schema, graph=[("age", "visits.dose"), ("visits.dose", "visits.cured")])
    CausalStruct
    ├─ age: Optional Numerical
    └─ visits: List of CausalStruct  <- age
       ├─ dose: Numerical
       └─ cured: Categorical  <- dose
    """
    codec = draft(schema, opened(graph), others, codecs, decoder)
    left_out, declared = unplaced(codec), declarations(codec)
    floats = {path for path, kind in field_paths(record_type(schema)) if pa.types.is_floating(kind)}
    may_need_no_place = ("open", "key", "constant", "text")
    if any(path in floats or declared.get(path) not in may_need_no_place for path in left_out):
        refuse_unplaced(left_out)
    return codec
