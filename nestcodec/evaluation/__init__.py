"""How like the real data a synthetic table is, for any nesting."""

from nestcodec.evaluation.comparison import evaluate
from nestcodec.evaluation.result import Evaluation, RuleCheck, Score, Verbatim

__all__ = ["Evaluation", "RuleCheck", "Score", "Verbatim", "evaluate"]
