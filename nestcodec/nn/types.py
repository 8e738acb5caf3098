"""The types of arrays, and of trees of them."""

from typing import Any

import jax
import numpy as np

Array = jax.Array | np.ndarray  # JAX on the device, NumPy on the host
Tree = Any
