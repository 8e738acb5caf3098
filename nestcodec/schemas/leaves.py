"""Adapters for single values: numbers, categories, constants and users' own codecs."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs import CategoricalCodec, ConstantCodec, NumericalCodec
from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.plan import SHIFTED, Action
from nestcodec.codecs.scale import FAR, Scale
from nestcodec.codecs.values import Code, Number
from nestcodec.common.arrays import is_text, make_struct, valid_rows
from nestcodec.common.names import dotted
from nestcodec.errors import suggestion, warn
from nestcodec.nn.types import Tree
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.adapter import Adapter, Ordering, Rendering, Unseen, Wish, gather, leaf_orders
from nestcodec.schemas.grid import Grid, limits, raw
from nestcodec.schemas.keys import KeyFormat
from nestcodec.schemas.stand_ins import StandIns, field_seed, stand_in_values


@dataclass(frozen=True, eq=False)
class LeafAdapter(Adapter):
    type: pa.DataType

    def with_codec(self, **changes: Any) -> Self:
        codec: Any = self.codec
        return replace(self, codec=replace(codec, **changes))

    @abstractmethod
    def to_arrow(self, value: Tree, rendering: Rendering) -> pa.Array: ...

    def made_up(self, source: StandIns, numbers: np.ndarray, seed: int) -> pa.Array:
        try:
            return stand_in_values(source, numbers, self.type, seed)
        except OverflowError as error:
            raise self.error(f"{error}. Sample fewer records, or give the field a wider type.") from None

    def check(self, values: pa.Array, action: Action) -> None:
        """Refuse or warn of values that a user sets or gives."""

    def check_shifted(self, value: Tree, rows: np.ndarray, rendering: Rendering) -> None:
        """Refuse, or count into `rendering`, what a shift has made of the values in these rows."""

    def amounts(self, wish: Wish) -> Tree:
        """Encode a shift, or the two ends of a range."""
        raise self.error("only numbers, dates and times take a Shift or a Range. Give a value, or a set of values.")

    def decode(
        self, value: Tree, source: Tree, factual: pa.Array | None, rendering: Rendering, nulls: np.ndarray | None = None
    ) -> pa.Array:
        if source is not None and (shifted := source == SHIFTED).any():
            self.check_shifted(value, shifted if nulls is None else shifted & ~nulls, rendering)
        return gather(self.to_arrow(value, rendering), source, (factual, rendering.exact.get(self.path)), nulls)

    def orders(self, wishes: Sequence[Wish], rows: int, ordering: Ordering) -> Tree:
        def options(wish: Wish) -> Tree:
            if not wish.has_value:
                return None if wish.action == Action.KEEP else self.amounts(wish)
            if ordering.checks:
                self.check(wish.options.drop_null(), wish.action)
            return self.encode(wish.options)

        wishes = self.without_nulls(wishes, ordering)
        return leaf_orders(
            self, wishes, list(map(options, wishes)), self.encode(pa.nulls(1, self.type)), rows, ordering
        )


@dataclass(frozen=True, eq=False)
class NumberAdapter(LeafAdapter):
    """`atoms` holds the exact values of the scale's atoms, which the device may know only roughly."""

    codec: NumericalCodec
    grid: Grid
    atoms: pa.Array
    falls: bool = False  # whether it is ever less than in the previous item of its list

    @property
    def scale(self) -> Scale:
        return cast(Scale, self.codec.scale)

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Number:
        first, last = self.scale.span
        numbers = self.grid.numbers(array)
        numbers = np.where(valid_rows(array) & np.isfinite(raw(array)), numbers, np.round(first))
        if rng is not None:  # so that no weight learns where a lone outlier lies
            numbers = np.clip(numbers, np.floor(2 * first - last), np.ceil(2 * last - first))
        return Number.split(numbers)

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        yield from super().unseen(array)
        if not (finite := np.isfinite(raw(array))).all():
            yield Unseen(self.path, "NaN or an infinity", np.flatnonzero(~finite))

    @cached_property
    def _rough_atoms(self) -> tuple[np.ndarray, pa.Array]:
        """The atoms that do not survive the trip through 32 bits: what the device gives, and what they are."""
        atoms, centre = np.asarray(self.scale.atoms), self.scale.scaling.centre
        # As the sampler draws them, and as they come back from being shifted by nothing.
        numbers = np.append((atoms - centre).astype(np.float32) + np.float64(centre), Number.split(atoms).joined())
        exact = pa.concat_arrays([self.atoms] * 2)
        back = self.grid.to_arrow(numbers, self.type)
        rough = np.flatnonzero([mine != theirs for mine, theirs in zip(back, exact, strict=True)])
        rough = rough[np.argsort(numbers[rough])]
        return numbers[rough], exact.take(rough)

    def to_arrow(self, value: Number, rendering: Rendering) -> pa.Array:
        numbers, (drawn, exact) = value.joined(), self._rough_atoms
        array = self.grid.to_arrow(numbers, self.type)
        if not len(drawn):
            return array
        nearest = np.searchsorted((drawn[1:] + drawn[:-1]) / 2, numbers)
        hit = np.abs(numbers - drawn[nearest]) <= 2.0**-44 * np.abs(numbers)
        return pa.concat_arrays([exact, array]).take(np.where(hit, nearest, len(exact) + np.arange(len(array))))

    @property
    def _range(self) -> np.ndarray:
        return np.array([max(self.scale.span[0], self.scale.low), min(self.scale.span[1], self.scale.high)])

    def _is_outside(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers < self._range[0]) | (numbers > self._range[1])

    def warn_of_extrapolation(self, subject: str) -> None:
        low, high = self.grid.to_arrow(np.trunc(self._range) if self.grid.whole else self._range, self.type)
        if pa.types.is_floating(self.type):
            low, high = (f"{end.as_py():.4g}" for end in (low, high))
        warn(
            f"Field {dotted(self.path)!r}: {subject} outside the training range, about {low} to {high}, so the result "
            "extrapolates."
        )

    def check(self, values: pa.Array, action: Action) -> None:
        if not np.isfinite(raw(values)).all():
            raise self.error("training had no NaN or infinity. Give a finite number.")
        if action == Action.SET and (outside := self._is_outside(self.grid.numbers(values))).any():
            self.warn_of_extrapolation(f"{values[int(outside.argmax())]} is")

    def check_shifted(self, value: Number, rows: np.ndarray, rendering: Rendering) -> None:
        numbers = value.joined()[rows]
        least, most = self.grid.measure(np.array(limits(self.type), np.float64))
        if ((numbers < least) | (numbers > most)).any():
            raise self.error(f"the Shift gives values that {self.type} cannot hold. Shift less, or fit a wider type.")
        rendering.shifted[self.path] += len(numbers)
        rendering.shifted_outside[self.path] += int(self._is_outside(numbers).sum())

    def amounts(self, wish: Wish) -> Number:
        if wish.action == Action.SHIFT:
            return Number.split(self.grid.distance(raw(wish.options)))
        given = valid_rows(wish.options)
        ends = (
            self.grid.numbers(wish.options) if wish.options.type == self.type else self.grid.measure(raw(wish.options))
        )
        low, high = np.where(given, ends, [-FAR, FAR])
        return Number.split(np.array([np.ceil(low), np.floor(high)] if self.grid.whole else [low, high]))


