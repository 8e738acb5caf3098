"""Names the single draws that make up a value. Axes: B records."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from nestcodec.codecs.plan import Action
from nestcodec.codecs.values import Code, Number, count_rows, is_scalar, map_rows
from nestcodec.nn.types import Array, Tree

Steps = tuple[str | int, ...]


class Command(NamedTuple):
    """An instruction for the site at `path`. Row n takes `choices` options from `options[rows[n]]`, unless at -1."""

    path: Steps
    action: Action
    options: Tree  # [B, 2]
    choices: int
    rows: np.ndarray


class Site(NamedTuple):
    """One leaf, or one gate of an optional or a list, in each of B records. While sites are sought, also a part."""

    path: Steps
    value: Tree
    reached: np.ndarray  # whether the record has it
    way: tuple[Command, ...]  # the conditions under which a record has it
    causes: frozenset[Steps]  # the sites, or whole parts, that it may descend from
    assured: bool = True  # whether every record that meets those conditions has it

    @staticmethod
    def whole(x: Tree) -> Site:
        return Site((), x, np.ones(count_rows(x), bool), (), frozenset())

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "the value"

    @property
    def numbers(self) -> np.ndarray:
        """[B], with NaN where the record lacks the site."""
        return np.where(self.reached, as_numbers(self.value), np.nan)

    @property
    def is_quantity(self) -> bool:
        """Whether it takes a shift and a range."""
        return isinstance(self.value, Number) or (not is_scalar(self.value) and self.value.dtype != bool)

    def descends_from(self, other: Site) -> bool:
        return any(other.path[: len(cause)] == cause for cause in self.causes)

    def command(self, action: Action, first: Tree, second: Tree = None) -> Command:
        """Instruct it with B values, or else with B pairs of them."""
        options = pairs(first, first if second is None else second)
        return Command(self.path, action, options, 1 if second is None else 2, np.arange(len(self.reached)))

    def part(self, steps: Steps, value: Tree, after: Sequence[Site] = ()) -> Site:
        causes = self.causes.union(*(site.causes | {site.path} for site in after))
        return self._replace(path=self.path + steps, value=value, causes=causes)

    def behind(self, gate: Site, opening: Tree) -> Site:
        """Mark a part as being there only where the gate has the value `opening`."""
        reached = gate.numbers == as_numbers(opening)
        return self._replace(reached=reached, way=(*gate.way, gate.command(Action.GIVEN, opening)))


def as_numbers(x: Tree) -> np.ndarray:
    return x.joined() if isinstance(x, Number) else np.asarray(x.category if isinstance(x, Code) else x, np.float64)


def rows_of(x: Tree, rows: Array) -> Tree:
    return map_rows(lambda array: array.take(rows, axis=0, mode="clip"), x)


def pairs(first: Tree, second: Tree) -> Tree:
    return jax.tree.map(lambda *arrays: np.stack(arrays, axis=1), first, second)
