"""The decoder for wide structs, whose cost is linear in the number of fields. Axes are as in `decoders`."""

from functools import lru_cache
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.nn.decoders import Decoder, DecoderSizes, NodeLayers, Wiring, first_layer_deviation, one
from nestcodec.nn.layers import parameter
from nestcodec.nn.types import Array, Tree


class Routes(NamedTuple):
    columns: np.ndarray  # [F, D]: the columns that each node reads directly, padded
    real: np.ndarray  # [F, D]
    prefix: np.ndarray  # [F]: how many nodes from the start of the order are all parents of each node


@lru_cache(maxsize=64)
def routes(wiring: Wiring, direct_parents: int) -> Routes:
    in_order = wiring.parents[:, wiring.order]
    prefix = np.cumprod(in_order, axis=1).sum(axis=1)
    later_parents = np.cumsum(in_order[:, ::-1], axis=1)[:, ::-1]
    direct = np.zeros_like(in_order)
    direct[:, wiring.order] = in_order & (
        (later_parents <= direct_parents) | (np.arange(len(prefix)) >= prefix[:, None])
    )
    reads = Wiring(wiring.condition_size, wiring.sizes, direct, wiring.order).reads
    columns = np.argsort(~reads, axis=1, kind="stable")[:, : reads.sum(axis=1).max()]
    return Routes(columns, np.take_along_axis(reads, columns, axis=1), prefix)


class PooledDecoder(Decoder):
    """A node reads its latest parents edge by edge, and the run of parents before those through one running sum."""

    def __init__(self, wiring: Wiring, sizes: DecoderSizes) -> None:
        super().__init__("pooled", wiring)
        self.routes, width, self.pool = routes(wiring, sizes.direct_parents), sizes.width, sizes.pool
        nodes, widest = wiring.own_columns[0].shape
        reads = np.pad(self.routes.real, ((0, 0), (0, self.pool)), constant_values=True)
        deviation = first_layer_deviation(reads, width) if hk.running_init() else 0.0
        self.weights = parameter("weights", (nodes, width, reads.shape[1]), deviation)
        self.messages = parameter("messages", (nodes, self.pool, widest), 0.3 / max(widest, 1) ** 0.5)
        self.nodes = NodeLayers(nodes, width, sizes.layers)
        self.pool_scale = (np.maximum(self.routes.prefix, 1) ** -0.5).astype(np.float32)[:, None, None]

    def _read(self, columns: Array, pools: Array, node: Array | None = None) -> Array:
        direct = self.routes.columns if node is None else self.wiring.drawn_place[self.routes.columns]
        tables = (self.weights, direct, self.routes.real, self.pool_scale)
        weights, direct, real, scale = tables if node is None else (one(table, node) for table in tables)
        inputs = jnp.concatenate([jnp.where(real[..., None], columns[direct], 0.0), scale * pools], axis=1)
        return self.nodes(weights @ inputs, node)

    def __call__(self, c: Array, embeddings: Array) -> Array:
        columns, (own, inside) = jnp.concatenate([c, embeddings], axis=1).T, self.wiring.own_columns
        messages = (self.messages @ jnp.where(inside[..., None], columns[own], 0.0))[self.wiring.order]
        _, pools = jax.lax.scan(lambda pool, message: (pool + message, pool), jnp.zeros_like(messages[0]), messages)
        return self._read(columns, pools[self.routes.prefix])

    def start(self, c: Array) -> Tree:
        return super().start(c), jnp.zeros((len(self.wiring.order) + 1, self.pool, len(c)))

    def remember(self, memory: Tree, node: Array, embedding: Array) -> Tree:
        columns, pools = super().remember(memory[0], node, embedding), memory[1]
        padding = ((0, self.messages.shape[-1]), (0, 0))
        inside = one(self.wiring.own_columns[1], node)[..., None]
        own = jnp.pad(embedding.T, padding)[None, : inside.shape[1]]
        message = one(self.messages, node) @ jnp.where(inside, own, 0.0)
        rank = jnp.asarray(np.argsort(self.wiring.order))[node]
        return columns, jax.lax.dynamic_update_slice_in_dim(pools, one(pools, rank) + message, rank + 1, 0)

    def node(self, memory: Tree, node: Array) -> Array:
        return self._read(memory[0], one(memory[1], jnp.asarray(self.routes.prefix)[node]), node)[0].T
