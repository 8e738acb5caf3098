"""The order in which a struct's fields are drawn: as its graph and its rules require, and otherwise as it prefers."""

from collections.abc import Mapping
from functools import cached_property

import networkx as nx

from nestcodec.common.names import Path, is_inside
from nestcodec.constraints.ordering import preferred_order
from nestcodec.rules import Field
from nestcodec.schemas.bindings.struct import TEXT_TURN, StructBinding


class Precedence:
    def __init__(self, struct: StructBinding, fields: Mapping[str, Field | None]) -> None:
        self._parts, self._structure = struct.parts, struct.structure
        self._preferred, codec = list(self._structure.parents), struct.codec
        if struct.is_order_free or (self._structure.is_causal and codec.order is None):
            self._preferred = preferred_order(fields, codec.direct_parents if codec.decoder_name == "pooled" else None)
        # Within one of these sets, any order will do.
        free = [self._preferred] if struct.is_order_free else self._structure.blocks
        self._block = {name: at for at, block in enumerate(free) for name in block if name not in self._structure.sinks}
        self._before = nx.DiGraph({name: [] for name in self._preferred})
        for name, part in self._parts.items():
            referred = {path[0] for path in part.codec.references} & self._parts.keys() - {name}
            parents = () if struct.is_order_free else self._structure.parents[name]
            fixed = [parent for parent in parents if not self._are_free(name, parent)]
            self._before.add_edges_from((parent, name) for parent in (*fixed, *referred))

    def __contains__(self, name: str) -> bool:
        return name in self._parts

    def _are_free(self, one: str, other: str) -> bool:
        return self._block.get(one, -1) == self._block.get(other, -2)

    def may_follow(self, effect: Path, cause: Path) -> bool:
        """The paths start in this struct."""
        if self._are_free(effect[0], cause[0]):
            return not nx.has_path(self._before, effect[0], cause[0])
        # The user's edges may name parts of the two fields, and then say that nothing else of them is related.
        edges = [edge for edge in self._structure.edges if (edge[0][0], edge[1][0]) == (cause[0], effect[0])]
        is_named = any(_overlap(cause, start) and _overlap(effect, end) for start, end in edges)
        return cause[0] in self._structure.parents[effect[0]] and (is_named or not edges)

    def follows(self, effect: Path, cause: Path) -> bool:
        return self._places[cause[0]] < self._places[effect[0]]

    def is_seen_with(self, name: str, other: str) -> bool:
        """Say whether every effect of one field is an effect of its parent `other` too."""
        readers = (own for child, own in self._structure.parents.items() if child != other and name in own)
        return self._are_free(name, other) or all(other in parents for parents in readers)

    def require(self, effect: Path, cause: Path) -> None:
        self._before.add_edge(cause[0], effect[0])
        if not self.follows(effect, cause):
            del self._places

    @cached_property
    def _places(self) -> dict[str, int]:
        """A field that must wait for a text waits for them all, since a run of texts compiles once."""
        turns = {name: part.turn for name, part in self._parts.items()}

        def rank(place: int, name: str) -> tuple[int, int]:
            waits = turns[name] < TEXT_TURN and any(turns[one] == TEXT_TURN for one in self._before.predecessors(name))
            return 4 * (name in self._structure.sinks) + (TEXT_TURN if waits else turns[name]), place + waits * len(
                turns
            )

        ranks = {name: rank(place, name) for place, name in enumerate(self._preferred)}
        return {name: place for place, name in enumerate(nx.lexicographical_topological_sort(self._before, ranks.get))}

    @property
    def order(self) -> list[str]:
        return list(self._places)


def _overlap(one: Path, other: Path) -> bool:
    return is_inside(one, other) or is_inside(other, one)
