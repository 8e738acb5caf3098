"""Collects blocks of rows, lists inside them included, into arrays of fixed size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nestcodec.codecs.values import Ragged, count_rows, is_ragged, lists_in, masked, take
from nestcodec.nn.types import Array, Tree


class Buffer(NamedTuple):
    rows: Tree
    size: Array
    inner: tuple[Buffer, ...]  # the items of each list in `rows`, which itself holds only starts and lengths
    full: Array  # a block did not fit

    @staticmethod
    def like(blank: Tree, block: Tree) -> Buffer:
        """Make space for `blank`, and past it for one whole `block`, which is written before it is cut to size."""
        pairs = zip(lists_in(blank), lists_in(block), strict=True)
        inner = tuple(Buffer.like(lists.items, spare.items) for lists, spare in pairs)
        space = count_rows(blank) + count_rows(block)
        rows = jax.tree.map(lambda array: jnp.zeros((space, *array.shape[1:]), array.dtype), _without_items(blank))
        return Buffer(rows, jnp.int32(0), inner, jnp.bool_(False))

    def append(self, block: Tree, count: Array) -> Buffer:
        """Add the first `count` rows of `block`. Whatever follows them is overwritten by the next block."""
        nodes, structure = jax.tree.flatten(block, is_leaf=is_ragged)
        inner: list[Buffer] = []
        for number, node in enumerate(nodes):
            if is_ragged(node):
                items = self.inner[len(inner)]
                inner.append(items.append(node.items, jnp.max(node.starts + node.lengths)))
                nodes[number] = Ragged(node.starts + items.size, node.lengths, None)
        block = jax.tree.unflatten(structure, nodes)
        full = self.full | (self.size + count > count_rows(self.rows) - count_rows(block))
        for items in inner:
            full |= items.full
        rows = jax.tree.map(
            lambda to, new: jax.lax.dynamic_update_slice_in_dim(to, new, self.size, 0), self.rows, block
        )
        return Buffer(rows, self.size + count, tuple(inner), full)

    def contents(self, blank: Tree) -> Tree:
        """Give what was added, in the shape of `blank`."""
        inner = iter(self.inner)

        def restore(like: Tree, node: Tree) -> Tree:
            return node._replace(items=next(inner).contents(like.items)) if is_ragged(like) else node

        rows = jax.tree.map(lambda array: array[: count_rows(blank)], self.rows)
        return jax.tree.map(restore, blank, rows, is_leaf=is_ragged)


def _without_items(tree: Tree) -> Tree:
    return jax.tree.map(lambda node: node._replace(items=None) if is_ragged(node) else node, tree, is_leaf=is_ragged)


def compact(tree: Tree, rows: Array, count: Array) -> Tree:
    """Take `rows`, of which the first `count` matter; the lists in the others are emptied."""
    used = jnp.arange(len(rows)) < count

    def empty(node: Tree) -> Tree:
        return Ragged(masked(used, node.starts), masked(used, node.lengths), node.items) if is_ragged(node) else node

    return jax.tree.map(empty, take(tree, rows), is_leaf=is_ragged)
