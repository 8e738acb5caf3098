"""Whom an effect is averaged over: everyone, a subgroup, or the rows of the data that `records` repeats.

Axes: U units.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy from sklearn.tree import DecisionTreeClassifier

from nestcodec.common.names import Path
from nestcodec.errors import NestcodecError
from nestcodec.intervals.decisions import Stage
from nestcodec.intervals.features import Feature, matrix
from nestcodec.intervals.sequential import Chances
from nestcodec.intervals.study import NeedsResampling, Study
from nestcodec.intervals.treatments import Treatment
from nestcodec.queries.effects.experiment import Question
from nestcodec.queries.effects.subgroups import Subgroup
from nestcodec.queries.policies import check_category
from nestcodec.regression.cross_fitting import FEWEST_ROWS
from nestcodec.schemas.paths import names
from nestcodec.subjects.panel import comparable

_MOST_LEAVES = 12  # of a rule that picks records out


class Members(NamedTuple):
    """A subgroup's units, and the fields that define it."""

    members: np.ndarray  # [U]
    fields: list[Path]


def subgroup(study: Study, given: Any, treatments: Sequence[Treatment], role: str) -> Members:
    if given is None:
        return Members(np.ones(len(study.records), bool), [])
    steps = [own for treatment in treatments for own in treatment.steps]
    Question(None, None, None, given).check_conditions(study.root)
    group = Subgroup.read(given, study.root, steps, partial(check_category, study.root))
    if (count := (members := group.contains(study.records)).sum()) < FEWEST_ROWS:
        raise NestcodecError(f"Only {count} units meet {role}, and an interval needs {FEWEST_ROWS}. Widen it.")
    return Members(members, [names(route) for route in group.routes])


def repeated_in(study: Study, records: Any) -> np.ndarray:
    """Mark the units that `records` holds, or refuse if it holds anything else."""
    own, count = study.plain(records), len(study.records)
    if not len(own):
        raise NestcodecError("`records` is empty. Give at least one record.")
    both = pa.concat_arrays([study.records, own])
    codes = np.unique(np.column_stack([comparable(part) for part in both.flatten()]), axis=0, return_inverse=True)[1]
    in_data, in_records = (np.bincount(part, minlength=codes.max() + 1) for part in np.split(codes.ravel(), [count]))
    if np.any((in_records > 0) & (in_records != in_data)):
        raise NeedsResampling("`records` is not a part of the data that a rule picks out")
    return in_records[codes.ravel()[:count]] > 0


def expected_membership(members: np.ndarray, baseline: list[Feature], first: Stage, chances: Chances) -> np.ndarray:
    """Give each unit's chance of being a member, given what came before the first treatment.

    That needs membership to follow from a short rule on those fields and that treatment, which a tree finds.
    """
    if members.all():
        return members.astype(float)
    decision, count = first.decision, len(members)
    # Ranks keep apart what the tree's 32-bit floats would not.
    features = matrix((one._replace(values=np.unique(one.values, return_inverse=True)[1]) for one in baseline), count)
    level, chance = np.zeros(count, int), np.ones((count, 1))
    if decision.path is not None and len(first.rows) == count:
        level, chance = decision.level[first.rows], chances[decision][first.rows]

    def inputs(level: np.ndarray) -> np.ndarray:
        return np.column_stack([level[:, None] == np.arange(chance.shape[1]), features])

    leaves = int(np.clip(min(members.sum(), (~members).sum()) // 5, 2, _MOST_LEAVES))
    rule = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0).fit(inputs(level), members)
    if members.sum() < FEWEST_ROWS or np.any(rule.predict(inputs(level)) != members):
        raise NeedsResampling("`records` is too few, or follows from no short rule on the treatment and its causes")
    return sum(chance[:, one] * rule.predict(inputs(np.full(count, one))) for one in range(chance.shape[1]))  # type: ignore[return-value]
