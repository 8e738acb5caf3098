"""Which of several equations that say the same is the one to state."""

from dataclasses import dataclass, field

import numpy as np

from nestcodec.expressions import Expression
from nestcodec.rules.evidence import exception_rate
from nestcodec.rules.expressions import ROUNDINGS, evaluate
from nestcodec.rules.terms import Terms


@dataclass(frozen=True, order=True)
class Candidate:
    """An equation, after its drawbacks in order of weight. So `total == p * q` sorts before `p == total / q`."""

    looseness: int
    looks_back: bool
    has_exceptions: bool
    reads_clock: bool  # `time == 3600 * hour + 60 * minute` says more than `hour == hour(time)`
    fields_rounded: int
    coarseness: float  # of its rounding
    inverses: int
    size: int
    digits: int
    broken: int
    text: str
    equation: Expression = field(compare=False)

    @property
    def is_exact(self) -> bool:
        """Whether it leaves nothing for further terms to explain."""
        return not (self.looseness or self.has_exceptions or self.reads_clock)

    @staticmethod
    def of(equation: Expression, terms: Terms) -> Candidate:
        left, right, *_ = equation.operands
        steps, outcomes = np.inf, evaluate(equation, terms.rows)
        if right.function in ROUNDINGS:
            subject = terms.make(left)
            steps = np.ptp(subject.bulk) * 10.0 ** (subject.decimals or 0)
        return Candidate(
            looseness=["==", "in", "<="].index(equation.function),
            looks_back=right.function == "previous",
            has_exceptions=exception_rate(outcomes, terms.rows) > 0,
            reads_clock=right.function in ("hour", "minute", "second") and terms.is_clock(right.operands[0]),
            fields_rounded=len(right.fields) * (right.function in ROUNDINGS),
            coarseness=-steps,
            inverses=_inverses(equation),
            size=sum(len(list(side.walk())) for side in (left, right)),
            digits=sum(len(str(part)) for part in right.walk() if part.function == "number"),
            broken=int(np.sum(outcomes == 0)),
            text=str(equation),
            equation=equation,
        )


def _inverses(equation: Expression) -> int:
    """Count what is subtracted or divided by, once its subject stands alone."""
    if equation.function == "in":
        return sum(part.function in ("+", "negate") for part in equation.walk())
    return sum(part.function in ("-", "/") for part in equation.walk())
