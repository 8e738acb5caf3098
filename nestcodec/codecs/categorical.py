"""Classes. Axes: B rows, K classes after padding."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import Context
from nestcodec.codecs.dependency import (
    ENTRIES_WORTH_A_COMPILATION,
    NEVER,
    NO_DEPENDENCIES,
    Dependencies,
    Found,
    finite,
)
from nestcodec.codecs.leaf import LeafCodec
from nestcodec.codecs.moments import Moments
from nestcodec.codecs.padding import CLASSES_WORTH_A_COMPILATION, NO_PADDING, Sizes, padded
from nestcodec.codecs.protocol import FIXED, Family, Loss, Params, Socket
from nestcodec.codecs.repeats import NEVER_DRAWN, USED, without_repeats
from nestcodec.codecs.values import Code
from nestcodec.common.names import Path
from nestcodec.nn.layers import Head, Outputs, Pure, Table, log_sum_exp
from nestcodec.nn.noise import Noise, pick
from nestcodec.nn.types import Array, Tree

RARE = 0  # the class of values that are rare or were never seen
_UNFITTED = np.array([0, 0.5, 0.3, 0.2])


class Classes(NamedTuple):
    log_probs: Array  # [B, K]
    roughness: Array
    found: Found | None = None  # without its masks
    ticket: Array | None = None  # as in `Used`


@dataclass(frozen=True, eq=False, repr=False)
class CategoricalCodec(LeafCodec):
    """P(x = k | c) = softmax(W c + b)_k, over class 0 for rare values and one class for each frequent value.

    In a list, a further learned term favours the previous item's class.

    Args:
        ordered: whether counterfactuals keep a record's quantile rather than its Gumbel noise. By default, as the
            data's type says.
        rules: whether `fit` may tie the field to a parent.
        shares: each class's part of the data, where b starts. `fit` supplies this and the rest.
        draws_rare: whether sampling draws class 0, or shares its probability out among the others.
        stand_ins: how many made-up values the host has for class 0. A draw of that class chooses one of them.
        is_looked_up: whether a dependency names its classes. Then no stand-in is number 0, as a real rare value is,
            and no spelled text is a frequent one.
        dependencies: the tables by which other fields limit the classes.
        padding: the least `Sizes` of its tables.
        provisional: whether `fit` may find the field to be a key or text instead.
        vector_size: the size of a class's embedding. By default it grows with the logarithm of the padded classes.
        least_share: where a class starts if training has none of it.
        unique: its path from the item, if no class comes twice in its list.
    """

    ordered: bool | None = None
    rules: bool = True
    shares: np.ndarray | None = None
    draws_rare: bool = False
    dependencies: Dependencies = NO_DEPENDENCIES
    padding: Sizes = NO_PADDING
    provisional: bool = False
    note: str = ""
    vector_size: int | None = None
    least_share: float = 1e-7
    stand_ins: int = 0
    unique: Path | None = None
    is_looked_up: bool = False
    is_number = False

    @property
    def _shares(self) -> np.ndarray:
        return _UNFITTED if self.shares is None else self.shares

    def count_classes(self) -> int:
        """Count the classes, without padding."""
        return len(self._shares)

    @property
    def class_shares(self) -> np.ndarray:
        return padded(self._shares, self._classes, 0.0)

    @property
    def rare_share(self) -> float:
        return float(self._shares[RARE])

    @property
    def sizes(self) -> Sizes:
        return Sizes(8 * -(-len(self._shares) // 8)).covering(self.padding)

    @property
    def _classes(self) -> int:
        return self.sizes.classes

    @property
    def embedding_size(self) -> int:
        return self.vector_size or int(np.clip(2 * np.log2(self._classes) - 2, 4, 24))

    @property
    def signature(self) -> Hashable:
        return "categorical", self.sizes, self.dependencies.needs, self.embedding_size, bool(self.ordered), self.unique

    @property
    def family(self) -> Family:
        sizes = (self._classes, CLASSES_WORTH_A_COMPILATION), (self.dependencies.size, ENTRIES_WORTH_A_COMPILATION)
        return Family(("categorical", self.vector_size), sizes)

    def padded(self, siblings: Sequence[CategoricalCodec]) -> CategoricalCodec:
        codec = replace(self, padding=self.sizes.covering(*(sibling.sizes for sibling in siblings)))
        dependencies = self.dependencies.padded(sibling.dependencies for sibling in siblings)
        return replace(codec, vector_size=codec.embedding_size, dependencies=dependencies)

    def scratch_size(self, with_items: bool) -> float:
        return super().scratch_size(with_items) + 2 * self._classes

    @property
    def references(self) -> tuple[Path, ...]:
        own = self.dependencies.references
        return own if self.unique is None else (*own, (USED, *self.unique))

    def describe(self, child: str | None = None) -> str:
        return f"Categorical({self.note})" if self.note else "Categorical"

    def blank(self, rows: int, capacity: float = 1) -> Code:
        return Code(jnp.zeros(rows, jnp.int32))

    @property
    def _table(self) -> Pure:
        return Pure(Table, self._classes, self.embedding_size, 0.6)

    def _head(self, inputs: int) -> Pure:
        trend = padded(np.linspace(-1, 1, len(self._shares)), self._classes, 0)
        return Pure(Head, inputs, Outputs(self._classes, trend), Outputs(1))

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        count = len(self._shares)
        log_shares = padded(np.log(np.maximum(self._shares, self.least_share)), self._classes, NEVER)
        fixed = {"log_shares": log_shares, "draws_rare": np.array(self.draws_rare or count == 1)}
        first = int(self.is_looked_up and self.stand_ins > 1)
        fixed["stand_ins"] = np.array([first, max(self.stand_ins - first, 1)], np.uint32)
        return {
            "table": self._table.init(rng),
            "head": self._head(socket.condition_size).init(rng),
            FIXED: fixed | self.dependencies.tables(self.references, self._classes),
        }

    def encode(self, params: Params, x: Code) -> tuple[Array, Tree]:
        return self._table(params["table"], x.category), None

    def predict(self, params: Params, context: Context, h: Tree) -> Classes:
        terms, repeat = self._head(context.vector.shape[1])(params["head"], context.vector)
        logits, previous = terms.total + params[FIXED]["log_shares"][:, None], context.previous
        if previous is not None:
            classes = jnp.arange(self._classes, dtype=jnp.float32)[:, None]
            repeats = (classes == previous.coarse[None]) & previous.known[None]
            logits += jnp.where(repeats, 2 * repeat.total, 0.0)  # doubled, as it has far to go
        if found := self.dependencies.look_up(params[FIXED], context.references, logits.shape[1], self._classes):
            logits += self.dependencies.penalties(params[FIXED], found, logits, self._is_drawn(params))
        if used := None if self.unique is None else context.references[len(self.references) - 1]:
            logits = without_repeats(logits, used)
        log_probs = logits - log_sum_exp(logits)[None]
        roughness = jnp.sum(jax.lax.stop_gradient(jnp.exp(log_probs)) * terms.flexible**2, axis=0)
        return Classes(log_probs.T, roughness, found and found._replace(masks=[]), used and used.ticket)

    def _is(self, x: Code) -> Array:
        return jnp.arange(self._classes)[:, None] == x.category[None]

    def loss(self, params: Params, x: Code, d: Classes) -> Loss:
        log_prob = jnp.sum(jnp.where(self._is(x), d.log_probs.T, 0.0), axis=0)
        return Loss(-(log_prob if d.found is None else finite(log_prob)), (d.roughness,))

    def cdf(self, params: Params, x: Code, d: Classes) -> tuple[Array, Array]:
        probabilities = jnp.exp(d.log_probs.T)
        below = jnp.where(jnp.arange(self._classes)[:, None] < x.category[None], probabilities, 0.0).sum(axis=0)
        return below, below + jnp.where(self._is(x), probabilities, 0.0).sum(axis=0)

    def moments(self, params: Params, x: Code, d: Classes) -> Moments:
        zeros = jnp.zeros(len(x.number))
        return Moments(self._is(x).T, jnp.exp(d.log_probs), zeros, zeros, zeros)

    def tilted(self, params: Params, logits: Array, location: Array) -> Params:
        return params | {"head": Head.moved(params["head"], 0, logits)}

    def _is_drawn(self, params: Params) -> Array:
        return (jnp.arange(self._classes) != RARE)[:, None] | params[FIXED]["draws_rare"]

    def _drawable(self, params: Params, d: Classes, rare_too: Array | bool) -> Array:
        """Give the probabilities [K, B] that sampling uses, up to a factor."""
        allowed = self._is_drawn(params) | rare_too
        allowed &= self.unique is None or d.log_probs.T > NEVER_DRAWN
        return jnp.where(allowed, jnp.exp(d.log_probs.T), 0.0)

    def _stand_in(self, params: Params, noise: Noise, d: Classes) -> Array:
        (first, count), bits = params[FIXED]["stand_ins"], noise.fold(-2).bits() if d.ticket is None else d.ticket
        if d.found is not None:
            parts = jnp.minimum(d.found.parts, count)
            bits = d.found.identity % parts + parts * (bits % (count // parts))
        return -(first + bits % count).astype(jnp.int32)

    def draw(self, params: Params, noise: Noise, d: Classes) -> Code:
        weights = self._drawable(params, d, False)
        number = pick(weights, noise.uniform())
        if d.found is not None and (made_up := d.found.made_up) is not None:
            own = Code(made_up.coarse.astype(jnp.int32))
            number = jnp.where(made_up.known & jnp.any(self._is(own) & (weights > 0), axis=0), own.number, number)
        return Code(jnp.where(number == RARE, self._stand_in(params, noise, d), number))

    def carry(self, params: Params, noise: Noise, x: Code, factual: Classes, d: Classes) -> Code:
        was_rare = (x.category == RARE)[None]
        then, now = self._drawable(params, factual, was_rare), self._drawable(params, d, was_rare)
        then /= then.sum(axis=0, keepdims=True)
        if self.ordered:
            below = jnp.arange(self._classes)[:, None] < x.category[None]
            quantile = jnp.sum(then * jnp.where(self._is(x), noise.uniform()[None], below.astype(then.dtype)), axis=0)
            number = pick(now, quantile)
        else:
            # Gumbel-max as a race: class k arrives at clock_k / p_k, and the factual class is known to have won.
            winning_time, extra = -jnp.log(noise.uniform()), -jnp.log(noise.uniforms(self._classes))
            clocks = winning_time[None] * then + jnp.where(self._is(x), 0.0, extra)
            number = jnp.argmin(jnp.where(now > 0, clocks / now, jnp.inf), axis=0)
        rare = jnp.where(was_rare[0], x.number, self._stand_in(params, noise, d))
        return Code(jnp.where(number == RARE, rare, number))

    # Classes take no shift and no range, but a plan that has those for other fields compiles them for all.

    def shift(self, x: Code, delta: Code) -> Code:
        return x

    def draw_between(self, params: Params, noise: Noise, d: Classes, low: Code, high: Code) -> tuple[Code, Array]:
        return low, jnp.zeros(len(low.number))
