"""The types of arrays, and of trees of them."""

from typing import Any

Array = Any  # NumPy on the host, JAX on the device
Tree = Any
