"""How commands open their records and write their results."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nestcodec as nc

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.dataset as ds


def check_output(output: Path, *inputs: Path | None, schema: "pa.Schema | None" = None) -> None:
    """Fail before a long job, not after it."""
    from nestcodec.files import check_writable, refuse_overwriting_inputs

    refuse_overwriting_inputs(output, inputs)
    check_writable(output, schema)


def records_for(schema: "pa.Schema", path: Path, reading: dict[str, Any]) -> "ds.Dataset":
    """Open records of a model. A column that the model holds as text stays text, however it looks in this file."""
    from nestcodec.common.arrays import decoded_type, is_text
    from nestcodec.files import scan

    dataset = scan(path, **reading)
    misread = [
        field.name
        for field in dataset.schema
        if field.name in schema.names
        and is_text(decoded_type(schema.field(field.name).type))
        and not is_text(decoded_type(field.type))
    ]
    return scan(path, **reading | {"text": [*reading.get("text", ()), *misread]}) if misread else dataset


def write_with_progress(
    reader: "pa.RecordBatchReader", output: Path, formula_guard: bool, total: int | None = None
) -> None:
    import pyarrow as pa

    from nestcodec.common.progress import progress_bar

    def counted() -> Iterator[pa.RecordBatch]:
        with progress_bar(None, total=total, unit=" records", unit_scale=True, delay=1) as bar:
            for batch in reader:
                yield batch
                bar.update(batch.num_rows)

    nc.write(pa.RecordBatchReader.from_batches(reader.schema, counted()), output, formula_guard)
