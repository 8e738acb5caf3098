"""Weights as the file holds them: by field path, without stacking or padding.

A linear layer is one matrix [outputs, inputs + 1], whose last column is the bias. Nothing here does arithmetic: it
only slices and joins. So, run on the parameters' positions in place of their values, it says where a saved weight goes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch
from urllib.parse import quote

import jax
import numpy as np

from nestcodec.codecs import (
    CategoricalCodec,
    Codec,
    EitherCodec,
    ListCodec,
    NumericalCodec,
    OptionalCodec,
)
from nestcodec.codecs.calendar import CalendarCodec
from nestcodec.codecs.numerical.heads import Heads
from nestcodec.codecs.protocol import FIXED, Params
from nestcodec.codecs.structs import FieldsCodec
from nestcodec.codecs.vector import VectorCodec
from nestcodec.errors import NestcodecError
from nestcodec.nn.decoders import ATTENTION_LAYERS, Wiring
from nestcodec.nn.pooled import routes
from nestcodec.runtime.compiled import initial_params, is_fixed
from nestcodec.storage.container import Weights

Named = Iterator[tuple[str, np.ndarray]]
Grouping = Sequence[tuple[Sequence[str], bool]]  # the fields of each group of a struct, and whether they are stacked
_HEAD_BLOCKS = len(Heads._fields)  # for each marginal of a number: the atoms' logits, then the mixture's parts


@dataclass(frozen=True)
class Parameters:
    """One codec's part of the parameters, which are keyed by their place in the tree."""

    arrays: Mapping[str, np.ndarray]
    grouping: Callable[[str, FieldsCodec], Grouping]
    prefix: str = "codec/"
    member: tuple[int, ...] = ()  # its place in each stack that holds it
    path: str = ""  # as the file spells it
    embedded: bool = False  # whether anything may read its embedding
    taken: set[str] = field(default_factory=set)  # the arrays that have been read, anywhere in the tree

    def __getitem__(self, name: str) -> np.ndarray:
        self.taken.add(self.prefix + name)
        return self.arrays[self.prefix + name][self.member]

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def names(self) -> list[str]:
        return [name.removeprefix(self.prefix) for name in self.arrays if name.startswith(self.prefix)]

    def inside(self, key: str, path: str = "", embedded: bool | None = None) -> Parameters:
        embedded = self.embedded if embedded is None else embedded
        return replace(self, prefix=f"{self.prefix}{key}/", path=self.path + path, embedded=embedded)

    def named(self, /, **weights: np.ndarray) -> Named:
        return ((f"{self.path}#{name}", array) for name, array in weights.items())

    def dense(self, module: str) -> np.ndarray:
        return np.hstack([self[f"{module}/weights"], self[f"{module}/bias"].T])

    def modules(self, name: str, module: str, *layers: str) -> Named:
        return self.named(**{f"{name}.{layer}": self.dense(f"{module}/~/{layer}") for layer in layers})

    def head(self, block: int) -> np.ndarray:
        line = self[f"head/head/line{block}"]
        return np.hstack([line[:, :1], self[f"head/head/weights{block}"][:, 1:], line[:, 1:]])


def field_path(name: str) -> str:
    return "/" + quote(name, safe=" ")


@dataclass(frozen=True)
class _Route:
    """Stands for any tree, and records the keys by which a part of it is reached."""

    keys: str = ""

    def __getitem__(self, key: object) -> _Route:
        return _Route(f"{self.keys}{key}/")

    __getattr__ = __getitem__


@singledispatch
def _weights(codec: Codec, params: Parameters) -> Named:
    """A user's codec keeps the names that it gave its own parameters. Its children's go where they would anywhere."""
    own = params.names()
    for name, part in codec.parts(_Route(), _Route()).items():
        route, path = part.params.keys, f"{params.path}:{quote(name, safe=' ')}"
        if len(codec.children) == 1 and not any(f"{key}/".startswith(route) for key in own):
            route = ""
        try:
            yield from _weights(part.codec, replace(params, prefix=params.prefix + route, path=path, embedded=True))
        except KeyError as error:
            raise NestcodecError(
                f"A {type(codec).__name__} keeps the parameters of {name!r} where `parts` does not say. Override it."
            ) from error
        if route:
            own = [key for key in own if not f"{key}/".startswith(route)]
        else:  # a wrapper has its child's parameters, and may add some beside them
            inherited = {key.split("/")[0] for key in own if params.prefix + key in params.taken} | {FIXED}
            own = [key for key in own if key.split("/")[0] not in inherited]
    yield from params.named(**{name: params[name] for name in own})


