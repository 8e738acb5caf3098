"""The public queries about effects."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.common.arguments import whole_number
from nestcodec.errors import NestcodecError
from nestcodec.queries.core import Core, Exogenous
from nestcodec.queries.effects.by_record import effects_by_record
from nestcodec.queries.effects.comparison import Effect, estimate
from nestcodec.queries.effects.curves import curves, times_up_to
from nestcodec.queries.effects.experiment import Experiment, Question
from nestcodec.queries.effects.follow_up import Endpoint
from nestcodec.queries.effects.replicates import round_size
from nestcodec.queries.records import records_like


@dataclass(frozen=True, eq=False)
class EffectAnswers:
    core: Core
    trained: int  # how many records the model saw

    def _population(self, records: Any, seed: int, n: int | None) -> Exogenous:
        """Give the noise of about `n` rows: fresh, or shared evenly among the user's records."""
        n = round_size(self.core) if n is None else whole_number(n, "n", least=2)
        if records is None:
            return self.core.prior(n, seed)
        dataset = self.core.dataset(records)
        if not (count := dataset.count_rows()):
            raise NestcodecError("`records` is empty. Give the records to average over, or None for the population.")
        return self.core.abduct(dataset, seed, draws=max(n // count, 2))

    def _experiment(self, question: Question, noise: Exogenous) -> Experiment:
        return Experiment.of(self.core, question, noise.records, self.trained)

    def effect(self, question: Question, records: Any, seed: int, n: int | None) -> Effect:
        noise = self._population(records, seed, n)
        return estimate(self._experiment(question, noise), noise, self.trained if n is None else 0)

    def effect_by_record(self, question: Question, records: Any, seed: int, draws: int | None) -> np.ndarray:
        if records is None:
            raise NestcodecError("An effect by record needs `records`. For the average, use `effect`.")
        dataset = records_like(records, self.core.schema, partial=True)
        if not (known := [name for name in dataset.schema.names if name in self.core.schema.names]):
            raise NestcodecError("The records have none of the model's fields. Give those that precede the treatment.")
        table = dataset.to_table().select(known)
        experiment = Experiment.of(self.core, question, len(table), self.trained)
        return effects_by_record(experiment, table, seed, None if draws is None else whole_number(draws, "draws", 2))

    def survival(self, question: Question, records: Any, seed: int, n: int | None) -> pa.Table:
        """The question's outcome is a `Risk`, whose `by` may be several times."""
        risk, kind = question.outcome, self.core.type
        is_several = isinstance(risk.by, list | tuple | range | np.ndarray)
        if not (times := list(risk.by) if is_several else times_up_to(risk.by, risk.time is None)):
            raise NestcodecError("`by` is empty. Give the curve's last time, or a list of times.")
        endpoints = [Endpoint.read(replace(risk, by=time), question.censoring, kind) for time in times]
        if len({int if isinstance(time, numbers.Real) else type(time) for time in times}) > 1:
            raise NestcodecError("`by` has times of several kinds. Give all as numbers, as timedeltas or as dates.")
        last = times[int(np.argmax([one.horizon for one in endpoints]))]
        noise = self._population(records, seed, n)
        experiment = self._experiment(question._replace(outcome=replace(risk, by=last)), noise)
        return curves(experiment, noise, times, endpoints)
