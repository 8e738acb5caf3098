"""What every struct shares: the encoder, decoder, sampler and loss over fields that have parents.

A struct's value is a tuple with an entry for each `Group`. Nodes are numbered group by group.
Axes: B rows, F nodes, G members of a group, H the width of a decoder's output.
"""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property
from typing import Literal

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.ancestral import Ancestral, level
from nestcodec.codecs.plan import Draw, Plan
from nestcodec.codecs.protocol import Codec, Params, Socket
from nestcodec.codecs.stacking import Arrangement, Group, group_fields
from nestcodec.codecs.values import Anchor, anchored, count_rows
from nestcodec.errors import NestcodecError
from nestcodec.nn.decoders import AttentionDecoder, DecoderSizes, EdgeDecoder, Wiring
from nestcodec.nn.layers import Dense, Network, activation
from nestcodec.nn.noise import Noise
from nestcodec.nn.pooled import PooledDecoder
from nestcodec.nn.types import Array, Tree

DecoderName = Literal["edges", "attention", "pooled"]
DECODERS = {"edges": EdgeDecoder, "attention": AttentionDecoder, "pooled": PooledDecoder}
_MOST_FIELDS_FOR_EDGES = 80


class Summary(hk.Module):
    """The struct's embedding: a residual MLP over its fields' embeddings, so that it starts by losing nothing."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__("summary")
        self.narrow = Dense(inputs, outputs, name="narrow") if outputs < inputs else None
        self.hidden = Dense(inputs, width, name="hidden")
        self.out = Dense(width, outputs, gain=0.1, name="out")

    def __call__(self, x: Array) -> Array:
        return (x if self.narrow is None else self.narrow(x)) + self.out(activation(self.hidden(x)))


@dataclass(frozen=True, eq=False, repr=False)
class FieldsCodec(Codec):
    """P(x | c) = Π_k P_k(x_k | H(c, {e_i : i a parent of k})). A subclass says who the parents are.

    Args:
        fields: the codec of each field.
        decoder: the network H. By default "edges", or "pooled" for a wide struct; "attention" is the paper's.
        width, layers: the decoder's size.
        heads: of the "attention" decoder.
        direct_parents, pool: the parents that a "pooled" node reads edge by edge, and the width of the others' sum.
        widest_embedding: the most columns in the struct's own embedding, and that a composite field gets whole.
        saved: the `arrangement` that a loaded model was trained with.
        links: for some fields, a parent whose exact value they are measured from. `fit` finds these.
        sinks: fields that depend on the others but are parents of none, such as keys and free text.
    """

    fields: Mapping[str, Codec]
    _: KW_ONLY
    decoder: DecoderName | None = None
    width: int = 32
    layers: int = 3
    heads: int = 4
    direct_parents: int = 6
    pool: int = 32
    widest_embedding: int = 512
    saved: Arrangement | None = None
    links: Mapping[str, str] = field(default_factory=dict)
    sinks: Sequence[str] = ()
    composite = True

    def __post_init__(self) -> None:
        if self.decoder is not None and self.decoder not in DECODERS:
            raise NestcodecError(f"There is no decoder {self.decoder!r}. Choose from {', '.join(DECODERS)}.")
        for name, codec in self.fields.items():
            if not isinstance(codec, Codec):
                raise NestcodecError(f"Field {name!r}: expected a codec, such as NumericalCodec(), but got {codec!r}.")

    @property
    @abstractmethod
    def parents(self) -> Mapping[str, Sequence[str]]:
        """The parents of each field, with the fields in topological order."""

    @property
    def children(self) -> Mapping[str, Codec]:
        return self.fields

    @cached_property
    def arrangement(self) -> Arrangement:
        return self.saved or Arrangement.of({name: self.fields[name] for name in self.parents})

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        return group_fields({name: self.fields[name] for name in self.parents}, self.arrangement)

    @property
    def decoder_name(self) -> DecoderName:
        return self.decoder or ("edges" if len(self.fields) <= _MOST_FIELDS_FOR_EDGES else "pooled")

    @property
    def _decoder_sizes(self) -> DecoderSizes:
        return DecoderSizes(self.width, self.layers, self.heads, self.direct_parents, self.pool)

    @cached_property
    def nodes(self) -> dict[str, int]:
        return {name: node for node, name in enumerate(name for group in self.groups for name in group.names)}

    @cached_property
    def parent_mask(self) -> np.ndarray:
        mask = np.zeros((len(self.nodes),) * 2, bool)
        for name, parents in self.parents.items():
            mask[self.nodes[name], [self.nodes[parent] for parent in parents]] = True
        return mask

    @cached_property
    def linked_nodes(self) -> np.ndarray:
        """[F]: the node that each is linked to, or -1."""
        return np.array([self.nodes[self.links[name]] if name in self.links else -1 for name in self.nodes])

    def _span(self, group: Group) -> slice:
        return slice(self.nodes[group.names[0]], self.nodes[group.names[-1]] + 1)

    def _has_children(self, group: Group) -> bool:
        return bool(self.parent_mask[:, self._span(group)].any())

    @cached_property
    def signature(self) -> Hashable | None:
        kinds = tuple((group.codec.signature, len(group.names), group.stacked) for group in self.groups)
        wiring = self.parent_mask.tobytes(), self.linked_nodes.tobytes()
        sizes = self.decoder_name, self._decoder_sizes, self.widest_embedding
        return None if any(kind[0] is None for kind in kinds) else ("struct", kinds, wiring, sizes)

    @cached_property
    def _joined_size(self) -> int:
        return sum(codec.embedding_size for codec in self.fields.values())

    @property
    def embedding_size(self) -> int:
        return min(self._joined_size, self.widest_embedding)

    def pack(self, values: Mapping[str, Tree]) -> Tree:
        """Turn a tree for each field into the struct's tree, on the host."""
        return tuple(group.pack([values[name] for name in group.names]) for group in self.groups)

    def unpack(self, tree: Tree) -> dict[str, Tree]:
        """Split a value, or any tree shaped like one, by field."""
        parts = zip(self.groups, tree, strict=True)
        found = {name: one for group, part in parts for name, one in zip(group.names, group.unpack(part), strict=True)}
        return {name: found[name] for name in self.fields}

    def blank(self, rows: int, room: float = 1) -> Tree:
        return tuple(group.blank(rows, room) for group in self.groups)

    def joined(self, tree: Tree) -> Tree:
        return tree and tuple(map(Group.join, self.groups, tree))

    def split(self, tree: Tree) -> Tree:
        return tree and tuple(map(Group.split, self.groups, tree))

    @cached_property
    def wiring(self) -> Tree:
        """A function from the width of c to the `Wiring`."""
        sizes = [group.codec.embedding_size * self._has_children(group) for group in self.groups for _ in group.names]
        order = np.array([self.nodes[name] for name in self.parents])
        return cache(lambda condition_size: Wiring(condition_size, np.array(sizes), self.parent_mask, order))

    def network(self, condition_size: int) -> Network:
        return Network(DECODERS[self.decoder_name], self.wiring(condition_size), self._decoder_sizes)

    def passed_columns(self, group: Group, condition_size: int) -> np.ndarray:
        """Give the columns of c and of its parents' embeddings that a composite field gets whole."""
        if not group.codec.composite or group.names[0] in self.arrangement.indirect:
            return np.zeros(0, int)
        return np.flatnonzero(self.wiring(condition_size).reads[self._span(group).start])[-self.widest_embedding :]

    @property
    def _summary(self) -> Network:
        return Network(Summary, self._joined_size, self.embedding_size, self.width)

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        def init_group(group: Group) -> Params:
            size = self.width + len(self.passed_columns(group, socket.condition_size))
            inner = Socket(size, socket.embedded or self._has_children(group))
            return group.pack_params([self.fields[name].init(rng, inner) for name in group.names])

        params = {
            "groups": list(map(init_group, self.groups)),
            "decoder": self.network(socket.condition_size).init(rng),
        }
        return params | ({"summary": self._summary.init(rng)} if socket.embedded else {})

    def summarise(self, params: Params, embeddings: Sequence[Array]) -> Array:
        if "summary" not in params:
            return jnp.zeros((len(embeddings[0]), self.embedding_size))
        return self._summary(params["summary"], jnp.concatenate(embeddings, axis=1))

    def _link(self, x: Tree) -> Tree:
        """Give each linked field its sibling's value."""
        rows = count_rows(x)
        levels = [
            level(part, (rows, len(g.names)) if g.stacked else (rows,)) for g, part in zip(self.groups, x, strict=True)
        ]
        joined = jax.tree.map(lambda *parts: jnp.concatenate([part.reshape(rows, -1) for part in parts], 1), *levels)

        def link(group: Group, part: Tree) -> Tree:
            nodes = self.linked_nodes[self._span(group)]
            sibling = Anchor(
                joined.coarse[:, nodes], joined.fine[:, nodes], joined.known[:, nodes] & (nodes >= 0)[None]
            )
            sibling = sibling if group.stacked else Anchor(*(column[:, 0] for column in sibling))
            return anchored(part, sibling, "sibling") if (nodes >= 0).any() else part

        return tuple(map(link, self.groups, x))

    def encode(self, params: Params, x: Tree) -> tuple[Array, Tree]:
        rows, x, embeddings, contexts = count_rows(x), self.joined(x), [], []
        for group, own, part in zip(self.groups, params["groups"], self._link(x) if self.links else x, strict=True):
            embedding, context = group.run(group.codec.encode, own, part)
            embeddings.append(embedding.reshape(rows, len(group.names) * group.codec.embedding_size))
            contexts.append(context)
        read = [e for group, e in zip(self.groups, embeddings, strict=True) if self._has_children(group)]
        return self.summarise(params, embeddings), (jnp.concatenate([jnp.zeros((rows, 0)), *read], 1), tuple(contexts))

    def decode(self, params: Params, c: Array, h: Tree) -> Tree:
        embeddings, contexts = h
        conditions = self.network(c.shape[1])(params["decoder"], c, embeddings)

        def decode_group(group: Group, own: Params, condition: Array, context: Tree) -> Tree:
            if group.stacked:
                return group.run(group.codec.decode, own, condition.transpose(2, 0, 1), context)
            passed = _columns(jnp.concatenate([c, embeddings], axis=1), self.passed_columns(group, c.shape[1]))
            return group.codec.decode(own, jnp.concatenate([condition[0].T, passed], axis=1), context)

        parts = jax.lax.split(conditions, [len(group.names) for group in self.groups])
        return tuple(map(decode_group, self.groups, params["groups"], parts, contexts))

    def loss(self, params: Params, x: Tree, d: Tree) -> Tree:
        parts = zip(self.groups, params["groups"], self.joined(x), d, strict=True)
        return self.split([group.run(group.codec.loss, *inputs) for group, *inputs in parts])

    def sample(self, params: Params, noise: Noise, c: Array, plan: Plan) -> Draw:
        return Ancestral(self, params, noise, c, plan).run()


def _columns(matrix: Array, columns: np.ndarray) -> Array:
    """Take sorted columns as slices, whose gradient is far cheaper than a gather's."""
    runs = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1) if len(columns) else []
    return jnp.concatenate([matrix[:, :0], *(matrix[:, run[0] : run[-1] + 1] for run in runs)], axis=1)
