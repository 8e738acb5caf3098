"""The binding of a composite whose value splits into parts, each with a row for every one of its own."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.plan import Action
from nestcodec.common.names import Path, field_error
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
    def split(cls, codec: Any, array: pa.Array) -> Mapping[str, pa.Array]:
        """Give each part's values. Where the whole is null, so are they. Raise `ValueError` for bad input."""

    @abstractmethod
    def join(self, parts: Mapping[str, pa.Array]) -> pa.Array:
        """Undo `split`."""

    @property
    @abstractmethod
    def structure(self) -> Structure: ...

    @classmethod
    def fit(cls, codec: Any, statistics: Statistics) -> Binding:
        def values(name: str, array: pa.Array) -> pa.Array:
            with naming(statistics.path):
                return cls.split(codec, array)[name]

        children = codec.children.items()
        parts = {name: bind(child, statistics.transformed(partial(values, name))) for name, child in children}
        fitted = codec.with_children({name: part.codec for name, part in parts.items()})
        return cls(statistics.path, statistics.type, fitted, parts=parts)

    def _split(self, array: pa.Array) -> Mapping[str, pa.Array]:
        with naming(self.path):
            return self.split(self.codec, array)

    def pack(self, trees: Mapping[str, Tree], rows: int | None = None) -> Tree:
        """Join the parts' values, or with `rows` their instructions, into the codec's."""
        return dict(trees)

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        parts = self._split(array)  # in the order of their names, since they share the generator
        return self.pack({name: self.parts[name].encode(parts[name], rng) for name in sorted(parts)})

    def decode_parts(self, drawn: Drawn, rendering: Rendering) -> dict[str, pa.Array]:
        factual = {} if drawn.factual is None else self._split(drawn.factual)
        return {
            name: part.decode(
                Drawn(drawn.value[name], drawn.source and drawn.source[name], factual.get(name)), rendering
            )
            for name, part in self.parts.items()
        }

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        return drawn.masked(self.join(self.decode_parts(drawn, rendering)))

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Tree:
        inside, structure = defaultdict(list), self.structure
        for instruction in self.without_nulls(instructions, planning):
            if instruction.action == Action.GO_ON and len(instruction.steps) == 1:
                continue  # a list of parts has one length
            if instruction.steps:
                if not (reached := route(structure, instruction.steps)):
                    raise self.error(f"its lists have only {len(self.parts)} positions. Name one of those.")
                for name, steps in reached.items():
                    entered = instruction.at(at.start) if isinstance(at := structure.steps[name], Span) else instruction
                    inside[name].append(entered._replace(steps=steps))
            elif instruction.has_value and instruction.choices > 1:  # each part would choose for itself
                raise self.error("it is drawn part by part, so it takes no set of whole values. Give one value.")
            elif instruction.choices:
                options = self._split(instruction.options) if instruction.has_value else {}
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
            for found in part.conditionals(Observed(parts[name], observed.value[name], index)):
                yield found.at_position(self.path, step.start) if isinstance(step, Span) else found

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        if array.null_count:
            yield from super().unseen(array)
            return
        for name, column in self._split(array).items():
            yield from self.parts[name].unseen(column)

    def released_labels(self) -> dict[Path, pa.Array]:
        """Parts at several positions share their paths, and a field is closed only if it is so at each."""
        found = defaultdict(list)
        for part in self.parts.values():
            for path, labels in part.released_labels().items():
                found[path].append(labels)
        positions = sum(isinstance(step, Span) for step in self.structure.steps.values())
        closed = {path: each for path, each in found.items() if len(each) >= positions}
        return {path: each[0] if len(each) == 1 else pc.unique(pa.concat_arrays(each)) for path, each in closed.items()}


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Add the field's name to the complaint of a user's function that sees only its values."""
    try:
        yield
    except ValueError as error:
        raise field_error(path, str(error)) from error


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
    return {name: rest for name, place in places.items() if first.holds(place)}
