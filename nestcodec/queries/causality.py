"""What the graph says about a query: whether it is allowed, what it can change, and whether it needs weights."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import networkx as nx
import pyarrow as pa

from nestcodec.codecs.plan import Action
from nestcodec.codecs_causal import CausalGraph, CausalStructCodec
from nestcodec.common.names import Path, dotted, is_inside
from nestcodec.errors import NestcodecError, warn
from nestcodec.queries.wishes import Demand
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.build import causal_structs
from nestcodec.schemas.leaves import NumberAdapter
from nestcodec.schemas.nested import WEIGHTED, ListAdapter, StructAdapter, bare
from nestcodec.schemas.paths import Span, Steps, names


def check_interventions(root: StructAdapter, do: Sequence[Demand]) -> None:
    """Refuse a `do` on a field whose place in the causal order the graph does not give."""
    structs = {adapter.path: adapter for adapter in root.walk() if isinstance(adapter, StructAdapter)}
    causal, targets = causal_structs(root.codec), {names(demand.steps) for demand in do}

    def is_set(path: Path) -> bool:
        if any(is_inside(path, target) for target in targets):
            return True
        return path in structs and all(is_set((*path, name)) for name in structs[path].fields)

    if targets and causal:
        _warn_of_backward_lists(root)
    for path in sorted(targets):
        if not causal:
            raise NestcodecError(
                f"Field {dotted(path)!r}: `do` needs a causal graph, and this model has none. Fit it with a graph "
                "(--graph on the command line), or use `given` to condition."
            )
        depth = max((depth for depth in range(len(path)) if path[:depth] in causal), default=None)
        if depth is not None and not is_set(path[: depth + 1]):
            block = [path[: depth + 1]]
        elif depth is None:
            block = [(*path[:-1], name) for name in structs[path[:-1]].fields]
        else:
            graph = causal[path[:depth]].whole_graph
            block = [(*path[:depth], name) for block in graph.all_blocks if path[depth] in block for name in block]
        if not all(map(is_set, block)):
            raise NestcodecError(
                f"Field {dotted(path)!r}: it is part of a block that has no causal order "
                f"({', '.join(map(dotted, block[:8]))}{', ...' * (len(block) > 8)}). Give it edges of its own in the "
                "graph, or set the whole block."
            )


def _warn_of_backward_lists(root: StructAdapter) -> None:
    for lists in (adapter for adapter in root.walk() if isinstance(adapter, ListAdapter)):
        item = bare(lists.item)
        numbers = [leaf for leaf in map(bare, item.parts or [item]) if isinstance(leaf, NumberAdapter)]
        times = [leaf for leaf in numbers if pa.types.is_date(leaf.type) or pa.types.is_timestamp(leaf.type)]
        if times and all(leaf.falls for leaf in times):
            warn(
                f"Field {dotted(times[0].path)!r} runs backwards in some training lists, but `do` takes earlier items "
                "to cause later ones. Sort each list by time and fit again."
            )


def _edges(struct: StructAdapter) -> list[tuple[Path, Path]]:
    """Give the user's own edges, and one between whole fields for each parent that no such edge accounts for."""
    codec = struct.codec
    graph = codec.graph if isinstance(codec, CausalStructCodec) else CausalGraph()
    explicit, blocked = list(graph.edges), {name for block in graph.blocks for name in block}
    lifted = {(cause[0], effect[0]) for cause, effect in explicit if not {cause[0], effect[0]} & blocked}
    pairs = ((parent, name) for name, parents in codec.parents.items() if name not in codec.sinks for parent in parents)
    return explicit + [((parent,), (name,)) for parent, name in pairs if (parent, name) not in lifted]


def protections(root: StructAdapter, do: Sequence[Demand]) -> list[Demand]:
    """Give a KEEP for everything that does not descend from the intervention in the user's own graph.

    The model's lifted edges reach further: with `age -> visits.dose`, c carries the age to every field of a visit.
    """
    kept: list[Demand] = []
    _spread(root, [demand.steps for demand in do], (), kept)
    return kept


