"""Spare hidden units: idle in training, and then a straight path from one term of a cause to the leaf's head.

So a targeted model has the same form as any other. Axes: N rows, I inputs.
"""

import jax
import numpy as np

from nestcodec.codecs.protocol import Params
from nestcodec.nn.decoders import NodeNetwork
from nestcodec.runtime.compiled import is_fixed

GAIN = 0.01  # a unit is about this times its term: so small that the activation is straight, with a slope of a half
_MOST_COLUMNS = 8  # that carry one term
_MOST_ROWS = 2**13  # which are in random order


def idle(first: np.ndarray, layers: Params, leaf: Params, units: np.ndarray) -> None:
    """Zero all weights into and out of these units, in place. Then neither kind ever gets a gradient."""
    first[units] = 0
    for name, weights in layers.items():
        weights[:, units] = 0
        if "weights" in name:
            weights[:, :, units] = 0
    for path, weights in jax.tree.leaves_with_path(leaf):
        if not is_fixed(path) and path[-1].key.startswith("weights"):
            weights[:, units] = 0


def carry(network: NodeNetwork, unit: int, inputs: np.ndarray, term: np.ndarray) -> np.ndarray:
    """Make an idle unit pass on a term [N], as nearly as a few of the inputs give it. Give what it passes."""
    columns, slopes, fitted = regressed(inputs, term)
    network.first[unit, network.slots[columns]] = 2 * GAIN * slopes[:-1]
    network.layers["bias"][0, unit] = 2 * GAIN * slopes[-1]
    return fitted


def regressed(inputs: np.ndarray, term: np.ndarray) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Give a term's `carriers`, their slopes followed by the intercept, and the fitted values."""
    columns = carriers(inputs, term)
    design = np.column_stack([inputs[:, columns], np.ones(len(term))])
    slopes = np.linalg.lstsq(design, term, rcond=1e-6)[0]
    return columns, slopes, design @ slopes


def carriers(inputs: np.ndarray, term: np.ndarray) -> list[int]:
    """Choose columns by forward selection. A cause's own embedding fits its term exactly, which ends the search."""
    left, rest = (part[:_MOST_ROWS] - part[:_MOST_ROWS].mean(axis=0, dtype=float) for part in (inputs, term))
    floor, total, chosen = 1e-6 * np.square(left).sum(axis=0) + 1e-9, rest @ rest, list[int]()
    while len(chosen) < _MOST_COLUMNS:
        gains = np.square(rest @ left) / (np.square(left).sum(axis=0) + floor)
        if not gains.max() > 1e-4 * total:
            break
        chosen.append(int(gains.argmax()))
        unit = left[:, chosen[-1]] / np.linalg.norm(left[:, chosen[-1]])
        left, rest = left - np.outer(unit, unit @ left), rest - unit * (unit @ rest)
    return chosen
