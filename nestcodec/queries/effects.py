"""Average effects: the outcome to measure, and the comparison of two arms that share their noise."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec import expressions
from nestcodec.codecs.plan import Report
from nestcodec.common.arrays import is_quantity, valid_rows
from nestcodec.common.names import Path, dotted, field_error
from nestcodec.errors import NestcodecError, warn
from nestcodec.expressions import FUNCTIONS, CategoryCheck, Expression, Reach, call, field
from nestcodec.queries.instructions import as_values
from nestcodec.schemas.grid import raw
from nestcodec.schemas.paths import Route, Target, locate

POOR_OVERLAP = 0.01  # a treatment less probable than this, given a record's causes, rests on almost no data
_ROLE = "The outcome"


class Outcome(NamedTuple):
    """What to average: an expression, or whether it `equals` a value, and then perhaps each record's sum or mean."""

    expression: Expression
    fields: list[Path]  # those that it reads
    summary: str | None  # "sum" or "mean"
    equals: pa.Array | None

    @staticmethod
    def read(outcome: Any, root: pa.DataType, check: CategoryCheck) -> "Outcome":
        """Read an expression, or {an expression: a value}. `check` refuses a category that its field lacks."""
        if isinstance(outcome, Mapping) and len(outcome) != 1:
            raise NestcodecError("An outcome that is a mapping has one entry, as in {'status': 'cured'}.")
        text = next(iter(outcome)) if isinstance(outcome, Mapping) else outcome
        expression = expressions.read(text, root, _ROLE)
        if not (fields := expressions.fields_read(expression, root, _ROLE)):
            locate(text, root, _ROLE)  # refuses it, and suggests a field
        for part in expression.walk():
            if part.operands and FUNCTIONS[part.function].reach == Reach.TABLE:
                raise NestcodecError(f"{_ROLE} has {part.function}(), which is about a whole table. Leave it out.")
        # A field's own sum or mean is taken in `measure`: after `equals`, and for times in the field's unit.
        summary = None
        if expression.function in ("sum", "mean") and expression.operands[0].function == "field":
            summary, (expression,) = expression.function, expression.operands
        values = expressions.type_check(expression, root, _ROLE, check)
        kind, path = values.array.type, values.source or fields[0]
        if summary and not values.level:
            raise field_error(path, f"{summary}() needs a list. Give the field's path alone.")
        if isinstance(outcome, Mapping) and not pa.types.is_nested(kind):
            value = as_values([outcome[text]], Target(path, kind), kind)
            if values.source:
                check(values.source, value.drop_null())
            return Outcome(expression, fields, summary, value)
        if is_quantity(kind) or pa.types.is_boolean(kind):
            return Outcome(expression, fields, summary, None)
        if expression.function != "field":
            raise NestcodecError(f"{_ROLE} {text!r} must be a number, but is {kind}. Compare it with a value by ==.")
        raise field_error(
            path,
            f"an outcome must be a number, but this is {kind}. For a category's probability write "
            f"{{{dotted(path)!r}: value}}, and for a list 'length({dotted(path)})'.",
        )

    def error(self, message: str) -> NestcodecError:
        if self.expression.function == "field":
            return field_error(self.fields[0], message)
        return NestcodecError(f"{_ROLE} {str(self.expression)!r}: {message}")

    def measure(self, records: pa.Array) -> np.ndarray:
        """Give [3, records]: each record's total, the number of values in it, and the number there could have been."""
        result, count = expressions.evaluate(self.expression, records, _ROLE), len(records)
        values, owner = result.array, result.rows_at(0)
        if self.equals is not None and self.equals.null_count:
            values = pc.if_else(self._has_item(records, result.level), values.is_null(), None)
        elif self.equals is not None:
            values = pc.equal(values, self.equals[0])
        numbers = raw(values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values).astype(np.float64)
        defined = valid_rows(values) & np.isfinite(numbers)
        total, found = (np.bincount(owner[defined], part, count) for part in (numbers[defined], None))
        if self.summary == "sum":
            return np.stack([total, np.ones(count), np.ones(count)])
        if self.summary == "mean":
            return np.stack([total / np.maximum(found, 1), found > 0, np.ones(count)])
        return np.stack([total, found, np.bincount(owner, minlength=count)])

    def _has_item(self, records: pa.Array, level: Route) -> pa.Array | bool:
        """Mark the rows whose list reaches the position that the path names. A missing item is not a null."""
        route = self.expression.value if self.expression.function == "field" else ()
        last = max((at for at, step in enumerate(route) if not isinstance(step, str)), default=None)
        if last is None or not isinstance(position := route[last], int):
            return True
        lengths = expressions.evaluate(call("length", field(*route[:last])), records)
        return lengths.level != level or pc.greater(lengths.array, position if position >= 0 else -position - 1)


@dataclass(frozen=True)
class Arm:
    """The outcome under one intervention.

    Attributes:
        mean: over the outcomes that are defined.
        defined: the share that are, rather than null or in an item that does not exist.
        poor_overlap: the share of records for which this treatment had a probability under 1%, given their causes.
    """

    mean: float
    defined: float
    poor_overlap: float


@dataclass(frozen=True)
class Effect:
    """The mean outcome under `do` minus that under `versus`.

    `monte_carlo_error` is the standard error from simulation alone. It says nothing of the model's own uncertainty,
    which `confidence_interval` measures.
    """

    value: float
    monte_carlo_error: float
    do: Arm
    versus: Arm

    @property
    def poor_overlap(self) -> float:
        return max(self.do.poor_overlap, self.versus.poor_overlap)

    def __str__(self) -> str:
        lines = [f"effect: {self.value:.5g} (Monte Carlo error {self.monte_carlo_error:.2g})"]
        for name, arm in (("do", self.do), ("versus", self.versus)):
            lines.append(f"{name}: mean {arm.mean:.5g}, defined {arm.defined:.1%}, poor overlap {arm.poor_overlap:.1%}")
        return "\n".join(lines)


def compare(outcome: Outcome, arms: Iterable[Iterable[tuple[pa.Array, Report]]], draws: int | None) -> Effect:
    """Compare two arms row by row. With `draws`, each run of that many rows is one of the user's records."""
    results, influences = [], []
    for arm in arms:
        parts = [np.vstack([outcome.measure(records), report.set_typicality]) for records, report in arm]
        total, found, possible, support = np.concatenate(parts, axis=1)
        if not found.sum():
            raise outcome.error("it is never defined in one arm. Choose another outcome.")
        mean = total.sum() / found.sum()
        influences.append((total - mean * found) / found.mean())
        results.append(Arm(float(mean), float(found.sum() / possible.sum()), float(np.mean(support < POOR_OVERLAP))))
    spread = influences[0] - influences[1]
    # The user's records are not drawn at random, so only the variation within each is simulation error.
    variance = spread.var() if draws is None else spread.reshape(-1, draws).var(axis=1, ddof=1).mean()
    effect = Effect(results[0].mean - results[1].mean, float(np.sqrt(variance / len(spread))), *results)
    if abs(effect.do.defined - effect.versus.defined) > 0.01:
        warn(
            f"The outcome is defined in {effect.do.defined:.1%} of cases under `do` and {effect.versus.defined:.1%} "
            "under `versus`, so the two means are over different groups."
        )
    if effect.poor_overlap > 0.2:
        warn(
            f"Overlap is poor: for {effect.poor_overlap:.0%} of records, one arm's treatment has a probability under "
            f"{POOR_OVERLAP:.0%}, so the effect extrapolates. Consider `records=` for a group that gets both."
        )
    return effect
