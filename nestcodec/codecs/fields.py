"""What every struct shares: the encoder, decoder, sampler and loss over fields that have parents.

A struct's value is a tuple with an entry for each `Group`. Nodes are numbered group by group.
Axes: B rows, F nodes, G members of a group, H the width of a decoder's output.
"""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property
from itertools import groupby
from typing import Literal, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.decoders import AttentionDecoder, EdgeDecoder, Wiring
from nestcodec.codecs.layers import Dense, Network, activation
from nestcodec.codecs.noise import Noise
from nestcodec.codecs.plan import Draw, Plan, Report, blank_source
from nestcodec.codecs.pooled import PooledDecoder
from nestcodec.codecs.protocol import Codec, Params, Socket
from nestcodec.codecs.stacking import Group, group_fields
from nestcodec.codecs.values import Anchor, Array, Tree, anchored, anchors_in, count_rows
from nestcodec.errors import NestcodecError

DecoderName = Literal["edges", "attention", "pooled"]
DECODERS = {"edges": EdgeDecoder, "attention": AttentionDecoder, "pooled": PooledDecoder}
_MOST_FIELDS_FOR_EDGES = 80
_WIDEST_EMBEDDING = 512


class Summary(hk.Module):
    """The struct's embedding: a residual MLP over its fields' embeddings, so that it starts by losing nothing."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__("summary")
        self.narrow = Dense(inputs, outputs, name="narrow") if outputs < inputs else None
        self.hidden = Dense(inputs, width, name="hidden")
        self.out = Dense(width, outputs, gain=0.1, name="out")

    def __call__(self, x: Array) -> Array:
        return (x if self.narrow is None else self.narrow(x)) + self.out(activation(self.hidden(x)))


class Progress(NamedTuple):
    """What sampling carries from one node to the next."""

    memory: Tree  # the decoder's
    changed: Array  # [F, B], in a counterfactual
    levels: Anchor | None  # [F, B], if any field is linked to a sibling
    report: Report


@dataclass(frozen=True, eq=False, repr=False)
class FieldsCodec(Codec):
    """P(x | c) = Π_k P_k(x_k | H(c, {e_i : i a parent of k})). A subclass says who the parents are.

    Args:
        fields: the codec of each field.
        decoder: the network H. By default "edges", or "pooled" for a wide struct; "attention" is the paper's.
        width, layers: the decoder's size.
        links: for some fields, a parent whose exact value they are measured from. `fit` finds these.
        sinks: fields that depend on the others but are parents of none, such as keys and free text.
    """

    fields: Mapping[str, Codec]
    _: KW_ONLY
    decoder: DecoderName | None = None
    width: int = 32
    layers: int = 3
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
    def groups(self) -> tuple[Group, ...]:
        return group_fields({name: self.fields[name] for name in self.parents})

    @cached_property
    def _nodes(self) -> dict[str, int]:
        return {name: node for node, name in enumerate(name for group in self.groups for name in group.names)}

    @cached_property
    def _parent_mask(self) -> np.ndarray:
        mask = np.zeros((len(self._nodes),) * 2, bool)
        for name, parents in self.parents.items():
            mask[self._nodes[name], [self._nodes[parent] for parent in parents]] = True
        return mask

    @cached_property
    def _linked_nodes(self) -> np.ndarray:
        """[F]: the node that each is linked to, or -1."""
        return np.array([self._nodes[self.links[name]] if name in self.links else -1 for name in self._nodes])

    def _span(self, group: Group) -> slice:
        return slice(self._nodes[group.names[0]], self._nodes[group.names[-1]] + 1)

    def _has_children(self, group: Group) -> bool:
        return bool(self._parent_mask[:, self._span(group)].any())

    @cached_property
    def signature(self) -> Hashable | None:
        kinds = tuple((group.codec.signature, len(group.names)) for group in self.groups)
        shape = (self._parent_mask.tobytes(), self._linked_nodes.tobytes(), self.decoder, self.width, self.layers)
        return None if any(signature is None for signature, _ in kinds) else ("struct", kinds, shape)

    @cached_property
    def _joined_size(self) -> int:
        return sum(codec.embedding_size for codec in self.fields.values())

    @property
    def embedding_size(self) -> int:
        return min(self._joined_size, _WIDEST_EMBEDDING)

    def pack(self, values: Mapping[str, Tree]) -> Tree:
        """Turn a tree for each field into the struct's tree, on the host."""
        return tuple(group.pack([values[name] for name in group.names]) for group in self.groups)

    def unpack(self, tree: Tree) -> dict[str, Tree]:
        """Split a value, or any tree shaped like one, by field."""
        parts = zip(self.groups, tree, strict=True)
        found = {name: group.member(part, index) for group, part in parts for index, name in enumerate(group.names)}
        return {name: found[name] for name in self.fields}

    def blank(self, rows: int, room: int = 1) -> Tree:
        def blank(group: Group) -> Tree:
            value = group.codec.blank(rows, room)
            return (
                jax.tree.map(lambda a: jnp.repeat(a[:, None], len(group.names), 1), value) if group.stacked else value
            )

        return tuple(map(blank, self.groups))

    @cached_property
    def _wiring(self) -> Tree:
        """A function from the width of c to the `Wiring`."""
        sizes = [group.codec.embedding_size * self._has_children(group) for group in self.groups for _ in group.names]
        order = np.array([self._nodes[name] for name in self.parents])
        return cache(lambda condition_size: Wiring(condition_size, np.array(sizes), self._parent_mask, order))

    def _decoder(self, condition_size: int) -> Network:
        name = self.decoder or ("edges" if len(self.fields) <= _MOST_FIELDS_FOR_EDGES else "pooled")
        return Network(DECODERS[name], self._wiring(condition_size), self.width, self.layers)

    def _passed_columns(self, group: Group, condition_size: int) -> np.ndarray:
        """Give the columns of c and of its parents' embeddings that a composite field gets whole."""
        if group.stacked or not group.codec.composite:
            return np.zeros(0, int)
        return np.flatnonzero(self._wiring(condition_size).reads[self._span(group).start])[-_WIDEST_EMBEDDING:]

    @property
    def _summary(self) -> Network:
        return Network(Summary, self._joined_size, self.embedding_size, self.width)

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        def init_group(group: Group) -> Params:
            size = self.width + len(self._passed_columns(group, socket.condition_size))
            inner = Socket(size, socket.embedded or self._has_children(group))
            return group.pack([self.fields[name].init(rng, inner) for name in group.names], axis=0)

        params = {
            "groups": list(map(init_group, self.groups)),
            "decoder": self._decoder(socket.condition_size).init(rng),
        }
        return params | ({"summary": self._summary.init(rng)} if socket.embedded else {})

    def _summarise(self, params: Params, embeddings: Sequence[Array]) -> Array:
        if "summary" not in params:
            return jnp.zeros((len(embeddings[0]), self.embedding_size))
        return self._summary(params["summary"], jnp.concatenate(embeddings, axis=1))

    def _link(self, x: Tree) -> Tree:
        """Give each linked field its sibling's value."""
        rows = count_rows(x)
        levels = [
            _level(part, (rows, len(g.names)) if g.stacked else (rows,)) for g, part in zip(self.groups, x, strict=True)
        ]
        joined = jax.tree.map(lambda *parts: jnp.concatenate([part.reshape(rows, -1) for part in parts], 1), *levels)

        def link(group: Group, part: Tree) -> Tree:
            nodes = self._linked_nodes[self._span(group)]
            sibling = Anchor(
                joined.coarse[:, nodes], joined.fine[:, nodes], joined.known[:, nodes] & (nodes >= 0)[None]
            )
            sibling = sibling if group.stacked else Anchor(*(column[:, 0] for column in sibling))
            return anchored(part, sibling, "sibling") if (nodes >= 0).any() else part

        return tuple(map(link, self.groups, x))

    def encode(self, params: Params, x: Tree) -> tuple[Array, Tree]:
        rows, embeddings, contexts = count_rows(x), [], []
        for group, own, part in zip(self.groups, params["groups"], self._link(x) if self.links else x, strict=True):
            embedding, context = group.run(group.codec.encode, own, part)
            embeddings.append(embedding.reshape(rows, len(group.names) * group.codec.embedding_size))
            contexts.append(context)
        read = [e for group, e in zip(self.groups, embeddings, strict=True) if self._has_children(group)]
        return self._summarise(params, embeddings), (jnp.concatenate([jnp.zeros((rows, 0)), *read], 1), tuple(contexts))

    def decode(self, params: Params, c: Array, h: Tree) -> Tree:
        embeddings, contexts = h
        conditions = self._decoder(c.shape[1])(params["decoder"], c, embeddings)

        def decode_group(group: Group, own: Params, condition: Array, context: Tree) -> Tree:
            if group.stacked:
                return group.run(group.codec.decode, own, condition.transpose(2, 0, 1), context)
            passed = _columns(jnp.concatenate([c, embeddings], axis=1), self._passed_columns(group, c.shape[1]))
            return group.codec.decode(own, jnp.concatenate([condition[0].T, passed], axis=1), context)

        parts = jax.lax.split(conditions, [len(group.names) for group in self.groups])
        return tuple(map(decode_group, self.groups, params["groups"], parts, contexts))

    def loss(self, params: Params, x: Tree, d: Tree) -> Tree:
        parts = zip(self.groups, params["groups"], x, d, strict=True)
        return tuple(group.run(group.codec.loss, *inputs) for group, *inputs in parts)

    def sample(self, params: Params, noise: Noise, c: Array, plan: Plan) -> Draw:
        return _Sampler(self, params, noise, c, plan).run()


