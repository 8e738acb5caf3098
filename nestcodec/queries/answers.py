"""The public queries, each a recipe over the core."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.common.arguments import fresh_seed, shard_of, whole_number
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError, warn
from nestcodec.queries.causality import is_exact, needless
from nestcodec.queries.conditioning import IMPOSSIBLE, conditioned, refusal
from nestcodec.queries.core import Core, Exogenous
from nestcodec.queries.effects import Effect, Outcome, compare
from nestcodec.queries.imputation import MOST_TRIES, Imputer
from nestcodec.queries.instructions import read_given
from nestcodec.queries.records import records_like
from nestcodec.queries.results import changed_records, drawn_records
from nestcodec.queries.sampler import numbered
from nestcodec.queries.scoring import log_probs
from nestcodec.schemas.bindings.rendering import Rendering
from nestcodec.schemas.paths import find_field

_BATCHES_AN_ARM = 24


@dataclass(frozen=True, eq=False)
class Answers:
    core: Core

    def sample(self, n: int, do: Any, given: Any, seed: int | None, shard: tuple[int, int]) -> pa.RecordBatchReader:
        index, shards = shard_of(shard, seed)
        numbers = range(n * index // shards, n * (index + 1) // shards)
        return self.draw(numbers, n, do, given, Rendering(fresh_seed(seed), index, shards))

    def draw(self, numbers: range, n: int, do: Any, given: Any, rendering: Rendering) -> pa.RecordBatchReader:
        """Draw the records with these numbers. `n` is how many values a `PerRecord` must have."""
        core = self.core
        interventions = core.interventions(do, n)
        if given is not None and not isinstance(given, Mapping):
            given = records_like(given, core.schema, partial=True)
        conditions = read_given(given, core.type, n, interventions)
        instructions = [*interventions, *conditions]
        sampler, units = core.sampler(rendering.seed, instructions), numbered(numbers)
        if not (exact := is_exact(core.root, instructions)):
            units = conditioned(replace(sampler, skipped=needless(core.root, instructions)), units)

        def parts() -> Iterator[pa.Array]:
            done = numbers.start
            for records, report in sampler.records(units, rendering):
                if exact and not (possible := report.given_typicality > IMPOSSIBLE).all():
                    raise refusal(conditions, done + int(possible.argmin()), possible=False)
                done += len(records)
                yield records

        return drawn_records(core.schema, core.root.released_labels(), parts(), instructions)

    def counterfactual(self, records: Any, do: Any, seed: int, draws: int) -> pa.RecordBatchReader:
        return self.core.generate(self.core.abduct(records, seed, draws), do)

    def _check_value(self, path: Path, values: pa.Array) -> None:
        for binding in self.core.root.walk():
            if binding.path == path and binding.type == values.type:
                binding.check_value(values)

    def _population(self, records: Any, seed: int, n: int) -> Exogenous:
        """Give the noise of about `n` rows: fresh, or shared evenly among the user's records."""
        if records is None:
            return self.core.prior(n, seed)
        dataset = self.core.dataset(records)
        if not (count := dataset.count_rows()):
            raise NestcodecError("`records` is empty. Give the records to average over, or None for the population.")
        return self.core.abduct(dataset, seed, draws=max(n // count, 2))

    def effect(self, outcome: Any, do: Any, versus: Any, records: Any, seed: int, n: int | None) -> Effect:
        core = self.core
        n = _BATCHES_AN_ARM * int(core.sizing.drawing[0]) if n is None else whole_number(n, "n", least=2)
        measured, noise = Outcome.read(outcome, core.type, self._check_value), self._population(records, seed, n)
        arms = core.interventions(do, noise.records), core.interventions(versus, noise.records, "`versus`")
        skipped = needless(core.root, [*arms[0], *arms[1]], *measured.fields)
        generated = [core.run(noise, arm, checks_overlap=True, skipped=skipped) for arm in arms]
        return compare(measured, generated, None if records is None else noise.draws)

    def impute(self, records: Any, fields: Sequence[Any], seed: int) -> pa.RecordBatchReader:
        core = self.core
        paths, dataset = [find_field(field, core.type, "`fields`") for field in fields], core.dataset(records)

        def parts() -> Iterator[pa.Array]:
            imputer = Imputer(paths, core.sampler, Rendering(seed), np.random.default_rng(seed))
            yield from (imputer.impute(part) for _, part in core.parts(dataset))
            if imputer.doubtful:
                warn(
                    f"{imputer.doubtful:,} records are so unusual that few of {MOST_TRIES:,} tries fitted their other "
                    "fields. The values filled in are the best of those."
                )

        return changed_records(core.schema, core.root.released_labels(), parts(), dataset)

    def log_prob(self, records: Any, by_field: bool) -> pa.RecordBatchReader:
        core = self.core

        def scored(part: pa.Array) -> pa.RecordBatch:
            scores = log_probs(core.root, core.compiled, core.sizing.scoring, part)
            named = {dotted(path): score for path, score in scores.items()}
            return pa.record_batch(named if by_field else {"log_prob": sum(named.values())})

        batches = (scored(part) for _, part in core.parts(core.dataset(records)))
        first = next(batches, None) or scored(pa.array([], core.type))
        return pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))
