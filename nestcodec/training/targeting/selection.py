"""Trains a mechanism with many inputs again: by itself, on all the records, and under a prior that selects inputs.

The first training stops when the whole record stops improving, and its priors act on single weights. Here an input
costs about the same however it is used, so those that matter are free to interact, and the rest drop out.
Axes: N rows, I inputs, H hidden units.
"""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import DictKey

from nestcodec.codecs.numerical.heads import SHAPE_TERMS
from nestcodec.codecs.protocol import Params, Socket, is_loss, total_loss
from nestcodec.nn.compiling import Effort, in_32_bits, jit
from nestcodec.nn.roles import has_laplace_prior
from nestcodec.nn.types import Array, Tree
from nestcodec.runtime.batches import pad_rows
from nestcodec.runtime.compiled import is_fixed
from nestcodec.training.schedule import Schedule
from nestcodec.training.targeting.mechanisms import Mechanism, leaf_of
from nestcodec.training.targeting.node import Examples, Kind, overwrite, score
from nestcodec.training.targeting.spare import carriers, idle, regressed

_MANY_INPUTS = 12  # with fewer, as of a treatment and three numbers, there is little to select
_MOST_ROWS = 2**15  # with more, the first training has had the steps and the evidence that it needs
_RANKED_ROWS = 512
_STEPS, _BATCH, _PEAK_RATE = 800, 256, 0.03
_ADAM = optax.scale_by_adam(b2=0.99)
_LEAST_CLASS = 0.02  # the share below which a class hardly adds to overfitting
_SIGNIFICANT = 4.0  # standard errors
_OUTLYING = 20.0  # nats above a batch's mean, past which a row's loss counts only by its logarithm

# The prior, in nats over the data. An input whose weights have the norm w costs
# _INPUT_COST log(I) log(1 + w / _UNUSED): the more inputs there are, the better the best of the useless ones looks.
_INPUT_COST, _UNUSED = 4.0, 0.1
_FIRST_RIDGE, _LATER_RIDGE = 0.5, 1.6
_LINE_RIDGE = np.array([50.0, 10.0], np.float32)  # hold a head's slopes on the linear channel, and its biases
_SHAPE_COST = 30.0  # of a spread or shape that varies: they overfit sooner than a mean does
_CLASS_COST = 10.0  # the same of the odds of each class after the second


class _Weights(NamedTuple):
    first: Array  # [H, I], on standardised inputs
    layers: Params
    leaf: Params  # None where it is not trained


class _Task(NamedTuple):
    examples: Examples  # padded
    rows: Array  # without the padding
    is_covariate: Array  # [I]; a named cause has no prior, so that it may interact with anything
    class_cost: Array
    params: Params  # of the leaf, for what is not trained


def _trained_part(leaf: Params) -> Params:
    """A leaf's table is its embedding, which its effects have learned to read."""
    return jax.tree.map_with_path(lambda path, w: None if is_fixed(path) or DictKey("table") in path else w, leaf)


def _prior(weights: _Weights, start: _Weights, losses: Tree, task: _Task) -> Array:
    norms = jnp.sqrt(jnp.sum(weights.first**2, axis=0) + 1e-8)
    costs = _INPUT_COST * math.log(len(norms)) * jnp.log1p(norms / _UNUSED)
    nats = (costs + _FIRST_RIDGE * norms**2) @ task.is_covariate
    for (path, now), then in zip(jax.tree.leaves_with_path(weights[1:]), jax.tree.leaves(start[1:]), strict=True):
        if has_laplace_prior(name := path[-1].key):
            nats += _LATER_RIDGE * jnp.sum(now**2)
        elif name.startswith("line"):
            nats += jnp.sum((now - then) ** 2, axis=0) @ _LINE_RIDGE
    roughness = jax.tree.leaves(losses, is_leaf=is_loss)[-1].roughness  # of the value, whose classes' term is last
    sizes = [jnp.log1p(task.rows * term.mean()) for term in roughness]
    return nats + _SHAPE_COST * sum(sizes[SHAPE_TERMS]) + task.class_cost * sizes[-1]


def _train(kind: Kind, start: _Weights, task: _Task, batches: Array) -> _Weights:
    def objective(weights: _Weights, rows: Array) -> Array:
        inputs, context, x = task.examples.at(rows)
        params = jax.tree.map(lambda kept, own: kept if own is None else own, task.params, weights.leaf)
        losses = kind.codec.loss(params, x, kind.predict(weights.layers, params, inputs @ weights.first.T, context))
        nats = total_loss(losses)
        excess = jnp.maximum(nats - jax.lax.stop_gradient(nats.mean()) - _OUTLYING, 0)
        return jnp.mean(nats - excess + jnp.log1p(excess)) + _prior(weights, start, losses, task) / task.rows

    def step(carried: tuple[_Weights, Any], inputs: tuple[Array, Array]) -> tuple[tuple[_Weights, Any], None]:
        (weights, state), (rows, rate) = carried, inputs
        direction, state = _ADAM.update(jax.grad(objective)(weights, rows), state)
        return (optax.tree.add_scale(weights, -rate, direction), state), None

    schedule = Schedule.of_steps(_STEPS)
    rates = np.array([schedule.rate(_PEAK_RATE, number + 1, 0) for number in range(_STEPS)], np.float32)
    return jax.lax.scan(step, (start, _ADAM.init(start)), (batches, rates))[0][0]


