"""Progress bars."""

from typing import Any

from tqdm.auto import tqdm


def progress_bar(shown: bool | None, **options: Any) -> tqdm:
    """Give a bar on stderr; if `shown` is None, only on a terminal."""
    return tqdm(disable=None if shown is None else not shown, leave=False, **options)
