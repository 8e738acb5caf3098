"""Which files of a folder make up its table, and what their key=value folders say of them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs

from nestcodec.common.arrays import all_match
from nestcodec.errors import NestcodecError, warn
from nestcodec.files.columnar import columnar_format
from nestcodec.files.formats import TABLE_FORMATS, format_suffix

# A name, the files by which it is known, and how to read it.
_LAKES = (
    ("a Delta Lake", "_delta_log", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    ("an Iceberg", "metadata/[v0-9]*.metadata.json*", "pyiceberg's table.scan().to_arrow()"),
    ("a Hudi", ".hoodie", "the hudi package or Spark"),
)
_RECORD_SUFFIXES = {*TABLE_FORMATS, ".orc", ".avro"} - {".txt", ".json"}  # those two are often notes
_NOTES = re.compile(r"readme.*|licen[cs]e.*|.*\.(md|crc)|_(common_)?metadata", re.IGNORECASE)
_WHOLE_NUMBER = "0|-?[1-9][0-9]{0,17}"


def table_files(folder: Path) -> list[Path]:
    """List a folder's Parquet or Arrow files in order. Say so if anything else in it might hold records."""
    found = pyarrow.fs.LocalFileSystem().get_file_info(pyarrow.fs.FileSelector(str(folder), recursive=True))
    found.sort(key=lambda info: re.sub(r"\d+", lambda digits: digits[0].zfill(20), info.path))  # part-2, part-10
    folders = [folder, *(Path(info.path) for info in found if not info.is_file and os.path.isdir(info.path))]
    folders = [inner for inner in folders if not _is_hidden(inner, folder)]
    files = [Path(info.path) for info in found if info.is_file and not _NOTES.fullmatch(info.base_name)]
    kinds = {file: columnar_format(file) for file in files}
    parts = [file for file in files if kinds[file] and not _is_hidden(file, folder)]
    _refuse_lakes([*folders, *(part.resolve().parent for part in parts if part.is_symlink())])
    _refuse_bad_links(folder, folders, parts)
    if len({kinds[part] == "parquet" for part in parts}) != 1:
        raise NestcodecError("A folder must hold either Parquet files or Arrow IPC files. Name one file instead.")
    others = [file for file in files if not kinds[file] and not _is_hidden(file, folder)]
    for file in others:
        if format_suffix(file) in _RECORD_SUFFIXES:
            raise NestcodecError(
                f"{file} is damaged, empty, or not in the format of {parts[0].name}. Repair, convert or remove it."
            )
    _report(others, "they are neither Parquet nor Arrow files")
    hidden = [file for file in files if kinds[file] and _is_hidden(file, folder)]
    _report(hidden, "a name that starts with _ or . marks unfinished or private files")
    return parts


def _is_hidden(path: Path, folder: Path) -> bool:
    return any(name.startswith((".", "_")) and "=" not in name for name in path.relative_to(folder).parts)


def _report(files: list[Path], cause: str) -> None:
    if files:
        warn(f"Left out {files[0]}{f' and {len(files) - 1:,} more' * (len(files) > 1)}: {cause}.")


def _refuse_lakes(folders: Iterable[Path]) -> None:
    """These formats keep deleted and replaced rows in their files, and only their logs tell which."""
    for folder in sorted({above for inner in map(Path.resolve, folders) for above in (inner, *inner.parents)}):
        for name, marker, reader in _LAKES:
            if any(folder.glob(marker)):
                raise NestcodecError(
                    f"{folder} is {name} table, whose files also hold deleted and replaced rows. Read it with its own "
                    f"library ({reader}) and pass the table or dataset, or save that as a Parquet file."
                )


def _refuse_bad_links(top: Path, folders: list[Path], files: list[Path]) -> None:
    seen: dict[Path, Path] = {}
    for file in files:
        if (first := seen.setdefault(file.resolve(), file)) != file:
            raise NestcodecError(f"{first} and {file} are one file, whose rows would count twice. Remove the link.")
    for entry in (entry for folder in folders for entry in folder.iterdir()):
        if not entry.exists() and not _is_hidden(entry, top):  # Arrow's listing passes over these
            raise NestcodecError(f"{entry} is a link to nothing. Repair or remove it.")


def partition_values(files: list[Path], folder: Path) -> dict[str, pa.Array]:
    """Give each key's value for each file. Arrow's own choice of types would drop leading zeros."""
    paths = [file.relative_to(folder).as_posix() for file in files]
    options = ds.FileSystemFactoryOptions(partitioning=ds.HivePartitioning.discover(), selector_ignore_prefixes=[])
    factory = ds.FileSystemDatasetFactory(pyarrow.fs.LocalFileSystem(), paths, ds.IpcFileFormat(), options)
    names = factory.inspect(fragments=0).names
    as_text = ds.HivePartitioning(pa.schema((name, pa.string()) for name in names))
    texts = [ds.get_partition_keys(as_text.parse(path)) for path in paths]
    columns = {name: pa.array([found.get(name) for found in texts], pa.string()) for name in names}
    return {
        name: values.cast(pa.int64()) if all_match(values, _WHOLE_NUMBER) else values
        for name, values in columns.items()
    }
