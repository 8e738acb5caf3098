"""Bindings of a codec that has the values of its one child."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.codecs import Codec
from nestcodec.common.arrays import valid_rows
from nestcodec.common.names import Path
from nestcodec.nn.types import Array, Tree
from nestcodec.schemas.bindings.base import Binding, Unseen, binding_class, binds, fit_as
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.instructions import VALUELESS, Instruction, Planning
from nestcodec.schemas.bindings.parts import naming
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.statistics import Statistics


@dataclass(frozen=True, eq=False)
class TransformBinding(Binding):
    """Turns each value into another on the host, which the child models. Supply `forward` and `backward`.

    `backward` must undo `forward` exactly, since values that are set or unchanged pass through both. Neither sees
    a null.
    """

    @classmethod
    @abstractmethod
    def forward(cls, codec: Any, array: pa.Array) -> pa.Array:
        """Give values of a plain type, none of them null. Raise `ValueError` for bad input."""

    @abstractmethod
    def backward(self, array: pa.Array) -> pa.Array: ...

    def translate(self, instruction: Instruction) -> Sequence[Instruction]:
        """Say what a `Shift`, a `Range` or a path into the field means for the child."""
        raise self.error(f"a {type(self.codec).__name__} takes only whole values. Give a value, or a set of values.")

    @property
    def inner(self) -> Binding:
        [inner] = self.parts.values()
        return inner

    @classmethod
    def fit(cls, codec: Any, statistics: Statistics) -> Binding:
        return cls.around(codec, statistics, statistics.transformed(partial(cls._forward, statistics.path, codec)))

    @classmethod
    def _forward(cls, path: Path, codec: Codec, array: pa.Array) -> pa.Array:
        with naming(path):
            return _past_nulls(partial(cls.forward, codec), array)

    @classmethod
    def around(cls, codec: Codec, statistics: Statistics, inside: Statistics) -> Binding:
        if len(codec.children) != 1:
            raise statistics.error(
                f"a {type(codec).__name__} has several children, so it needs a binding that says how a value splits "
                "among them. Register a PartsBinding with `nestcodec.binds`."
            )
        [(name, child)] = codec.children.items()
        inner = fit_as(child, inside)
        return cls(statistics.path, statistics.type, codec.with_children({name: inner.codec}), parts={name: inner})

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        return self.inner.encode(self._forward(self.path, self.codec, array), rng)

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        factual = None if drawn.factual is None else self._forward(self.path, self.codec, drawn.factual)
        return _past_nulls(self.backward, self.inner.decode(drawn._replace(factual=factual), rendering))

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Tree:
        inside: list[Instruction] = []
        for instruction in self.without_nulls(instructions, planning):
            if instruction.has_value:
                inside.append(instruction._replace(options=self._forward(self.path, self.codec, instruction.options)))
            elif instruction.action in VALUELESS and not instruction.steps:
                inside.append(instruction)
            else:
                inside += self.translate(instruction)
        return self.inner.instruct(inside, rows, planning)

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        """Give the child's, in its own terms."""
        [name] = self.parts
        return self.inner.conditionals(observed.child(name, observed.value))

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        return self.inner.unseen(self._forward(self.path, self.codec, array))

    def released_labels(self) -> dict[Path, pa.Array]:
        return {}


def _past_nulls(function: Callable[[pa.Array], pa.Array], array: pa.Array) -> pa.Array:
    if not array.null_count:
        return function(array)
    valid = valid_rows(array)
    return function(array.filter(valid)).take(pa.array(np.cumsum(valid) - 1, mask=~valid))


@binds(Codec)
@dataclass(frozen=True, eq=False)
class WrapperBinding(TransformBinding):
    """The binding of a user's codec around one child, if it has none of its own. The host sees only the child."""

    @classmethod
    def takes_lists(cls, codec: Codec) -> bool:
        return any(binding_class(child).takes_lists(child) for child in codec.children.values())

    @classmethod
    def fit(cls, codec: Codec, statistics: Statistics) -> Binding:
        return cls.around(codec, statistics, statistics)

    @classmethod
    def forward(cls, codec: Codec, array: pa.Array) -> pa.Array:
        return array

    def backward(self, array: pa.Array) -> pa.Array:
        return array

    def translate(self, instruction: Instruction) -> Sequence[Instruction]:
        return [instruction]

    @property
    def content(self) -> Binding:
        return self.inner.content

    @property
    def turn(self) -> int:
        return self.inner.turn

    @property
    def needs_no_place(self) -> bool:
        return self.inner.needs_no_place

    def losses(self, losses: Tree) -> Iterator[tuple[Path, Array]]:
        return self.inner.losses(losses)

    def released_labels(self) -> dict[Path, pa.Array]:
        return self.inner.released_labels()
