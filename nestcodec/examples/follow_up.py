"""A cohort followed until an event, with time-varying confounding and with dropout that leaves no mark."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from nestcodec.examples.simulator import NoiseSource, logistic

Treatment = bool | Callable[[np.ndarray], np.ndarray] | None


class Cohort:
    """Records of the form `{age, smoker, visits: [{marker, treated, event}]}`.

    A high marker brings on treatment and the event, and treatment lowers later markers. Visits stop at the event, at
    the study's end after `visits` of them, or when a person drops out, which those with a high marker do more often.

    `treated` is True for always, False for never, or a function of the visit's markers that gives the probability of
    treatment, such as `lambda marker: marker > 0.5`. A person keeps their noise whatever it is.

    >>> [round(float(cohort.risk(treated)[5]), 2) for treated in (False, lambda marker: marker > 0.5, True)]
    [0.42, 0.28, 0.16]
    """

    visits = 8

    @property
    def graph(self) -> list[tuple[str, str]]:
        paths = {name: f"visits.{name}" for name in ("marker", "treated", "event")}
        return [(paths.get(cause, cause), paths[effect]) for cause, effect in self.table_graph]

    @property
    def table_graph(self) -> list[tuple[str, str]]:
        """The graph in the names of `table`."""
        baseline = [(cause, effect) for cause in ("age", "smoker") for effect in ("marker", "treated", "event")]
        return [*baseline, ("marker", "treated"), ("marker", "event"), ("treated", "event")]

    def table(self, n: int, treated: Treatment = None, seed: int = 0, dropout: bool = True) -> pa.Table:
        """Draw n people in long format: a row for each visit, with `person` and `visit`, which counts from 1."""
        first = NoiseSource(n, seed, 0)
        age, smoker = np.rint(60 + 10 * first.normal()).astype(np.int64), first.bernoulli(0.3)
        z = (age - 60) / 10
        marker, rounds = 0.3 * z + 0.4 * smoker + 0.8 * first.normal(), []
        attending, is_treated = np.ones(n, bool), np.zeros(n, bool)
        for visit in range(1, self.visits + 1):
            u, marker = NoiseSource(n, seed, visit), np.round(marker, 2)
            usual = logistic(-1 + 1.1 * marker + 0.2 * z + 1.2 * is_treated)
            is_treated = u.bernoulli(usual if treated is None else treated(marker) if callable(treated) else treated)
            event = u.bernoulli(logistic(-3 + 0.8 * marker + 0.25 * z + 0.3 * smoker - 0.6 * is_treated))
            row = (np.arange(n), np.full(n, visit), age, smoker, marker, is_treated, event)
            rounds.append([column[attending] for column in row])
            leaves = u.bernoulli(logistic(-2.4 + 0.7 * marker - 0.4 * is_treated + 0.3 * smoker))
            attending &= ~event & ~(leaves & dropout)
            marker = 0.75 * marker + 0.08 * z + 0.1 * smoker + 0.2 - 0.5 * is_treated + 0.5 * u.normal()
        columns = [np.concatenate(parts) for parts in zip(*rounds, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        names = ["person", "visit", "age", "smoker", "marker", "treated", "event"]
        return pa.table([column[order] for column in columns], names)

    def sample(self, n: int, treated: Treatment = None, seed: int = 0, dropout: bool = True) -> pa.Table:
        """Draw the people of `table` as nested records."""
        rows = self.table(n, treated, seed, dropout)
        offsets = np.searchsorted(rows["person"].to_numpy(), np.arange(n + 1))
        visits = rows.select(["marker", "treated", "event"]).to_struct_array().combine_chunks()
        people = rows.select(["age", "smoker"]).take(offsets[:-1])
        return people.append_column("visits", pa.ListArray.from_arrays(offsets, visits))

    def risk(self, treated: Treatment = None, n: int = 200_000, seed: int = 0) -> np.ndarray:
        """Give the true risk of the event by each visit, from the first, had nobody dropped out."""
        rows = self.table(n, treated, seed, dropout=False)
        events = np.bincount(rows["visit"].to_numpy() - 1, rows["event"].to_numpy(), self.visits)
        return np.cumsum(events) / n


cohort = Cohort()
