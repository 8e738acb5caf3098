"""The decoder for wide structs, whose cost is linear in the number of fields. Axes are as in `decoders`."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.nn.decoders import Decoder, DecoderSizes, NodeLayers, NodeNetwork, Wiring, first_layer_deviation, one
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


class WholeReaders(hk.Module):
    """The first layers of a few nodes that read every parent by itself."""

    def __init__(self, reads: np.ndarray, width: int) -> None:
        super().__init__("whole")
        deviation = first_layer_deviation(reads, width) if hk.running_init() else 0.0
        self.weights = parameter("weights", (len(reads), width, reads.shape[1]), deviation)
        self.reads = reads[:, None]

    def __call__(self) -> Array:
        return jnp.where(self.reads, self.weights, 0.0)


class PooledDecoder(Decoder):
    """A node reads its latest parents edge by edge, and the run of parents before those through one running sum.

    The `whole_readers` have a first layer over all their parents instead, as a sum may lose a confounder.
    """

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
        self.readers = np.array(sizes.whole_readers, int)
        self.whole = WholeReaders(wiring.reads[self.readers], width) if len(self.readers) else None

    def _read(self, columns: Array, pools: Array, node: Array | None = None) -> Array:
        direct = self.routes.columns if node is None else self.wiring.drawn_place[self.routes.columns]
        tables = (self.weights, direct, self.routes.real, self.pool_scale)
        weights, direct, real, scale = tables if node is None else (one(table, node) for table in tables)
        inputs = jnp.concatenate([jnp.where(real[..., None], columns[direct], 0.0), scale * pools], axis=1)
        return self.nodes(self._with_whole(weights @ inputs, columns, node), node)

    def _with_whole(self, first: Array, columns: Array, node: Array | None) -> Array:
        if (whole := self.whole) is None:
            return first
        if node is None:
            return jnp.asarray(first).at[self.readers].set(whole() @ columns)
        is_it, drawn = jnp.equal(self.readers, node), np.argsort(self.wiring.drawn_place)

        weights = whole()

        def read_whole() -> Array:
            return one(weights, jnp.argmax(is_it))[..., drawn] @ columns[: len(drawn)]

        return jax.lax.cond(jnp.any(is_it), read_whole, lambda: first)

    def _pools(self, columns: Array) -> Array:
        own, inside = self.wiring.own_columns
        messages = (self.messages @ jnp.where(inside[..., None], columns[own], 0.0))[self.wiring.order]
        _, pools = jax.lax.scan(lambda pool, message: (pool + message, pool), jnp.zeros_like(messages[0]), messages)
        return pools[self.routes.prefix]

    def __call__(self, c: Array, embeddings: Array) -> Array:
        columns = jnp.concatenate([c, embeddings], axis=1).T
        return self._read(columns, self._pools(columns))

    def inputs(self, c: Array, embeddings: Array, nodes: np.ndarray) -> Array:
        """Give [B, any]: all that the first layers of these nodes read."""
        columns = jnp.concatenate([c, embeddings], axis=1).T
        return jnp.concatenate([columns, (self.pool_scale * self._pools(columns))[nodes].reshape(-1, len(c))]).T

    @staticmethod
    def networks(
        params: Tree, wire: Callable[[int], Wiring], sizes: DecoderSizes, nodes: np.ndarray
    ) -> list[NodeNetwork]:
        first, layers = params["pooled"]["weights"], params["pooled/~/nodes"]
        wiring = wire(first.shape[-1] - sizes.pool - routes(wire(0), sizes.direct_parents).real.shape[1])
        (direct, real, _), pool, found = routes(wiring, sizes.direct_parents), np.arange(sizes.pool), []
        for number, node in enumerate(nodes):
            if node in sizes.whole_readers:
                own, reads = params["pooled/~/whole"]["weights"], np.flatnonzero(wiring.reads[node])
                found.append(NodeNetwork.of(own[sizes.whole_readers.index(node)], layers, node, reads, reads))
                continue
            slots = np.append(np.flatnonzero(real[node]), real.shape[1] + pool)
            columns = np.append(direct[node, real[node]], wiring.reads.shape[1] + number * sizes.pool + pool)
            found.append(NodeNetwork.of(first[node], layers, node, slots, columns))
        return found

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
