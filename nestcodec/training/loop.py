"""The training loop, with validation and checkpoints."""

import hashlib
import math
import time
from bisect import bisect
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice

import jax
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nestcodec.codecs.protocol import Params
from nestcodec.codecs_causal.struct import causal_structs
from nestcodec.common.history import History
from nestcodec.common.progress import progress_bar
from nestcodec.errors import NestcodecError, warn
from nestcodec.nn.compiling import Effort
from nestcodec.nn.types import Array
from nestcodec.runtime.batches import Batch
from nestcodec.schemas.bindings import Binding
from nestcodec.training.checkpoint import Checkpoint
from nestcodec.training.corpus import Corpus
from nestcodec.training.layout import ParameterLayout
from nestcodec.training.loader import DataLoader, Position
from nestcodec.training.optimiser import next_refresh, refresh_bases
from nestcodec.training.processes import mean, total
from nestcodec.training.schedule import LEAST_SETTLING, Limits, Schedule, has_levelled_off
from nestcodec.training.settings import Settings
from nestcodec.training.steps import Constants, TrainStep
from nestcodec.training.targeting import compile_ahead, targeted, with_spare_units

SECONDS_BETWEEN_CHECKPOINTS = 20.0  # little to lose, and far longer than saving takes
_VALUES_WORTH_OPTIMISING = (1e6, 1.2e7)  # read over the whole fit, from which each `Effort` repays itself
_DIVERGENCE = 0.25  # nats a value above the best loss, which the noise of the batches does not reach
_DEPTH_AT_FULL_RATE = 3  # lists within lists: each level's update adds to the last, so deeper ones need smaller steps
_MOST_SETBACKS = 5  # if a thirty-second of the rate diverges too, the rate is not the cause
_RECORDS_TO_COMPILE = 16  # enough to have an item in most lists
_FAR_SHORT = 0.25  # of the steps that a fit would take without limits


def train(root: Binding, corpus: Corpus, params: Params, settings: Settings) -> tuple[Params, History]:
    """Train from `params`, keep the best that validation found, and target the graph's effects."""
    # Targeting reads the data by itself, which would defeat a gradient estimator that clips or adds noise.
    targets = settings.trainer.gradient is None and bool(causal_structs(root.codec))
    params = with_spare_units(root, params) if targets else params
    with ThreadPoolExecutor(1) as pool:
        if targets and settings.limits == Limits():
            pool.submit(compile_ahead, root, params, corpus.validation[:_RECORDS_TO_COMPILE])
        loop = TrainingLoop(root, corpus, params, settings)
        trained = loop.run(settings.checkpoint, settings.progress)
    loop.warn_if_cut_short()
    if targets and loop.history.stopped_by not in asdict(settings.limits):
        with threadpool_limits(1):
            trained = targeted(root, trained, corpus, settings.seed)
    if settings.checkpoint is not None:
        settings.checkpoint.path.unlink(missing_ok=True)
    return trained, loop.history


