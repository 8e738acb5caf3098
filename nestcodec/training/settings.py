"""The arguments that `fit` and `refit` share, checked."""

from dataclasses import dataclass

from nestcodec.common.arguments import fresh_seed
from nestcodec.files.atomic import PathLike
from nestcodec.training.checkpoint import Checkpoint
from nestcodec.training.processes import agreed
from nestcodec.training.schedule import Limits
from nestcodec.training.trainer import Trainer, trainer_or_default


@dataclass(frozen=True)
class Settings:
    seed: int
    trainer: Trainer
    limits: Limits
    checkpoint: Checkpoint | None
    progress: bool | None

    @staticmethod
    def of(
        seed: int | None,
        trainer: Trainer | None,
        max_epochs: float | None,
        max_seconds: float | None,
        checkpoint: PathLike | None,
        progress: bool | None,
    ) -> Settings:
        """Without a seed, take that of the checkpoint, or else a fresh one on which all processes agree."""
        saved = None if checkpoint is None else Checkpoint.at(checkpoint)
        notes = saved and saved.notes()
        seed = agreed(notes["seed"] if notes and seed is None else fresh_seed(seed))
        return Settings(seed, trainer_or_default(trainer), Limits(max_epochs, max_seconds), saved, progress)
