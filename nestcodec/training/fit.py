"""`fit`: from any table to a model."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from threadpoolctl import threadpool_limits

from nestcodec.codecs import Codec
from nestcodec.codecs.structs import DecoderName
from nestcodec.codecs_causal.struct import causal_structs
from nestcodec.common.names import ROWS
from nestcodec.errors import NestcodecError, warn
from nestcodec.evaluation.graph_check import Finding, check_graph
from nestcodec.files import as_dataset
from nestcodec.files.atomic import PathLike
from nestcodec.model import Model
from nestcodec.queries.records import records_like
from nestcodec.queries.results import sample_schema
from nestcodec.runtime.compiled import initial_params
from nestcodec.schemas.build import Others, Overrides, check_limits, draft, without
from nestcodec.schemas.from_schema import opened
from nestcodec.schemas.infer import declared_in, infer
from nestcodec.schemas.paths import find_field
from nestcodec.schemas.types import field_paths, record_type
from nestcodec.subjects.panel import Panel
from nestcodec.training.corpus import MIN_TRAINING_RECORDS, open_corpus, validation_table
from nestcodec.training.loop import train
from nestcodec.training.settings import Settings
from nestcodec.training.trainer import Trainer


def fit(
    data: Any,
    graph: Any = None,
    others: Others = None,
    seed: int | None = None,
    *,
    codec: Codec | None = None,
    codecs: Overrides = None,
    drop: Iterable[Any] | str = (),
    subject: str | None = None,
    order_by: str | Sequence[str] | None = None,
    public: Iterable[Any] | str = (),
    decoder: DecoderName | None = None,
    trainer: Trainer | None = None,
    validation: Any = None,
    max_epochs: float | None = None,
    max_seconds: float | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit a model. Nothing has to be tuned.

    Args:
        data: an Arrow table or dataset, a pandas or polars frame, dictionaries, or a path.
        graph, others, codecs, decoder: as for `from_schema`.
        seed: makes the fit repeatable.
        codec: a tree from `from_schema`, or composed by hand, in place of those four.
        drop: paths of fields to leave out.
        subject: the column that says whose each row is, where a person or case has several. Their rows are then
            modelled together, and samples come back flat.
        order_by: the columns that put a subject's rows in order, such as a date. By default, the table's order.
        public: paths of fields whose values are no secret, and so are stored however rare they are.
        trainer: a `Trainer`, to replace the batcher, the gradient estimator or the optimiser.
        validation: records for early stopping, in place of a held-out part of the data.
        max_epochs, max_seconds: limits on training, to which the schedule is shortened.
        checkpoint: a file in which a long fit keeps its state. If it exists, the fit goes on from there to the
            result of an unbroken run; at the end it is removed.
        progress: whether to show a bar. By default, only on a terminal.
    """
    settings = Settings.of(seed, trainer, max_epochs, max_seconds, checkpoint, progress)
    dataset = as_dataset(data)
    if not dataset.schema.names:
        raise NestcodecError("The data is empty: it has no fields. Check that the right file or table was given.")
    schema = flat = without(dataset.schema, _paths(drop))
    held_out = validation_table(None if validation is None else records_like(validation, dataset.schema))
    panel, times, keys = None, [], {}
    if subject is not None:
        panel, dataset, held_out = _by_subject(dataset.to_table().select(flat.names), held_out, subject, order_by)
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
    released = frozenset(find_field(path, record_type(schema), "`public`") for path in _paths(public))
    declared = declared_in(codec, released, None if subject is None else (subject,))
    with open_corpus(dataset, schema, held_out, settings.seed, declared) as corpus:
        root = infer(codec, schema, corpus.sample, corpus.dictionaries, declared)
        findings = _check_graph(root.codec, corpus.sample)
        params, history = train(root, corpus, initial_params(root.codec, settings.seed), settings)
    labels = {path[1:] if panel and path[0] == ROWS else path: own for path, own in root.released_labels().items()}
    return Model(sample_schema(flat, labels), root, params, history, findings, panel)


def _paths(paths: Iterable[Any] | str) -> Iterable[Any]:
    return [paths] if isinstance(paths, str) else paths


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
