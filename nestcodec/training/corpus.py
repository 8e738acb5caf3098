"""Training records in shuffled shards that each fit in memory."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from nestcodec.common.arrays import is_list, is_quantity, is_text, list_parts, valid_rows
from nestcodec.common.names import Path
from nestcodec.errors import NestcodecError
from nestcodec.files.streams import tables
from nestcodec.schemas.dictionaries import Vocabulary
from nestcodec.schemas.grid import raw
from nestcodec.schemas.statistics import Declared
from nestcodec.schemas.statistics.people import survey
from nestcodec.schemas.types import as_records
from nestcodec.training.processes import gathered

MIN_TRAINING_RECORDS = 10  # two to hold out, and enough left for a value to have five holders
IN_MEMORY_BYTES = 96 * 2**20  # of Arrow data; inference and encoding take several times as much
_SAMPLED_SHARDS = 6  # of larger data, this many shards make up about that size
_MOST_SHARDS = 900  # with more, the pieces that each is read in would be too small


@dataclass(frozen=True)
class Corpus:
    """`sample` shows inference what the data holds: all of it, or a few shards and the most extreme records."""

    sample: pa.Array
    shards: Sequence[Callable[[], pa.Array]]
    validation: pa.Array
    records: int  # in the shards, which hold this process's part of the data
    total: int
    dictionaries: dict[Path, pa.Array]
    owns_validation: bool  # whether that was held out from the data, rather than given apart

    def uniform_sample(self) -> tuple[pa.Array, pa.Array]:
        """Give all processes' training records, or a random part of them that fits in memory, and their validation."""
        shards = [read() for read in self.shards[:_SAMPLED_SHARDS]]
        return gathered(pa.concat_arrays(shards)), gathered(self.validation)


@contextmanager
def open_corpus(
    dataset: ds.Dataset, schema: pa.Schema, validation: pa.Table | None, seed: int, declared: Declared | None = None
) -> Iterator[Corpus]:
    """Read the data once. If it is too large to keep, deal its records at random into a temporary file.

    The file has no name, so it vanishes with the process however that ends.
    """
    total, rng = dataset.count_rows(), np.random.default_rng(seed)
    vocabulary = Vocabulary()
    if total < MIN_TRAINING_RECORDS:
        found = f"only {total}" if total else "no"
        raise NestcodecError(f"The data has {found} records, and a model needs at least {MIN_TRAINING_RECORDS}.")

    part_of_data = jax.process_index(), jax.process_count()
    parts = (as_records(table, schema, vocabulary.note) for table in tables(dataset, schema.names, part_of_data))
    first: list[pa.Array] = []
    while sum(held.nbytes for held in first) <= IN_MEMORY_BYTES and (part := next(parts, None)) is not None:
        first.append(part)
    with ExitStack() as stack:
        own, extras = sum(map(len, first)), []
        if part is None:
            whole = pa.concat_arrays(list(_drained(first)))
            shards: list[Callable[[], pa.Array]] = [lambda: whole]
        else:
            expected = sum(part.nbytes for part in first) * total / own / jax.process_count()
            count = min(_SAMPLED_SHARDS * math.ceil(expected / IN_MEMORY_BYTES), _MOST_SHARDS)
            try:
                file = stack.enter_context(tempfile.TemporaryFile())
                own, extremes = _deal(chain(_drained(first), parts), part.type, file, count, rng)
            except OSError as error:
                raise NestcodecError(
                    f"Cannot shuffle the data in {tempfile.gettempdir()}: {error}. Point TMPDIR at more room."
                ) from None
            reader = pa.ipc.open_file(file)
            extras, shards = [extremes], [partial(_read_shard, reader, shard, count) for shard in range(count)]
        sample = shards[0]()
        if validation is None:
            held, read_first = _held_out(sample, declared or Declared(), rng), shards[0]
            checks = sample.filter(held)
            shards[0], own = lambda: read_first().filter(~held), own - len(checks)
        else:
            checks = as_records(validation[jax.process_index() :: jax.process_count()], schema, vocabulary.note)
            # Extremes alone, so that the model can score these records but learns nothing else from them.
            extras.append(_extremes(checks))
        extras = [*(read() for read in shards[1:_SAMPLED_SHARDS]), *extras]
        sample = gathered(pa.concat_arrays([sample, *_drained(extras)]) if extras else sample)
        pa.default_memory_pool().release_unused()
        yield Corpus(sample, shards, checks, own, total, vocabulary.merged(gathered), validation is None)


