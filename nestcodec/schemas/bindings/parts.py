"""The binding of a composite whose value splits into parts, each with a row for every one of its own."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.common.names import Path
from nestcodec.nn.types import Array, Tree
from nestcodec.schemas.bindings.base import Binding, Structure, Unseen
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.instructions import Instruction, Planning
from nestcodec.schemas.bindings.optional import bind
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.paths import Span, Steps
from nestcodec.schemas.statistics import Statistics


@dataclass(frozen=True, eq=False)
class PartsBinding(Binding):
    """Supply `split`, `join` and `structure`. The codec's trees are dictionaries under the names of its children."""

    @classmethod
    @abstractmethod
    def split(cls, array: pa.Array) -> Mapping[str, pa.Array]:
        """Give each part's values. Where the whole is null, so are they."""

    @abstractmethod
    def join(self, parts: Mapping[str, pa.Array]) -> pa.Array:
        """Undo `split`."""

    @property
    @abstractmethod
    def structure(self) -> Structure: ...

    @classmethod
    def fit(cls, codec: Any, statistics: Statistics) -> Binding:
        def part(name: str) -> Binding:
            return bind(codec.children[name], statistics.transformed(lambda array: cls.split(array)[name]))

        parts = {name: part(name) for name in codec.children}
        fitted = codec.with_children({name: part.codec for name, part in parts.items()})
        return cls(statistics.path, statistics.type, fitted, parts=parts)

    def pack(self, trees: Mapping[str, Tree], rows: int | None = None) -> Tree:
        """Join the parts' values, or with `rows` their instructions, into the codec's."""
        return dict(trees)

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        return self.pack({name: self.parts[name].encode(part, rng) for name, part in self.split(array).items()})

    def decode_parts(self, drawn: Drawn, rendering: Rendering) -> dict[str, pa.Array]:
        factual = {} if drawn.factual is None else self.split(drawn.factual)
        return {
            name: part.decode(Drawn(drawn.value[name], drawn.source and drawn.source[name], factual.get(name)), rendering)
            for name, part in self.parts.items()
        }

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        return drawn.masked(self.join(self.decode_parts(drawn, rendering)))

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Tree:
        inside, structure = defaultdict(list), self.structure
        for instruction in self.without_nulls(instructions, planning):
            if instruction.steps:
                if not (reached := route(structure, instruction.steps)):
                    raise self.error(f"its lists have only {len(self.parts)} positions. Name one of those.")
                for name, steps in reached.items():
                    inside[name].append(instruction._replace(steps=steps))
            elif instruction.choices:
                options = self.split(instruction.options) if instruction.has_value else {}
                for name in self.parts:
                    inside[name].append(instruction._replace(options=options.get(name)))
        return self.pack({name: part.instruct(inside[name], rows, planning) for name, part in self.parts.items()}, rows)

    def losses(self, losses: Tree) -> Iterator[tuple[Path, Array]]:
        for name, part in self.parts.items():
            yield from part.losses(losses[name])

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        parts, steps = observed.part.codec.parts(observed.part.params, observed.part.distribution), self.structure.steps
        for name, part in self.parts.items():
            step, index = steps[name], observed.index
            if isinstance(step, Span):
                index = np.column_stack([index, np.full(len(index), step.start)])
            yield from part.conditionals(Observed(parts[name], observed.value[name], index))

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        if array.null_count:
            yield from super().unseen(array)
            return
        for name, column in self.split(array).items():
            yield from self.parts[name].unseen(column)


def route(structure: Structure, steps: Steps) -> dict[str, Steps]:
    """Give the parts that a path reaches, each with the rest of the path. An empty one reaches them all."""
    if not steps:
        return dict.fromkeys(structure.steps, ())
    first, rest = steps[0], steps[1:]
    if isinstance(first, str) and structure.steps.get(first) == first:
        return {first: rest}
    places = {name: step.start for name, step in structure.steps.items() if isinstance(step, Span)}
    if isinstance(first, str):  # a name passes through positions
        return dict.fromkeys(places, steps)
    return {name: rest for name, place in places.items() if first.start <= place < (first.stop or np.inf)}
