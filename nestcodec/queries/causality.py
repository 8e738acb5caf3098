"""What the graph says about a query: whether it is allowed, what it can change, and whether it needs weights."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import networkx as nx

from nestcodec.codecs.plan import Action
from nestcodec.codecs_causal.struct import causal_structs
from nestcodec.common.names import Path, dotted, field_error, is_inside
from nestcodec.errors import warn
from nestcodec.schemas.bindings.base import Binding, Structure
from nestcodec.schemas.bindings.instructions import WEIGHTED, Instruction
from nestcodec.schemas.bindings.parts import route
from nestcodec.schemas.paths import Span, Steps, names


def _by_part(structure: Structure, instructions: Sequence[Instruction]) -> dict[str, list[Instruction]]:
    """Hand each instruction to the parts that it reaches."""
    parts: dict[str, list[Instruction]] = {name: [] for name in structure.steps}
    for instruction in instructions:
        for name, steps in route(structure, instruction.steps).items():
            parts[name].append(instruction._replace(steps=steps))
    return parts


def _span(steps: Steps) -> Span:
    """Give the positions that a path from a list reaches."""
    return steps[0] if steps and isinstance(steps[0], Span) else Span()


def _in_items(instructions: Sequence[Instruction], position: int | None = None) -> list[Instruction]:
    """Hand instructions to a list's item: all of them, or those that reach one position."""
    reaching = (one for one in instructions if position is None or _span(one.steps).holds(position))
    return [instruction._replace(steps=instruction.steps[1:]) for instruction in reaching]


class _Turn(NamedTuple):
    """A part that a path enters, with all the interventions on each of its siblings and on itself."""

    owner: Binding
    structure: Structure
    name: str
    do: dict[str, list[Instruction]]

    def is_set(self, name: str) -> bool:
        return _is_set(self.owner.parts[name], self.do[name])


def _is_set(binding: Binding, do: Sequence[Instruction]) -> bool:
    content = binding.content
    if any(not names(instruction.steps) for instruction in do):
        return True
    if content.item is not None:
        return _is_set(content.item, _in_items(do))
    parts = {} if content.structure is None else _by_part(content.structure, do)
    return bool(parts) and all(_is_set(content.parts[name], own) for name, own in parts.items())


def _trails(binding: Binding, steps: Steps, do: Sequence[Instruction]) -> Iterator[list[_Turn]]:
    """Give each way by which a path goes down the tree."""
    content = binding.content
    if steps and content.item is not None:
        # The instructions that reach an item change only where a span starts or stops.
        bounds = {bound for one in do for bound in _span(one.steps) if bound is not None and _span(steps).holds(bound)}
        for position in sorted(bounds):
            yield from _trails(content.item, steps[1:], _in_items(do, position))
    elif steps and (structure := content.structure) is not None:
        parts = _by_part(structure, do)
        for name, rest in route(structure, steps).items():
            turn = _Turn(content, structure, name, parts)
            yield from ([turn, *trail] for trail in _trails(content.parts[name], rest, parts[name]))
    else:
        yield []


def _refuse_part_of_block(path: Path, trail: Sequence[_Turn]) -> None:
    """The innermost causal struct on the way decides. Without one, the field's siblings are a block."""
    turn = next((turn for turn in reversed(trail) if turn.structure.is_causal), trail[-1])
    if not turn.structure.is_causal:
        block = list(turn.owner.parts)
    elif not turn.is_set(turn.name):
        block = [turn.name]
    else:
        block = [name for block in turn.structure.blocks if turn.name in block for name in block]
    if not all(map(turn.is_set, block)):
        listed = ", ".join(dotted(turn.owner.parts[name].path) for name in block[:8]) + ", ..." * (len(block) > 8)
        raise field_error(
            path,
            f"it is part of a block that has no causal order ({listed}). Give it edges of its own in the graph, or set "
            "the whole block.",
        )


