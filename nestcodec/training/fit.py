"""`fit`: from any table to a model."""

import numbers
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import pyarrow as pa
import pyarrow.dataset as ds
from threadpoolctl import threadpool_limits

from nestcodec.codecs import Codec
from nestcodec.codecs.fields import DecoderName
from nestcodec.common.arguments import fresh_seed
from nestcodec.common.names import ROWS
from nestcodec.errors import NestcodecError, warn
from nestcodec.evaluation.graph_check import Finding, check_graph
from nestcodec.files import as_dataset
from nestcodec.files.atomic import PathLike, check_destination
from nestcodec.model import Model
from nestcodec.queries.records import records_like
from nestcodec.queries.results import sample_schema
from nestcodec.schemas.build import Others, Overrides, causal_structs, check_limits, draft, without
from nestcodec.schemas.from_schema import opened
from nestcodec.schemas.infer import infer
from nestcodec.schemas.metadata import released_labels
from nestcodec.schemas.paths import find_field
from nestcodec.schemas.people import Declared
from nestcodec.schemas.types import record_type
from nestcodec.subjects.panel import Panel
from nestcodec.training.checkpoint import Checkpoint
from nestcodec.training.corpus import MIN_TRAINING_RECORDS, open_corpus
from nestcodec.training.loop import Training
from nestcodec.training.processes import agreed
from nestcodec.training.schedule import Limits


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
        validation: records for early stopping, in place of a held-out part of the data.
        max_epochs, max_seconds: limits on training, to which the schedule is shortened.
        checkpoint: a file in which a long fit keeps its state. If it exists, the fit goes on from there to the
            result of an unbroken run; at the end it is removed.
        progress: whether to show a bar. By default, only on a terminal.
    """
    limits = Limits(_positive(max_epochs, "max_epochs"), _positive(max_seconds, "max_seconds"))
    dataset = as_dataset(data)
    if not dataset.schema.names:
        raise NestcodecError("The data is empty: it has no fields. Check that the right file or table was given.")
    schema = flat = without(dataset.schema, _paths(drop))
    held_out = None if validation is None else records_like(validation, dataset.schema).to_table()
    if held_out is not None and not held_out.num_rows:
        raise NestcodecError("`validation` has no records. Give some, or None to hold out a part of the data.")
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
    declared = Declared.of(codec, released, None if subject is None else (subject,))
    saved = None if checkpoint is None else _checkpoint(Path(os.path.expanduser(checkpoint)))
    notes = saved and saved.notes()
    seed = agreed(notes["seed"] if notes and seed is None else fresh_seed(seed))
    with open_corpus(dataset, schema, held_out, seed, declared) as corpus:
        root = infer(codec, schema, corpus.sample, corpus.dictionaries, declared)
        findings = _check_graph(root.codec, corpus.sample)
        training = Training(root, corpus, seed, limits)
        params, history = training.run(saved, progress)
    training.warn_if_cut_short()
    if saved is not None:
        saved.path.unlink(missing_ok=True)
    labels = {path[1:] if panel and path[0] == ROWS else path: own for path, own in released_labels(root).items()}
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


def _positive(limit: float | None, name: str) -> float | None:
    if limit is not None and not (isinstance(limit, numbers.Real) and limit > 0):
        raise NestcodecError(f"`{name}` must be a positive number, or None for no limit, not {limit!r}.")
    return limit


def _checkpoint(path: Path) -> Checkpoint:
    """Each process has read its own records up to its own place, so each keeps its own file."""
    path = path.with_name(f"{path.name}.{jax.process_index()}") if jax.process_count() > 1 else path
    check_destination(path)
    return Checkpoint(path)


def _check_graph(codec: Codec, records: pa.Array) -> list[Finding]:
    parents = {
        path: {name: causes for name, causes in struct.parents.items() if name not in struct.sinks}
        for path, struct in causal_structs(codec).items()
    }
    with threadpool_limits(1):
        findings = check_graph(pa.Table.from_struct_array(records), parents) if parents else []
    if gross := [finding for finding in findings if finding.gross]:
        more = f" `model.findings` lists all {len(findings)} findings (`nestcodec info`)." if len(findings) > 1 else ""
        warn(f"The data contradicts the graph, so causal answers may be wrong: {gross[0]}{more}")
    return findings
