"""A fitted codec tree with its parameters, and the compiled calls on it."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs import Codec
from nestcodec.codecs.context import Context
from nestcodec.codecs.plan import Action, Draw, Factual, Plan
from nestcodec.codecs.protocol import FIXED, Params, Socket
from nestcodec.codecs.values import count_rows
from nestcodec.nn.compiling import Effort, in_32_bits, jit, put
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Tree

_ROOT_CONDITION = 2
MOST_EFFORT = Effort.FULL  # of the queries. A program that asks many small questions gains by less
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


def _context(params: Params, rows: int) -> Context:
    return Context(jnp.broadcast_to(params["condition"], (rows, _ROOT_CONDITION)))


def distribution(codec: Codec, params: Params, x: Tree) -> Tree:
    _, h = codec.embed(params["codec"], x, None)
    return codec.predict(params["codec"], _context(params, count_rows(x)), h)


def losses(codec: Codec, params: Params, x: Tree) -> Tree:
    return codec.loss(params["codec"], x, distribution(codec, params, x))


class Request(NamedTuple):
    """One call of the sampler, on B rows."""

    noise: Noise
    active: np.ndarray
    instructions: Tree
    factual: Tree  # the records whose noise is kept


class Mode(NamedTuple):
    """What the sampler is compiled for, as in `Plan`."""

    actions: frozenset[Action]
    checks_overlap: bool
    skipped: frozenset[str]
    capacity: float


class _Calls(NamedTuple):
    distribution: Callable[[Params, Tree], Tree]
    losses: Callable[[Params, Tree], Tree]
    sample: Callable[[Params, Request, Mode], Draw]
    counterfactual: Callable[[Params, Request, Mode], Draw]


@lru_cache(maxsize=_CODECS_KEPT_COMPILED)
def _compiled(codec: Codec) -> _Calls:
    """Refits of one tree share its compiled calls."""

    def sample(params: Params, request: Request, mode: Mode) -> Draw:
        noise, active, instructions, x = request
        plan = Plan(active, instructions, **mode._asdict())
        if x is not None:
            factual = Factual(x, distribution(codec, params, x), active, jnp.arange(len(active)))
            plan = plan.but(factual=factual, disturbed=jnp.zeros_like(active))
        draw = codec.sample(params["codec"], noise, _context(params, len(active)), plan)
        return draw._replace(embedding=draw.embedding[:, :0])

    return _Calls(
        jit(partial(distribution, codec), min(Effort.SOME, MOST_EFFORT)),
        jit(partial(losses, codec), min(Effort.SOME, MOST_EFFORT)),
        jit(sample, min(Effort.FULL, MOST_EFFORT), static_argnums=2),
        jit(sample, min(Effort.SOME, MOST_EFFORT), static_argnums=2),
    )


class CompiledCodec:
    """A codec tree with its parameters on the device."""

    def __init__(self, codec: Codec, params: Params) -> None:
        self.params, self._calls = put(params, jax.local_devices()[0]), _compiled(codec)

    def distribution(self, x: Tree) -> Tree:
        return self._calls.distribution(self.params, x)

    def losses(self, x: Tree) -> Tree:
        return self._calls.losses(self.params, x)

    def sample(self, request: Request, mode: Mode) -> Draw:
        call = self._calls.sample if request.factual is None else self._calls.counterfactual
        return call(self.params, request, mode)
