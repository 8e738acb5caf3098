"""The causal graph of one struct."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import networkx as nx

from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError


@dataclass(frozen=True, init=False)
class Block:
    """A graph node that stands for several sibling fields, which depend on each other in no causal order.

    >>> graph = [(Block("age", "income"), "treated")]
    """

    names: tuple[Any, ...]

    def __init__(self, *names: Any) -> None:
        object.__setattr__(self, "names", names)


def nodes_and_edges(graph: Any) -> tuple[list[Any], list[tuple[Any, Any]]]:
    """Read a `networkx.DiGraph`, or a list of pairs in which a bare name or `Block` is a lone node."""
    if isinstance(graph, nx.Graph):
        if not graph.is_directed() and graph.edges:
            first, second = next(iter(graph.edges()))
            raise NestcodecError(f"The graph's edge {first} -- {second} has no direction. Use a networkx.DiGraph.")
        for node, attributes in graph.nodes(data=True):
            if attributes.get("latent") or str(attributes.get("observed")).lower() in ("no", "false"):
                raise NestcodecError(f"The graph's node {node!r} is latent. Every node must be a field of the data.")
        return list(graph.nodes), list(graph.edges())
    if isinstance(graph, dict | str) or not isinstance(graph, Iterable):
        raise NestcodecError(f"A graph is a list of (cause, effect) pairs or a networkx.DiGraph, not {graph!r}.")
    nodes, edges = [], []
    for entry in graph:
        if isinstance(entry, str | int | Block):
            nodes.append(entry)
        elif isinstance(entry, Sequence) and len(entry) == 2:
            nodes += entry
            edges.append((entry[0], entry[1]))
        else:
            raise NestcodecError(f"The graph's entry {entry!r} is not a pair. Write each edge as (cause, effect).")
    return nodes, edges


def members(node: Any) -> tuple[Any, ...]:
    return node.names if isinstance(node, Block) else (node,)


@dataclass(frozen=True)
class CausalGraph:
    """The part of a user's graph that belongs to one struct.

    Attributes:
        nodes: the fields that it places.
        edges: pairs of paths from the struct, which differ in their first names. Each is lifted to an edge between
            those two fields; the whole paths say what really descends from what.
        blocks: sets of placed fields that depend on each other in no causal order.
        causes, effects: the blocks of unplaced fields that come before and after all the placed ones.
    """

    nodes: tuple[str, ...] = ()
    edges: tuple[tuple[Path, Path], ...] = ()
    blocks: tuple[tuple[str, ...], ...] = ()
    causes: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()

    @staticmethod
    def over_siblings(graph: Any) -> CausalGraph:
        """Read a graph whose nodes are the names of one struct's own fields."""
        nodes, edges = nodes_and_edges(graph)
        return CausalGraph(
            tuple(dict.fromkeys(str(name) for node in nodes for name in members(node))),
            tuple(((str(a),), (str(b),)) for pair in edges for a, b in product(*map(members, pair))),
            tuple(dict.fromkeys(tuple(map(str, node.names)) for node in nodes if isinstance(node, Block))),
        )

    @property
    def all_blocks(self) -> list[tuple[str, ...]]:
        return [block for block in (self.causes, *self.blocks, self.effects) if block]

    def parents(self, fields: Sequence[str], where: Path = (), in_list: bool = False) -> dict[str, list[str]]:
        """Give each placed field's parents, in topological order with ties as in `fields`, or refuse a cycle.

        `where` and `in_list` only word the errors.
        """
        rank = {name: place for place, name in enumerate(fields)}
        order = self._between_blocks(where, in_list)
        parents: dict[str, list[str]] = {}
        for block in nx.lexicographical_topological_sort(order, key=lambda block: rank[block[0]]):
            outside = sorted((name for cause in order.predecessors(block) for name in cause), key=rank.__getitem__)
            # Within a block each field also reads the earlier ones, which lets them depend on each other.
            parents |= {name: outside + list(block[:place]) for place, name in enumerate(block)}
        return parents

    def _between_blocks(self, where: Path, in_list: bool) -> nx.DiGraph:
        """Give the graph whose nodes are blocks. A field that is in none is a block of its own."""
        block_of: dict[str, tuple[str, ...]] = {name: (name,) for name in self.nodes}
        for block in self.all_blocks:
            for name in block:
                if len(block_of.get(name, ())) > 1:
                    raise NestcodecError(f"Field {dotted((*where, name))!r} is in two blocks. Merge them into one.")
                block_of[name] = block
        graph = nx.DiGraph()
        graph.add_nodes_from(block_of.values())
        for cause, effect in self.edges:
            graph.add_edge(block_of[cause[0]], block_of[effect[0]], paths=(cause, effect))
        if not nx.is_directed_acyclic_graph(graph):
            raise _cycle_error([graph.edges[edge]["paths"] for edge in nx.find_cycle(graph)], where, in_list)
        placed = [block_of[name] for name in self.nodes]
        before = [self.causes] if self.causes else []
        after = [self.effects] if self.effects else []
        graph.add_edges_from(product(before, placed))
        graph.add_edges_from(product(before + placed, after))
        return graph


def _cycle_error(edges: list[tuple[Path, Path]], where: Path, in_list: bool) -> NestcodecError:
    spelled = ", ".join(" -> ".join(dotted((*where, *path)) for path in edge) for edge in edges)
    message = f"The graph has a cycle: {spelled}."
    if any(len(path) > 1 for edge in edges for path in edge):
        names = " -> ".join(dotted((*where, edge[0][0])) for edge in [*edges, edges[0]])
        message += f" An edge into or out of a struct or list orders the whole of it, which gives {names}."
    if in_list:
        message += " An edge in a list acts within one item; earlier items are always causes, so write no lagged edges."
    return NestcodecError(f"{message} Remove or reverse one of these edges.")
