"""Draws that repeat a simulation: more rounds of it, and the same records many times over."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.errors import NestcodecWarning
from nestcodec.queries.core import Core, Exogenous
from nestcodec.queries.sampler import Units, numbered

_BATCHES_A_ROUND = 24
_MOST_ROUNDS = 40
_MOST_FLOATS = 2**29  # that the rounds of one arm work through in the items of lists


def round_size(core: Core) -> int:
    """Give the rows of one round: about 100,000, or fewer if records are large."""
    return _BATCHES_A_ROUND * int(core.sizing.drawing[0])


def most_rows(core: Core) -> float:
    """Give how many rows a query may draw in one arm to bring its noise down."""
    codec = core.root.codec
    in_items = codec.scratch_size(with_items=True) - codec.scratch_size(with_items=False)
    return min(_MOST_ROUNDS * round_size(core), _MOST_FLOATS / max(in_items, 1))


def round_seed(seed: int, number: int) -> int:
    """The first round has the user's seed, so that it draws what `sample` does."""
    return int(np.random.SeedSequence([seed, number]).generate_state(1, np.uint32)[0]) if number else seed


@contextmanager
def quietly(applies: bool = True) -> Iterator[None]:
    """Leave out the warnings that a repeat would give again."""
    with warnings.catch_warnings():
        if applies:
            warnings.simplefilter("ignore", NestcodecWarning)
        yield


def replicated(records: pa.Array, numbers: np.ndarray, seed: int) -> Exogenous:
    """Give the noise of plain records, each with a draw for each of its noise `numbers`."""
    draws = numbers.shape[1]

    def units() -> Iterator[Units]:
        for rows, *_ in numbered(range(numbers.size)):
            yield Units(rows // draws, numbers.ravel()[rows], records.take(rows // draws))

    return Exogenous(seed, len(records), units, ds.dataset(pa.Table.from_struct_array(records)), draws)
