"""The moments at which an arm overrides what happened, each with the history that came before it.

A decision is a treatment, or else whether a unit was lost, which both arms forbid.

Axes: U units, R rows of one decision, L levels.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nestcodec.common.names import Path, dotted, is_inside
from nestcodec.intervals.course import Course, Losses
from nestcodec.intervals.features import Encoder, Feature, earlier_items
from nestcodec.intervals.study import NeedsResampling
from nestcodec.intervals.treatments import Rows, Treatment


@dataclass(frozen=True, eq=False)
class Decision:
    """One treatment or one kind of loss, in every unit and at every place that it can matter.

    Attributes:
        path: the treatment's, or None for censoring, whose level 1 is "lost".
        within: the list at whose items it is taken, if any.
        turn: it comes after decisions with a smaller first number; at one place in a list, the second decides.
        prescribed: [arms, R, L], all zero where an arm leaves the row alone.
    """

    path: Path | None
    within: Path | None
    turn: tuple[float, float]
    unit: np.ndarray
    place: np.ndarray
    history: list[Feature]
    level: np.ndarray
    prescribed: np.ndarray
    labels: Sequence[object] = (False, True)

    @property
    def name(self) -> str:
        return "censoring" if self.path is None else dotted(self.path)

    @property
    def levels(self) -> int:
        return len(self.labels)


class Stage(NamedTuple):
    """A decision at one place. A unit is in it at most once."""

    decision: Decision
    place: int
    rows: np.ndarray

    @property
    def unit(self) -> np.ndarray:
        return self.decision.unit[self.rows]


def stages_of(decisions: Sequence[Decision]) -> list[Stage]:
    """Give the stages in which either arm does anything, in order."""
    stages = []
    for decision in decisions:
        order = np.argsort(decision.place, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(decision.place[order])) + 1):
            if decision.prescribed[:, rows].any() and (decision.path is not None or decision.level[rows].any()):
                stages.append(Stage(decision, int(decision.place[rows[0]]), rows))
    return sorted(stages, key=lambda stage: (stage.decision.turn[0], stage.place, stage.decision.turn[1]))


def is_lost(stages: Sequence[Stage], units: int) -> np.ndarray:
    """Mark the units that are censored, whose outcome is unknown."""
    lost = np.zeros(units, bool)
    for stage in stages:
        if stage.decision.path is None:
            lost[stage.unit] |= stage.decision.level[stage.rows] == 1
    return lost


class Histories:
    """Builds the decisions. A history has what bears on the outcome and descends from no treatment still to come.

    Args:
        wanted: further fields to adjust for, with their causes.
        hidden: fields never to adjust for.
        extra: features of the units, known from the start.
    """

    def __init__(
        self,
        course: Course,
        treatments: Sequence[Treatment],
        wanted: Collection[Path] = (),
        hidden: Collection[Path] = (),
        extra: Sequence[Feature] = (),
    ) -> None:
        self._course, self._treatments, self._extra = course, treatments, extra
        self._records, self._order = course.study.records, course.study.order
        self._encoder = Encoder(course.study.root)
        reads = [path for treatment in treatments for path in (treatment.path, *treatment.reads)]
        fixed = [treatment.path for treatment in treatments if treatment.is_constant]
        self._relevant = self._order.bearing_on([*course.fields, *course.marks, *reads, *wanted], fixed)
        self._treated = [treatment.path for treatment in treatments]
        # Wherever the graph puts it, a mark of censoring is no covariate.
        self._hidden = [*hidden, *(mark for mark in course.marks if mark not in course.fields)]
        self._early_loss = course.is_lost_early(self._treated)
        course.refuse_misplaced_time(self._treated)

    def baseline(self) -> list[Feature]:
        """Give the features of the units that come before every treatment."""
        return self._history(Rows.of(self._records, None), self._treated)

    def decisions(self) -> list[Decision]:
        return [*map(self._treatment, range(len(self._treatments))), *self._censoring()]

    def _history(self, rows: Rows, to_come: Sequence[Path]) -> list[Feature]:
        unknown = self._order.downstream([*to_come, *([] if rows.path is None else [rows.path])])
        unknown_in_item, placed = self._order.downstream(to_come), self._order.placed

        def is_usable(path: Path) -> bool:
            is_hidden = any(is_inside(path, hidden) for hidden in self._hidden)
            return path[0] in self._relevant and not self._order.is_key(path) and not is_hidden

        outer = self._encoder.encode(self._records, (), lambda path: is_usable(path) and placed(path) not in unknown)
        history = [feature.at(rows.unit) for feature in (*outer, *self._extra)]
        if rows.path is None:
            return history
        inner = self._encoder.encode(rows.array, rows.path, is_usable, in_item=True)
        history += [feature for feature in inner if placed(feature.field) not in unknown_in_item]
        return history + earlier_items(inner, np.bincount(rows.unit))

    def _turn(self, within: Path | None, path: Path) -> tuple[float, float]:
        return self._order.rank[within or path], self._order.rank[path]

    def _treatment(self, number: int) -> Decision:
        (path, _, rows, level, prescribed, labels, *_), course = self._treatments[number], self._course
        history = self._history(rows, self._treated[number:])
        matters, turn = np.ones(len(level), bool), self._turn(rows.path, path)
        if course.followed is not None:
            if rows.path == course.followed:
                matters = course.can_change(path, self._early_loss)
            elif course.censoring.is_declared and turn[0] > self._order.rank[course.followed]:
                raise NeedsResampling(f"{dotted(path)!r} comes after the list in which follow-up is lost")
        at = np.flatnonzero(matters)
        history = [feature.at(at) for feature in history]
        return Decision(
            path, rows.path, turn, rows.unit[at], rows.place[at], history, level[at], prescribed[:, at], labels
        )

    def _censoring(self) -> Iterator[Decision]:
        course, units = self._course, Rows.of(self._records, None)
        if not course.censoring.is_declared:
            return
        course.refuse_unreached_horizon()
        treated = self._treated
        # What reveals a loss must not predict it: the marks, a flat record's outcome, and all that follows from those.
        ends = [*course.marks, *(course.fields if course.followed is None else ())]
        ends = [path for path in ends if not self._order.follows(treated, [path])]
        if (followed := course.followed) is None:
            history = self._history(units, ends)
            yield from _loss(None, (np.inf, 0), course.whole_losses(), history)
            return
        rank, items = self._order.rank, Rows.of(self._records, followed)
        yield from _loss(None, (rank[followed] - 0.5, 0), course.whole_losses(), self._history(units, [followed]))
        if self._early_loss:
            turn = min(self._turn(followed, mark) for mark in course.marks)
            to_come = [*course.marks, *(path for path in treated if rank[path] > turn[1])]
            yield from _loss(followed, turn, course.early_losses(), self._history(items, to_come))
        history = self._history(items, [] if self._early_loss else ends)
        yield from _loss(followed, (rank[followed], np.inf), course.late_losses(self._early_loss), history)


def _loss(within: Path | None, turn: tuple[float, float], losses: Losses, history: list[Feature]) -> Iterator[Decision]:
    if losses.is_lost.any():
        history = [feature.at(losses.unit if losses.item is None else losses.item) for feature in history]
        stays = np.broadcast_to([1.0, 0.0], (2, len(losses.unit), 2))
        yield Decision(None, within, turn, losses.unit, losses.place, history, losses.is_lost.astype(int), stays)
