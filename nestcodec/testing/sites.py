"""Names the single draws that make up a value, and writes `Plan.orders` for them.

Axes: B records, N rows of a part of the value.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from nestcodec.codecs import Codec, EitherCodec, ListCodec, OptionalCodec
from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.fields import FieldsCodec
from nestcodec.codecs.plan import Action, Gate, ListOrders, Order
from nestcodec.codecs.values import Code, Number, Ragged, count_rows, is_scalar, map_rows
from nestcodec.common.arrays import positions
from nestcodec.nn.types import Tree

Steps = tuple[str | int, ...]
_POSITIONS = 2  # of a list: the first item, and one that has a past
_NOWHERE = -1


class Command(NamedTuple):
    """An order for the site at `path`. Row n takes `choices` options from `options[rows[n]]`, unless that is -1."""

    path: Steps
    action: Action
    options: Tree  # [B, 2]
    choices: int
    rows: np.ndarray


class Site(NamedTuple):
    """One leaf, or one gate of an optional or a list, in each of B records."""

    path: Steps
    value: Tree
    reached: np.ndarray  # whether the record has it
    way: tuple[Command, ...]  # the conditions under which a record has it
    causes: frozenset[Steps]  # its ancestors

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

    def command(self, action: Action, first: Tree, second: Tree = None) -> Command:
        """Order B values, or else B pairs of them."""
        options = _pairs(first, first if second is None else second)
        return Command(self.path, action, options, 1 if second is None else 2, np.arange(len(self.reached)))


def as_numbers(x: Tree) -> np.ndarray:
    return x.joined() if isinstance(x, Number) else np.asarray(x.category if isinstance(x, Code) else x, np.float64)


def rows_of(x: Tree, rows: np.ndarray) -> Tree:
    return map_rows(lambda array: array.take(rows, axis=0, mode="clip"), x)


def is_leaf(codec: Codec) -> bool:
    """Whether its value is one number or class."""
    x = codec.shapes(1)
    return is_scalar(x) or getattr(x, "shape", None) == (1,)


def takes_orders(codec: Codec) -> bool:
    """Whether the layout of its orders is known, as it is for every codec that `fit` accepts."""
    if isinstance(codec, OptionalCodec | EitherCodec | ListCodec | FieldsCodec):
        return all(map(takes_orders, codec.children.values()))
    return is_leaf(codec)


def find_sites(codec: Codec, x: Tree) -> list[Site]:
    """Give the sites of a value in the order in which they are drawn, up to the second item of each list."""
    return _sites(codec, Site((), x, np.ones(count_rows(x), bool), (), frozenset()))


def _part(whole: Site, steps: Steps, value: Tree, after: Sequence[Site] = ()) -> Site:
    causes = whole.causes.union(*(site.causes | {site.path} for site in after))
    return whole._replace(path=whole.path + steps, value=value, causes=causes)


def _behind(gate: Site, opening: Tree, part: Site) -> Site:
    """Mark a part as being there only where the gate has the value `opening`."""
    reached = gate.numbers == as_numbers(opening)
    return part._replace(reached=reached, way=(*gate.way, gate.command(Action.GIVEN, opening)))


def _sites(codec: Codec, whole: Site) -> list[Site]:
    x, yes = whole.value, np.ones(len(whole.reached), bool)
    if isinstance(codec, OptionalCodec):
        gate = _part(whole, ("present",), x.present)
        return [gate, *_sites(codec.inner, _behind(gate, yes, _part(whole, ("value",), x.value, [gate])))]
    if isinstance(codec, EitherCodec):
        label, rare = _part(whole, ("frequent",), x.label), Code(np.full(len(yes), RARE, np.int32))
        return [label, *_sites(codec.other, _behind(label, rare, _part(whole, ("otherwise",), x.other.value, [label])))]
    if isinstance(codec, ListCodec):
        found: list[Site] = []
        for position in range(_POSITIONS):
            gate = _part(whole, (position, "exists"), x.lengths > position, found)
            whole = _behind(gate, yes, whole)
            item = _part(whole, (position, "item"), rows_of(x.items, x.starts + position), [gate])
            found += [gate, *_sites(codec.item, item)]
        return found
    if isinstance(codec, FieldsCodec):
        values = codec.unpack(x)
        by_field: dict[str, list[Site]] = {}
        for name, parents in codec.parents.items():
            before = [site for parent in parents for site in by_field[parent]]
            by_field[name] = _sites(codec.fields[name], _part(whole, (name,), values[name], before))
        return [site for sites in by_field.values() for site in sites]
    return [whole]


def make_orders(codec: Codec, x: Tree, actions: np.ndarray, commands: Sequence[Command]) -> Tree:
    """Order the whole of x [N] with each row's action, except at the sites that `commands` name.

    The orders' shapes follow from those of x alone, so that one compiled sampler serves for all of them.
    """

    def inside(step: str) -> list[Command]:
        return _inside(commands, step)

    if isinstance(codec, OptionalCodec):
        inner = make_orders(codec.inner, x.value, _where(x.present, actions), inside("value"))
        return _gate(x.present, actions, inside("present")), inner
    if isinstance(codec, EitherCodec):
        other = make_orders(codec.other, x.other.value, _where(x.other.present, actions), inside("otherwise"))
        return _order(x.label, actions, inside("frequent")), other
    if isinstance(codec, ListCodec):
        return _list_orders(codec, x, actions, commands)
    if isinstance(codec, FieldsCodec):
        values = codec.unpack(x)
        return codec.pack(
            {name: make_orders(field, values[name], actions, inside(name)) for name, field in codec.fields.items()}
        )
    return _order(x, actions, commands)


def _list_orders(codec: ListCodec, x: Ragged, actions: np.ndarray, commands: Sequence[Command]) -> ListOrders:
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
    gate = _gate(exists, actions[owner], _inside(commands, "exists"))
    item = make_orders(codec.item, items, _where(exists, actions[owner]), _inside(commands, "item"))
    return ListOrders(Ragged(np.cumsum(counts, dtype=np.int32) - counts, counts, (gate, item)))


def _inside(commands: Sequence[Command], step: str) -> list[Command]:
    return [command._replace(path=command.path[1:]) for command in commands if command.path[0] == step]


def _where(condition: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.where(condition, actions, Action.FREE)


def _pairs(first: Tree, second: Tree) -> Tree:
    return jax.tree.map(lambda *arrays: np.stack(arrays, axis=1), first, second)


def _order(x: Tree, actions: np.ndarray, commands: Sequence[Command]) -> Order:
    rows = len(actions)
    order = Order(actions.astype(np.int32), _pairs(x, x), np.ones(rows, np.int32), np.zeros(rows, np.int32))
    for command in commands:
        chosen = command.rows != _NOWHERE
        order.action[chosen], order.count[chosen] = command.action, command.choices
        for to, options in zip(jax.tree.leaves(order.options), jax.tree.leaves(command.options), strict=True):
            to[chosen] = options[command.rows[chosen]]
    return order


def _gate(answers: np.ndarray, actions: np.ndarray, commands: Sequence[Command]) -> Gate:
    order = _order(answers, actions, commands)
    return Gate(order.action, order.options[:, 0])
