"""How long to train, and at what rate."""

import math
import numbers
from dataclasses import asdict, dataclass

import numpy as np

from nestcodec.common.history import History
from nestcodec.errors import NestcodecError

_STEPS_FACTOR = 210  # times the square root of an epoch's steps: more data deserves more steps, but needs fewer epochs
_LEAST_EPOCH = 16  # steps that an epoch counts as, since small data needs as many steps to settle
_WARM_UP = 20  # steps, in which Adam's moments become reliable
_DECAY = 0.8  # the last part of the steps, over which the rate falls to zero and the noise of the batches dies down
_PATIENCE = 4  # checks without a new best, which noise alone seldom gives
_WORTHWHILE = 0.004  # nats a value that a doubling of the steps must gain to be worth its time
_CHECKS = 32  # in a fit: enough to stop near the best point
_SETTLING_EPOCHS = 5  # after which the weights reflect all the data
LEAST_SETTLING = 120  # steps, in fewer than which a level loss may only be a slow start


@dataclass(frozen=True)
class Limits:
    max_epochs: float | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in asdict(self).items():
            if limit is not None and not (isinstance(limit, numbers.Real) and float(limit) > 0):
                raise NestcodecError(f"`{name}` must be a positive number, or None for no limit, not {limit!r}.")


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
    def plan(steps_an_epoch: float, validation_steps: float, limits: Limits) -> Schedule:
        wanted = math.floor(_STEPS_FACTOR * max(steps_an_epoch, _LEAST_EPOCH) ** 0.5)
        steps = max(math.floor(min(wanted, (limits.max_epochs or math.inf) * steps_an_epoch)), 1)
        settling = int(np.clip(_SETTLING_EPOCHS * steps_an_epoch, LEAST_SETTLING, max(wanted / 4, LEAST_SETTLING)))
        between_checks = max(steps // _CHECKS, math.ceil(2 * validation_steps))  # so that most of the work is training
        stopped_by = "max_epochs" if steps < wanted else "end of schedule"
        return Schedule(steps, steps, 0, settling, between_checks, stopped_by)

    @staticmethod
    def of_steps(steps: int) -> Schedule:
        """Give one that is never reviewed."""
        return Schedule(steps, steps, 0, steps, steps, "end of schedule")

    def rate(self, peak: float, step: int, time_spent: float) -> float:
        """Give the rate at `step`, counted from 1, when the share `time_spent` of `max_seconds` is gone."""
        left = min((self.planned + 1 - step) / self.planned, 1 - time_spent) / _DECAY
        cut = (self.last + 1 - step) / (self.last - self.cut_at) if self.cut_at else 1
        return peak * min(step / _WARM_UP, left, 1) * cut / 2**self.setbacks

    def review(self, step: int, history: History, values_a_record: float) -> None:
        """Stop early if only the training loss still falls, or if more steps no longer pay.

        The rate decays first, which settles its noise.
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
