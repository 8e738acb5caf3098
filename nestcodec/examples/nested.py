"""Patients and their visits, where sicker patients are treated more often and treatment keeps them coming back."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.examples.simulator import NoiseSource, check_fields, intervened, logistic


class Clinic:
    """Records of the form `{age, visits: [{severity, treated, score}]}`.

    Treatment lowers the score, at once and at later visits. Yet treated visits score higher than untreated ones,
    because severity drives both.
    """

    @property
    def graph(self) -> list[tuple[str, str]]:
        return [
            ("age", "visits.severity"),
            ("visits.severity", "visits.treated"),
            ("visits.severity", "visits.score"),
            ("visits.treated", "visits.score"),
        ]

    def sample(self, n: int, do: Mapping[str, Any] | None = None, seed: int = 0) -> pa.Table:
        """Draw n patients. `do` sets `age`, or a field of every visit. NoiseSource goes by patient and visit number."""
        do = do or {}
        check_fields(do, ["age", "visits.severity", "visits.treated", "visits.score"])
        first = NoiseSource(n, seed, 0)
        age = intervened("age", 60 + 10 * first.normal(), do)
        z = (age - 60) / 10
        severity, attending, rounds = 0.5 * z + first.normal(), np.ones(n, bool), []
        for number in itertools.count(1):
            u = NoiseSource(n, seed, number)
            severity = intervened("visits.severity", severity, do)
            treated = intervened("visits.treated", u.bernoulli(logistic(1.2 * severity - 0.3)), do)
            score = intervened("visits.score", 2 * severity - treated + 0.5 * u.normal(), do)
            present = np.flatnonzero(attending)
            rounds.append((present, severity[present], treated[present], score[present]))
            attending &= u.bernoulli(0.92 * logistic(1.4 - 0.5 * score))
            if not attending.any():
                break
            severity = 0.7 * severity + 0.15 * z - 0.6 * treated + 0.3 + 0.5 * u.normal()
        patients, *fields = map(np.concatenate, zip(*rounds, strict=True))
        order = np.argsort(patients, kind="stable")
        visits = pa.StructArray.from_arrays([field[order] for field in fields], ["severity", "treated", "score"])
        offsets = np.searchsorted(patients[order], np.arange(n + 1))
        return pa.table({"age": age, "visits": pa.ListArray.from_arrays(offsets, visits)})


clinic = Clinic()
