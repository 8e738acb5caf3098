"""Draws given some values, where that moves the values' causes too.

Each record tries draws of weight w and keeps the one with the least u / w, for a uniform u. Once that is below one
over the greatest weight of the record's condition, this is rejection sampling, so the draws are independent and none is
repeated. Only the winner's noise number is kept, and its values are drawn again from that.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Report
from nestcodec.common.names import dotted
from nestcodec.errors import NestcodecError
from nestcodec.queries.sampler import Sampler, Units
from nestcodec.schemas.bindings.instructions import WEIGHTED, Instruction
from nestcodec.schemas.paths import names

IMPOSSIBLE = 2e-6  # a given value less probable than this, whatever its causes, is taken to be impossible
_LEAST_TRIES = 256  # for each distinct condition, to see how large its weights get
_ENOUGH_DRAWS = 8  # the effective number of draws from which the greatest weight is trusted
_RECORD_BITS = 40


class Winners(NamedTuple):
    units: Units
    settled: np.ndarray  # whether each record's draw can be trusted
    possible: np.ndarray


def distinct_conditions(instructions: Sequence[Instruction], records: np.ndarray) -> np.ndarray:
    """Number the records so that those with equal conditions share a number."""
    columns = [instruction.options.take(records) for instruction in instructions if instruction.per_record]
    if any(pa.types.is_nested(column.type) for column in columns):
        return np.arange(len(records))
    codes = [column.dictionary_encode(null_encoding="encode").indices.to_numpy() for column in columns]
    return np.unique(np.stack([np.zeros(len(records), int), *codes], axis=1), axis=0, return_inverse=True)[1]


def choose_draws(sampler: Sampler, records: np.ndarray, most_tries: int, budget: float) -> Winners:
    """Try until every record is settled, or has had `most_tries`, or settling would take over `budget` draws in all."""
    condition = distinct_conditions(sampler.instructions, records)
    sharers = np.bincount(condition)
    top, mass, typicality = np.full(len(sharers), -np.inf), np.full(len(sharers), -np.inf), np.zeros(len(sharers))
    best, winner, tried = np.full(len(records), np.inf), records.copy(), np.zeros(len(records), np.int64)
    rng, settled = np.random.default_rng([sampler.seed, int(records[0])]), np.zeros(len(records), bool)
    tries = -(-_LEAST_TRIES // sharers[condition])
    while tries.any():
        for drawn in sampler.run(_attempts(records, tried, tries)):
            rows, weights = np.searchsorted(records, drawn.units.records), _log_weights(drawn.report)
            keys = np.log(rng.random(len(rows))) - weights
            np.minimum.at(best, rows, keys)
            winner[rows[keys == best[rows]]] = drawn.units.numbers[keys == best[rows]]
            np.maximum.at(top, condition[rows], weights)
            np.logaddexp.at(mass, condition[rows], weights)
            np.maximum.at(typicality, condition[rows], drawn.report.given_typicality)
        tried += tries
        effective = np.exp(mass - np.nan_to_num(top, neginf=0.0))[condition]
        settled = (best <= -top[condition]) & np.isfinite(best) & (effective >= _ENOUGH_DRAWS)
        # The tries that one more acceptance takes, at the rate seen so far.
        cost = np.bincount(condition, tried)[condition] / np.maximum(effective, 1)
        hopeless = cost[~settled].sum() > budget or tried.sum() > budget
        tries = np.where(settled | hopeless, 0, np.minimum(np.maximum(tried // 2, 1), most_tries - tried))
    return Winners(Units(records, winner), settled, typicality[condition] > IMPOSSIBLE)


def _log_weights(report: Report) -> np.ndarray:
    return np.where(np.isnan(report.log_weight), -np.inf, report.log_weight.astype(np.float64))


def _attempts(records: np.ndarray, tried: np.ndarray, tries: np.ndarray) -> Iterator[Units]:
    ends = np.cumsum(tries)
    for start in range(0, int(ends[-1]), 2**16):
        slots = np.arange(start, min(start + 2**16, ends[-1]))
        rows = np.searchsorted(ends, slots, side="right")
        attempt = tried[rows] + slots - (ends - tries)[rows]
        yield Units(records[rows], records[rows] + (attempt << _RECORD_BITS))


def refusal(instructions: Sequence[Instruction], record: int, possible: bool) -> NestcodecError:
    fields = ", ".join(
        repr(dotted(names(instruction.steps))) for instruction in instructions if instruction.action in WEIGHTED
    )
    where = f" for record {record}" if any(instruction.per_record for instruction in instructions) else ""
    cause = "too rare to draw from without repeating a few records" if possible else "impossible under the model"
    return NestcodecError(
        f"The condition on {fields}{where} is {cause}. Widen it with a Range or a set, give fewer fields, or give "
        "their causes too. If the tree shows that a rule computes it, a fit that vetoes the rule lifts this."
    )


def conditioned(sampler: Sampler, batches: Iterator[Units]) -> Iterator[Units]:
    """Replace the noise by noise under which its records meet their conditions."""
    for units in batches:
        budget = 1e6 + 2000 * len(units.records)
        winners = choose_draws(sampler, units.records, most_tries=2**20, budget=budget)
        if not (good := winners.settled & winners.possible).all():
            raise refusal(sampler.instructions, int(units.records[good.argmin()]), winners.possible[good.argmin()])
        yield winners.units
