"""How like the real data a synthetic table is, for any nesting."""

from nestcodec.evaluation.comparison import evaluate
from nestcodec.evaluation.result import Evaluation, Score

__all__ = ["Evaluation", "Score", "evaluate"]
