"""How long to train, and at what rate."""

import math
from dataclasses import dataclass

import numpy as np

from nestcodec.history import History

_PEAK_RATE = 0.02
_WARM_UP = 20
_COOLING = 0.8  # the last part of the steps, over which the rate falls to zero
_PATIENCE = 4  # checks
CHECKS = 24


@dataclass(frozen=True)
class Limits:
    max_epochs: float | None = None
    max_seconds: float | None = None


@dataclass
class Schedule:
    """`planned` steps, unless overfitting cuts them to `last`, with the rate falling to zero from `cut_at`."""

    planned: int
    last: int
    cut_at: int
    stopped_by: str

    @staticmethod
    def plan(steps_an_epoch: float, limits: Limits) -> "Schedule":
        # More data deserves more steps, but needs fewer epochs.
        wanted = math.floor(140 * max(steps_an_epoch, 16) ** 0.5)
        steps = max(math.floor(min(wanted, (limits.max_epochs or math.inf) * steps_an_epoch)), 1)
        return Schedule(steps, steps, 0, "max_epochs" if steps < wanted else "end of schedule")

    def rate(self, step: int, time_spent: float) -> float:
        """Give the rate at `step`, counted from 1, when the share `time_spent` of `max_seconds` is gone."""
        left = min((self.planned + 1 - step) / self.planned, 1 - time_spent) / _COOLING
        cut = (self.last + 1 - step) / (self.last - self.cut_at) if self.cut_at else 1
        return _PEAK_RATE * min(step / _WARM_UP, left, 1) * cut

    def review(self, step: int, history: History) -> None:
        """Stop early if only the training loss still falls. Cooling first settles the noise of a high rate."""
        stale = len(history.validation_loss) - 1 - np.argmin(history.validation_loss) >= _PATIENCE
        overfitting = stale and np.argmin(history.training_loss) == len(history.training_loss) - 1
        if overfitting and not self.cut_at and (last := step + step // 2 + 1) < self.last:
            self.cut_at, self.last, self.stopped_by = step, last, "early stopping"
