"""How a field is named, in code and in messages."""

import re
from collections.abc import Iterable

from nestcodec.errors import NestcodecError

Path = tuple[str, ...]
ROWS = "(rows)"  # the list that holds a subject's rows. Paths pass through it unsaid, and call the list itself `rows`


def dotted(path: Iterable[str]) -> str:
    """Spell a path as users write it. A name that holds a dot or a bracket goes in backticks."""
    names = list(path)
    if names[:1] == [ROWS]:
        names = names[1:] or ["rows"]
    return ".".join(f"`{name}`" if set(name) & set(".[") or not name else name for name in names)


def alphabetical(name: str) -> tuple[str, str]:
    """Give a key that sorts names, with x2 before x10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name


def is_inside(part: Path, whole: Path) -> bool:
    return part[: len(whole)] == whole


def field_error(path: Path, message: str) -> NestcodecError:
    return NestcodecError(f"Field {dotted(path)!r}: {message}")


def too_long(path: Path, length: int, cap: int) -> NestcodecError:
    return NestcodecError(
        f"Field {dotted(path)!r} has a value of length {length:,}, and the limit is {cap:,}. Split that record, or "
        f"leave the field out with drop=[{dotted(path)!r}] (--drop on the command line)."
    )
