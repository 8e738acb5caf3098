"""Removes right censoring from flat records of a time and a status, given everything that comes before the two.

The model knows the joint law of the observed time and status. A record that is censored at c is drawn again until its
time is past c, and so on until it has an event or reaches the horizon. That is Efron's redistribution to the right, so
the result follows the product-limit estimate (with competing ends, Aalen and Johansen's) for the record's own causes.
Axes: R records, T tries.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Action
from nestcodec.errors import NestcodecError
from nestcodec.expressions import Expression
from nestcodec.queries.causality import needless
from nestcodec.queries.core import Core
from nestcodec.queries.effects.follow_up import End, Endpoint, FollowUp
from nestcodec.queries.effects.outcomes import routes_read
from nestcodec.queries.effects.replicates import quietly, replicated
from nestcodec.queries.effects.unrolled import Unrolled, spelled
from nestcodec.schemas.bindings.instructions import Instruction

_MOST_TRIES = 2**11  # for one record
_MEAN_TRIES = 32  # over all records
_FEWEST_ROWS = 2**13  # that are worth a pass


@dataclass(frozen=True, eq=False)
class ProductLimit:
    core: Core
    endpoint: Endpoint
    redrawn: list[Instruction]

    @staticmethod
    def of(core: Core, endpoint: Endpoint) -> ProductLimit:
        """Refuse a graph under which the model has not learned the joint law of the time and the status."""
        parts = [endpoint.event, endpoint.competing, *endpoint.censoring.marks, *_ends(endpoint.time)]
        routes = [route for part in parts if part is not None for route in routes_read(part, core.type)]
        graph = Unrolled(core.root, routes)
        ending = graph.inside(routes)
        later, parents = graph.downstream(ending), graph.graph.pred
        for first, second in combinations((node for node in graph.nodes if node in ending), 2):
            if first not in parents[second]:
                raise NestcodecError(
                    f"The graph does not join {spelled(first)!r} and {spelled(second)!r}, so the model does not know "
                    "how the way that follow-up ends depends on when it ends. Fit with an edge between them."
                )
            cause = graph.first((set(parents[first]) ^ set(parents[second])) - later)
            if cause is not None and endpoint.censoring.is_declared:
                has, lacks = (first, second) if cause in parents[first] else (second, first)
                raise NestcodecError(
                    f"The graph makes {spelled(cause)!r} a cause of {spelled(has)!r} but not of {spelled(lacks)!r}. "
                    "Whatever hastens the event or censoring changes both when and how follow-up ends. Add the edge."
                )
        redrawn = [Instruction(graph.steps(node), Action.REDRAW) for node in graph.nodes if node in later]
        return ProductLimit(core, endpoint, redrawn)

    def is_lost(self, follow_up: FollowUp) -> np.ndarray:
        return (follow_up.end == End.CENSORED) & (follow_up.time < self.endpoint.horizon)

    def completed(self, follow_up: FollowUp, lost: pa.Array, seed: int) -> FollowUp:
        """Follow on the `lost` records, which are those that `is_lost`. The few that never get far enough stay lost."""
        time, end = follow_up.time.copy(), follow_up.end.copy()
        rows, tried, budget = np.flatnonzero(self.is_lost(follow_up)), 0, _MEAN_TRIES * len(time) + _FEWEST_ROWS
        while len(rows) and tried < _MOST_TRIES and budget > 0:
            tries = int(np.clip(_FEWEST_ROWS // len(rows), max(tried // 2, 1), _MOST_TRIES))
            times, ends = self._tries(lost, rows, tried, tries, seed)
            # A try counts only if it outlasts all before it, which is what drawing past the last censoring asks.
            latest = np.fmax.accumulate(np.column_stack([time[rows], times]), axis=1)
            settles = (times > latest[:, :-1]) & ((ends != End.CENSORED) | (times >= self.endpoint.horizon))
            chosen, is_settled = (np.arange(len(rows)), settles.argmax(axis=1)), settles.any(axis=1)
            time[rows] = np.where(is_settled, times[chosen], latest[:, -1])
            end[rows] = np.where(is_settled, ends[chosen], End.CENSORED)
            rows, lost, tried, budget = rows[~is_settled], lost.filter(~is_settled), tried + tries, budget - times.size
        return follow_up._replace(time=time, end=end)

    def _tries(
        self, records: pa.Array, rows: np.ndarray, tried: int, tries: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give times and ends [R, T]. A row's noise is its own in both arms, and apart from that of its first draw."""
        numbers = rows[:, None] + (np.arange(tried + 1, tried + tries + 1) << 40)
        skipped = needless(self.core.root, [], *self.endpoint.fields)
        with quietly():
            drawn = self.core.run(
                replicated(records, numbers, seed), self.redrawn, checks_overlap=True, skipped=skipped
            )
            time, end, _, _ = FollowUp.joined([self.endpoint.follow_up(part) for part, _ in drawn])
        return time.reshape(numbers.shape), end.reshape(numbers.shape)


def _ends(time: Expression | None) -> Iterator[Expression]:
    """Give the fields of a time, but for a start that it is counted from."""
    if time is not None and time.function == "field":
        yield time
    elif time is not None:
        for operand in time.operands[:1] if time.function == "-" else time.operands:
            yield from _ends(operand)
