"""A rule that ties a field's classes to one of its parents, such as a city to its state."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.values import Anchor
from nestcodec.nn.types import Array

ANY = -1  # the group that goes with every other
MISMATCH = -16.0  # added to a logit: finite, so that a record which breaks the rule still has a probability


class Sizes(NamedTuple):
    """The sizes of a leaf's tables. Siblings padded to the same sizes run stacked, and so compile once."""

    classes: int = 0
    breaks: int = 0
    scales: int = 0
    knots: int = 0

    def covering(self, *others: tuple[int, ...]) -> "Sizes":
        return Sizes(*map(max, zip(self, *others, strict=True)))


def padded(values: Array, size: int, fill: float) -> np.ndarray:
    return np.pad(np.asarray(values, np.float32), (0, size - len(values)), constant_values=fill)


@dataclass(frozen=True, eq=False)
class Match:
    """Classes go only with parents of the same group.

    The parent's number or class falls between two of the sorted `breaks`, and so into one of `parent_groups`.
    """

    breaks: np.ndarray
    parent_groups: np.ndarray
    own_groups: np.ndarray


def count_breaks(match: Match | None) -> int:
    return 0 if match is None else len(match.parent_groups)


def match_tables(match: Match | None, sizes: Sizes) -> dict[str, np.ndarray]:
    if not sizes.breaks:
        return {}
    match = match or Match(*np.zeros((3, 0)))
    return {
        "breaks": padded(match.breaks, sizes.breaks, np.inf),
        "parent_groups": padded(match.parent_groups, sizes.breaks, ANY),
        "own_groups": padded(match.own_groups, sizes.classes, ANY),
    }


def mismatch(tables: dict[str, Array], parent: Anchor | None) -> Array:
    """Give the penalty [K, B] of each class beside each parent."""
    if parent is None or "breaks" not in tables:
        return 0.0
    method = "compare_all" if len(tables["breaks"]) <= 256 else "scan"
    group = jnp.asarray(tables["parent_groups"])[jnp.searchsorted(tables["breaks"], parent.coarse, method=method)]
    group, own = jnp.where(parent.known, group, ANY)[None], tables["own_groups"][:, None]
    return jnp.where((group == own) | (group == ANY) | (own == ANY), 0.0, MISMATCH)
