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
from nestcodec.queries.policies import Audit, Rule
from nestcodec.queries.replay import Guesses, obeying
from nestcodec.queries.sizing import SPARE_CAPACITY
from nestcodec.runtime.batches import level_sizes, pad_items, pad_rows
from nestcodec.runtime.compiled import CompiledCodec, Mode, Request
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.instructions import Instruction, Planning
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.paths import Target

_CALLS_AT_ONCE = 2
_MOST_CAPACITY = 4**5
_LEAST_USE = 16  # a batch is given more capacity, which compiles again, once only one row in this many would be used


class Units(NamedTuple):
    """Rows to draw. Row b serves record `records[b]`, with the noise numbered `numbers[b]`."""

    records: np.ndarray
    numbers: np.ndarray
    factual: pa.Array | None = None  # a record for each row
    guesses: Guesses = ()  # at what the policies set

    def part(self, start: int, stop: int) -> Units:
        factual, guesses = self.factual and self.factual[start:stop], tuple(one[start:stop] for one in self.guesses)
        return Units(self.records[start:stop], self.numbers[start:stop], factual, guesses)


class Result(NamedTuple):
    units: Units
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
class Sampler:
    """Answers one query. A batch whose lists outgrow their space is drawn again in halves, with the same noise."""

    root: Binding
    compiled: CompiledCodec
    shape: np.ndarray  # of a batch, as in `Sizing`
    seed: int
    instructions: Sequence[Instruction] = ()
    filling: Sequence[Path] | None = None
    checks_overlap: bool = False
    skipped: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self._rows, self._capacity = int(self.shape[0]), SPARE_CAPACITY
        self._used = self._rows  # how many of a batch's rows are put to use
        self._actions = frozenset(instruction.action for instruction in self.instructions)
        if any(map(_gives_own_values, self.instructions)):  # a category that training never held is set, not weighed
            self._actions |= {Action.SET}
        self._width = max(
            (2 ** int(np.ceil(np.log2(max(instruction.choices, 1)))) for instruction in self.instructions), default=1
        )
        policies = (one for one in self.instructions if one.policy is not None)
        self._rules = [Rule.read(one.policy, Target(one.steps, one.options.type), self.root) for one in policies]

    def check(self) -> None:
        """Raise or warn now of whatever is wrong with the values, rather than once for each batch."""
        for instruction in self.instructions:
            if instruction.options is not None and instruction.policy is None and self.filling is None:
                records = np.arange(len(instruction.options) if instruction.per_record else 1)
                planning = Planning(self._width, checks=True, takes_rare=_gives_own_values(instruction))
                self.root.instruct([instruction.for_records(records)], len(records), planning)

    def _planned(self, records: np.ndarray, guesses: Guesses = ()) -> tuple[Tree, dict[Path, pa.Array]]:
        """Give the instructions for a batch whose first rows serve these records, and the exact values in them."""
        if not self.instructions:
            return None, {}
        planning, (distinct, which) = Planning(self._width, self.filling), np.unique(records, return_inverse=True)
        if guesses:  # they depend on the noise, so the rows of one record differ
            distinct, which = records, np.arange(len(records))
        options = iter(guesses)
        own = [
            one.by_positions(next(options)) if one.policy else one.for_records(distinct) for one in self.instructions
        ]
        planned = self.root.instruct(own, len(distinct), planning)
        which = np.pad(which, (0, self._rows - len(records)))
        # Each list's instructions have a position more than it has items.
        capacities = np.cumsum(self.shape)[1:] if self._per_record else np.full(len(self.shape), 64)
        return map_rows(lambda array: array[which], pad_items(planned, iter(capacities))), planning.exact

    @cached_property
    def _per_record(self) -> bool:
        return any(instruction.per_record or instruction.policy for instruction in self.instructions)

    @cached_property
    def _shared_plan(self) -> tuple[Tree, dict[Path, pa.Array]]:
        planned, exact = self._planned(np.zeros(1, int))
        return put(planned), exact

    def _draw(self, units: Units) -> list[Result]:
        count, capacity = len(units.records), self._capacity
        factual = units.factual and self.root.encode(units.factual)
        if factual is not None:
            if count > 1 and (level_sizes(factual) > self.shape).any():
                return self._draw(units.part(0, count // 2)) + self._draw(units.part(count // 2, count))
            factual = pad_rows(pad_items(factual, iter(self.shape[1:])), self._rows)
        planned, exact = self._planned(units.records, units.guesses) if self._per_record else self._shared_plan
        noise = Noise.for_records(self.seed, np.pad(units.numbers, (0, self._rows - count)))
        request = Request(noise, np.arange(self._rows) < count, planned, factual)
        draw = jax.device_get(
            self.compiled.sample(request, Mode(self._actions, self.checks_overlap, self.skipped, capacity))
        )
        draw = map_rows(lambda array: array[:count], draw)
        if not draw.report.overflowed.any():
            return [Result(units, draw, exact)]
        if count > self._rows // _LEAST_USE:
            self._used = min(self._used, (count + 1) // 2)
        elif capacity >= _MOST_CAPACITY:
            raise NestcodecError("The lists grow far longer than any in training. Use an intervention nearer the data.")
        elif capacity == self._capacity:
            self._capacity, self._used = 4 * capacity, self._rows
        return [result for part in self._parts(units) for result in self._draw(part)]

    def _decoded(self, result: Result, rendering: Rendering) -> pa.Array:
        rendering.exact, rendering.factual = result.exact, result.units.factual
        return self.root.decode(Drawn(result.draw.value, result.draw.source, result.units.factual), rendering)

    def _draw_by_policies(self, units: Units) -> list[Result]:
        def attempt(rows: np.ndarray, guesses: Guesses) -> tuple[list[Result], pa.Array]:
            factual = units.factual and units.factual.take(rows)
            results = self._draw(Units(units.records[rows], units.numbers[rows], factual, guesses))
            return results, pa.concat_arrays([self._decoded(result, _Unpublished(self.seed)) for result in results])

        return obeying(self._rules, self.seed, units.numbers, attempt)

    def _parts(self, units: Units) -> Iterator[Units]:
        start = 0
        while start < len(units.records):
            stop = start + self._used
            yield units.part(start, stop)
            start = stop

    def run(self, batches: Iterable[Units]) -> Iterator[Result]:
        """Draw in order. A second call runs beside the first, since small calls each keep only one core busy."""
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            pending: deque[Future[list[Result]]] = deque()
            for part in (part for units in batches for part in self._parts(units)):
                pending.append(pool.submit(self._draw_by_policies if self._rules else self._draw, part))
                if len(pending) > _CALLS_AT_ONCE:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()

    def records(self, batches: Iterable[Units], rendering: Rendering) -> Iterator[tuple[pa.Array, Report]]:
        capped, rendering = 0, _Unpublished(rendering.seed) if self.checks_overlap else rendering
        audits = [Audit(rule, self.root) for rule in self._rules]
        for result in self.run(batches):
            capped, records = capped + int(result.report.capped.sum()), self._decoded(result, rendering)
            for audit in audits:
                audit.check(records)
            yield records, result.report
        for audit in audits:
            audit.warn_of_nulls()
        if capped:
            caps = {dotted(a.path): a.codec.cap for a in self.root.walk() if a.item is not None}
            warn(f"{capped:,} records have a list that reached its cap and was stopped there. The caps are {caps}.")
        for binding in self.root.walk():
            binding.warn_of(rendering)


def _gives_own_values(instruction: Instruction) -> bool:
    return instruction.per_record and instruction.action == Action.GIVEN


def numbered(records: range, step: int = 2**16) -> Iterator[Units]:
    """Give units in which each record has the noise of its own number."""
    for first in records[::step]:
        numbers = np.arange(first, min(first + step, records.stop))
        yield Units(numbers, numbers)
