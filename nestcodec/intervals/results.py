"""An interval and its diagnostics. They hold no record, and nothing that fewer than five units share."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy.special import stdtrit

from nestcodec.intervals.question import Question

DOUBLY_ROBUST, RESAMPLING = "doubly robust", "resampling"
_MOST_DOUBTFUL = 0.1  # of the units, before overlap counts as poor
_MOST_UNSUPPORTED = 0.25
_FEWEST_EFFECTIVE = 10


@dataclass(frozen=True)
class Estimate:
    """A value with its interval. On the "log" `scale`, the interval and the standard error are of its logarithm."""

    value: float
    low: float
    high: float
    standard_error: float
    scale: str = "linear"

    @staticmethod
    def around(value: float, error: float, level: float, degrees: float, scale: str = "linear") -> Estimate:
        """`value` is on that scale, and the quantile is Student's."""
        reach = stdtrit(max(degrees, 1), (1 + level) / 2) * error
        ends = np.array([value, value - reach, value + reach])
        value, low, high = np.exp(np.minimum(ends, 700)) if scale == "log" else ends
        return Estimate(float(value), float(low), float(high), float(error), scale)

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})"


@dataclass(frozen=True)
class Balance:
    """How far the arms' means of a covariate differ, in standard deviations, `before` and `after` weighting."""

    treatment: str
    covariate: str
    before: float
    after: float

    LIMIT: ClassVar[float] = 0.1  # by custom


@dataclass(frozen=True)
class Support:
    """The data behind one arm.

    Attributes:
        followers: the units that followed it throughout.
        effective_size: how many equally weighted units those are worth: (Σw)² / Σw².
        poor_overlap: the share of units that come to a treatment which under 1% of those like them get.
        unsupported: the share of the weight that bounding removed. That part rests on the regressions alone.
        defined: the share of outcomes that are not null.
    """

    followers: int
    effective_size: float
    poor_overlap: float
    unsupported: float
    defined: float


@dataclass(frozen=True)
class Overlap:
    """Both arms' support, and a histogram of the probability of `treatment` among the `treated` and the `others`.

    Each has the share of its rows between each pair of `edges`, or zero where that is fewer than five units.
    """

    do: Support
    versus: Support
    treatment: str
    edges: list[float]
    treated: list[float]
    others: list[float]

    @property
    def doubt(self) -> str | None:
        """Why overlap is poor, if it is."""
        for name, arm in (("do", self.do), ("versus", self.versus)):
            if arm.poor_overlap > _MOST_DOUBTFUL or arm.unsupported > _MOST_UNSUPPORTED:
                share = max(arm.poor_overlap, arm.unsupported)
                return f"for {min(share, 1):.0%} of the units, too few like them followed `{name}`"
            if arm.effective_size < _FEWEST_EFFECTIVE:
                return f"those who followed `{name}` are worth only {arm.effective_size:.0f} units"
        return None

    def __str__(self) -> str:
        do, versus = self.do, self.versus
        return (
            f"effective sample sizes {do.effective_size:,.0f} of {do.followers:,} and {versus.effective_size:,.0f} of "
            f"{versus.followers:,}; {max(do.poor_overlap, versus.poor_overlap):.1%} of units had under a 1% chance"
        ) + (f"; POOR: {self.doubt}" if self.doubt else "")


@dataclass(frozen=True)
class Placebo:
    """The estimated effect on an `outcome` that the treatment cannot change. It has `passed` if that could be zero."""

    outcome: str
    effect: Estimate
    passed: bool
    level: float

    def __str__(self) -> str:
        verdict = "passed" if self.passed else "FAILED"
        return f"{verdict} at {100 * self.level:g}%; the effect on {self.outcome} is {self.effect}"


@dataclass(frozen=True)
class Benchmark:
    """A covariate's partial R² with treatment and outcome, and the share of the effect that its like `erases`."""

    covariate: str
    treatment_r2: float
    outcome_r2: float
    erases: float


