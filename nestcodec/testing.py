"""The laws of a codec, for checking your own.

Each law is a function of a `Specimen` that raises `AssertionError`. The statistical ones allow five standard errors.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import count
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.arrays import spans
from nestcodec.batches import gather, record_sizes
from nestcodec.codecs import Codec, LeafCodec
from nestcodec.codecs.noise import Noise
from nestcodec.codecs.plan import Draw, Factual, Plan
from nestcodec.codecs.protocol import Params, Socket, total_loss
from nestcodec.codecs.values import Array, Number, Tree, count_rows, is_ragged, map_rows
from nestcodec.compiling import jit
from nestcodec.network import is_fixed

_CONDITION_SIZE = 6
_ERRORS_ALLOWED = 5
_CLOSE: dict[str, Any] = {"rtol": 2e-3, "atol": 2e-3}


class Specimen:
    """A codec with random parameters, one conditioning vector for all rows, and a sample."""

    def __init__(self, codec: Codec, seed: int, rows: int) -> None:
        self.codec, self.rows, self.rng = codec, rows, np.random.default_rng(seed)
        self.params = self.jittered(codec.init(self.rng, Socket(_CONDITION_SIZE)), 0.3)
        self.c = np.tile(self.rng.standard_normal(_CONDITION_SIZE, np.float32), (rows, 1))
        self.noise = Noise.for_records(seed, np.arange(rows))
        self.sample, self.score = jit(self.eager_sample), jit(self.eager_score)

    def jittered(self, params: Params, size: float) -> Params:
        def jitter(path: tuple[Any, ...], leaf: Array) -> Array:
            step = size / max(np.shape(leaf)[-1:], default=1) ** 0.5 if np.size(leaf) else 0.0
            if is_fixed(path):
                return leaf
            return np.asarray(leaf + step * self.rng.standard_normal(np.shape(leaf)), np.float32)

        return jax.tree.map_with_path(jitter, params)

    def eager_sample(self, params: Params, noise: Noise, c: Array, active: Array) -> Draw:
        return self.codec.sample(params, noise, c, Plan(active, room=4))

    def eager_score(self, params: Params, c: Array, x: Tree) -> tuple[Array, Array]:
        """Give the losses and the embeddings."""
        embedding, h = self.codec.encode(params, x)
        return total_loss(self.codec.loss(params, x, self.codec.decode(params, c, h))), embedding

    @cached_property
    def draw(self) -> Draw:
        draw = jax.device_get(self.sample(self.params, self.noise, self.c, np.ones(self.rows, bool)))
        _require(not draw.report.overflowed.any(), "its lists are far longer than its `blank` has room for")
        return draw

    def losses(self, x: Tree, params: Params = None) -> np.ndarray:
        return np.asarray(self.score(params or self.params, self.c, x)[0], np.float64)

    def require_follows(self, x: Tree, params: Params, what: str) -> None:
        """If x follows P, then Q(x) / P(x) has mean one for every other distribution Q."""
        own = self.losses(x, params)
        _require(np.isfinite(own).all(), f"{what} have no finite loss")
        for _ in range(12):
            ratios = np.exp(own - self.losses(x, self.jittered(params, 0.02)))
            error = _ERRORS_ALLOWED * ratios.std() / len(ratios) ** 0.5 + 1e-4
            _require(abs(ratios.mean() - 1) <= error, f"{what} do not follow the distribution that `loss` scores")


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


def sampler_follows_loss(specimen: Specimen) -> None:
    specimen.require_follows(specimen.draw.value, specimen.params, "its samples")


def probabilities_sum_to_one(specimen: Specimen) -> None:
    """Values that repeat must be as frequent as their probabilities say; a lone number's density must integrate."""
    x, losses = specimen.draw.value, specimen.losses(specimen.draw.value)
    embeddings = np.asarray(specimen.draw.embedding, np.float64)
    fingerprints = np.round(np.column_stack([losses, embeddings]), 3)
    _, first, counts = np.unique(fingerprints, axis=0, return_index=True, return_counts=True)
    numbers = x.joined() if isinstance(x, Number) else x if isinstance(x, np.ndarray) and x.ndim == 1 else None
    if numbers is not None:
        _, first, counts = np.unique(numbers, return_index=True, return_counts=True)
    common = counts >= 40
    if numbers is not None or np.all(np.isin(losses, losses[first[counts > 1]]).mean() > 0.5):
        expected = specimen.rows * np.exp(-losses[first[common]])
        fault = "values are not as frequent as their probabilities"
        _require(np.all(np.abs(counts[common] - expected) <= _ERRORS_ALLOWED * np.sqrt(expected)), fault)
    if numbers is not None and np.any(numbers != np.round(numbers)) and (lone := counts == 1).mean() > 0.9:
        points, densities = numbers[first[lone]].astype(np.float64), np.exp(-losses[first[lone]])
        area = np.sum(np.diff(points) * np.minimum(densities[1:], densities[:-1]))
        _require(abs(area + counts[~lone].sum() / specimen.rows - 1) < 0.03, f"its density integrates to {area:.3f}")


