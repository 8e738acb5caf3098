"""Rules about the items of one list together: no value twice, and events that end the list."""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtr

from nestcodec.expressions import Expression, call
from nestcodec.rules.evidence import SURPRISE, count_records, dirty_records, holds, significance
from nestcodec.rules.expressions import field
from nestcodec.rules.terms import Terms

EXCEPTIONS = 0.02  # The share of items that may break one of these rules.


def no_repeats(terms: Terms) -> Iterator[Expression]:
    candidates = (call("unique", field(name)) for name in sorted(terms.rows.fields))
    return (each for each in candidates if holds(each, terms.rows, EXCEPTIONS, 50 * len(terms.rows.fields)))


def endings(terms: Terms) -> Iterator[Expression]:
    """Give the values that only a last item has. By chance, any item could have them."""
    rows = terms.rows
    is_last = np.append(rows.position[1:] == 0, True)
    dirty, classes = dirty_records(count_records(rows, is_last)), list(terms.classes(rows, numbers=True))
    for subject, literal, marks in classes:
        events, broken = count_records(rows, marks), count_records(rows, marks & ~is_last)
        chance = np.mean(~is_last[~rows.is_null(str(subject))])
        is_kept = broken <= dirty or broken <= min(2 * EXCEPTIONS, SURPRISE * chance) * events
        if is_kept and bdtr(max(broken, dirty), events, chance) < significance(len(classes)):
            before = call("previous", subject)
            yield call("not", before) if literal.function == "true" else call("!=", before, literal)
