"""What the model makes of real records: log-probabilities, in the data's own units, and conditional distributions."""

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs.protocol import Part
from nestcodec.codecs.values import map_rows
from nestcodec.common.names import Path, dotted
from nestcodec.errors import warn
from nestcodec.runtime.batches import batch, cut, record_sizes
from nestcodec.runtime.compiled import CompiledCodec
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.conditional import Conditional, Observed


def log_probs(
    root: Binding, compiled: CompiledCodec, capacities: np.ndarray, records: pa.Array
) -> dict[Path, np.ndarray]:
    """Give each field's log-probability for each record, summed over the items of lists."""
    value = root.encode(records)
    sizes = record_sizes(value)
    parts = []
    for run, shape in list(cut(sizes, np.arange(len(records)), capacities)) or [(np.zeros(0, int), capacities)]:
        losses = jax.device_get(compiled.losses(batch(value, run, shape).value))
        parts.append(map_rows(itemgetter(slice(len(run))), losses))
    scores: dict[Path, np.ndarray] = defaultdict(lambda: np.zeros(len(records)))
    for path, nats in root.losses(jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)):
        scores[path] -= nats
    for path, what, unseen in root.unseen(records):
        if len(unseen):
            scores[path][unseen] = -np.inf
            warn(f"Field {dotted(path)!r} holds {what}, which training never did, so those records score -inf.")
    return dict(scores)


def conditionals(
    root: Binding, compiled: CompiledCodec, capacities: np.ndarray, records: pa.Array, first: int
) -> Iterator[Conditional]:
    """Give each field's, a batch at a time. The records are numbered from `first`."""
    value = root.encode(records)
    for run, shape in cut(record_sizes(value), np.arange(len(records)), capacities):
        padded = batch(value, run, shape).value
        part = Part(root.codec, compiled.params["codec"], jax.device_get(compiled.distribution(padded)))
        observed = Observed(part, padded, first + np.resize(run, shape[0])[:, None])
        yield from root.conditionals(observed.at(np.arange(len(run))))
