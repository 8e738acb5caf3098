"""Real e-mails, phones, addresses, names and account numbers that appear in the synthetic data."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import hypergeom

from nestcodec.evaluation.frames import HOLDOUT, REAL, SYNTHETIC
from nestcodec.evaluation.levels import Column, Level
from nestcodec.evaluation.people import count_holders, person_numbers
from nestcodec.evaluation.result import Score, Verbatim
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.privacy.identifiers import is_placeholder

_FALSE_ALARMS = 0.0005  # For each field.
_OWN = ("e-mail", "phone", "account")  # What two people hardly ever share.


def find_verbatim(root: Level) -> dict[str, Verbatim]:
    """Count, for each identifying field, the synthetic values that one to four real people hold."""
    found: dict[str, Verbatim] = {}
    for level in root.walk():
        columns = [column for column in level.columns if column.identifies not in (None, "person")]
        owners = [level.record, *level.people]
        if not level.people and (own := [column for column in columns if column.identifies in _OWN]):
            key = max(own, key=lambda column: len(np.unique(column.values[level.source == REAL])))
            owners.append(person_numbers(level, key))
        found |= {column.name: _count(level, column, owners) for column in columns}
    return found


def _count(level: Level, column: Column, owners: list[np.ndarray]) -> Verbatim:
    values, codes = np.unique_inverse(column.values)
    telling, is_word = ~np.isnan(column.values), False
    if column.labels is not None:
        texts = column.labels.take(pa.array(column.values, from_pandas=True).cast(pa.int64())).cast(pa.large_string())
        telling &= ~np.asarray(is_placeholder(texts))
        is_word = column.identifies == "name" and (pc.mean(pc.match_substring(texts, " ")).as_py() or 0) < 0.5
    rows = [telling & (level.source == table) for table in (REAL, SYNTHETIC, HOLDOUT)]
    real, synthetic, holdout = (count_holders(codes[r], len(values), (who[r] for who in owners)) for r in rows)
    rare = (real > 0) & (real < MIN_RECORDS)
    matched = int(np.sum(rare & (synthetic > 0)))
    # Each yardstick is a number of matches, and the number of values or holders that could have matched.
    if holdout.any():
        # A generator that merely guesses likely values hits those of the holdout as often as those that it saw.
        seen, unseen = rare & (holdout == 0), (holdout > 0) & (holdout < MIN_RECORDS) & (real == 0)
        guessed = unseen.any() and not _exceeds(_hits(synthetic > 0, seen), _hits(synthetic > 0, unseen), False, True)
        chance = _hits(rare, holdout * (real < MIN_RECORDS))
    else:  # Each real holder stands in for a newcomer, against all the others.
        guessed, chance = False, _hits(real > 1, real * (real <= MIN_RECORDS))
    observed = _hits(rare, synthetic * (real < MIN_RECORDS))
    leaks = not guessed and _exceeds(observed, chance, is_word, matched >= MIN_RECORDS)
    share, held_share = (float(np.sum(rare[codes[r]]) / max(r.sum(), 1)) for r in rows[SYNTHETIC:])
    return Verbatim(str(column.identifies), matched, Score(share, held_share if holdout.any() else None), leaks)


def _hits(marks: np.ndarray, weights: np.ndarray) -> tuple[int, int]:
    return int(weights[marks].sum()), int(weights.sum())


def _exceeds(observed: tuple[int, int], chance: tuple[int, int], is_word: bool, are_several: bool) -> bool:
    """Say whether a rate of matches is far above a yardstick's, and by more than Fisher's exact test allows."""
    (hits, tries), (chance_hits, chance_tries) = observed, chance
    if not hits:
        return False
    if not chance_hits and not is_word and are_several and hits >= MIN_RECORDS:
        return True
    expected = chance_hits / max(chance_tries, 1)
    halfway = (1 + expected) / 2  # Any list of first names or surnames hits many real ones.
    unlikely = hypergeom.sf(hits - 1, tries + chance_tries, hits + chance_hits, tries) < _FALSE_ALARMS
    return bool(unlikely and hits / tries > (halfway if is_word else min(2 * expected, halfway)))
