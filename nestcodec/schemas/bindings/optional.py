"""The binding of nulls. The data, not the tree, decides which fields are optional."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.codecs import Codec, ConstantCodec, OptionalCodec
from nestcodec.codecs.plan import Action
from nestcodec.codecs.protocol import total_loss
from nestcodec.codecs.values import Nullable
from nestcodec.common.arrays import valid_rows
from nestcodec.common.names import Path
from nestcodec.nn.types import Array
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.bindings.base import Binding, Place, Unseen, binding_class, binds, fit_as
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.dependencies import describe_dependencies, restore_dependencies
from nestcodec.schemas.bindings.instructions import (
    VALUELESS,
    WEIGHTED,
    Instruction,
    Planning,
    fix_answers,
    free_answers,
)
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.statistics import Statistics


def bind(codec: Codec, statistics: Statistics) -> Binding:
    """Fit a codec to a field that may hold nulls. This is how a composite fits each of its children."""
    present = statistics.present()
    if statistics.field.nullable and present.holders < statistics.least_holders:
        note = f"null; fewer than {MIN_RECORDS} records hold a value" if present.holders else "null"
        return fit_as(ConstantCodec(note=note), statistics)
    inner = fit_as(codec, present)
    if present.count == statistics.count:
        return inner
    # A few nulls are never drawn. The optional stays, unprinted, so that their records can be scored and changed.
    share = 1.0 if statistics.is_dirt(lambda array: ~valid_rows(array)) else present.presence
    return (
        inner.around(inner.inner, share) if isinstance(inner, OptionalBinding) else OptionalBinding.around(inner, share)
    )


@binds(OptionalCodec)
@dataclass(frozen=True, eq=False)
class OptionalBinding(Binding):
    kind = "optional"

    @classmethod
    def around(cls, inner: Binding, share: float) -> OptionalBinding:
        return cls(inner.path, inner.type, OptionalCodec(inner.codec, share), parts={"": inner})

    def with_settings(self, **changes: Any) -> OptionalBinding:
        return replace(self, codec=replace(self.codec, **changes))

    @classmethod
    def takes_lists(cls, codec: OptionalCodec) -> bool:
        return binding_class(codec.inner).takes_lists(codec.inner)

    @classmethod
    def fit(cls, codec: OptionalCodec, statistics: Statistics) -> Binding:
        return fit_as(codec.inner, statistics)

    @property
    def inner(self) -> Binding:
        return self.parts[""]

    @property
    def content(self) -> Binding:
        return self.inner.content

    @property
    def leaf(self) -> Binding | None:
        return self.inner.leaf

    @property
    def turn(self) -> int:
        return self.inner.turn

    @property
    def needs_no_place(self) -> bool:
        return self.inner.needs_no_place

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Nullable:
        return Nullable(valid_rows(array), self.inner.encode(array, rng))

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        present, value = drawn.value
        inside = Drawn(value, drawn.source and drawn.source.value, drawn.factual, None if present.all() else ~present)
        return self.inner.decode(inside, rendering)

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Nullable:
        answers, inside = free_answers(rows), []
        for instruction in instructions:
            if instruction.has_value:
                present = instruction.present_options()
                # A set that holds both a null and values leaves the answer free.
                decided = instruction.applies & ((present == 0) | (present == instruction.choices))
                fix_answers(answers, decided, instruction.action, (present > 0) | planning.fills(self.path))
                instruction = instruction.where(present > 0)
            elif instruction.action in WEIGHTED:
                fix_answers(answers, instruction.applies, Action.GIVEN)
            elif instruction.action in VALUELESS and not instruction.steps:
                fix_answers(answers, instruction.applies, instruction.action)
            inside.append(instruction)
        if self.codec.share == 1:  # a null that is never drawn says nothing of its causes
            fix_answers(answers, answers.ask_for(Action.GIVEN) & ~answers.options[:, 0], Action.SET, False)
        return Nullable(answers, self.inner.instruct(inside, rows, planning))

    def losses(self, losses: Nullable) -> Iterator[tuple[Path, Array]]:
        yield self.path, total_loss(losses.present)
        yield from self.inner.losses(losses.value)

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        present, value = observed.value
        yield Conditional.of_answers(self.path, "present", observed.part.distribution.present, present, observed.index)
        yield from self.inner.conditionals(observed.child("", value).at(np.flatnonzero(present)))

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        rows = np.flatnonzero(valid_rows(array))
        return (found._replace(rows=rows[found.rows]) for found in self.inner.unseen(array.drop_null()))

    def settings(self) -> Json:
        rules = {"note": self.codec.note, "dependencies": describe_dependencies(self.codec.dependencies)}
        return {"present_share": self.codec.share, "value": self.inner.describe(), **rules}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        optional = cls.around(place.restore(node["value"]), node["present_share"])
        return optional.with_settings(note=node.get("note", ""), dependencies=restore_dependencies(node))
