"""`confidence_interval`, which chooses between the two methods."""

import inspect
import numbers
from typing import Any

from nestcodec.common.arguments import fresh_seed, whole_number
from nestcodec.errors import NestcodecError, suggestion, warn
from nestcodec.files import as_table
from nestcodec.intervals.doubly_robust import doubly_robust
from nestcodec.intervals.question import Question
from nestcodec.intervals.resampling import resampled
from nestcodec.intervals.results import DOUBLY_ROBUST, RESAMPLING, Interval
from nestcodec.intervals.study import NeedsResampling, Study, without_weightless
from nestcodec.model import Do
from nestcodec.training.fit import fit
from nestcodec.training.preparation import as_paths

REFITS = 8


def confidence_interval(
    data: Any,
    outcome: Any,
    do: Do,
    versus: Do | None,
    graph: Any = None,
    others: Any = None,
    records: Any = None,
    refits: int = REFITS,
    level: float = 0.95,
    seed: int | None = None,
    *,
    given: Any = None,
    versus_given: Any = None,
    through: Any = None,
    censoring: Any = None,
    weights: str | None = None,
    placebo: Any = None,
    method: str | None = None,
    **fitting: Any,
) -> Interval:
    """Estimate an effect from data, with a confidence interval and the checks that a reviewer asks for.

    For discrete treatments the estimate is cross-fitted and doubly robust, and no model is trained. Otherwise it is
    `Model.effect`, with a bootstrap interval. Neither covers a wrong graph.

    Args:
        outcome, do, versus, records, given, through, censoring: as for `Model.effect`.
        graph, others, fitting: as for `fit`. With `subject=`, each subject is one unit.
        refits: how many fits on resampled units, if it resamples.
        versus_given: a second subgroup, whose effect is subtracted from that in `given`.
        weights: the column of sampling weights, which is then no covariate.
        placebo: an outcome that the treatment cannot change, such as the same measurement beforehand.
        method: "doubly robust" or "resampling", to insist on one.
    """
    refits, seed = whole_number(refits, "refits", least=2), fresh_seed(seed)
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise NestcodecError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    if method not in (None, DOUBLY_ROBUST, RESAMPLING):
        raise NestcodecError(f"`method` is {DOUBLY_ROBUST!r} or {RESAMPLING!r}, not {method!r}.")
    if versus_given is not None and given is None:
        raise NestcodecError("`versus_given` is the second of two subgroups. Name the first with `given`.")
    _check_fitting(graph, fitting)
    subgroups = [given] if versus_given is None else [given, versus_given]
    question = Question(outcome, do, versus, records, subgroups, through, censoring, placebo, level)
    table, fitting = without_weightless(as_table(data), weights), {"graph": graph, "others": others, **fitting}
    if weights is not None:
        fitting["drop"] = [*as_paths(fitting.get("drop", ())), (weights,)]
    study, reason = Study.of(table, weights, seed, fitting), "that was asked for"
    if method != RESAMPLING:
        try:
            return doubly_robust(study, question, seed, insists=method is not None)
        except NeedsResampling as need:
            reason = str(need)
    if method == DOUBLY_ROBUST:
        raise NestcodecError(f"No doubly robust estimate is possible, because {reason}. Leave `method` out.")
    if placebo is not None:
        warn(f"The placebo test is left out: it needs the doubly robust method, and {reason}.")
    return resampled(table, study, question, refits, reason, seed, fitting)


def _check_fitting(graph: Any, fitting: dict[str, Any]) -> None:
    known = [*inspect.signature(confidence_interval).parameters, *inspect.signature(fit).parameters]
    for name in fitting:
        if name not in known:
            raise NestcodecError(f"`{name}` is no argument of confidence_interval or fit. {suggestion(name, known)}")
    if graph is None and fitting.get("codec") is None and not fitting.get("codecs"):
        raise NestcodecError(
            "An effect needs a causal graph. If every other field came before the treatment, pass "
            "graph=[(TREATMENT, OUTCOME)] and others='causes' (--graph, --others)."
        )
