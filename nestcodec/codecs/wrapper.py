"""A codec that is another in all but what its binding does on the host, or what a subclass overrides."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nestcodec.codecs.context import Context
from nestcodec.codecs.plan import Draw, Plan
from nestcodec.codecs.protocol import Codec, Params, Part, Socket
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree


@dataclass(frozen=True, eq=False, repr=False)
class WrapperCodec(Codec):
    """Has the values, parameters and distribution of `inner`."""

    inner: Codec

    @property
    def embedding_size(self) -> int:
        return self.inner.embedding_size

    @property
    def composite(self) -> bool:
        return self.inner.composite

    def parts(self, params: Params, d: Tree) -> Mapping[str, Part]:
        return {"inner": Part(self.inner, params, d)}

    def blank(self, rows: int, capacity: float = 1) -> Tree:
        return self.inner.blank(rows, capacity)

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        return self.inner.init(rng, socket)

    def embed(self, params: Params, x: Tree, previous: Tree) -> tuple[Array, Tree]:
        return self.inner.embed(params, x, previous)

    def predict(self, params: Params, context: Context, h: Tree) -> Tree:
        return self.inner.predict(params, context, h)

    def sample(self, params: Params, noise: Noise, context: Context, plan: Plan) -> Draw:
        return self.inner.sample(params, noise, context, plan)

    def loss(self, params: Params, x: Tree, d: Tree) -> Tree:
        return self.inner.loss(params, x, d)
