"""The leaves that a causal graph places, with views of their weights and the causes whose effects are targeted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from nestcodec.codecs import Codec, ListCodec, OptionalCodec
from nestcodec.codecs.moments import Targetable
from nestcodec.codecs.protocol import Params
from nestcodec.codecs.structs import FieldsCodec
from nestcodec.codecs_causal.struct import CausalStructCodec, causal_structs
from nestcodec.common.names import Path
from nestcodec.nn.decoders import NodeNetwork

_FEW_VALUES = 7  # a number with more is not a set of arms, but a dose
_COMMON_ATOM = 0.1  # the share from which one value of a dose, such as zero, counts as an arm too
_SPARE_SHARE = 4  # one in this many hidden units may be spared for causes
POSITION_TERMS = 2  # that a field in a list has too


class Terms(NamedTuple):
    """The functions of a field that targeting sees: whether it is in each of some classes, and perhaps its value."""

    classes: np.ndarray
    has_value: bool

    @staticmethod
    def of(leaf: Targetable) -> Terms:
        shares = leaf.class_shares
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        if leaf.is_number and (shares.sum() < 0.999 or len(order) > _FEW_VALUES):
            return Terms(order[shares[order] >= _COMMON_ATOM][:2], True)
        # The commonest class is the baseline, unless some are left out.
        return Terms(order[1:] if len(order) <= _FEW_VALUES else order[: _FEW_VALUES - 1], False)

    @property
    def size(self) -> int:
        return len(self.classes) + self.has_value


class Cause(NamedTuple):
    mechanism: Mechanism
    lag: int  # in items of its list


class Adjustment(NamedTuple):
    """What a cause is predicted from: these of its siblings, and its own mechanism if that reads no others."""

    cause: Mechanism
    covariates: tuple[str, ...]
    by_mechanism: bool


@dataclass(eq=False)
class Mechanism:
    """Writing to `network` or `params` changes the model's parameters.

    Attributes:
        lists: the paths of the lists around it.
        codec, params: of the field, with its "is it null?" if it has one.
    """

    path: Path
    lists: tuple[Path, ...]
    struct: CausalStructCodec
    network: NodeNetwork
    codec: Codec
    params: Params
    causes: list[Cause] = field(default_factory=list)

    @property
    def terms(self) -> Terms:
        return Terms.of(leaf_of(self.codec))

    @property
    def spare(self) -> np.ndarray:
        """The hidden units that training leaves idle, so that each can then carry one term of a cause."""
        count = sum(cause.mechanism.terms.size for cause in self.causes)
        return self.struct.width - 1 - np.arange(count + POSITION_TERMS * bool(count and self.lists))

    def adjustment(self, cause: Cause) -> Adjustment:
        """Adjust a sibling only for this field's other parents. Its own further parents would only add noise."""
        parents, name = cause.mechanism.struct.parents, cause.mechanism.path[-1]
        graph = nx.DiGraph({child: list(own) for child, own in parents.items()})
        affected = nx.ancestors(graph, name) | {name}
        is_sibling = not cause.lag and cause.mechanism.path[:-1] == self.path[:-1]
        others = parents[self.path[-1]] if is_sibling else parents[name]
        covariates = tuple(other for other in others if other not in affected)
        return Adjustment(cause.mechanism, covariates, set(parents[name]) <= set(covariates))


def leaf_of(codec: Codec) -> Any:
    return codec.inner if isinstance(codec, OptionalCodec) else codec


def leaf_params(codec: Codec, params: Params) -> Params:
    return params["inner"] if isinstance(codec, OptionalCodec) else params


class Anything:
    """Stands for a distribution of any shape, where only the parameters are wanted of `Codec.parts`."""

    def __getitem__(self, key: object) -> Anything:
        return self

    __getattr__ = __getitem__


def placed_leaves(struct: CausalStructCodec) -> list[str]:
    """The attention decoder gives no node a network of its own, so it is left as it was trained."""
    placed = () if struct.decoder_name == "attention" else struct.graph.nodes
    leaves = ((name, leaf_of(struct.fields[name])) for name in placed)
    # One that sums a list has no signature, and no rows that can be taken apart.
    return [name for name, leaf in leaves if leaf.signature and isinstance(leaf, Targetable) and Terms.of(leaf).size]


def inner_structs(codec: Codec) -> list[str]:
    """Name the children that hold a causal struct. A user's composite is not entered."""
    entered = isinstance(codec, FieldsCodec | ListCodec | OptionalCodec)
    return [name for name, child in codec.children.items() if entered and causal_structs(child)]


def _walk(codec: Codec, params: Params, path: Path, lists: tuple[Path, ...]) -> Iterator[Mechanism]:
    names = placed_leaves(codec) if isinstance(codec, CausalStructCodec) else []
    parts = codec.parts(params, Anything()) if names or inner_structs(codec) else {}
    if names and isinstance(codec, CausalStructCodec):
        for name, network in zip(names, codec.networks(params, names), strict=True):
            yield Mechanism((*path, name), lists, codec, network, parts[name].codec, parts[name].params)
    for name in inner_structs(codec):
        inside = (*path, name) if isinstance(codec, FieldsCodec) else path
        around = (*lists, path) if isinstance(codec, ListCodec) else lists
        yield from _walk(codec.children[name], parts[name].params, inside, around)


def _is_derived(mechanism: Mechanism) -> bool:
    """An equation has nothing that training could shrink."""
    return getattr(leaf_of(mechanism.codec), "is_derived", False)


def find_mechanisms(codec: Codec, params: Params) -> list[Mechanism]:
    """Give those at either end of a named edge. `params` is the codec's own tree of NumPy arrays."""
    found = {mechanism.path: mechanism for mechanism in _walk(codec, params, (), ())}
    edges = [
        (found[(*path, *cause)], found[(*path, *effect)])
        for path, struct in causal_structs(codec).items()
        for cause, effect in struct.graph.edges
        if (*path, *cause) in found and (*path, *effect) in found and not _is_derived(found[(*path, *effect)])
    ]
    treatments = dict.fromkeys(cause for cause, _ in edges if cause.lists and not cause.terms.has_value)
    for effect in found.values():
        # A cause in another list has no one value for the effect's row.
        named = [cause for cause, end in edges if end is effect and effect.lists[: len(cause.lists)] == cause.lists]
        lagged = [cause for cause in treatments if cause.lists == effect.lists and cause is not effect]
        # Where the spare units are too few, treatments come first: they are few-valued, and have causes themselves.
        named = sorted(dict.fromkeys(named), key=lambda one: (one.terms.has_value, -len(one.network.columns)))
        for cause in [*(Cause(one, 0) for one in named), *(Cause(one, 1) for one in lagged)]:
            if sum(one.mechanism.terms.size for one in (*effect.causes, cause)) <= effect.struct.width // _SPARE_SHARE:
                effect.causes.append(cause)
    needed = {cause.mechanism for mechanism in found.values() for cause in mechanism.causes}
    return [mechanism for mechanism in found.values() if mechanism.causes or mechanism in needed]