@dataclass(frozen=True, eq=False)
class CategoryAdapter(LeafAdapter):
    """Class k is `labels[k - 1]`. The rare class, if it is drawn, shows as one of the `stand_ins`."""

    codec: CategoricalCodec
    labels: pa.Array
    stand_ins: StandIns | None = None

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Code:
        return Code(pc.index_in(array, self.labels).fill_null(RARE - 1).to_numpy() + np.int32(1))

    def to_arrow(self, value: Code, rendering: Rendering) -> pa.Array:
        if self.stand_ins is None:
            return self.labels.take(np.maximum(value.number - 1, 0))
        rare, rows = np.flatnonzero(value.number <= RARE), value.number - 1
        rows[rare] = len(self.labels) + np.arange(len(rare))
        stand_ins = self.made_up(self.stand_ins, -value.number[rare], field_seed(self.path))
        return pa.concat_arrays([self.labels, stand_ins]).take(rows)

    def orders(self, wishes: Sequence[Wish], rows: int, ordering: Ordering) -> Tree:
        order = super().orders(wishes, rows, replace(ordering, checks=False) if ordering.takes_rare else ordering)
        if not self.codec.draws_rare:  # a class that training hardly held says nothing of its causes
            order.action[(order.action == Action.GIVEN) & (order.options.number[:, 0] == RARE)] = Action.SET
        return order

    def check(self, values: pa.Array, action: Action | None) -> None:
        if (rare := self.encode(values).number == RARE).any():
            value = values[int(rare.argmax())].as_py()
            known, release = self.labels.to_pylist(), "If its values are no secret, fit with public= (--public)."
            remedy = suggestion(str(value), map(str, known)) if is_text(self.type) else f"Choose from {known[:12]}."
            raise self.error(
                f"{value!r} is not a category that {MIN_RECORDS} training records hold. {remedy if known else release}"
            )


