"""Structs whose fields follow a causal graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from nestcodec.codecs import Codec
from nestcodec.codecs.structs import FieldsCodec
from nestcodec.codecs_causal.graph import CausalGraph
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError, suggestion

ROLES = ("causes", "effects")
_MOST_WHOLE_READERS = 8  # each costs as much as dozens of pooled fields
_MOST_FIELDS_READ_WHOLE = 1000


@dataclass(frozen=True, eq=False, repr=False)
class CausalStructCodec(FieldsCodec):
    """Each field is conditioned on c and on its parents alone (Hernandez and Boussard, ICLR 2023 Tiny Papers).

    It goes wherever a `StructCodec` goes. The answers to causal questions are only as right as the graph.

    Args:
        graph: (cause, effect) pairs of field names, or a `networkx.DiGraph`.
        others: "causes" or "effects", the role of the fields that the graph leaves out.
        order: in which fields are drawn where the graph leaves a choice. It has no causal meaning.

    >>> from nestcodec import NumericalCodec
    >>> fields = {name: NumericalCodec() for name in ("outcome", "dose", "age")}
    >>> CausalStructCodec(fields, [("dose", "outcome")], others="causes")
    CausalStruct
    ├─ outcome: Numerical  <- dose, age
    ├─ dose: Numerical  <- age
    └─ age: Numerical  (among the other causes)
    """

    graph: Any
    others: str | Mapping[str, str] | None = None
    order: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.graph, CausalGraph):
            object.__setattr__(self, "graph", CausalGraph.over_siblings(self.graph))
        for name in self.graph.nodes:
            if name not in self.fields:
                raise NestcodecError(f"The graph names {name!r}, which is not a field. {suggestion(name, self.fields)}")
        for role in self.others.values() if isinstance(self.others, Mapping) else [self.others]:
            if role is not None and role not in ROLES:
                raise NestcodecError(f"`others` takes 'causes' or 'effects', not {role!r}.")
        self.graph.parents(list(self.fields))

    def _role(self, name: str) -> str | None:
        return self.others.get(name) if isinstance(self.others, Mapping) else self.others

    @cached_property
    def _in_order(self) -> list[str]:
        return list(dict.fromkeys([*(self.order or ()), *self.fields]))

    @cached_property
    def _left_out(self) -> list[str]:
        return [name for name in self._in_order if name not in self.graph.nodes and name not in self.sinks]

    @cached_property
    def unplaced(self) -> list[str]:
        """The fields that neither the graph nor `others` gives a place."""
        return [name for name in self._left_out if self._role(name) is None]

    @cached_property
    def whole_graph(self) -> CausalGraph:
        """The graph, with the fields that `others` places."""
        causes, effects = (tuple(name for name in self._left_out if self._role(name) == role) for role in ROLES)
        return replace(self.graph, causes=causes, effects=effects)

    @cached_property
    def _placed_parents(self) -> dict[str, list[str]]:
        return self.whole_graph.parents(self._in_order)

    @cached_property
    def parents(self) -> Mapping[str, Sequence[str]]:
        refuse_unplaced([(name,) for name in self.unplaced])
        return self._placed_parents | {sink: list(self._placed_parents) for sink in self.sinks}

    def settled(self) -> Self:
        """In a wide struct, let the last few fields of the graph, whose effects are asked about, see every parent."""
        readers = []
        if self.decoder_name == "pooled" and len(self.fields) <= _MOST_FIELDS_READ_WHOLE:
            placed = ((name, parents) for name, parents in self.parents.items() if name in self.graph.nodes)
            readers = [name for name, parents in placed if len(parents) > self.direct_parents]
        return replace(super().settled(), whole_readers=readers[-_MOST_WHOLE_READERS:])

    def describe(self, child: str | None = None) -> str:
        if child is None:
            return "CausalStruct"
        for role in ROLES:
            if child in getattr(self.whole_graph, role):
                return f"(among the other {role})"
        parents = self._placed_parents.get(child)
        if parents is None:
            return "" if child in self.sinks else "(not placed)"
        parents = list(filter(set(parents).__contains__, self.fields))
        if len(parents) > 10:
            return f"<- {', '.join(parents[:8])} and {len(parents) - 8} more"
        return f"<- {', '.join(parents)}" if parents else ""


def causal_structs(codec: Codec) -> dict[Path, CausalStructCodec]:
    return {path: struct for path, struct in codec.field_codecs() if isinstance(struct, CausalStructCodec)}


def unplaced(codec: Codec) -> list[Path]:
    return [(*path, name) for path, struct in causal_structs(codec).items() for name in struct.unplaced]


def refuse_unplaced(paths: Sequence[Path]) -> None:
    if paths:
        raise NestcodecError(
            f"The graph leaves out {', '.join(repr(dotted(path)) for path in paths)}, and no guess is safe. Add "
            "each to the graph, as a lone node if it is unrelated, or pass others='causes' or others='effects' "
            "(--others on the command line)."
        )
