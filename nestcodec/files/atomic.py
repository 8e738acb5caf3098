"""Output files that appear whole or not at all, and never in place of an input."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nestcodec.errors import NestcodecError

PathLike = str | os.PathLike[str]


def check_destination(path: PathLike) -> Path:
    """Give the file that writing to `path` would replace (a link's target), or say why there can be none."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if os.path.exists(target) and not os.path.isfile(target):
        kind = "a folder" if os.path.isdir(target) else "not a regular file"
        raise NestcodecError(f"Cannot write {path}: it is {kind}. Give the name of a file.")
    if not os.path.isdir(target.parent):
        raise NestcodecError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
        raise NestcodecError(f"Cannot write {path}: permission denied. Choose another place.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file beside `path`, which takes its place only if the block ends without an error.

    A replaced file keeps its permissions; a new one gets those of any new file.
    """
    target = check_destination(path)
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():  # before any data is written, so that a private file is never readable by others
            shutil.copymode(target, temporary)
        mode = temporary.stat().st_mode
        yield temporary
        temporary.chmod(mode)  # some writers put a private file of their own in its place
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        os.replace(temporary, target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise NestcodecError(f"Cannot write {path}: {cause}. Any earlier file of that name is untouched.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def refuse_overwriting_inputs(output: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that is one of the inputs under any name, or that lies inside an input folder."""
    target = Path(os.path.realpath(os.path.expanduser(output)))
    places = [place for place in (target, *target.parents) if os.path.exists(place)]
    for source in (os.path.expanduser(source) for source in inputs if source is not None):
        for place in places:
            if os.path.exists(source) and place.samefile(source):
                relation = "is also the input" if place == target else "lies inside the input folder"
                raise NestcodecError(f"The output {output} {relation} {source}. Choose another place for the output.")
