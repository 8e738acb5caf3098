"""A fitted codec tree with its parameters, and the compiled calls on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs import Codec
from nestcodec.codecs.noise import Noise
from nestcodec.codecs.plan import Action, Draw, Factual, Plan
from nestcodec.codecs.protocol import FIXED, Params, Socket
from nestcodec.codecs.values import Array, Tree, count_rows
from nestcodec.compiling import jit

_ROOT_CONDITION = 2


def initial_params(codec: Codec, seed: int) -> Params:
    rng = np.random.default_rng(seed)
    return {"condition": np.zeros((1, _ROOT_CONDITION), np.float32), "codec": codec.init(rng, Socket(_ROOT_CONDITION, False))}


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


@dataclass(frozen=True, eq=False)
class Network:
    codec: Codec
    params: Params

    @cached_property
    def _device_params(self) -> Params:
        return jax.device_put(self.params)

    @cached_property
    def _losses(self) -> Any:
        return jit(lambda params, x: losses(self.codec, params, x))

    @cached_property
    def _sample(self) -> Any:
        def sample(params: Params, request: Request, actions: frozenset[Action], room: int) -> Draw:
            noise, active, orders, x = request
            plan = Plan(active, orders, actions=actions, room=room)
            if x is not None:
                factual = Factual(x, distribution(self.codec, params, x), active, jnp.arange(len(active)))
                plan = plan.but(factual=factual, disturbed=jnp.zeros_like(active))
            draw = self.codec.sample(params["codec"], noise, _condition(params, len(active)), plan)
            return draw._replace(embedding=None)

        return jit(sample, static_argnums=(2, 3))

    def losses(self, x: Tree) -> Tree:
        return self._losses(self._device_params, x)

    def sample(self, request: Request, actions: frozenset[Action], room: int) -> Draw:
        return self._sample(self._device_params, request, actions, room)
