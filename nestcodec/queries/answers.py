"""The public queries, each a recipe over the core."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.common.arguments import fresh_seed, shard_of
from nestcodec.common.names import dotted
from nestcodec.constraints.deduction import deduced
from nestcodec.errors import warn
from nestcodec.queries.causality import is_exact, needless
from nestcodec.queries.conditioning import IMPOSSIBLE, conditioned, refusal
from nestcodec.queries.core import Core
from nestcodec.queries.imputation import MOST_TRIES, Imputer
from nestcodec.queries.instructions import read_given
from nestcodec.queries.records import records_like
from nestcodec.queries.results import changed_records, drawn_records
from nestcodec.queries.sampler import numbered
from nestcodec.queries.scoring import log_probs
from nestcodec.schemas.bindings.instructions import Planning
from nestcodec.schemas.bindings.rendering import Rendering
from nestcodec.schemas.paths import find_field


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

    def impute(self, records: Any, fields: Sequence[Any], seed: int) -> pa.RecordBatchReader:
        core = self.core
        paths, dataset = [find_field(field, core.type, "`fields`") for field in fields], core.dataset(records)

        def parts() -> Iterator[pa.Array]:
            imputer = Imputer(paths, core.sampler, Rendering(seed), np.random.default_rng(seed))
            for _, part in core.parts(dataset):
                yield imputer.impute(deduced(core.root, part, Planning(filling=paths).fills))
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
