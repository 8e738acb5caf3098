"""Reads a dataset a part at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.errors import NestcodecError

_PART_BYTES = 16 * 2**20
_PIECES_WORTH_SPLITTING = 2


class _Piece(NamedTuple):
    fragment: ds.Fragment
    condition: ds.Expression


def tables(dataset: ds.Dataset, columns: Sequence[str], part: tuple[int, int] = (0, 1)) -> Iterator[pa.Table]:
    """Give the records of what `as_dataset` gave in order, in tables of a useful size however the files are cut up.

    With `part=(i, k)`, give only the i-th of k parts, reading no other part's row groups where there are enough.
    """
    index, parts = part
    fragments = ds.UnionDataset(dataset.schema, [dataset]).get_fragments()  # a filtered one refuses to list them
    pieces = [piece for fragment in fragments for piece in _pieces(fragment)]
    filtered = any(not piece.condition.equals(ds.scalar(True)) for piece in pieces)  # some may then be empty
    shared = filtered or len(pieces) < _PIECES_WORTH_SPLITTING * parts
    # Arrow's own scanner reads ahead without bound when its consumer is slow, so pieces are opened one by one.
    own = pieces if shared else pieces[index::parts]
    batches = (batch for piece in own for batch in _read(piece, dataset.schema, columns))
    return (table[index::parts] if shared and parts > 1 else table for table in _joined(batches))


def _pieces(fragment: ds.Fragment) -> list[_Piece]:
    condition = ds.scalar(True)
    while isinstance(fragment, ds.FilteredFragment):
        fragment, condition = fragment.fragment, condition & fragment.filter_expression
    groups = fragment.split_by_row_group() if isinstance(fragment, ds.ParquetFileFragment) else [fragment]
    return [_Piece(group, condition) for group in groups]


def _read(piece: _Piece, schema: pa.Schema, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    parquet = ds.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True, buffer_size=2**20)
    batches = piece.fragment.to_batches(
        schema=schema,
        columns={name: ds.field(name) for name in columns},
        filter=piece.condition,
        batch_size=2**15,
        batch_readahead=1,
        use_threads=False,
        fragment_scan_options=parquet if isinstance(piece.fragment, ds.ParquetFileFragment) else None,
    )
    try:
        yield from batches
    except (OSError, pa.ArrowException) as error:
        name = getattr(piece.fragment, "path", "the data")
        raise NestcodecError(
            f"Cannot read {name}: {error}. Check that it is whole, and like the other files."
        ) from None


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        size += batch.nbytes
        if size >= _PART_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
