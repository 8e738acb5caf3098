"""All that inference may know of the training data. Bindings read the interface, and never a column."""

from nestcodec.schemas.statistics.interface import Declared, Statistics

__all__ = ["Declared", "Statistics"]