@lru_cache(maxsize=8)
def _compiled(kind: Kind) -> Any:
    return jit(partial(_train, kind), Effort.SOME)


def _distinct_columns(inputs: np.ndarray) -> np.ndarray:
    """Leave out what is constant, or an earlier column on another scale."""
    varying = np.flatnonzero(np.ptp(inputs, axis=0) > 1e-6)
    if len(varying) < 2:
        return varying
    return varying[~np.tril(np.abs(np.corrcoef(inputs[:, varying].T)) > 0.9999, -1).any(axis=1)]


def has_many_inputs(examples: Examples) -> bool:
    """Say whether they are so many, for the rows, that the first training may have missed what they do."""
    some = examples.inputs[:_RANKED_ROWS]  # by rank, since a class of few values has more columns than it can fill
    rank = np.linalg.matrix_rank(some - some.mean(axis=0), rtol=1e-5)
    return len(examples.inputs) <= _MOST_ROWS and bool(rank >= _MANY_INPUTS)


def _class_cost(mechanism: Mechanism) -> np.ndarray:
    shares = leaf_of(mechanism.codec).class_shares
    classes = np.sum(np.append(shares, 1 - shares.sum()) > _LEAST_CLASS)
    return np.array(np.clip(_CLASS_COST * (classes - 2), 0, _SHAPE_COST), np.float32)


def _have_no_trend(mechanism: Mechanism, examples: Examples, inputs: np.ndarray) -> np.ndarray:
    """Mark the standardised inputs whose size matters, as in a square or a product.

    They give small weights no gradient, so the prior would remove them before their use was found.
    """
    moments, terms = score(mechanism, examples.through(mechanism)).moments, mechanism.terms
    values = np.column_stack([moments.is_class[:, terms.classes], np.clip(moments.value, -3, 3)])[:, : terms.size]
    sizes, marked = np.minimum(np.abs(inputs[examples.present]), 3), np.zeros(inputs.shape[1], bool)
    sizes = (sizes - sizes.mean(axis=0)) * (np.abs(np.mean(np.sign(inputs), axis=0)) < 0.5)
    for value in values[examples.present].T:
        rest = value - regressed(inputs[examples.present], value)[2]
        for signal in rest, np.abs(rest) - np.abs(rest).mean():
            marked |= np.square(signal @ sizes) > _SIGNIFICANT**2 * (np.square(signal) @ np.square(sizes) + 1e-9)
    return marked


@in_32_bits
def _fresh_weights(mechanism: Mechanism, deviations: np.ndarray, rng: np.random.Generator) -> _Weights:
    kind = Kind.of(mechanism)
    first = rng.normal(0, deviations, (kind.width, len(deviations))).astype(np.float32)
    first[0] = 0  # the linear channel
    layers = {name: w / 2 if has_laplace_prior(name) else w for name, w in kind.network.init(rng)["nodes"].items()}
    leaf = kind.codec.init(rng, Socket(kind.width))
    idle(first, layers, leaf, mechanism.spare)
    return _Weights(first, layers, _trained_part(leaf))


def select_inputs(
    mechanism: Mechanism, examples: Examples, terms: np.ndarray, held_out: Examples, rng: np.random.Generator
) -> None:
    """Change the mechanism's weights in place, unless the old ones are clearly better on rows that they never saw.

    `terms` [N, any] are those of its named causes.
    """
    network, count = mechanism.network, len(examples.inputs)
    columns = _distinct_columns(examples.inputs)
    inputs = examples.inputs[:, columns]
    mean, scale = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), np.ptp(inputs, axis=0) / 10)
    is_covariate = np.ones(len(columns), np.float32)
    is_covariate[[column for term in terms.T for column in carriers(inputs, term)]] = 0
    inputs = (inputs - mean) / scale
    deviations = np.select(
        [is_covariate == 0, _have_no_trend(mechanism, examples, inputs)], [0.5, 0.25], len(columns) ** -0.5
    )
    # A power of two, so that refits on like data share the compiled code.
    padded = pad_rows(examples._replace(inputs=inputs), 1 << (count - 1).bit_length())
    order = np.concatenate([rng.permutation(count) for _ in range(_STEPS * _BATCH // count + 1)], dtype=np.int32)
    task = _Task(padded, np.array(count, np.float32), is_covariate, _class_cost(mechanism), mechanism.params)
    start, batches = _fresh_weights(mechanism, deviations, rng), order[: _STEPS * _BATCH].reshape(_STEPS, _BATCH)
    new = jax.device_get(_compiled(Kind.of(mechanism))(start, task, batches))

    views = _Weights(network.first, network.layers, _trained_part(mechanism.params))
    old, before = jax.tree.map(np.copy, views), score(mechanism, held_out.through(mechanism)).loss
    first = np.zeros_like(network.first)
    first[:, network.slots[columns]] = new.first / scale
    overwrite(views, new._replace(first=first))
    network.layers["bias"][0, :, 0] -= (new.first / scale) @ mean
    gains = before - score(mechanism, held_out.through(mechanism)).loss
    if not gains.mean() > -gains.std() / len(gains) ** 0.5:
        overwrite(views, old)
