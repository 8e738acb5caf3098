"""Compiles for runs of a few seconds, in which compilation would otherwise be most of the time."""

from collections.abc import Callable
from typing import Any

import jax


def jit(function: Callable[..., Any], brief: bool = False, **options: Any) -> Any:
    """As `jax.jit`. A `brief` function runs so little that it is worth slowing it to compile it sooner."""
    # On a CPU this level compiles a quarter faster, and the code runs as fast.
    settings: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if brief and jax.__version_info__ < (0, 11):
        settings["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=settings if jax.default_backend() == "cpu" else None, **options)
