"""All that a codec may know when it draws a value. Axes: B rows, C the width of the conditioning vector."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nestcodec.codecs.values import Code, Labelled, Nullable, Number, Ragged, align, count_rows, take
from nestcodec.nn.types import Array, Tree

_STAND_IN = 2.0**-60  # a stand-in's number rides in `fine` at this scale, where no sum notices it
PREVIOUS = "\0previous"  # starts the path of a reference to the previous item


class Exact(NamedTuple):
    """Another value's number `coarse + fine`, or its class, in the rows where it is `known`."""

    coarse: Array
    fine: Array
    known: Array

    @staticmethod
    def unknown(shape: tuple[int, ...]) -> Exact:
        return Exact(jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(shape, bool))

    @property
    def number(self) -> Number:
        return Number(self.coarse, self.fine)


class Context(NamedTuple):
    """What a parent hands to a child. It holds only what the graph allows the child to depend on.

    Attributes:
        vector: c [B, C], a learned summary of the child's causes. For a leaf, channel 0 is linear in those causes'
            embeddings and the others are hidden units, so training can shrink a mechanism towards a straight line.
            A composite gets the embeddings themselves too, as further channels.
        references: the `exact_values` of each path in the child's `references`, in that order. A list among them is a
            memory: a `Ragged` whose row b holds the items that belong to row b.
        previous: inside a list, the `exact_values` of the child itself in the latest earlier item that has them.
    """

    vector: Array
    references: tuple[Tree, ...] = ()
    previous: Tree = None

    def at(self, rows: Array) -> Context:
        """Give these rows. The items of a memory stay where they are, however many rows share them."""
        return take(self, rows)


def stand_in_number(exact: Exact) -> Array:
    """Say which stand-in a rare class was drawn as. A real value gives zero."""
    return (exact.fine / _STAND_IN).astype(jnp.int32)


def is_exact(node: Tree) -> bool:
    return isinstance(node, Exact)


def exact_values(x: Tree, known: Array | None = None, with_lists: bool = False) -> Tree:
    """Give a tree like x, in whatever containers it has, with an `Exact` for each of its numbers and classes.

    An optional value gives its inside, unknown where it is null, and a text gives its class. A list gives None, or
    `with_lists` a `Ragged` of its items' exact values.
    """
    where = jnp.ones(count_rows(x), bool) if known is None else known

    def visit(node: Tree) -> Tree:
        match node:
            case Ragged():
                return node._replace(items=exact_values(node.items, None, True)) if with_lists else None
            case Nullable():
                return exact_values(node.value, align(where, node.present) & node.present, with_lists)
            case Labelled():
                return visit(node.label)
            case Number():
                coarse, fine = node
            case Code():
                coarse, fine = node.category.astype(jnp.float32), -jnp.minimum(node.number, 0) * _STAND_IN
            case _:
                coarse = node.astype(jnp.float32)
                fine = jnp.zeros_like(coarse)
        return Exact(coarse, fine, jnp.broadcast_to(align(where, coarse), coarse.shape))

    return jax.tree.map(visit, x, is_leaf=lambda node: isinstance(node, Ragged | Nullable | Labelled | Number | Code))


def exact_at(tree: Tree, path: tuple[str, ...]) -> Tree:
    """Follow a path of field names through exact values. It passes through lists."""
    if path and isinstance(tree, Ragged):
        return tree._replace(items=exact_at(tree.items, path))
    return exact_at(tree[path[0]], path[1:]) if path else tree
