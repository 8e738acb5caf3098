"""Networks that give each field of a struct its conditioning vector, c_k = H(c, {e_i : i a parent of k}).

All are exact at any depth: a node reads its parents' embeddings, never their hidden states, which would show it its
grandparents. `__call__` gives [F, H, B] for all nodes at once, for the loss; `start`, `remember` and `node` serve one
at a time, for sampling.

Axes: B rows, F nodes, C the width of c, I the width of c and all embeddings together, H hidden units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.nn.layers import Dense, activation, parameter
from nestcodec.nn.types import Array, Tree

# The layers of one block of attention, with their inputs and outputs in multiples of its width.
ATTENTION_LAYERS = {"query": (1, 1), "key_value": (1, 2), "output": (1, 1), "expand": (1, 2), "contract": (2, 1)}


class DecoderSizes(NamedTuple):
    width: int
    layers: int
    heads: int  # of attention
    direct_parents: int  # that a pooled node reads edge by edge
    pool: int  # the width of the running sum over the others
    whole_readers: tuple[int, ...]  # the pooled nodes that read all their parents edge by edge


@dataclass(frozen=True, eq=False)
class Wiring:
    """Who reads whom. Node k's embedding takes up `sizes[k]` columns, after c and the earlier nodes'."""

    condition_size: int
    sizes: np.ndarray  # [F]
    parents: np.ndarray  # [F, F], true where the column is a parent of the row
    order: np.ndarray  # the nodes, parents first

    @cached_property
    def offsets(self) -> np.ndarray:
        return self.condition_size + np.cumsum(self.sizes) - self.sizes

    @cached_property
    def reads(self) -> np.ndarray:
        """[F, I]: the columns that each node may read."""
        everyone = np.ones((len(self.sizes), self.condition_size), bool)
        return np.concatenate([everyone, np.repeat(self.parents, self.sizes, axis=1)], axis=1)

    @cached_property
    def own_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's columns, padded to the widest, and which of those are real."""
        inside = np.arange(self.sizes.max())[None] < self.sizes[:, None]
        return np.where(inside, self.offsets[:, None] + np.arange(self.sizes.max())[None], 0), inside

    @cached_property
    def drawn_place(self) -> np.ndarray:
        """[I]: where each column lies in sampling, which keeps them in the order that they are drawn."""
        in_order = [
            np.arange(start, start + size)
            for start, size in zip(self.offsets[self.order], self.sizes[self.order], strict=True)
        ]
        return np.argsort(np.concatenate([np.arange(self.condition_size), *in_order]))


class Decoder(hk.Module):
    """In sampling, its memory is the columns [I + padding, B], in the order that they are drawn."""

    def __init__(self, name: str, wiring: Wiring) -> None:
        super().__init__(name)
        self.wiring = wiring

    def start(self, c: Array) -> Tree:
        return jnp.pad(c.T, ((0, self.wiring.sizes.sum() + self.wiring.sizes.max()), (0, 0)))

    def remember(self, memory: Tree, node: Array, embedding: Array) -> Tree:
        """Write a node's embedding. If it comes padded, the next node overwrites the padding."""
        wiring = self.wiring
        starts = wiring.condition_size + np.cumsum(wiring.sizes[wiring.order]) - wiring.sizes[wiring.order]
        start = jnp.asarray(starts[np.argsort(wiring.order)])[node]
        return jax.lax.dynamic_update_slice_in_dim(memory, embedding.T[: wiring.sizes.max()], start, 0)


def one(array: Array, node: Array) -> Array:
    return jax.lax.dynamic_slice_in_dim(jnp.asarray(array), node, 1)


class NodeLayers(hk.Module):
    """Each node's own residual MLP, on [F, H, B]. The first channel passes through, so it stays linear."""

    def __init__(self, nodes: int, width: int, layers: int) -> None:
        super().__init__("nodes")
        self.bias = parameter("bias", (nodes, width, 1), 0.3 * (np.arange(width) > 0)[:, None])
        self.layers = [
            (parameter(f"weights{n}", (nodes, width, width), width**-0.5), parameter(f"bias{n}", (nodes, width, 1)))
            for n in range(layers - 1)
        ]

    def __call__(self, first: Array, node: Array | None = None) -> Array:
        bias, layers = jax.tree.map(lambda part: part if node is None else one(part, node), (self.bias, self.layers))
        first += bias
        hidden = activation(first)
        for weights, bias in layers:
            hidden += activation(weights @ hidden + bias)
        return jnp.where((jnp.arange(first.shape[1]) == 0)[None, :, None], first, hidden)


class NodeNetwork(NamedTuple):
    """One node's weights, as views of a decoder's NumPy parameters.

    Attributes:
        first: its first layer [H, any].
        layers: the parameters of a `NodeLayers` of this one node.
        slots, columns: the columns of `first` that it uses, and those of the decoder's `inputs` that they read.
    """

    first: np.ndarray
    layers: Tree
    slots: np.ndarray
    columns: np.ndarray

    @staticmethod
    def of(first: np.ndarray, layers: Tree, node: int, slots: np.ndarray, columns: np.ndarray) -> NodeNetwork:
        return NodeNetwork(first, {name: part[node : node + 1] for name, part in layers.items()}, slots, columns)


