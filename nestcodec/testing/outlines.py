"""Finds the sites of a value, and writes `Plan.instructions` for them.

Both follow from the containers that a codec's values travel in, and not from its class. Axes: N rows of a part.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from nestcodec.codecs import Codec
from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.plan import Action, ItemInstructions, LeafInstructions, ListInstructions
from nestcodec.codecs.values import Code, Labelled, Nullable, Ragged, count_rows, is_scalar
from nestcodec.common.arrays import positions
from nestcodec.nn.types import Tree
from nestcodec.testing.sites import Command, Site, pairs, rows_of

_POSITIONS = 2  # of a list: the first item, and one that has a past
_NOWHERE = -1


class Outline(ABC):
    """How a codec's value is made of sites."""

    @abstractmethod
    def sites(self, whole: Site) -> list[Site]:
        """Give the sites of a part of a value, up to the second item of each list."""

    @abstractmethod
    def instructions(self, x: Tree, actions: np.ndarray, commands: Sequence[Command]) -> Tree:
        """Ask for the whole of x [N] with each row's action, except at the sites that `commands` name.

        The result's shapes follow from those of x alone, so that one compiled sampler serves for all instructions.
        """


class _Leaf(Outline):
    def sites(self, whole: Site) -> list[Site]:
        return [whole]

    def instructions(self, x: Tree, actions: np.ndarray, commands: Sequence[Command]) -> Tree:
        action, options, choices = actions.astype(np.int32), pairs(x, x), np.ones(len(actions), np.int32)
        for command in commands:
            chosen = command.rows != _NOWHERE
            action[chosen], choices[chosen] = command.action, command.choices
            for to, new in zip(jax.tree.leaves(options), jax.tree.leaves(command.options), strict=True):
                to[chosen] = new[command.rows[chosen]]
        return LeafInstructions(action, options, choices, np.zeros_like(choices))


LEAF = _Leaf()


@dataclass(frozen=True)
class _Optional(Outline):
    inner: Outline

    def sites(self, whole: Site) -> list[Site]:
        gate = whole.part(("present",), whole.value.present)
        inside = whole.part(("value",), whole.value.value, [gate]).behind(gate, np.ones_like(whole.reached))
        return [gate, *self.inner.sites(inside)]

    def instructions(self, x: Nullable, actions: np.ndarray, commands: Sequence[Command]) -> Tree:
        inner = self.inner.instructions(x.value, _where(x.present, actions), _inside(commands, "value"))
        return Nullable(LEAF.instructions(x.present, actions, _inside(commands, "present")), inner)


@dataclass(frozen=True)
class _Sometimes(Outline):
    """A child that its parent draws with `sample_where`. Its presence is no draw, and takes no instruction."""

    inner: Outline

    def sites(self, whole: Site) -> list[Site]:
        present, value = whole.value
        return self.inner.sites(whole._replace(value=value, reached=whole.reached & present, assured=False))

    def instructions(self, x: Nullable, actions: np.ndarray, commands: Sequence[Command]) -> Tree:
        return self.inner.instructions(x.value, _where(x.present, actions), commands)


@dataclass(frozen=True)
class _Either(Outline):
    other: Outline

    def sites(self, whole: Site) -> list[Site]:
        label, rare = whole.part(("frequent",), whole.value.label), Code(np.full(len(whole.reached), RARE, np.int32))
        other = whole.part(("otherwise",), whole.value.other.value, [label]).behind(label, rare)
        return [label, *self.other.sites(other)]

    def instructions(self, x: Labelled, actions: np.ndarray, commands: Sequence[Command]) -> Tree:
        other = _Sometimes(self.other).instructions(x.other, actions, _inside(commands, "otherwise"))
        return Labelled(LEAF.instructions(x.label, actions, _inside(commands, "frequent")), other)


