"""Haiku layers, and `Pure`, which turns one into a pair of pure functions.

Modules make all their parameters in `__init__`, with NumPy, so initialising a model traces and compiles nothing.
Axes: B rows, C the width of the conditioning vector, K outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.nn.types import Array


@dataclass(frozen=True)
class Start:
    """An initialiser: normal draws around `mean`. `Pure.init` supplies the generator."""

    deviation: Array | float = 0.0
    mean: Array | float = 0.0
    rng: np.random.Generator | None = None

    def __call__(self, shape: Sequence[int], dtype: Any) -> Any:  # Haiku's types allow no NumPy array
        draws = 0.0 if self.rng is None else self.rng.standard_normal(shape, np.float32)
        return np.broadcast_to(self.mean + self.deviation * draws, shape).astype(dtype)


def parameter(name: str, shape: Sequence[int], deviation: Array | float = 0.0, mean: Array | float = 0.0) -> Array:
    return hk.get_parameter(name, shape, init=Start(deviation, mean))


class Pure:
    """A Haiku module as pure functions of its parameters."""

    def __init__(self, module: Callable[..., hk.Module], *args: Any, **kwargs: Any) -> None:
        self._build = partial(module, *args, **kwargs)

    def init(self, rng: np.random.Generator) -> hk.Params:
        def create(proceed: Callable[..., jax.Array], shape: Any, dtype: Any, start: Any, context: Any) -> jax.Array:
            return proceed(shape, dtype, Start(start.deviation, start.mean, rng))

        def build() -> None:
            with hk.custom_creator(create):
                self._build()

        return hk.transform(build).init(None)

    def __call__(self, params: hk.Params, *inputs: Any, method: str = "__call__") -> Any:
        return hk.transform(lambda: getattr(self._build(), method)(*inputs)).apply(params, None)


def activation(x: Array) -> Array:
    """SiLU with a straight ramp for its sigmoid: it learns as well, and needs no exponential."""
    return x * jnp.clip(x / 5 + 0.5, 0.0, 1.0)


def column_sums(terms: Array) -> Array:
    """Sum [K, B] over K by a product. Fused with a reduction, what makes the terms would run one number at a time."""
    return jnp.matmul(np.ones((2, len(terms)), np.float32), terms, precision="highest")[0]


@jax.custom_jvp
def log_sum_exp(logits: Array) -> Array:
    """Sum over the first axis. The derivative is written out because the automatic one takes several more kernels."""
    top = jnp.max(logits, axis=0)
    return top + jnp.log(jnp.sum(jnp.exp(logits - top[None]), axis=0))


log_sum_exp.defjvps(lambda tangent, result, logits: jnp.sum(tangent * jnp.exp(logits - result[None]), axis=0))


class Dense(hk.Module):
    def __init__(
        self, inputs: int, outputs: int, gain: float = 1.0, bias: Array | float = 0.0, name: str = "dense"
    ) -> None:
        super().__init__(name)
        self.weights = parameter("weights", (outputs, inputs), gain / max(inputs, 1) ** 0.5)
        self.bias = parameter("bias", (1, outputs), mean=bias)

    def __call__(self, x: Array) -> Array:
        return x @ self.weights.T + self.bias


class Table(hk.Module):
    """A vector for each class. Class 0 starts at zero, where it stays if training never sees it."""

    def __init__(self, classes: int, size: int, deviation: float) -> None:
        super().__init__("table")
        self.vectors = parameter("vectors", (classes, size), deviation * (np.arange(classes) > 0)[:, None])

    def __call__(self, classes: Array) -> Array:
        return jnp.asarray(self.vectors).at[classes].get(mode="promise_in_bounds")


class Conditioner(hk.Module):
    """Turns raw embeddings into a leaf's conditioning vector: one linear channel, then hidden units."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__("conditioner")
        self.trend = Dense(inputs, 1, gain=0.0, name="trend")
        self.first = Dense(inputs, outputs - 1, name="first")
        self.second = Dense(outputs - 1, outputs - 1, name="second")

    def __call__(self, x: Array) -> Array:
        hidden = activation(self.first(x))
        return jnp.concatenate([self.trend(x), hidden + activation(self.second(hidden))], axis=1)


class Terms(NamedTuple):
    """A head's outputs [K, B], and the part of them that came from hidden units."""

    total: Array
    flexible: Array


class Outputs(NamedTuple):
    """A number of outputs, and where their slopes on the linear channel and their biases start."""

    size: int
    trend: Array | float = 0.0
    bias: Array | float = 0.0


def _product(weights: Array, columns: Array) -> Array:
    """XLA runs a product with a single row as a slow scalar loop, so that gets a second row of zeros."""
    return (jnp.pad(weights, ((0, 1), (0, 0))) @ columns)[:1] if len(weights) == 1 else weights @ columns


class Head(hk.Module):
    """Reads blocks of outputs from a conditioning vector.

    The vector's first channel is linear in the causes, and reaches each output in proportion to its `trend`. Training
    shrinks only the rest, so a linear mechanism is estimated about as precisely as by regression.

    Outputs keep rows last, and each block has products of its own: a CPU runs those far faster than it slices.
    """

    def __init__(self, inputs: int, *blocks: Outputs) -> None:
        super().__init__("head")
        self.hidden = (np.arange(inputs) > 0)[None]
        self.blocks = [
            (
                parameter(f"weights{number}", (size, inputs), 0.02 / inputs**0.5 * self.hidden),
                parameter(f"line{number}", (size, 2), mean=np.stack(np.broadcast_arrays(trend, bias), axis=-1)),
            )
            for number, (size, trend, bias) in enumerate(blocks)
        ]

    @staticmethod
    def moved(params: hk.Params, block: int, slopes: Array) -> hk.Params:
        """Add `slopes` [K, C + 1] to a block. The last column is for the bias, and the linear channel's is unused."""
        own, weights, line = params["head"], f"weights{block}", f"line{block}"
        bias = jnp.pad(slopes[:, -1:], ((0, 0), (1, 0)))
        return {"head": {**own, weights: own[weights] + slopes[:, :-1], line: own[line] + bias}}

    def __call__(self, c: Array) -> list[Terms]:
        straight = jnp.stack([c.T[0], jnp.ones(len(c))])
        flexible = [_product(jnp.where(self.hidden, weights, 0.0), c.T) for weights, _ in self.blocks]
        return [Terms(part + line @ straight, part) for part, (_, line) in zip(flexible, self.blocks, strict=True)]
