"""Reads `rules=`: the rules that a user adds, and those that they veto."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import pyarrow as pa

from nestcodec import expressions
from nestcodec.common.names import is_inside
from nestcodec.constraints.equations import Equation
from nestcodec.constraints.lists import is_ending
from nestcodec.constraints.wording import stated
from nestcodec.errors import NestcodecError, warn
from nestcodec.expressions import FUNCTIONS, Expression, Reach, call
from nestcodec.expressions.evaluator import Evaluator, resolved, spelling
from nestcodec.rules import Rule
from nestcodec.rules.expressions import field
from nestcodec.rules.reading import name_of
from nestcodec.schemas.paths import Span, is_path, locate, names

Rules = Mapping[str, bool] | Iterable[str] | str | bool | None
ROLE = "The rule"
EVERY_RULE = "*"
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "!=": "=="}
_EXCEPTIONS = re.compile(r"(.*), but for ([0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?) ?%", re.DOTALL)
_IN_WORDS = {  # from `Rule.meaning` to an expression
    r"whether (\S+|`.+?`) is null": r"is_null(\1)",
    r" and (?=.+ determine )": ", ",
    r"(.+) determines? (.+)": r"determines(\1, \2)",
    r"a list ends once (.+) is true": r"not previous(\1)",
    r"a list ends once (.+?) is (.+)": r"previous(\1) != \2",
    r"(.+) never repeats within a list": r"unique(\1)",
    r"(.+) never falls along its list": r"\1 >= previous(\1)",
    r"(.+) never rises along its list": r"\1 <= previous(\1)",
}


class Promise(NamedTuple):
    """A declared rule, with the share of exceptions that the user allows it."""

    rule: Rule
    exceptions: float = 0.0


class Choices(NamedTuple):
    """Each veto is a rule, or a field."""

    promises: Sequence[Promise] = ()
    vetoes: Sequence[Expression] = ()
    finds: bool = True

    @staticmethod
    def read(rules: Rules, root: pa.DataType) -> Choices:
        """`root` is the plain type of the records."""
        wishes = _as_mapping(rules)
        if wishes.get(EVERY_RULE) is False and is_path(EVERY_RULE, root):
            raise NestcodecError(f"`rules` vetoes {EVERY_RULE!r}, which is also a field. Write `*` for the field.")
        finds, promises, vetoes = wishes.pop(EVERY_RULE, True), [], []
        for text, is_added in wishes.items():
            match = _EXCEPTIONS.fullmatch(text.strip())
            expression = _read(match[1] if match else text.strip(), root)
            for part in _conjuncts(expression):
                if is_added:
                    promises.append(Promise(_rule(part, root), float(match[2]) / 100 if match else 0.0))
                else:
                    vetoes.append(part if part.function == "field" else _rule(part, root).condition)
        for rule in (promise.rule for promise in promises if promise.rule.condition in vetoes):
            raise NestcodecError(f"`rules` both adds and vetoes {stated(rule)!r}. Leave one out.")
        return Choices(list({promise.rule: promise for promise in promises}.values()), vetoes, finds)

    def forbids(self, rule: Rule) -> bool:
        return not self.finds or any(_matches(veto, rule.condition) for veto in self.vetoes)

    def declares(self, rule: Rule) -> bool:
        """Say whether a declared rule takes the place of this found one."""
        return any(_replaces(promise.rule.condition, rule.condition) for promise in self.promises)

    @property
    def needs_finder(self) -> bool:
        """Only the finder can tell whether a dependency goes by value or by thresholds."""
        return self.finds or any(promise.rule.condition.function == "determines" for promise in self.promises)

    def added(self, found: Sequence[Rule]) -> list[Rule]:
        stepwise = {rule.condition for rule in found if rule.is_stepwise}
        return [replace(rule, is_stepwise=rule.condition in stepwise) for rule, _ in self.promises]

    def warn_of_idle_vetoes(self, found: Sequence[Rule]) -> None:
        for veto in self.vetoes if self.finds else ():
            if not any(_matches(veto, rule.condition) for rule in found):
                nearest = max(found, key=lambda rule: _likeness(veto, rule.condition), default=None)
                hint = "None was found." if nearest is None else f"The nearest is {stated(nearest)!r}."
                warn(f"`rules` vetoes {stated(str(veto))!r}, which matches no rule that was found. {hint}")


NO_CHOICES = Choices()


def _as_mapping(rules: Any) -> dict[str, bool]:
    if rules is None or isinstance(rules, bool):
        return {EVERY_RULE: rules is not False}
    listed = [rules] if isinstance(rules, str) or not isinstance(rules, Iterable) else rules
    pairs = list(rules.items() if isinstance(rules, Mapping) else ((text, True) for text in listed))
    for text, wish in pairs:
        if not isinstance(text, str):
            raise NestcodecError(f"`rules` takes rules as text, such as ['end >= start'], not {text!r}.")
        if not isinstance(wish, bool):
            raise NestcodecError(f"`rules` maps {text!r} to {wish!r}. Give True to add it, or False to veto it.")
    return dict(pairs)


def _read(text: str, root: pa.DataType) -> Expression:
    """Give it with the full route of each path."""
    try:
        return resolved(expressions.read(text, root, ROLE), root, ROLE, ())
    except NestcodecError:
        formal = reduce(lambda rule, words: re.sub(words, _IN_WORDS[words], rule), _IN_WORDS, text)
        if formal == text:
            raise
        return resolved(expressions.read(formal, root, ROLE), root, ROLE, ())


def _conjuncts(condition: Expression) -> Iterator[Expression]:
    """Split it into rules that all must hold, each with a field on the left where it can be."""
    function, operands = condition.function, condition.operands
    inner = operands[0] if function == "not" else condition
    if function == "and":
        yield from (part for operand in operands for part in _conjuncts(operand))
    elif function == "not" and inner.function == "or":
        yield from (part for operand in inner.operands for part in _conjuncts(call("not", operand)))
    elif function == "not" and inner.function in _OPPOSITE:
        yield from _conjuncts(call(_OPPOSITE[inner.function], *inner.operands))
    elif function == "all":
        yield from _conjuncts(operands[0])
    elif function == "not" and inner.function == "any":
        yield from _conjuncts(call("not", inner.operands[0]))
    elif function in ("<", "<=") and operands[0].function == "abs" and len(condition.fields) == 1:
        yield call(_MIRRORED[function], operands[0].operands[0], call("negate", operands[1]))
        yield call(function, operands[0].operands[0], operands[1])
    elif function == "not" and inner.function == "not":
        yield from _conjuncts(inner.operands[0])
    elif function in (*_MIRRORED, "==") and (not operands[0].fields or operands[0] == call("previous", operands[1])):
        yield call(_MIRRORED.get(function, function), *operands[::-1])
    else:
        yield condition


def _rule(condition: Expression, root: pa.DataType) -> Rule:
    if not condition.fields:
        raise NestcodecError(f"{ROLE} {str(condition)!r} reads no field. A name with spaces goes in backticks.")
    level = Evaluator(pa.array([], root), ROLE).context(condition)
    if condition.function == "unique" and not level:
        raise NestcodecError(
            f"{ROLE} {stated(str(condition))!r} must be about the items of a list, or a subject's rows. For values "
            "that never repeat in the table, make the field a key: codecs={FIELD: 'key'} (--codec FIELD=key)."
        )
    return Rule(_as_in_rows(condition, root), name_of(level[:-1]) if level else "", is_declared=True)


def _as_in_rows(expression: Expression, root: pa.DataType, is_whole: bool = False) -> Expression:
    """Spell each path as the finder does. One with a position or a slice stays as it is."""
    if expression.function == "field":
        place = locate(spelling(expression.value), root, ROLE)
        route = (place if is_whole else place.items()).route
        return field(name_of(route)) if all(isinstance(step, str) or step == Span() for step in route) else expression
    takes_whole = bool(expression.operands) and FUNCTIONS[expression.function].reach == Reach.FIELD
    return replace(expression, operands=tuple(_as_in_rows(one, root, takes_whole) for one in expression.operands))


def kind_of(condition: Expression) -> str:
    if is_ending(condition):
        return "ending"
    if Equation.of(condition) is not None:
        return "equation"
    return "order" if condition.function in _MIRRORED else condition.function


def _matches(veto: Expression, condition: Expression) -> bool:
    if veto.function == "field":
        return any(is_inside(names(field(name).value), names(veto.value)) for name in condition.fields)
    return kind_of(veto) == kind_of(condition) and veto.fields == condition.fields


def _replaces(declared: Expression, found: Expression) -> bool:
    if not _matches(declared, found):
        return False
    return (
        declared == found
        or kind_of(found) == "equation"
        or (kind_of(found) == "order" and set(declared.operands) == set(found.operands))
    )


def _likeness(veto: Expression, condition: Expression) -> tuple[int, float]:
    return len(veto.fields & condition.fields), difflib.SequenceMatcher(None, str(veto), str(condition)).ratio()
