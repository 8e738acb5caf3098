"""Reads a dataset a part at a time."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.dataset as ds

_PART_BYTES = 16 * 2**20


def tables(dataset: ds.Dataset, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Give the records in order, in parts of a useful size however the files are cut up."""
    # Arrow's own scanner reads ahead without bound when its consumer is slow, so files are opened one by one.
    options = ds.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True, buffer_size=2**20)
    batches = (
        batch
        for fragment in dataset.get_fragments()
        for piece in (fragment.split_by_row_group() if isinstance(fragment, ds.ParquetFileFragment) else [fragment])
        for batch in piece.to_batches(
            schema=dataset.schema,
            columns=columns and {name: ds.field(name) for name in columns},
            batch_size=2**15,
            batch_readahead=1,
            use_threads=False,
            fragment_scan_options=options if isinstance(fragment, ds.ParquetFileFragment) else None,
        )
    )
    return _joined(batches)


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _PART_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