@dataclass(frozen=True)
class _List(Outline):
    item: Outline

    def sites(self, whole: Site) -> list[Site]:
        x = whole.value
        found: list[Site] = []
        for position in range(_POSITIONS):
            gate = whole.part((position, "exists"), x.lengths > position, found)
            whole = whole.behind(gate, np.ones_like(whole.reached))
            item = whole.part((position, "item"), rows_of(x.items, x.starts + position), [gate])
            found += [gate, *self.item.sites(item)]
        return found

    def instructions(self, x: Ragged, actions: np.ndarray, commands: Sequence[Command]) -> Tree:
        lengths = np.where(actions == Action.FREE, 0, x.lengths)
        counts = (np.maximum(lengths, _POSITIONS) + 1).astype(np.int32)
        spare = max(count_rows(x.items) + (_POSITIONS + 1) * len(counts) - counts.sum(), 0)
        owner = np.pad(np.repeat(np.arange(len(counts)), counts), (0, spare))
        position = np.pad(positions(counts), (0, spare), constant_values=counts[0])
        commands = [
            one._replace(path=one.path[1:], rows=np.where(position == one.path[0], one.rows[owner], _NOWHERE))
            for one in commands
        ]
        exists, items = position < lengths[owner], rows_of(x.items, x.starts[owner] + position)
        each = ItemInstructions(
            LEAF.instructions(exists, actions[owner], _inside(commands, "exists")),
            self.item.instructions(items, _where(exists, actions[owner]), _inside(commands, "item")),
        )
        return ListInstructions(Ragged(np.cumsum(counts, dtype=np.int32) - counts, counts, each))


@dataclass(frozen=True)
class _Named(Outline):
    """A mapping from each child's name to its value.

    Unless the codec states its `parents`, as a struct does, any child may descend from any other.
    """

    codec: Any
    children: Mapping[str, Outline]

    def sites(self, whole: Site) -> list[Site]:
        found: dict[str, list[Site]] = {}
        parents = getattr(self.codec, "parents", None)
        for name in parents or self.children:
            if parents:
                part = whole.part((name,), whole.value[name], [site for one in parents[name] for site in found[one]])
            else:
                siblings = {(*whole.path, other) for other in self.children if other != name}
                part = whole._replace(causes=whole.causes | siblings).part((name,), whole.value[name])
            found[name] = self.children[name].sites(part)
        return [site for sites in found.values() for site in sites]

    def instructions(self, x: Tree, actions: np.ndarray, commands: Sequence[Command]) -> Tree:
        parts = {
            name: one.instructions(x[name], actions, _inside(commands, name)) for name, one in self.children.items()
        }
        if isinstance(x, dict):
            return parts
        free = LEAF.instructions(np.ones(len(actions), bool), np.full_like(actions, Action.FREE), ())
        return self.codec.pack(parts, free)


def outline(codec: Codec) -> Outline | None:
    """Give None if the codec's values are laid out in a way of its own."""
    try:
        return _outline(codec, codec.shapes(1))
    except _OwnLayoutError:
        return None


class _OwnLayoutError(Exception):
    pass


def _outline(codec: Codec, x: Tree) -> Outline:
    if is_scalar(x) or getattr(x, "shape", None) == (1,):
        return LEAF
    values = {name: child.shapes(1) for name, child in codec.children.items()}
    inner = {name: _outline(child, values[name]) for name, child in codec.children.items()}

    def child_for(part: Tree) -> Outline:
        for name, value in values.items():
            if _alike(part, value):
                return inner[name]
        raise _OwnLayoutError

    if any(_alike(x, value) for value in values.values()):  # It wraps that child.
        return child_for(x)
    match x:
        case Nullable():
            return _Optional(child_for(x.value))
        case Labelled():
            return _Either(child_for(x.other.value))
        case Ragged():
            return _List(child_for(x.items))
        case dict() if x.keys() == inner.keys():
            return _Named(codec, {name: _under_name(x[name], values[name], inner[name]) for name in inner})
        case Mapping() if hasattr(codec, "pack"):
            return _Named(codec, inner)
    raise _OwnLayoutError


def _under_name(part: Tree, value: Tree, child: Outline) -> Outline:
    """Give the outline of a part of a dictionary, which holds the child's value in all rows or in some."""
    if _alike(part, value):
        return child
    if isinstance(part, Nullable) and _alike(part.value, value):
        return _Sometimes(child)
    raise _OwnLayoutError


def _alike(first: Tree, second: Tree) -> bool:
    return len({jax.tree.structure(first), jax.tree.structure(second)}) == 1


def _inside(commands: Sequence[Command], step: str) -> list[Command]:
    return [command._replace(path=command.path[1:]) for command in commands if command.path[0] == step]


def _where(condition: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.where(condition, actions, Action.FREE)