def check_interventions(root: Binding, do: Sequence[Instruction]) -> None:
    """Refuse a `do` on a field whose place in the causal order the graph does not give."""
    if not do:
        return
    if not causal_structs(root.codec):
        raise field_error(
            min(names(instruction.steps) for instruction in do),
            "`do` needs a causal graph, and this model has none. Fit it with a graph (--graph on the command line), or "
            "use `given` to condition.",
        )
    _warn_of_backward_lists(root)
    for instruction in sorted(do, key=lambda instruction: names(instruction.steps)):
        for trail in filter(None, _trails(root, instruction.steps, do)):
            _refuse_part_of_block(names(instruction.steps), trail)


def _warn_of_backward_lists(root: Binding) -> None:
    for item in (binding.item.content for binding in root.walk() if binding.item is not None):
        fields = [part.content for part in item.parts.values()] or [item]
        times = [field for field in fields if field.runs_backwards is not None]
        if times and all(field.runs_backwards for field in times):
            warn(
                f"Field {dotted(times[0].path)!r} runs backwards in some training lists, but `do` takes earlier items "
                "to cause later ones. Sort each list by time and fit again."
            )


def precedes(binding: Binding, cause: Path, effect: Path) -> bool:
    """Whether the graph puts one field before another, in the same item of each list that holds both."""
    content = binding.content
    if content.item is not None:
        return precedes(content.item, cause, effect)
    if not (cause and effect) or (structure := content.structure) is None:
        return False
    causes, effects = route(structure, cause), route(structure, effect)
    if causes.keys() == effects.keys():
        return all(precedes(content.parts[name], names(causes[name]), names(effects[name])) for name in causes)
    upstream = nx.DiGraph({name: list(parents) for name, parents in structure.parents.items()})
    return all(
        first in nx.descendants(upstream, second)
        and (structure.is_causal or bool(causal_structs(content.parts[second].codec)))
        and not any({first, second} <= set(block) for block in structure.blocks)
        for first in causes
        for second in effects
    )


def acting_edges(structure: Structure) -> list[tuple[Path, Path]]:
    """Give the user's own edges, and one between whole parts for each parent that no such edge accounts for."""
    blocked = {name for block in structure.blocks for name in block}
    lifted = {(cause[0], effect[0]) for cause, effect in structure.edges if not {cause[0], effect[0]} & blocked}
    placed = {name: parents for name, parents in structure.parents.items() if name not in structure.sinks}
    pairs = ((parent, name) for name, parents in placed.items() for parent in parents)
    return [*structure.edges, *(((parent,), (name,)) for parent, name in pairs if (parent, name) not in lifted)]


def protections(root: Binding, do: Sequence[Instruction]) -> list[Instruction]:
    """Give a KEEP for everything that does not descend from the intervention in the user's own graph.

    The model's lifted edges reach further: with `age -> visits.dose`, c carries the age to every field of a visit.
    """
    kept: list[Instruction] = []
    # A list that is made to go on changes only after the items that it had.
    seeds = [(*one.steps[:-1], Span(sys.maxsize)) if one.action == Action.GO_ON else one.steps for one in do]
    _spread(root, seeds, (), kept)
    return kept


def _spread(binding: Binding, seeds: Sequence[Steps], at: Steps, kept: list[Instruction]) -> list[Path]:
    """Give the paths under `binding` that descend from `seeds`, and add the others to `kept`."""
    content, before = binding.content, len(kept)
    if not seeds:
        kept.append(Instruction(at, Action.KEEP))
        return []
    if content.item is not None:
        # Items after the first one touched descend from it, whatever the graph says within an item.
        starts = [(seed[0].start, seed[1:]) if seed and isinstance(seed[0], Span) else (0, seed) for seed in seeds]
        first = min(start for start, _ in starts)
        containers, affected = [(*at, Span(0, first + 1)), at], [Path()]
        _spread(content.item, [rest for start, rest in starts if start == first], containers[0], kept)
    elif content.structure is not None:
        containers, affected = [at], _spread_over_parts(content, content.structure, seeds, at, kept)
    else:
        return [()]
    if len(kept) > before and () not in seeds:  # what is kept needs its container to stay as it was, too
        kept += [Instruction(steps, Action.KEEP, choices=0) for steps in containers]
    return affected


