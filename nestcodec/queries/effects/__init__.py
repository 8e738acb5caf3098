"""Effects: on average, in subgroups, for each record, through mediators, and on the time to an event."""

from nestcodec.queries.effects.comparison import POOR_OVERLAP, Arm, Effect
from nestcodec.queries.effects.experiment import Question
from nestcodec.queries.effects.outcomes import Outcome
from nestcodec.queries.effects.recipes import EffectAnswers

__all__ = ["POOR_OVERLAP", "Arm", "Effect", "EffectAnswers", "Outcome", "Question"]