def sampler_embeds_like_encoder(specimen: Specimen) -> None:
    embeddings = specimen.score(specimen.params, specimen.c, specimen.draw.value)[1]
    chex.assert_shape(embeddings, (specimen.rows, specimen.codec.embedding_size))
    chex.assert_trees_all_close(specimen.draw.embedding, embeddings, **_CLOSE)


def _packed(x: Tree, rows: np.ndarray) -> Tree:
    """Copy rows, with their lists' items and nothing else, in order."""

    def items(node: Tree) -> Tree:
        if not is_ragged(node):
            return node
        inner = _packed(node.items, spans(node.starts, node.lengths))
        return node._replace(starts=np.cumsum(node.lengths, dtype=np.int32) - node.lengths, items=inner)

    return jax.tree.map(items, map_rows(lambda array: array[rows], x), is_leaf=is_ragged)


def _few(specimen: Specimen) -> tuple[np.ndarray, Tree]:
    """Give a few rows of the sample, shuffled and padded anew."""
    rows = specimen.rng.permutation(specimen.rows)[:13]
    x = _packed(specimen.draw.value, rows)
    capacities = 16 * (record_sizes(x).sum(axis=0) // 16 + 1)
    return rows, gather(x, np.arange(len(rows)), iter(capacities))


def padding_and_neighbours_change_nothing(specimen: Specimen) -> None:
    order, active = specimen.rng.permutation(specimen.rows), np.arange(specimen.rows) % 3 > 0
    noise = jax.tree.map(lambda keys: keys[order], specimen.noise)
    again = specimen.sample(specimen.params, noise, specimen.c, active)
    same = np.isclose(np.asarray(again.embedding), specimen.draw.embedding[order], **_CLOSE).all(axis=1)
    _require(same[active].mean() > 0.998, "a row's sample depends on the other rows")
    rows, x = _few(specimen)
    losses = specimen.score(specimen.params, specimen.c[: count_rows(x)], x)[0]
    chex.assert_trees_all_close(np.asarray(losses)[: len(rows)], specimen.losses(specimen.draw.value)[rows], **_CLOSE)


def stacking_changes_nothing(specimen: Specimen) -> None:
    if specimen.codec.signature is not None:
        hash(specimen.codec.signature)
        members = [specimen.params, specimen.jittered(specimen.params, 0.1)]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *members)
        together = jit(jax.vmap(specimen.eager_score, (0, None, None), axis_size=2))(
            stacked, specimen.c, specimen.draw.value
        )[0]
        apart = np.stack([specimen.losses(specimen.draw.value, member) for member in members])
        chex.assert_trees_all_close(np.asarray(together), apart, **_CLOSE)


def compiled_equals_eager(specimen: Specimen) -> None:
    rows, x = _few(specimen)
    params, c = jax.tree.map(jnp.asarray, (specimen.params, specimen.c[: count_rows(x)]))
    losses = specimen.eager_score(params, c, jax.tree.map(jnp.asarray, x))[0]
    chex.assert_trees_all_close(np.asarray(losses)[: len(rows)], specimen.losses(specimen.draw.value)[rows], **_CLOSE)
    if isinstance(specimen.codec, LeafCodec):
        noise = jax.tree.map(lambda keys: jnp.asarray(keys[: len(c)]), specimen.noise)
        draw = specimen.eager_sample(params, noise, c, jnp.ones(len(c), bool))
        chex.assert_trees_all_close(draw.embedding, specimen.draw.embedding[: len(c)], **_CLOSE)


def counterfactuals_follow_the_new_distribution(specimen: Specimen) -> None:
    """Keeping the noise of samples under one c gives samples under another, and changes nothing if c is kept."""
    codec, params, x, everyone = specimen.codec, specimen.params, specimen.draw.value, np.ones(specimen.rows, bool)
    noise = Noise.for_records(1, np.fromiter(count(specimen.rows), int, specimen.rows))

    @jit
    def carry(then: Array, now: Array, disturbed: Array) -> Draw:
        factual = Factual(x, codec.decode(params, then, codec.encode(params, x)[1]), everyone, jnp.arange(len(now)))
        return codec.sample(params, noise, now, Plan(everyone, factual=factual, disturbed=disturbed, room=4))

    params, x = jax.tree.map(jnp.asarray, (params, x))
    _require(not carry(specimen.c, specimen.c, ~everyone).report.changed.any(), "an undisturbed value changed")
    then, specimen.c = specimen.c, specimen.c + np.float32(0.7)
    try:
        specimen.require_follows(carry(then, specimen.c, everyone).value, specimen.params, "its counterfactuals")
    finally:
        specimen.c = then


LAWS = (
    sampler_follows_loss,
    probabilities_sum_to_one,
    sampler_embeds_like_encoder,
    padding_and_neighbours_change_nothing,
    stacking_changes_nothing,
    compiled_equals_eager,
    counterfactuals_follow_the_new_distribution,
)


def check_codec(
    codec: Codec, seed: int = 0, rows: int = 4096, laws: Iterable[Callable[[Specimen], None]] = LAWS
) -> None:
    """Raise `AssertionError`, naming the law, if the codec breaks one. It needs no data and no training."""
    specimen = Specimen(codec, seed, rows)
    for law in laws:
        try:
            law(specimen)
        except AssertionError as error:
            raise AssertionError(f"{type(codec).__name__} breaks the law {law.__name__}: {error}") from None
