"""What an evaluation found, and how it reads."""

from dataclasses import asdict, dataclass
from math import sqrt
from typing import Any

RECORDS = 50_000  # The most that are scored from one table.
_FEWEST_RECORDS = 200  # With fewer, the detector misses even gross faults.
_BADLY_BROKEN = 0.5
_PRINTED_RULES = 12
_LIKENESS = {
    "unknown": f"There are too few records for a verdict: each table needs {_FEWEST_RECORDS}.",
    "good": "The synthetic data is hard to tell from the real data, and shows no sign of copying.",
    "fair": "The synthetic data can sometimes be told from the real data. It shows no sign of copying.",
    "poor": "The synthetic data is easy to tell from the real data. It shows no sign of copying.",
}


@dataclass(frozen=True)
class Score:
    """What the synthetic data scores, and what real held-out data scores in its place."""

    value: float
    holdout: float | None = None

    @property
    def excess(self) -> float:
        return self.value - (self.holdout or 0.0)


@dataclass(frozen=True)
class Utility:
    target: str
    metric: str
    score: Score


@dataclass(frozen=True)
class LevelScores:
    """The records, or the items of one list. A score is None where there is too little to measure it on."""

    name: str
    shape: Score
    trend: Score | None
    detect: Score | None
    derived_shape: Score | None  # Of calendar parts, differences and ratios.
    derived_trend: Score | None
    derived_detect: Score | None


@dataclass(frozen=True)
class RuleCheck:
    """A rule of the real data, and the share of cases in each table that keep it. None where it never applies."""

    rule: str  # As an expression.
    meaning: str
    real: float
    synthetic: float | None
    holdout: float | None
    status: str  # "kept", "broken" beyond chance, or "unclear" for want of cases.

    @property
    def broken(self) -> bool:
        return self.status == "broken"

    @property
    def shortfall(self) -> float:
        return 0.0 if self.synthetic is None else self.real - self.synthetic


@dataclass(frozen=True)
class Verbatim:
    """The values of an identifying field that are in the synthetic data, and that one to four real people hold."""

    kind: str  # "e-mail", "phone", "address", "name" or "account".
    values: int  # How many different ones.
    share: Score  # Of the field's values.
    leaks: bool  # Whether that is beyond chance.


