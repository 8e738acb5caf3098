"""What nestcodec raises and warns."""

import difflib
import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path


class NestcodecError(ValueError):
    """A mistake in the input. The message names the field or line, the cause and the remedy."""


class NestcodecWarning(UserWarning):
    """The result stands, but there is a reason to doubt it."""


def warn(message: str) -> None:
    """Warn at the line of the user's program that called into the package."""
    package, level, frame = str(Path(__file__).parent), 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, NestcodecWarning, stacklevel=level)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Give a sentence that offers the known name nearest to a mistaken one, or else lists a few."""
    by_folded = {option.casefold(): option for option in known}
    for match in difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[match]!r}?"
    options = list(by_folded.values())
    return f"Choose from {', '.join(map(repr, options[:12]))}{', ...' if len(options) > 12 else ''}."
