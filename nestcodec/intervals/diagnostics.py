"""What a reviewer asks next: balance, overlap, a placebo, and the strength of a confounder that would erase the effect.

Axes: U units, R rows of a decision, F features.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from nestcodec.common.names import dotted
from nestcodec.errors import warn
from nestcodec.intervals.decisions import Decision, Stage
from nestcodec.intervals.features import matrix
from nestcodec.intervals.results import Balance, Benchmark, Estimate, Overlap, Placebo, Sensitivity, Support
from nestcodec.intervals.sequential import Chances, Group, Weights
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.regression.additive import standardised

_BINS = 20
_PLACEBO_LEVEL = 0.99  # shrunken weights leave a little imbalance, which the outcome's regression removes
_BENCHMARK_ROWS = 50_000


def effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def balance(stages: Sequence[Stage], arms: Sequence[Weights], sampling: np.ndarray) -> list[Balance]:
    """Compare the arms at each treatment, over all the rows in which they differ, each weighted for that step alone."""
    found: list[Balance] = []
    for decision in dict.fromkeys(stage.decision for stage in stages if stage.decision.path is not None):
        after = np.zeros((2, len(decision.unit)))
        for stage, *steps in zip(stages, *(arm.steps for arm in arms), strict=True):
            if stage.decision is decision:
                after[:, stage.rows] = steps
        after *= np.any(decision.prescribed[0] != decision.prescribed[1], axis=1)
        as_taken = decision.prescribed[:, np.arange(len(decision.unit)), decision.level]
        before = (after > 0) * sampling[decision.unit] * np.where(decision.prescribed.any(axis=2), as_taken, 1)
        if after.any(axis=1).all():
            found += _differences(decision, before / before.sum(1)[:, None], after / after.sum(1)[:, None])
    return sorted(found, key=lambda one: -abs(one.after))


def _differences(decision: Decision, before: np.ndarray, after: np.ndarray) -> Iterator[Balance]:
    used = np.flatnonzero(before.any(axis=0))
    before, after, unit = before[:, used], after[:, used], decision.unit[used]
    for name, field, values in (feature.at(used) for feature in decision.history):
        if field and len(np.unique(unit[values != np.median(values)])) >= MIN_RECORDS:
            values = standardised(values[:, None])[:, 0]
            if (variance := np.mean(before @ values**2 - (before @ values) ** 2)) < 1e-9:
                variance = 1.0  # it separates the arms
            gaps = (float((own[0] - own[1]) @ values / np.sqrt(variance)) for own in (before, after))
            yield Balance(decision.name, name, *gaps)


def overlap(first: Decision, chances: Chances, arms: Sequence[Weights], measured: np.ndarray, group: Group) -> Overlap:
    supports = [
        Support(
            int(np.count_nonzero(arm.final)),
            effective_size(arm.final),
            arm.poor_overlap,
            max(arm.unsupported, 0.0),
            float(arm.final @ measured[1] / (arm.final @ measured[2] or 1)),
        )
        for arm in arms
    ]
    level = int(np.argmax((first.prescribed[0] - first.prescribed[1]).sum(axis=0)))
    bins = np.minimum((chances[first][:, level] * _BINS).astype(int), _BINS - 1)
    shares = []
    for rows in (first.level == level, first.level != level):
        rows = rows & (group.expected[first.unit] > 0)
        holders = np.bincount(np.unique(first.unit[rows] * _BINS + bins[rows]) % _BINS, minlength=_BINS)
        shares.append(
            (np.bincount(bins[rows], minlength=_BINS) * (holders >= MIN_RECORDS) / max(rows.sum(), 1)).tolist()
        )
    edges = np.linspace(0, 1, _BINS + 1).tolist()
    return Overlap(supports[0], supports[1], f"{first.name} = {first.labels[level]}", edges, *shares)


def warn_of(found: Overlap, first: Decision, is_over_time: bool) -> None:
    remedy = "Average over a group that gets both treatments, with `records=` (such as the treated) or `given=`."
    if is_over_time:
        remedy = "Choose an earlier horizon, or a Policy nearer to what was done."
    if None in first.labels:
        remedy += f" Those whose {first.name!r} is null are averaged over too: remove any who were not in the study."
    if found.doubt:
        warn(f"Overlap is poor: {found.doubt}, so the effect extrapolates and its interval may be too narrow. {remedy}")
    if abs(found.do.defined - found.versus.defined) > 0.01:
        warn(
            f"The outcome is defined in {found.do.defined:.1%} of cases under `do` and {found.versus.defined:.1%} "
            "under `versus`, so the two means are over different groups. If its nulls are values that went unseen, "
            "pass censoring='is_null(FIELD)'."
        )


def prognosis_placebo(
    prognosis: np.ndarray, weights: Sequence[np.ndarray], clusters: np.ndarray, degrees: float
) -> Placebo | None:
    """Estimate, by each arm's weights alone, the effect on the outcome that the covariates predict beforehand."""
    if not np.ptp(prognosis) or not all(own.any() for own in weights):
        return None
    shares = [own / own.sum() for own in weights]
    first, second = (share * (prognosis - share @ prognosis) for share in shares)
    gap = (shares[0] - shares[1]) @ prognosis
    return placebo(
        "the outcome as predicted beforehand",
        Estimate.around(gap, float(np.linalg.norm(np.bincount(clusters, first - second))), _PLACEBO_LEVEL, degrees),
        _PLACEBO_LEVEL,
    )