def first_layer_deviation(reads: np.ndarray, width: int) -> np.ndarray:
    """Give [F, H, I]: zero for the linear channel and for columns that a node may not read."""
    fan_in = np.maximum(reads.sum(axis=1), 1)[:, None, None]
    return ((np.arange(width) > 0)[None, :, None] * reads[:, None] * (2 / fan_in) ** 0.5).astype(np.float32)


class EdgeDecoder(Decoder):
    """A linear map for each edge, then an MLP for each node. Its cost is quadratic in the number of fields."""

    def __init__(self, wiring: Wiring, sizes: DecoderSizes) -> None:
        super().__init__("edges", wiring)
        (nodes, columns), width = wiring.reads.shape, sizes.width
        deviation = first_layer_deviation(wiring.reads, width) if hk.running_init() else 0.0
        self.weights = parameter("edge_weights", (nodes, width, columns), deviation)
        self.nodes = NodeLayers(nodes, width, sizes.layers)

    def __call__(self, c: Array, embeddings: Array) -> Array:
        weights = jnp.where(self.wiring.reads[:, None], self.weights, 0.0)
        return self.nodes(jnp.einsum("fhi,bi->fhb", weights, jnp.concatenate([c, embeddings], axis=1)))

    def inputs(self, c: Array, embeddings: Array, nodes: np.ndarray) -> Array:
        """Give [B, any]: all that the first layers of these nodes read."""
        return jnp.concatenate([c, embeddings], axis=1)

    @staticmethod
    def networks(
        params: Tree, wire: Callable[[int], Wiring], sizes: DecoderSizes, nodes: np.ndarray
    ) -> list[NodeNetwork]:
        """`wire` gives the wiring for a width of c, which the parameters' shapes tell."""
        first = params["edges"]["edge_weights"]
        reads = list(map(np.flatnonzero, wire(first.shape[-1] - wire(0).reads.shape[1]).reads[nodes]))
        return [
            NodeNetwork.of(first[node], params["edges/~/nodes"], node, own, own)
            for node, own in zip(nodes, reads, strict=True)
        ]

    def node(self, columns: Array, node: Array) -> Array:
        weights = jnp.where(one(self.wiring.reads, node), one(self.weights, node)[0], 0.0)
        weights = weights[:, np.argsort(self.wiring.drawn_place)]
        return self.nodes((jnp.pad(weights, ((0, 0), (0, self.wiring.sizes.max()))) @ columns)[None], node)[0].T


class AttentionDecoder(Decoder):
    """The paper's masked transformer: a query for each node attends to c and to its parents' fixed embeddings."""

    def __init__(self, wiring: Wiring, sizes: DecoderSizes) -> None:
        super().__init__("attention", wiring)
        (nodes, widest), width, self.heads = wiring.own_columns[0].shape, sizes.width, sizes.heads
        self.condition = Dense(wiring.condition_size, width, name="condition")
        self.tokens = parameter("tokens", (nodes, widest, width), max(widest, 1) ** -0.5)
        self.places = parameter("places", (1, nodes, width), 0.5)
        self.queries = parameter("queries", (nodes, width), 0.5)
        self.blocks = [
            {role: Dense(a * width, b * width, 0.7, name=f"{role}{n}") for role, (a, b) in ATTENTION_LAYERS.items()}
            for n in range(sizes.layers)
        ]

    def _attend(self, columns: Array, queries: Array, parents: Array) -> Array:
        own, inside = self.wiring.own_columns
        fields = jnp.einsum("feb,feh->bfh", jnp.where(inside[..., None], columns[own], 0.0), self.tokens) + self.places
        tokens = jnp.concatenate([self.condition(columns[: self.wiring.condition_size].T)[:, None], fields], axis=1)
        visible = jnp.pad(parents, ((0, 0), (1, 0)), constant_values=True)[None, None]
        stream = jnp.broadcast_to(queries[None], (len(tokens), *queries.shape))

        def through(layer: Dense, x: Array, *shape: int) -> Array:
            return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], *shape, -1)

        for block in self.blocks:
            query = through(block["query"], stream, self.heads)
            keys, values = jnp.split(through(block["key_value"], tokens, self.heads), 2, axis=-1)
            scores = jnp.einsum("bqad,bkad->baqk", query, keys) / query.shape[-1] ** 0.5
            attention = jnp.einsum("baqk,bkad->bqad", jax.nn.softmax(scores, where=visible), values)
            stream += through(block["output"], attention.reshape(stream.shape))
            stream += through(block["contract"], activation(through(block["expand"], stream)))
        return stream

    def __call__(self, c: Array, embeddings: Array) -> Array:
        columns = jnp.concatenate([c, embeddings], axis=1).T
        return self._attend(columns, self.queries, self.wiring.parents).transpose(1, 2, 0)

    def node(self, columns: Array, node: Array) -> Array:
        query, parents = one(self.queries, node), one(self.wiring.parents, node)
        return self._attend(columns[self.wiring.drawn_place], query, parents)[:, 0]
