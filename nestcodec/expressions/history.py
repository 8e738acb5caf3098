"""Reads an expression as of the moment at which one field is decided, so that it sees only the past."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from nestcodec.common.names import Path
from nestcodec.errors import NestcodecError
from nestcodec.expressions.evaluator import Evaluator, level_of, resolved, shown, spelling, summary_level
from nestcodec.expressions.functions import FUNCTIONS, Reach, Running
from nestcodec.expressions.parser import parse
from nestcodec.expressions.tree import Expression, call, field
from nestcodec.schemas.paths import Route, Span, Steps, every_item, is_path, locate, names

Levels = frozenset[Route]


@dataclass(frozen=True)
class Moment:
    """The place in a record at which a field is decided.

    Attributes:
        steps: the way to the field, with the positions at which it is decided.
        precedes: whether a field comes before it, when the two are in the same item of every list that they share.
        role: who asks, for the errors.
    """

    root: pa.DataType
    steps: Steps
    precedes: Callable[[Path], bool]
    role: str

    @cached_property
    def level(self) -> Route:
        return level_of(every_item(self.steps))

    def read(self, source: str) -> Expression:
        """Give an expression with full paths and running summaries, to be evaluated at `level`."""
        paths = (f"{spelling(scope)}.{source}" if scope else source for scope in (*self._scopes, ()))
        whole = next((path for path in paths if is_path(path, self.root)), None)  # a path alone needs no backticks
        if whole is not None:
            return self._as_of_now(field(*locate(whole, self.root, self.role).route))
        return self._as_of_now(resolved(parse(source, self.role), self.root, self.role, self._scopes))

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(pa.array([], self.root), self.role)

    @property
    def _scopes(self) -> list[Route]:
        """The structs that enclose the field, innermost first."""
        route = every_item(self.steps)
        return [route[:at] for at in reversed(range(1, len(route))) if isinstance(route[at], str)]

    def _is_own(self, level: Route) -> bool:
        """Whether these are the items of a list that is still growing."""
        return bool(level) and level == self.level[: len(level)]

    def _as_of_now(self, expression: Expression) -> Expression:
        if expression.function == "length" and (lists := expression.operands[0]).function == "field":
            items = lists.value if lists.value[-1] == Span() else (*lists.value, Span())
            if self._is_own(items):
                return Expression("count", (call("is_null", field(*items)),), Running.SO_FAR)
        reach = _reach(expression)
        if reach == Reach.TABLE:
            raise NestcodecError(
                f"{self.role} has {expression.function}(), which is about a whole table. Leave it out."
            )
        if reach == Reach.SUMMARY and self._is_own(level := self._evaluator.items(expression).level):
            (argument,), context = expression.operands, self._evaluator.context(expression.operands[0]) or None
            if not any(self._unknown(argument, context)):
                return replace(expression, value=Running.SO_FAR)
            self._refuse(self._unknown(argument, context, earlier=frozenset([level])))
            return replace(expression, value=Running.BEFORE)
        if reach == Reach.ROW:
            return replace(expression, operands=tuple(map(self._as_of_now, expression.operands)))
        if reach == Reach.FIELD and expression.operands[0].function != "field":
            return call(expression.function, self._as_of_now(expression.operands[0]))
        self._refuse(self._unknown(expression, self.level))
        return expression

    def _refuse(self, complaints: Iterator[str]) -> None:
        for complaint in complaints:
            raise NestcodecError(f"{self.role} reads {complaint}")

    def _unknown(
        self, expression: Expression, context: Route | None, earlier: Levels = frozenset(), whole: Levels = frozenset()
    ) -> Iterator[str]:
        """Complain of each path that is not known yet. Of some lists only `earlier` items are read, of some all."""
        if expression.function == "field":
            location = locate(spelling(expression.value), self.root, self.role)
            yield from self._unknown_path(location.items().route, earlier, whole)
            return
        if (reach := _reach(expression)) == Reach.TABLE:
            self._as_of_now(expression)  # refuses it
        if reach in (Reach.SUMMARY, Reach.NEIGHBOURS):
            level = self._evaluator.items(expression).level
            if reach == Reach.SUMMARY:
                whole |= {level[:end] for end in range(len(summary_level(level, context)) + 1, len(level) + 1)}
            elif expression.function == "previous":
                earlier |= {level}
            context = self._evaluator.context(expression.operands[0]) or None
        for operand in expression.operands:
            if operand.function == "field" and reach == Reach.FIELD:  # the list, not its items
                yield from self._unknown_path(operand.value, earlier, whole)
            else:
                yield from self._unknown(operand, context, earlier, whole)

    def _unknown_path(self, route: Route, earlier: Levels, whole: Levels) -> Iterator[str]:
        name = repr(shown(route))
        for at, (step, own) in enumerate(zip(route, self.steps, strict=False)):
            if isinstance(step, str) or isinstance(own, str):
                if step != own:
                    break
            elif step == Span() and route[: at + 1] not in whole:
                if route[: at + 1] in earlier:
                    return
            elif (last := _last_position(step)) is None or last > own.start:
                yield (
                    f"{name} in items that may come later. Read the past with previous(), or with a summary such as "
                    "first() or sum(), or start the policy later, as in 'LIST[2:].FIELD'."
                )
                return
            elif last < own.start:
                return
        if not self.precedes(names(route)):
            remedy = "Read its earlier values with previous(), or add" if self._is_own(level_of(route)) else "Add"
            yield f"{name}, which the graph does not put before it. {remedy} an edge if it is known by then."


def _reach(expression: Expression) -> Reach | None:
    return FUNCTIONS[expression.function].reach if expression.operands else None


def _last_position(step: int | Span) -> int | None:
    """Give None if it depends on where the list ends."""
    start, stop = (step, step + 1) if isinstance(step, int) else step
    return None if stop is None or start < 0 or stop < 0 else stop - 1
