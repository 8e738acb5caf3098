"""Effects with confidence intervals: doubly robust for discrete treatments, and by resampling for the rest."""

from nestcodec.intervals.confidence import confidence_interval
from nestcodec.intervals.results import Estimate, Interval

__all__ = ["Estimate", "Interval", "confidence_interval"]
