"""Restates declared rules about dates and times in seconds, which is how the tree has them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import pyarrow as pa

from nestcodec.common.arrays import SECONDS_A_DAY, is_number
from nestcodec.constraints.declared import ROLE, kind_of
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.errors import NestcodecError
from nestcodec.expressions import Expression, call
from nestcodec.rules import Rule
from nestcodec.rules.expressions import field
from nestcodec.rules.reading import seconds_a_tick
from nestcodec.schemas.conversion import converted
from nestcodec.schemas.grid import raw
from nestcodec.schemas.paths import names

_END_OF_DAY = {"%H%M": 2400}


@dataclass(frozen=True)
class _Moment(Expression):
    """A number of seconds that prints as the date or time that was written."""

    written: str = ""

    def __str__(self) -> str:
        return self.written


def numerals(tree: Tree, rule: Rule) -> list[str]:
    """Name its fields that hold a date or a time as a number, such as 20230623."""
    sites = {name: tree.sites[name] for name in sorted(rule.condition.fields & tree.sites.keys())}
    return [name for name, site in sites.items() if site.form and is_number(site.binding.type)]


def bounds_a_numeral(tree: Tree, rule: Rule) -> bool:
    sides = [operand.function for operand in rule.condition.operands]
    return kind_of(rule.condition) == "order" and sides == ["field", "number"] and bool(numerals(tree, rule))


def in_seconds(tree: Tree, rule: Rule) -> Rule:
    """Turn the text that bounds a date or a time into a number."""
    if kind_of(rule.condition) != "order" or rule.condition.operands[1].function != "text":
        return rule
    (own, bound), name = rule.condition.operands, min(rule.condition.fields)
    kind = pa.date32() if own.function == "date" else getattr(getattr(tree.sites.get(name), "leaf", None), "type", None)
    if kind is None or not pa.types.is_temporal(kind):
        return rule
    return _bounded_by(rule, _seconds(converted(pa.array([bound.value]), kind, names(field(name).value))))


def from_digits(tree: Tree, rule: Rule, found: Sequence[Rule]) -> Rule:
    """Restate a rule that reads such a number as it is written. The finder may have had the same one in seconds."""
    name = numerals(tree, rule)[0]
    if bounds_a_numeral(tree, rule) and (form := tree.sites[name].form) is not None:
        bound = rule.condition.operands[1].value
        if bound >= _END_OF_DAY.get(form.pattern, bound + 1):
            return _bounded_by(rule, SECONDS_A_DAY)
        if not (time := form.parse(pa.array([float(bound)]))).null_count:
            return _bounded_by(rule, _seconds(time))
    for twin in found:
        if (
            kind_of(twin.condition) == kind_of(rule.condition) == "equation"
            and twin.condition.fields == rule.condition.fields
        ):
            return replace(twin, is_declared=True)
    raise NestcodecError(
        f"{ROLE} {stated(rule)!r} reads the digits of {stated(name)!r}, which is modelled as a date or a time. Write "
        f"it with calendar parts or a real date, or pass codecs={{{stated(name)!r}: 'number'}} (--codec)."
    )


def _seconds(time: pa.Array) -> float:
    return float(raw(time)[0] * seconds_a_tick(time.type))


def _bounded_by(rule: Rule, seconds: float) -> Rule:
    own, bound = rule.condition.operands
    moment = _Moment("number", value=Decimal(str(seconds)), written=str(bound))
    return replace(rule, condition=call(rule.condition.function, own, moment))
