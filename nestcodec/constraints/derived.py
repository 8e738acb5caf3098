"""The binding of a number that other fields give by an equation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import mapped_at
from nestcodec.expressions import Expression, from_json
from nestcodec.rules import Rows
from nestcodec.rules.expressions import error_bound, evaluate
from nestcodec.rules.reading import read_rows
from nestcodec.schemas.bindings.base import Binding, Place, binds
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json

_DEVICE_ERROR = 64  # times that of 64-bit floats


@binds()
@dataclass(frozen=True, eq=False, kw_only=True)
class DerivedBinding(NumberBinding):
    """The device works the equation out in 48 bits, for the field's effects to see. The host then does so in full.

    Attributes:
        name, level: of the field and of its list, as in `Rows`.
        overrides: whether the host's result replaces one that differs by rounding errors. Otherwise the device's
            stands, which is exact on a grid, and only follows what the host changes in its inputs.
        on_host: whether the host works it out at all. Times and running totals are left to the device.
    """

    name: str
    level: str
    expression: Expression
    overrides: bool
    on_host: bool
    kind = "derived number"

    @property
    def completes(self) -> bool:
        return self.on_host

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        rendering.note_copies(self.path, drawn.source)
        return super().decode(drawn, rendering)

    @cached_property
    def _read(self) -> frozenset[str]:
        return self.expression.fields | {self.name}

    @np.errstate(all="ignore")
    def complete(self, drawn: pa.Array, records: pa.Array, rendering: Rendering) -> pa.Array:
        if records is drawn and not self.overrides:
            return records
        before, after = (dict(read_rows(one, self._read.__contains__).walk())[self.level] for one in (drawn, records))
        own, old, new = before.look_up(self.name).values, *(evaluate(self.expression, one) for one in (before, after))
        is_plain = self.overrides & (np.abs(own - old) <= self._tolerance(before))
        values = np.where(is_plain, new, own + (new - old))
        copied = rendering.copied[self.path]
        changed = np.isfinite(values) & (values != own) & (True if copied is None else ~copied)
        if not changed.any():
            return records
        rows = np.where(changed, len(own) + np.cumsum(changed) - 1, np.arange(len(own)))
        mended = self._as_array(values[changed])
        return mapped_at(records, self.path, lambda array: pa.concat_arrays([array, mended]).take(rows))

    def _tolerance(self, rows: Rows) -> np.ndarray:
        error = error_bound(self.expression, rows)
        return 1.5 * error if self.grid.whole else _DEVICE_ERROR * error

    def _as_array(self, values: np.ndarray) -> pa.Array:
        numbers = self.grid.measure(values)
        return self.grid.to_arrow(np.round(numbers) if self.grid.whole else numbers, self.type)

    def settings(self) -> Json:
        own = {name: getattr(self, name) for name in ("name", "level", "overrides", "on_host")}
        return super().settings() | {"equation": own | {"expression": self.expression.to_json()}}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        equation = node["equation"]
        return cls.recast(
            NumberBinding.restore(node, place), **equation | {"expression": from_json(equation["expression"])}
        )
