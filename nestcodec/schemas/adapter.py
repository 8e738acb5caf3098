"""The host side of a fitted codec. Adapters form a tree beside the codecs', over arrays of plain types."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs import Codec
from nestcodec.codecs.plan import Action, Gate, Order
from nestcodec.codecs.protocol import total_loss
from nestcodec.common.arrays import valid_rows
from nestcodec.common.names import Path, field_error, is_inside
from nestcodec.errors import NestcodecError
from nestcodec.nn.types import Tree
from nestcodec.schemas.paths import Steps

ORDERED = 2**30  # sources from here up are options of orders; those below are factual rows
NOWHERE = -1


class Wish(NamedTuple):
    """An instruction on its way down the tree to the field at `steps`.

    Row b takes `choices` options from `options[rows[b]]` on, unless `rows[b]` is NOWHERE. KEEP has no options; with
    zero `choices` it keeps only whether a container is there.
    """

    steps: Steps
    action: Action
    options: pa.Array
    rows: np.ndarray
    choices: int = 1

    def where(self, condition: np.ndarray) -> "Wish":
        return self._replace(rows=np.where(condition, self.rows, NOWHERE))

    @property
    def applies(self) -> np.ndarray:
        return self.rows != NOWHERE

    @property
    def has_value(self) -> bool:
        """Whether the options are values of the field that the wish has reached."""
        return not self.steps and self.action in (Action.SET, Action.GIVEN)

    def present_options(self) -> np.ndarray:
        """Count each row's options that are not null. Nulls come last."""
        running = np.append(0, np.cumsum(valid_rows(self.options)))
        return np.where(self.applies, running[self.rows + self.choices] - running[self.rows], 0)


@dataclass
class Ordering:
    """What the adapters share while they turn wishes into orders."""

    width: int = 1  # the most options that any wish has
    filling: Sequence[Path] | None = None  # when imputing, the fields whose nulls are unknown values
    checks: bool = False  # whether to refuse or warn of doubtful values
    takes_rare: bool = False  # whether a rare category is a record's own value, rather than a mistake
    exact: dict[Path, pa.Array] = field(default_factory=dict)  # each leaf's options, as the user gave them

    def fills(self, path: Path) -> bool:
        return any(is_inside(path, prefix) for prefix in self.filling or ())


@dataclass
class Rendering:
    """What the adapters share while they turn draws into Arrow arrays, batch after batch."""

    seed: int
    shard: int = 0
    shards: int = 1
    exact: Mapping[Path, pa.Array] = field(default_factory=dict)
    issued: Counter[Path] = field(default_factory=Counter)
    shifted: Counter[Path] = field(default_factory=Counter)
    shifted_outside: Counter[Path] = field(default_factory=Counter)  # of the training range

    def serials(self, path: Path, count: int) -> np.ndarray:
        """Give numbers that this field has not had before, in this shard or any other."""
        self.issued[path] += count
        return np.arange(self.issued[path] - count, self.issued[path]) * self.shards + self.shard


class Unseen(NamedTuple):
    """Rows that hold something of which training had none, and to which the model gives no probability."""

    path: Path
    what: str
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Adapter(ABC):
    path: Path
    codec: Codec

    @abstractmethod
    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        """Give the codec's value, with a placeholder for each null. With `rng`, give it as training should see it."""

    @abstractmethod
    def decode(
        self, value: Tree, source: Tree, factual: pa.Array | None, rendering: Rendering, nulls: np.ndarray | None = None
    ) -> pa.Array:
        """Turn a draw into an array, copying from `factual` and the orders' options wherever `source` says."""

    @abstractmethod
    def orders(self, wishes: Sequence[Wish], rows: int, ordering: Ordering) -> Tree:
        """Give the codec's `Plan.orders`. Later wishes override earlier ones."""

    @property
    def parts(self) -> Sequence["Adapter"]:
        return ()

    def walk(self) -> Iterator["Adapter"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def losses(self, losses: Tree) -> Iterator[tuple[Path, np.ndarray]]:
        """Split the codec's losses by field. A path may come more than once."""
        yield self.path, total_loss(losses)

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        if array.null_count:
            yield Unseen(self.path, "a null", np.flatnonzero(~valid_rows(array)))

    def error(self, message: str) -> NestcodecError:
        return field_error(self.path, message)

    def without_nulls(self, wishes: Sequence[Wish], ordering: Ordering) -> list[Wish]:
        """Refuse wishes for a null in a field that cannot be null, unless the null is there to be filled."""
        kept = []
        for wish in wishes:
            if wish.has_value and wish.options.null_count:
                present = wish.present_options()
                if (wish.applies & (present == 0)).any() and not ordering.fills(self.path):
                    remedy = "Give a value." if ordering.filling is None else "Add it to the fields to impute."
                    raise self.error(f"it was never null in training, so the model cannot make it null. {remedy}")
                wish = wish.where(present > 0)._replace(choices=max(present.max(initial=0), 1))
            kept.append(wish)
        return kept


def blank_gate(rows: int) -> Gate:
    return Gate(np.zeros(rows, np.int32), np.zeros(rows, bool))


def fix(gate: Gate, rows: np.ndarray, action: Action, answer: np.ndarray | bool = True) -> None:
    """Change a gate in place."""
    gate.action[rows] = action
    gate.answer[rows] = np.broadcast_to(answer, rows.shape)[rows]


def gather(drawn: pa.Array, source: Tree, copies: tuple[pa.Array | None, pa.Array | None], nulls: Tree) -> pa.Array:
    """Give each row its factual value or its order's option, as `source` says, or else what was drawn."""
    if source is None and nulls is None:
        return drawn
    factual, exact = (drawn[:0] if part is None else part for part in copies)
    rows = np.arange(len(drawn))
    if source is not None:
        copied = np.where(source >= ORDERED, source - ORDERED + len(factual), source)
        rows = np.where((source < 0) | (copied >= len(factual) + len(exact)), rows, len(drawn) + copied)
    return pa.concat_arrays([drawn, factual, exact]).take(pa.array(rows, mask=nulls))


def leaf_orders(
    adapter: Adapter, wishes: Sequence[Wish], values: Sequence[Tree], blank: Tree, rows: int, ordering: Ordering
) -> Order:
    """Merge a leaf's wishes, whose options are encoded in `values`. `blank` is a value of one row."""
    action, count, source = (np.zeros(rows, np.int32) for _ in range(3))
    options = jax.tree.map(lambda one: np.zeros((rows, ordering.width), one.dtype), blank)
    exact = [ordering.exact[adapter.path]] if adapter.path in ordering.exact else []
    for wish, value in zip(wishes, values, strict=True):
        chosen = wish.applies
        action[chosen], count[chosen] = wish.action, wish.choices
        if wish.has_value:
            source[chosen] = ORDERED + sum(map(len, exact)) + wish.rows[chosen]
            exact.append(wish.options)
        if value is not None:
            index = wish.rows[chosen, None] + np.minimum(np.arange(ordering.width), wish.choices - 1)
            for to, pool in zip(jax.tree.leaves(options), jax.tree.leaves(value), strict=True):
                to[chosen] = pool[index]
    if exact:
        ordering.exact[adapter.path] = pa.concat_arrays(exact)
    return Order(action, options, count, source)
