"""Fills nulls with draws from P(x | x is present, all other fields).

A record's holes are drawn together if that settles. With many holes it does not, since no one try fits them all; they
are then drawn again one at a time, given the others (Gibbs sampling).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Action
from nestcodec.common.arrays import is_list, list_parts, make_lists, make_struct, valid_rows
from nestcodec.common.names import Path
from nestcodec.queries.conditioning import choose_draws
from nestcodec.queries.sampler import Sampler
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.bindings.rendering import Rendering

MOST_TRIES = 4096
_JOINT_TRIES = 1024
_SWEEPS = 3
_MOST_TURNS = 32  # in a sweep; a record with more holes redraws several at each


def _patched(array: pa.Array, rows: np.ndarray, patch: pa.Array) -> pa.Array:
    order = np.arange(len(array))
    order[rows] = len(array) + np.arange(len(rows))
    return pa.concat_arrays([array, patch]).take(order)


def _reopened(
    original: pa.Array, filled: pa.Array, paths: Sequence[Path], owner: np.ndarray, holes: np.ndarray, turn: int
) -> pa.Array:
    """Null again the holes whose turn it is, and count each record's holes into `holes`. `owner` is sorted."""
    nulls, missing = ~valid_rows(filled), np.flatnonzero(~valid_rows(original))
    if () in paths:
        records = owner[missing]
        rank = holes[records] + np.arange(len(records)) - np.searchsorted(records, records)
        nulls[missing[rank % _MOST_TURNS == turn]] = True
        holes += np.bincount(records, minlength=len(holes))
    if not pa.types.is_nested(filled.type):
        return filled.take(pa.array(np.arange(len(filled)), mask=nulls))
    # A container that was filled is one hole, whatever it now holds; one that stays null has no holes.
    original, there = _patched(original, missing, filled.take(missing)), valid_rows(filled)
    if is_list(filled.type):
        lengths, items = list_parts(filled)
        items = _reopened(original.flatten(), items, paths, np.repeat(owner, lengths), holes, turn)
        return make_lists(lengths, items, pa.array(nulls))
    columns = []
    for name, before, column in zip(filled.type.names, original.flatten(), filled.flatten(), strict=True):
        if inside := [path[1:] for path in paths if path[:1] in ((), (name,))]:
            reopened = _reopened(before.filter(there), column.filter(there), inside, owner[there], holes, turn)
            column = _patched(column, np.flatnonzero(there), reopened)
        columns.append(column)
    return make_struct(filled.type, columns, len(filled), pa.array(nulls))


@dataclass
class Imputer:
    paths: Sequence[Path]
    sampler: Callable[..., Sampler]  # from a seed, instructions and the fields to fill
    rendering: Rendering
    rng: np.random.Generator
    doubtful: int = 0  # records whose values are only the best that were found

    def _fill(self, records: pa.Array, tries: int) -> tuple[pa.Array, np.ndarray]:
        instruction = Instruction((), Action.GIVEN, records, per_record=True)
        sampler = self.sampler(int(self.rng.integers(2**63)), [instruction], filling=self.paths)
        winners = choose_draws(sampler, np.arange(len(records)), tries, budget=np.inf)
        return pa.concat_arrays([new for new, _ in sampler.records([winners.units], self.rendering)]), winners.settled

    def _reopen(self, original: pa.Array, filled: pa.Array, turn: int) -> tuple[pa.Array, np.ndarray]:
        holes = np.zeros(len(filled), int)
        return _reopened(original, filled, self.paths, np.arange(len(filled)), holes, turn), holes

    def impute(self, records: pa.Array) -> pa.Array:
        holes = self._reopen(records, records, -1)[1]
        if not len(rows := np.flatnonzero(holes)):
            return records
        filled, settled = self._fill(records.take(rows), _JOINT_TRIES)
        result, rows = _patched(records, rows, filled), rows[~settled]
        unsure = np.zeros(len(records), bool)
        for _ in range(_SWEEPS):
            unsure[rows] = False
            for turn in range(min(holes[rows].max(initial=0), _MOST_TURNS)):
                due = rows[holes[rows] > turn]
                filled, settled = self._fill(self._reopen(records.take(due), result.take(due), turn)[0], MOST_TRIES)
                result = _patched(result, due, filled)
                unsure[due] |= ~settled
            rows = rows[holes[rows] > 1]  # a lone hole gains nothing from another sweep
        self.doubtful += int(unsure.sum())
        return result
