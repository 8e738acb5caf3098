"""The binding of floats that may be NaN or infinite."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs import CategoricalCodec, EitherCodec, NumericalCodec
from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.plan import Action
from nestcodec.codecs.values import Code, Labelled, Nullable
from nestcodec.common.arrays import valid_rows
from nestcodec.schemas.bindings.base import Binding, Place, Unseen, binds, fit_as
from nestcodec.schemas.bindings.category import describe_classes, restore_classes
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.instructions import FROM_OPTIONS, Instruction, Planning, fix_answers, merged
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.bindings.optional import OptionalBinding
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.grid import raw
from nestcodec.schemas.statistics import Statistics

_SPECIAL = np.array([np.nan, np.inf, -np.inf])


def _classes(array: pa.Array) -> np.ndarray:
    values = raw(array)
    return (np.isnan(values) + 2 * (values == np.inf) + 3 * (values == -np.inf)).astype(np.int32)


def _is_of_class(kind: int, array: pa.Array) -> np.ndarray:
    return _classes(array) == kind


def _commonest(shares: np.ndarray) -> np.int32:
    return np.int32(1 + np.argmax(shares[1:]))


@binds()
@dataclass(frozen=True, eq=False)
class StrayFloatBinding(OptionalBinding):
    """Too few are NaN or infinite to be drawn. The codec takes them for missing, and a record keeps its own."""

    kind = "optional float"

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Nullable:
        return Nullable(valid_rows(array) & (_classes(array) == RARE), self.inner.encode(array, rng))

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        numbers = super().decode(drawn, rendering)
        if drawn.source is None:
            return numbers
        source = np.where(drawn.source.value >= FROM_OPTIONS, drawn.source.value, drawn.source.present)
        copies = Drawn(None, source, drawn.factual).with_copies(numbers, rendering.exact.get(self.path))
        return pc.if_else(~drawn.value.present & (_classes(copies) != RARE), copies, numbers)

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Nullable:
        planned = super().instruct(instructions, rows, planning)
        for instruction in (one for one in instructions if one.has_value):
            is_stray = np.append(_classes(instruction.options) != RARE, False)[instruction.rows]
            fix_answers(planned.present, is_stray, Action.SET, False)
        return planned

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        return iter(())


@binds()
@dataclass(frozen=True, eq=False)
class SpecialFloatBinding(Binding):
    """NaN and the two infinities are classes, and the rare class stands for any finite number."""

    kind = "float"

    @property
    def finite(self) -> NumberBinding:
        return self.parts["otherwise"]

    @classmethod
    def around(cls, classes: CategoricalCodec, finite: Binding) -> SpecialFloatBinding:
        labels = replace(classes, draws_rare=True, note="NaN, inf, -inf")
        return cls(
            finite.path, finite.type, EitherCodec(labels, finite.codec, True, "Float"), parts={"otherwise": finite}
        )

    @classmethod
    def fit(cls, codec: EitherCodec, statistics: Statistics) -> Binding:
        if not isinstance(codec.other, NumericalCodec):
            raise statistics.misfit(codec)
        if not pa.types.is_floating(statistics.type) or not (shares := statistics.shares(_classes, 4))[1:].any():
            return fit_as(codec.other, statistics)
        if statistics.is_dirt(lambda array: _classes(array) != RARE):
            return StrayFloatBinding.around(NumberBinding.of_finite(codec.other, statistics), 1.0)
        finite = NumberBinding.of_finite(codec.other, statistics.where(lambda array: _classes(array) == RARE))
        for kind in set(np.flatnonzero(shares)) - {RARE, _commonest(shares)}:
            shares[kind] *= not statistics.is_dirt(partial(_is_of_class, int(kind)))
        return cls.around(CategoricalCodec(shares=shares / shares.sum()), finite)

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Labelled:
        classes, shares = _classes(array), self.codec.labels.shares
        if rng is not None:  # so that training learns nothing of a lone infinity among NaNs
            classes = np.where((shares[classes] > 0) | (classes == RARE), classes, _commonest(shares))
        return Labelled(Code(classes), Nullable(classes == RARE, self.finite.encode(array, rng)))

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        label, other = drawn.value
        unused = ~other.present if drawn.nulls is None else ~other.present | drawn.nulls
        inside = Drawn(other.value, drawn.source and drawn.source.other.value, drawn.factual, unused)
        numbers = self.finite.decode(inside, rendering)
        specials = pa.array(_SPECIAL.astype(f"float{numbers.type.bit_width}"))
        rows = np.where(label.number == RARE, len(specials) + np.arange(len(numbers)), label.number - 1)
        return pa.concat_arrays([specials, numbers]).take(pa.array(rows, mask=drawn.nulls))

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Labelled:
        labels: list[Instruction] = []
        values: list[Code | None] = []
        numbers = []
        for instruction in self.without_nulls(instructions, planning):
            if instruction.has_value:
                classes = _classes(instruction.options)
                if instruction.choices > 1 and classes.any():
                    raise self.error("a set of values cannot hold NaN or an infinity. Give that value alone.")
                labels.append(instruction._replace(choices=1))
                values.append(Code(classes))
                finite = instruction.options.take(pa.array(np.arange(len(classes)), mask=classes != RARE))
                is_finite = instruction.applies & (classes[instruction.rows] == RARE)
                instruction = instruction._replace(options=finite).where(is_finite)
            elif instruction.action != Action.SHIFT:
                action = Action.GIVEN if instruction.action == Action.BETWEEN else instruction.action
                labels.append(Instruction((), action, pa.nulls(2, self.type), rows=instruction.rows))
                values.append(Code(np.zeros(2, np.int32)) if action == Action.GIVEN else None)
            numbers.append(instruction)
        label = merged(self.path, labels, values, Code(np.zeros(1, np.int32)), rows, Planning(planning.width))
        return Labelled(label, self.finite.instruct(numbers, rows, planning))

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        """Give that of the number, where it is finite."""
        present, value = observed.value.other
        return self.finite.conditionals(observed.child("otherwise", value).at(np.flatnonzero(present)))

    def settings(self) -> Json:
        return describe_classes(self.codec.labels) | {"finite": self.finite.describe()}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        return cls.around(restore_classes(node), place.restore(node["finite"]))
