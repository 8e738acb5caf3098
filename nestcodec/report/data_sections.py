"""The parts of the page that compare the tables."""

from collections.abc import Iterator

import numpy as np

from nestcodec.evaluation import Evaluation, Score
from nestcodec.evaluation.comparison import Comparison
from nestcodec.evaluation.frames import REAL, SYNTHETIC
from nestcodec.evaluation.levels import Column, Level
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.report import plots
from nestcodec.report.disclosure import shares
from nestcodec.report.markup import element, figure, grid, note, table

_LISTED = 8
_RULES = 40
_FIELD_PLOTS = 36
_PAIR_PLOTS = 6


def summary(evaluation: Evaluation) -> Iterator[str]:
    real, synthetic, holdout = evaluation.records
    yield element("p", evaluation.verdict, f"verdict {evaluation.grade}")
    beside = (
        f"The holdout's {holdout:,} real records show what a perfect generator of that many would score."
        if holdout
        else "Give a holdout to see what real data scores: even that is never at distance zero."
    )
    yield note(f"{synthetic:,} synthetic records against {real:,} real ones. {beside}")


def findings(evaluation: Evaluation) -> Iterator[str]:
    """List the real identifying values that were found, by field only, and the rules."""
    if evaluation.verbatim:
        yield element("h2", "Real identifying values")
        yield note(f"The share of each field's values that are real ones, held by fewer than {MIN_RECORDS} people.")
        counts = [
            (
                name,
                found.kind,
                f"{found.values:,} different",
                found.share.value,
                found.share.holdout,
                "beyond chance" * found.leaks,
            )
            for name, found in evaluation.verbatim.items()
        ]
        yield table(["Field", "Kind", "Real values", "synthetic", "holdout", ""], counts, ".1%")
    if evaluation.rules:
        yield element("h2", "Rules")
        more = f" These are the worst {_RULES} of {len(evaluation.rules)}." * (len(evaluation.rules) > _RULES)
        yield note(f"What holds in the real data, and the share of cases in each table that keep it.{more}")
        rates = [
            (rule.rule, rule.real, rule.synthetic, rule.holdout, rule.status) for rule in evaluation.rules[:_RULES]
        ]
        yield table(["Rule", "real", "synthetic", "holdout", ""], rates, ".2%")


def scores(evaluation: Evaluation) -> Iterator[str]:
    yield element("h2", "Worst fields and pairs")
    worst = {
        "Field": list(evaluation.fields.items())[:_LISTED],
        "Pair": [(" × ".join(pair), score) for pair, score in list(evaluation.pairs.items())[:_LISTED]],
    }
    yield grid(
        "wide",
        (
            table([title, "distance %", "holdout"], [(name, one.value, one.holdout) for name, one in rows], ".1f")
            for title, rows in worst.items()
        ),
    )
    yield element("h2", "Scores")
    rows = [(key, score.value, score.holdout, meaning) for key, (score, meaning) in evaluation.measures().items()]
    yield table(["Score", "synthetic", "holdout", "Meaning"], rows)
    yield note("Finding no sign of copying is not a guarantee of privacy.")
    if evaluation.keys:
        yield note(f"Keys, not scored: {', '.join(evaluation.keys)}")


def figures(comparison: Comparison) -> Iterator[str]:
    evaluation = comparison.evaluation
    frames = [(frame, {column.name: column for column in frame.columns}) for frame in comparison.frames]
    # The fields themselves, their lengths and steps, and the summaries of lists only where they are among the worst.
    worst = list(evaluation.fields)[:_LISTED]
    own = {column.name: (frame.level, column) for frame, _ in frames for column in frame.columns[: frame.own]}
    names = [name for name in evaluation.fields if name in worst or own[name][1].view in ("", "length", "step")]
    names = [name for name in names if not own[name][1].identifies]
    yield element("h2", "Fields")
    yield note(
        f"Real is blue and synthetic is orange, worst first. Fields that identify people are not shown, nor are values "
        f"and bars of fewer than {MIN_RECORDS} people. The end bars hold everything beyond them."
        + (f" These are the worst {_FIELD_PLOTS} of {len(names)}." if len(names) > _FIELD_PLOTS else "")
    )
    yield grid(
        "narrow",
        (
            figure(name, _distance(evaluation.fields[name]) + _nulls(*own[name]), plots.distribution(*own[name]))
            for name in names[:_FIELD_PLOTS]
        ),
    )
    drawn: dict[frozenset[str], str] = {}
    for (one, other), score in evaluation.pairs.items():
        frame, columns = next(entry for entry in frames if one in entry[1] and other in entry[1])
        fields = frozenset((columns[one].field, columns[other].field))
        if fields not in drawn and not (columns[one].identifies or columns[other].identifies):
            image = plots.joint(frame.level, columns[one], columns[other])
            drawn[fields] = figure(f"{one} × {other}", _distance(score), image)
        if len(drawn) == _PAIR_PLOTS:
            break
    if drawn:
        yield element("h2", "Pairs")
        yield note(f"The worst pairs. Darker cells hold more rows; any of under {MIN_RECORDS} people are blank.")
        yield grid("wide", drawn.values())


def _distance(score: Score) -> str:
    return f"distance {score.value:.1f}%" + ("" if score.holdout is None else f", holdout {score.holdout:.1f}%")


def _nulls(level: Level, column: Column) -> str:
    nulls = shares(level, np.where(np.isnan(column.values), 0, -1), 1)
    if column.is_category or column.view not in ("", "length") or not np.any(nulls):
        return ""
    return f"; null in {nulls[REAL][0]:.0f}% real, {nulls[SYNTHETIC][0]:.0f}% synthetic"
