"""What `confidence_interval` is asked, and how means become the answer. Both methods share these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nestcodec.queries.effects.follow_up import RestrictedMean, Risk
from nestcodec.queries.values import PerRecord, Policy, Shift


@dataclass(frozen=True)
class Question:
    """The arguments of `confidence_interval`. `subgroups` has `given`, and then `versus_given` if there is one."""

    outcome: Any
    do: Any
    versus: Any
    records: Any = None
    subgroups: Sequence[Any] = (None,)
    through: Any = None
    censoring: Any = None
    placebo: Any = None
    level: float = 0.95

    def __str__(self) -> str:
        groups = " less that among ".join(_spelled(given) for given in self.subgroups if given is not None)
        return (
            f"The effect on {_spelled(self.outcome)} of {_spelled(self.do)}, against {_spelled(self.versus)}"
            + f", through {_spelled(self.through)}" * (self.through is not None)
            + ", in the records given" * (self.records is not None)
            + f", among {groups}" * bool(groups)
        )


def _spelled(part: Any) -> str:
    """Leave out a `PerRecord`'s values, which are the records' own."""
    if isinstance(part, Mapping) and part:
        return ", ".join(f"{path} = {_spelled(value)}" for path, value in part.items())
    if isinstance(part.delta if isinstance(part, Shift) else part, PerRecord):
        return "a value for each record"
    if isinstance(part, Policy):
        return f"true with probability ({part.rule})" if part.random else f"({part.rule})"
    if isinstance(part, Risk | RestrictedMean):
        return f"the {'risk of' if isinstance(part, Risk) else 'mean time without'} {part.event} by {part.by}"
    return "none" if part is None or isinstance(part, Mapping) else str(part)


def contrast(means: np.ndarray) -> np.ndarray:
    """Reduce [subgroups, arms, ...] to the first subgroup's effect, less that of any second."""
    effects = means[:, 0] - means[:, 1]
    return effects[0] - effects[1:].sum(axis=0)
