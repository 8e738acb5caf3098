"""Streams a query's records in the types that the user holds them in."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.codecs.plan import Action
from nestcodec.common.arrays import values_at
from nestcodec.common.names import Path, is_inside
from nestcodec.files.streams import tables
from nestcodec.queries.passing import merged_schema, passed_through
from nestcodec.related.pruning import released_layout
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.dictionaries import Vocabulary
from nestcodec.schemas.metadata import has_fixed_labels, released_schema
from nestcodec.schemas.paths import names
from nestcodec.schemas.types import Dictionaries, as_batch, as_records, field_paths, innermost


def sample_schema(schema: pa.Schema, labels: Dictionaries) -> pa.Schema:
    """Give the schema of records with these labels. Its metadata says nothing of any other data."""
    released = released_schema(schema, labels)
    return pa.schema(released, ((released.metadata or {}) | released_layout(schema)) or None)


def drawn_records(
    schema: pa.Schema, labels: Dictionaries, parts: Iterable[pa.Array], instructions: Sequence[Instruction]
) -> pa.RecordBatchReader:
    """Stream a sample, whose categories are `labels` and whatever `instructions` ask for."""
    labels = _with_own_labels(schema, labels, instructions, None)
    schema = sample_schema(schema, labels)
    return _started(schema, (as_batch(part, schema, labels) for part in parts))


def changed_records(
    schema: pa.Schema,
    labels: Dictionaries,
    parts: Iterable[pa.Array],
    dataset: ds.Dataset,
    do: Sequence[Instruction] = (),
    draws: int = 1,
) -> pa.RecordBatchReader:
    """Stream `draws` versions of each record of `dataset`, with the fields that the model lacks as they were."""
    labels = _with_own_labels(schema, labels, do, dataset)
    merged = merged_schema(sample_schema(schema, labels), dataset.schema)
    whole = passed_through(parts, schema, dataset, [d.steps for d in do if d.action == Action.SET], draws)
    return _started(merged, (as_batch(part, merged, labels) for part in whole))


def _with_own_labels(
    schema: pa.Schema, labels: Dictionaries, instructions: Sequence[Instruction], dataset: ds.Dataset | None
) -> Dictionaries:
    """Add the user's own labels, where the schema or the order of a dictionary must be settled in advance."""
    leaves = {path: innermost(kind) for path, kind in field_paths(pa.struct(schema)) if path in labels}
    paths = [path for path, kind in leaves.items() if has_fixed_labels(kind)]
    vocabulary = Vocabulary()
    for path in paths:
        vocabulary.note(path, labels[path], leaves[path].ordered)

    def note_values(array: pa.Array, at: Path) -> None:
        for path in (path for path in paths if is_inside(path, at)):
            vocabulary.note(path, values_at(array, path[len(at) :]))

    for instruction in instructions:
        if instruction.action in (Action.SET, Action.GIVEN):
            note_values(instruction.options, names(instruction.steps))
    columns = pa.schema([field for field in schema if any(path[0] == field.name for path in paths)])
    for table in tables(dataset, columns.names) if dataset is not None and paths else ():
        note_values(as_records(table, columns, vocabulary.note), ())
    merged = vocabulary.merged()
    return {**labels, **{path: merged[path] for path in paths if path in merged}}


def _started(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> pa.RecordBatchReader:
    """Make the first batch now, so that a mistake is raised by the call and not by whoever reads the stream."""
    first = next(batches, None)
    return pa.RecordBatchReader.from_batches(schema, chain([] if first is None else [first], batches))
