"""Survival curves: the risk of an event by each of several times, under two interventions."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.queries.core import Exogenous
from nestcodec.queries.effects.comparison import Tally
from nestcodec.queries.effects.experiment import Experiment, Measured
from nestcodec.queries.effects.follow_up import Endpoint

_MOST_WHOLE_STEPS = 120
_STEPS = 50


def times_up_to(by: Any, counts_items: bool) -> list[Any]:
    """Give the times of a curve that ends at `by`: each whole one if they are few, or else equal steps."""
    if isinstance(by, timedelta):
        return [timedelta(days=days) for days in times_up_to(by / timedelta(days=1), False)]
    if isinstance(by, bool) or not isinstance(by, int | float | np.integer | np.floating) or not 0 < by < np.inf:
        return [by]
    if by == int(by) and (counts_items or _STEPS / 10 <= by <= _MOST_WHOLE_STEPS):
        return list(range(1, int(by) + 1))
    return [*(by * step / _STEPS for step in range(1, _STEPS)), by]


def curves(experiment: Experiment, noise: Exogenous, times: Sequence[Any], endpoints: Sequence[Endpoint]) -> pa.Table:
    """Give a row for each time, which `endpoints` has as a horizon. The experiment follows records to the last."""
    arms = experiment.run(noise)
    Tally.of(experiment, arms, None).effect()  # for its warnings
    do, versus = (np.array([_mean(one, arm) for one in endpoints]) for arm in arms)
    columns = {"time": times, "risk_do": do, "risk_versus": versus, "risk_difference": do - versus}
    columns |= {"survival_do": 1 - do, "survival_versus": 1 - versus}
    if not any(one.is_calendar for one in endpoints):
        for name, arm in zip(("do", "versus"), arms, strict=True):
            columns[f"restricted_mean_{name}"] = [_mean(one._replace(is_mean=True), arm) for one in endpoints]
    return pa.table(columns)


def _mean(endpoint: Endpoint, arm: Measured) -> float:
    assert arm.follow_up is not None
    return float(np.average(np.nan_to_num(endpoint.value(arm.follow_up)), weights=arm.weight * arm.found))
