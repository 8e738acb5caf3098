"""Fields that run as one call, and the struct value that holds them.

A stack's values have its members on axis 1, and its parameters on axis 0.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.protocol import Params
from nestcodec.codecs.values import Nullable
from nestcodec.nn.types import Array, Tree


class Group(NamedTuple):
    """Fields that run together. One that cannot be stacked is a group of its own, with no extra axis.

    Members that hold lists are `ragged`: each has its own number of items. So their values travel apart, as a tuple,
    and are padded and stacked only inside the struct.
    """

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

    def repeated(self, value: Tree) -> Tree:
        """Give the group's tree in which every member has this value."""
        if self.ragged:
            return (value,) * len(self.names)
        if not self.stacked:
            return value
        return jax.tree.map(lambda array: jnp.repeat(array[:, None], len(self.names), 1), value)

    def join(self, tree: Tree) -> Tree:
        """Stack members that travel apart."""
        return jax.tree.map(_padded_stack, *tree) if self.ragged else tree

    def split(self, tree: Tree) -> Tree:
        return tuple(self.member(tree, number) for number in range(len(self.names))) if self.ragged else tree

    def member(self, tree: Tree, index: Array | int, axis: int = 1) -> Tree:
        """Take one member of a joined stack. An index that is traced keeps that on the device."""

        def take(array: Array) -> Array:
            if isinstance(index, int):
                return array[(slice(None),) * axis + (index,)]
            return jax.lax.dynamic_index_in_dim(array, index, axis, keepdims=False)

        return jax.tree.map(take, tree) if self.stacked else tree


def _padded_stack(*arrays: Array) -> Array:
    rows = max(map(len, arrays))
    return jnp.stack([jnp.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1)) for array in arrays], 1)


@dataclass(frozen=True)
class Grouping:
    """A struct's groups. The fields in `null_marks` are never null, but run as optionals so as to stack with some."""

    groups: tuple[Group, ...]
    null_marks: frozenset[str]

    @cached_property
    def places(self) -> dict[str, tuple[int, int]]:
        """The number of each field's group, and its number in that."""
        return {name: (g, m) for g, group in enumerate(self.groups) for m, name in enumerate(group.names)}

    def pack(self, trees: Mapping[str, Tree], presence: Tree) -> Fields:
        """Turn a tree for each field into the struct's, on the host. `presence` stands for that of a null mark."""

        def member(name: str) -> Tree:
            return Nullable(presence, trees[name]) if name in self.null_marks else trees[name]

        return Fields(self, tuple(group.pack(list(map(member, group.names))) for group in self.groups))

    def split(self, stacks: Sequence[Tree]) -> Fields:
        """Undo `Fields.stacks`."""
        return Fields(self, tuple(map(Group.split, self.groups, stacks, strict=True)))


@jax.tree_util.register_pytree_node_class
class Fields(Mapping[str, Tree]):
    """A struct's value, or any tree shaped like one: a mapping from each field's name to its own tree.

    Like fields are stored side by side, so that a thousand of them reach the device as a few arrays.
    """

    def __init__(self, grouping: Grouping, parts: tuple[Tree, ...]) -> None:
        self._grouping, self._parts = grouping, parts

    def __getitem__(self, name: str) -> Tree:
        number, member = self._grouping.places[name]
        group, part = self._grouping.groups[number], self._parts[number]
        tree = part[member] if group.ragged else group.member(part, member)
        return tree.value if name in self._grouping.null_marks and isinstance(tree, Nullable) else tree

    def __iter__(self) -> Iterator[str]:
        return iter(self._grouping.places)

    def __len__(self) -> int:
        return len(self._grouping.places)

    def __repr__(self) -> str:
        return f"Fields({dict(self)})"

    def stacks(self) -> tuple[Tree, ...]:
        """Give each group's tree as that group runs it."""
        return tuple(map(Group.join, self._grouping.groups, self._parts, strict=True))

    def tree_flatten(self) -> tuple[tuple[Tree, ...], Grouping]:
        return self._parts, self._grouping

    @classmethod
    def tree_unflatten(cls, grouping: Grouping, parts: Any) -> Fields:
        return cls(grouping, tuple(parts))
