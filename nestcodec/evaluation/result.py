"""What an evaluation found, and how it reads."""

from dataclasses import dataclass
from math import sqrt

QUERIES = 4_000  # Synthetic records whose nearest real records are looked up.
RECORDS = 50_000  # The most that are scored from one table.
_FEWEST_RECORDS = 100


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
    identical_by_chance: float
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

    @property
    def _fewest(self) -> int:
        return min(count for count in self.records if count)

    @property
    def copies(self) -> bool:
        """Whether records are nearer to the real ones, or more often the same, than chance explains."""
        count = min(self._fewest, RECORDS)
        if max(self.closer or 0.0, self.nearness) > 0.53 + 1.5 / sqrt(min(count, QUERIES)):
            return True
        # Beside sampling error, allow for a generator that is a little too fond of likely records.
        variance = self.identical_by_chance * (1 - self.identical_by_chance)
        return self.identical.value > self.identical_by_chance + variance / 4 + 5 * sqrt(variance / count) + 5 / count

    @property
    def grade(self) -> str:
        """One of "copies", "unknown", "good", "fair" and "poor"."""
        if self.copies:
            return "copies"
        if self.levels[0].detect is None or self._fewest < _FEWEST_RECORDS:
            return "unknown"
        detect = max(level.detect.value for level in self.levels if level.detect)
        chance = 1.5 / sqrt(self._fewest)  # About three standard errors.
        return "good" if detect < 0.5 + max(0.05, chance) else "fair" if detect < 0.8 else "poor"

    @property
    def verdict(self) -> str:
        return {
            "copies": "The synthetic data copies real records. Do not share it.",
            "unknown": f"There are too few records for a verdict: each table needs {_FEWEST_RECORDS}.",
            "good": "The synthetic data is hard to tell from the real data, and shows no sign of copying.",
            "fair": "The synthetic data can sometimes be told from the real data. It shows no sign of copying.",
            "poor": "The synthetic data is easy to tell from the real data. It shows no sign of copying.",
        }[self.grade]

    def __repr__(self) -> str:
        measures = self.measures()
        sections = {
            "Scores": [(key, score, meaning) for key, (score, meaning) in measures.items()],
            "Worst fields, %": [(name, score, "") for name, score in list(self.fields.items())[:5]],
            "Worst pairs, %": [(" × ".join(pair), score, "") for pair, score in list(self.pairs.items())[:5]],
        }
        width = max(len(title) for title in [*sections, *(row[0] for rows in sections.values() for row in rows)]) + 2
        held = self.records[2] > 0
        lines = [self.verdict]
        for title, rows in sections.items():
            if rows:
                lines += ["", f"{title:<{width}}  synthetic{'  holdout' * held}"]
            for name, score, meaning in rows:
                beside = " " * 9 * held if score.holdout is None else f"{score.holdout:9.3f}"
                lines.append(f"  {name:<{width}}{score.value:9.3f}{beside}  {meaning}".rstrip())
        if self.keys:
            lines += ["", f"Keys, not scored: {', '.join(self.keys)}"]
        return "\n".join(lines)
