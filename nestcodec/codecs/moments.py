"""What a leaf supplies so that a fit can target its effects. Axes: B rows, K classes, C the width of c."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from nestcodec.codecs.protocol import Params
from nestcodec.nn.types import Array, Tree


class Moments(NamedTuple):
    """Some functions of x, beside what its distribution expects of them. A class has no value, and gives zeros."""

    is_class: Array  # [B, K]; a number's classes are its atoms
    probs: Array  # [B, K]
    value: Array  # in about standard deviations
    mean: Array
    rank: Array  # the middle of x's quantiles, less a half: a residual that heavy tails do not disturb


@runtime_checkable
class Targetable(Protocol):
    @property
    def is_number(self) -> bool: ...

    @property
    def class_shares(self) -> np.ndarray:
        """[K]: each class's part of the data."""

    def moments(self, params: Params, x: Tree, d: Tree) -> Moments: ...

    def tilted(self, params: Params, logits: Array, location: Array) -> Params:
        """Add an affine function of c to each class's logit [K, C + 1], and one [C + 1] that raises a number."""
