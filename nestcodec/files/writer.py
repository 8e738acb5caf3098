"""Tables and streams of batches to files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nestcodec.common.arrays import decoded_type, joined, refuse_duplicate_names
from nestcodec.errors import NestcodecError
from nestcodec.files.atomic import PathLike, check_destination, replacing
from nestcodec.files.formats import compression_of, format_of, format_suffix, open_stream
from nestcodec.files.frames import as_table
from nestcodec.files.geojson import feature_texts, has_geometry
from nestcodec.files.rendering import TEXT, concatenated, csv_cells, json_texts

_BATCH_ROWS = 65_536
_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 262_144, 64 << 20
Batches = Iterable[pa.RecordBatch]


def check_writable(path: PathLike, schema: pa.Schema | None = None) -> None:
    """Raise now what `write` would raise about this path and schema, before any long work."""
    kind = _kind(path)
    check_destination(path)
    if schema is None:
        return
    refuse_duplicate_names(schema.names)
    if kind == "geojson" and not has_geometry(schema):
        raise NestcodecError(
            f"Cannot write {path}: GeoJSON needs a column 'geometry' of objects with a 'type' and 'coordinates'. "
            "Add one, or write .json."
        )
    for field in schema:
        if kind in ("csv", "tsv") and pa.types.is_nested(decoded_type(field.type)):
            raise NestcodecError(
                f"Cannot write {path}: column {field.name!r} is nested, which {kind.upper()} cannot hold. "
                "Write Parquet or JSON Lines, or split the records into flat tables with `unnest`."
            )
    kind = kind.removeprefix("geo")
    if _refusal(kind, schema):
        for field in schema:
            if cause := _refusal(kind, pa.schema([field])):
                raise NestcodecError(
                    f"Cannot write {path}: the format has no place for column {field.name!r} of type {field.type} "
                    f"({cause}). Write an .arrow file, which holds every type."
                )


def _kind(path: PathLike) -> str:
    return "geojson" if format_suffix(Path(path)) == ".geojson" else format_of(Path(path))


def _refusal(kind: str, schema: pa.Schema) -> str | None:
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    try:
        _write(kind, pa.BufferOutputStream(), schema, [empty])
    except pa.ArrowException as error:
        return str(error)
    return None


def write(data: Any, path: PathLike, formula_guard: bool = True) -> None:
    """Write a table, or stream a `RecordBatchReader`, in the format and compression that the suffix names.

    An existing file is replaced only once the new one is complete. In CSV and TSV, text that a spreadsheet would
    run as a formula gets an apostrophe in front; `formula_guard=False` leaves it as it is, for loading into a database.
    """
    if not isinstance(data, pa.RecordBatchReader):
        data = as_table(data).to_reader(_BATCH_ROWS)
    check_writable(path, data.schema)
    with replacing(path) as temporary, open_stream(temporary, "wb", compression_of(Path(path))) as sink:
        try:
            _write(_kind(path), sink, data.schema, data, formula_guard)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise NestcodecError(f"Cannot write {path}: {error}") from error


def _write(kind: str, sink: Any, schema: pa.Schema, batches: Batches, formula_guard: bool = True) -> None:
    if kind == "parquet":
        with pq.ParquetWriter(sink, schema) as writer:
            for group in _row_groups(batches):
                writer.write_table(pa.Table.from_batches(group))
    elif kind in ("ipc", "ipc-stream"):
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=kind == "ipc")
        with (pa.ipc.new_file if kind == "ipc" else pa.ipc.new_stream)(sink, schema, options=options) as writer:
            for batch in _with_growing_dictionaries(batches) if kind == "ipc" else batches:
                writer.write_batch(batch)
    elif kind in ("csv", "tsv"):
        _write_delimited(sink, schema, batches, "," if kind == "csv" else "\t", formula_guard)
    elif kind == "geojson":
        sink.write(b'{"type":"FeatureCollection","features":')
        _write_json(sink, map(feature_texts, batches))
        sink.write(b"}\n")
    else:
        _write_json(sink, (json_texts(batch.to_struct_array()) for batch in batches), one_per_line=kind == "jsonl")


def _row_groups(batches: Batches) -> Iterator[list[pa.RecordBatch]]:
    """Gather small batches, since a row group for each would make the file large and slow."""
    group, rows, size = [], 0, 0
    for batch in batches:
        group.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= _ROW_GROUP_ROWS or size >= _ROW_GROUP_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group


def _with_growing_dictionaries(batches: Batches) -> Iterator[pa.RecordBatch]:
    """Recode each batch so that its dictionaries extend the last one's: an IPC file cannot replace a dictionary."""
    previous = None
    for batch in filter(len, batches):
        if previous is not None:
            batch = pa.Table.from_batches([previous, batch]).unify_dictionaries().to_batches()[-1]
        yield batch
        previous = batch.slice(0, 1)


def _write_delimited(sink: Any, schema: pa.Schema, batches: Batches, delimiter: str, formula_guard: bool) -> None:
    header = csv_cells(pa.array(schema.names, TEXT), formula_guard).to_pylist()
    sink.write(f"{delimiter.join(header)}\n".encode())
    null = '""' if len(header) == 1 else ""  # readers skip a blank line
    for batch in batches if header else ():
        cells = [csv_cells(column, formula_guard).fill_null(null) for column in batch.columns]
        sink.write(concatenated(joined(pc.binary_join_element_wise(*cells, pa.scalar(delimiter, TEXT)), "\n")))


def _write_json(sink: Any, batches: Iterable[pa.Array], one_per_line: bool = False) -> None:
    started = False
    for records in batches:
        if one_per_line:
            sink.write(concatenated(joined(records, "\n")))
        elif len(records):
            lines = concatenated(joined(",\n", records))
            sink.write(b"," if started else b"[")
            sink.write(lines[1:])
            started = True
    if not one_per_line:
        sink.write(b"\n]\n" if started else b"[]\n")
