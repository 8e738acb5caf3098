"""Read the tables once, then run every score on them."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from nestcodec.errors import NestcodecError
from nestcodec.evaluation import fidelity
from nestcodec.evaluation.frames import REAL, Frame, drop, find_keys, frame_of
from nestcodec.evaluation.levels import Level, read_levels, subsample
from nestcodec.evaluation.result import RECORDS, Evaluation, LevelScores, Score
from nestcodec.files import as_table

_BYTES = 24_000_000
_PAIRS = 3_000
_DETECTED_LISTS = 6

Key = TypeVar("Key")


@dataclass(frozen=True)
class Comparison:
    """An evaluation, with the data that it was measured on."""

    evaluation: Evaluation
    root: Level
    frames: list[Frame]


def evaluate(real: Any, synthetic: Any, holdout: Any = None, target: str | None = None, seed: int = 0) -> Evaluation:
    """Measure how like the real data the synthetic data is, and whether it copies records.

    Each table is an Arrow table, a data frame or a path. `real` is what the model was fitted on. `holdout` is real
    data that it never saw: each score then stands beside what real data scores. `target` is the dotted path of a
    field to predict after training on the synthetic data. Large tables are scored on a sample chosen by `seed`.

    >>> import numpy as np, pyarrow as pa
    >>> real = pa.table({"x": np.random.default_rng(0).normal(size=200)})
    >>> evaluate(real, real).verdict
    'The synthetic data copies real records. Do not share it.'
    """
    return compare(real, synthetic, holdout, target, seed).evaluation


def require(module: str, package: str) -> None:
    if find_spec(module) is None:
        raise NestcodecError(f'This needs {package}, from the extra "report". In a clone: pip install ".[report]"')


def compare(real: Any, synthetic: Any, holdout: Any, target: str | None, seed: int) -> Comparison:
    require("sklearn", "scikit-learn")
    import sklearn  # noqa: F401  Its threads can be limited only once it is loaded.

    given = {"real": real, "synthetic": synthetic} | ({} if holdout is None else {"holdout": holdout})
    tables = [as_table(data) for data in given.values()]
    for role, table in zip(given, tables, strict=True):
        if not table.num_rows:
            raise NestcodecError(f"The {role} data has no records, so there is nothing to compare.")
    # Threads spin while they wait for each other, which on a busy machine is many times slower than one thread.
    with threadpool_limits(1):
        return _compare(tables, target, np.random.default_rng(seed))


def _compare(tables: list[pa.Table], target: str | None, rng: np.random.Generator) -> Comparison:
    from nestcodec.evaluation import copying, learners

    samples = [subsample(table, RECORDS, _BYTES, rng) for table in tables]
    root = read_levels(*samples)
    # A copy may be of any real record, sampled or not.
    whole = root if samples[REAL] is tables[REAL] else read_levels(tables[REAL], *samples[1:])
    keys = [key for key in find_keys(root) if key != target]
    drop(root, keys)
    drop(whole, keys)
    if not root.columns:
        raise NestcodecError("The real data has no fields other than keys, so there is nothing to compare.")
    frames = [frame_of(level) for level in root.walk() if level.columns and REAL in level.source[:1]]

    utility = None
    if target is not None:
        level, column = root.find(target, "target")
        utility = learners.utility(next((f for f in frames if f.level is level), None) or frame_of(level), column, rng)

    fields: dict[str, Score] = {}
    pairs: dict[tuple[str, str], Score] = {}
    measured = []
    for frame in frames:
        names = [column.name for column in frame.columns]
        shapes = fidelity.shapes(frame)
        trend, by_pair = fidelity.trends(frame, max(100, min(_PAIRS, 4 * _PAIRS // len(frames))), rng)
        fields |= dict(zip(names[: frame.own], shapes, strict=False))
        pairs |= {(names[a], names[b]): score for (a, b), score in by_pair.items() if a < frame.own}
        measured.append((frame, fidelity.average(shapes), trend, _suspicion(shapes, by_pair)))
    worst = sorted(measured[1:], key=lambda entry: -entry[3].max())[:_DETECTED_LISTS]
    detected = [frames[0], *(entry[0] for entry in worst)]
    levels = tuple(
        LevelScores(
            frame.level.name, shape, trend, learners.detection(frame, suspicion, rng) if frame in detected else None
        )
        for frame, shape, trend, suspicion in measured
    )
    closer, nearness = copying.nearest(frames[0], rng)
    identical, by_chance = copying.identical(whole)
    evaluation = Evaluation(
        records=(tables[0].num_rows, tables[1].num_rows, sum(table.num_rows for table in tables[2:])),
        levels=levels,
        fields=_worst_first(fields),
        pairs=_worst_first(pairs),
        closer=closer,
        nearness=nearness,
        identical=identical,
        identical_by_chance=by_chance,
        utility=utility,
        keys=tuple(keys),
    )
    return Comparison(evaluation, root, frames)


def _suspicion(shapes: list[Score], pairs: dict[tuple[int, int], Score]) -> np.ndarray:
    """Give the largest distance in which each column takes part."""
    worst = np.array([score.value for score in shapes])
    for pair, score in pairs.items():
        worst[list(pair)] = np.maximum(worst[list(pair)], score.value)
    return worst


def _worst_first(scores: dict[Key, Score]) -> dict[Key, Score]:
    return dict(sorted(scores.items(), key=lambda item: -item[1].excess))
