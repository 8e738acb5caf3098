"""Ties fields to a sibling by a rule that the data keeps.

A rule lies only along an edge that the struct already has, so it changes no causal structure.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import networkx as nx
import numpy as np

from nestcodec.codecs.dependency import FunctionalDependency
from nestcodec.schemas.bindings.base import Binding
from nestcodec.schemas.bindings.leaf import LeafBinding
from nestcodec.schemas.bindings.number import LEAST_REPEAT_SHARE
from nestcodec.schemas.statistics import Relations, Statistics

_MOST_TRIES = 3  # screened candidates checked in full, for each field and kind of rule
Rule = Callable[[str, str], LeafBinding | None]  # from a field and a parent, the field's new leaf if the rule holds


def find_links(
    fields: Mapping[str, Binding], parents: Mapping[str, Sequence[str]], statistics: Statistics, may_reorder: bool
) -> Iterator[tuple[str, str, Binding]]:
    """Give (field, parent, the field's new binding), once at most for each of `fields`.

    If the order may change, a field may also take a later one that determines it, which must then be drawn first.
    """
    leaves = {name: fields[name].leaf for name in parents if name in fields and fields[name].leaf is not None}
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.levels is not None}
    if len(leaves) < 2 or not statistics.count:
        return
    relations = statistics.relations({name: leaf.levels for name, leaf in leaves.items()})
    rules, (determines, never_below) = _Rules(leaves, statistics, relations), relations.screen()
    names, taken = list(leaves), nx.DiGraph({name: [] for name in leaves})
    for place, name in enumerate(names):
        if not leaves[name].codec.rules:
            continue
        is_parent = np.isin(names, parents[name])
        could_move_up = may_reorder & (np.arange(len(names)) > place) & ~determines[place]
        # Candidates are tried rule by rule, the most promising first. A parent is preferred to a later field.
        merits: Sequence[tuple[Rule, np.ndarray]] = (
            (rules.determined, determines[:, place] * (2 * is_parent + could_move_up)),
            (rules.refining, 1 * (determines[place] & is_parent)),
            (rules.bounded, (never_below[place] + never_below[:, place]) * is_parent),
        )
        for rule, parent in ((rule, names[other]) for rule, merit in merits for other in _best(merit)):
            if not nx.has_path(taken, name, parent) and (leaf := rule(name, parent)) is not None:
                taken.add_edge(parent, name)
                yield name, parent, fields[name].with_leaf(leaf.with_settings(parent=(parent,)))
                break


def _best(merits: np.ndarray) -> np.ndarray:
    best = np.argsort(-merits, kind="stable")[:_MOST_TRIES]
    return best[merits[best] > 0]


@dataclass(frozen=True)
class _Rules:
    leaves: Mapping[str, LeafBinding]
    statistics: Statistics
    relations: Relations

    def _with_table(
        self, name: str, table: Callable[[np.ndarray], FunctionalDependency | None], remark: str
    ) -> LeafBinding | None:
        if (classed := self.leaves[name].with_classes(self.statistics.fields()[name])) is None:
            return None
        leaf, classes = classed
        dependency = table(classes)
        if dependency is None:
            return None
        return leaf.with_settings(dependency=dependency, note=f"{leaf.codec.note}, {remark}")

    def determined(self, name: str, parent: str) -> LeafBinding | None:
        if not self.relations.determines(parent, name):
            return None
        return self._with_table(name, partial(self.relations.dependency, name, parent), f"determined by {parent}")

    def refining(self, name: str, parent: str) -> LeafBinding | None:
        """The field determines its parent, as a city does its state, so the parent limits the field."""
        sorts_its_list = self.leaves[name].turn == 0
        if sorts_its_list or not self.relations.determines(name, parent):
            return None
        return self._with_table(name, partial(self.relations.refinement, name, parent), f"agrees with {parent}")

    def bounded(self, name: str, parent: str) -> LeafBinding | None:
        leaf = self.leaves[name]
        if leaf.line is None or leaf.line != self.leaves[parent].line:
            return None
        if (order := self.relations.order(name, parent, leaf.line.whole)) is None:
            return None
        note = f"{leaf.codec.note}, never {'below' if order.side > 0 else 'above'} {parent}"
        leaf = leaf.with_settings(side=order.side, note=note, repeat_share=0.0)
        if leaf.codec.steps is None and order.gaps is not None:
            return leaf.with_settings(steps=order.gaps, steps_from="parent")
        return (
            leaf.with_settings(repeat_share=round(order.tie_share, 3)) if order.tie_share > LEAST_REPEAT_SHARE else leaf
        )
