"""Average effects: the outcome to measure, and the comparison of two arms that share their noise."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.plan import Report
from nestcodec.common.arrays import is_list, is_quantity, list_parts, positions, valid_rows
from nestcodec.common.names import dotted
from nestcodec.errors import NestcodecError, warn
from nestcodec.queries.wishes import as_values
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.grid import raw
from nestcodec.schemas.leaves import CategoryAdapter
from nestcodec.schemas.paths import Span, Target, find

POOR_OVERLAP = 0.01  # a treatment less probable than this, given a record's causes, rests on almost no data
_SUMMARY = re.compile(r"(length|sum|mean)\((.+)\)")


class Outcome(NamedTuple):
    target: Target
    summary: str | None  # "length", "sum" or "mean" of each record's list
    equals: pa.Array | None

    @staticmethod
    def read(outcome: Any, root: pa.DataType, adapters: Iterable[Adapter]) -> "Outcome":
        """Read "path", "length(path)", "sum(path)" or "mean(path)", or {any of those: a category}."""
        if isinstance(outcome, Mapping) and len(outcome) != 1:
            raise NestcodecError("An outcome that is a mapping has one entry, as in {'status': 'cured'}.")
        text = next(iter(outcome)) if isinstance(outcome, Mapping) else outcome
        match = _SUMMARY.fullmatch(text) if isinstance(text, str) and text not in root.names else None
        summary, target = match and match[1], find(match[2] if match else text, root, "The outcome")
        name = dotted(target.path)
        if summary == "length" and is_list(target.type):
            return Outcome(target, summary, None)
        if summary == "length" or (summary and Span() not in target.items().steps):
            raise NestcodecError(f"Field {name!r}: {summary}() needs a list. Give the field's path alone.")
        target = target.items()
        if isinstance(outcome, Mapping) and not pa.types.is_nested(target.type):
            value = as_values([outcome[text]], target, target.type)
            for adapter in adapters:
                if adapter.path == target.path and isinstance(adapter, CategoryAdapter):
                    adapter.check(value.drop_null(), None)
            return Outcome(target, summary, value)
        if not (is_quantity(target.type) or pa.types.is_boolean(target.type)):
            raise NestcodecError(
                f"Field {name!r}: an outcome must be a number, but this is {target.type}. For a category's "
                f"probability write {{{name!r}: value}}, and for a list 'length({name})'."
            )
        return Outcome(target, summary, None)

    def measure(self, records: pa.Array) -> np.ndarray:
        """Give [3, records]: each record's total, the number of values in it, and the number there could have been."""
        values, owner, count = records, np.arange(len(records)), len(records)
        for step in self.target.steps:
            if isinstance(step, str):
                values = pc.struct_field(values, [values.type.get_field_index(step)])
                continue
            lengths, values = list_parts(values)
            position = positions(lengths)
            wanted = (position >= step.start) & (position < (step.stop or np.inf))
            values, owner = values.filter(wanted), np.repeat(owner, lengths)[wanted]
        if self.summary == "length":
            values = pc.list_value_length(values)
        elif self.equals is not None:
            values = values.is_null() if self.equals.null_count else pc.equal(values, self.equals[0])
        numbers = raw(values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values).astype(np.float64)
        defined = valid_rows(values) & np.isfinite(numbers)
        total, found = (np.bincount(owner[defined], part, count) for part in (numbers[defined], None))
        if self.summary == "sum":
            return np.stack([total, np.ones(count), np.ones(count)])
        if self.summary == "mean":
            return np.stack([total / np.maximum(found, 1), found > 0, np.ones(count)])
        pooled = Span() in self.target.steps
        return np.stack([total, found, np.bincount(owner, minlength=count) if pooled else np.ones(count)])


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
        parts = [np.vstack([outcome.measure(records), report.support]) for records, report in arm]
        total, found, possible, support = np.concatenate(parts, axis=1)
        if not found.sum():
            raise NestcodecError(
                f"Field {dotted(outcome.target.path)!r}: it is never defined in one arm. Choose another outcome."
            )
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