class TrainingLoop:
    """One fit. Every process of `jax.distributed` runs this same loop, on its own part of the records."""

    def __init__(self, root: Binding, corpus: Corpus, params: Params, settings: Settings) -> None:
        self.seed, self.limits, self.trainer = settings.seed, settings.limits, settings.trainer
        self.loader = DataLoader(root, corpus, self.seed, self.trainer.batcher)
        self.records, self.held_out = total(corpus.records), total(len(corpus.validation))
        self.values_a_record = mean(self.loader.values_a_record)
        batch_size = float(self.loader.batcher.batch_size)
        steps_an_epoch = self.records / total(batch_size)
        self.schedule = Schedule.plan(steps_an_epoch, mean(len(self.loader.validation)), self.limits)
        self.unlimited_steps = Schedule.plan(steps_an_epoch, 0, Limits()).planned

        self.layout = ParameterLayout.of(params)
        self.initial = self.best = self.layout.weights(params)
        self.fixed_tables = self.layout.fixed_tables(params)
        constants = Constants.of(self.layout, self.fixed_tables, self.records, batch_size, self.seed)
        effort = Effort(bisect(_VALUES_WORTH_OPTIMISING, self.schedule.planned * batch_size * self.values_a_record))
        own_share = corpus.records / self.records
        self.train_step = TrainStep(root.codec, self.layout, self.trainer, constants, own_share, effort)
        self.peak_rate = self.train_step.peak_rate * _DEPTH_AT_FULL_RATE / max(self.loader.depth, _DEPTH_AT_FULL_RATE)
        self.state = self.train_step.init(self.best)
        self.history, self.step, self.position = History(corpus.total), 0, Position()
        self.began, self.time_spent = time.monotonic(), 0.0

    @property
    def finished(self) -> bool:
        return self.step >= self.schedule.last or self.time_spent >= 1

    def run(self, checkpoint: Checkpoint | None, progress: bool | None) -> Params:
        untrained = self._validate()
        if checkpoint is not None:
            self._resume(checkpoint)
        batches, saved = self.loader.after(self.position), time.monotonic()
        bar = progress_bar(progress, desc="Training", total=self.schedule.last, initial=self.step)
        with bar, threadpool_limits(1):  # BLAS threads would only fight XLA's for the cores
            while not self.finished:
                self._check(self._advance(batches, bar), untrained)
                bar.total = self.schedule.last
                bar.set_postfix(validation_loss=min(self.history.validation_loss, default=untrained))
                # The processes must agree on when, or they would resume from different steps.
                if checkpoint is not None and mean(time.monotonic() - saved) >= SECONDS_BETWEEN_CHECKPOINTS:
                    checkpoint.save((self.state, self.best), self._notes())
                    saved = time.monotonic()
        self.history.stopped_by = "max_seconds" if self.time_spent >= 1 else self.schedule.stopped_by
        return self.layout.merge(self.layout.unflatten(self.best), self.fixed_tables)

    def warn_if_cut_short(self) -> None:
        history, limit = self.history, self.history.stopped_by
        if limit not in asdict(self.limits) or self.step >= _FAR_SHORT * self.unlimited_steps or self.schedule.cut_at:
            return
        if self.step < LEAST_SETTLING or not has_levelled_off(history.validation_loss, self.values_a_record):
            warn(
                f"Training was cut short by `{limit}` after {history.epochs:.3g} epochs ({self.step:,} of up to "
                f"{self.unlimited_steps:,} steps), so the model may miss much of how the fields depend on each other. "
                f"Raise `{limit}` (--{limit.replace('_', '-')}), or leave it out."
            )

    def _advance(self, batches: Iterator[tuple[Position, Batch]], bar: tqdm) -> float:
        """Train up to the next check, and give the mean training loss."""
        stop = min(self.step + self.schedule.between_checks, self.schedule.last)
        losses: list[Array] = []
        seen = 0.0
        while self.step < stop and self.time_spent < 1:
            refresh = next_refresh(self.step)
            steps = range(self.step + 1, min(self.step + self.train_step.depth, refresh, stop) + 1)
            positions, some = zip(*islice(batches, len(steps)), strict=True)
            rates = [self.schedule.rate(self.peak_rate, step, self.time_spent) for step in steps]
            jax.block_until_ready(losses[-2:-1])  # or the host would run ahead, with a state in memory for each call
            self.state, new_losses = self.train_step.train(self.state, some, steps[0], rates)
            self.position, self.step = positions[-1], steps[-1]
            if self.step == refresh:
                self.state = self.train_step.on_devices(refresh_bases(self.state))
            losses += new_losses
            seen += sum(float(batch.weight.sum()) for batch in some)
            bar.update(len(steps))
            if self.limits.max_seconds is not None:
                self.time_spent = mean(time.monotonic() - self.began) / self.limits.max_seconds
        seen = total(seen)
        self.history.epochs += seen / self.records
        if not seen:  # a batcher may give empty steps
            return self.history.training_loss[-1] if self.history.training_loss else self._validate()
        return total(sum(map(float, losses))) / seen

    def _validate(self) -> float:
        return total(self.train_step.evaluate(self.state, self.loader.validation)) / self.held_out

    def _check(self, training_loss: float, untrained: float) -> None:
        """Keep the averaged weights if they are the best so far. If they have diverged, go back and slow down."""
        average, history, loss = self.state.average, self.history, self._validate()
        finite = math.isfinite(loss + training_loss) and np.isfinite(average).all()
        # Overfitting raises the validation loss alone.
        rise = loss - min([untrained, *history.validation_loss])
        training_rise = training_loss - min(history.training_loss, default=untrained)
        blown_up = not finite or min(rise, training_rise) > _DIVERGENCE * self.values_a_record
        if blown_up and self.schedule.setbacks < _MOST_SETBACKS and not self.finished:
            self.schedule.setbacks += 1
            self.state = self.train_step.init(self.best)
            return
        if not finite:
            raise NestcodecError(
                f"Training diverged after {history.epochs:.2g} epochs: the loss is {training_loss}. If a field has a "
                "codec of your own, check it with nestcodec.testing.check_codec; if you gave an optimiser, lower its "
                "learning rate; otherwise try another seed."
            )
        if loss < min(history.validation_loss, default=math.inf):
            self.best = np.array(average)
        history.checked_at.append(history.epochs)
        history.training_loss.append(training_loss)
        history.validation_loss.append(loss)
        self.schedule.review(self.step, history, self.values_a_record)

    def _fingerprint(self) -> str:
        settings = (self.seed, self.schedule.planned, self.records, jax.device_count(), self.layout.leaves)
        batcher, gradient = self.loader.batcher, self.trainer.gradient
        parts = (_name(batcher), float(batcher.batch_size), _name(gradient), self.train_step.optimizer_code())
        digest = hashlib.sha256(repr((settings, parts)).encode())
        for array in jax.tree.leaves((self.initial, self.fixed_tables, self.loader.validation)):
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()

    def _notes(self) -> dict[str, object]:
        place = {"step": self.step, "position": self.position, "schedule": asdict(self.schedule)}
        return place | {"history": asdict(self.history), "seed": self.seed, "fingerprint": self._fingerprint()}

    def _resume(self, checkpoint: Checkpoint) -> None:
        if found := checkpoint.restore((self.state, self.best), self._fingerprint()):
            (state, self.best), notes = found
            self.state = self.train_step.on_devices(state)
            self.step, self.position = notes["step"], Position(*notes["position"])
            self.schedule, self.history = Schedule(**notes["schedule"]), History(**notes["history"])


def _name(part: object) -> str:
    """Give the name of a function, or of an object's class."""
    return getattr(part, "__qualname__", type(part).__qualname__)
