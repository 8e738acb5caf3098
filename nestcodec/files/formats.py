"""File names: which format and compression they stand for, and how to get at the contents."""

import lzma
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from nestcodec.common.read_options import spelled
from nestcodec.errors import NestcodecError
from nestcodec.files.atomic import PathLike

TABLE_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "ipc",
    ".feather": "ipc",
    ".ipc": "ipc",
    ".arrows": "ipc-stream",
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".geojson": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}


def compression_of(path: Path) -> str | None:
    return COMPRESSIONS.get(path.suffix.lower())


def format_suffix(path: Path) -> str:
    return (Path(path.stem) if compression_of(path) else path).suffix.lower()


def format_of(path: Path, formats: dict[str, str] = TABLE_FORMATS) -> str:
    if format_suffix(path) not in formats:
        raise NestcodecError(
            f"The name {path.name!r} shows no known format. Use one of {', '.join(formats)}, "
            f"followed by {', '.join(COMPRESSIONS)} if compressed."
        )
    return formats[format_suffix(path)]


def open_stream(path: Path, mode: str, compression: str | None) -> Any:
    if compression == "xz":  # the one that Arrow lacks
        return lzma.open(path, mode)
    return (pa.input_stream if mode == "rb" else pa.output_stream)(path, compression=compression)


def read_bytes(path: Path) -> bytes:
    with open_stream(path, "rb", compression_of(path)) as stream:
        return stream.read()


def read_text(path: Path, encoding: str = "utf-8", remedy: str = "") -> str:
    try:
        text = read_bytes(path).decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise NestcodecError(f"There is no text encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        remedy = remedy or f"Name its encoding, such as {spelled('encoding', 'cp1252')} or utf-16."
        raise NestcodecError(f"Line {line} is not {encoding} text. {remedy}") from None
    if not text or text.isspace():
        raise NestcodecError("The file is empty.")
    return text


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Yield the path of an input, and put its name to whatever goes wrong in reading it."""
    if not isinstance(path, str | os.PathLike):
        raise NestcodecError(f"Expected the path of a file, not a {type(path).__name__}.")
    source = Path(os.path.expanduser(path))
    if not os.path.exists(source):
        raise NestcodecError(f"Cannot read {path}: there is no such file or folder.")
    try:
        yield source
    except NestcodecError as error:
        raise NestcodecError(f"{path}: {error}") from None
    except RecursionError:
        raise NestcodecError(f"Cannot read {path}: it is nested too deeply.") from None
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise NestcodecError(f"Cannot read {path}: {os.strerror(error.errno)}.") from error
        raise NestcodecError(
            f"Cannot read {path}: {str(error).rstrip('. ')}. Check that it is whole and is what its name says."
        ) from error