def _columns(matrix: Array, columns: np.ndarray) -> Array:
    """Take sorted columns as slices, whose gradient is far cheaper than a gather's."""
    runs = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1) if len(columns) else []
    return jnp.concatenate([matrix[:, :0], *(matrix[:, run[0] : run[-1] + 1] for run in runs)], axis=1)


def _level(x: Tree, shape: tuple[int, ...]) -> Anchor:
    """Give a field's value as an anchor, which is unknown unless the field is one number or class."""
    anchor = anchors_in(x, jnp.ones(shape, bool))
    return anchor if isinstance(anchor, Anchor) else Anchor(jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(shape, bool))


class _Sampler:
    """Ancestral sampling. A run of stacked fields is one loop, so compilation grows with groups, not with fields."""

    def __init__(self, struct: FieldsCodec, params: Params, noise: Noise, c: Array, plan: Plan) -> None:
        self.struct, self.params, self.noise, self.c, self.plan = struct, params, noise, c, plan
        self.decoder = struct._decoder(c.shape[1])
        self.place = {name: (g, m) for g, group in enumerate(struct.groups) for m, name in enumerate(group.names)}

    def run(self) -> Draw:
        struct, rows = self.struct, len(self.c)
        shape = (len(struct.fields), rows)
        progress = Progress(
            self.decoder(self.params["decoder"], self.c, method="start"),
            None if self.plan.factual is None else jnp.zeros(shape, bool),
            _level(None, shape) if struct.links else None,
            Report.quiet(rows),
        )
        pieces: list[list[Tree]] = [[] for _ in struct.groups]
        for stacked, run in groupby(struct.parents, lambda name: struct.groups[self.place[name][0]].stacked):
            names = list(run)
            for batch in [names] if stacked else [[name] for name in names]:
                progress, drawn = (self._loop if stacked else self._single)(progress, batch)
                for number, piece in drawn.items():
                    pieces[number].append(piece)
        joined = [p[0] if len(p) == 1 else jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), *p) for p in pieces]
        values, sources, embeddings = zip(*joined, strict=True)
        flat = [e.reshape(rows, int(np.prod(e.shape[1:]))) for e in embeddings]
        return Draw(
            values, sources if self.plan.copies else None, struct._summarise(self.params, flat), progress.report
        )

    def _draw(self, progress: Progress, number: int, member: Array, node: Array, condition: Array) -> Draw:
        group = self.struct.groups[number]
        plan = self.plan.narrowed(lambda tree: group.member(tree[number], member))
        if progress.changed is not None:
            parents = jnp.asarray(self.struct._parent_mask)[node]
            plan = plan.but(disturbed=plan.disturbed | jnp.any(progress.changed & parents[:, None], axis=0))
        if progress.levels is not None:
            linked = jnp.asarray(self.struct._linked_nodes)[node]
            sibling = Anchor(*(part[linked] for part in progress.levels))
            plan = plan.but(sibling=sibling._replace(known=sibling.known & (linked >= 0)))
        params = group.member(self.params["groups"][number], member, axis=0)
        return group.codec.sample(params, self.noise.fold(node), condition, plan)

    def _note(self, progress: Progress, node: Array, embedding: Array, level: Anchor, report: Report) -> Progress:
        return Progress(
            self.decoder(self.params["decoder"], progress.memory, node, embedding, method="remember"),
            None if progress.changed is None else progress.changed.at[node].set(report.changed),
            progress.levels and jax.tree.map(lambda to, new: to.at[node].set(new), progress.levels, level),
            progress.report.merge(report),
        )

    def _single(self, progress: Progress, names: list[str]) -> tuple[Progress, dict[int, Tree]]:
        (number, _), node = self.place[names[0]], self.struct._nodes[names[0]]
        condition = self.decoder(self.params["decoder"], progress.memory, node, method="node")
        columns = jax.tree.leaves(progress.memory)[0]
        passed = columns[self.struct._passed_columns(self.struct.groups[number], self.c.shape[1])].T
        draw = self._draw(progress, number, 0, node, jnp.concatenate([condition, passed], axis=1))
        level = _level(draw.value, (len(self.c),))
        return self._note(progress, node, draw.embedding, level, draw.report), {number: draw[:3]}

    def _loop(self, progress: Progress, names: list[str]) -> tuple[Progress, dict[int, Tree]]:
        rows, groups = len(self.c), self.struct.groups
        numbers, members = np.array([self.place[name] for name in names]).T
        present, branches = np.unique(numbers, return_inverse=True)
        widest = max(groups[number].codec.embedding_size for number in present)
        values = {int(number): groups[number].codec.blank(rows) for number in present}
        blanks = {number: (value, blank_source(value, self.plan)) for number, value in values.items()}

        def step(progress: Progress, inputs: tuple[Array, Array, Array]) -> tuple[Progress, Tree]:
            branch, member, node = inputs
            condition = self.decoder(self.params["decoder"], progress.memory, node, method="node")

            def draw_from(number: int) -> Tree:
                draw = self._draw(progress, number, member, node, condition)
                embedding = jnp.pad(draw.embedding, ((0, 0), (0, widest - draw.embedding.shape[1])))
                return blanks | {number: draw[:2]}, embedding, _level(draw.value, (rows,)), draw.report

            drawn, embedding, level, report = jax.lax.switch(branch, [lambda n=n: draw_from(n) for n in blanks])
            return self._note(progress, node, embedding, level, report), (drawn, embedding)

        nodes = np.array([self.struct._nodes[name] for name in names])
        progress, (drawn, embeddings) = jax.lax.scan(step, progress, (branches, members, nodes))

        def piece(number: int) -> Tree:
            own = (*drawn[number], embeddings[..., : groups[number].codec.embedding_size])
            return jax.tree.map(lambda array: array[numbers == number].swapaxes(0, 1), own)

        return progress, {number: piece(number) for number in blanks}
