"""Compiles for runs of a few seconds, in which compilation would otherwise be most of the time."""

from collections.abc import Callable
from typing import Any

import jax

# On a CPU these halve the compilation time, and the code runs about as fast.
_CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
if jax.__version_info__ < (0, 11):
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False


def jit(function: Callable[..., Any], **options: Any) -> Any:
    return jax.jit(function, compiler_options=_CPU_OPTIONS if jax.default_backend() == "cpu" else None, **options)
