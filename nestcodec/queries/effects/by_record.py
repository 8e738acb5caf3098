"""Each record's expected effect, given what the treatment does not affect. Axes: R records, D draws."""

from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa

from nestcodec.errors import warn
from nestcodec.queries.effects.baseline import Baseline
from nestcodec.queries.effects.comparison import warn_of_early_ends
from nestcodec.queries.effects.expectation import Expectation
from nestcodec.queries.effects.experiment import Experiment
from nestcodec.queries.effects.replicates import most_rows, quietly, replicated, round_seed, round_size

_NOISE = 0.1  # the Monte Carlo error that is aimed at, in deviations of the effects
_MUCH_NOISE = 1 / 3
_NEGLIGIBLE = 0.01  # a spread of effects, in deviations of the outcome, that there is no use in resolving
_FIRST_DRAWS = 16
_MOST_FLOATS = 2**29  # that one arm works through
_MOST_DRAWS = 2**14  # which leave an error under a hundredth of the outcome's deviation
_FEWEST_DRAWS = 32  # that a record gets before the work is cut short


def effects_by_record(experiment: Experiment, table: pa.Table, seed: int, draws: int | None) -> np.ndarray:
    core, outcome = experiment.core, experiment.outcome
    baseline = Baseline.of(core.root, experiment.treated, experiment.routes, table.column_names)
    if not len(table):
        return np.zeros(0)
    records = baseline.records(table)
    expectation = Expectation.of(core, outcome)
    experiment = replace(experiment, expectation=expectation)
    if expectation is not None and experiment.settles(baseline):
        do, versus = (expectation.under(arm, records) for arm in experiment.arms)
        return do - versus
    arms = [[*baseline.instructions, *arm] for arm in experiment.arms]
    return _simulated(replace(experiment, arms=arms), records, seed, draws)


def _simulated(experiment: Experiment, records: pa.Array, seed: int, wanted: int | None) -> np.ndarray:
    """Draw in rounds: `wanted` times for each record, or until the error is small beside the spread of the effects."""
    size, most = len(records), max(round_size(experiment.core) // len(records), 2)
    sums, noise, done = np.zeros((2, 2, size)), 0.0, 0  # [arm, total or found, R]
    budget = min(most_rows(experiment.core), _MOST_FLOATS / experiment.core.root.codec.scratch_size(with_items=True))
    for number in count():
        draws = min(most, max(wanted - done, 2) if wanted else max(_FIRST_DRAWS, min(3 * done, _MOST_DRAWS - done)))
        with quietly(number > 0):
            numbers = np.arange(size * draws).reshape(size, draws)
            arms = experiment.run(replicated(records, numbers, round_seed(seed, number)))
            warn_of_early_ends(max(float(arm.unexplained.mean()) for arm in arms))
        values = np.array([(arm.total, arm.found) for arm in arms]).reshape(2, 2, size, draws)
        sums, done = sums + values.sum(axis=-1), done + draws
        if not (is_defined := sums[:, 1].all(axis=0)).any():
            raise experiment.outcome.error("it is never defined in one arm. Choose another outcome.")
        (totals, found), (total, counts) = sums[..., is_defined].swapaxes(0, 1), values[:, :, is_defined].swapaxes(0, 1)
        means = totals / found
        influences = (total - means[..., None] * counts) / (found[..., None] / done)  # [arm, R, D]
        noise += draws * float((influences[0] - influences[1]).var(axis=-1, ddof=1).mean())
        error = np.sqrt(noise) / done
        spread = np.sqrt(max(np.var(means[0] - means[1]) - error**2, 0))
        scale = max(spread, _NEGLIGIBLE * np.sqrt(influences.var() + means.var()))
        is_spent = done >= _FEWEST_DRAWS and done * size >= budget
        if done >= wanted if wanted else is_spent or done >= _MOST_DRAWS or error <= _NOISE * scale:
            break
    if not wanted and done < _MOST_DRAWS and error > _MUCH_NOISE * scale:
        warn(
            f"After {done:,} draws of each record, an effect's Monte Carlo error is about {error:.2g}, where the "
            f"effects spread by {spread:.2g}. Give more with draws= (--draws), or fewer records at once."
        )
    effects = np.full(size, np.nan)
    effects[is_defined] = means[0] - means[1]
    return effects
