"""The binding of dates and times that are held as text or as numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs import Codec, NumericalCodec
from nestcodec.codecs.plan import Action
from nestcodec.codecs.values import Nullable
from nestcodec.common.arrays import is_number, ticks_a_day, valid_rows
from nestcodec.common.names import Path
from nestcodec.nn.types import Array, Tree
from nestcodec.schemas.bindings.base import Binding, Place, binds
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.instructions import FROM_OPTIONS, Instruction, Planning
from nestcodec.schemas.bindings.optional import bind
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.forms import Form
from nestcodec.schemas.statistics import Statistics

_SECONDS_IN_LAST_DIGIT = {"d": 86_400, "H": 3600, "M": 60, "S": 1}


@binds()
@dataclass(frozen=True, eq=False)
class FormBinding(Binding):
    """Its one part has the dates or times themselves, and its codec. There the form's placeholder is a null."""

    form: Form
    kind = "form"

    @classmethod
    def around(cls, path: Path, kind: pa.DataType, form: Form, inner: Binding) -> Self:
        return cls(path, kind, inner.codec, form, parts={"": inner})

    @classmethod
    def of(cls, form: Form, statistics: Statistics) -> Binding:
        inner = bind(NumericalCodec(), cls.native(form, statistics))
        leaf = inner.leaf.with_settings(note=f"as {form.pattern}, {inner.leaf.codec.note}")
        return cls.around(statistics.path, statistics.type, form, inner.with_leaf(leaf))

    @staticmethod
    def native[Own: Statistics](form: Form, statistics: Own) -> Own:
        return statistics.transformed(partial(_times, form), named=False)

    @classmethod
    def fit(cls, codec: Codec, statistics: Statistics) -> Binding:
        raise statistics.misfit(codec)

    @property
    def inner(self) -> Binding:
        return self.parts[""]

    def with_part(self, name: str, part: Binding) -> Self:
        return self.around(self.path, self.type, self.form, part)

    def with_codec(self, codec: Codec) -> Self:
        return self.with_part("", self.inner.with_codec(codec))

    @property
    def leaf(self) -> Binding:
        return self.inner.leaf

    @property
    def turn(self) -> int:
        return self.inner.turn

    @property
    def runs_backwards(self) -> bool | None:
        return self.leaf.runs_backwards

    def walk(self, as_drawn: bool = False) -> Iterator[Binding]:
        yield self  # its part is no field

    def warn_of(self, rendering: Rendering) -> None:
        self.leaf.warn_of(rendering)

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        return self.inner.encode(_times(self.form, array), rng)

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        factual = None if drawn.factual is None else _times(self.form, drawn.factual)
        times = self.inner.decode(drawn._replace(factual=factual), rendering)
        source = drawn.source.value if isinstance(drawn.source, Nullable) else drawn.source
        if source is not None:  # What is unchanged keeps its own spelling, however odd.
            source = np.where((source < FROM_OPTIONS) & valid_rows(times), source, -1)
        return drawn._replace(source=source).with_copies(self.form.render(times, self.type), None)

    def check_value(self, values: pa.Array) -> None:
        if (odd := ~valid_rows(self.form.parse(values)) & valid_rows(values) & ~self.form.is_placeholder(values)).any():
            raise self.error(f"{values[int(odd.argmax())]} is no date or time in its form. Write {self.form.pattern}.")

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Tree:
        inside = []
        for instruction in self.without_nulls(instructions, planning):
            options = instruction.options
            if instruction.action == Action.SHIFT:
                options = self._amounts(options)
            elif options is not None:
                if planning.checks and not planning.takes_rare:
                    self.check_value(options)
                options = _times(self.form, options)
            inside.append(instruction._replace(options=options))
        own = replace(planning, filling=None) if self.form.placeholder else planning  # which is no hole to fill
        return self.inner.instruct(inside, rows, own)

    def _amounts(self, shifts: pa.Array) -> pa.Array:
        """A plain number counts in the unit of the form's last digit, such as days."""
        if is_number(shifts.type) and self.form.pattern[-1] not in _SECONDS_IN_LAST_DIGIT:
            raise self.error(f"it holds times as {self.form.pattern}. Shift it by a datetime.timedelta.")
        unit = _SECONDS_IN_LAST_DIGIT[self.form.pattern[-1]] if is_number(shifts.type) else 1e-6
        seconds = np.asarray(shifts.cast(pa.int64(), safe=False) if unit < 1 else shifts, float) * unit
        ticks = seconds * ticks_a_day(self.form.type) / _SECONDS_IN_LAST_DIGIT["d"]
        if not np.allclose(ticks, np.round(ticks), 0, 1e-3):
            raise self.error(f"it holds times as {self.form.pattern}, which cannot show that Shift. Round it.")
        return pa.array(np.round(ticks).astype(np.int64))

    def losses(self, losses: Tree) -> Iterator[tuple[Path, Array]]:
        return self.inner.losses(losses)

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        """Give those of the times themselves."""
        return self.inner.conditionals(observed)

    def settings(self) -> Json:
        return asdict(self.form) | {"time": self.inner.describe()}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        form = Form(node["pattern"], node["placeholder"], node["midnight_is_24"])
        return cls.around(place.path, place.type, form, place.restore(node["time"], form.type))


def _times(form: Form, values: pa.Array) -> pa.Array:
    """A value that is neither a time nor the placeholder takes the time of the nearest one that is."""
    times = form.parse(values)
    is_odd = ~valid_rows(times) & valid_rows(values) & ~form.is_placeholder(values)
    if not is_odd.any():
        return times
    nearest = pc.fill_null_backward(pc.fill_null_forward(times))
    return pc.if_else(is_odd, nearest.fill_null(pa.array([0], f"int{form.type.bit_width}").cast(form.type)[0]), times)
