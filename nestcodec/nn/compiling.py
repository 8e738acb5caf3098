"""Compiles for runs of a few seconds, in which compilation would otherwise be most of the time."""

from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from typing import Any

import jax


def in_32_bits[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with JAX's 64-bit types off, as codecs expect, in this thread alone."""

    @wraps(function)
    def narrowed(*arguments: P.args, **keywords: P.kwargs) -> R:
        with jax.enable_x64(False):
            return function(*arguments, **keywords)

    return narrowed


put = in_32_bits(jax.device_put)


class Effort(IntEnum):
    """How hard the compiler tries on a CPU. Less pays for code that runs little."""

    NONE = 0  # halves the compilation, and the code takes two or three times as long
    SOME = 1
    FULL = 2


def jit(function: Callable[..., Any], effort: Effort = Effort.FULL, **options: Any) -> Any:
    """As `jax.jit`, in 32 bits."""
    # Level 1 compiles a quarter faster than the default, and the code runs as fast.
    settings = {"xla_backend_optimization_level": min(int(effort), 1)}
    compiled = jax.jit(function, compiler_options=settings if jax.default_backend() == "cpu" else None, **options)
    return in_32_bits(compiled)
