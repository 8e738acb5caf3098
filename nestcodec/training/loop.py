"""The training loop, with validation and checkpoints."""

import hashlib
import math
import time
from collections.abc import Iterator
from dataclasses import asdict

import jax
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from nestcodec.batches import Batch
from nestcodec.codecs.protocol import Params
from nestcodec.errors import NestcodecError
from nestcodec.history import History
from nestcodec.network import initial_params
from nestcodec.schemas.nested import StructAdapter
from nestcodec.training.checkpoint import Checkpoint
from nestcodec.training.corpus import Corpus
from nestcodec.training.feed import Feed, Position
from nestcodec.training.objective import compiled_gradient
from nestcodec.training.optimiser import Flattening, Optimiser
from nestcodec.training.processes import summed
from nestcodec.training.schedule import CHECKS, Limits, Schedule

SECONDS_BETWEEN_CHECKPOINTS = 20.0
_WORK_WORTH_OPTIMISING = 4e8  # steps times weights


class Training:
    """One fit. Every process of `jax.distributed` runs this same loop, on its own part of the records."""

    def __init__(self, root: StructAdapter, corpus: Corpus, seed: int, limits: Limits) -> None:
        self.seed, self.limits, self.feed = seed, limits, Feed(root, corpus, seed)
        totals = summed(
            np.array(
                [
                    corpus.records,
                    len(corpus.validation),
                    self.feed.records_a_step,
                    self.feed.values_a_record / jax.process_count(),
                ]
            )
        )
        self.records, self.held_out, records_a_step, self.values_a_record = map(float, totals)
        self.share, self.counts = (
            corpus.records / self.records,
            np.array([self.records, self.feed.records_a_step], np.float32),
        )
        params = initial_params(root.codec, seed)
        self.flattening = Flattening.of(params)
        self.best, self.fixed = self.flattening.split(params)
        self.device_fixed = jax.device_put(self.fixed)
        self.optimiser = Optimiser(self.flattening, self.best, self.records)
        self.schedule = Schedule.plan(self.records / records_a_step, limits)
        brief = self.schedule.planned * len(self.best) < _WORK_WORTH_OPTIMISING
        self.gradient = compiled_gradient(root.codec, self.flattening, tuple(jax.local_devices()), brief)
        self.history, self.step, self.position = History(corpus.total), 0, Position()
        self.began, self.time_spent = time.monotonic(), 0.0

    def run(self, checkpoint: Checkpoint | None, progress: bool | None) -> tuple[Params, History]:
        if checkpoint is not None:
            self._resume(checkpoint)
        batches, saved = self.feed.after(self.position), time.monotonic()
        bar = progress_bar(progress, desc="Training", total=self.schedule.last, initial=self.step)
        with bar, threadpool_limits(1):  # BLAS threads would only fight XLA's for the cores
            while self.step < self.schedule.last and self.time_spent < 1:
                self._check(self._advance(batches, bar))
                bar.total = self.schedule.last
                bar.set_postfix(validation_loss=self.history.validation_loss[-1])
                # The processes must agree on when, or they would resume from different steps.
                if (
                    checkpoint is not None
                    and summed(np.array([time.monotonic() - saved]))[0] >= SECONDS_BETWEEN_CHECKPOINTS
                ):
                    checkpoint.save(self._arrays(), self._notes())
                    saved = time.monotonic()
        self.history.stopped_by = "max_seconds" if self.time_spent >= 1 else self.schedule.stopped_by
        return self.flattening.join([slot.of(self.best) for slot in self.flattening.free], self.fixed), self.history

    def _advance(self, batches: Iterator[tuple[Position, Batch]], bar: tqdm) -> float:
        """Train up to the next check, and give the mean training loss."""
        stop = min(self.step + max(self.schedule.planned // CHECKS, 1), self.schedule.last)
        nats, seen = [], 0.0
        while self.step < stop and self.time_spent < 1:
            (self.position, batch), self.step = next(batches), self.step + 1
            loss, gradient = self.gradient(self.optimiser.state.weights, self.device_fixed, batch, self.counts)
            if jax.process_count() > 1:
                gradient = summed(np.asarray(gradient) * np.float32(self.share))
            self.optimiser.step(self.step, gradient, self.schedule.rate(self.step, self.time_spent))
            nats.append(loss)
            seen += float(batch.weight.sum())
            bar.update()
            if self.limits.max_seconds is not None and self.step % 8 == 0:
                loss.block_until_ready()
                elapsed = summed(np.array([time.monotonic() - self.began]))[0] / jax.process_count()
                self.time_spent = float(elapsed / self.limits.max_seconds)
        total, seen = map(float, summed(np.array([sum(map(float, nats)), seen])))
        self.history.epochs += seen / self.records
        return total / seen

    def _check(self, training_loss: float) -> None:
        """Validate the averaged weights, and keep them if they are the best so far."""
        average, history = self.optimiser.state.average, self.history
        nats = sum(
            float(self.gradient(average, self.device_fixed, part, self.counts)[0]) for part in self.feed.validation
        )
        loss = float(summed(np.array([nats]))[0]) / self.held_out
        if not (math.isfinite(loss) and math.isfinite(training_loss) and np.isfinite(average).all()):
            raise NestcodecError(
                f"Training diverged after {history.epochs:.2g} epochs: the loss is {training_loss}. If a field has a "
                "codec of your own, check it with nestcodec.testing.check_codec; otherwise try another seed."
            )
        if loss < min(history.validation_loss, default=math.inf):
            self.best = np.array(average)
        history.checked_at.append(history.epochs)
        history.training_loss.append(training_loss)
        history.validation_loss.append(loss)
        self.schedule.review(self.step, history, self.values_a_record)

    def _fingerprint(self) -> str:
        settings = (self.seed, self.schedule.planned, self.records, jax.device_count(), self.flattening.slots)
        digest = hashlib.sha256(repr(settings).encode())
        for array in jax.tree.leaves((self.fixed, self.feed.validation)):
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()

    def _arrays(self) -> tuple[object, ...]:
        return self.optimiser.state, self.optimiser.covariances, self.best

    def _notes(self) -> dict[str, object]:
        place = {"step": self.step, "position": self.position, "schedule": asdict(self.schedule)}
        return place | {"history": asdict(self.history), "seed": self.seed, "fingerprint": self._fingerprint()}

    def _resume(self, checkpoint: Checkpoint) -> None:
        if found := checkpoint.restore(self._arrays(), self._fingerprint()):
            (state, covariances, self.best), notes = found
            self.optimiser.state, self.optimiser.covariances = jax.device_put(state), list(map(np.array, covariances))
            self.step, self.position = notes["step"], Position(*notes["position"])
            self.schedule, self.history = Schedule(**notes["schedule"]), History(**notes["history"])


def progress_bar(shown: bool | None, **options: object) -> tqdm:
    """Give a bar on stderr; if `shown` is None, only on a terminal."""
    return tqdm(disable=None if shown is None else not shown, leave=False, **options)