@_weights.register
def _categorical(codec: CategoricalCodec, params: Parameters) -> Named:
    classes = codec.count_classes()
    vectors = params["table/table/vectors"][:classes]
    return params.named(vectors=vectors, logits=params.head(0)[:classes], repeat=params.head(1))


@_weights.register
def _numerical(codec: NumericalCodec, params: Parameters) -> Named:
    vectors = params["table/table/vectors"]
    yield from params.named(no_atom=vectors[0])
    for number, marginal in enumerate(filter(None, (codec.marginal, codec.steps))):
        logits, *mixture = (params.head(_HEAD_BLOCKS * number + block) for block in range(_HEAD_BLOCKS))
        weights = {
            "vectors": vectors[number * len(logits) + 1 :][: len(marginal.atoms)],
            "logits": np.vstack([logits[: len(marginal.atoms)], logits[-1:]]),  # the last is that of a repeat
            "mixture": np.vstack(mixture),
            "blend": params["blend"][number],
        }
        yield from params.named(**{"steps." * number + name: array for name, array in weights.items()})


@_weights.register
def _calendar(codec: CalendarCodec, params: Parameters) -> Named:
    yield from _numerical(codec, params)
    yield from params.named(pace=params.inside("pace").head(0), pull=params["pull"])
    params = params.inside("long_gaps", ":long_gaps")
    for number in range(1 + bool(codec.steps)):
        mixture = np.vstack([params.head(_HEAD_BLOCKS * number + block) for block in range(1, _HEAD_BLOCKS)])
        prefix = "steps." * number
        yield from params.named(**{f"{prefix}mixture": mixture, f"{prefix}blend": params["blend"][number]})


@_weights.register
def _optional(codec: OptionalCodec, params: Parameters) -> Named:
    if codec.share != 1:
        yield from params.named(present=params.head(0))
    yield from _weights(codec.inner, params.inside("inner"))


@_weights.register
def _either(codec: EitherCodec, params: Parameters) -> Named:
    yield from _weights(codec.labels, params.inside("labels", ":labels"))
    yield from _weights(codec.other, params.inside("other", ":other"))


@_weights.register
def _list(codec: ListCodec, params: Parameters) -> Named:
    yield from params.named(another=params.head(0))
    yield from params.modules("history", "history/history", "hidden", "news", "keep")
    yield from params.modules("stop", "stop/conditioner", "trend", "first", "second")
    if not codec.item.composite:
        yield from params.modules("next", "next/conditioner", "trend", "first", "second")
    if "narrow/dense/weights" in params:
        yield from params.named(narrow=params.dense("narrow/dense"))
    yield from _weights(codec.item, params.inside("item", "[]", embedded=True))


@_weights.register
def _vector(codec: VectorCodec, params: Parameters) -> Named:
    return params.named(**{name: params[name] for name in params.names() if not name.startswith(FIXED)})


@_weights.register
def _struct(codec: FieldsCodec, params: Parameters) -> Named:
    members, nodes, parent_mask = codec.execution.members, codec.execution.nodes, codec.execution.parent_mask
    is_parent = {name: bool(parent_mask[:, node].any()) for name, node in nodes.items()}
    sizes, fields = [], []
    for number, (names, stacked) in enumerate(params.grouping(params.path, codec)):
        is_read = any(is_parent[name] for name in names)
        for member, name in enumerate(names):
            sizes.append(members[name].embedding_size * is_read)
            inner = params.inside(f"groups/{number}", field_path(name), params.embedded or is_parent[name])
            fields.append(replace(inner, member=inner.member + (member,) * stacked))
            yield from _weights(members[name], fields[-1])
    wiring = Wiring(0, np.array(sizes), parent_mask, np.array([nodes[name] for name in codec.parents]))
    decoder = params.inside("decoder")
    for inner, own in zip(fields, _DECODERS[codec.decoder_name](codec, wiring, decoder), strict=True):
        yield from inner.named(**{f"decoder.{name}": array for name, array in own.items()})
    if codec.decoder_name == "attention":
        layers = (f"{name}{layer}" for layer in range(codec.layers) for name in ATTENTION_LAYERS)
        yield from decoder.modules("attention", "attention", "condition", *layers)
    if params.embedded and "summary/summary/~/out/weights" in params:
        narrow = ["narrow"] * ("summary/summary/~/narrow/weights" in params)
        yield from params.modules("summary", "summary/summary", "hidden", "out", *narrow)


