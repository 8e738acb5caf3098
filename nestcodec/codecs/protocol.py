"""The contract between a codec and its parent.

Axes: B rows, C the width of the conditioning vector, E the width of an embedding.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np

from nestcodec.codecs.plan import Draw, Plan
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
    """A field's loss [B], with the squared size [B] of each flexible term that training shrinks towards zero."""

    nats: Array
    roughness: tuple[Array, ...]


def is_loss(node: Tree) -> bool:
    return isinstance(node, Loss)


def total_loss(losses: Tree) -> Array:
    """Add a tree of losses up to one number for each row."""
    nats = [node.nats if is_loss(node) else node for node in jax.tree.leaves(losses, is_leaf=is_loss)]
    return sum(part.sum(axis=tuple(range(1, part.ndim))) for part in nats)


class Codec(ABC):
    """A distribution P(x | c) over values x, given a conditioning vector c, with an embedding of x.

    A codec is an immutable description. Its methods are pure functions of the parameters and of B rows.
    """

    @property
    @abstractmethod
    def embedding_size(self) -> int:
        """E."""

    @abstractmethod
    def blank(self, rows: int, room: float = 1) -> Tree:
        """Give a value of `rows` rows, for its shapes and types. `room` multiplies the space for list items."""

    @abstractmethod
    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        """Make the parameters: any tree of dictionaries, lists and arrays."""

    @abstractmethod
    def encode(self, params: Params, x: Tree) -> tuple[Array, Tree]:
        """E: give the embedding [B, E] of x, and the context h that `decode` needs."""

    @abstractmethod
    def decode(self, params: Params, c: Array, h: Tree) -> Tree:
        """D: give the distribution d, as arrays of B rows, from c [B, C] and h."""

    @abstractmethod
    def sample(self, params: Params, noise: Noise, c: Array, plan: Plan) -> Draw:
        """S: draw x given c [B, C], following the plan."""

    @abstractmethod
    def loss(self, params: Params, x: Tree, d: Tree) -> Tree:
        """L: give -log P(x | d) as a tree with an array of B rows, or a `Loss`, for each field."""

    @in_32_bits
    def shapes(self, rows: int, room: float = 1) -> Tree:
        """Give the shapes and types of `blank`, without making it."""
        return jax.eval_shape(lambda: self.blank(rows, room))

    @property
    def signature(self) -> Hashable | None:
        """Siblings with one signature run as one call, with the first one's code and each one's own parameters.

        So all that tells them apart must be in the parameters.
        """
        return None

    @property
    def composite(self) -> bool:
        """Whether the codec has a network of its own, and so wants its causes' embeddings whole in c."""
        return False

    @property
    def children(self) -> Mapping[str, "Codec"]:
        """The codecs inside, for printing. An only child with no name is printed on its parent's line."""
        return {}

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
