"""How commands open their records and write their results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.dataset as ds

import nestcodec as nc
lazy from nestcodec.common.progress import progress_bar
lazy from nestcodec.files import check_writable, refuse_overwriting_inputs
lazy from nestcodec.queries.records import scan_like


def check_output(output: Path, *inputs: Path | None, schema: pa.Schema | None = None) -> None:
    """Fail before a long job, not after it."""
    refuse_overwriting_inputs(output, inputs)
    check_writable(output, schema)


def records_for(schema: pa.Schema, path: Path, reading: dict[str, Any]) -> ds.Dataset:
    return scan_like(path, schema, **reading)


def write_with_progress(
    reader: pa.RecordBatchReader, output: Path, formula_guard: bool, total: int | None = None
) -> None:
    def counted() -> Iterator[pa.RecordBatch]:
        with progress_bar(None, total=total, unit=" records", unit_scale=True, delay=1) as bar:
            for batch in reader:
                yield batch
                bar.update(batch.num_rows)

    nc.write(pa.RecordBatchReader.from_batches(reader.schema, counted()), output, formula_guard)
