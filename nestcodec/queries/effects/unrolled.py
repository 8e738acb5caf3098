"""The causal graph of a whole record, with a node for each field at each position of its lists."""

from collections.abc import Iterable
from itertools import product

import networkx as nx
import numpy as np
import pyarrow as pa

from nestcodec.expressions.evaluator import shown
from nestcodec.queries.causality import acting_edges
from nestcodec.schemas.bindings.base import Binding, Structure
from nestcodec.schemas.paths import Route, Span, Steps

Node = tuple[str | int, ...]  # a name for each struct on the way, and a position for each list
EXISTS = "(exists)"  # ends the node of whether a list reaches a position
_PAST = "(past)"  # ends a node that only passes on all the earlier items, which keeps the edges few
_CERTAIN = 1e-6


class Unrolled:
    """Lists get the positions at and beside those that `routes` mention. Each stands for all up to the next.

    Edges are the user's own. One that enters or leaves a list also touches whether its items exist.
    """

    def __init__(self, root: Binding, routes: Iterable[Route]) -> None:
        steps = (step for route in routes for step in route if not isinstance(step, str))
        bounds = {0, *(bound or 0 for step in steps for bound in ((step,) if isinstance(step, int) else step))}
        self._positions = sorted({max(bound + offset, 0) for bound in bounds for offset in (-1, 0, 1)})
        self.graph = nx.DiGraph()
        self.nodes = self._add(root, ())

    def _add(self, binding: Binding, at: Node) -> list[Node]:
        content = binding.content
        if pa.types.is_nested(content.type) and content.item is not None:
            return self._add_list(content, content.item, at)
        if pa.types.is_nested(content.type) and content.structure is not None:
            return self._add_parts(content, content.structure, at)
        self.graph.add_node(at)
        return [at]

    def _add_list(self, binding: Binding, item: Binding, at: Node) -> list[Node]:
        reached = shares_reaching(binding)
        stops = -np.diff(reached, prepend=1.0)
        may_stop = np.flatnonzero((stops > _CERTAIN) & (reached > _CERTAIN))
        positions = [position for position in self._positions if position < max(len(reached), 1)]
        nodes: list[Node] = []
        for position, following in zip(positions, [*positions[1:], None], strict=True):
            inside, past = self._add(item, (*at, position)), (*at, position, _PAST)
            if Span(position, following).holds(may_stop).any():
                self.graph.add_edges_from(((*at, position, EXISTS), node) for node in inside)
                inside = [(*at, position, EXISTS), *inside]
            self.graph.add_edges_from((past, node) for node in inside)
            if following is not None:
                self.graph.add_edges_from((node, (*at, following, _PAST)) for node in (past, *inside))
            nodes += inside
        return nodes

    def _add_parts(self, binding: Binding, structure: Structure, at: Node) -> list[Node]:
        places = {name: (*at, step if isinstance(step, str) else step.start) for name, step in structure.steps.items()}
        parts = {name: self._add(binding.parts[name], places[name]) for name in structure.parents}
        for edge in acting_edges(structure):
            ends = ([node for node in parts[end[0]] if _meets(node, (*places[end[0]], *end[1:]))] for end in edge)
            self.graph.add_edges_from(product(*ends))
        return [node for nodes in parts.values() for node in nodes]

    def read_by(self, routes: Iterable[Route]) -> set[Node]:
        """Give the nodes that decide the values at these routes: those inside them, and whether their items exist."""
        return {node for route in routes for node in self.nodes if _meets(node, route)}

    def inside(self, routes: Iterable[Route]) -> set[Node]:
        """Give the nodes that setting the values at these routes would set."""
        return {
            node
            for route in routes
            for node in self.read_by([route])
            if node[-1] != EXISTS or len(route) < len(node) - 1
        }

    def downstream(self, nodes: Iterable[Node], avoiding: Iterable[Node] = ()) -> set[Node]:
        """Give these nodes and their descendants, by paths that pass through none of `avoiding`."""
        return _reached(self.graph, nodes, avoiding)

    def upstream(self, nodes: Iterable[Node], avoiding: Iterable[Node] = ()) -> set[Node]:
        """Give these nodes and their ancestors, by paths that pass through none of `avoiding`."""
        return _reached(self.graph.reverse(copy=False), nodes, avoiding)

    def first(self, nodes: set[Node]) -> Node | None:
        """Give the one that is drawn first."""
        return next((node for node in self.nodes if node in nodes), None)

    def steps(self, node: Node) -> Steps:
        """Give the path of all that a node stands for."""
        ends = dict(zip(self._positions, self._positions[1:], strict=False))
        return tuple(step if isinstance(step, str) else Span(step, ends.get(step)) for step in node if step != EXISTS)


def shares_reaching(lists: Binding) -> np.ndarray:
    """Give the share of the training lists that had a first item, a second, and so on while any did."""
    shares = np.asarray(lists.codec.survival)
    return shares[shares > _CERTAIN]


def spelled(route: Route) -> str:
    """Spell a node or a route as users write it."""
    return shown(tuple(step for step in route if step != EXISTS))


def _reached(graph: nx.DiGraph, nodes: Iterable[Node], avoiding: Iterable[Node]) -> set[Node]:
    blocked = set(avoiding)
    found = frontier = set(nodes) - blocked
    while frontier := {child for node in frontier for child in graph[node]} - found - blocked:
        found = found | frontier
    return {node for node in found if node[-1] != _PAST}


def _meets(node: Node, route: Route) -> bool:
    """Whether a node is on a route or inside its end. A route that names no position passes through them all."""
    rest = list(route)
    for step in node:
        if not rest or step == EXISTS:
            break
        if isinstance(step, str):
            if step != rest.pop(0):
                return False
        elif not isinstance(rest[0], str) and not _may_hold(rest.pop(0), step):
            return False
    return True


def _may_hold(step: str | int | Span, position: int) -> bool:
    """A position that counts from the end could be any."""
    span = step if isinstance(step, Span) else Span(int(step), int(step) + 1)
    return min(span.start, span.end) < 0 or span.holds(position)
