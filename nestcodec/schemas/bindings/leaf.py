"""What the bindings of single values share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import SHIFTED, Action
from nestcodec.nn.types import Tree
from nestcodec.schemas.bindings.base import Binding
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.dependencies import describe_dependencies, restore_dependencies
from nestcodec.schemas.bindings.instructions import VALUELESS, Instruction, Planning, merged
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.grid import Grid
from nestcodec.schemas.stand_ins import StandIns, stand_in_values
from nestcodec.schemas.statistics.interface import Levels


@dataclass(frozen=True, eq=False)
class LeafBinding(Binding):
    """Supply `fit`, `encode` and `to_arrow`."""

    @property
    def leaf(self) -> Self:
        return self

    def with_leaf(self, leaf: Binding) -> Binding:
        return leaf

    def with_settings(self, **changes: Any) -> Self:
        return replace(self, codec=replace(self.codec, **changes))

    @abstractmethod
    def to_arrow(self, value: Tree, rendering: Rendering) -> pa.Array: ...

    def made_up(self, source: StandIns, numbers: np.ndarray, seed: int) -> pa.Array:
        try:
            return stand_in_values(source, numbers, self.type, seed)
        except OverflowError as error:
            raise self.error(f"{error}. Sample fewer records, or give the field a wider type.") from None

    @property
    def usual_values(self) -> pa.Array | None:
        """The few values that nearly all records hold, if there are such."""
        return None

    def check(self, values: pa.Array, action: Action) -> None:
        """Refuse or warn of values that a user sets or gives."""
        self.check_value(values)

    def check_shifted(self, value: Tree, rows: np.ndarray, rendering: Rendering) -> None:
        """Refuse, or count into `rendering`, what a shift has made of the values in these rows."""

    def amounts(self, instruction: Instruction) -> Tree:
        """Encode a shift, or the two ends of a range."""
        raise self.error("a Shift or a Range needs a number, date or time. Give a value, or a set of values.")

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        if drawn.source is not None and (shifted := drawn.source == SHIFTED).any():
            self.check_shifted(drawn.value, shifted if drawn.nulls is None else shifted & ~drawn.nulls, rendering)
        return drawn.with_copies(self.to_arrow(drawn.value, rendering), rendering.exact.get(self.path))

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Tree:
        def options(instruction: Instruction) -> Tree:
            if not instruction.has_value:
                return None if instruction.action in VALUELESS else self.amounts(instruction)
            if planning.checks:
                self.check(instruction.options.drop_null(), instruction.action)
            return self.encode(instruction.options)

        instructions, blank = self.without_nulls(instructions, planning), self.encode(pa.nulls(1, self.type))
        return merged(self.path, instructions, list(map(options, instructions)), blank, rows, planning)

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        yield Conditional(
            self.path, "value", self.type, observed, self.encode, lambda x: self.to_arrow(x, Rendering(0))
        )

    # Rules that tie it to a sibling. A leaf that has no `levels` takes part in none.

    @property
    def levels(self) -> Levels | None:
        return None

    @property
    def line(self) -> Grid | None:
        """The grid of its levels, if they are numbers. Two fields on one grid can be compared."""
        return None


def restore_rules(node: Json) -> dict[str, Any]:
    return {"rules": node["takes_rules"], "dependencies": restore_dependencies(node)}


def describe_rules(codec: Any) -> Json:
    return {"takes_rules": codec.rules, "dependencies": describe_dependencies(codec.dependencies)}