def validation_table(validation: ds.Dataset | None) -> pa.Table | None:
    table = None if validation is None else validation.to_table()
    if table is not None and not table.num_rows:
        raise NestcodecError("`validation` has no records. Give some, or None to hold out a part of the data.")
    return table


def _held_out(records: pa.Array, declared: Declared, rng: np.random.Generator) -> np.ndarray:
    """Choose whole people. If a person had rows on both sides, validation would reward learning them by heart."""
    people = survey(records, (), declared).people
    groups = np.arange(len(records)) if people is None else people.groups
    sizes, wanted = np.bincount(groups), held_out_size(len(records))
    order = rng.permutation(len(sizes))
    order = order[sizes[order] <= max(wanted, sizes.min())]
    return np.isin(groups, order[: np.searchsorted(np.cumsum(sizes[order]), wanted) + 1])


def held_out_size(records: int) -> int:
    """A tenth of small data; of more, a thousand records or a fiftieth, which is enough to compare two checks."""
    return max(min(round(records / 10), 1000), records // 50, 2)


def _drained(parts: list[pa.Array]) -> Iterator[pa.Array]:
    while parts:
        yield parts.pop(0)


def _extremes(records: pa.Array) -> pa.Array:
    return records.take(np.unique(np.fromiter(_extreme_rows(records), int)))


def _deal(
    parts: Iterator[pa.Array], kind: pa.DataType, file: IO[bytes], shards: int, rng: np.random.Generator
) -> tuple[int, pa.Array]:
    """Give each record to a random shard. Give their number, and the extreme records of all but the sampled shards.

    Each part becomes a batch for every shard, so batch b of the file belongs to shard b % `shards`.
    """
    extremes, count, options = pa.array([], kind), 0, pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_file(file, pa.schema(kind), options=options) as writer:
        for part in parts:
            shard = rng.integers(shards, size=len(part))
            dealt = part.take(np.argsort(shard, kind="stable"))
            ends = np.cumsum(np.bincount(shard, minlength=shards))
            for start, end in zip([0, *ends], ends, strict=False):
                writer.write(pa.RecordBatch.from_struct_array(dealt[start:end]))
            extremes = _extremes(pa.concat_arrays([extremes, dealt[ends[_SAMPLED_SHARDS - 1] :]]))
            count += len(part)
    file.flush()
    return count, extremes


def _read_shard(reader: pa.ipc.RecordBatchFileReader, shard: int, shards: int) -> pa.Array:
    numbers = range(shard, reader.num_record_batches, shards)
    return pa.concat_arrays([reader.get_batch(number).to_struct_array() for number in numbers])


def _extreme_rows(array: pa.Array) -> Iterator[int | np.integer]:
    """Give the rows that a sample must not miss: a null, the least and greatest number, the longest list."""
    if not len(array):
        return
    valid = valid_rows(array)
    if array.null_count:
        yield int(valid.argmin())
        rows = np.flatnonzero(valid)
        yield from (rows[row] for row in _extreme_rows(array.drop_null()))
    elif pa.types.is_struct(array.type):
        for column in array.flatten():
            yield from _extreme_rows(column)
    elif is_list(array.type):
        lengths, items = list_parts(array)
        yield from (lengths.argmin(), lengths.argmax())
        yield from np.searchsorted(np.cumsum(lengths), np.fromiter(_extreme_rows(items), int), side="right")
    elif is_text(array.type):
        yield int(pc.binary_length(array).to_numpy().argmax())
    elif is_quantity(array.type):
        values = raw(array)
        finite = np.isfinite(values)
        values = np.where(finite, values, values[finite.argmax()])
        yield from (values.argmin(), values.argmax(), finite.argmin())
