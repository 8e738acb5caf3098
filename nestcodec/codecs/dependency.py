"""A functional dependency between a field's classes and one of its parents, such as a city and its state."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import Context, Exact
from nestcodec.codecs.padding import Sizes, padded
from nestcodec.nn.types import Array

ANY = -1  # the group that goes with every other
VIOLATION = -16.0  # added to a logit: finite, so that a record which breaks the rule still has a probability
_MOST_COMPARED = 256  # breaks, past which a binary search is faster than comparing with all


@dataclass(frozen=True, eq=False)
class FunctionalDependency:
    """Classes go only with parents of the same group.

    The parent's number or class falls between two of the sorted `breaks`, and so into one of `parent_groups`.
    """

    breaks: np.ndarray
    parent_groups: np.ndarray
    own_groups: np.ndarray


def count_breaks(dependency: FunctionalDependency | None) -> int:
    return 0 if dependency is None else len(dependency.parent_groups)


def dependency_tables(dependency: FunctionalDependency | None, sizes: Sizes) -> dict[str, np.ndarray]:
    if not sizes.breaks:
        return {}
    dependency = dependency or FunctionalDependency(*np.zeros((3, 0)))
    return {
        "breaks": padded(dependency.breaks, sizes.breaks, np.inf),
        "parent_groups": padded(dependency.parent_groups, sizes.breaks, ANY),
        "own_groups": padded(dependency.own_groups, sizes.classes, ANY),
    }


def parent_in(context: Context) -> Exact | None:
    """Give the one parent that a built-in leaf refers to."""
    return context.references[0] if context.references else None


def violations(tables: dict[str, Array], parent: Exact | None) -> Array | float:
    """Give the penalty [K, B] of each class beside each parent."""
    if parent is None or "breaks" not in tables:
        return 0.0
    method = "compare_all" if len(tables["breaks"]) <= _MOST_COMPARED else "scan"
    group = jnp.asarray(tables["parent_groups"])[jnp.searchsorted(tables["breaks"], parent.coarse, method=method)]
    group, own = jnp.where(parent.known, group, ANY)[None], tables["own_groups"][:, None]
    return jnp.where((group == own) | (group == ANY) | (own == ANY), 0.0, VIOLATION)
