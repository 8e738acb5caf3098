"""Read the tables once, then run every score on them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from nestcodec.errors import NestcodecError
from nestcodec.evaluation import fidelity, people
from nestcodec.evaluation.frames import REAL, Frame, frame_of, without
from nestcodec.evaluation.levels import Level, read_levels, subsample
from nestcodec.evaluation.result import RECORDS, Evaluation, LevelScores, Score
from nestcodec.files import as_table
lazy from nestcodec.evaluation import copying, derived, learners, rule_check, verbatim

_BYTES = 24_000_000
_PAIRS = 3_000
_DETECTED_LISTS = 6

Public = str | Iterable[str]


@dataclass(frozen=True)
class Comparison:
    """An evaluation, with the data that it was measured on."""

    evaluation: Evaluation
    root: Level
    frames: list[Frame]


def evaluate(
    real: Any, synthetic: Any, holdout: Any = None, target: str | None = None, seed: int = 0, public: Public = ()
) -> Evaluation:
    """Measure how like the real data the synthetic data is, and whether it copies records.

    Each table is an Arrow table, a data frame or a path. `real` is what the model was fitted on. `holdout` is real
    data that it never saw: each score then stands beside what real data scores. `target` is the dotted path of a
    field to predict after training on the synthetic data. Large tables are scored on a sample chosen by `seed`.
    `public` names the fields whose values are no secret, so that finding them in the synthetic data is no leak.

    >>> import numpy as np, pyarrow as pa
    >>> real = pa.table({"x": np.random.default_rng(0).normal(size=200)})
    >>> evaluate(real, real).verdict
    'The synthetic data copies real records. Do not share it.'
    """
    return compare(real, synthetic, holdout, target, seed, public).evaluation


def compare(real: Any, synthetic: Any, holdout: Any, target: str | None, seed: int, public: Public) -> Comparison:
    import sklearn  # noqa: F401  Its threads can be limited only once it is loaded.

    given = {"real": real, "synthetic": synthetic} | ({} if holdout is None else {"holdout": holdout})
    tables = [as_table(data) for data in given.values()]
    for role, table in zip(given, tables, strict=True):
        if not table.num_rows:
            raise NestcodecError(f"The {role} data has no records, so there is nothing to compare.")
    # Threads spin while they wait for each other, which on a busy machine is many times slower than one thread.
    with threadpool_limits(1):
        return _compare(tables, target, public, np.random.default_rng(seed))


def read_compared(
    tables: list[pa.Table], public: Public, target: str | None, rng: np.random.Generator
) -> tuple[Level, Level, list[str]]:
    """Give a sample of the tables, the same with every real record, and the names of the keys."""
    samples = [subsample(table, RECORDS, _BYTES, rng) for table in tables]
    root = read_levels(*samples)
    # A copy may be of any real record, sampled or not.
    whole = root if samples[REAL] is tables[REAL] else read_levels(tables[REAL], *samples[1:])
    paths = people.public_paths(root, public)
    for levels in {root, whole}:
        people.mark_people(levels, paths)
    keys = [key for key in people.find_keys(root) if key != target]
    if all(column.name in keys for column in root.columns):
        raise NestcodecError("The real data has no fields other than keys, so there is nothing to compare.")
    return root, whole, keys


def _compare(tables: list[pa.Table], target: str | None, public: Public, rng: np.random.Generator) -> Comparison:
    root, whole, keys = read_compared(tables, public, target, rng)
    rules = rule_check.check_rules(root, keys)
    found = verbatim.find_verbatim(whole)
    copies_records, identical = copying.judge(root, whole, keys, rng)
    root = without(root, keys)
    frames = [frame_of(level) for level in root.walk() if level.columns and REAL in level.source[:1]]

    utility = None
    if target is not None:
        level, column = root.find(target, "target")
        utility = learners.utility(next((f for f in frames if f.level is level), None) or frame_of(level), column, rng)

    levels, fields, pairs, frames_with_derived = _fidelity(frames, rng)
    closer, nearness = copying.nearest(frames[0], rng)
    evaluation = Evaluation(
        records=(tables[0].num_rows, tables[1].num_rows, sum(table.num_rows for table in tables[2:])),
        levels=levels,
        fields=_worst_first(fields),
        pairs=_worst_first(pairs),
        closer=closer,
        nearness=nearness,
        identical=identical,
        copies_records=copies_records,
        verbatim=found,
        rules=rules,
        utility=utility,
        keys=tuple(keys),
    )
    return Comparison(evaluation, root, frames_with_derived)


def _fidelity(
    frames: list[Frame], rng: np.random.Generator
) -> tuple[tuple[LevelScores, ...], dict[str, Score], dict[tuple[str, str], Score], list[Frame]]:
    """Score each level as it is, and again with its derived columns. Give the frames that have both."""
    fields: dict[str, Score] = {}
    pairs: dict[tuple[str, str], Score] = {}
    levels, extended, suspicions = [], [], []
    for frame in frames:
        limit = max(100, min(_PAIRS, 4 * _PAIRS // len(frames)))
        extra = derived.derived_columns(frame.level, rng)
        both = frame_of(frame.level, extra) if extra else frame
        names = [column.name for column in both.columns]
        shapes = fidelity.shapes(both)
        trend, plain_pairs = fidelity.trends(frame, limit, rng)
        derived_trend, by_pair = fidelity.trends(both, limit // 4, rng, among_first=len(extra))
        by_pair |= {(a + len(extra), b + len(extra)): score for (a, b), score in plain_pairs.items()}
        fields |= dict(zip(names[: both.own], shapes, strict=False))
        pairs |= {(names[a], names[b]): score for (a, b), score in by_pair.items() if a < both.own}
        derived_shape = fidelity.average(shapes[: len(extra)]) if extra else None
        plain_shape = fidelity.average(shapes[len(extra) :])
        levels.append(LevelScores(frame.level.name, plain_shape, trend, None, derived_shape, derived_trend, None))
        extended.append(both)
        suspicions.append(_suspicion(shapes, by_pair))
    for index in [0, *sorted(range(1, len(frames)), key=lambda index: -suspicions[index].max())[:_DETECTED_LISTS]]:
        frame, both, suspicion = frames[index], extended[index], suspicions[index]
        detect = learners.detection(frame, suspicion[-len(frame.columns) :], rng)
        derived_detect = None if both is frame else learners.detection(both, suspicion, rng)
        levels[index] = replace(levels[index], detect=detect, derived_detect=derived_detect)
    return tuple(levels), fields, pairs, extended


def _suspicion(shapes: list[Score], pairs: dict[tuple[int, int], Score]) -> np.ndarray:
    """Give the largest distance in which each column takes part."""
    worst = np.array([score.value for score in shapes])
    for pair, score in pairs.items():
        worst[list(pair)] = np.maximum(worst[list(pair)], score.value)
    return worst


def _worst_first[Key](scores: dict[Key, Score]) -> dict[Key, Score]:
    return dict(sorted(scores.items(), key=lambda item: -item[1].excess))
