"""Confidence intervals for effects, by refitting on resampled records."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from nestcodec.common.arguments import fresh_seed, whole_number
from nestcodec.common.progress import progress_bar
from nestcodec.errors import NestcodecError, NestcodecWarning
from nestcodec.files import as_table
from nestcodec.model import Do
from nestcodec.queries.records import records_like
from nestcodec.related.nesting import taken
from nestcodec.training.corpus import held_out_size
from nestcodec.training.fit import fit
from nestcodec.training.refit import refit

_SHARED_OPTIONS = ("trainer", "max_epochs", "max_seconds")  # of `fit`, which the refits take too
_SIMULATED = 20_000  # records an arm in each refit; their noise only widens the interval a little


@dataclass(frozen=True)
class Interval:
    """`value` ± t × `standard_error`, where the error is the spread of the refits' `estimates`."""

    value: float
    low: float
    high: float
    level: float
    standard_error: float
    estimates: list[float]

    def __str__(self) -> str:
        return (
            f"effect: {self.value:.5g} ({100 * self.level:g}% confidence interval {self.low:.5g} to {self.high:.5g}, "
            f"from {len(self.estimates)} refits)"
        )


def confidence_interval(
    data: Any,
    outcome: Any,
    do: Do,
    versus: Do | None,
    graph: Any = None,
    others: Any = None,
    records: Any = None,
    refits: int = 20,
    level: float = 0.95,
    seed: int | None = None,
    **fitting: Any,
) -> Interval:
    """Fit a model, and give `Model.effect` with a bootstrap interval.

    It covers the chance in which records were observed and in training, but not a wrong graph. Each refit draws the
    records with replacement and stops early on those that it did not draw. `fitting` goes to `fit`.
    """
    refits, seed, table = whole_number(refits, "refits", least=2), fresh_seed(seed), as_table(data)
    if not 0 < level < 1:
        raise NestcodecError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    group = None if records is None else records_like(records, table.schema).to_table()
    model = fit(table, graph, others, seed, **fitting)
    value = model.effect(outcome, do, versus, group, seed).value
    fitted = table.select(model.schema.names)
    units = fitted if model.panel is None else model.panel.nest(fitted)
    options = {name: fitting[name] for name in _SHARED_OPTIONS if name in fitting}
    rng, estimates = np.random.default_rng(seed), []
    seeds = rng.integers(2**63, size=refits).tolist()
    for refit_seed in progress_bar(fitting.get("progress"), iterable=seeds, desc="Refitting"):
        drawn, left_out = _resample(units, rng)
        with warnings.catch_warnings(action="ignore", category=NestcodecWarning):  # the first fit has given them
            other = refit(model, drawn, refit_seed, validation=left_out, progress=False, **options)
            estimates.append(other.effect(outcome, do, versus, group, seed, _SIMULATED).value)
    error = float(np.std(estimates, ddof=1))
    reach = float(stdtrit(refits - 1, (1 + level) / 2)) * error
    return Interval(value, value - reach, value + reach, level, error, estimates)


def _resample(units: pa.Table, rng: np.random.Generator) -> tuple[pa.Table, pa.Table]:
    """Draw the units with replacement, and give some that were not drawn for validation."""
    drawn = rng.integers(len(units), size=len(units))
    left_out = rng.permutation(np.setdiff1d(np.arange(len(units)), drawn))[: held_out_size(len(units))]
    return taken(units, pa.array(drawn)), taken(units, pa.array(left_out)) if len(left_out) else units