@dataclass(frozen=True)
class Sensitivity:
    """How strong a hidden confounder would have to be.

    Attributes:
        robustness: the partial R², with both treatment and outcome, that would bring the estimate to zero.
        robustness_of_interval: the same for the nearer end of the interval.
        strongest: the measured covariate that confounds most, for comparison.
        e_value, e_value_of_interval: for a risk, the risk ratio with both that would do the same.
    """

    robustness: float
    robustness_of_interval: float
    strongest: Benchmark | None
    e_value: float | None
    e_value_of_interval: float | None

    def sentences(self) -> list[str]:
        for_interval = f", and {self.robustness_of_interval:.1%} for the interval to reach zero"
        if not self.robustness_of_interval:
            for_interval = "; the interval already includes zero"
        found = [
            f"a hidden confounder needs a partial R² of {self.robustness:.1%} with both treatment and outcome to "
            f"erase the effect{for_interval}"
        ]
        if (one := self.strongest) is not None:
            found.append(
                f"the strongest measured one, {one.covariate}, has {one.treatment_r2:.1%} and {one.outcome_r2:.1%}; "
                f"one like it would erase {'all' if one.erases >= 1 else format(one.erases, '.0%')} of the effect"
            )
        if self.e_value is not None:
            found.append(f"E-value {self.e_value:.2f}, and {self.e_value_of_interval:.2f} for the interval")
        return found


@dataclass(frozen=True)
class Interval:
    """An effect, as a difference of means, with its confidence interval.

    Attributes:
        question: what was asked, in words.
        estimates: those of the refits, if it was resampled.
        method: "doubly robust", or "resampling" for the `reason` given.
        units: how many records or subjects it rests on.
        clustered_by: the key whose records count as dependent, if one repeats and is not the `subject`.
        do, versus: the mean outcome in each arm.
        ratio: the first over the second, if both are positive and so is the outcome.
        groups: with `versus_given`, the effect in each subgroup. Then `value` is their difference, `ratio` is the ratio
            of their ratios, and the rest is about both subgroups together.
        adjusted_for, balance, overlap, placebo, sensitivity: for the doubly robust method. The worst balance is first.
    """

    value: float
    low: float
    high: float
    level: float
    standard_error: float
    estimates: list[float]
    method: str
    units: int
    question: str = "Effect"
    reason: str | None = None
    clustered_by: str | None = None
    do: Estimate | None = None
    versus: Estimate | None = None
    ratio: Estimate | None = None
    groups: list[Estimate] = field(default_factory=list)
    adjusted_for: list[str] = field(default_factory=list)
    balance: list[Balance] = field(default_factory=list)
    overlap: Overlap | None = None
    placebo: Placebo | None = None
    sensitivity: Sensitivity | None = None

    @staticmethod
    def of(effect: Estimate, asked: Question, method: str, units: int, **rest: Any) -> Interval:
        rest = {"estimates": [], "question": str(asked), **rest}
        return Interval(
            effect.value,
            effect.low,
            effect.high,
            asked.level,
            effect.standard_error,
            method=method,
            units=units,
            **rest,
        )

    def lines(self) -> list[tuple[str, str]]:
        """Give what is printed, as headings and texts."""
        limits = f"{100 * self.level:g}% confidence interval {self.low:.5g} to {self.high:.5g}"
        how = f"cross-fitted on {self.units:,} units"
        if self.method == RESAMPLING:
            how = f"from {len(self.estimates)} refits, because {self.reason}"
        adjusted = ", ".join(self.adjusted_for[:12]) + f" and {len(self.adjusted_for) - 12} more" * (
            len(self.adjusted_for) > 12
        )
        lines = [
            (
                "difference of effects" if self.groups else "effect",
                f"{self.value:.5g} ({limits}, standard error {self.standard_error:.3g})",
            ),
            ("method", f"{self.method}, {how}" + f"; clustered by {self.clustered_by}" * bool(self.clustered_by)),
            ("subgroups", " and ".join(map(str, self.groups))),
            ("means", self.do and f"{self.do} under do, {self.versus} under versus"),
            ("ratio of ratios" if self.groups else "ratio", self.ratio and f"{self.ratio}, made on the log scale"),
            ("adjusted for", adjusted or (self.overlap and "nothing, since the graph has no confounder")),
            ("balance", self.balance and self._balance()),
            ("overlap", self.overlap),
            ("placebo", self.placebo),
            *(("sensitivity", text) for text in (self.sensitivity.sentences() if self.sensitivity else ())),
        ]
        return [(heading, str(text)) for heading, text in lines if text]

    def _balance(self) -> str:
        before, after = max(self.balance, key=lambda one: abs(one.before)), self.balance[0]
        over = sum(abs(one.after) > Balance.LIMIT for one in self.balance)
        return (
            f"the largest standardised difference is {abs(before.before):.2f} ({before.covariate}) before weighting "
            f"and {abs(after.after):.2f} ({after.covariate}) after; "
            f"{over} of {len(self.balance)} are over {Balance.LIMIT}"
        )

    def __str__(self) -> str:
        return "\n".join(f"{heading}: {text}" for heading, text in self.lines())
