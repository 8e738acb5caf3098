"""Keeps a functional dependency by a table, which limits whichever of its fields is drawn last."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import networkx as nx
import numpy as np

from nestcodec.codecs.categorical import RARE
from nestcodec.constraints import limiting, tables
from nestcodec.constraints.claims import Claim, Columns, claims_of
from nestcodec.constraints.columns import MISSING, OTHER, Column
from nestcodec.constraints.compiler import scale_of
from nestcodec.constraints.tables import Table
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.rules import Rule
from nestcodec.schemas.paths import names

_MOST_TABLES = 4  # of one field, unless the user declared more
_MOSTLY = 0.9  # the coverage from which the combinations that have no entry are avoided
_MANY_CLASSES = 64
Term = tuple[str, bool]


def keep(tree: Tree, rules: Sequence[Rule]) -> None:
    """A dependent is best drawn after its determinants. Other orders are tried once every such rule has had its say."""
    keeper, columns = _Keeper(tree), Columns(tree)
    claims = [claim for rule in rules if rule not in tree.kept for claim in claims_of(rule, columns)]
    for _, group in groupby(sorted(claims, key=Claim.rank), Claim.rank):
        waiting = [claim for claim in group if not keeper.follows_from_others(claim)]
        waiting.sort(key=lambda claim: claim.drawbacks(tree))
        for way in keeper.coarse_first, keeper.forwards, keeper.backwards, keeper.beside_another:
            waiting = [claim for claim in waiting if claim.rule not in tree.kept and not way(claim)]


@dataclass
class _Keeper:
    """Each way of keeping a claim says whether it did."""

    tree: Tree
    given: dict[Term, list[Table]] = field(default_factory=lambda: defaultdict(list))
    decided: dict[Term, Table] = field(default_factory=dict)
    chains: nx.DiGraph = field(default_factory=nx.DiGraph)

    def follows_from_others(self, claim: Claim) -> bool:
        """Say whether a chain of rules that are kept implies it. The graph may have lacked a link of the chain."""
        start, end = claim.determinants[0].term, claim.dependent.term
        return (
            claim.rule.is_implied
            and start in self.chains
            and end in self.chains
            and nx.has_path(self.chains, start, end)
        )

    def coarse_first(self, claim: Claim) -> bool:
        """Draw a class before the many that it groups, since so few records of each teach the network little."""
        fine, coarse = claim.determinants[0], claim.dependent
        if len(claim.determinants) > 1 or claim.is_partial or not (fine.is_class and coarse.is_class):
            return False
        many, few = (self.tree.sites[column.name].leaf.codec.count_classes() for column in (fine, coarse))
        return many > max(_MANY_CLASSES, 2 * few) and self.backwards(claim)

    def forwards(self, claim: Claim) -> bool:
        dependent = claim.dependent
        if claim.is_partial:
            return self.beside_another(claim)
        if dependent.term in self.decided or not self._may_limit(claim, dependent, claim.determinants):
            return False
        if not (dependent.is_class or dependent.is_presence or limiting.is_plain_number(self.tree, dependent.name)):
            return False
        table = self._function(claim, dependent.reached)
        if not table.cells.size:
            return False
        self.decided[dependent.term] = table
        for determinant in (own for own in table.inputs if not own.is_stepwise):
            limiting.options(self.tree, determinant)  # so that a number seldom falls between the entries
        agrees = self._limit(claim, table, is_function=True)
        if len(table.inputs) > 1 and table.coverage >= _MOSTLY:
            self._avoid_unseen(claim, table.inputs, dependent.reached)
        return self._state(claim, dependent, table) if agrees else True

    def backwards(self, claim: Claim) -> bool:
        """Limit a determinant by the dependent, as a city by its state."""
        for at in reversed(range(len(claim.determinants))):
            subject, others = claim.determinants[at], claim.determinants[:at] + claim.determinants[at + 1 :]
            if self._may_limit(claim, subject, (*others, claim.dependent)) and self._inverted(claim, subject, others):
                return True
        return False

    def beside_another(self, claim: Claim) -> bool:
        """Decide a field that another rule decides already, and make the determinants of the two agree."""
        dependent = claim.dependent
        if not (dependent.is_class or dependent.is_presence) or not self._may_limit(
            claim, dependent, claim.determinants
        ):
            return False
        table = self._function(claim, dependent.reached)
        return bool(table.cells.size) and self._limit(claim, table) and self._state(claim, dependent, table)

    def _may_limit(self, claim: Claim, subject: Column, inputs: tuple[Column, ...]) -> bool:
        has_room = claim.rule.is_declared or len(self.given[subject.term]) < _MOST_TABLES
        return has_room and limiting.may_limit(self.tree, subject, inputs, claim.rule.items)

    def _function(self, claim: Claim, among: np.ndarray) -> Table:
        exact, first = (
            tables.function(claim.determinants, claim.dependent, among & claim.premise),
            claim.determinants[0],
        )
        if claim.rule.condition.function == "==" and first.is_class and claim.dependent.is_class:
            other, own = (self.tree.sites[column.name].leaf for column in (first, claim.dependent))
            if other.type == own.type:
                return tables.equality(exact, np.append([RARE], own.encode(other.labels).number))
        if len(claim.determinants) > 1 or first.is_class or first.is_presence or claim.is_partial:
            return exact
        leaf = self.tree.sites[first.name].leaf
        return tables.stepwise(exact, among, *map(float, scale_of(leaf.line, leaf.type))) or exact

    def _inverted(self, claim: Claim, subject: Column, others: tuple[Column, ...]) -> bool:
        tree, dependent = self.tree, claim.dependent
        table = self._function(claim, subject.reached)
        if not table.cells.size or (others and table.coverage < _MOSTLY):
            return False
        if not (others or claim.is_partial) and self._is_decided_by(
            subject, dependent
        ):  # The two correspond one to one.
            return self._state(claim, subject, table)
        if (options := limiting.options(tree, subject)) is None:
            is_kept = table.inputs[0].is_stepwise and limiting.limit_to_step(tree, table)
            return is_kept and self._state(claim, subject, table)
        limiting.options(tree, dependent, share=0)
        if others:
            is_usual = table.allowed[table.entries(), table.places(dependent.numbers)] & subject.reached
            inverse = tables.combinations((*others, dependent), subject, is_usual)
            self._avoid_unseen(claim, (*others, dependent), is_usual, table.exceptions)
        else:
            inverse = replace(tables.inverse(table, options), subject=subject)
        return not self._limit(claim, inverse, exceptions=table.exceptions if others else None) or self._state(
            claim, subject, table
        )

    def _is_decided_by(self, subject: Column, other: Column) -> bool:
        table = self.decided.get(subject.term)
        return table is not None and [own.term for own in table.inputs] == [other.term]

    def _limit(self, claim: Claim, table: Table, is_function: bool = False, exceptions: float | None = None) -> bool:
        """Say whether it is sure to leave a class, beside the subject's other tables."""
        others = list(self.given[table.subject.term])
        self.given[table.subject.term].append(table)
        limiting.limit(self.tree, table, is_function, exceptions)
        agreements = [self._reconciled(claim, table, other) for other in others]
        return all(agreements)

    def _reconciled(self, claim: Claim, one: Table, other: Table) -> bool:
        """Limit the later of two tables' inputs to what leaves their subject a class."""
        if len(one.inputs) > 1 or len(other.inputs) > 1 or one.inputs[0].name == other.inputs[0].name:
            return True
        if any(self._is_decided_by(a.inputs[0], b.inputs[0]) for a, b in ((one, other), (other, one))):
            return True
        outcomes = np.union1d(one.outcomes, other.outcomes)[int(not one.subject.is_presence) :]
        if one.subject.is_class and self.tree.sites[one.subject.name].leaf.codec.rare_share < 1 - _MOSTLY:
            outcomes = outcomes[(outcomes != RARE) & (outcomes != OTHER)]  # which would go with anything
        if not self.tree.follows(one.inputs[0].name, limiting.sources(self.tree, other.inputs)):
            one, other = other, one
        for late, early in (one, other), (other, one):
            masks = [table.allowed[:, table.places(outcomes)].astype(np.float32) for table in (early, late)]
            if (agree := (masks[0] @ masks[1].T > 0) | ~np.outer(*(mask.sum(axis=1) > 0 for mask in masks))).all():
                return True
            [subject] = late.inputs
            if (
                self._may_limit(claim, subject, early.inputs)
                and (options := limiting.options(self.tree, subject)) is not None
            ):
                numbers = np.array([MISSING, *options, OTHER])
                allowed = agree[:, late.entries([subject.cells_of(numbers)])]
                return self._limit(claim, Table(early.inputs, subject, early.cells, numbers, allowed))
        return False

    def _avoid_unseen(
        self, claim: Claim, columns: tuple[Column, ...], among: np.ndarray, exceptions: float | None = None
    ) -> None:
        """Make combinations that have no entry as rare as they are in the data, by limiting the last that is drawn."""
        tree = self.tree
        for subject in columns:
            inputs = tuple(own for own in columns if own is not subject)
            if self._may_limit(claim, subject, inputs) and tree.follows(subject.name, limiting.sources(tree, inputs)):
                if (options := limiting.options(tree, subject)) is None:
                    return
                table = tables.combinations(inputs, subject, among)
                if not table.allowed[:, table.places(options[int(subject.is_class) :])].all():
                    self._limit(claim, table, exceptions=exceptions)
                return

    def _spares_rare_values(self, claim: Claim, subject: Column, table: Table) -> bool:
        """Say whether two samples with the same rare determinant could differ in the dependent."""
        if claim.is_partial or claim.rule.condition.function == "==" or table.inputs[0].is_stepwise:
            return False
        stand_ins = {own: _count_stand_ins(self.tree, own) for own in (*claim.determinants, claim.dependent)}
        if any(own.is_class and count == 0 for own, count in stand_ins.items()):
            return True  # a text is spelled afresh each time
        if subject is claim.dependent:
            makes_up = self.decided.get(subject.term) is table and limiting.makes_up(self.tree, table)
            return table.coverage < 1 and not makes_up
        is_alone = len(self.given[subject.term]) == 1 and stand_ins[claim.dependent] is None
        return (count := stand_ins[subject]) is not None and not (is_alone and count > len(table.outcomes))

    def _state(self, claim: Claim, subject: Column, table: Table) -> bool:
        reach = " (among frequent values)" * self._spares_rare_values(claim, subject, table)
        limiting.remark(self.tree, subject, stated(claim.rule, table.exceptions) + reach)
        self.tree.kept.append(claim.rule)
        if claim.rule.condition.function == "==" and subject.is_class:
            _copy_rare(self.tree, subject, *claim.determinants)
        if len(claim.determinants) == 1 and not claim.is_partial:
            self.chains.add_edge(claim.determinants[0].term, claim.dependent.term)
        return True


def _count_stand_ins(tree: Tree, column: Column) -> int | None:
    """Give None if only frequent values are drawn."""
    if column.is_presence:
        return None
    codec = tree.sites[column.name].leaf.codec
    if column.is_class:
        return codec.stand_ins if codec.draws_rare else None
    return None if codec.marginal.closed else 0


def _copy_rare(tree: Tree, subject: Column, other: Column) -> None:
    """Two fields make up their stand-ins apart, so the host copies those from one to the other."""
    site, source = tree.sites[subject.name], tree.sites[other.name]
    if other is not subject and source.leaf.type == site.leaf.type:
        site.leaf = replace(site.leaf, equals=names(source.route))