def placebo(outcome: str, effect: Estimate, level: float) -> Placebo:
    return Placebo(outcome, effect, effect.low <= 0 <= effect.high, level)


def sensitivity(
    effect: Estimate, risk_ratio: Estimate | None, units: float, first: Stage, outcome: np.ndarray
) -> Sensitivity | None:
    """The robustness value of Cinelli and Hazlett 2020, and the E-value of VanderWeele and Ding 2017.

    Hidden confounding moves the estimate by at most s √(R²y R²t / (1 − R²t)), where s is the standard error × √units.
    `outcome` is [U], with NaN where it is unknown.
    """
    if not (scale := effect.standard_error * np.sqrt(units)):
        return None
    nearer_end = max(effect.low, -effect.high, 0)
    robustness = [float(np.sqrt(f**4 + 4 * f**2) - f**2) / 2 for f in (abs(effect.value) / scale, nearer_end / scale)]
    strongest = None
    if candidates := list(_partial_r2(first, outcome)):
        biases = [scale * np.sqrt(r2_y * r2_t / max(1 - r2_t, 1e-9)) for _, r2_t, r2_y in candidates]
        erases = float(max(biases) / max(abs(effect.value), 1e-9 * scale))
        strongest = Benchmark(*candidates[int(np.argmax(biases))], erases)
    if risk_ratio is None:
        return Sensitivity(robustness[0], robustness[1], strongest, None, None)
    ratios = max(risk_ratio.value, 1 / risk_ratio.value), max(risk_ratio.low, 1 / risk_ratio.high, 1)
    e_values = [float(ratio + np.sqrt(ratio * (ratio - 1))) for ratio in ratios]
    return Sensitivity(robustness[0], robustness[1], strongest, e_values[0], e_values[1])


def _partial_r2(stage: Stage, outcome: np.ndarray) -> Iterator[tuple[str, float, float]]:
    """Give each field's partial R² with the treatment and with the outcome, by least squares on all the features."""
    decision, rows = stage.decision, stage.rows[~np.isnan(outcome[stage.unit])]
    rows = rows[:: len(rows) // _BENCHMARK_ROWS + 1]
    features = [feature.at(rows) for feature in decision.history if len(rows) and np.ptp(feature.values[rows])]
    if not features or len(rows) < 2 * len(features) + MIN_RECORDS:
        return
    level = np.argmax((decision.prescribed[0, rows] - decision.prescribed[1, rows]).sum(axis=0))
    targets = np.column_stack([decision.level[rows] == level, outcome[decision.unit[rows]]])
    if not np.ptp(targets, axis=0).all():
        return
    columns = np.column_stack([standardised(matrix(features, len(rows))), standardised(targets)])
    gram, count = columns.T @ columns / len(rows) + 1e-8 * np.eye(columns.shape[1]), len(features)
    fits = []
    for target in (count, count + 1):  # the outcome's regression has the treatment too
        inverse = np.linalg.inv(gram[:target, :target])
        slopes = inverse @ gram[:target, target]
        fits.append((inverse, slopes, gram[target, target] - slopes @ gram[:target, target]))
    for field in dict.fromkeys(feature.field for feature in features if feature.field):
        own = [at for at, feature in enumerate(features) if feature.field == field]
        gains = [(b[own] @ np.linalg.solve(inverse[np.ix_(own, own)], b[own]), left) for inverse, b, left in fits]
        first, second = (float(gain / (gain + left)) for gain, left in gains)
        yield dotted(field), first, second
