"""Finds the values that policies set, by drawing the same noise again until every record obeys them.

Each pass draws records with a guess at those values, and evaluates the rules on the host to get the next guess. A rule
reads only the past, so a record's first wrong guess is right in the next pass. Later ones mostly come right together,
as their lists forget the earlier mistakes. The sampler sees only values that are set, and so needs to know no rule.
"""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.plan import Action
from nestcodec.common.arrays import make_lists, positions, valid_rows
from nestcodec.expressions import Values
from nestcodec.queries.policies import Rule
from nestcodec.schemas.bindings.instructions import Instruction

Guesses = tuple[pa.Array, ...]  # for each rule, the `options` of an instruction that goes `by_position`
_HOLDING_PASSES = 3
_SPARE_PASSES = 16


def obeying[Drawn](
    rules: Sequence[Rule], seed: int, numbers: np.ndarray, draw: Callable[[np.ndarray, Guesses], tuple[Drawn, pa.Array]]
) -> Drawn:
    """Give what `draw` gives for all the rows, once its records obey the rules.

    Args:
        numbers: of each row's noise.
        draw: takes some of the rows with their guesses, and gives its result and their records.
    """
    rows = everything = np.arange(len(numbers))
    guesses, may_narrow, longest = [_no_guess(rule, len(rows)) for rule in rules], True, 0
    for passes in count():
        drawn, records = draw(rows, tuple(guess.take(rows) for guess in guesses))
        wrong, replaced = np.zeros(len(rows), bool), everything.copy()
        replaced[rows] = len(everything) + np.arange(len(rows))
        for at, rule in enumerate(rules):
            values = rule.decide(records, seed, numbers[rows])
            record, mistakes = values.rows_at(0), _differ(values.array, _in_force(guesses[at].take(rows), values))
            wrong[record[mistakes]], longest = True, max(longest, np.bincount(record).max(initial=0))
            if rule.reads_itself and passes < _HOLDING_PASSES:
                values = _held(values, mistakes)
            guesses[at] = pa.concat_arrays([guesses[at], _nested(values, len(rows))]).take(replaced)
        if not wrong.any():
            if len(rows) == len(everything):
                return drawn
            rows, may_narrow = everything, False  # what is returned is checked as a whole, to the last bit
        elif passes > 2 * len(rules) * longest + _SPARE_PASSES:
            break
        elif may_narrow:
            rows = rows[wrong]
    raise rules[0].target.error("its policy reads a value that is drawn after it. Check the order of your own codec.")


def _no_guess(rule: Rule, rows: int) -> pa.Array:
    kind = rule.target.type
    for _ in range(len(rule.target.steps) - len(rule.target.path)):
        kind = pa.large_list(kind)
    return pa.nulls(rows, kind)


def _nested(values: Values, records: int) -> pa.Array:
    array, sizes = values.array, [records, *map(len, values.owners)]
    for owner, size in reversed(list(zip(values.owners, sizes, strict=False))):
        array = make_lists(np.bincount(owner, minlength=size), array, None)
    return array


def _in_force(guess: pa.Array, values: Values) -> pa.Array:
    """Give the guess with which each of these items was drawn."""
    instruction = Instruction((), Action.SET).by_positions(guess)
    for owner in values.owners:
        instruction = instruction._replace(rows=instruction.rows[owner]).at(positions(np.bincount(owner)))
    return instruction.options.take(pa.array(instruction.rows, mask=~instruction.applies))


def _differ(first: pa.Array, second: pa.Array) -> np.ndarray:
    if pa.types.is_float16(first.type):  # which Arrow cannot compare
        first, second = first.cast(pa.float32()), second.cast(pa.float32())
    unequal = pc.not_equal(first, second).fill_null(False).to_numpy(zero_copy_only=False)
    return unequal | (valid_rows(first) != valid_rows(second))


def _held(values: Values, mistakes: np.ndarray) -> Values:
    """Guess that a record stays as it is after its first mistake.

    Under a rule such as "once treated, always treated", a wrong guess would otherwise be copied on, one item a pass.
    """
    record, rows = values.rows_at(0), np.arange(len(mistakes))
    first = np.full(record.max(initial=-1) + 1, len(rows))
    np.minimum.at(first, record[mistakes], rows[mistakes])
    return values._replace(array=values.array.take(np.minimum(rows, first[record])))
