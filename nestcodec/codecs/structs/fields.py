"""What every struct shares: the encoder, decoder, sampler and loss over fields that have parents.

Axes: B rows, F nodes, G members of a group, H the width of a decoder's output.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import Context, Exact, exact_values
from nestcodec.codecs.plan import Draw, Plan
from nestcodec.codecs.protocol import Codec, Params, Part, Socket
from nestcodec.codecs.structs.ancestral import Ancestral
from nestcodec.codecs.structs.execution import Execution, Known, scalar_value
from nestcodec.codecs.structs.groups import Fields, Group
from nestcodec.codecs.structs.stacking import Arrangement
from nestcodec.codecs.values import count_rows
from nestcodec.common.names import Path
from nestcodec.errors import NestcodecError
from nestcodec.nn.decoders import AttentionDecoder, DecoderSizes, EdgeDecoder, NodeNetwork
from nestcodec.nn.layers import Dense, Pure, activation
from nestcodec.nn.noise import Noise
from nestcodec.nn.pooled import PooledDecoder
from nestcodec.nn.types import Array, Tree

DecoderName = Literal["edges", "attention", "pooled"]
DECODERS = {"edges": EdgeDecoder, "attention": AttentionDecoder, "pooled": PooledDecoder}
_MOST_FIELDS_FOR_EDGES = 80  # past which its quadratic cost passes that of the pooled decoder


class Summary(hk.Module):
    """The struct's embedding: a residual MLP over its fields' embeddings, so that it starts by losing nothing."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__("summary")
        self.narrow = Dense(inputs, outputs, name="narrow") if outputs < inputs else None
        self.hidden = Dense(inputs, width, name="hidden")
        self.out = Dense(width, outputs, gain=0.1, name="out")

    def __call__(self, x: Array) -> Array:
        return (x if self.narrow is None else self.narrow(x)) + self.out(activation(self.hidden(x)))


class _Embedded(NamedTuple):
    """What the encoder tells the decoder."""

    embeddings: Array  # of the groups that are read, side by side
    stacks: tuple[Tree, ...]  # each group's own h
    known: Known


