"""How long to train, and at what rate."""

import math
from dataclasses import dataclass

import numpy as np

from nestcodec.common.history import History

_PEAK_RATE = 0.02
_WARM_UP = 20
_COOLING = 0.8  # the last part of the steps, over which the rate falls to zero
_PATIENCE = 4  # checks
_WORTHWHILE = 0.004  # nats a value, for a doubling of the steps
_CHECKS = 32
LEAST_SETTLING = 120  # steps, in fewer than which a level loss may only be a slow start


@dataclass(frozen=True)
class Limits:
    max_epochs: float | None = None
    max_seconds: float | None = None


@dataclass
class Schedule:
    """`planned` steps, unless validation cuts them to `last`, with the rate falling to zero from `cut_at`."""

    planned: int
    last: int
    cut_at: int
    settling: int  # the steps that it takes for the weights to reflect all the data
    between_checks: int
    stopped_by: str
    setbacks: int = 0  # divergences, each of which halves the rate

    @staticmethod
    def plan(steps_an_epoch: float, validation_steps: float, limits: Limits) -> "Schedule":
        # More data deserves more steps, but needs fewer epochs.
        wanted = math.floor(210 * max(steps_an_epoch, 16) ** 0.5)
        steps = max(math.floor(min(wanted, (limits.max_epochs or math.inf) * steps_an_epoch)), 1)
        settling = int(np.clip(5 * steps_an_epoch, LEAST_SETTLING, max(wanted / 4, LEAST_SETTLING)))
        between_checks = max(steps // _CHECKS, math.ceil(2 * validation_steps))  # so that most of the work is training
        stopped_by = "max_epochs" if steps < wanted else "end of schedule"
        return Schedule(steps, steps, 0, settling, between_checks, stopped_by)

    def rate(self, step: int, time_spent: float) -> float:
        """Give the rate at `step`, counted from 1, when the share `time_spent` of `max_seconds` is gone."""
        left = min((self.planned + 1 - step) / self.planned, 1 - time_spent) / _COOLING
        cut = (self.last + 1 - step) / (self.last - self.cut_at) if self.cut_at else 1
        return _PEAK_RATE * min(step / _WARM_UP, left, 1) * cut / 2**self.setbacks

    def review(self, step: int, history: History, values_a_record: float) -> None:
        """Stop early if only the training loss still falls, or if more steps no longer pay.

        The rate is cooled first, which settles its noise.
        """
        losses, training = history.validation_loss, history.training_loss
        overfitting = len(losses) - 1 - np.argmin(losses) >= _PATIENCE and np.argmin(training) == len(training) - 1
        stalled = step >= self.settling and has_levelled_off(losses, values_a_record)
        if (overfitting or stalled) and not self.cut_at and (last := step + max(step // 2, self.settling)) < self.last:
            self.cut_at, self.last, self.stopped_by = step, last, "early stopping"


def has_levelled_off(losses: list[float], values_a_record: float) -> bool:
    """Whether the second half of the checks gained too little to be worth its steps."""
    if len(losses) < _PATIENCE:
        return False
    return min(losses[: (len(losses) + 1) // 2]) - min(losses) < _WORTHWHILE * values_a_record
