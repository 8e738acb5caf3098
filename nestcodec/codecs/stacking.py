"""Runs like siblings as one call. A stack's values have its members on axis 1, and its parameters on axis 0."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from nestcodec.codecs.protocol import Codec, Params
from nestcodec.codecs.values import Tree

# Stacked composites must share one conditioning width, so they lose their parents' whole embeddings.
_COMPOSITES_WORTH_STACKING = 5


class Group(NamedTuple):
    """Fields that run together. One that cannot be stacked is a group of its own, with no extra axis."""

    codec: Codec
    names: tuple[str, ...]
    stacked: bool

    def run(self, method: Callable[..., Tree], params: Params, *inputs: Tree) -> Tree:
        if not self.stacked:
            return method(params, *inputs)
        return jax.vmap(method, (0, *[1] * len(inputs)), 1, axis_size=len(self.names))(params, *inputs)

    def pack(self, members: Sequence[Tree], axis: int = 1) -> Tree:
        """Stack the members' trees, on the host."""
        return jax.tree.map(lambda *arrays: np.stack(arrays, axis), *members) if self.stacked else members[0]

    def member(self, tree: Tree, index: Tree, axis: int = 1) -> Tree:
        if not self.stacked:
            return tree
        if isinstance(index, int):
            return jax.tree.map(lambda array: array[(slice(None),) * axis + (index,)], tree)
        return jax.tree.map(lambda array: jax.lax.dynamic_index_in_dim(array, index, axis, keepdims=False), tree)


def group_fields(fields: Mapping[str, Codec]) -> tuple[Group, ...]:
    alike: dict[Hashable, list[str]] = {}
    for name, codec in fields.items():
        alike.setdefault(codec.signature, []).append(name)
    groups = []
    for signature, names in alike.items():
        first = fields[names[0]]
        if signature is None or (first.composite and len(names) < _COMPOSITES_WORTH_STACKING):
            groups += [Group(fields[name], (name,), False) for name in names]
        else:
            groups.append(Group(first, tuple(names), True))
    return tuple(groups)