def _node_layers(codec: FieldsCodec, params: Parameters, node: int, first: np.ndarray) -> Weights:
    layers = [(first, params["~/nodes/bias"][node])]
    layers += [(params[f"~/nodes/weights{n}"][node], params[f"~/nodes/bias{n}"][node]) for n in range(codec.layers - 1)]
    return {f"layer{number}": np.hstack(layer) for number, layer in enumerate(layers)}


def _read_columns(weights: np.ndarray, reads: np.ndarray) -> np.ndarray:
    return weights[:, np.append(np.ones(weights.shape[1] - len(reads), bool), reads)]  # c comes first


def _edges(codec: FieldsCodec, wiring: Wiring, params: Parameters) -> Iterator[Weights]:
    params = params.inside("edges")
    for node, (weights, reads) in enumerate(zip(params["edge_weights"], wiring.reads, strict=True)):
        yield _node_layers(codec, params, node, _read_columns(weights, reads))


def _pooled(codec: FieldsCodec, wiring: Wiring, params: Parameters) -> Iterator[Weights]:
    params, direct = params.inside("pooled"), routes(wiring, codec.direct_parents).real.sum(axis=1)
    readers = [codec.execution.nodes[name] for name in codec.whole_readers]
    for node, weights in enumerate(params["weights"]):
        padding = np.arange(direct[node] - direct.max(), 0) - codec.pool
        first = np.delete(weights, padding, axis=1)
        if node in readers:
            first = _read_columns(params["~/whole/weights"][readers.index(node)], wiring.reads[node])
        own = _node_layers(codec, params, node, first)
        if wiring.parents[:, node].any():
            own["message"] = params["messages"][node, :, : wiring.sizes[node]]
        yield own


def _attention(codec: FieldsCodec, wiring: Wiring, params: Parameters) -> Iterator[Weights]:
    params = params.inside("attention")
    for node, query in enumerate(params["queries"]):
        token = np.vstack([params["tokens"][node, : wiring.sizes[node]], params["places"][:, node]]).T
        yield {"query": query} | ({"token": token} if wiring.parents[:, node].any() else {})


_DECODERS = {"edges": _edges, "pooled": _pooled, "attention": _attention}


def by_field(codec: Codec, params: Parameters) -> Weights:
    return {"#condition": params.arrays["condition"][0], **dict(_weights(codec, params))}


def _grouping(path: str, struct: FieldsCodec) -> Grouping:
    return [(group.names, group.stacked) for group in struct.execution.groups]


def export(codec: Codec, params: Params) -> Weights:
    """Give what training learned. A built-in codec's fixed tables follow from its description, and are left out."""
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(params)
    }
    return by_field(codec, Parameters(arrays, _grouping))


def assemble(codec: Codec, weights: Weights) -> Params:
    """Undo `export`. Padding, and the weights of edges that the graph lacks, are zero."""
    leaves, tree = jax.tree.flatten_with_path(initial_params(codec, 0))
    starts = [np.asarray(leaf) if is_fixed(path) else np.zeros_like(leaf) for path, leaf in leaves]
    flat = np.concatenate([start.ravel() for start in starts], dtype=np.float64)  # which holds any 32-bit value
    ends = np.cumsum([start.size for start in starts])
    positions = [np.arange(end - start.size, end).reshape(start.shape) for start, end in zip(starts, ends, strict=True)]
    places = export(codec, jax.tree.unflatten(tree, positions))
    for name in sorted(places.keys() | weights.keys()):
        if name not in weights and FIXED in name.partition("#")[2].split("/"):  # format 1 held no fixed tables
            continue
        if name not in places or name not in weights or weights[name].shape != places[name].shape:
            raise NestcodecError(f"The weights {name!r} do not fit the model's codecs. Has one of your own changed?")
        flat[places[name]] = weights[name]
    return jax.tree.unflatten(
        tree, [np.array(flat[own], start.dtype) for own, start in zip(positions, starts, strict=True)]
    )
