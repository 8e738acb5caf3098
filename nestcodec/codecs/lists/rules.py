"""The rules of a list: what it holds at most once, and what ends it. Axes: N items, W words of 32 classes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.bernoulli import Bernoulli
from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.context import Exact, exact_at
from nestcodec.codecs.dependency import AGAINST_RULE
from nestcodec.codecs.repeats import Used, log_odds, packed, ticket
from nestcodec.common.names import Path
from nestcodec.nn.noise import Noise
from nestcodec.nn.recurrence import greatest, shifted
from nestcodec.nn.types import Array, Tree


class Seen(NamedTuple):
    """What some items hold of a field that is `Unique`."""

    bits: Array  # [N, W]: the frequent classes
    rare: Array  # how many are rare

    def joined(self, other: Seen) -> Seen:
        return Seen(self.bits | other.bits, self.rare + other.rare)


class Unique(NamedTuple):
    """A field that has no class twice. The rare class stands for many values, each of which may come once.

    Attributes:
        path: from the item.
        rare_values: how often the rare class may come, or None if there is no limit.
        exceptions: the share of later items that repeat a class all the same.
        ends: whether the list stops once it has had every value.
    """

    path: Path
    classes: int
    rare_values: int | None
    exceptions: float
    ends: bool

    def seen_in(self, value: Exact) -> Seen:
        classes = value.coarse.astype(jnp.int32)
        bits = packed(classes, value.known & (classes != RARE), -(-self.classes // 32))
        return Seen(bits, (value.known & (classes == RARE)).astype(jnp.int32))

    def used(self, seen: Seen, noise: Noise | None) -> Used:
        """`noise` is the whole list's."""
        is_spent = seen.rare >= (self.rare_values or np.iinfo(np.int32).max)
        bits = seen.bits | packed(jnp.full_like(seen.rare, RARE), is_spent, seen.bits.shape[1])
        return Used(bits, jnp.full(len(bits), log_odds(self.exceptions)), noise and ticket(noise.bits(), seen.rare))

    def is_used_up(self, seen: Seen) -> Array:
        frequent = jax.lax.population_count(seen.bits).sum(axis=1)
        return (frequent == self.classes - 1) & (seen.rare >= (self.rare_values or 0))


class Ending(NamedTuple):
    """Values of a field after which there is no other item.

    Attributes:
        path: from the item.
        condition: the same as an expression that is true of those items. None if they are only the greatest values
            that training saw, past which a list can be made to go on.
        breaks, ends: increasing numbers or classes, and whether a value before, between or after them ends the list.
        exceptions: the share of those items that have another after them all the same.
    """

    path: Path
    condition: str | None
    breaks: np.ndarray
    ends: np.ndarray
    null_ends: bool
    exceptions: float

    def is_met(self, value: Exact) -> Array:
        place = jnp.sum(value.coarse[:, None] > self.breaks.astype(np.float32)[None], axis=1)
        return jnp.where(value.known, jnp.asarray(self.ends)[place], self.null_ends)


class Stop(NamedTuple):
    """The rows in which a rule answers "is there another?", and the log-odds of a yes there."""

    applies: Array
    log_odds: Array
    is_final: Array  # whether it does so even in a list that is made to go on

    def imposed_on(self, d: Bernoulli) -> Bernoulli:
        return Bernoulli(jnp.where(self.applies, self.log_odds, d.logit), jnp.where(self.applies, 0.0, d.flexible))


class ListRules(NamedTuple):
    """With none, they cost nothing. `longest` is a length that no list passes."""

    unique: tuple[Unique, ...] = ()
    endings: tuple[Ending, ...] = ()
    longest: int | None = None

    def seen_in(self, items: Tree) -> tuple[Seen, ...]:
        """Give what each item holds by itself, from the items' exact values."""
        return tuple(rule.seen_in(exact_at(items, rule.path)) for rule in self.unique)

    def seen_so_far(self, items: Tree, position: Array) -> tuple[Seen, ...]:
        """Join each of the flat items with those before it in its list, doubling the reach each round."""
        if not self.unique:
            return ()

        def double(carry: tuple[Array, tuple[Seen, ...]]) -> tuple[Array, tuple[Seen, ...]]:
            reach, seen = carry
            inside = position >= reach
            earlier = (
                Seen(shifted(bits, reach) * inside[:, None], shifted(rare, reach) * inside) for bits, rare in seen
            )
            return 2 * reach, tuple(map(Seen.joined, seen, earlier, strict=True))

        last = greatest(position)
        return jax.lax.while_loop(lambda carry: carry[0] <= last, double, (jnp.int32(1), self.seen_in(items)))[1]

    def stop(self, items: Tree, seen: tuple[Seen, ...], length: Array) -> Stop | None:
        """Say what follows each item. `seen` and `length` include it."""
        found = [
            (rule.is_met(exact_at(items, rule.path)), log_odds(rule.exceptions), bool(rule.condition))
            for rule in self.endings
        ]
        found += [
            (rule.is_used_up(own), AGAINST_RULE, True) for rule, own in zip(self.unique, seen, strict=True) if rule.ends
        ]
        found += [] if self.longest is None else [(length >= self.longest, AGAINST_RULE, True)]
        if not found:
            return None
        least = jnp.stack([jnp.where(applies, odds, jnp.inf) for applies, odds, _ in found]).min(axis=0)
        is_final = jnp.stack([applies & is_final for applies, _, is_final in found]).any(axis=0)
        return Stop(jnp.isfinite(least), jnp.where(jnp.isfinite(least), least, 0.0), is_final)


NO_RULES = ListRules()
