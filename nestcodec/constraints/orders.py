"""Keeps an order by limiting whichever of its fields is drawn last, and measures a number from one that it follows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import networkx as nx
import numpy as np
import pyarrow as pa

from nestcodec.codecs.formulas import Formula
from nestcodec.codecs.ties import Limit, Ties
from nestcodec.common.arrays import SECONDS_A_DAY
from nestcodec.constraints.algebra import solve, sources, unknowns
from nestcodec.constraints.compiler import CannotCompute, Compiler, scale_of
from nestcodec.constraints.equations import Equation, is_free_number
from nestcodec.constraints.exceptions import exceptions_to
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.expressions import Expression, call
from nestcodec.rules import Rule
from nestcodec.rules.expressions import evaluate, field
from nestcodec.rules.rows import is_instant
from nestcodec.schemas.bindings.number import LEAST_REPEAT_SHARE
from nestcodec.schemas.statistics.marginals import infer_marginal

_SIDES = {">=": 1, ">": 1, "<=": -1, "<": -1}
_MOST_LIMITS = 4  # of one field, unless the user declared more
_MOST_STARTS = 30  # other times that are tried as the start of one
_WORTH_REORDERING = 0.05  # how often chance must break an order for a field to wait for a list
_JUST_PAST = Fraction(1, 20)  # of a step, which rounding turns into a whole one


class _Bound(NamedTuple):
    """An order, solved for its subject."""

    rule: Rule
    subject: str
    edge: Expression
    limit: Limit


def keep(tree: Tree, rules: Sequence[Rule]) -> None:
    orders = [rule for rule in rules if rule.condition.function in _SIDES and Equation.of(rule.condition) is None]
    bounds: dict[str, list[_Bound]] = defaultdict(list)
    for rule in [*orders, *_implied(tree, orders)]:
        if (bound := _solved(tree, rule)) is not None and _has_room(tree, bounds[bound.subject], bound):
            bounds[bound.subject].append(bound)
            tree.read(bound.subject, sources(bound.edge))
            tree.kept.append(rule)
    for name in [name for name in tree.sites if is_free_number(tree, name)]:
        _tie(tree, name, bounds[name])


def _has_room(tree: Tree, others: Sequence[_Bound], bound: _Bound) -> bool:
    is_overnight = pa.types.is_time(tree.sites[bound.subject].leaf.type)  # which is no accident, and is learned
    if bound.limit.exceptions and (is_overnight or any(other.limit.exceptions for other in others)):
        return False
    return bound.rule.is_declared or len(others) < _MOST_LIMITS


def _implied(tree: Tree, orders: Sequence[Rule]) -> Iterator[Rule]:
    """Give the order between the two limits of a field that is drawn after both, or else they might cross."""
    graph = nx.DiGraph()
    for rule in orders:
        low, high = rule.condition.operands[:: -_SIDES[rule.condition.function]]
        graph.add_edge(low, high)
    for middle in (term for term in list(graph) if term.function == "field"):
        name = str(middle)
        lows, highs = (
            [term for term in terms if name not in term.fields and tree.follows(name, sources(term))]
            for terms in (nx.ancestors(graph, middle), nx.descendants(graph, middle))
        )
        for low, high in ((low, high) for low in sorted(lows, key=str) for high in sorted(highs, key=str)):
            levels = [tree.sites[str(one)].level for term in (low, high) for one in unknowns(term)]
            if levels and low != high and not graph.has_edge(low, high):
                graph.add_edge(low, high)
                rule = Rule(call("<=", low, high), max(levels, key=len))
                if np.mean(rule.check(tree.rows)[0]) > 0.98:
                    yield rule


def _solved(tree: Tree, rule: Rule) -> _Bound | None:
    left, right = rule.condition.operands
    if {left.function, right.function} == {"field", "previous"} and len(rule.condition.fields) == 1:
        leaf = tree.sites[str(min(rule.condition.fields))].leaf
        if getattr(leaf.codec, "steps_from", None) == "previous" and rule.condition.function in ("<=", ">="):
            tree.kept.append(rule)  # by the field's own steps
            return None
    options = []
    for unknown in dict.fromkeys([*unknowns(left), *unknowns(right)]):
        name, day = str(unknown), call("date", unknown)
        is_day = day in (left, right)
        solved = solve(left, right, day if is_day else unknown)
        if solved and solved[1] and is_free_number(tree, name) and tree.sites[name].level == rule.items:
            options.append((name, solved[0], solved[1] * _SIDES[rule.condition.function], is_day))
    in_order = [option for option in options if tree.follows(option[0], sources(option[1]))]
    for name, edge, side, is_day in in_order or options:
        may_wait = in_order or rule.is_declared or _is_often_broken(tree, name, edge, side)
        if may_wait and tree.may_read(name, sources(edge)):
            try:
                formula = _edge_formula(tree, name, edge, side, is_day, rule.condition.function in "<>")
            except CannotCompute:
                continue
            return _Bound(rule, name, edge, Limit(formula, side, exceptions_to(tree, name, rule)[1]))
    return None


def _is_often_broken(tree: Tree, name: str, edge: Expression, side: int) -> bool:
    rows = tree.rows_of(name)
    unrelated = np.random.default_rng(0).permutation(rows.look_up(name).values)
    return bool(np.mean(side * (unrelated - evaluate(edge, rows)) < 0) >= _WORTH_REORDERING)


def _edge_formula(tree: Tree, name: str, edge: Expression, side: int, is_day: bool, is_strict: bool) -> Formula:
    compiler, leaf = Compiler(tree, name), tree.sites[name].leaf
    natural, step = compiler.natural(edge), scale_of(leaf.grid, leaf.type)[0]
    if is_day:  # The limit is the start of a day, or just before that.
        next_day = natural + SECONDS_A_DAY * ((side < 0) != is_strict)
        natural, is_strict = compiler.local(name, next_day, backwards=True), side < 0
    return compiler.in_own_units(natural + step * _JUST_PAST * side * (is_strict and leaf.grid.whole))


def _spread(values: np.ndarray) -> float:
    """Give the range of the middle of the values, or infinity if there are too few."""
    known = values[np.isfinite(values)]
    return float(np.ptp(np.quantile(known, [0.1, 0.9]))) if len(known) >= max(20, len(values) / 20) else np.inf


def _starts(tree: Tree, name: str, bounds: Sequence[_Bound]) -> Iterator[Expression]:
    """Give its limits, and for a time, the times that are drawn before it."""
    site = tree.sites[name]
    yield from (bound.edge for bound in bounds)
    if is_instant(site.leaf.type) or pa.types.is_time(site.leaf.type):
        rows = tree.rows_of(name)
        is_alike = is_instant if is_instant(site.leaf.type) else pa.types.is_time
        times = [other for other, own in rows.fields.items() if is_alike(own.type) and other != name]
        yield from map(field, [other for other in times if tree.follows(name, [other])][-_MOST_STARTS:])


def _tie(tree: Tree, name: str, bounds: list[_Bound]) -> None:
    site, rows = tree.sites[name], tree.rows_of(name)
    leaf, own = site.leaf, rows.look_up(name).values
    steps = leaf.codec.steps_from == "previous" and evaluate(call("previous", field(name)), rows)
    # A start is worth having if it leaves under half of the spread.
    widest = _spread(own) / 2 if steps is False else _spread(own - steps)
    gaps = {start: own - evaluate(start, rows) for start in _starts(tree, name, bounds)}
    start = min((one for one in gaps if _spread(gaps[one]) < widest), key=lambda one: _spread(gaps[one]), default=None)
    limits, compiler = (
        sorted((bound.limit for bound in bounds), key=lambda limit: not limit.exceptions),
        Compiler(tree, name),
    )
    if start is not None:
        if steps is not False:
            side, is_strict = -leaf.falls or 1, not leaf.codec.steps.low <= 0 <= leaf.codec.steps.high
            limits.append(Limit(_edge_formula(tree, name, call("previous", field(name)), side, False, is_strict), side))
        try:
            formula = compiler.in_own_units(compiler.natural(start))
        except CannotCompute:
            return _tie_limits(tree, name, bounds)
        known = np.isfinite(gaps[start])
        numbers = gaps[start][known] / float(scale_of(leaf.grid, leaf.type)[0])
        marginal = infer_marginal(
            np.round(numbers) if leaf.grid.whole else numbers, tree.people(rows)[known], leaf.grid.whole
        )
        ties = Ties(formula, tuple(limits), shows_gap=tree.may_show(name, sources(start)))
        site.leaf = leaf.with_settings(ties=ties, steps=marginal, steps_from="parent", repeat_share=0.0)
        tree.read(name, sources(start))
        tree.starts[name] = start
        if not any(bound.edge == start for bound in bounds):
            site.remark(stated(f"measured from {start}"))
        for bound in bounds:
            site.remark(stated(bound.rule, bound.limit.exceptions))
    else:
        _tie_limits(tree, name, bounds)


def _tie_limits(tree: Tree, name: str, bounds: list[_Bound]) -> None:
    """The limit that the number most often equals comes first, and gets a probability of its own."""
    if not bounds:
        return
    site, rows = tree.sites[name], tree.rows_of(name)

    def share_equal(bound: _Bound) -> float:
        outcomes = evaluate(call("==", field(name), bound.edge), rows)
        return float(np.sum(outcomes == 1) / max(np.sum(outcomes >= 0), 1))

    bounds = sorted(bounds, key=lambda bound: (not bound.limit.exceptions, -share_equal(bound)))
    site.leaf = site.leaf.with_settings(ties=Ties(limits=tuple(bound.limit for bound in bounds)))
    if (share := share_equal(bounds[0])) > LEAST_REPEAT_SHARE:
        site.leaf = site.leaf.with_settings(repeat_share=round(share, 3), repeats="limit")
    for bound in bounds:
        site.remark(stated(bound.rule, bound.limit.exceptions))
