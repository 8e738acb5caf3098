"""Pads a leaf's tables. Each distinct shape is compiled apart, which costs more than a little padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CLASSES_WORTH_A_COMPILATION = 512  # of padding in a record


class Sizes(NamedTuple):
    """The sizes of a leaf's tables: its classes or atoms, and a marginal's knots."""

    classes: int = 0
    knots: int = 0

    def covering(self, *others: Sizes) -> Sizes:
        return Sizes(*map(max, zip(self, *others, strict=True)))


NO_PADDING = Sizes()


def padded(values: np.ndarray | Sequence[float], size: int, fill: float) -> np.ndarray:
    return np.pad(np.asarray(values, np.float32), (0, size - len(values)), constant_values=fill)
