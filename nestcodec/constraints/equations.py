"""Keeps an equation by drawing one of its fields last, as a formula of the others plus a remainder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec.codecs.numerical import Marginal
from nestcodec.codecs.ties import Limit, Ties
from nestcodec.constraints.algebra import mentions, solve, sources, unknowns
from nestcodec.constraints.compiler import CannotCompute, Compiler, scale_of
from nestcodec.constraints.derived import DerivedBinding
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.expressions import Expression, number
from nestcodec.privacy.holders import MIN_RECORDS, holders, most_odd, people_in
from nestcodec.rules import Field, Rows, Rule
from nestcodec.rules.expressions import ROUNDINGS, error_bound, evaluate, field
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.statistics.bounds import Landmarks
from nestcodec.schemas.statistics.marginals import infer_marginal

_MOST_REMAINDERS = 48
_OFF_GRID = 0.001  # the share of results that may need rounding which the equation does not have


class Equation(NamedTuple):
    """`left` less `right` is zero, or one of a few values, or within `reach` of zero."""

    left: Expression
    right: Expression
    has_remainders: bool = False
    reach: Expression | None = None

    @staticmethod
    def of(condition: Expression) -> Equation | None:
        function, operands = condition.function, condition.operands
        if function == "==":
            return Equation(operands[0], operands[1])
        if function == "in" and len(operands[0].fields) > 1:
            return Equation(operands[0], number(0), has_remainders=True)
        if function in ("<=", "<") and operands[0].function == "abs" and not operands[1].fields:
            return Equation(operands[0].operands[0], number(0), reach=operands[1])
        return None


class _Solution(NamedTuple):
    subject: str
    formula: Expression
    trespass: float  # how often unrelated inputs would take it out of the range that the data has


def keep(tree: Tree, rules: Sequence[Rule]) -> None:
    for rule in rules:
        if (equation := Equation.of(rule.condition)) is not None:
            for solution in sorted(_solutions(tree, rule, equation), key=lambda one: round(one.trespass, 2)):
                if _derive(tree, rule, equation, solution):
                    tree.kept.append(rule)
                    break


def is_free_number(tree: Tree, name: str) -> bool:
    """Say whether a rule may still tie this field."""
    leaf = tree.sites[name].leaf if name in tree.sites else None
    return isinstance(leaf, NumberBinding) and leaf.codec.rules and not (leaf.codec.is_derived or name in tree.tabled)


@np.errstate(all="ignore")
def _solutions(tree: Tree, rule: Rule, equation: Equation) -> Iterator[_Solution]:
    for unknown in dict.fromkeys([*unknowns(equation.left), *unknowns(equation.right)]):
        name, solved = str(unknown), solve(equation.left, equation.right, unknown)
        if solved is None or not is_free_number(tree, name) or tree.sites[name].level != rule.items:
            continue
        (formula, sign), rows, leaf = solved, tree.rows_of(name), tree.sites[name].leaf
        is_loose = equation.has_remainders or equation.reach is not None
        if not formula.fields or (is_loose and not sign) or not tree.may_read(name, sources(formula)):
            continue
        own, results = rows.look_up(name).values, evaluate(formula, _shuffled(rows, formula.fields - {name}))
        step, zero = map(float, scale_of(leaf.grid, leaf.type))
        known = np.isfinite(results)
        off_grid = np.abs(((results - zero) / step + 0.5) % 1 - 0.5)[known] > 1e-3 + 1e-12 * np.abs(
            results[known] / step
        )
        people = people_in(tree.people(rows))
        by_dirt = len(formula.fields) * most_odd(people) / people
        if known.any() and (is_loose or not leaf.grid.whole or off_grid.mean() <= _OFF_GRID + by_dirt):
            results += np.nanmedian(own - evaluate(formula, rows))
            low, high = np.array([leaf.marginal.low, leaf.marginal.high]) * step + zero
            yield _Solution(name, formula, float(np.mean((results < low - step / 2) | (results > high + step / 2))))


def _shuffled(rows: Rows, names: frozenset[str]) -> Rows:
    rng = np.random.default_rng(0)
    moved = {
        name: Field(rng.permutation(own.values), own.type) for name, own in sorted(rows.fields.items()) if name in names
    }
    return replace(rows, fields=rows.fields | moved)


@np.errstate(all="ignore")
def _derive(tree: Tree, rule: Rule, equation: Equation, solution: _Solution) -> bool:
    (name, formula, _), site = solution, tree.sites[solution.subject]
    compiler, leaf, rows = Compiler(tree, name), site.leaf, tree.rows_of(name)
    try:
        natural = compiler.natural(formula)
        reach = equation.reach and compiler.natural(equation.reach)
    except CannotCompute:
        return False
    step = float(scale_of(leaf.grid, leaf.type)[0])
    differences = rows.look_up(name).values - evaluate(formula, rows)
    error = error_bound(formula, rows) + error_bound(field(name), rows)
    known = np.isfinite(differences)
    gaps = np.where(np.abs(differences) <= error, 0.0, differences)[known] / step
    holds = evaluate(rule.condition, rows)[known] != 0
    remainders, exceptions = _remainders(gaps, holds, tree.people(rows)[known], leaf.grid.whole)
    start, inputs = compiler.in_own_units(natural), sources(formula)
    sides = (1, -1) if reach and not exceptions else ()
    limits = tuple(Limit(compiler.in_own_units(natural + reach * -side), side) for side in sides if reach)
    shows_gap = len(remainders.atoms) + (not remainders.closed) > 1 and tree.may_show(name, inputs)
    ties = Ties(start, limits, True, shows_gap, compiler.precision)
    settings = {"steps": remainders, "steps_from": "parent", "repeat_share": 0.0}
    leaf = leaf.with_settings(ties=ties, note=f"as {site.form.pattern}" if site.form else leaf.grid_note, **settings)
    has_forms = any(tree.sites[one].form for one in formula.fields)
    on_host = not (pa.types.is_temporal(leaf.type) or has_forms or (name, True) in mentions(formula))
    # Data that was rounded in floats breaks a tie by the noise in their last bits.
    overrides = not leaf.grid.whole or (
        formula.function in ROUNDINGS and _floats_decide(differences / step, error / step)
    )
    site.leaf = DerivedBinding.recast(
        leaf, name=name, level=site.level, expression=formula, overrides=overrides, on_host=on_host
    )
    site.remark(stated(rule, exceptions))
    tree.read(name, inputs)
    return True


def _floats_decide(differences: np.ndarray, error: np.ndarray) -> bool:
    are_ties = np.isfinite(differences) & (error > 0.5)
    return bool(np.sum(np.abs(differences[are_ties]) > 0.5) <= 0.1 * are_ties.sum())


def _remainders(gaps: np.ndarray, holds: np.ndarray, people: np.ndarray, whole: bool) -> tuple[Marginal, float]:
    """Give their distribution, and the share of exceptions in it. Those that too few people show are left out."""
    gaps = np.round(gaps) if whole else gaps.astype(np.float32).astype(np.float64)
    distinct, which = np.unique(gaps, return_inverse=True)
    counts = np.bincount(which, holds) * (holders(which, people, len(distinct)) >= MIN_RECORDS)
    usual = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_REMAINDERS)])
    is_odd, smooth = ~np.isin(which, usual), infer_marginal(gaps, people, whole)
    if not len(usual):
        return smooth, float(np.mean(~holds))
    if len(np.unique(people[is_odd])) < MIN_RECORDS:
        atoms, shares = distinct[usual], np.bincount(which)[usual] / np.sum(~is_odd)
        knots = np.array([atoms[0] - 0.5, atoms[-1] + 0.5])
        return Marginal(knots, np.array([-2.0, 2.0]), atoms[0], atoms[-1], atoms, shares, closed=True), 0.0
    odd = infer_marginal(gaps[is_odd], people[is_odd], whole, Landmarks(min(0.0, gaps.min())))
    marginal = Marginal(odd.knots, odd.scores, atoms=distinct[usual], shares=np.bincount(which)[usual] / len(gaps))
    return marginal, float(np.mean(~holds))


def guard_ties(tree: Tree) -> None:
    """The host may break a tie in its own way only if nothing has already relied on the device's."""
    for name, site in tree.sites.items():
        if isinstance(leaf := site.leaf, DerivedBinding) and leaf.grid.whole and _is_relied_on(tree, name):
            site.leaf = replace(leaf, overrides=False)


def _is_relied_on(tree: Tree, name: str) -> bool:
    readers = tree.readers[name]
    return any(not tree.sites[one].leaf.completes or _is_relied_on(tree, one) for one in readers)
