"""The three operations that every query is made of: get noise, generate from it, and give conditional distributions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.codecs.plan import Action, Report
from nestcodec.common.arguments import fresh_seed, whole_number
from nestcodec.common.arrays import refuse_missing_columns
from nestcodec.common.names import dotted
from nestcodec.errors import NestcodecError
from nestcodec.files.streams import tables
from nestcodec.queries.causality import check_interventions, protections
from nestcodec.queries.instructions import read_do
from nestcodec.queries.records import records_like
from nestcodec.queries.results import changed_records, drawn_records
from nestcodec.queries.sampler import Sampler, Units, numbered
from nestcodec.queries.scoring import conditionals
from nestcodec.queries.sizing import Sizing
from nestcodec.runtime.compiled import CompiledCodec
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.conditional import Conditional
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.bindings.rendering import Rendering
from nestcodec.schemas.paths import find
from nestcodec.schemas.types import as_records, record_type

Generated = Iterator[tuple[pa.Array, Report]]


@dataclass(frozen=True)
class Exogenous:
    """The noise of some records, which can be replayed under any intervention.

    It is held as a seed and, after abduction, the real records. Each field draws its part of it when it is reached.

    Attributes:
        records: how many there are, and so how many values a `PerRecord` must have.
        draws: how many rows each record gives.
    """

    seed: int
    records: int
    units: Callable[[], Iterable[Units]]
    factual: ds.Dataset | None = None
    draws: int = 1


@dataclass(frozen=True, eq=False)
class Core:
    """A model's `core`. With `subject=`, its records are whole subjects, in the model's `record_schema`."""

    schema: pa.Schema
    root: Binding
    compiled: CompiledCodec

    @cached_property
    def type(self) -> pa.DataType:
        return record_type(self.schema)

    @cached_property
    def sizing(self) -> Sizing:
        return Sizing.of(self.root.codec)

    def prior(self, n: int, seed: int | None = None) -> Exogenous:
        """Give fresh noise for `n` records."""
        count = whole_number(n, "n")
        return Exogenous(fresh_seed(seed), count, lambda: numbered(range(count)))

    def abduct(self, records: Any, seed: int | None = None, draws: int = 1) -> Exogenous:
        """Infer the noise that made these records: `draws` draws from its posterior for each."""
        dataset, draws = self.dataset(records), whole_number(draws, "draws", least=1)

        def units() -> Iterator[Units]:
            for first, part in self._possible_parts(dataset):
                for numbers, *_ in numbered(range(first * draws, (first + len(part)) * draws)):
                    yield Units(numbers // draws, numbers, part.take(numbers // draws - first))

        return Exogenous(fresh_seed(seed), dataset.count_rows(), units, dataset, draws)

    def generate(
        self, noise: Exogenous, do: Mapping[Any, Any] | None = None, redraw: Iterable[Any] | str = ()
    ) -> pa.RecordBatchReader:
        """Stream the records that the noise gives under `do`.

        Args:
            redraw: fields that forget their abducted noise and are drawn afresh. Their effects follow.
        """
        paths = [redraw] if isinstance(redraw, str) else redraw
        forgotten = [Instruction(find(path, self.type, "`redraw`").steps, Action.REDRAW) for path in paths]
        instructions = [*forgotten, *self.interventions(do, noise.records)]
        parts, labels = (part for part, _ in self.run(noise, instructions)), self.root.released_labels()
        if noise.factual is None:
            return drawn_records(self.schema, labels, parts, instructions)
        return changed_records(self.schema, labels, parts, noise.factual, instructions, noise.draws)

    def conditionals(self, records: Any) -> dict[str, Conditional]:
        """Give each field's distribution given its causes, in every record or item that has the field.

        Beside a field's path, "path (present)" is whether it is not null, and "path (exists)" whether a list goes on.
        """
        found = defaultdict(list)
        for first, part in self._possible_parts(self.dataset(records)):
            for conditional in conditionals(self.root, self.compiled, self.sizing.scoring, part, first):
                found[conditional.name].append(conditional)
        return {name: parts[0].followed_by(parts[1:]) for name, parts in found.items()}

    # What the recipes share.

    def dataset(self, records: Any) -> ds.Dataset:
        dataset = records_like(records, self.schema)
        refuse_missing_columns(self.schema.names, dataset.schema.names)
        return dataset

    def parts(self, dataset: ds.Dataset) -> Iterator[tuple[int, pa.Array]]:
        """Give the user's records a part at a time, each with the number of its first record."""
        first = 0
        for table in tables(dataset, self.schema.names):
            yield first, as_records(table, self.schema)
            first += table.num_rows

    def _possible_parts(self, dataset: ds.Dataset) -> Iterator[tuple[int, pa.Array]]:
        """Give `parts`, but refuse a record to which the model gives no probability."""
        for first, part in self.parts(dataset):
            for path, what, rows in self.root.unseen(part):
                raise NestcodecError(
                    f"Field {dotted(path)!r} holds {what} in record {first + rows[0]}, which training never did. "
                    "Impute it, or fit the model on records like these."
                )
            yield first, part

    def interventions(self, do: Mapping[Any, Any] | None, records: int, role: str = "`do`") -> list[Instruction]:
        instructions = read_do(do, self.type, records, role)
        check_interventions(self.root, instructions)
        return instructions

    def sampler(self, seed: int, instructions: Sequence[Instruction], factual: bool = False, **options: Any) -> Sampler:
        shape = self.sizing.scoring if factual else self.sizing.drawing
        sampler = Sampler(self.root, self.compiled, shape, seed, instructions, **options)
        sampler.check()
        return sampler

    def run(
        self, noise: Exogenous, instructions: Sequence[Instruction], rendering: Rendering | None = None, **options: Any
    ) -> Generated:
        """Generate plain records, each batch with the sampler's report. `options` are the `Sampler`'s."""
        if is_factual := noise.factual is not None:
            instructions = [*protections(self.root, instructions), *instructions]
        sampler = self.sampler(noise.seed, instructions, is_factual, **options)
        return sampler.records(noise.units(), rendering or Rendering(noise.seed))
