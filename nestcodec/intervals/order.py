"""What the graph says is settled before a treatment, and so may be adjusted for."""

from collections.abc import Collection, Iterable

import networkx as nx
import pyarrow as pa

from nestcodec.common.names import Path, is_inside
from nestcodec.schemas.bindings import Binding

_START, _END = "start", "end"


class CausalOrder:
    """The graph of one record, in which a list has a single item. Each field has a start and an end, around its parts.

    Attributes:
        rank: each field's place in an order that puts causes first.
        keys: the fields, such as keys and free text, that are causes of nothing.
    """

    def __init__(self, root: Binding) -> None:
        self._graph, self._top = nx.DiGraph(), root.content.structure
        self.rank: dict[Path, int] = {}
        self.keys: set[Path] = set()
        self._add(root)

    def _add(self, binding: Binding) -> None:
        content, path = binding.content, binding.path
        self.rank.setdefault(path, len(self.rank))
        self._graph.add_edge((path, _START), (path, _END))
        if content.item is not None:
            self._add(content.item)
        elif (structure := content.structure) is not None and pa.types.is_struct(content.type):
            self.keys.update((*path, name) for name in structure.sinks)
            for name, parents in structure.parents.items():
                self._add(content.parts[name])
                causes = [(path, _START), *(((*path, parent), _END) for parent in parents)]
                self._graph.add_edges_from((cause, ((*path, name), _START)) for cause in causes)
                self._graph.add_edge(((*path, name), _END), (path, _END))

    def placed(self, path: Path) -> Path:
        """Give the field, or the one around it if its codec takes that whole."""
        return path if path in self.rank else self.placed(path[:-1])

    def downstream(self, paths: Iterable[Path]) -> set[Path]:
        """Give these fields, their parts, their descendants, and the structs and lists that hold any of those."""
        starts = [(self.placed(path), _START) for path in paths]
        return {path for layer in nx.bfs_layers(self._graph, starts) for path, _ in layer}

    def follows(self, effects: Iterable[Path], causes: Iterable[Path]) -> bool:
        """Say whether any of the `effects` is downstream of the `causes`."""
        return not self.downstream(causes).isdisjoint(map(self.placed, effects))

    def bearing_on(self, paths: Iterable[Path], fixed: Collection[Path]) -> set[str]:
        """Name the record's fields that are, hold or cause these, other than through fields that are `fixed`.

        What only causes a treatment is left out: adjusting for it removes no bias, and widens the interval.
        """
        needed = {path[0] for path in paths}
        for name, parents in reversed(list(self._top.parents.items() if self._top else ())):
            needed.update(parents if name in needed and (name,) not in fixed else ())
        return needed

    def is_key(self, path: Path) -> bool:
        return any(is_inside(path, key) for key in self.keys)
