"""Fields with nothing to learn."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.leaf import LeafCodec
from nestcodec.codecs.protocol import Params, Socket
from nestcodec.codecs.values import count_rows
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree


@dataclass(frozen=True, eq=False, repr=False)
class ConstantCodec(LeafCodec):
    """A field with nothing to learn: one that is always null, or a `key`, which the host numbers afresh."""

    key: bool = False
    note: str = ""
    embedding_size = 0
    signature = "constant"

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        return {}

    def encode(self, params: Params, x: Tree) -> tuple[Array, Tree]:
        return jnp.zeros((count_rows(x), 0)), None

    def decode(self, params: Params, c: Array, h: None) -> Tree:
        return jnp.zeros(len(c))

    def draw(self, params: Params, noise: Noise, d: Tree) -> Tree:
        return d

    def carry(self, params: Params, noise: Noise, x: Tree, factual: Tree, d: Tree) -> Tree:
        return x

    def loss(self, params: Params, x: Tree, d: Tree) -> Tree:
        return d

    def describe(self, child: str | None = None) -> str:
        return ("Key" if self.key else "Constant") + (self.note and f"({self.note})")


def key_codec() -> ConstantCodec:
    """A field that gets fresh unique values in the format of the real ones."""
    return ConstantCodec(key=True)