@dataclass(frozen=True, eq=False, repr=False)
class FieldsCodec(Codec):
    """P(x | c) = Π_k P_k(x_k | H(c, {e_i : i a parent of k})). A subclass says who the parents are.

    Args:
        fields: the codec of each field.
        decoder: the network H. By default "edges", or "pooled" for a wide struct; "attention" is the paper's.
        width, layers: the decoder's size.
        heads: of the "attention" decoder.
        direct_parents, pool: the parents that a "pooled" node reads edge by edge, and the width of the others' sum.
        whole_readers: the fields of a "pooled" struct that read all their parents edge by edge.
        widest_embedding: the most columns in the struct's own embedding, and that a composite field gets whole.
        saved: the `Arrangement`, once a fit has settled it.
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
    whole_readers: Sequence[str] = ()
    widest_embedding: int = 512
    saved: Arrangement | None = None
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

    def with_children(self, children: Mapping[str, Codec]) -> Self:
        return replace(self, fields={name: children[name] for name in self.fields})

    def field_codecs(self, path: Path = ()) -> Iterator[tuple[Path, Codec]]:
        yield path, self
        for name, codec in self.fields.items():
            yield from codec.field_codecs((*path, name))

    @cached_property
    def execution(self) -> Execution:
        return Execution(self.fields, self.parents, self.saved, self.widest_embedding)

    def settled(self) -> Self:
        """Fix the sizes and the order of the fields' embeddings, as they suit their stacks."""
        return replace(self.with_children(self.execution.padded), saved=self.execution.arrangement)

    @property
    def references(self) -> tuple[Path, ...]:
        return self.execution.outer_references

    @property
    def skippable(self) -> frozenset[str]:
        """The fields that are drawn by calls of their own, which a plan may leave out."""
        groups = self.execution.groups
        return frozenset(name for group in groups if group.ragged or not group.stacked for name in group.names)

    @property
    def decoder_name(self) -> DecoderName:
        return self.decoder or ("edges" if len(self.fields) <= _MOST_FIELDS_FOR_EDGES else "pooled")

    @property
    def _decoder_sizes(self) -> DecoderSizes:
        readers = tuple(self.execution.nodes[name] for name in self.whole_readers)
        return DecoderSizes(self.width, self.layers, self.heads, self.direct_parents, self.pool, readers)

    @cached_property
    def signature(self) -> Hashable | None:
        execution = self.execution
        kinds = tuple(execution.codec(group).signature for group in execution.groups)
        references = tuple(self.fields[name].references for name in execution.nodes)
        wiring = execution.grouping, execution.parent_mask.tobytes(), references
        sizes = self.decoder_name, self._decoder_sizes, self.widest_embedding
        return None if None in kinds else ("struct", kinds, wiring, sizes)

    @cached_property
    def _joined_size(self) -> int:
        return sum(codec.embedding_size for codec in self.execution.members.values())

    @property
    def embedding_size(self) -> int:
        return min(self._joined_size, self.widest_embedding)

    def pack(self, trees: Mapping[str, Tree], presence: Tree = None) -> Fields:
        """Turn a value for each field into the struct's, on the host.

        Other trees need the `presence` of a field that is never null: for instructions, ones that leave it free.
        """
        if presence is None:
            presence = np.ones(count_rows(next(iter(trees.values()))), bool)
        return self.execution.grouping.pack(trees, presence)

    def parts(self, params: Params, d: tuple[Tree, ...]) -> Mapping[str, Part]:
        execution, found = self.execution, {}
        for name, (number, member) in execution.grouping.places.items():
            group = execution.groups[number]
            own = group.member(params["groups"][number], member, axis=0), group.member(d[number], member)
            part = Part(execution.members[name], *own)
            marked = name in execution.arrangement.null_marks
            found[name] = part.codec.parts(part.params, part.distribution)[""] if marked else part
        return found

    def blank(self, rows: int, capacity: float = 1) -> Fields:
        execution = self.execution
        parts = (group.repeated(execution.codec(group).blank(rows, capacity)) for group in execution.groups)
        return Fields(execution.grouping, tuple(parts))

    def _decoder(self, condition_size: int) -> Pure:
        return Pure(DECODERS[self.decoder_name], self.execution.wiring(condition_size), self._decoder_sizes)

    @property
    def _summary(self) -> Pure:
        return Pure(Summary, self._joined_size, self.embedding_size, self.width)

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        execution = self.execution

        def init_group(group: Group) -> Params:
            size = self.width + len(execution.passed_columns(group, socket.condition_size))
            inner = Socket(size, socket.embedded or execution.is_read(group))
            return group.pack_params([execution.members[name].init(rng, inner) for name in group.names])

        params = {
            "groups": list(map(init_group, execution.groups)),
            "decoder": self._decoder(socket.condition_size).init(rng),
        }
        return params | ({"summary": self._summary.init(rng)} if socket.embedded else {})

    def _summarise(self, params: Params, embeddings: Sequence[Array]) -> Array:
        if "summary" not in params:
            return jnp.zeros((len(embeddings[0]), self.embedding_size))
        return self._summary(params["summary"], jnp.concatenate(embeddings, axis=1))

    def _known(self, x: Fields, stacks: Sequence[Tree]) -> Known:
        execution, rows, scalars = self.execution, count_rows(x), None
        if execution.has_scalar_references:
            shapes = [(rows, len(group.names)) if group.stacked else (rows,) for group in execution.groups]
            values = map(scalar_value, stacks, shapes, strict=True)
            scalars = jax.tree.map(lambda *parts: jnp.concatenate([p.reshape(rows, -1).T for p in parts]), *values)
        return Known(scalars, {name: exact_values(x[name], with_lists=True) for name in sorted(execution.others)}, {})

    def _with_outer(self, known: Known, context: Context) -> Known:
        return known._replace(outer=self.execution.outer(context))

    def _each_previous(self, previous: Fields | None) -> Sequence[Tree]:
        return [None] * len(self.execution.groups) if previous is None else previous.stacks()

    def embed(self, params: Params, x: Fields, previous: Fields | None) -> tuple[Array, Tree]:
        execution, stacks, embeddings, hidden = self.execution, x.stacks(), [], []
        known, rows = self._known(x, stacks), count_rows(x)
        for group, own, value, earlier in zip(
            execution.groups, params["groups"], stacks, self._each_previous(previous), strict=True
        ):
            if (codec := execution.codec(group)).embeds_references:
                unknown = (Exact.unknown((rows,)),) * len(self.references)
                near = self._with_outer(known, Context(jnp.zeros((rows, 0)), unknown, previous))
                beside = Context(group.repeated(jnp.zeros((rows, 0))), execution.references(group, near), earlier)
                embedding, h = group.run(codec.embed_beside, own, value, beside)
            else:
                embedding, h = group.run(codec.embed, own, value, earlier)
            embeddings.append(_side_by_side(embedding))
            hidden.append(h)
        read = [e for group, e in zip(execution.groups, embeddings, strict=True) if execution.is_read(group)]
        joined = jnp.concatenate([jnp.zeros((rows, 0)), *read], axis=1)
        return self._summarise(params, embeddings), _Embedded(joined, tuple(hidden), known)

    def predict(self, params: Params, context: Context, h: _Embedded) -> tuple[Tree, ...]:
        execution, c = self.execution, context.vector
        conditions = self._decoder(c.shape[1])(params["decoder"], c, h.embeddings)  # [F, H, B]
        known = self._with_outer(h.known, context)

        def predict_group(group: Group, own: Params, condition: Array, previous: Tree, hidden: Tree) -> Tree:
            if group.stacked:
                vector = condition.transpose(2, 0, 1)
            else:
                passed = _columns(
                    jnp.concatenate([c, h.embeddings], axis=1), execution.passed_columns(group, c.shape[1])
                )
                vector = jnp.concatenate([condition[0].T, passed], axis=1)
            inside = Context(vector, execution.references(group, known), previous)
            return group.run(execution.codec(group).predict, own, inside, hidden)

        parts = jax.lax.split(conditions, [len(group.names) for group in execution.groups])
        previous = self._each_previous(context.previous)
        return tuple(map(predict_group, execution.groups, params["groups"], parts, previous, h.stacks, strict=True))

    def inputs(
        self, params: Params, context: Context, h: _Embedded, names: Sequence[str]
    ) -> tuple[Array, dict[str, Context]]:
        """Give what the `networks` of these leaves read, and the rest of each one's context."""
        execution, c = self.execution, context.vector
        nodes, known = np.array([execution.nodes[name] for name in names]), self._with_outer(h.known, context)

        def rest(name: str) -> Context:
            number, member = execution.grouping.places[name]
            references = execution.references(execution.groups[number], known, np.array(member))
            return Context(c[:, :0], references, context.previous and context.previous[name])

        inputs = self._decoder(c.shape[1])(params["decoder"], c, h.embeddings, nodes, method="inputs")
        return inputs, {name: rest(name) for name in names}

    def networks(self, params: Params, names: Sequence[str]) -> list[NodeNetwork]:
        """Give views of these fields' own parts of the decoder, which must not be "attention"."""
        decoder: Any = DECODERS[self.decoder_name]
        nodes = np.array([self.execution.nodes[name] for name in names])
        return decoder.networks(params["decoder"], self.execution.wiring, self._decoder_sizes, nodes)

    def loss(self, params: Params, x: Fields, d: tuple[Tree, ...]) -> Fields:
        execution = self.execution
        parts = zip(execution.groups, params["groups"], x.stacks(), d, strict=True)
        return execution.grouping.split([group.run(execution.codec(group).loss, *inputs) for group, *inputs in parts])

    def sample(self, params: Params, noise: Noise, context: Context, plan: Plan) -> Draw:
        grouping, decoder = self.execution.grouping, self._decoder(context.vector.shape[1])
        pieces, report = Ancestral(self.execution, decoder, params, noise, context, plan).run()
        return Draw(
            grouping.split([piece.value for piece in pieces]),
            grouping.split([piece.source for piece in pieces]) if plan.copies else None,
            self._summarise(params, [_side_by_side(piece.embedding) for piece in pieces]),
            report,
        )


def _side_by_side(embeddings: Array) -> Array:
    """Turn a stack's embeddings [B, G, E] into [B, G E]."""
    return embeddings.reshape(len(embeddings), int(np.prod(embeddings.shape[1:])))


def _columns(matrix: Array, columns: np.ndarray) -> Array:
    """Take sorted columns as slices, whose gradient is far cheaper than a gather's."""
    runs = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1) if len(columns) else []
    return jnp.concatenate([matrix[:, :0], *(matrix[:, run[0] : run[-1] + 1] for run in runs)], axis=1)
