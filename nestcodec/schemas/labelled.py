"""Adapters for an `EitherCodec`: text, and floats that may be NaN or infinite."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs import EitherCodec
from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.plan import Action
from nestcodec.codecs.values import Code, Labelled, Nullable
from nestcodec.common.arrays import make_lists, valid_rows
from nestcodec.nn.types import Tree
from nestcodec.schemas.adapter import Adapter, Ordering, Rendering, Unseen, Wish, gather, leaf_orders
from nestcodec.schemas.characters import from_points, to_points
from nestcodec.schemas.grid import raw
from nestcodec.schemas.leaves import CategoryAdapter, NumberAdapter
from nestcodec.schemas.nested import ListAdapter

SPECIAL_FLOATS = np.array([np.nan, np.inf, -np.inf])
SPECIAL_NOTE = "NaN, inf, -inf"


@dataclass(frozen=True, eq=False)
class TextAdapter(Adapter):
    """A frequent string is a class, and any other is spelled out.

    Training spells each distinct string once, so one that a record repeats is no easier to memorise. Of those it
    takes a random `share` on each pass, so that long text cannot stall a fit.
    """

    codec: EitherCodec
    frequent: CategoryAdapter
    spelling: ListAdapter
    share: float = 1.0
    variety: int = 2**62  # the most spellings in a batch that the field's dictionary has room for

    def with_parts(self, frequent: CategoryAdapter, spelling: ListAdapter) -> "TextAdapter":
        codec = replace(self.codec, labels=frequent.codec, other=spelling.codec)
        return replace(self, codec=codec, frequent=frequent, spelling=spelling)

    def _spelled(self, array: pa.Array, wanted: np.ndarray) -> pa.Array:
        lengths, points = to_points(array.filter(wanted))
        all_lengths = np.zeros(len(array), np.int64)
        all_lengths[wanted] = lengths
        return make_lists(all_lengths, pa.array(points))

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Labelled:
        label = self.frequent.encode(array)
        wanted = (label.number == RARE) & valid_rows(array)
        if rng is not None:
            distinct = array.dictionary_encode().indices.fill_null(-1).to_numpy()
            first = distinct > np.maximum.accumulate(np.append(-1, distinct[:-1]))
            wanted &= first & (rng.random(len(array)) < self.share)
        return Labelled(label, Nullable(wanted, self.spelling.encode(self._spelled(array, wanted))))

    def decode(
        self, value: Tree, source: Tree, factual: pa.Array | None, rendering: Rendering, nulls: np.ndarray | None = None
    ) -> pa.Array:
        lists, labels = self.spelling.decode(value.other.value, None, None, rendering), self.frequent.labels
        spelled = from_points(pc.list_value_length(lists).to_numpy(), lists.flatten().to_numpy(), labels.type)
        rare = np.flatnonzero(value.label.number == RARE)
        rows = value.label.number.astype(np.int64) - 1
        rows[rare] = len(labels) + rare[np.arange(len(rare)) % self.variety]
        drawn = pa.concat_arrays([labels, spelled]).take(rows)
        return gather(drawn, source and source.label, (factual, rendering.exact.get(self.path)), nulls)

    def orders(self, wishes: Sequence[Wish], rows: int, ordering: Ordering) -> Tree:
        label = self.frequent.orders(wishes, rows, ordering)
        # A string that stays rare keeps its spelling, and one that is given brings its own.
        letters = [Wish((), Action.KEEP, None, np.zeros(rows, int))]
        for wish in self.without_nulls(wishes, ordering):
            if wish.has_value and self.codec.reveals:
                letters.append(
                    wish._replace(action=Action.SET, options=self._spelled(wish.options, valid_rows(wish.options)))
                )
        return label, self.spelling.orders(letters, rows, Ordering(ordering.width, filling=()))

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        yield from super().unseen(array)
        yield from self.spelling.unseen(self._spelled(array, valid_rows(array)))


@dataclass(frozen=True, eq=False)
class SpecialFloatAdapter(Adapter):
    """NaN and the two infinities are classes, and the rare class stands for any finite number."""

    codec: EitherCodec
    finite: NumberAdapter

    @property
    def parts(self) -> Sequence[Adapter]:
        return (self.finite,)

    def _label(self, array: pa.Array) -> Code:
        values = raw(array)
        return Code((np.isnan(values) + 2 * (values == np.inf) + 3 * (values == -np.inf)).astype(np.int32))

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Labelled:
        label = self._label(array)
        return Labelled(label, Nullable(label.number == RARE, self.finite.encode(array, rng)))

    def decode(
        self, value: Tree, source: Tree, factual: pa.Array | None, rendering: Rendering, nulls: np.ndarray | None = None
    ) -> pa.Array:
        unused = ~value.other.present if nulls is None else ~value.other.present | nulls
        numbers = self.finite.decode(value.other.value, source and source.other.value, factual, rendering, unused)
        specials = pa.array(SPECIAL_FLOATS.astype(f"float{numbers.type.bit_width}"))
        rows = np.where(value.label.number == RARE, len(specials) + np.arange(len(numbers)), value.label.number - 1)
        return pa.concat_arrays([specials, numbers]).take(pa.array(rows, mask=nulls))

    def orders(self, wishes: Sequence[Wish], rows: int, ordering: Ordering) -> Tree:
        labels: list[Wish] = []
        values: list[Code | None] = []
        numbers = []
        for wish in self.without_nulls(wishes, ordering):
            if wish.has_value:
                code = self._label(wish.options)
                if wish.choices > 1 and code.number.any():
                    raise self.error("a set of values cannot hold NaN or an infinity. Give that value alone.")
                finite = wish.options.take(pa.array(np.arange(len(code.number)), mask=code.number != RARE))
                labels, values = [*labels, wish._replace(choices=1)], [*values, code]
                wish = wish._replace(options=finite).where(wish.applies & (code.number[wish.rows] == RARE))
            elif wish.action != Action.SHIFT:
                action = Action.GIVEN if wish.action == Action.BETWEEN else wish.action
                labels.append(Wish((), action, pa.nulls(2, self.finite.type), wish.rows))
                values.append(Code(np.zeros(2, np.int32)) if action == Action.GIVEN else None)
            numbers.append(wish)
        label = leaf_orders(self, labels, values, Code(np.zeros(1, np.int32)), rows, Ordering(ordering.width))
        return label, self.finite.orders(numbers, rows, ordering)
