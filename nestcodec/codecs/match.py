"""A rule that ties a field's classes to one of its parents, such as a city to its state."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.values import Anchor, Array

ANY = -1  # the group that goes with every other
MISMATCH = -16.0  # added to a logit: finite, so that a record which breaks the rule still has a probability


def padded(values: Array, size: int, fill: float) -> np.ndarray:
    return np.pad(np.asarray(values, np.float32), (0, size - len(values)), constant_values=fill)


def bucket(size: int, smallest: int) -> int:
    """Round a table's size up to `smallest` times a power of four, so that siblings can run stacked."""
    return smallest if size <= smallest else bucket(size, 4 * smallest)


@dataclass(frozen=True, eq=False)
class Match:
    """Classes go only with parents of the same group.

    The parent's number or class falls between two of the sorted `breaks`, and so into one of `parent_groups`.
    """

    breaks: np.ndarray
    parent_groups: np.ndarray
    own_groups: np.ndarray

    @property
    def size(self) -> int:
        return bucket(len(self.parent_groups), 256)

    def tables(self, classes: int) -> dict[str, np.ndarray]:
        return {
            "breaks": padded(self.breaks, self.size, np.inf),
            "parent_groups": padded(self.parent_groups, self.size, ANY),
            "own_groups": padded(self.own_groups, classes, ANY),
        }


def mismatch(tables: dict[str, Array], parent: Anchor) -> Array:
    """Give the penalty [K, B] of each class beside each parent."""
    group = jnp.asarray(tables["parent_groups"])[jnp.searchsorted(tables["breaks"], parent.coarse)]
    group, own = jnp.where(parent.known, group, ANY)[None], tables["own_groups"][:, None]
    return jnp.where((group == own) | (group == ANY) | (own == ANY), 0.0, MISMATCH)
