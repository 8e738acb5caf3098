"""The containers that values travel in, and the operations on any tree of them.

Every array in a value has one row for each value, except under `Ragged`, whose items have rows of their own.
Axes: B rows, N items.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.nn.types import Array, Tree


class Ragged(NamedTuple):
    """B lists over one flat tree of items. List b is `items[starts[b] : starts[b] + lengths[b]]`."""

    starts: Array
    lengths: Array
    items: Tree


class Nullable(NamedTuple):
    """Values that mean nothing where `present` is false. Their distributions, losses and instructions pair up alike."""

    present: Tree
    value: Tree


class Number(NamedTuple):
    """The number `coarse + fine`. Two 32-bit floats hold 48 bits, so a second still shows in a century."""

    coarse: Array
    fine: Array

    @staticmethod
    def split(values: Array) -> Number:
        """Round 64-bit floats to pairs, on the host."""
        coarse = np.asarray(values, np.float32)
        return Number(coarse, np.asarray(values - coarse.astype(np.float64), np.float32))

    def joined(self) -> np.ndarray:
        return np.asarray(self.coarse, np.float64) + np.asarray(self.fine, np.float64)

    def minus(self, other: Number) -> Array:
        return (self.coarse - other.coarse) + (self.fine - other.fine)

    def plus(self, other: Number) -> Number:
        """Add without losing the rounding error (Knuth's two-sum)."""
        total = self.coarse + other.coarse
        part = total - self.coarse
        error = (self.coarse - (total - part)) + (other.coarse - part) + self.fine + other.fine
        coarse = total + error
        return Number(coarse, error - (coarse - total))


class Code(NamedTuple):
    """A class number. Zero is the rare class, and so is -k, which asks the host for that class's k-th stand-in."""

    number: Array

    @property
    def category(self) -> Array:
        return jnp.maximum(self.number, 0)


class Labelled(NamedTuple):
    """A class, and another value that stands in for the rare class."""

    label: Tree
    other: Tree  # in a value, a `Nullable`


def is_scalar(node: Tree) -> bool:
    return isinstance(node, Number | Code)


def is_ragged(node: Tree) -> bool:
    return isinstance(node, Ragged)


def count_rows(tree: Tree) -> int:
    return jax.tree.leaves(tree)[0].shape[0]


def lists_in(tree: Tree) -> list[Ragged]:
    """Give the outermost lists."""
    return [node for node in jax.tree.leaves(tree, is_leaf=is_ragged) if is_ragged(node)]


def list_depth(tree: Tree) -> int:
    """Give the number of lists around the most deeply nested value."""
    return max((1 + list_depth(lists.items) for lists in lists_in(tree)), default=0)


def align(mask: Array, array: Array) -> Array:
    """Give `mask` trailing axes, so that it selects rows of `array`."""
    return mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim)) if mask.ndim else mask


def select(mask: Array, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(align(mask, a), a, b), chosen, otherwise)


def masked(mask: Array, tree: Tree) -> Tree:
    return jax.tree.map(lambda array: jnp.where(align(mask, array), array, jnp.zeros((), array.dtype)), tree)


def map_rows(function: Callable[[Array], Array], tree: Tree) -> Tree:
    """Apply `function` to the arrays that have the tree's own rows, leaving the items of lists where they are."""

    def visit(node: Tree) -> Tree:
        return Ragged(function(node.starts), function(node.lengths), node.items) if is_ragged(node) else function(node)

    return jax.tree.map(visit, tree, is_leaf=is_ragged)


def take(tree: Tree, rows: Array) -> Tree:
    return map_rows(lambda array: jnp.asarray(array).at[rows].get(mode="clip"), tree)


class Layout(NamedTuple):
    """Where each of the N flat items belongs. Padding is not `valid`."""

    owner: Array
    position: Array
    valid: Array


def layout(lists: Ragged) -> Layout:
    size = count_rows(lists.items)
    index = jnp.arange(size)
    heads = jnp.where(lists.lengths > 0, lists.starts, size)
    owner_at_head = jnp.full(size, -1).at[heads].set(jnp.arange(len(heads)), mode="drop")
    head = jax.lax.cummax(jnp.where(owner_at_head >= 0, index, 0))
    owner = jnp.maximum(owner_at_head[head], 0)
    position = index - head
    return Layout(owner, position, (owner_at_head[head] >= 0) & (position < jnp.asarray(lists.lengths)[owner]))
