"""The training loop: schedule, validation and early stopping."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import jax
import numpy as np
from tqdm.auto import tqdm

from nestcodec.batches import Batch, batch, capacities_for, cut, record_sizes
from nestcodec.codecs.protocol import Params
from nestcodec.errors import NestcodecError
from nestcodec.history import History
from nestcodec.network import initial_params
from nestcodec.schemas.nested import StructAdapter
from nestcodec.training.corpus import Corpus
from nestcodec.training.objective import Objective, T
import os


def train(root: StructAdapter, corpus: Corpus, seed: int, max_epochs, max_seconds, progress) -> tuple[Params, History]:
    t0 = time.time()
    rng = np.random.default_rng(seed)
    value = root.encode(corpus.shards[0](), rng)
    sizes = record_sizes(value)
    rows = int(T("B", 256 if sizes.shape[1] == 1 else 512))
    rows = int(min(rows, max(32, sizes.sum(axis=0).max() // 8)))
    capacities = capacities_for(sizes, rows)
    per_epoch = len(list(cut(sizes, rng.permutation(len(sizes)), capacities)))
    objective = Objective(root.codec, initial_params(root.codec, seed), corpus.records, len(sizes) / per_epoch)
    held = root.encode(corpus.validation, rng)
    held_sizes = record_sizes(held)
    checks = [batch(held, *run) for run in cut(held_sizes, np.arange(len(held_sizes)), capacities)]
    state = jax.device_put(objective.start())
    steps = int(T("STEPS", 1000))
    def batches():
        while True:
            for run in cut(sizes, rng.permutation(len(sizes)), capacities):
                yield batch(value, *run)
    best, best_loss = None, np.inf
    log = []
    for step, b in zip(range(1, steps + 1), batches()):
        nats, g = objective.gradient(state.weights, b)
        rate = T("LR", 6e-3) * min(step / 30, 1, (steps + 1 - step) / (steps * T("DEC", 0.7)))
        state = objective.update(state, g, np.float32(rate), np.float32(min(1, T("AVG", 10) / step)))
        if step == 1:
            nats.block_until_ready(); t1 = time.time()
        if step % (steps // 10) == 0:
            loss = sum(float(objective.gradient(state.average, c)[0]) for c in checks) / len(held_sizes)
            log.append(round(loss, 3))
            if loss < best_loss or T("LAST", 0):
                best, best_loss = np.array(state.average), loss
    if os.environ.get("V"): print(f"cap {capacities} steps/epoch {per_epoch} params {len(best)} compile {t1-t0:.2f} train {time.time()-t1:.2f}", log)
    return objective.params(best), History(epochs=steps / per_epoch)
