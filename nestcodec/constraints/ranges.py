"""Declared rules on one field's values or one list's length, and those that the tree keeps as it is."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.codecs import CategoricalCodec
from nestcodec.common.arrays import SECONDS_A_DAY
from nestcodec.constraints.algebra import solve, unknowns
from nestcodec.constraints.compiler import scale_of
from nestcodec.constraints.equations import Equation
from nestcodec.constraints.lists import as_category, change_list, reading
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.expressions import FUNCTIONS, Expression, Reach, call
from nestcodec.rules import Rule
from nestcodec.rules.expressions import ROUNDINGS, field
from nestcodec.schemas.bindings.category import CategoryBinding
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.bindings.optional import OptionalBinding

Range = tuple[float, float]
_OF_ITEMS = ("mean", "min", "max", "first", "last")  # lie within the items' range
_ANYTHING = (-np.inf, np.inf)


def keep(tree: Tree, rules: Sequence[Rule]) -> list[Rule]:
    """Give the rules that are left for the other steps."""
    return [rule for rule in rules if not (rule.is_declared and (_limit_length(tree, rule) or _close(tree, rule)))]


def _limit_length(tree: Tree, rule: Rule) -> bool:
    function, operands = rule.condition.function, rule.condition.operands
    if function not in ("==", "<", "<=", ">", ">=") or [one.function for one in operands] != ["length", "number"]:
        return False
    name, bound = str(operands[0].operands[0]), operands[1].value
    lists = tree.sites[name].binding.content
    least = {">": math.floor(bound) + 1, ">=": math.ceil(bound), "==": int(bound)}.get(function, 0)
    most = {"<": math.ceil(bound) - 1, "<=": math.floor(bound), "==": int(bound)}.get(function, lists.codec.cap)
    if lists.item is None or most < 1 or (least and not rule.check(tree.rows)[0].all()):
        return False
    longest = None if most >= lists.codec.cap else most
    rules = lists.codec.rules._replace(longest=min(filter(None, [longest, lists.codec.rules.longest]), default=None))
    change_list(
        tree, name, least=max(least, lists.codec.least), rules=rules, note=f"{lists.codec.note}; {stated(rule)}"
    )
    tree.kept.append(rule)
    return True


def _close(tree: Tree, rule: Rule) -> bool:
    """Make a field that is one of some values a category, and one without stand-ins unless those are allowed."""
    function, name = rule.condition.function, min(rule.condition.fields)
    site = tree.sites[name]
    if function not in ("in", "==") or rule.condition.operands[0] != field(name) or not _is_of_one_value(rule):
        return False
    if isinstance(site.leaf, NumberBinding) and not _are_all_allowed(tree, rule):
        site.leaf = as_category(tree, name) or site.leaf
    if isinstance(site.leaf, CategoryBinding) and site.leaf.stand_ins is not None and len(site.leaf.labels):
        site.leaf = CategoryBinding.of_frequent(CategoricalCodec(site.leaf.codec.ordered), site.statistics.present())
    return False  # `holds_anyway` has the last word, once no other step can change the field


def _is_of_one_value(rule: Rule) -> bool:
    reaches = {FUNCTIONS[part.function].reach for part in rule.condition.walk() if part.operands}
    return len(rule.condition.fields) == 1 and reaches <= {Reach.ROW, Reach.FIELD}


def holds_anyway(tree: Tree, rule: Rule) -> bool:
    """Say whether every sample keeps a rule that no step took up. If so, the tree prints it."""
    condition, name = rule.condition, str(next(unknowns(rule.condition), min(rule.condition.fields)))
    if not condition.fields <= tree.sites.keys():
        return False
    site = tree.sites[name]
    if condition == call("not", call("is_null", field(name))):
        return not isinstance(site.binding, OptionalBinding)
    if condition == call("unique", field(name)):
        return site.binding.content.is_key
    if condition.function == "determines":  # by a key, which never repeats
        keys = [tree.sites.get(str(one)) for one in condition.operands[:-1]]
        return any(key and key.level == rule.items and key.binding.content.is_key for key in keys)
    holds = (_is_of_one_value(rule) and _are_all_allowed(tree, rule)) or _is_implied(tree, condition)
    if holds and site.leaf is not None:
        site.remark(stated(rule))
    return holds


def _are_all_allowed(tree: Tree, rule: Rule) -> bool:
    site = tree.sites[min(rule.condition.fields)]
    if isinstance(site.leaf, NumberBinding) and site.leaf.marginal.closed and site.leaf.codec.steps is None:
        values = site.leaf.atoms
    elif isinstance(site.leaf, CategoryBinding) and site.binding.released_labels():
        [values] = site.binding.released_labels().values()
    else:
        return False
    values = pa.concat_arrays([values, pa.nulls(isinstance(site.binding, OptionalBinding), values.type)])
    outcomes = expressions.evaluate(reading(rule.condition, field("x")), pa.StructArray.from_arrays([values], ["x"]))
    return not outcomes.array.false_count


def _is_implied(tree: Tree, order: Expression) -> bool:
    """Say whether an order follows from the equations that are kept and the bounds of their inputs."""
    if order.function not in ("<", "<=", ">", ">="):
        return False

    def follows() -> bool:
        least, _ = _range(tree, call("-", *order.operands[:: 1 if ">" in order.function else -1]))
        return least >= 0 if "=" in order.function else least > 0

    if follows():
        return True
    # An equation's exceptions may be all that stands in the way. Then they are kept to one side of it.
    for site in (tree.sites[name] for name in sorted(order.fields) if _derivation(tree, field(name))):
        leaf, steps = site.leaf, site.leaf.codec.steps
        for end, extreme in ("low", min), ("high", max):
            if len(steps.atoms) and not np.isfinite(getattr(steps, end)):
                site.leaf = leaf.with_settings(steps=replace(steps, **{end: extreme(0, *steps.atoms)}))
                if follows():
                    return True
        site.leaf = leaf
    return False


def _range(tree: Tree, expression: Expression) -> Range:
    """Add like terms up first, so that a total less one of its parts is the other parts."""
    weights: dict[Expression, float] = defaultdict(float)
    ranges: list[Range] = []

    def add(term: Expression, weight: float) -> None:
        if term.function in ("+", "-", "negate"):
            signs = {"+": (1, 1), "-": (1, -1), "negate": (-1,)}[term.function]
            for sign, operand in zip(signs, term.operands, strict=True):
                add(operand, sign * weight)
        elif (derivation := _derivation(tree, term)) is not None:
            add(derivation[0], weight)
            ranges.append(_times(derivation[1], (weight, weight)))
        else:
            weights[term] += weight

    add(expression, 1)
    for product in [term for term in weights if term.function == "*"]:
        for factor, other in (product.operands, product.operands[::-1]):
            if weights[product] and weights.get(factor):  # a b - a is a (b - 1)
                low, high = np.add(_times(_range(tree, other), (weights[product],) * 2), weights[factor])
                ranges.append(_times(_range(tree, factor), (low, high)))
                weights[product] = weights[factor] = 0
    for total in [term for term in weights if term.function == "sum"]:
        for part in (*total.operands, *(call(name, *total.operands) for name in _OF_ITEMS)):
            if weights[total] and weights.get(part) == -weights[total]:  # a sum less one item is a sum of items
                weights[part] = 0
    ranges += [_times(_range_of_term(tree, term), (weight, weight)) for term, weight in weights.items()]
    return sum(low for low, _ in ranges), sum(high for _, high in ranges)


def _times(one: Range, other: Range) -> Range:
    products = [a * b if a and b else 0.0 for a in one for b in other]
    return min(products), max(products)


def _derivation(tree: Tree, term: Expression) -> tuple[Expression, Range] | None:
    """Give the formula of a derived field, and the range of its remainder."""
    leaf = tree.sites[str(term)].leaf if term.function == "field" else None
    if not isinstance(leaf, NumberBinding) or not leaf.codec.is_derived or pa.types.is_time(leaf.type):
        return None
    for rule in (rule for rule in tree.kept if stated(rule) in leaf.codec.note):
        if (equation := Equation.of(rule.condition)) and (solved := solve(equation.left, equation.right, term)):
            step = float(scale_of(leaf.grid, leaf.type)[0])
            return solved[0], _times((leaf.codec.steps.low, leaf.codec.steps.high), (step, step))
    return None


def _range_of_term(tree: Tree, term: Expression) -> Range:
    function, operands = term.function, term.operands
    if function == "number":
        return float(term.value), float(term.value)
    if function == "field" and isinstance(leaf := tree.sites[str(term)].leaf, NumberBinding):
        marginal, (step, zero) = leaf.marginal, map(float, scale_of(leaf.grid, leaf.type))
        is_closed = marginal.closed and leaf.codec.steps is None
        low, high = (min(marginal.atoms), max(marginal.atoms)) if is_closed else (marginal.low, marginal.high)
        widest = (0, SECONDS_A_DAY) if pa.types.is_time(leaf.type) else _ANYTHING
        return widest if leaf.codec.is_derived else (low * step + zero, high * step + zero)
    if function in ("length", "abs"):
        return 0.0, np.inf
    if function not in ("*", "/", "sum", *_OF_ITEMS, *ROUNDINGS):
        return _ANYTHING
    (low, high), *rest = (_range(tree, operand) for operand in operands)
    if function in ROUNDINGS:
        scale = 10.0 ** (rest[0][0] if rest else 0)
        return np.floor(low * scale) / scale, np.ceil(high * scale) / scale
    if function == "/":
        return _times((low, high), (1 / rest[0][1], 1 / rest[0][0])) if rest[0][0] > 0 else _ANYTHING
    return _times((low, high), rest[0] if rest else (0, np.inf) if function == "sum" else (1, 1))
