"""Tables by which other fields limit a field's classes, as a state limits its cities and a code fixes its price.

Axes: B rows, K classes, I inputs, R entries of a table.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from nestcodec.codecs.context import Exact, is_exact, stand_in_number
from nestcodec.codecs.padding import padded
from nestcodec.codecs.values import Number
from nestcodec.common.names import Path
from nestcodec.nn.layers import log_sum_exp
from nestcodec.nn.types import Array, Tree

NEVER = -1e9  # a logit whose probability is exactly zero
AGAINST_RULE = -32.0  # the log-probability at which a value that is never drawn is scored
NULL = -(2**30)  # the cell of a null
MADE_UP = 256  # the length of `Dependency.made_up`
ENTRIES_WORTH_A_COMPILATION = 1_000_000  # of padding in a stack's tables
_LEAK = -16.0
_MIXERS = np.array([1, 0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0x165667B1], np.uint32)
MOST_INPUTS = len(_MIXERS)


class Input(NamedTuple):
    """A field whose value falls in a cell: its class or whole number, or else its place among some `breaks`."""

    path: Path
    breaks: np.ndarray | None = None
    is_class: bool = False


def key_of(cells: Sequence[Array] | Array) -> Array:
    """Mix each input's cells into one 32-bit key."""
    keys = [own.astype(np.uint32) * mixer for own, mixer in zip(cells, _MIXERS, strict=False)]
    return sum(keys[1:], keys[0])


@dataclass(frozen=True, eq=False)
class Dependency:
    """Attributes:
    cells: [I, R], the inputs' cells in each entry.
    allowed: [R + 1, K], the classes that go with each entry, and last those that go with anything else.
    exceptions: [R + 1] or one for all, the probability that the other classes have together.
    values: [R], the number that each entry decides, or NaN.
    is_function: whether the inputs decide the field, and so its stand-in too. Otherwise the entries share those out.
    made_up: what it draws for inputs that have no entry, such as stand-ins. The same inputs always get the same one.
    leaks: whether the other classes only lose some of their logit, as in the earliest models.
    """

    inputs: tuple[Input, ...]
    cells: np.ndarray
    allowed: np.ndarray
    exceptions: np.ndarray | float = 0.0
    values: np.ndarray | None = None
    is_function: bool = False
    made_up: np.ndarray | None = None
    leaks: bool = False


class Needs(NamedTuple):
    """What some member of a stack needs, and so all of them run."""

    tables: int = 0
    inputs: int = 0
    breaks: int = 0
    entries: int = 0
    exceptions: bool = False
    values: bool = False
    made_up: bool = False


def _covering(needs: Iterable[Needs]) -> Needs:
    return Needs._make(map(max, zip(Needs(), Needs(), *needs, strict=True)))


class Found(NamedTuple):
    """What the tables say of B rows. All but `masks` comes from the first.

    The stand-ins are dealt into `parts`, of which a row draws from the one that its `identity` names.
    """

    masks: list[tuple[Array, Array]]  # for each table, the allowed classes [K, B] and the others' log-odds [B]
    value: Exact | None
    made_up: Exact | None
    identity: Array
    parts: Array


@dataclass(frozen=True, eq=False)
class Dependencies:
    """A field's tables. One that would leave a row no class gives way to those before it."""

    each: tuple[Dependency, ...] = ()
    padding: Needs | None = None

    @cached_property
    def needs(self) -> Needs:
        def of(one: Dependency) -> Needs:
            breaks = max(0 if own.breaks is None else len(own.breaks) for own in one.inputs)
            flags = np.any(one.exceptions), one.values is not None, one.made_up is not None
            return Needs(len(self.each), len(one.inputs), breaks, len(one.allowed), *map(bool, flags))

        return self.padding or _covering(map(of, self.each))

    @property
    def references(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(own.path for one in self.each for own in one.inputs))

    @property
    def size(self) -> int:
        return sum(len(one.allowed) for one in self.each)

    def padded(self, siblings: Iterable[Dependencies]) -> Dependencies:
        return replace(self, padding=_covering({sibling.needs for sibling in siblings}))

    def tables(self, references: Sequence[Path], classes: int) -> dict[str, Tree]:
        """Give the fixed parameters."""
        spare = Dependency((), np.zeros((1, 0), int), np.ones((1, 0), bool))
        each = [*self.each, *[spare] * (self.needs.tables - len(self.each))]
        return {"dependencies": [_table(one, self.needs, references, classes) for one in each]} if each else {}

    def look_up(self, fixed: Tree, references: Sequence[Tree], rows: int, classes: int) -> Found | None:
        if not self.needs.tables:
            return None
        unknown = Exact.unknown((rows,))
        scalars = [one if is_exact(one) and one.known.shape == (rows,) else unknown for one in references]
        inputs = jax.tree.map(lambda *arrays: jnp.stack(arrays), *scalars, unknown)
        tables = jax.tree.map(jnp.asarray, fixed["dependencies"])
        places = [_place(table, inputs) for table in tables]
        masks = [
            (_unpacked(table["allowed"][own.entry], classes), table["log_odds"][own.entry])
            for table, own in zip(tables, places, strict=True)
        ]
        first, (entry, is_listed, identity, is_named) = tables[0], places[0]
        value = made_up = None
        if self.needs.values:
            coarse, fine = first["values"][:, entry]
            value = Exact(jnp.nan_to_num(coarse), jnp.nan_to_num(fine), ~jnp.isnan(coarse))
        if self.needs.made_up:
            chosen = (identity * _MIXERS[1]) // np.uint32(2**32 // MADE_UP)
            coarse, fine = first["made_up"][:, chosen]
            made_up = Exact(coarse, fine, first["makes_up"] & is_named & ~is_listed)
        parts = jnp.where(is_named | ~first["is_function"], first["parts"], 1)
        return Found(masks, value, made_up, jnp.where(first["is_function"], identity, entry.astype(np.uint32)), parts)

    def penalties(self, fixed: Tree, found: Found, logits: Array, drawable: Array | bool = True) -> Array:
        """Give what to add to the logits [K, B]."""
        added, possible = jnp.zeros_like(logits), (logits > NEVER / 2) & drawable
        for table, (allowed, log_odds) in zip(fixed["dependencies"], found.masks, strict=True):
            is_soft = (log_odds[None] > NEVER / 2) & ~table["leaks"]
            binds = jnp.any(possible & allowed, axis=0, keepdims=True) | table["leaks"]
            penalty = jnp.where(allowed, 0.0, log_odds[None])
            if self.needs.exceptions:
                usual, odd = (
                    log_sum_exp(jnp.where(possible & side, logits + added, NEVER))[None] for side in (allowed, ~allowed)
                )
                penalty += jnp.where(is_soft & ~allowed & (odd > NEVER / 2), usual - odd, 0.0)
            added += jnp.where(binds, penalty, 0.0)
            possible &= allowed | ~binds | is_soft
        return added


