"""How a struct's fields are run: their stacks, and who reads whom. Nodes are numbered group by group.

Axes: B rows, F nodes, G members of a group, R references.
"""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import PREVIOUS, Context, Exact, exact_at, exact_values, is_exact
from nestcodec.codecs.protocol import Codec
from nestcodec.codecs.structs.groups import Group, Grouping
from nestcodec.codecs.structs.stacking import Arrangement, arrange, group_fields, with_null_marks
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError
from nestcodec.nn.decoders import Wiring
from nestcodec.nn.types import Array, Tree

NO_NODE = -1


class Known(NamedTuple):
    """The exact values that fields may refer to."""

    scalars: Exact | None  # [F, B]: of the fields that are one number or class
    others: Mapping[str, Tree]  # of those other fields that are referred to
    outer: Mapping[Path, Tree]  # from the struct's own context


class Execution:
    """The result of the execution pass over one struct.

    Attributes:
        padded: each field's codec, with the tables of its stack.
        members: the same, as the stack runs it.
        outer_references: the paths that no field of this struct answers.
        others: the fields that are referred to, and are more than one number or class.
    """

    def __init__(
        self, fields: Mapping[str, Codec], parents: Mapping[str, Sequence[str]], saved: Arrangement | None, widest: int
    ) -> None:
        self.parents, self._widest = parents, widest
        self.padded, self.arrangement = arrange({name: fields[name] for name in parents}, saved)
        self.members = with_null_marks(self.padded, self.arrangement.null_marks)
        self._references = {name: codec.references for name, codec in fields.items()}
        asked = [(name, path) for name, paths in self._references.items() for path in paths]
        inner = [(name, path) for name, path in asked if self._is_inner(name, path)]
        for name, path in inner:
            if path[0] not in parents[name]:
                raise NestcodecError(
                    f"Field {name!r} refers to {dotted(path)!r}, which is not among its parents. Add that edge, or "
                    "draw that field first."
                )
        outside = dict.fromkeys(path for name, path in asked if not self._is_inner(name, path))
        self.outer_references = tuple(path for path in outside if path[0] != PREVIOUS)
        self._earlier = tuple(path for path in outside if path[0] == PREVIOUS)
        self._scalars = {path[0] for _, path in inner if _is_scalar(fields[path[0]])}
        self.others = {path[0] for _, path in inner} - self._scalars
        # A stack looks each member's references up in one table, which holds single numbers and classes.
        special = {name for name, path in asked if not (self._is_inner(name, path) and path[0] in self._scalars)}
        self.groups = group_fields(self.members, self.arrangement, special | self.others)
        self.grouping = Grouping(self.groups, self.arrangement.null_marks)
        self.nodes = {name: node for node, name in enumerate(self.arrangement.order)}
        self.wiring = cache(self._wiring)

    def _is_inner(self, name: str, path: Path) -> bool:
        return path[0] != name and path[0] in self._references

    def outer(self, context: Context) -> dict[Path, Tree]:
        """Give what the fields refer to outside the struct's own value."""
        unknown = Exact.unknown((len(context.vector),))
        earlier = {
            path: exact_at(context.previous, path[1:]) if context.previous else unknown for path in self._earlier
        }
        return dict(zip(self.outer_references, context.references, strict=False)) | earlier

    def codec(self, group: Group) -> Codec:
        """Give the codec whose code serves the whole group."""
        return self.members[group.names[0]]

    @cached_property
    def parent_mask(self) -> np.ndarray:
        """[F, F], true where the column is a parent of the row."""
        mask = np.zeros((len(self.nodes),) * 2, bool)
        for name, parents in self.parents.items():
            mask[self.nodes[name], [self.nodes[parent] for parent in parents]] = True
        return mask

    def span(self, group: Group) -> slice:
        return slice(self.nodes[group.names[0]], self.nodes[group.names[-1]] + 1)

    def is_read(self, group: Group) -> bool:
        """Say whether any field has a member of the group as a parent."""
        return bool(self.parent_mask[:, self.span(group)].any())

    def _wiring(self, condition_size: int) -> Wiring:
        sizes = [[self.codec(group).embedding_size * self.is_read(group)] * len(group.names) for group in self.groups]
        order = np.array([self.nodes[name] for name in self.parents])
        return Wiring(condition_size, np.concatenate(sizes), self.parent_mask, order)

    def passed_columns(self, group: Group, condition_size: int) -> np.ndarray:
        """Give the columns of c and of its parents' embeddings that a composite field gets whole."""
        if not self.codec(group).composite or group.names[0] in self.arrangement.indirect:
            return np.zeros(0, int)
        return np.flatnonzero(self.wiring(condition_size).reads[self.span(group).start])[-self._widest :]

    @property
    def has_scalar_references(self) -> bool:
        return bool(self._scalars)

    def referred_nodes(self, group: Group) -> np.ndarray:
        """Give [R, G]: the nodes that each member of a stack refers to, padded with NO_NODE."""
        paths = [self._references[name] for name in group.names]
        nodes = np.full((max(map(len, paths)), len(paths)), NO_NODE)
        for member, own in enumerate(paths):
            nodes[: len(own), member] = [self.nodes[path[0]] for path in own]
        return nodes

    def references(self, group: Group, known: Known, member: Array | None = None) -> tuple[Tree, ...]:
        """Give what a group's `Context` holds: for a stack, [B, G] or else one member's [B]."""
        if group.stacked:
            nodes = self.referred_nodes(group)
            return tuple(_looked_up(known, row if member is None else jnp.asarray(row)[member]) for row in nodes)
        [name] = group.names

        def look_up(path: Path) -> Tree:
            if not self._is_inner(name, path):
                if path not in known.outer:
                    raise NestcodecError(
                        f"Field {name!r} refers to {dotted(path)!r}, but no struct around it has another field "
                        f"{path[0]!r}. Mend the path."
                    )
                return known.outer[path]
            if path[0] in self._scalars:
                return _looked_up(known, np.array(self.nodes[path[0]]))
            return exact_at(known.others[path[0]], path[1:])

        return tuple(map(look_up, self._references[name]))


def _is_scalar(codec: Codec) -> bool:
    exact = jax.eval_shape(lambda: exact_values(codec.blank(1), with_lists=True))
    return is_exact(exact) and exact.known.shape == (1,)


def _looked_up(known: Known, nodes: Array) -> Exact:
    found = jax.tree.map(lambda table: table[nodes].T, known.scalars)
    return found._replace(known=found.known & jnp.broadcast_to(nodes != NO_NODE, found.known.shape))


def scalar_value(x: Tree, shape: tuple[int, ...]) -> Exact:
    """Give a field's exact value, which is unknown unless the field is one number or class."""
    exact = exact_values(x, jnp.ones(shape, bool))
    return exact if is_exact(exact) and exact.known.shape == shape else Exact.unknown(shape)