@dataclass(frozen=True, eq=False)
class ConstantAdapter(LeafAdapter):
    """A key, an empty struct, or a field that too few records hold for it to be anything but null."""

    codec: ConstantCodec
    keys: KeyFormat | None = None

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        return np.zeros(len(array), np.float32)

    def to_arrow(self, value: Tree, rendering: Rendering) -> pa.Array:
        if self.keys is not None:
            return self.made_up(self.keys, rendering.serials(self.path, len(value)), rendering.seed)
        return make_struct(self.type, [], len(value)) if self.type == pa.struct([]) else pa.nulls(len(value), self.type)

    def decode(
        self, value: Tree, source: Tree, factual: pa.Array | None, rendering: Rendering, nulls: np.ndarray | None = None
    ) -> pa.Array:
        """A key that is copied or null uses up no fresh one, of which a narrow type has few."""
        fresh = np.ones(len(value), bool) if source is None else source < 0
        fresh = fresh if nulls is None else fresh & ~nulls
        drawn = self.to_arrow(value[fresh], rendering).take(pa.array(np.cumsum(fresh) - 1, mask=~fresh))
        return gather(drawn, source, (factual, rendering.exact.get(self.path)), nulls)

    def without_nulls(self, wishes: Sequence[Wish], ordering: Ordering) -> list[Wish]:
        if self.keys is None and ordering.fills(self.path):
            raise self.error(f"fewer than {MIN_RECORDS} training records held a value, so there is nothing to fill in.")
        return list(wishes) if self.keys is None else super().without_nulls(wishes, ordering)

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        return iter(())


@dataclass(frozen=True, eq=False)
class OwnCodecAdapter(LeafAdapter):
    """Hands numbers to a user's codec as they are, in the array type of its `blank`."""

    @cached_property
    def _dtype(self) -> np.dtype:
        return self.codec.shapes(1).dtype

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        return raw(array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array).astype(self._dtype)

    def to_arrow(self, value: Tree, rendering: Rendering) -> pa.Array:
        if pa.types.is_boolean(self.type):
            return pa.array(value != 0)
        return Grid().to_arrow(value.astype(np.float64), self.type)

    def amounts(self, wish: Wish) -> Tree:
        amounts = raw(wish.options)
        if wish.action == Action.BETWEEN:
            most = np.iinfo(self._dtype).max if self._dtype.kind in "iu" else np.inf
            amounts = np.where(valid_rows(wish.options), amounts, [-most, most])
        return amounts.astype(self._dtype)
