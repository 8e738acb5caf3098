"""The binding of long lists of numbers of one length. Axes: B lists, D positions."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.plan import SHIFTED, Action, LeafInstructions
from nestcodec.codecs.vector import RANGED, VectorCodec
from nestcodec.common.arrays import list_parts, make_lists, valid_rows
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.bindings.base import Binding, Place, Unseen, binds
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.instructions import FROM_OPTIONS, NOWHERE, VALUELESS, Instruction, Planning
from nestcodec.schemas.bindings.marginals import landmarks, note_of
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.bindings.tuples import items_at, of_length, refuse_other_lengths, unseen_lengths
from nestcodec.schemas.grid import Grid, raw
from nestcodec.schemas.paths import Span
from nestcodec.schemas.statistics import Statistics
from nestcodec.schemas.statistics.factors import Factors
from nestcodec.schemas.statistics.shapes import Shape

_VALUES_FOR_A_GRID = 2**17
_PEOPLE_A_GAUSSIAN, _MOST_GAUSSIANS = 100, 24  # with fewer, one could settle on a single record
_PEOPLE_A_POSITION = 10  # with fewer, a learned projection would learn the records by heart
_PROJECTIONS = 8
_FARTHEST = 8  # deviations to which training pulls a value in
_FAR = 1e15  # whose square 32 bits still hold
_PLAIN_SETTINGS = ("log_unit", "gaussians", "shifts", "projections", "note")


@binds(VectorCodec)
@dataclass(frozen=True, eq=False)
class VectorBinding(Binding):
    """The codec sees each position's number on the `grid`, less its centre and in units of its noise.

    What it draws is then put inside the `bounds`, scaled to a `norm` of one if the data has that, and rounded.
    """

    grid: Grid
    bounds: tuple[float, float]
    factors: Factors
    norm: int | None
    kind = "vector"

    @classmethod
    def fit(cls, codec: VectorCodec, statistics: Statistics) -> Binding:
        raise statistics.error("a VectorCodec is only inferred. Leave the field out of `codecs`.")

    @classmethod
    def of_shape(cls, shape: Shape, statistics: Statistics) -> VectorBinding:
        statistics, kind = of_length(shape.length, statistics), statistics.type.value_type
        stride = max(min(statistics.count * shape.length // _VALUES_FOR_A_GRID, statistics.holders // 100), 1)
        some = statistics.where(lambda lists: np.arange(len(lists)) % stride == 0)
        items = some.items().present().where(lambda values: np.isfinite(raw(values)))
        grid = items.grid(continuous=False)
        marginal = items.distribution(grid, landmarks(grid, items), False, MIN_RECORDS).marginal
        factors, people = statistics.factors(grid), statistics.holders
        rank, norm = len(factors.spreads), {None: "", 1: ", summing to 1", 2: ", of unit length"}[shape.norm]
        codec = VectorCodec(
            factors.basis,
            factors.spreads,
            float(np.log(factors.scale * (1 if grid.whole else grid.unit)).sum()),
            gaussians=int(np.clip(people // _PEOPLE_A_GAUSSIAN, 1, _MOST_GAUSSIANS)),
            projections=_PROJECTIONS * (people >= _PEOPLE_A_POSITION * shape.length),
            note=f"length {shape.length:,}, {rank} factor{'s' * (rank > 1)}, {note_of(marginal, grid, kind)}{norm}",
        )
        return cls(statistics.path, statistics.type, codec, grid, (marginal.low, marginal.high), factors, shape.norm)

    def _items(self, lists: pa.Array) -> pa.Array:
        return items_at(lists, np.arange(self.codec.length))

    def _standard(self, numbers: np.ndarray) -> np.ndarray:
        return np.clip((numbers - self.factors.centre) / self.factors.scale, -_FAR, _FAR).astype(np.float32)

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> np.ndarray:
        items, shape, factors = self._items(array), (len(array), self.codec.length), self.factors
        x = np.where(_are_finite(items).reshape(shape), self._standard(self.grid.numbers(items).reshape(shape)), 0)
        if rng is None:
            return x
        reach = _FARTHEST * np.sqrt(1 + self.codec.basis**2 @ factors.spreads**2) * ~factors.is_constant
        return np.clip(x, -reach, reach).astype(np.float32)

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        factors, kind = self.factors, self.type.value_type
        numbers = np.clip(factors.centre + drawn.value * factors.scale * ~factors.is_constant, *self.bounds)
        if self.norm is not None:
            numbers = self._normalised(numbers, self.norm, np.equal(drawn.source, RANGED))
        items = self.grid.to_arrow((np.round(numbers) if self.grid.whole else numbers).ravel(), kind)
        if drawn.source is not None:
            shifted = (drawn.source == SHIFTED).ravel()
            if shifted.any():  # a shift may leave the bounds
                free = self.grid.to_arrow((factors.centre + drawn.value * factors.scale).ravel(), kind)
                items = pc.if_else(shifted, free, items)
            factual = None if drawn.factual is None else self._items(drawn.factual)
            items = Drawn(None, drawn.source.ravel(), factual).with_copies(items, rendering.exact.get(self.path))
        return drawn.masked(make_lists(np.full(len(numbers), self.codec.length), items))

    def _normalised(self, numbers: np.ndarray, order: int, is_held: np.ndarray) -> np.ndarray:
        """Scale the positions that are not held, to make the norm up to one."""
        zero, one = self.grid.measure(np.zeros(1)), self.grid.distance(np.ones(1))
        powers = np.abs((numbers - zero) / one) ** order
        held, free = (np.sum(powers * part, axis=1, keepdims=True) for part in (is_held, ~is_held))
        factor = (np.maximum(1 - held, 0) / np.where(free > 0, free, 1)) ** (1 / order)
        return np.where(is_held, numbers, zero + (numbers - zero) * factor)

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> LeafInstructions:
        """Give [B, D] instructions, with room for the two ends of a range only if there is one."""
        refuse_other_lengths(self, length := self.codec.length, instructions)
        action, source = np.zeros((2, rows, length), np.int32)
        options = np.zeros((rows, length, 1 + any(one.action == Action.BETWEEN for one in instructions)), np.float32)
        for instruction in self.without_nulls(instructions, planning):
            if instruction.action == Action.GO_ON or not instruction.choices:
                continue  # a vector has one length
            if instruction.action == Action.GIVEN and instruction.choices > 1:
                raise self.error("a vector takes no set of values. Give one value, or a Range.")
            values, starts = self._options(instruction)
            chosen = starts != NOWHERE
            if instruction._replace(steps=()).has_value:
                if not (is_finite := np.append(_are_finite(values), True)[starts]).all():
                    if not planning.fills(self.path):
                        raise self.error("its items were never null, NaN or infinite in training. Give numbers.")
                    chosen &= is_finite
                earlier = planning.exact.get(self.path, values[:0])
                source[chosen] = FROM_OPTIONS + len(earlier) + starts[chosen]
                planning.exact[self.path] = pa.concat_arrays([earlier, values])
            action[chosen] = instruction.action
            if instruction.action not in VALUELESS and chosen.any():
                for end, amounts in enumerate(self._amounts(instruction.action, values, starts)):
                    options[chosen, end] = amounts[chosen]
        return LeafInstructions(action, options, np.ones_like(action), source)

    def _options(self, instruction: Instruction) -> tuple[pa.Array, np.ndarray]:
        """Give the options as bare items, and where among them each position's start [B, D], or NOWHERE."""
        places, rows = np.arange(self.codec.length), instruction.rows[:, None]
        span = cast(Span, instruction.steps[0]) if instruction.steps else Span()
        if span.start >= len(places):
            raise self.error(f"its lists hold {len(places):,} items, so there is no position {span.start}.")
        applies = instruction.applies[:, None] & span.holds(places)
        if instruction.by_position:
            starts = np.column_stack([instruction.at(place).rows for place in places])
            return list_parts(instruction.options)[1], np.where(applies, starts, NOWHERE)
        if instruction.has_value:
            return self._items(instruction.options), np.where(applies, rows * len(places) + places, NOWHERE)
        return instruction.options, np.where(applies, rows, NOWHERE)

    def _amounts(self, action: Action, values: pa.Array, starts: np.ndarray) -> list[np.ndarray]:
        """Give the value, the shift or the two ends of the range at each position."""
        if action == Action.SHIFT:
            return [self.grid.distance(raw(values))[starts] / self.factors.scale]
        if action != Action.BETWEEN:
            return [self._standard(self.grid.numbers(values)[starts])]
        low, high = np.where(valid_rows(values), self.grid.measure(raw(values)), [-np.inf, np.inf])
        if self.grid.whole:
            low, high = np.ceil(low) - 0.499, np.floor(high) + 0.499
        # What is drawn past a bound comes out on it.
        ends = -np.inf if low <= self.bounds[0] <= high else low, np.inf if low <= self.bounds[1] <= high else high
        return [self._standard(np.full(starts.shape, end)) for end in ends]

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        """Its positions are drawn together, so none has a distribution of its own."""
        return iter(())

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        yield from super().unseen(array)
        yield from unseen_lengths(self, self.codec.length, array)
        lengths, items = list_parts(array)
        if not (are_finite := _are_finite(items)).all():
            rows = np.unique(np.repeat(np.arange(len(lengths)), lengths)[~are_finite])
            yield Unseen(self.path, "an item that is null, NaN or infinite", rows)

    def settings(self) -> Json:
        return {
            **{name: getattr(self.codec, name) for name in _PLAIN_SETTINGS},
            **self.factors._asdict(),
            "grid": asdict(self.grid),
            "bounds": np.array(self.bounds, np.float64),
            "norm": self.norm,
        }

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        factors, (low, high) = Factors(*(node[name] for name in Factors._fields)), node["bounds"]
        codec = VectorCodec(factors.basis, factors.spreads, **{name: node[name] for name in _PLAIN_SETTINGS})
        return cls(place.path, place.type, codec, Grid(**node["grid"]), (low, high), factors, node["norm"])


def _are_finite(items: pa.Array) -> np.ndarray:
    return valid_rows(items) & np.isfinite(raw(items))
