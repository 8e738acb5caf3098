"""What the laws are tried on. Axes: B rows, S sites."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs import Codec, Context, Exact
from nestcodec.codecs.plan import Action, Draw, Factual, Plan
from nestcodec.codecs.protocol import Params, Socket, total_loss
from nestcodec.nn.compiling import Effort, jit
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree
from nestcodec.runtime.compiled import is_fixed
from nestcodec.testing.outlines import outline
from nestcodec.testing.sites import Command, Site

ERRORS_ALLOWED = 5
CLOSE: dict[str, Any] = {"rtol": 2e-3, "atol": 2e-3}
COMMON = 40  # a value that is drawn this often has a probability, rather than a density
_CONDITION_SIZE = 6
_CAPACITY = 4
_MOST_TARGETS = 16
_ACTIONS = frozenset({Action.SET, Action.SHIFT, Action.GIVEN, Action.BETWEEN})
_OVERFLOW = "its lists are far longer than its `blank` has space for"


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


def require_same_rows(first: Array, second: Array, fault: str) -> None:
    """Compare [B, K], or as many rows as `first` has. Rounding may flip a draw in a very few."""
    same = np.isclose(first, second[: len(first)], equal_nan=True, **CLOSE).all(axis=1)
    require(same.mean() > 0.998, fault)


class Outcome(NamedTuple):
    """A draw under instructions. Only its first `rows` rows were drawn, and the arrays hold those alone."""

    value: Tree
    sites: list[Site]
    rows: int
    log_weight: np.ndarray
    embedding: np.ndarray

    @property
    def numbers(self) -> np.ndarray:
        """[rows, S]."""
        return np.stack([site.numbers[: self.rows] for site in self.sites], axis=1)


class Specimen:
    """A codec with random parameters, one conditioning vector for all rows, and a sample."""

    def __init__(self, codec: Codec, seed: int, rows: int, siblings: Sequence[Codec] = ()) -> None:
        self.codec, self.seed, self.rows, self.siblings = codec, seed, rows, siblings
        self.rng = np.random.default_rng(seed)
        self.params = self.jittered(codec.init(self.rng, Socket(_CONDITION_SIZE)), 0.3)
        self.c = np.tile(self.rng.standard_normal(_CONDITION_SIZE, np.float32), (rows, 1))
        self.noise = Noise.for_records(seed, np.arange(rows))
        self.other_noise = Noise.for_records(seed, rows + np.arange(rows))
        self.everyone = np.ones(rows, bool)
        self.outline = outline(codec)
        self.sample, self.score = jit(self.eager_sample, Effort.NONE), jit(self.eager_score, Effort.NONE)

    def jittered(self, params: Params, size: float) -> Params:
        def jitter(path: tuple[Any, ...], leaf: Array) -> Array:
            step = size / max(np.shape(leaf)[-1:], default=1) ** 0.5 if np.size(leaf) else 0.0
            if is_fixed(path):
                return leaf
            return np.asarray(leaf + step * self.rng.standard_normal(np.shape(leaf)), np.float32)

        return jax.tree.map_with_path(jitter, params)

    def context(self, c: Array) -> Context:
        """No other field is there, so whatever the codec refers to is unknown."""
        return Context(c, tuple(Exact.unknown((len(c),)) for _ in self.codec.references))

    def distribution(self, params: Params, c: Array, x: Tree) -> tuple[Tree, Array]:
        """Give the distribution of x, and its embeddings."""
        embedding, h = self.codec.embed(params, x, None)
        return self.codec.predict(params, self.context(c), h), embedding

    def eager_sample(self, params: Params, noise: Noise, c: Array, active: Array, instructions: Tree = None) -> Draw:
        actions = frozenset() if instructions is None else _ACTIONS
        plan = Plan(active, instructions, actions=actions, capacity=_CAPACITY)
        return self.codec.sample(params, noise, self.context(c), plan)

    def eager_score(self, params: Params, c: Array, x: Tree) -> tuple[Array, Array]:
        """Give the losses and the embeddings."""
        d, embedding = self.distribution(params, c, x)
        return total_loss(self.codec.loss(params, x, d)), embedding

    def eager_carry(self, params: Params, x: Tree, then: Array, now: Array, disturbed: Array) -> Draw:
        """Draw under the condition `now` with the noise that made x under `then`."""
        d, _ = self.distribution(params, then, x)
        factual = Factual(x, d, self.everyone, jnp.arange(self.rows))
        plan = Plan(self.everyone, factual=factual, disturbed=disturbed, capacity=_CAPACITY)
        return self.codec.sample(params, self.other_noise, self.context(now), plan)

    @cached_property
    def draw(self) -> Draw:
        draw = jax.device_get(self.sample(self.params, self.noise, self.c, self.everyone))
        require(not draw.report.overflowed.any(), _OVERFLOW)
        return draw

    def losses(self, x: Tree, params: Params = None, c: Array | None = None) -> np.ndarray:
        return np.asarray(self.score(params or self.params, self.c if c is None else c, x)[0], np.float64)

    def sites(self, x: Tree) -> list[Site]:
        return [] if self.outline is None else self.outline.sites(Site.whole(x))

    def instructions(self, x: Tree, actions: np.ndarray, commands: Sequence[Command] = ()) -> Tree:
        return None if self.outline is None else self.outline.instructions(x, actions, commands)

    def obey(
        self, *commands: Command, whole: Array | Action = Action.FREE, x: Tree = None, noise: Noise | None = None
    ) -> Outcome:
        """Sample under the commands. At all other sites, x or else the sample gets the action `whole`."""
        # Instructions can make lists longer, and then fewer rows fit.
        for rows in (self.rows, self.rows // 2, self.rows // 4, self.rows // 8):
            active = np.arange(self.rows) < rows
            actions = np.where(active, whole, Action.FREE)
            instructions = self.instructions(self.draw.value if x is None else x, actions, commands)
            draw = jax.device_get(self.sample(self.params, noise or self.noise, self.c, active, instructions))
            if not draw.report.overflowed.any():
                sites = self.sites(draw.value)
                return Outcome(draw.value, sites, rows, draw.report.log_weight[:rows], draw.embedding[:rows])
        raise AssertionError(_OVERFLOW)

    @cached_property
    def free(self) -> Outcome:
        """The sample again, under instructions that leave everything free."""
        return self.obey()

    @cached_property
    def targets(self) -> list[tuple[int, Site]]:
        """Some sites to give instructions to, with their numbers: those that enough rows have."""
        sites = self.free.sites if self.outline else []
        numbers = [number for number, site in enumerate(sites) if site.reached.sum() >= min(2 * COMMON, self.rows)]
        return [(number, sites[number]) for number in sorted(self.rng.permutation(numbers)[:_MOST_TARGETS])]