@dataclass(frozen=True, repr=False)
class Evaluation:
    """How like the real data the synthetic data is. Fields and pairs come worst first, with distances in percent."""

    records: tuple[int, int, int]  # Real, synthetic and holdout.
    levels: tuple[LevelScores, ...]
    fields: dict[str, Score]
    pairs: dict[tuple[str, str], Score]
    closer: float | None  # Needs a holdout.
    nearness: float
    identical: Score
    copies_records: bool  # Whether records are the same as real ones, or nearly, more often than chance explains.
    verbatim: dict[str, Verbatim]
    rules: tuple[RuleCheck, ...]  # The broken ones first.
    utility: Utility | None
    keys: tuple[str, ...]  # Row numbers and the like, which are not scored.

    def scores(self) -> dict[str, float]:
        """Give the headline scores: shape, trend, detect, closer and so on, and NAME.shape and so on for a list."""
        return {key: score.value for key, (score, _) in self.measures().items()}

    def holdout_scores(self) -> dict[str, float]:
        """Give what real data scores, under the same keys."""
        return {key: score.holdout for key, (score, _) in self.measures().items() if score.holdout is not None}

    def measures(self) -> dict[str, tuple[Score, str]]:
        """Give each headline score with its meaning."""
        out: dict[str, tuple[Score | None, str]] = {}
        for level in self.levels:
            prefix, rows = (f"{level.name}.", "items") if level.name else ("", "records")
            out[prefix + "shape"] = level.shape, f"distance of each field of the {rows}, %; lower is better"
            out[prefix + "trend"] = level.trend, "distance of each pair of fields, %; lower is better"
            out[prefix + "detect"] = level.detect, f"ROC AUC of telling synthetic {rows} from real; 0.5 is best"
            out[prefix + "derived_shape"] = level.derived_shape, "distance of calendar parts, differences and ratios, %"
            out[prefix + "derived_trend"] = level.derived_trend, "distance of each pair that includes one of those, %"
            out[prefix + "derived_detect"] = level.derived_detect, "ROC AUC with the help of those; 0.5 is best"
        copying = "0.5 is best, more means copying"
        if self.closer is None:
            out["closer"] = Score(self.nearness), f"nearness to single real records; {copying}"
        else:
            out["closer"] = Score(self.closer), f"share nearer to the real data than to the holdout; {copying}"
            out["nearness"] = Score(self.nearness), f"nearness to single real records; {copying}"
        out["identical"] = self.identical, "share of records that equal a rare real record"
        if self.utility:
            meaning = f"{self.utility.metric} for {self.utility.target} after training on it; higher is better"
            out["tstr"] = self.utility.score, meaning
        return {key: (score, meaning) for key, (score, meaning) in out.items() if score is not None}

    def summary(self) -> dict[str, Any]:
        """Give the scores, and beside them the grade, the verdict, the rules and the verbatim values, as plain data."""
        return self.scores() | {
            "grade": self.grade,
            "verdict": self.verdict,
            "rules": [asdict(rule) for rule in self.rules],
            "verbatim": {name: asdict(found) for name, found in self.verbatim.items()},
        }

    @property
    def copies(self) -> bool:
        """Whether records, or values that identify people, are real more often than chance explains."""
        return self.copies_records or any(found.leaks for found in self.verbatim.values())

    @property
    def grade(self) -> str:
        """One of "copies", "poor", "fair", "unknown" and "good"."""
        if self.copies:
            return "copies"
        shortfall = max((rule.shortfall for rule in self.rules if rule.broken), default=0.0)
        if shortfall > _BADLY_BROKEN or self._likeness == "poor":
            return "poor"
        return "fair" if shortfall else self._likeness

    @property
    def _likeness(self) -> str:
        """Grade by the detectors alone."""
        fewest = min(count for count in self.records if count)
        if self.levels[0].detect is None:
            return "unknown"
        detect = max(score.value for level in self.levels for score in (level.detect, level.derived_detect) if score)
        if detect >= 0.5 + max(0.05, 1.75 / sqrt(fewest)):  # About three standard errors.
            return "fair" if detect < 0.8 else "poor"
        return "good" if fewest >= _FEWEST_RECORDS else "unknown"

    @property
    def verdict(self) -> str:
        """The grade in plain words, with what was copied or broken first."""
        broken = [rule for rule in self.rules if rule.broken]
        sentences = ["The synthetic data copies real records."] * self.copies_records
        if leaks := [f"{name} ({found.share.value:.0%} of its values)" for name, found in self._verbatim(leaks=True)]:
            sentences.append(f"The synthetic data holds values that identify real people, in {_some(leaks)}.")
        sentences += ["Do not share it."] * self.copies
        if broken:
            worst = broken[0]
            sentences.append(
                f"{'It also' if self.copies else 'The synthetic data'} breaks the rule that {worst.meaning},"
            )
            sentences.append(
                f"which holds in {percent(worst.real)} of real cases and {percent(worst.synthetic)} of synthetic ones."
            )
        if len(broken) > 1:
            sentences.append(f"It breaks {len(broken) - 1} more of the {len(self.rules)} rules found.")
        if self.copies:
            return " ".join(sentences)
        if not broken or self._likeness in ("fair", "poor"):
            sentences.append(_LIKENESS[self._likeness])
        elif self._likeness == "good":
            sentences.append("It shows no sign of copying.")
        if shared := [name for name, found in self._verbatim(leaks=False) if found.kind != "name"]:
            sentences.append(f"Some values of {_some(shared)} are real, though no more than other real records share.")
        return " ".join(sentences)

    def _verbatim(self, leaks: bool) -> list[tuple[str, Verbatim]]:
        return [(name, found) for name, found in self.verbatim.items() if found.values and found.leaks == leaks]

    def __repr__(self) -> str:
        measures = self.measures()
        sections = {
            "Scores": [(key, score, meaning) for key, (score, meaning) in measures.items()],
            "Real identifying values, share": [
                (name, found.share, f"{found.values:,} different ({found.kind})" + ", beyond chance" * found.leaks)
                for name, found in self.verbatim.items()
            ],
            "Worst fields, %": [(name, score, "") for name, score in list(self.fields.items())[:5]],
            "Worst pairs, %": [(" × ".join(pair), score, "") for pair, score in list(self.pairs.items())[:5]],
        }
        width = max(len(title) for title in [*sections, *(row[0] for rows in sections.values() for row in rows)]) + 2
        held = self.records[2] > 0
        lines = [self.verdict, *self._rule_lines()]
        for title, rows in sections.items():
            if rows:
                lines += ["", f"{title:<{width}}  synthetic{'  holdout' * held}"]
            for name, score, meaning in rows:
                beside = " " * 9 * held if score.holdout is None else f"{score.holdout:9.3f}"
                lines.append(f"  {name:<{width}}{score.value:9.3f}{beside}  {meaning}".rstrip())
        if self.keys:
            lines += ["", f"Keys, not scored: {', '.join(self.keys)}"]
        return "\n".join(lines)

    def _rule_lines(self) -> list[str]:
        held = self.records[2] > 0
        lines = ["", f"Rules      real  synthetic{'  holdout' * held}"] if self.rules else []
        for rule in self.rules[:_PRINTED_RULES]:
            rates = f"{percent(rule.real):>6}{percent(rule.synthetic):>11}" + f"{percent(rule.holdout):>9}" * held
            lines.append(f"  {rule.status:<7}{rates}  {rule.rule}")
        more = len(self.rules) - _PRINTED_RULES
        return lines + [f"  and {more} more, in `rules`"] * (more > 0)


def percent(rate: float | None) -> str:
    """Spell a rate so that only a rule with no exception reads 100%."""
    return "none" if rate is None else "100%" if rate == 1 else f"{min(rate, 0.999):.1%}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
