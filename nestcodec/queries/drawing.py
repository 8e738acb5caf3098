"""Runs the compiled sampler on batches of one size, and turns its draws into Arrow records."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Action, Draw, Report
from nestcodec.codecs.values import map_rows
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError, warn
from nestcodec.nn.compiling import put
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Tree
from nestcodec.queries.sizing import ROOM
from nestcodec.queries.wishes import Demand
from nestcodec.runtime.batches import level_sizes, pad_items, pad_rows
from nestcodec.runtime.compiled import Mode, Network, Request
from nestcodec.schemas.adapter import Ordering, Rendering
from nestcodec.schemas.leaves import NumberAdapter
from nestcodec.schemas.nested import ListAdapter, StructAdapter

_CALLS_AT_ONCE = 2
_STRAYS = 0.05  # the share of shifted values that may leave the training range without a warning
_MOST_ROOM = 4**5
_LEAST_USE = 16  # a batch is made roomier, which compiles again, once only one row in this many would be used


class Job(NamedTuple):
    """Rows to draw. Row b serves record `records[b]`, with the noise numbered `numbers[b]`."""

    records: np.ndarray
    numbers: np.ndarray
    factual: pa.Array | None = None  # a record for each row

    def part(self, start: int, stop: int) -> "Job":
        return Job(self.records[start:stop], self.numbers[start:stop], self.factual and self.factual[start:stop])


class Drawn(NamedTuple):
    job: Job
    draw: Draw
    exact: dict[Path, pa.Array]

    @property
    def report(self) -> Report:
        return self.draw.report


class _Unpublished(Rendering):
    """Records that are only measured use up no keys, of which a narrow type has few."""

    def serials(self, path: Path, count: int) -> np.ndarray:
        return np.zeros(count, np.int64)


@dataclass
class Drawer:
    """Answers one query. A batch whose lists outgrow their space is drawn again in halves, with the same noise."""

    root: StructAdapter
    network: Network
    shape: np.ndarray  # of a batch, as in `Sizing`
    seed: int
    demands: Sequence[Demand] = ()
    filling: Sequence[Path] | None = None
    gauges: bool = False
    skipped: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self._rows, self._room = int(self.shape[0]), ROOM
        self._used = self._rows  # how many of a batch's rows are put to use
        self._actions = frozenset(demand.action for demand in self.demands)
        if any(map(_gives_own_values, self.demands)):  # a category that training never held is set, not weighed
            self._actions |= {Action.SET}
        self._width = max((2 ** int(np.ceil(np.log2(max(demand.choices, 1)))) for demand in self.demands), default=1)

    def check(self) -> None:
        """Raise or warn now of whatever is wrong with the values, rather than once for each batch."""
        for demand in self.demands:
            if demand.options is not None and self.filling is None:
                records = np.arange(len(demand.options) if demand.per_record else 1)
                ordering = Ordering(self._width, checks=True, takes_rare=_gives_own_values(demand))
                self.root.orders([demand.wish(records)], len(records), ordering)

    def _orders(self, records: np.ndarray) -> tuple[Tree, dict[Path, pa.Array]]:
        """Give orders for a whole batch, of which the first rows serve these records, and the exact values in them."""
        if not self.demands:
            return None, {}
        ordering, (distinct, which) = Ordering(self._width, self.filling), np.unique(records, return_inverse=True)
        orders = self.root.orders([demand.wish(distinct) for demand in self.demands], len(distinct), ordering)
        which = np.pad(which, (0, self._rows - len(records)))
        # Each list's orders have a position more than it has items.
        capacities = np.cumsum(self.shape)[1:] if self._per_record else np.full(len(self.shape), 64)
        return map_rows(lambda array: array[which], pad_items(orders, iter(capacities))), ordering.exact

    @cached_property
    def _per_record(self) -> bool:
        return any(demand.per_record for demand in self.demands)

    @cached_property
    def _shared_orders(self) -> tuple[Tree, dict[Path, pa.Array]]:
        orders, exact = self._orders(np.zeros(1, int))
        return put(orders), exact

    def _draw(self, job: Job) -> list[Drawn]:
        count, room = len(job.records), self._room
        factual = job.factual and self.root.encode(job.factual)
        if factual is not None:
            if count > 1 and (level_sizes(factual) > self.shape).any():
                return self._draw(job.part(0, count // 2)) + self._draw(job.part(count // 2, count))
            factual = pad_rows(pad_items(factual, iter(self.shape[1:])), self._rows)
        orders, exact = self._orders(job.records) if self._per_record else self._shared_orders
        noise = Noise.for_records(self.seed, np.pad(job.numbers, (0, self._rows - count)))
        request = Request(noise, np.arange(self._rows) < count, orders, factual)
        draw = jax.device_get(self.network.sample(request, Mode(self._actions, self.gauges, self.skipped, room)))
        draw = map_rows(lambda array: array[:count], draw)
        if not draw.report.overflowed.any():
            return [Drawn(job, draw, exact)]
        if count > self._rows // _LEAST_USE:
            self._used = min(self._used, (count + 1) // 2)
        elif room >= _MOST_ROOM:
            raise NestcodecError("The lists grow far longer than any in training. Use an intervention nearer the data.")
        elif room == self._room:
            self._room, self._used = 4 * room, self._rows
        return [drawn for part in self._parts(job) for drawn in self._draw(part)]

    def _parts(self, job: Job) -> Iterator[Job]:
        start = 0
        while start < len(job.records):
            stop = start + self._used
            yield job.part(start, stop)
            start = stop

    def run(self, jobs: Iterable[Job]) -> Iterator[Drawn]:
        """Draw in order. A second call runs beside the first, since small calls each keep only one core busy."""
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            pending: deque[Future[list[Drawn]]] = deque()
            for part in (part for job in jobs for part in self._parts(job)):
                pending.append(pool.submit(self._draw, part))
                if len(pending) > _CALLS_AT_ONCE:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()

    def records(self, jobs: Iterable[Job], rendering: Rendering) -> Iterator[tuple[pa.Array, Report]]:
        capped, rendering = 0, _Unpublished(rendering.seed) if self.gauges else rendering
        for job, draw, rendering.exact in self.run(jobs):
            capped += int(draw.report.capped.sum())
            yield self.root.decode(draw.value, draw.source, job.factual, rendering), draw.report
        if capped:
            caps = {dotted(a.path): a.codec.cap for a in self.root.walk() if isinstance(a, ListAdapter)}
            warn(f"{capped:,} records have a list that reached its cap and was stopped there. The caps are {caps}.")
        for number in (adapter for adapter in self.root.walk() if isinstance(adapter, NumberAdapter)):
            if (share := rendering.shifted_outside[number.path] / (rendering.shifted[number.path] or 1)) > _STRAYS:
                number.warn_of_extrapolation(f"the Shift takes {share:.0%} of its values")


def _gives_own_values(demand: Demand) -> bool:
    return demand.per_record and demand.action == Action.GIVEN


def numbered(start: int, stop: int, step: int = 2**16) -> Iterator[Job]:
    """Give jobs in which each record has the noise of its own number."""
    for first in range(start, stop, step):
        numbers = np.arange(first, min(first + step, stop))
        yield Job(numbers, numbers)
