"""The three replaceable parts of training."""

import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import jax
import numpy as np
import optax

from nestcodec.codecs.protocol import Params
from nestcodec.errors import NestcodecError
from nestcodec.runtime.batches import Batch
from nestcodec.training.objective import Objective


class Batcher(Protocol):
    """Chooses the records of each step. Each process has its own records, and calls its batcher on those."""

    @property
    def batch_size(self) -> float:
        """The mean number of records in a step. It scales the objective, and sets how many steps make an epoch."""

    def epoch(self, sizes: np.ndarray, rng: np.random.Generator) -> Iterable[np.ndarray]:
        """Give the record numbers of each step in one pass over the records that are in memory.

        `sizes` has a row for each record: a one, then its number of items in each list. A step may be empty, and may
        repeat a record. Draw only from `rng`, if the fit is to be repeatable and to resume exactly.
        """


# (objective, params, batch, key) -> a gradient with the structure of params
GradientEstimator = Callable[[Objective, Params, Batch, jax.Array], Params]


@dataclass(frozen=True, eq=False)
class Trainer:
    """How `fit` and `refit` train. A part that is None is the default. Reuse one trainer to reuse compiled code.

    Attributes:
        batcher: a `Batcher`. By default the records are shuffled, and packed into steps of about equal work.
        gradient: a pure function `(objective, params, batch, key)` that gives a tree like `params`. By default,
            `jax.grad(objective)(params, batch)`. Each device calls it on its part of a step, with a random key of its
            own, and the results are averaged. The Laplace prior's gradient, which reads no data, is added afterwards.
        optimizer: an `optax.GradientTransformation`. By default, `eigenbasis_adam()`. Its learning rate is the peak:
            updates are scaled by the schedule, from 0 to 1, and by each parameter's rate multiplier.

    Both `gradient` and `optimizer` see the tree of `Model.params`, with None in place of each fixed table.
    """

    batcher: Batcher | None = None
    gradient: GradientEstimator | None = None
    optimizer: optax.GradientTransformation | None = None

    def __post_init__(self) -> None:
        if self.batcher is not None:
            size = getattr(self.batcher, "batch_size", None)
            if not (hasattr(self.batcher, "epoch") and isinstance(size, numbers.Real) and 0 < float(size) < np.inf):
                raise NestcodecError(
                    f"`batcher` needs a positive `batch_size` and a method `epoch(sizes, rng)`, which {self.batcher!r} "
                    "lacks. See nestcodec.Batcher."
                )
        if self.gradient is not None and not callable(self.gradient):
            raise NestcodecError(
                f"`gradient` must be a function of (objective, params, batch, key), not {self.gradient!r}."
            )
        if self.optimizer is not None and not isinstance(self.optimizer, optax.GradientTransformation):
            raise NestcodecError(
                f"`optimizer` must be a GradientTransformation such as optax.adamw(1e-3), not {self.optimizer!r}."
            )


_DEFAULT = Trainer()  # one object, because compiled code is kept by trainer


def trainer_or_default(trainer: Trainer | None) -> Trainer:
    if not isinstance(trainer, Trainer | None):
        raise NestcodecError("`trainer` must be a Trainer, such as nestcodec.Trainer(optimizer=optax.adamw(1e-3)).")
    return trainer or _DEFAULT
