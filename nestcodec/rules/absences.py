"""Finds the values of one field that make another null, or present, while its other values leave that open.

Axes: N rows, P premises, F fields that may be null.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from nestcodec.expressions import Expression, call
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.rules.dependencies import null_marks
from nestcodec.rules.evidence import FEWEST_RECORDS, dirty_records, holds, significance
from nestcodec.rules.expressions import evaluate, field
from nestcodec.rules.terms import Terms

_MOST_PREMISES = 1500
_PER_FIELD = 3
_LEAST_CHANCE = 0.1  # of the other answer, where the premise fails. Below it, a lower rate would pass for a rule
_FEW_VALUES = 16  # A field with more has some that nearly force an answer, and no logic in it.


class _Premise(NamedTuple):
    """A field has a value. With no `literal`, the subject is itself a condition, which is `is_true` or not."""

    subject: Expression
    literal: Expression | None
    is_true: bool
    marks: np.ndarray


def absences(terms: Terms, people: np.ndarray, decided: Collection[Expression]) -> Iterator[Expression]:
    """Give conditions such as `smoker or is_null(packs)`. A dependency has `decided` some `is_null` already."""
    rows = terms.rows
    nulls = {call("is_null", field(name)): marks for name, marks, is_own in null_marks(rows) if is_own}
    targets = [term for term in nulls if term not in decided]
    if not targets or not (premises := list(islice(_premises(terms, nulls), _MOST_PREMISES))):
        return
    marks, tries = np.array([one.marks for one in premises], np.float32), 2 * len(premises) * len(targets)
    stated: set[frozenset[str]] = set()
    for answer in 1, 0:
        kept, broken = (
            marks @ np.array([nulls[one] == side for one in targets], np.float32).T for side in (answer, 1 - answer)
        )
        for at, target in enumerate(targets):
            cases, others = kept[:, at] + broken[:, at], np.sum(nulls[target] == 1 - answer)
            chance = others / np.sum(nulls[target] >= 0)
            is_likely = (broken[:, at] <= 0.02 * cases + MIN_RECORDS) & (chance >= _LEAST_CHANCE)
            is_likely &= bdtr(np.minimum(dirty_records(len(rows)), cases), cases.astype(int), chance) < significance(
                tries
            )
            by_subject = defaultdict(list)
            for premise in (premises[one] for one in np.flatnonzero(is_likely)):
                odd = people[rows.record[premise.marks & (nulls[target] == 1 - answer)]]
                if (
                    len(np.unique(odd)) < MIN_RECORDS
                    and len(np.unique(people[rows.record[premise.marks]])) >= FEWEST_RECORDS
                ):
                    by_subject[premise.subject].append(premise)
            covers = {subject: np.any([one.marks for one in own], axis=0) for subject, own in by_subject.items()}
            left, count = nulls[target] == answer, 0
            for subject in sorted(covers, key=lambda one: (-covers[one].sum(), str(one))):
                condition = call("or", _fails(by_subject[subject]), target if answer else call("not", target))
                is_new = len(condition.fields) == 2 and condition.fields not in stated
                # It must explain rows that no earlier rule has.
                fresh = np.sum(covers[subject] & left)
                is_needed = fresh >= FEWEST_RECORDS and (1 - chance) ** fresh < significance(tries)
                if (
                    is_new
                    and is_needed
                    and count < _PER_FIELD
                    and holds(condition, rows, 0.0, tries, chance * covers[subject].mean())
                ):
                    left, count = left & ~covers[subject], count + 1
                    stated.update([condition.fields] * (subject.function == "is_null"))
                    yield condition


def _premises(terms: Terms, nulls: dict[Expression, np.ndarray]) -> Iterator[_Premise]:
    classes = defaultdict(list)
    for subject, literal, marks in terms.classes(terms.rows, numbers=True):
        is_flag = literal.function in ("true", "false")
        classes[subject].append(_Premise(subject, None if is_flag else literal, literal.function != "false", marks))
    yield from (premise for own in classes.values() if len(own) <= _FEW_VALUES for premise in own)
    for term in nulls:
        yield from (_Premise(term, None, is_true, evaluate(term, terms.rows) == is_true) for is_true in (True, False))


def _fails(premises: list[_Premise]) -> Expression:
    """Give the condition that none of these premises, which have one subject, is met."""
    subject, literals = premises[0].subject, [one.literal for one in premises if one.literal is not None]
    if not literals:
        return call("not", subject) if premises[0].is_true else subject
    return call("not", call("in", subject, *literals)) if literals[1:] else call("!=", subject, *literals)
