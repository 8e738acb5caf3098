"""The training loop: the schedule, validation, early stopping and checkpoints."""

import hashlib
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass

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
from nestcodec.training.optimiser import Flattening, Optimiser, T
from nestcodec.training.processes import summed
import os

_WARM_UP = 20
_CHECKS = 24
_PATIENCE = 3  # checks
SECONDS_BETWEEN_CHECKPOINTS = 20.0


@dataclass(frozen=True)
class Limits:
    max_epochs: float | None = None
    max_seconds: float | None = None


class Training:
    """One fit. Every process of `jax.distributed` runs this same loop, on its own part of the records."""

    def __init__(self, root: StructAdapter, corpus: Corpus, seed: int, limits: Limits) -> None:
        self.began, self.seed, self.limits = time.monotonic(), seed, limits
        self.feed = Feed(root, corpus, seed)
        params = initial_params(root.codec, seed)
        self.flattening = Flattening.of(params)
        self.best, self.fixed = self.flattening.split(params)
        self.optimiser = Optimiser(self.flattening, self.best)
        self.gradient = compiled_gradient(root.codec, self.flattening, tuple(jax.local_devices()))
        self.device_fixed = jax.device_put(self.fixed)
        totals = summed(np.array([corpus.records, len(corpus.validation), self.feed.records_a_step]))
        self.records, self.held_out, self.records_a_step = map(float, totals)
        self.share = corpus.records / self.records
        self.counts = np.float32([self.records, self.feed.records_a_step])
        self.steps_an_epoch = self.records / self.records_a_step
        # More data deserves more steps, but needs fewer epochs.
        planned = T("STEPS", 0) or T("SQ", 140) * max(self.steps_an_epoch, 16) ** 0.5
        self.steps = max(math.floor(min(planned, (limits.max_epochs or math.inf) * self.steps_an_epoch)), 1)
        self.history = History(corpus.total, stopped_by="max_epochs" if self.steps < int(planned) else "end of schedule")
        self.step, self.position, self.time_spent = 0, Position(), 0.0

    def run(self, checkpoint: Checkpoint | None, progress: bool | None) -> tuple[Params, History]:
        if checkpoint is not None:
            self._resume(checkpoint)
        saved, hidden = time.monotonic(), None if progress is None else not progress
        # BLAS threads would only fight XLA's for the cores.
        with tqdm(desc="Training", total=self.steps, initial=self.step, disable=hidden, leave=False) as bar, threadpool_limits(1):
            batches, finished = self.feed.after(self.position), False
            while not finished:
                finished = self._check(self._advance(batches, bar))
                bar.set_postfix(validation_loss=self.history.validation_loss[-1])
                due = time.monotonic() - saved >= SECONDS_BETWEEN_CHECKPOINTS
                if checkpoint is not None and due and not finished:
                    checkpoint.save(self._arrays(), self._notes())
                    saved = time.monotonic()
        if os.environ.get("V"): print("cap", self.feed._capacities, "spe", round(self.steps_an_epoch), "steps", self.step, "/", self.steps, "params", len(self.best), np.round(self.history.validation_loss, 3).tolist())
        return self.flattening.join([slot.of(self.best) for slot in self.flattening.free], self.fixed), self.history

    def _advance(self, batches: Iterator[tuple[Position, Batch]], bar: tqdm) -> float:
        """Train up to the next check, and give the mean training loss."""
        stop = min(self.step + max(self.steps // _CHECKS, 1), self.steps)
        nats, seen = [], 0.0
        for self.position, batch in batches:
            self.step += 1
            loss, gradient = self.gradient(self.optimiser.state.weights, self.device_fixed, batch, self.counts)
            if jax.process_count() > 1:
                gradient = summed(np.asarray(gradient) * np.float32(self.share))
            left = min(1 - (self.step - 1) / self.steps, 1 - self.time_spent)
            rate = T("LR", 0.02) * min(self.step / _WARM_UP, 1, left / T("DEC", 0.7))
            decay = T("WD", 0.0) + 1 / (T("LR", 0.02) * self.steps_an_epoch * T("TAU", 1e9))
            self.optimiser.step(self.step, gradient, rate, decay, min(1, T("AVG", 10) / self.step))
            nats.append(loss)
            seen += float(batch.weight.sum())
            bar.update()
            if self.step == stop or (self.step % 8 == 0 and self._time_moved_on()):
                break
        total, seen = summed(np.array([sum(map(float, nats)), seen]))
        self.history.epochs += float(seen) / self.records
        return float(total / seen)

    def _time_moved_on(self) -> bool:
        """Note the share of `max_seconds` that is spent, on which the processes must agree. Say if it is all spent."""
        if self.limits.max_seconds is not None:
            spent = (time.monotonic() - self.began) / self.limits.max_seconds
            self.time_spent = float(summed(np.array([spent]))[0]) / jax.process_count()
        return self.time_spent >= 1

    def _check(self, training_loss: float) -> bool:
        """Validate the averaged weights, keep them if they are the best, and say whether to stop."""
        average, history = self.optimiser.state.average, self.history
        parts = [self.gradient(average, self.device_fixed, batch, self.counts)[0] for batch in self.feed.validation]
        loss = float(summed(np.array([sum(map(float, parts))]))[0]) / self.held_out
        if not (math.isfinite(loss) and math.isfinite(training_loss) and np.isfinite(average).all()):
            raise NestcodecError(
                f"Training diverged after {history.epochs:.2g} epochs: the loss is {training_loss}. If a field has a "
                "codec of your own, check it with nestcodec.testing.check_codec; otherwise try another seed."
            )
        history.checked_at.append(history.epochs)
        history.training_loss.append(training_loss)
        history.validation_loss.append(loss)
        since_best = len(history.validation_loss) - 1 - int(np.argmin(history.validation_loss))
        if since_best == 0:
            self.best = np.array(average)
        if self.step < self.steps and (since_best >= T("PAT", _PATIENCE) or self.time_spent >= 1):
            history.stopped_by = "max_seconds" if self.time_spent >= 1 else "early stopping"
            return True
        return self.step == self.steps

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.seed, self.steps, self.records, jax.device_count(), self.flattening.slots)).encode())
        for array in jax.tree.leaves((self.fixed, self.feed.validation)):
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()

    def _arrays(self) -> tuple[object, ...]:
        return self.optimiser.state, self.optimiser.covariances, self.best

    def _notes(self) -> dict[str, object]:
        place = {"step": self.step, "position": self.position, "history": asdict(self.history)}
        return place | {"seed": self.seed, "fingerprint": self._fingerprint()}

    def _resume(self, checkpoint: Checkpoint) -> None:
        if found := checkpoint.restore(self._arrays(), self._fingerprint()):
            (state, covariances, self.best), notes = found
            self.optimiser.state, self.optimiser.covariances = jax.device_put(state), list(map(np.array, covariances))
            self.step, self.position, self.history = notes["step"], Position(*notes["position"]), History(**notes["history"])
