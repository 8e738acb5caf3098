"""Keeps the rules of lists: no value twice, and nothing after an item that ends its list."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.codecs import CategoricalCodec, ListCodec
from nestcodec.codecs.lists.rules import Ending, Unique
from nestcodec.common.arrays import is_bytes, is_number
from nestcodec.common.names import Path
from nestcodec.constraints.algebra import sources
from nestcodec.constraints.equations import is_free_number
from nestcodec.constraints.exceptions import count_shown, exceptions_to
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.expressions import Expression, call
from nestcodec.expressions.tree import COMPARISONS
from nestcodec.privacy.identifiers import name_words
from nestcodec.privacy.vocabulary import KEY_ENDINGS
from nestcodec.rules import Rule
from nestcodec.rules.expressions import evaluate, field
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.category import CategoryBinding
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.paths import names

_MOST_RARE = 0.25  # the share of a number's values that may get stand-ins when it becomes a category
_OF_RANGES = {*COMPARISONS, "not", "and", "or", "is_null", "field", "number", "negate"}


def keep(tree: Tree, rules: Sequence[Rule]) -> list[Rule]:
    """Give the rules that are left for the other steps. It comes first, since it may make a number a category."""
    left, unique = [], []
    for rule in rules:
        name, function = min(rule.condition.fields, default=""), rule.condition.function
        is_own = len(rule.condition.fields) == 1 and rule.items and tree.sites[name].level == rule.items
        if not is_own or not getattr(getattr(tree.sites[name].leaf, "codec", None), "rules", False):
            left.append(rule)
        elif is_ending(rule.condition):
            tree.kept += [rule] * _end(tree, name, rule)
        elif (strict := _strict_order(tree, name)) is not None and rule.condition in (
            strict,
            call("unique", field(name)),
        ):
            left += _keep_strict(tree, name, rule, strict)
        elif function == "unique" and rule.condition.operands[0].function == "field":
            unique.append(rule)
        else:
            left.append(rule)
    links = [tuple(map(str, one.condition.operands)) for one in rules if one.condition.function == "determines"]
    names_of, followers = {rule: min(rule.condition.fields) for rule in unique}, set[str]()
    for rule in sorted(unique, key=lambda rule: _precedence(tree, names_of[rule], rule)):
        name = names_of[rule]
        if (rule.is_declared or name not in followers) and _keep_unique(tree, name, rule, rules):
            tree.kept.append(rule)
            # What goes with it is drawn after it. Otherwise a kind might be drawn whose products are all used up.
            for other in tree.rows_of(name).fields:
                is_linked = (name, other) in links or ((other, name) in links and other in names_of.values())
                if is_linked and tree.may_read(other, [name]):
                    tree.read(other, [name])
                    followers.add(other)
    return left


def _precedence(tree: Tree, name: str, rule: Rule) -> tuple[bool, bool, int]:
    """Of fields that determine each other, one keeps the rest from repeating: a label, and then the coarsest."""
    is_key = name_words(tree.sites[name].statistics.path[-1])[-1] in KEY_ENDINGS
    is_quantity = isinstance(tree.sites[name].leaf, NumberBinding) and not is_key
    return not rule.is_declared, is_quantity, len(np.unique(tree.rows_of(name).fields[name].values))


def is_ending(condition: Expression) -> bool:
    """Say whether it reads one field, and only in the previous item."""
    return len(condition.fields) == 1 and not sources(condition)


def change_list(tree: Tree, name: str, **settings: Any) -> None:
    def changed(binding: Binding) -> Binding:
        if binding.content is binding:
            return replace(binding, codec=replace(binding.codec, **settings))
        return binding.with_part("", changed(binding.parts[""]))

    tree.sites[name].binding = changed(tree.sites[name].binding)


def _add(tree: Tree, name: str, kind: str, rule: Unique | Ending) -> None:
    rules = _list_around(tree, name).rules
    longer: dict[str, Any] = {kind: (*getattr(rules, kind), rule)}
    change_list(tree, tree.sites[name].level, rules=rules._replace(**longer))


def _from_item(tree: Tree, name: str) -> Path:
    site = tree.sites[name]
    return names(site.route[len(tree.sites[site.level].route) :])


def _list_around(tree: Tree, name: str) -> ListCodec:
    return tree.sites[tree.sites[name].level].binding.content.codec


def _keep_unique(tree: Tree, name: str, rule: Rule, rules: Sequence[Rule]) -> bool:
    site, rows = tree.sites[name], tree.rows_of(name)
    is_label = isinstance(site.leaf, NumberBinding) and (rule.is_declared or _is_label(tree, name, rules))
    leaf = as_category(tree, name) if is_label else site.leaf
    if not isinstance(leaf, CategoryBinding) or (
        leaf.codec.draws_rare and is_bytes(leaf.type) and not leaf.codec.stand_ins
    ):
        return False
    codec, (repeats, share) = leaf.codec, exceptions_to(tree, name, rule)
    is_known = ~np.isnan(rows.fields[name].values)
    earlier = np.cumsum(is_known) - is_known
    earlier -= earlier[np.arange(len(rows)) - rows.position]
    is_finite = not (repeats or (codec.draws_rare and not codec.stand_ins))
    if is_finite and count_shown(tree, rows, ~is_known & (earlier >= len(leaf.labels) + codec.stand_ins)):
        return False  # lists go on with nulls, which no stop could imitate
    rate = min(repeats / max(int(np.sum(is_known & (earlier > 0))), 1), 0.99)
    path, ends = _from_item(tree, name), is_finite and _list_around(tree, name).least < _list_around(tree, name).cap
    _add(tree, name, "unique", Unique(path, codec.count_classes(), codec.stand_ins or None, rate, ends))
    site.leaf = leaf.with_settings(unique=path)
    site.remark(stated(rule, share))
    return True


def _is_label(tree: Tree, name: str, rules: Sequence[Rule]) -> bool:
    """Whole numbers that never repeat, and are in no order, are labels unless something says otherwise."""
    own = tree.sites[name].statistics
    is_computed = any(one.condition.function == "==" and name in one.condition.fields for one in rules)
    return pa.types.is_integer(own.type) and own.path not in own.declared.numbers and not is_computed


def as_category(tree: Tree, name: str) -> Binding | None:
    """Model a number as a category, if most of its values are frequent and nothing yet reads it as a number."""
    site, present = tree.sites[name], tree.sites[name].statistics.present()
    codecs = (other.leaf.codec for other in tree.sites.values() if other.leaf is not None)
    if site.form or any(path[-1:] == present.path[-1:] for codec in codecs for path in codec.references):
        return None
    if CategoryBinding.of_frequent(CategoricalCodec(), present).codec.rare_share > _MOST_RARE:
        return None
    return CategoryBinding.fit(CategoricalCodec(), present)


def unsort(tree: Tree, name: str) -> None:
    """Stop modelling a number by its steps along the list."""
    leaf = tree.sites[name].leaf
    note = re.sub(r", (rises|falls) along the list( but for [^%]*%)?", "", leaf.codec.note)
    tree.sites[name].leaf = leaf.with_settings(steps=None, steps_from=None, note=note)


def sortings(tree: Tree) -> dict[str, Rule]:
    """Give the order that each sorted field keeps by itself."""
    orders = {name: _strict_order(tree, name) for name in tree.sites}
    return {
        name: Rule(call(f"{order.function}=", *order.operands), tree.sites[name].level)
        for name, order in orders.items()
        if order is not None
    }


def _strict_order(tree: Tree, name: str) -> Expression | None:
    """Give what it means for a field that is sorted along its list never to repeat."""
    leaf = tree.sites[name].leaf
    if not is_free_number(tree, name) or leaf.codec.steps_from != "previous":
        return None
    steps = evaluate(call("-", field(name), call("previous", field(name))), tree.rows_of(name))
    return call(">" if np.sum(steps > 0) > np.sum(steps < 0) else "<", field(name), call("previous", field(name)))


def _keep_strict(tree: Tree, name: str, rule: Rule, strict: Expression) -> list[Rule]:
    """Bound the steps away from zero. Give the order, if it has exceptions and so needs a limit."""
    site, side = tree.sites[name], 1 if strict.function == ">" else -1
    order, leaf, steps = replace(rule, condition=strict), site.leaf, site.leaf.codec.steps
    if count := exceptions_to(tree, name, order)[0]:
        # A step backwards may land on an earlier value, so only ties leave the two rules the same.
        tree.kept += [rule] * (rule != order and count == exceptions_to(tree, name, rule)[0])
        return [order]
    tree.kept.append(rule)
    least = max(steps.low if side > 0 else -steps.high, 1 if leaf.grid.whole else 0)
    site.leaf = leaf.with_settings(steps=replace(steps, **{"low" if side > 0 else "high": side * least}))
    site.remark(stated(rule))
    last = leaf.marginal.high if side > 0 else leaf.marginal.low
    is_reached = leaf.marginal.span[0] - 1 <= last <= leaf.marginal.span[1] + 1
    if is_reached and leaf.grid.whole and is_number(leaf.type) and _list_around(tree, name).least <= 1:
        breaks, ends = np.array([last - side * (least - 0.5)]), np.array([side < 0, side > 0])
        _add(tree, name, "endings", Ending(_from_item(tree, name), None, breaks, ends, False, 0.0))
    return []


def reading(condition: Expression, subject: Expression) -> Expression:
    """Give a condition on one field, or on its previous value, as one on `subject`."""
    if condition.function == "previous":
        return reading(condition.operands[0], subject)
    operands = tuple(reading(operand, subject) for operand in condition.operands)
    return subject if condition.function == "field" else replace(condition, operands=operands)


def _end(tree: Tree, name: str, rule: Rule) -> bool:
    site, leaf, allows = tree.sites[name], tree.sites[name].leaf, reading(rule.condition, field("value"))

    def ends(values: pa.Array) -> np.ndarray:
        outcomes = expressions.evaluate(allows, pa.StructArray.from_arrays([values], ["value"])).array
        return ~outcomes.cast(pa.bool_()).fill_null(True).to_numpy(zero_copy_only=False)

    parts = list(allows.walk())
    constants = np.array([float(part.value) for part in parts if part.function == "number"])
    if _list_around(tree, name).least > 1:  # an early end would make it too short
        return False
    if isinstance(leaf, CategoryBinding):
        values = site.statistics.present().values
        rare = ends(values.filter(leaf.is_rare(values)))
        probes = np.arange(len(leaf.labels) + 1)
        table = np.append(leaf.codec.draws_rare and 2 * rare.sum() > len(rare), ends(leaf.labels))
    elif isinstance(leaf, NumberBinding) and {part.function for part in parts} <= _OF_RANGES:
        if len(constants) and not (leaf.grid.whole and is_number(leaf.type)):
            return False
        # The answer changes only beside a constant.
        near = np.floor(leaf.grid.measure(np.concatenate([[0.0], constants, -constants])))
        probes = np.unique(near[:, None] + np.arange(-1, 2))
        table = ends(leaf.grid.to_arrow(probes, leaf.type))
    else:
        return False
    count, share = exceptions_to(tree, name, rule)
    condition = call("not", reading(rule.condition, field(name)))
    rate = count and min(count / np.sum(evaluate(condition, tree.rows_of(name)) == 1), 0.99)
    changes, null_ends = np.flatnonzero(table[1:] != table[:-1]) + 1, bool(ends(pa.nulls(1, leaf.type))[0])
    breaks, table = probes[changes] - 0.5, table[np.append([0], changes)]
    _add(tree, name, "endings", Ending(_from_item(tree, name), str(condition), breaks, table, null_ends, float(rate)))
    site.remark(stated(rule, share))
    return True
