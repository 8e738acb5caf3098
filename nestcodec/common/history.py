"""How a fit went."""

from dataclasses import dataclass, field


@dataclass
class History:
    """Losses are mean negative log-probabilities of a record, measured after each number of epochs in `checked_at`."""

    records: int = 0
    epochs: float = 0.0
    stopped_by: str = ""
    checked_at: list[float] = field(default_factory=list)
    training_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
