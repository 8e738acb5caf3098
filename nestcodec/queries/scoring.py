"""Log-probabilities of records, in the data's own units."""

from collections import defaultdict
from operator import itemgetter

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs.values import map_rows
from nestcodec.common.names import Path, dotted
from nestcodec.errors import warn
from nestcodec.runtime.batches import batch, cut, record_sizes
from nestcodec.runtime.compiled import Network
from nestcodec.schemas.nested import StructAdapter


def log_probs(
    root: StructAdapter, network: Network, capacities: np.ndarray, records: pa.Array
) -> dict[Path, np.ndarray]:
    """Give each field's log-probability for each record, summed over the items of lists."""
    value = root.encode(records)
    sizes = record_sizes(value)
    parts = []
    for run, shape in list(cut(sizes, np.arange(len(records)), capacities)) or [(np.zeros(0, int), capacities)]:
        losses = jax.device_get(network.losses(batch(value, run, shape).value))
        parts.append(map_rows(itemgetter(slice(len(run))), losses))
    scores: dict[Path, np.ndarray] = defaultdict(lambda: np.zeros(len(records)))
    for path, nats in root.losses(jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)):
        scores[path] -= nats
    for path, what, unseen in root.unseen(records):
        if len(unseen):
            scores[path][unseen] = -np.inf
            warn(f"Field {dotted(path)!r} holds {what}, which training never did, so those records score -inf.")
    return dict(scores)