def _spread_over_parts(
    owner: Binding, structure: Structure, seeds: Sequence[Steps], at: Steps, kept: list[Instruction]
) -> list[Path]:
    reached: dict[str, list[Steps]] = defaultdict(list)
    causes = defaultdict(list)
    for seed in seeds:
        for name, rest in route(structure, seed).items():
            reached[name] += [rest] if seed or name not in structure.sinks else []
    for cause, effect in acting_edges(structure):
        causes[effect[0]].append((cause, effect[1:]))
    affected: list[Path] = []

    def is_affected(cause: Path) -> bool:
        return any(is_inside(cause, path) or is_inside(path, cause) for path in affected)

    for name in structure.parents:
        inner = [*reached[name], *{effect for cause, effect in causes[name] if is_affected(cause)}]
        affected += [(name, *path) for path in _spread(owner.parts[name], inner, (*at, structure.steps[name]), kept)]
    return [path[1:] if isinstance(structure.steps[path[0]], Span) else path for path in affected]


def is_exact(binding: Binding, instructions: Sequence[Instruction]) -> bool:
    """Whether every draw has the same weight, because all the parents of what is given are given or set."""
    content, weighted = binding.content, [one for one in instructions if one.action in WEIGHTED]
    if any(one.choices > 1 and one.options.null_count and one.action == Action.GIVEN for one in weighted):
        return False
    if not any(instruction.steps for instruction in weighted):
        # A range of a value that is drawn in several steps is likelier after some first steps than after others.
        return content.leaf is not None or all(instruction.action == Action.GIVEN for instruction in weighted)
    if content.item is not None:
        are_first = all(instruction.steps[:1] == (Span(0, 1),) for instruction in weighted)
        return are_first and is_exact(content.item, _in_items(instructions, 0))
    if (structure := content.structure) is None:
        return False
    parts = _by_part(structure, instructions)
    return all(
        is_exact(content.parts[name], parts[name])
        and all(_is_fixed(content.parts[parent], parts[parent]) for parent in structure.parents[name])
        for name in {name for one in weighted if one.steps for name in route(structure, one.steps)}
    )


def _is_fixed(binding: Binding, instructions: Sequence[Instruction]) -> bool:
    if any(one.has_value and one.choices == 1 and one.policy is None for one in instructions):
        return True
    parts = {} if binding.structure is None else _by_part(binding.structure, instructions)
    return bool(parts) and all(_is_fixed(binding.parts[name], own) for name, own in parts.items())


def needless(root: Binding, instructions: Sequence[Instruction], *wanted: Steps) -> frozenset[str]:
    """Name the fields that are worth skipping, and are causes of nothing instructed or `wanted`."""
    if (structure := root.structure) is None:
        return frozenset()
    targets = [*wanted, *(instruction.steps for instruction in instructions if instruction.action != Action.KEEP)]
    needed = {name for steps in targets for name in route(structure, steps)}
    for name, parents in reversed(list(structure.parents.items())):
        needed.update(parents if name in needed else ())
    return root.skippable - needed


def user_graph(root: Binding) -> nx.DiGraph | None:
    """Give the graph as the user wrote it, with the edges that `others` and blocks imply between them and the rest."""
    graph = nx.DiGraph()
    for path, struct in causal_structs(root.codec).items():
        whole, inner = struct.whole_graph, causal_structs(struct)
        graph.add_edges_from((dotted((*path, *cause)), dotted((*path, *effect))) for cause, effect in whole.edges)
        graph.add_nodes_from(dotted((*path, name)) for name in whole.nodes if (name,) not in inner)
        for causes, effects in ((whole.causes, whole.nodes + whole.effects), (whole.nodes, whole.effects)):
            graph.add_edges_from((dotted((*path, a)), dotted((*path, b))) for a in causes for b in effects)
    return graph if graph else None
