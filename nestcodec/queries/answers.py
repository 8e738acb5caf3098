"""Turns each query into jobs for the sampler, and streams the results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.codecs.plan import Report
from nestcodec.common.arguments import fresh_seed, shard_of, whole_number
from nestcodec.common.arrays import refuse_missing_columns
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError, warn
from nestcodec.files.streams import tables
from nestcodec.queries.causality import check_interventions, is_exact, needless, protections
from nestcodec.queries.conditioning import IMPOSSIBLE, conditioned, refusal
from nestcodec.queries.drawing import Drawer, Job, numbered
from nestcodec.queries.effects import Effect, Outcome, compare
from nestcodec.queries.imputation import MOST_TRIES, Imputer
from nestcodec.queries.records import records_like
from nestcodec.queries.results import changed_records, drawn_records
from nestcodec.queries.scoring import log_probs
from nestcodec.queries.sizing import Sizing
from nestcodec.queries.wishes import Demand, read_do, read_given
from nestcodec.runtime.compiled import Network
from nestcodec.schemas.adapter import Rendering
from nestcodec.schemas.leaves import CategoryAdapter
from nestcodec.schemas.metadata import released_labels
from nestcodec.schemas.nested import StructAdapter
from nestcodec.schemas.paths import find_field
from nestcodec.schemas.types import as_records, record_type

Drawn = Iterator[tuple[pa.Array, Report]]
_BATCHES_AN_ARM = 24


@dataclass(frozen=True, eq=False)
class Answers:
    schema: pa.Schema
    root: StructAdapter
    network: Network

    @cached_property
    def _type(self) -> pa.DataType:
        return record_type(self.schema)

    @cached_property
    def _sizing(self) -> Sizing:
        return Sizing.of(self.root.codec)

    def _drawer(self, seed: int, demands: Sequence[Demand], factual: bool = False, **options: Any) -> Drawer:
        shape = self._sizing.scoring if factual else self._sizing.drawing
        drawer = Drawer(self.root, self.network, shape, seed, demands, **options)
        drawer.check()
        return drawer

    def _interventions(self, do: Mapping[Any, Any] | None, records: int, role: str = "`do`") -> list[Demand]:
        demands = read_do(do, self._type, records, role)
        check_interventions(self.root, demands)
        return demands

    def _dataset(self, records: Any) -> ds.Dataset:
        dataset = records_like(records, self.schema)
        refuse_missing_columns(self.schema.names, dataset.schema.names)
        return dataset

    def _parts(self, dataset: ds.Dataset) -> Iterator[tuple[int, pa.Array]]:
        """Give the user's records a part at a time, each with the number of its first record."""
        first = 0
        for table in tables(dataset, self.schema.names):
            yield first, as_records(table, self.schema)
            first += table.num_rows

    def sample(self, n: int, do: Any, given: Any, seed: int | None, shard: tuple[int, int]) -> pa.RecordBatchReader:
        index, shards = shard_of(shard, seed)
        numbers = range(n * index // shards, n * (index + 1) // shards)
        return self.draw(numbers, n, do, given, Rendering(fresh_seed(seed), index, shards))

    def draw(self, numbers: range, n: int, do: Any, given: Any, rendering: Rendering) -> pa.RecordBatchReader:
        """Draw the records with these numbers. `n` is how many values a `PerRecord` must have."""
        demands = self._interventions(do, n)
        if given is not None and not isinstance(given, Mapping):
            given = records_like(given, self.schema, partial=True)
        conditions = read_given(given, self._type, n, demands)
        drawer = self._drawer(rendering.seed, [*demands, *conditions])
        jobs = numbered(numbers.start, numbers.stop)
        if not (exact := is_exact(self.root, drawer.demands)):
            jobs = conditioned(replace(drawer, skipped=needless(self.root, drawer.demands)), jobs)

        def parts() -> Iterator[pa.Array]:
            done = numbers.start
            for records, report in drawer.records(jobs, rendering):
                if exact and not (possible := report.credence > IMPOSSIBLE).all():
                    raise refusal(conditions, done + int(possible.argmin()), possible=False)
                done += len(records)
                yield records

        return drawn_records(self.schema, released_labels(self.root), parts(), drawer.demands)

    def _counterfactuals(self, dataset: ds.Dataset, do: list[Demand], seed: int, draws: int, **options: Any) -> Drawn:
        drawer = self._drawer(seed, [*protections(self.root, do), *do], factual=True, **options)

        def jobs() -> Iterator[Job]:
            for first, records in self._parts(dataset):
                for path, what, rows in self.root.unseen(records):
                    raise NestcodecError(
                        f"Field {dotted(path)!r} holds {what} in record {first + rows[0]}, which training never did. "
                        "Impute it, or fit the model on records like these."
                    )
                for job in numbered(first * draws, (first + len(records)) * draws):
                    yield Job(job.records // draws, job.numbers, records.take(job.records // draws - first))

        return drawer.records(jobs(), Rendering(seed))

    def counterfactual(self, records: Any, do: Any, seed: int, draws: int) -> pa.RecordBatchReader:
        dataset = self._dataset(records)
        demands = self._interventions(do, dataset.count_rows())
        parts = (part for part, _ in self._counterfactuals(dataset, demands, seed, draws))
        return changed_records(self.schema, released_labels(self.root), parts, dataset, demands, draws)

    def _check_category(self, path: Path, values: pa.Array) -> None:
        for adapter in self.root.walk():
            if adapter.path == path and isinstance(adapter, CategoryAdapter):
                adapter.check(values, None)

    def effect(self, outcome: Any, do: Any, versus: Any, records: Any, seed: int, n: int | None) -> Effect:
        n = _BATCHES_AN_ARM * int(self._sizing.drawing[0]) if n is None else whole_number(n, "n", least=2)
        measured = Outcome.read(outcome, self._type, self._check_category)
        dataset = None if records is None else self._dataset(records)
        if not (count := n if dataset is None else dataset.count_rows()):
            raise NestcodecError("`records` is empty. Give the records to average over, or None for the population.")
        arms = self._interventions(do, count), self._interventions(versus, count, "`versus`")
        skipped = needless(self.root, [*arms[0], *arms[1]], *measured.fields)
        options: dict[str, Any] = {"gauges": True, "skipped": skipped}
        if dataset is None:
            drawers = [self._drawer(seed, arm, **options) for arm in arms]
            return compare(measured, [drawer.records(numbered(0, n), Rendering(seed)) for drawer in drawers], None)
        draws = max(n // count, 2)
        return compare(measured, [self._counterfactuals(dataset, arm, seed, draws, **options) for arm in arms], draws)

    def impute(self, records: Any, fields: Sequence[Any], seed: int) -> pa.RecordBatchReader:
        paths, dataset = [find_field(field, self._type, "`fields`") for field in fields], self._dataset(records)

        def parts() -> Iterator[pa.Array]:
            imputer = Imputer(paths, self._drawer, Rendering(seed), np.random.default_rng(seed))
            yield from (imputer.impute(part) for _, part in self._parts(dataset))
            if imputer.doubtful:
                warn(
                    f"{imputer.doubtful:,} records are so unusual that few of {MOST_TRIES:,} tries fitted their other "
                    "fields. The values filled in are the best of those."
                )

        return changed_records(self.schema, released_labels(self.root), parts(), dataset)

    def log_prob(self, records: Any, by_field: bool) -> pa.RecordBatchReader:
        def scored(part: pa.Array) -> pa.RecordBatch:
            scores = log_probs(self.root, self.network, self._sizing.scoring, part)
            named = {dotted(path): score for path, score in scores.items()}
            return pa.record_batch(named if by_field else {"log_prob": sum(named.values())})

        batches = (scored(part) for _, part in self._parts(self._dataset(records)))
        first = next(batches, None) or scored(pa.array([], self._type))
        return pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))
