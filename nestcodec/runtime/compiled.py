"""A fitted codec tree with its parameters, and the compiled calls on it."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs import Codec
from nestcodec.codecs.plan import Action, Draw, Factual, Plan
from nestcodec.codecs.protocol import FIXED, Params, Socket
from nestcodec.codecs.values import count_rows
from nestcodec.nn.compiling import in_32_bits, jit, put
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree

_ROOT_CONDITION = 2
_CODECS_KEPT_COMPILED = 4


@in_32_bits
def initial_params(codec: Codec, seed: int) -> Params:
    rng = np.random.default_rng(seed)
    return {
        "condition": np.zeros((1, _ROOT_CONDITION), np.float32),
        "codec": codec.init(rng, Socket(_ROOT_CONDITION, False)),
    }


def is_fixed(path: tuple[Any, ...]) -> bool:
    return any(getattr(key, "key", None) == FIXED for key in path)


def _condition(params: Params, rows: int) -> Array:
    return jnp.broadcast_to(params["condition"], (rows, _ROOT_CONDITION))


def distribution(codec: Codec, params: Params, x: Tree) -> Tree:
    _, h = codec.encode(params["codec"], x)
    return codec.decode(params["codec"], _condition(params, count_rows(x)), h)


def losses(codec: Codec, params: Params, x: Tree) -> Tree:
    return codec.loss(params["codec"], x, distribution(codec, params, x))


class Request(NamedTuple):
    """One call of the sampler, on B rows."""

    noise: Noise
    active: np.ndarray
    orders: Tree
    factual: Tree  # the records whose noise is kept


class Mode(NamedTuple):
    """What the sampler is compiled for, as in `Plan`."""

    actions: frozenset[Action]
    gauges: bool
    skipped: frozenset[str]
    room: float


@lru_cache(maxsize=_CODECS_KEPT_COMPILED)
def _compiled(codec: Codec) -> tuple[Any, Any, Any]:
    """Give the loss, the sampler, and the sampler for counterfactuals. Refits of one tree share them."""

    def sample(params: Params, request: Request, mode: Mode) -> Draw:
        noise, active, orders, x = request
        plan = Plan(active, orders, **mode._asdict())
        if x is not None:
            factual = Factual(x, distribution(codec, params, x), active, jnp.arange(len(active)))
            plan = plan.but(factual=factual, disturbed=jnp.zeros_like(active))
        return codec.sample(params["codec"], noise, _condition(params, len(active)), plan)._replace(embedding=None)

    samplers = (jit(sample, compile_quickly, static_argnums=2) for compile_quickly in (False, True))
    return jit(partial(losses, codec), compile_quickly=True), *samplers


class Network:
    """A codec tree with its parameters on the device."""

    def __init__(self, codec: Codec, params: Params) -> None:
        self.codec, self._params = codec, put(params, jax.local_devices()[0])
        self._losses, self._sample, self._counterfactual = _compiled(codec)

    def losses(self, x: Tree) -> Tree:
        return self._losses(self._params, x)

    def sample(self, request: Request, mode: Mode) -> Draw:
        return (self._sample if request.factual is None else self._counterfactual)(self._params, request, mode)
