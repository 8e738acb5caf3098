"""Scores that train gradient-boosted trees: telling synthetic rows from real ones, and predicting a target."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GroupKFold
from threadpoolctl import threadpool_limits

from nestcodec.common.names import is_inside
from nestcodec.errors import NestcodecError
from nestcodec.evaluation.frames import CATEGORIES, HOLDOUT, REAL, SYNTHETIC, Frame
from nestcodec.evaluation.levels import Column
from nestcodec.evaluation.result import Score, Utility
from nestcodec.evaluation.views import frequency_ranks
from nestcodec.privacy.holders import MIN_RECORDS

_DETECT_ROWS = 20_000  # A side.
_TRAINING_ROWS = 50_000
_COLUMNS = 200
_CELLS = 2_000_000
_CLASSES = 10
_FOLDS = 3
_LEAF = 20  # The fewest rows in a leaf of a tree.


def detection(frame: Frame, priority: np.ndarray, rng: np.random.Generator) -> Score | None:
    """Give the cross-validated ROC AUC of telling synthetic rows from real ones, or None if there are too few.

    The real side is the holdout where there is one. A wide frame is cut to the columns of highest `priority`.
    """
    columns = np.sort(np.argsort(-priority)[:_COLUMNS])
    held = len(frame.rows[HOLDOUT]) > 0
    value = _tell_apart(frame, columns, HOLDOUT if held else REAL, SYNTHETIC, rng)
    return None if value is None else Score(value, _tell_apart(frame, columns, HOLDOUT, REAL, rng))


def utility(frame: Frame, target: Column, rng: np.random.Generator) -> Utility:
    """Train on synthetic rows and test on the holdout, beside the same trained on real rows.

    Without a holdout the test is on the real rows, and nothing stands beside it.
    """
    index = frame.columns.index(target)
    values = frame.values[index]
    known = [rng.permutation(rows[~np.isnan(target.values[rows])])[:_TRAINING_ROWS] for rows in frame.rows]
    held = len(frame.rows[HOLDOUT]) > 0
    test = known[HOLDOUT if held else REAL]
    kinds = len(np.unique(values[known[REAL]]))
    is_class = target.is_category or kinds == 2
    if target.is_category:
        values = np.minimum(values, _CLASSES)
    elif is_class:
        values = (values > np.mean(np.unique(values[known[REAL]]))).astype(float)
    if kinds < 2 or len(np.unique(values[test])) < 2 or not len(known[SYNTHETIC]):
        raise NestcodecError(
            f"The target {target.field!r} cannot be predicted: it is always null, never varies or never repeats. "
            "Choose another field."
        )
    columns = np.array([k for k, column in enumerate(frame.columns) if not _gives_away(column, target)], int)
    if len(columns) > _COLUMNS:
        rows = known[REAL][:2_000]
        columns = columns[np.argsort([-_association(frame.binned(k)[rows], values[rows]) for k in columns])[:_COLUMNS]]

    def trained_on(source: int) -> float:
        train = known[source][: _CELLS // max(len(columns), 1)]
        if not is_class:
            return float(r2_score(values[test], _predict(frame, columns, train, values[train], test, None, rng)))
        classes = np.unique(values[test])
        chances = _predict(frame, columns, train, values[train], test, classes, rng)
        return float(np.mean([roc_auc_score(values[test] == label, chances[:, k]) for k, label in enumerate(classes)]))

    score = Score(trained_on(SYNTHETIC), trained_on(REAL) if held else None)
    return Utility(target.field, "ROC AUC" if is_class else "R²", score)


def _gives_away(column: Column, target: Column) -> bool:
    return is_inside(column.path, target.path) and not column.view.startswith("previous")


def _association(bins: np.ndarray, values: np.ndarray) -> float:
    """Give the sum of squares that the means of the bins explain."""
    return float((np.bincount(bins, values - values.mean()) ** 2 / np.maximum(np.bincount(bins), 1)).sum())


def _tell_apart(frame: Frame, columns: np.ndarray, one: int, other: int, rng: np.random.Generator) -> float | None:
    count = min(len(frame.rows[one]), len(frame.rows[other]), _DETECT_ROWS, _CELLS // 2 // len(columns))
    sides = [rng.permutation(frame.rows[source])[:count] for source in (one, other)]
    if count < 2 * _LEAF or min(len(np.unique(frame.level.record[side])) for side in sides) < _LEAF:
        return None
    rows, labels = np.concatenate(sides), np.repeat([0, 1], count)
    if REAL in (one, other):
        # Categories chosen for being common in the real rows would give those rows away.
        frame = replace(frame, values=frame.values.copy())
        for index in columns[frame.is_category[columns]]:
            frame.values[index] = frequency_ranks(frame.columns[index].values, rows, 2 * MIN_RECORDS, CATEGORIES)
    # A record's items stay in one fold: otherwise the trees would only have to recognise the record.
    splitter = GroupKFold(_FOLDS, shuffle=True, random_state=int(rng.integers(2**31)))
    trains, tests = zip(*splitter.split(rows, groups=frame.level.record[rows]), strict=True)

    def predict(train: np.ndarray, test: np.ndarray, own_rng: np.random.Generator) -> np.ndarray:
        return _predict(frame, columns, rows[train], labels[train], rows[test], np.array([1]), own_rng)[:, 0]

    # OpenMP's limit holds only in the thread that sets it. scikit-learn's threads upset each other's warning filters.
    with (
        warnings.catch_warnings(record=True, action="ignore"),
        ThreadPoolExecutor(_FOLDS, initializer=threadpool_limits, initargs=(1, "openmp")) as pool,
    ):
        chances = list(pool.map(predict, trains, tests, rng.spawn(_FOLDS)))
    return float(roc_auc_score(labels[np.concatenate(tests)], np.concatenate(chances)))


def _predict(
    frame: Frame,
    columns: np.ndarray,
    train: np.ndarray,
    answers: np.ndarray,
    test: np.ndarray,
    classes: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Give the chance of each of `classes` for the test rows, [row, class], or with no classes the expected value."""
    seen, unseen = (frame.values[np.ix_(columns, rows)].T for rows in (train, test))
    empty = (~np.isnan(seen)).sum(axis=0) < _LEAF  # Nothing to put into bins, so only the nulls can tell.
    seen[:, empty], unseen[:, empty] = np.isnan(seen[:, empty]), np.isnan(unseen[:, empty])
    found, counts = np.unique(answers, return_counts=True)
    if len(found) < 2 or not len(columns):
        return np.full(len(test), answers.mean()) if classes is None else np.zeros((len(test), len(classes)))
    options = {"categorical_features": frame.is_category[columns], "random_state": int(rng.integers(2**31))}
    if classes is None:
        return HistGradientBoostingRegressor(**options).fit(seen, answers).predict(unseen)
    stopping = "auto" if counts.min() > 1 else False  # Its split is stratified.
    model = HistGradientBoostingClassifier(early_stopping=stopping, **options).fit(seen, answers.astype(int))
    return model.predict_proba(unseen) @ (model.classes_[:, None] == classes)
