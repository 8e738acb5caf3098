"""Adapters for optionals, lists and structs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa

from nestcodec.codecs import ListCodec, OptionalCodec
from nestcodec.codecs.fields import FieldsCodec
from nestcodec.codecs.plan import Action, ListOrders
from nestcodec.codecs.protocol import total_loss
from nestcodec.codecs.values import Nullable, Ragged, map_rows
from nestcodec.common.arrays import list_parts, make_lists, positions, spans, valid_rows
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError
from nestcodec.nn.types import Tree
from nestcodec.schemas.adapter import NOWHERE, Adapter, Ordering, Rendering, Unseen, Wish, blank_gate, fix
from nestcodec.schemas.paths import Span

WEIGHTED = (Action.GIVEN, Action.BETWEEN)


def _mask(nulls: np.ndarray | None) -> pa.Array | None:
    return None if nulls is None else pa.array(nulls)


@dataclass(frozen=True, eq=False)
class OptionalAdapter(Adapter):
    codec: OptionalCodec
    inner: Adapter

    @property
    def parts(self) -> Sequence[Adapter]:
        return (self.inner,)

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Nullable:
        return Nullable(valid_rows(array) | (self.codec.share == 1), self.inner.encode(array, rng))

    def decode(
        self, value: Tree, source: Tree, factual: pa.Array | None, rendering: Rendering, nulls: np.ndarray | None = None
    ) -> pa.Array:
        return self.inner.decode(
            value.value, source and source.value, factual, rendering, None if value.present.all() else ~value.present
        )

    def orders(self, wishes: Sequence[Wish], rows: int, ordering: Ordering) -> Tree:
        gate, inside = blank_gate(rows), []
        if self.codec.share == 1:
            return gate, self.inner.orders(wishes, rows, ordering)
        for wish in wishes:
            if wish.has_value:
                present = wish.present_options()
                # A set that holds both a null and values leaves the gate free.
                decided = wish.applies & ((present == 0) | (present == wish.choices))
                fix(gate, decided, wish.action, (present > 0) | ordering.fills(self.path))
                wish = wish.where(present > 0)
            elif wish.action in WEIGHTED:
                fix(gate, wish.applies, Action.GIVEN)
            elif wish.action == Action.KEEP and not wish.steps:
                fix(gate, wish.applies, Action.KEEP)
            inside.append(wish)
        return gate, self.inner.orders(inside, rows, ordering)

    def losses(self, losses: Tree) -> Iterator[tuple[Path, np.ndarray]]:
        yield self.path, total_loss(losses[0])
        yield from self.inner.losses(losses[1])

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        if self.codec.share == 1:
            return self.inner.unseen(array)
        rows = np.flatnonzero(valid_rows(array))
        return (found._replace(rows=rows[found.rows]) for found in self.inner.unseen(array.drop_null()))


def bare(adapter: Adapter) -> Adapter:
    return adapter.inner if isinstance(adapter, OptionalAdapter) else adapter


def in_place_of_bare(adapter: Adapter, inner: Adapter) -> Adapter:
    if isinstance(adapter, OptionalAdapter):
        return OptionalAdapter(adapter.path, replace(adapter.codec, inner=inner.codec), inner)
    return inner


@dataclass(frozen=True, eq=False)
class ListAdapter(Adapter):
    codec: ListCodec
    item: Adapter

    @property
    def parts(self) -> Sequence[Adapter]:
        return (self.item,)

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Ragged:
        lengths, items = list_parts(array)
        if lengths.max(initial=0) > self.codec.cap:
            raise too_long(self.path, lengths.max(), self.codec.cap)
        return Ragged(
            (np.cumsum(lengths) - lengths).astype(np.int32), lengths.astype(np.int32), self.item.encode(items, rng)
        )

    def decode(
        self, value: Tree, source: Tree, factual: pa.Array | None, rendering: Rendering, nulls: np.ndarray | None = None
    ) -> pa.Array:
        rows = spans(value.starts, value.lengths)
        items, sources = map_rows(lambda array: array[rows], (value.items, source and source.items))
        decoded = self.item.decode(items, sources, None if factual is None else factual.flatten(), rendering)
        return make_lists(value.lengths, decoded, _mask(nulls))

    def orders(self, wishes: Sequence[Wish], rows: int, ordering: Ordering) -> Tree:
        wishes = self.without_nulls(wishes, ordering)
        counts = np.ones(rows, np.int64)  # positions with orders of their own, and one for all later positions
        for wish in wishes:
            if wish.has_value:
                lengths = list_parts(wish.options)[0][wish.rows]
                if (wish.applies & ((lengths < self.codec.least) | (lengths > self.codec.cap))).any():
                    raise self.error(
                        f"its lists hold {self.codec.least} to {self.codec.cap:,} items. Give such a list."
                    )
                counts = np.maximum(counts, np.where(wish.applies, lengths + 1, 0))
            elif wish.steps:
                counts = np.maximum(counts, (self._span(wish).stop or 0) + 1)
        owner = np.repeat(np.arange(rows), counts)
        position, gate, inside = positions(counts), blank_gate(counts.sum()), []
        for wish in wishes:
            wish = wish._replace(rows=wish.rows[owner])
            if wish.has_value:
                lengths, items = list_parts(wish.options)
                within = wish.applies & (position < lengths[wish.rows])
                fix(gate, wish.applies, wish.action, within)
                item_rows = np.where(within, (np.cumsum(lengths) - lengths)[wish.rows] + position, NOWHERE)
                inside.append(wish._replace(options=items, rows=item_rows))
            elif wish.steps:
                span = self._span(wish)
                reached = wish.applies & (position < (span.stop or np.inf))
                if wish.action in WEIGHTED:
                    fix(gate, reached, Action.GIVEN)
                if wish.action == Action.KEEP and wish.choices == 0 and len(wish.steps) == 1:
                    fix(gate, reached, Action.KEEP)
                inside.append(wish.where(reached & (position >= span.start))._replace(steps=wish.steps[1:]))
            elif wish.choices:
                fix(gate, wish.applies, Action.KEEP)
                inside.append(wish)
        items = (gate, self.item.orders(inside, len(owner), ordering))
        return ListOrders(Ragged((np.cumsum(counts) - counts).astype(np.int32), counts.astype(np.int32), items))

    def _span(self, wish: Wish) -> Span:
        span = cast(Span, wish.steps[0])
        if span.start >= self.codec.cap:
            raise self.error(f"its lists hold at most {self.codec.cap:,} items, so there is no position {span.start}.")
        return span

    def losses(self, losses: Tree) -> Iterator[tuple[Path, np.ndarray]]:
        yield self.path, total_loss(losses[0])
        yield from self.item.losses(losses[1])

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        yield from super().unseen(array)
        lengths, items = list_parts(array)
        owner = np.repeat(np.arange(len(lengths)), lengths)
        yield from (found._replace(rows=owner[found.rows]) for found in self.item.unseen(items))


def too_long(path: Path, length: int, cap: int) -> Exception:
    return NestcodecError(
        f"Field {dotted(path)!r} has a value of length {length:,}, and the limit is {cap:,}. Split that record, or "
        f"leave the field out with drop=[{dotted(path)!r}] (--drop on the command line)."
    )


@dataclass(frozen=True, eq=False)
class StructAdapter(Adapter):
    codec: FieldsCodec
    fields: Mapping[str, Adapter]  # in the schema's order

    @property
    def parts(self) -> Sequence[Adapter]:
        return tuple(self.fields.values())

    def _columns(self, array: pa.Array | None) -> dict[str, pa.Array]:
        return dict.fromkeys(self.fields) if array is None else dict(zip(self.fields, array.flatten(), strict=True))

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        return self.codec.pack(
            {name: self.fields[name].encode(part, rng) for name, part in self._columns(array).items()}
        )

    def decode(
        self, value: Tree, source: Tree, factual: pa.Array | None, rendering: Rendering, nulls: np.ndarray | None = None
    ) -> pa.Array:
        values, factuals = self.codec.unpack(value), self._columns(factual)
        sources = dict.fromkeys(self.fields) if source is None else self.codec.unpack(source)
        columns = [
            part.decode(values[name], sources[name], factuals[name], rendering) for name, part in self.fields.items()
        ]
        return pa.StructArray.from_arrays(columns, list(self.fields), mask=_mask(nulls))

    def orders(self, wishes: Sequence[Wish], rows: int, ordering: Ordering) -> Tree:
        by_field = defaultdict(list)
        for wish in self.without_nulls(wishes, ordering):
            if wish.steps:
                by_field[wish.steps[0]].append(wish._replace(steps=wish.steps[1:]))
            elif wish.choices:
                for name, options in self._columns(wish.options).items():
                    by_field[name].append(wish._replace(options=options))
        return self.codec.pack(
            {name: part.orders(by_field[name], rows, ordering) for name, part in self.fields.items()}
        )

    def losses(self, losses: Tree) -> Iterator[tuple[Path, np.ndarray]]:
        parts = self.codec.unpack(losses)
        for name, part in self.fields.items():
            yield from part.losses(parts[name])

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        if array.null_count:
            yield from super().unseen(array)
            return
        for name, column in self._columns(array).items():
            yield from self.fields[name].unseen(column)
