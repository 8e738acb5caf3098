"""Instructions on the host, on their way down the tree to the arrays of a `Plan`. Axes: B rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Action, LeafInstructions
from nestcodec.common.arrays import list_parts, offsets_of, valid_rows
from nestcodec.common.names import Path, is_inside
from nestcodec.nn.types import Tree
from nestcodec.schemas.paths import Span, Steps

FROM_OPTIONS = 2**30  # sources from here up are options of instructions; those below are factual rows
NOWHERE = -1
WEIGHTED = (Action.GIVEN, Action.BETWEEN)
VALUELESS = (Action.KEEP, Action.REDRAW)
_NO_ROWS = np.zeros(0, int)


class Instruction(NamedTuple):
    """An action for the field at `steps`, such as one entry of `do` or `given`.

    Attributes:
        options: values, a shift, or the two ends of a range. KEEP and REDRAW have none.
        choices: how many options a row takes. KEEP with none keeps only whether a container is there.
        per_record: whether the options have one for each record, rather than serving all.
        rows: once it is put to a batch, where each row's options start, or NOWHERE if it does not apply.
        counts_overlap: for GO_ON, whether an improbable yes is reported as poor overlap.
        policy: the `Policy` from which the sampler will work out the options of a SET.
        by_position: whether the options are inside a list for each list on the way, with one for each item.
    """

    steps: Steps
    action: Action
    options: pa.Array = None
    choices: int = 1
    per_record: bool = False
    rows: np.ndarray = _NO_ROWS
    counts_overlap: bool = False
    policy: Any = None
    by_position: bool = False

    @staticmethod
    def going_on(steps: Steps, items: int, counts_overlap: bool = False) -> Instruction:
        """Make each list at `steps` go on for at least `items` items, or to its cap.

        Its first `items` answers to "is there another?" are set to yes, in counterfactuals too, and the later ones are
        its own. The items are drawn as ever, and a null list stays null. Put it before the instructions of `do`, so
        that a list which those set whole keeps its length.
        """
        return Instruction((*steps, Span(0, items)), Action.GO_ON, choices=0, counts_overlap=counts_overlap)

    def for_records(self, numbers: np.ndarray) -> Instruction:
        if self.per_record:
            return self._replace(options=self.options.take(numbers), rows=np.arange(len(numbers)))
        return self._replace(rows=np.zeros(len(numbers), int))

    def by_positions(self, options: pa.Array) -> Instruction:
        """Put it to a batch with a value for each row, or for each of its items. It does not apply at a null."""
        return self._replace(options=options, rows=np.arange(len(options)), by_position=True).where(valid_rows(options))

    def at(self, position: np.ndarray | int) -> Instruction:
        """Enter a list, at a position for each row. A list's last option serves all its later positions."""
        if not self.by_position:
            return self
        lengths, items = list_parts(self.options)
        counts, starts = np.append(lengths, [0])[self.rows], offsets_of(lengths)[self.rows]
        rows = np.where(counts > 0, starts + np.minimum(position, counts - 1), NOWHERE)
        return self._replace(options=items, rows=rows).where(np.append(valid_rows(items), False)[rows])

    def where(self, condition: np.ndarray) -> Instruction:
        return self._replace(rows=np.where(condition, self.rows, NOWHERE))

    @property
    def applies(self) -> np.ndarray:
        return self.rows != NOWHERE

    @property
    def has_value(self) -> bool:
        """Whether the options are values of the field that it has reached."""
        return not self.steps and self.action in (Action.SET, Action.GIVEN)

    def present_options(self) -> np.ndarray:
        """Count each row's options that are not null. Nulls come last."""
        running = np.append([0], np.cumsum(valid_rows(self.options)))
        return np.where(self.applies, running[self.rows + self.choices] - running[self.rows], 0)


@dataclass
class Planning:
    """What the bindings share while they turn instructions into a plan."""

    width: int = 1  # the most options that any instruction has
    filling: Sequence[Path] | None = None  # when imputing, the fields whose nulls are unknown values
    checks: bool = False  # whether to refuse or warn of doubtful values
    takes_rare: bool = False  # whether a rare category is a record's own value, rather than a mistake
    exact: dict[Path, pa.Array] = field(default_factory=dict)  # each leaf's options, as the user gave them

    def fills(self, path: Path) -> bool:
        return any(is_inside(path, prefix) for prefix in self.filling or ())


def free_answers(rows: int) -> LeafInstructions:
    """Give instructions that leave a yes-or-no draw free."""
    action, source = np.zeros((2, rows), np.int32)
    return LeafInstructions(action, np.zeros((rows, 1), bool), np.ones(rows, np.int32), source)


def fix_answers(answers: LeafInstructions, rows: np.ndarray, action: Action, answer: np.ndarray | bool = True) -> None:
    """Change `free_answers` in place."""
    np.asarray(answers.action)[rows] = action
    answers.options[rows, 0] = np.broadcast_to(answer, rows.shape)[rows]


def merged(
    path: Path, instructions: Sequence[Instruction], values: Sequence[Tree], blank: Tree, rows: int, planning: Planning
) -> LeafInstructions:
    """Merge a leaf's instructions, whose options are encoded in `values`. `blank` is a value of one row."""
    action, choices, source = np.zeros((3, rows), np.int32)
    options = jax.tree.map(lambda one: np.zeros((rows, planning.width), one.dtype), blank)
    exact = [planning.exact[path]] if path in planning.exact else []
    for instruction, value in zip(instructions, values, strict=True):
        chosen = instruction.applies
        action[chosen], choices[chosen] = instruction.action, instruction.choices
        if instruction.has_value:
            source[chosen] = FROM_OPTIONS + sum(map(len, exact)) + instruction.rows[chosen]
            exact.append(instruction.options)
        if value is not None:
            index = instruction.rows[chosen, None] + np.minimum(np.arange(planning.width), instruction.choices - 1)
            for to, pool in zip(jax.tree.leaves(options), jax.tree.leaves(value), strict=True):
                to[chosen] = pool[index]
    if exact:
        planning.exact[path] = pa.concat_arrays(exact)
    return LeafInstructions(action, options, choices, source)