NO_DEPENDENCIES = Dependencies()


def finite(log_prob: Array) -> Array:
    """Give a record that breaks a rule a score, from which training learns nothing."""
    return jnp.where(log_prob < NEVER / 2, AGAINST_RULE, log_prob)


def _table(one: Dependency, needs: Needs, references: Sequence[Path], classes: int) -> dict[str, np.ndarray]:
    """The entries are sorted by key, and padded with the one for anything else."""
    keys = np.asarray(key_of(one.cells))
    order = np.pad(np.argsort(keys), (0, needs.entries - len(keys)), constant_values=len(keys))
    allowed = np.pad(one.allowed[order], ((0, 0), (0, classes - one.allowed.shape[1])), constant_values=True)
    inputs = [*one.inputs, *[Input(())] * (needs.inputs - len(one.inputs))]
    rates = np.broadcast_to(one.exceptions, len(one.allowed))[order]
    log_odds = np.where(rates > 0, logit(rates), _LEAK if one.leaks else NEVER)
    table = {
        "slots": np.array([references.index(own.path) if own.path else -1 for own in inputs], np.int32),
        "is_class": np.array([own.is_class for own in inputs]),
        "has_breaks": np.array([own.breaks is not None for own in inputs]),
        "keys": np.append(keys, np.uint32(2**32 - 1))[order],
        "count": np.array(len(keys), np.int32),
        "allowed": np.packbits(allowed, axis=1, bitorder="little"),
        "log_odds": log_odds.astype(np.float32),
        "parts": np.array(1 if one.leaks else 2**31 if one.is_function else len(one.allowed), np.uint32),
        "makes_up": np.array(one.made_up is not None),
        **{name: np.array(getattr(one, name)) for name in ("is_function", "leaks")},
    }
    if needs.breaks:
        each = (() if own.breaks is None else own.breaks for own in inputs)
        table["breaks"] = np.stack([padded(breaks, needs.breaks, np.inf) for breaks in each])
    if needs.values:
        values = np.full(len(keys), np.nan) if one.values is None else one.values
        table["values"] = np.stack(Number.split(np.append(values, [np.nan])[order]))
    if needs.made_up:
        table["made_up"] = np.stack(Number.split(np.zeros(MADE_UP) if one.made_up is None else one.made_up))
    return table


class _Place(NamedTuple):
    entry: Array
    is_listed: Array
    identity: Array  # like the key, but it tells stand-ins apart
    is_named: Array  # false if an input is null, or rare and no stand-in


def _place(table: Tree, references: Exact) -> _Place:
    own = jax.tree.map(lambda array: array[table["slots"]], references)  # [I, B]
    between = jax.vmap(_search)(table["breaks"], own.coarse) if "breaks" in table else 0
    cells = jnp.where(table["has_breaks"][:, None], between, jnp.round(own.coarse).astype(jnp.int32))
    cells = jnp.where(table["slots"][:, None] >= 0, jnp.where(own.known, cells, NULL), 0)
    is_rare = table["is_class"][:, None] & (cells == 0)
    stand_ins = jnp.where(is_rare, stand_in_number(own), 0)
    key = key_of(cells)
    entry = jnp.minimum(_search(table["keys"], key), table["count"])
    is_listed = (table["keys"][entry] == key) & (entry < table["count"])
    is_named = jnp.all((cells != NULL) & ~(is_rare & (stand_ins == 0)), axis=0)
    return _Place(jnp.where(is_listed, entry, table["count"]), is_listed, key_of(cells + stand_ins), is_named)


def _search(edges: Array, values: Array) -> Array:
    return jnp.searchsorted(edges, values, method="compare_all" if len(edges) <= 256 else "scan")


def _unpacked(packed: Array, classes: int) -> Array:
    """Turn each row's bytes into marks [K, B]."""
    bits = (packed.T[:, None] >> np.arange(8, dtype=np.uint8)[None, :, None]) & 1
    return bits.reshape(-1, len(packed))[:classes] > 0
