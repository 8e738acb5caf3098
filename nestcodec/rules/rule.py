"""A rule, in the expression language and in words."""

from dataclasses import dataclass

import numpy as np

from nestcodec.expressions import Expression, call
from nestcodec.rules.expressions import evaluate
from nestcodec.rules.rows import Rows
from nestcodec.rules.summaries import codes, is_in_step


@dataclass(frozen=True)
class Rule:
    """A condition that nearly all the records meet, or with `items`, nearly all the items of that list.

    Attributes:
        is_stepwise: whether it is a dependency on a number through a few thresholds, so that values need not repeat.
        is_implied: whether other dependencies imply it, or say the same the other way round.
    """

    condition: Expression
    items: str = ""
    is_declared: bool = False
    is_stepwise: bool = False
    is_implied: bool = False

    def __str__(self) -> str:
        return str(self.condition)

    @property
    def ending(self) -> tuple[Expression, Expression] | None:
        """The field and the literal, if the rule says that no item follows one with that value."""
        match self.condition:
            case Expression("not", (Expression("previous", (subject,)),)) if subject.function == "field":
                return subject, call("true")
            case Expression("!=", (Expression("previous", (subject,)), value)) if subject.function == "field":
                return None if value.fields else (subject, value)
        return None

    @property
    def meaning(self) -> str:
        """The rule as a clause, where words are plainer than its expression."""
        function, operands = self.condition.function, self.condition.operands
        if function == "determines":
            verb = "determine" if len(operands) > 2 else "determines"
            return f"{' and '.join(map(_in_words, operands[:-1]))} {verb} {_in_words(operands[-1])}"
        if function == "unique":
            return f"{operands[0]} never repeats within a list"
        if self.ending is not None:
            return f"a list ends once {self.ending[0]} is {self.ending[1]}"
        if function in ("<=", ">=") and operands[1] == call("previous", operands[0]):
            return f"{operands[0]} never {'falls' if function == '>=' else 'rises'} along its list"
        return str(self)

    def outcomes(self, rows: Rows) -> np.ndarray:
        """Give 1 for each of its own rows in which it holds, 0 where it is broken and NaN where it does not apply."""
        if self.is_stepwise:
            return is_in_step(*(codes(evaluate(operand, rows)) for operand in self.condition.operands))
        return evaluate(self.condition, rows)

    def check(self, records: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Give whether the rule holds in each row to which it applies, and the record of that row."""
        rows = dict(records.walk())[self.items]
        outcomes = self.outcomes(rows)
        applies = ~np.isnan(outcomes)
        return outcomes[applies] == 1, rows.record[applies]


def _in_words(operand: Expression) -> str:
    return f"whether {operand.operands[0]} is null" if operand.function == "is_null" else str(operand)
