"""The steps from a table to its inferred tree, which a fit and a confidence interval share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds
from threadpoolctl import threadpool_limits

from nestcodec.codecs import Codec
from nestcodec.codecs.structs import DecoderName
from nestcodec.codecs_causal.struct import causal_structs
from nestcodec.common.names import ROWS
from nestcodec.constraints import constrain
from nestcodec.constraints.declared import Choices, Rules
from nestcodec.constraints.promises import Source
from nestcodec.errors import NestcodecError, warn
from nestcodec.evaluation.graph_check import Finding, check_graph
from nestcodec.files import as_dataset
from nestcodec.files.streams import tables
from nestcodec.queries.records import records_like
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.build import Others, Overrides, check_limits, draft, without
from nestcodec.schemas.from_schema import opened
from nestcodec.schemas.infer import declared_in, infer
from nestcodec.schemas.paths import find_field
from nestcodec.schemas.statistics import Declared
from nestcodec.schemas.types import as_records, field_paths, record_type
from nestcodec.subjects.panel import Panel
from nestcodec.training.corpus import MIN_TRAINING_RECORDS, Corpus, open_corpus, validation_table


class Prepared(NamedTuple):
    """`schema` has the user's columns that are modelled. With a `panel`, the tree's records are whole subjects."""

    schema: pa.Schema
    root: Binding
    corpus: Corpus
    findings: list[Finding]
    panel: Panel | None
    declared: Declared


@contextmanager
def prepared(
    data: Any,
    seed: int,
    *,
    graph: Any = None,
    others: Others = None,
    codec: Codec | None = None,
    codecs: Overrides = None,
    drop: Iterable[Any] | str = (),
    subject: str | None = None,
    order_by: str | Sequence[str] | None = None,
    public: Iterable[Any] | str = (),
    rules: Rules = None,
    decoder: DecoderName | None = None,
    validation: Any = None,
) -> Iterator[Prepared]:
    """The arguments are those of `fit`. The corpus can be read until the block ends."""
    dataset = as_dataset(data)
    if not dataset.schema.names:
        raise NestcodecError("The data is empty: it has no fields. Check that the right file or table was given.")
    schema = flat = without(dataset.schema, as_paths(drop))
    held_out = validation_table(None if validation is None else records_like(validation, dataset.schema))
    panel, times, keys, row = None, [], {}, None
    if subject is not None:
        given = dataset
        panel, dataset, held_out = _by_subject(given.to_table().select(flat.names), held_out, subject, order_by)
        row = partial(_row_of, panel, given)
        schema, times, keys = panel.nested_schema(flat), [(ROWS, name) for name in panel.order_by], {(subject,): "key"}
    elif order_by:
        raise NestcodecError(
            "`order_by` sorts the rows of each subject. Name their column too, with subject= (--subject)."
        )
    if codec is None:
        codec = draft(schema, opened(graph), others, {**(codecs or {}), **keys}, decoder, times)
    elif graph is not None or others or codecs or decoder:
        raise NestcodecError("`codec` is a whole tree. Give `graph`, `others`, `codecs` and `decoder` to from_schema.")
    else:
        check_limits(schema)
    released = frozenset(find_field(path, record_type(schema), "`public`") for path in as_paths(public))
    declared = declared_in(codec, released, None if subject is None else (subject,))
    source = Source(partial(_columns, dataset, schema), row)
    tie = partial(constrain, choices=Choices.read(rules, record_type(schema)), source=source)
    with open_corpus(dataset, schema, held_out, seed, declared) as corpus:
        root = infer(codec, schema, corpus.sample, corpus.dictionaries, declared, tie)
        yield Prepared(flat, root, corpus, _check_graph(root.codec, corpus.sample), panel, declared)


def as_paths(paths: Iterable[Any] | str) -> Iterable[Any]:
    return [paths] if isinstance(paths, str) else paths


def _columns(dataset: ds.Dataset, schema: pa.Schema, names: Sequence[str]) -> Iterator[pa.Array]:
    return (as_records(table, pa.schema(map(schema.field, names))) for table in tables(dataset, names))


def _row_of(panel: Panel, dataset: ds.Dataset, subject: int, position: int) -> int:
    grouping = panel.grouping(dataset.to_table())
    return int(grouping.order[grouping.starts[subject] + position])


def _by_subject(
    table: pa.Table, held_out: pa.Table | None, subject: str, order_by: str | Sequence[str] | None
) -> tuple[Panel, ds.Dataset, pa.Table | None]:
    panel = Panel.of(table, subject, order_by)
    if len(records := panel.nest(table)) < MIN_TRAINING_RECORDS:
        raise NestcodecError(
            f"The column {subject!r} has only {len(records)} subjects, and a model needs {MIN_TRAINING_RECORDS}."
        )
    return panel, ds.dataset(records), held_out and panel.nest(held_out)


def _check_graph(codec: Codec, records: pa.Array) -> list[Finding]:
    in_data = {(), *(path[:-1] for path, _ in field_paths(records.type))}  # a struct may also model a string's parts
    parents = {
        path: {name: causes for name, causes in struct.parents.items() if name not in struct.sinks}
        for path, struct in causal_structs(codec).items()
        if path in in_data
    }
    with threadpool_limits(1):
        findings = check_graph(pa.Table.from_struct_array(records), parents) if parents else []
    if gross := [finding for finding in findings if finding.gross]:
        more = f" `model.findings` lists all {len(findings)} findings (`nestcodec info`)." if len(findings) > 1 else ""
        warn(f"The data contradicts the graph, so causal answers may be wrong: {gross[0]}{more}")
    return findings
