"""Runs like siblings as one call. A stack's values have its members on axis 1, and its parameters on axis 0."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.protocol import Codec, Params
from nestcodec.codecs.values import list_depth
from nestcodec.nn.types import Array, Tree

# Stacked composites must share one conditioning width, so they lose their parents' whole embeddings.
_COMPOSITES_WORTH_STACKING = 5


class Group(NamedTuple):
    """Fields that run together. One that cannot be stacked is a group of its own, with no extra axis.

    Members that hold lists are `ragged`: each has its own number of items. So their values travel apart, as a tuple,
    and are padded and stacked only inside the struct.
    """

    codec: Codec
    names: tuple[str, ...]
    stacked: bool
    ragged: bool = False

    def run(self, method: Callable[..., Tree], params: Params, *inputs: Tree) -> Tree:
        if not self.stacked:
            return method(params, *inputs)
        return jax.vmap(method, (0, *[1] * len(inputs)), 1, axis_size=len(self.names))(params, *inputs)

    def pack_params(self, members: Sequence[Params]) -> Params:
        return jax.tree.map(lambda *arrays: np.stack(arrays), *members) if self.stacked else members[0]

    def pack(self, members: Sequence[Tree]) -> Tree:
        """Turn the members' trees into the group's, on the host."""
        if self.ragged:
            return tuple(members)
        return jax.tree.map(lambda *arrays: np.stack(arrays, 1), *members) if self.stacked else members[0]

    def unpack(self, tree: Tree) -> Sequence[Tree]:
        return tree if self.ragged else self._members(tree) if self.stacked else [tree]

    def blank(self, rows: int, room: float) -> Tree:
        value = self.codec.blank(rows, room)
        if self.ragged:
            return (value,) * len(self.names)
        return (
            jax.tree.map(lambda array: jnp.repeat(array[:, None], len(self.names), 1), value) if self.stacked else value
        )

    def join(self, tree: Tree) -> Tree:
        """Stack members that travel apart."""
        return jax.tree.map(_padded_stack, *tree) if self.ragged else tree

    def split(self, tree: Tree) -> Tree:
        return self._members(tree) if self.ragged else tree

    def _members(self, tree: Tree) -> tuple[Tree, ...]:
        return tuple(jax.tree.map(lambda array, n=number: array[:, n], tree) for number in range(len(self.names)))

    def member(self, tree: Tree, index: Array, axis: int = 1) -> Tree:
        """Take one member of a stack, on the device."""
        if not self.stacked:
            return tree
        return jax.tree.map(lambda array: jax.lax.dynamic_index_in_dim(array, index, axis, keepdims=False), tree)


def _padded_stack(*arrays: Array) -> Array:
    rows = max(map(len, arrays))
    return jnp.stack([jnp.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1)) for array in arrays], 1)


class Arrangement(NamedTuple):
    """What a struct settles so that like fields can run stacked. The weights depend on it, so it is saved.

    Attributes:
        order: the fields, in the order in which their embeddings are joined.
        indirect: the composite fields that read their causes through the decoder alone, as a leaf does.
    """

    order: tuple[str, ...]
    indirect: frozenset[str]

    @staticmethod
    def of(fields: Mapping[str, Codec]) -> "Arrangement":
        """Put like with like. `fields` are in the order that they are drawn."""
        alike: dict[Hashable, list[str]] = {}
        for name, codec in fields.items():
            alike.setdefault(codec.signature, []).append(name)
        many = [names for key, names in alike.items() if key is not None and len(names) >= _COMPOSITES_WORTH_STACKING]
        return Arrangement(
            tuple(name for names in alike.values() for name in names),
            frozenset(name for names in many for name in names if fields[name].composite),
        )


def group_fields(fields: Mapping[str, Codec], arrangement: Arrangement) -> tuple[Group, ...]:
    """Stack each run of like fields whose members are drawn in its own order. This changes no result."""
    turn = {name: place for place, name in enumerate(fields)}
    runs: list[list[str]] = []
    signatures = {
        name: codec.signature if not codec.composite or name in arrangement.indirect else None
        for name, codec in fields.items()
    }
    for name in arrangement.order:
        last = runs[-1][-1] if runs else name
        if signatures[name] is not None and signatures[name] == signatures[last] and turn[last] < turn[name]:
            runs[-1].append(name)
        else:
            runs.append([name])

    def group(names: list[str]) -> Group:
        first, stacked = fields[names[0]], signatures[names[0]] is not None
        return Group(first, tuple(names), stacked, stacked and list_depth(first.shapes(1)) > 0)

    return tuple(map(group, runs))