def _spread(adapter: Adapter, seeds: Sequence[Steps], at: Steps, kept: list[Demand]) -> list[Path]:
    """Give the paths under `adapter` that descend from `seeds`, and add the others to `kept`."""
    adapter, before = bare(adapter), len(kept)
    if not seeds:
        kept.append(Demand(at, Action.KEEP, None))
        return []
    if isinstance(adapter, ListAdapter):
        # Items after the first one touched descend from it, whatever the graph says within an item.
        starts = [(seed[0].start, seed[1:]) if seed and isinstance(seed[0], Span) else (0, seed) for seed in seeds]
        first = min(start for start, _ in starts)
        inner = [rest for start, rest in starts if start == first]
        at = (*at, Span(0, first + 1))
        _spread(adapter.item, inner, at, kept)
        affected: list[Path] = [()]
    elif isinstance(adapter, StructAdapter):
        affected, causes = [], defaultdict(list)
        for cause, effect in _edges(adapter):
            causes[effect[0]].append((cause, effect[1:]))
        for name in adapter.codec.parents:
            inner = [seed[1:] for seed in seeds if seed[:1] == (name,) or not (seed or name in adapter.codec.sinks)]
            inner += {e for c, e in causes[name] if any(is_inside(c, path) or is_inside(path, c) for path in affected)}
            affected += [(name, *path) for path in _spread(adapter.fields[name], inner, (*at, name), kept)]
    else:
        return [()]
    if len(kept) > before and () not in seeds:  # what is kept needs its container to stay as it was, too
        kept.append(Demand(at, Action.KEEP, None, choices=0))
        if isinstance(adapter, ListAdapter):
            kept.append(Demand(at[:-1], Action.KEEP, None, choices=0))
    return affected


def is_exact(adapter: Adapter, demands: Sequence[Demand]) -> bool:
    """Whether every draw has the same weight, because all the parents of what is given are given or set."""
    adapter, weighted = bare(adapter), [demand for demand in demands if demand.action in WEIGHTED]
    if any(demand.choices > 1 and demand.options.null_count and demand.action == Action.GIVEN for demand in weighted):
        return False
    if not any(demand.steps for demand in weighted):
        return True
    if isinstance(adapter, ListAdapter):
        inner = _under(Span(0, 1), demands) + _under(Span(), demands)
        return all(demand.steps[:1] == (Span(0, 1),) for demand in weighted) and is_exact(adapter.item, inner)
    struct = cast(StructAdapter, adapter)
    fields, parents = struct.fields, struct.codec.parents
    return all(
        is_exact(fields[name], _under(name, demands))
        and all(_is_fixed(fields[p], _under(p, demands)) for p in parents[name])
        for name in {str(demand.steps[0]) for demand in weighted if demand.steps}
    )


def _under(name: object, demands: Sequence[Demand]) -> list[Demand]:
    return [demand._replace(steps=demand.steps[1:]) for demand in demands if demand.steps[:1] in ((name,), ())]


def _is_fixed(adapter: Adapter, demands: Sequence[Demand]) -> bool:
    if any(not d.steps and d.action in (Action.SET, Action.GIVEN) and d.choices == 1 for d in demands):
        return True
    return isinstance(adapter, StructAdapter) and all(
        _is_fixed(a, _under(n, demands)) for n, a in adapter.fields.items()
    )


def needless(root: StructAdapter, demands: Sequence[Demand], *wanted: Steps) -> frozenset[str]:
    """Name the lists, structs and texts that are causes of nothing demanded or `wanted`, and so need not be drawn."""
    targets = [*wanted, *(demand.steps for demand in demands if demand.action != Action.KEEP)]
    needed = {name for steps in targets for name in steps[:1] or root.fields}
    for name, parents in reversed(list(root.codec.parents.items())):
        needed.update(parents if name in needed else ())
    return frozenset(name for g in root.codec.groups if g.ragged or not g.stacked for name in g.names) - needed


def user_graph(root: StructAdapter) -> nx.DiGraph | None:
    """Give the graph as the user wrote it, with the edges that `others` and blocks imply between them and the rest."""
    graph = nx.DiGraph()
    for path, struct in causal_structs(root.codec).items():
        whole, inner = struct.whole_graph, causal_structs(struct)
        graph.add_edges_from((dotted((*path, *cause)), dotted((*path, *effect))) for cause, effect in whole.edges)
        graph.add_nodes_from(dotted((*path, name)) for name in whole.nodes if (name,) not in inner)
        for causes, effects in ((whole.causes, whole.nodes + whole.effects), (whole.nodes, whole.effects)):
            graph.add_edges_from((dotted((*path, a)), dotted((*path, b))) for a in causes for b in effects)
    return graph if graph else None
