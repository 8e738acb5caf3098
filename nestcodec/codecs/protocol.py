"""The contract between a codec and its parent.

Axes: B rows, C the width of the conditioning vector, E the width of an embedding.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from nestcodec.codecs.context import Context
from nestcodec.codecs.plan import Draw, Plan
from nestcodec.common.names import Path
from nestcodec.nn.compiling import in_32_bits
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree

Params = Tree
FIXED = "fixed"  # parameters under this key are tables that training leaves alone


class Socket(NamedTuple):
    """What a parent tells a child before the child makes its parameters."""

    condition_size: int
    embedded: bool = True  # whether anything reads the child's embedding


class Loss(NamedTuple):
    """A field's loss [B], with what training shrinks towards zero."""

    nats: Array
    roughness: tuple[Array, ...]  # the squared size [B] of each flexible term
    stray: Array | None = None  # the probability [B] of a value that would be taken for a typo


def is_loss(node: Tree) -> bool:
    return isinstance(node, Loss)


def total_loss(losses: Tree) -> Array:
    """Add a tree of losses up to one number for each row."""
    nats = [node.nats if is_loss(node) else node for node in jax.tree.leaves(losses, is_leaf=is_loss)]
    return reduce(add, (part.sum(axis=tuple(range(1, part.ndim))) for part in nats))


class Part(NamedTuple):
    """A child as it is run, with its own parameters and distribution."""

    codec: Codec
    params: Params
    distribution: Tree


class Family(NamedTuple):
    """Codecs with one `key` can be padded to one signature.

    Attributes:
        sizes: for each table, its size, and how much padding of it in a record costs as much as one more compilation.
    """

    key: Hashable
    sizes: tuple[tuple[float, float], ...]


class Codec(ABC):
    """A distribution P(x | context) over values x, with an embedding of x.

    A codec is an immutable description. Its methods are pure functions of the parameters and of B rows. A composite
    knows its children through these methods alone. Unless it overrides `children` and `parts`, it is a dataclass whose
    children are fields, and its values, parameters, distributions and losses are dictionaries under those names.
    """

    @property
    @abstractmethod
    def embedding_size(self) -> int:
        """E."""

    @abstractmethod
    def blank(self, rows: int, capacity: float = 1) -> Tree:
        """Give a value of `rows` rows, for its shapes and types. `capacity` multiplies the space for list items."""

    @abstractmethod
    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        """Make the parameters: any tree of dictionaries, lists and arrays.

        Whatever lies under the key `FIXED` is not trained. Otherwise a parameter's own key picks its prior, its
        preconditioner and its learning rate, as `nestcodec.nn.roles` says.
        """

    @abstractmethod
    def embed(self, params: Params, x: Tree, previous: Tree) -> tuple[Array, Tree]:
        """The encoder: give the embedding [B, E] of x, and h, which is whatever `predict` needs to know of x's parts.

        `previous` is as in `Context`. The rest of the context stays out, or a field would show its causes to its
        effects.
        """

    @abstractmethod
    def predict(self, params: Params, context: Context, h: Tree) -> Tree:
        """The decoder: give the distribution d of each part of x given what precedes it, as arrays of B rows."""

    @abstractmethod
    def sample(self, params: Params, noise: Noise, context: Context, plan: Plan) -> Draw:
        """The sampler: draw x, following the plan."""

    @abstractmethod
    def loss(self, params: Params, x: Tree, d: Tree) -> Tree:
        """Give -log P(x | d) as a tree with an array of B rows, or a `Loss`, for each field."""

    @property
    def embeds_references(self) -> bool:
        """Whether it overrides `embed_beside`. Its references must then be its own siblings."""
        return False

    def embed_beside(self, params: Params, x: Tree, context: Context) -> tuple[Array, Tree]:
        """`embed`, for a field whose effects may see its `references` too, as a trip's end shows its duration."""
        return self.embed(params, x, context.previous)

    # A composite's structure.

    @property
    def composite(self) -> bool:
        """Whether the codec has a network of its own, and so wants its causes' embeddings whole in c."""
        return False

    @property
    def children(self) -> Mapping[str, Codec]:
        """The codecs inside. An only child with no name is printed on its parent's line."""
        settings: Any = self
        names = [field.name for field in dataclasses.fields(settings)] if dataclasses.is_dataclass(settings) else []
        return {name: child for name in names if isinstance(child := getattr(self, name), Codec)}

    def with_children(self, children: Mapping[str, Codec]) -> Self:
        settings: Any = self
        return dataclasses.replace(settings, **children) if children else self

    def parts(self, params: Params, d: Tree) -> Mapping[str, Part]:
        """Split the parameters and a distribution among the children."""
        return {name: Part(child, params[name], d[name]) for name, child in self.children.items()}

    def field_codecs(self, path: Path = ()) -> Iterator[tuple[Path, Codec]]:
        """Give this codec and each one inside it, with the path of the field that it models. Only structs add names."""
        yield path, self
        for child in self.children.values():
            yield from child.field_codecs(path)

    @property
    def references(self) -> tuple[Path, ...]:
        """The fields whose exact values it reads from its context.

        A path starts in the nearest enclosing struct that has another field of its first name, which must be a parent
        there. `(PREVIOUS, name)` is a sibling in the previous item. A composite asks for what its children do.
        """
        return tuple(dict.fromkeys(path for child in self.children.values() for path in child.references))

    def context_for(self, name: str, context: Context, vector: Array) -> Context:
        """Give a child its conditioning vector, and its own part of the rest of the context."""
        references = tuple(context.references[self.references.index(path)] for path in self.children[name].references)
        return Context(vector, references, None if context.previous is None else context.previous[name])

    # How it is run. None of this changes a result.

    @in_32_bits
    def shapes(self, rows: int, capacity: float = 1) -> Tree:
        """Give the shapes and types of `blank`, without making it."""
        return jax.eval_shape(lambda: self.blank(rows, capacity))

    @property
    def signature(self) -> Hashable | None:
        """Siblings with one signature run as one call, with the first one's code and each one's own parameters.

        So all that tells them apart must be in the parameters.
        """
        return None

    @property
    def family(self) -> Family | None:
        return None

    def padded(self, siblings: Sequence[Self]) -> Self:
        """Give the same distribution with tables as large as those of any of `siblings`, which are of its family."""
        return self

    def scratch_size(self, with_items: bool) -> float:
        """Estimate the floats that one value's distribution takes, with or without the items of its lists."""
        return sum(child.scratch_size(with_items) for child in self.children.values()) or 32

    # How it prints.

    def describe(self, child: str | None = None) -> str:
        """Say in a line what this codec is, or else what it knows about one of its children."""
        return "" if child is not None else type(self).__name__.removesuffix("Codec")

    def __repr__(self) -> str:
        return "\n".join(_lines(self, "", ""))


def _lines(codec: Codec, label: str, remark: str) -> Iterator[str]:
    parts = [codec.describe()]
    while list(codec.children) == [""]:
        codec = codec.children[""]
        parts.append(codec.describe())
    yield f"{label}{' '.join(filter(None, parts))}{remark and '  ' + remark}"
    for number, (name, child) in enumerate(codec.children.items(), 1):
        branch, trunk = ("└─ ", "   ") if number == len(codec.children) else ("├─ ", "│  ")
        for row, line in enumerate(_lines(child, f"{name}: ", codec.describe(name))):
            yield (trunk if row else branch) + line
