"""Binds a codec tree to training data: finds each field's vocabulary, marginal, nulls and rules."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from nestcodec.codecs import Codec
from nestcodec.codecs_causal.struct import causal_structs, refuse_unplaced, unplaced
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError, warn
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.base import fit_as
from nestcodec.schemas.build import declarations
from nestcodec.schemas.statistics import Declared, Statistics
from nestcodec.schemas.statistics.people import Key, survey
from nestcodec.schemas.statistics.sample import SampleStatistics
from nestcodec.schemas.types import Dictionaries

Constrain = Callable[[Binding, Any], Binding]  # ties rules into a tree, given the records' statistics


def declared_in(codec: Codec, public: frozenset[Path] = frozenset(), subject: Path | None = None) -> Declared:
    """Give all that the user has said of the fields, by the tree and beside it."""
    said = declarations(codec)
    edges = [(at, *edge) for at, struct in causal_structs(codec).items() for edge in struct.graph.edges]

    def paths(*wanted: str) -> frozenset[Path]:
        return frozenset(path for path, declaration in said.items() if declaration in wanted)

    return Declared(
        public,
        subject,
        keys=paths("key"),
        numbers=paths("number"),
        categories=paths("category", "text"),
        causes=frozenset((*at, *cause) for at, cause, _ in edges),
        effects=frozenset((*at, *effect) for at, _, effect in edges),
    )


def bind_records(codec: Codec, statistics: Statistics, constrain: Constrain | None = None) -> Binding:
    """Give the tree of bindings, whose `codec` is the fitted one."""
    root = fit_as(codec, statistics)
    refuse_unplaced(unplaced(root.codec))
    root = (constrain(root, statistics) if constrain else root).settled()
    for path in root.codec.references:
        raise NestcodecError(
            f"A codec refers to {dotted(path)!r}, which is no field of a struct around it. Correct it."
        )
    return root


def infer(
    codec: Codec,
    schema: pa.Schema,
    records: pa.Array,
    dictionaries: Dictionaries,
    declared: Declared | None = None,
    constrain: Constrain | None = None,
) -> Binding:
    """Bind the tree under the five-record rule. `dictionaries` orders the labels of some fields."""
    if not codec.composite:
        raise NestcodecError(f"A table's codec is a StructCodec or a CausalStructCodec, not {type(codec).__name__}.")
    declared = declared or declared_in(codec)
    found = survey(records, (), declared)
    root = bind_records(codec, SampleStatistics.of(records, schema, dictionaries, declared, found), constrain)
    if declared.subject is None and found.people is not None and found.people.distinct < 0.9 * len(records):
        _warn_of_repeated_rows(found.people, root)
    return root


def _warn_of_repeated_rows(people: Key, root: Binding) -> None:
    key = dotted(people.path)
    # Of the leaves that have levels, those that need no place are categories of mostly stand-ins.
    leaves = (one for one in root.walk() if one is one.leaf and one.needs_no_place)
    made_up = ", ".join(repr(dotted(leaf.path)) for leaf in leaves if leaf.leaf.levels is not None)
    together = f"pass subject={key!r} (--subject)" if len(people.path) == 1 else "nest them"
    warn(
        f"The data has several rows for each {key!r}, so values are counted by that key, and samples treat the rows as "
        f"unrelated. To keep each one's rows together, {together}."
        + (f" Mostly made up: {made_up}. If one is no secret, name it in public= (--public)." if made_up else "")
    )
