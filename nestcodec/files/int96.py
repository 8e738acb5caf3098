"""Parquet's INT96 timestamps, which Spark, Hive and Impala write.

They hold nanoseconds in any year. Arrow's hold either nanoseconds from 1677 to 2262, or microseconds in any year, and
its reader wraps round in silence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs

from nestcodec.common.arrays import SECONDS_A_DAY, TICKS_A_SECOND
from nestcodec.errors import NestcodecError, warn
from nestcodec.files.variants import leaves

_FIRST_NEGATIVE_DAY = 2**31 - 2_440_588  # in days after 1970, when Julian days are taken as unsigned


@dataclass(frozen=True)
class ParquetSource:
    source: Path | pa.Buffer

    def fragment(self, unit: str = "ns") -> ds.ParquetFileFragment:
        file = str(self.source) if isinstance(self.source, Path) else self.source
        return ds.ParquetFileFormat(coerce_int96_timestamp_unit=unit).make_fragment(file, pyarrow.fs.LocalFileSystem())

    def int96_columns(self) -> list[str]:
        fine = self.fragment()
        if not any(column.physical_type == "INT96" for column in fine.metadata.schema):
            return []
        pairs = zip(fine.physical_schema, self.fragment("us").physical_schema, strict=True)
        return [field.name for field, other in pairs if field != other]

    def ticks(self, name: str, unit: str) -> Iterator[np.ndarray]:
        """Give the INT96 timestamps at any depth of a column, a row group at a time."""
        other = self.fragment("s").physical_schema.field(name).type
        fixed = {place for place, leaf in leaves(pa.nulls(0, other), ()) if getattr(leaf.type, "unit", "") != "s"}
        for group in self.fragment(unit).split_by_row_group():
            chunks = group.to_table(columns={name: ds.field(name)})[name].chunks
            times = [leaf.drop_null() for chunk in chunks for place, leaf in leaves(chunk, ()) if place not in fixed]
            yield pa.chunked_array([leaf.cast(pa.int64()) for leaf in times], pa.int64()).to_numpy()

    def overflows(self, name: str, unit: str) -> bool:
        last = (2**63 - 1) // TICKS_A_SECOND[unit]
        return any((np.abs(seconds) >= last).any() for seconds in self.ticks(name, "s"))

    def has_nanoseconds(self, name: str) -> bool:
        readings = zip(*(self.ticks(name, unit) for unit in ("ns", "us", "s")), strict=True)
        return any(((ns != us * 1000) & ~_is_negative(seconds)).any() for ns, us, seconds in readings)

    def read(self, distant: set[str]) -> tuple[pa.Schema, ds.Fragment | pa.Table]:
        """Give the schema and the records, with the `distant` columns in microseconds."""
        fine, coarse = self.fragment(), self.fragment("us")
        if not distant:
            return fine.physical_schema, fine
        pairs = zip(fine.physical_schema, coarse.physical_schema, strict=True)
        schema = pa.schema([us if us.name in distant else ns for ns, us in pairs], fine.physical_schema.metadata)
        exact = [name for name in self.int96_columns() if name not in distant and self.has_nanoseconds(name)]
        wrapped = [name for name in self.int96_columns() if name in distant and self.overflows(name, "us")]
        if not (exact or wrapped):
            return schema, coarse
        table = coarse.to_table()  # a scan takes one unit for all columns, so this file is loaded
        for name in exact + wrapped:
            values = self._signed(name) if name in wrapped else fine.to_table(columns={name: ds.field(name)})[name]
            table = table.set_column(schema.names.index(name), name, values)
        return schema, table

    def _signed(self, name: str) -> pa.Array:
        """Undo Arrow's reading of days and nanoseconds as unsigned. Spark's last years overflow into negative ones."""
        columns = [self.fragment(unit).to_table(columns={name: ds.field(name)})[name] for unit in ("ns", "us", "s")]
        if pa.types.is_timestamp(columns[0].type):
            ns, us, seconds = (column.cast(pa.int64()).fill_null(0).to_numpy() for column in columns)
            negative = _is_negative(seconds)
            if (negative | (np.abs(seconds) <= (2**63 - 1) // 10**6)).all():
                days = np.uint64(2**32 * SECONDS_A_DAY * 10**6 % 2**64).astype(np.int64)
                excess = days + np.where(ns == us * 1000, 0, 2**64 // 1000)
                return pa.array(us - negative * excess, pa.timestamp("us"), mask=columns[0].is_null().to_numpy())
        raise NestcodecError(f"Column {name!r} has a time that is too distant for Arrow. Set it to null at its source.")


def _is_negative(seconds: np.ndarray) -> np.ndarray:
    return seconds >= _FIRST_NEGATIVE_DAY * SECONDS_A_DAY


def distant_columns(files: Sequence[ParquetSource]) -> set[str]:
    """Name the INT96 columns that need microseconds, because some file has a time beyond the reach of nanoseconds."""
    columns = [(file, name) for file in files for name in file.int96_columns()]
    distant = {name for file, name in columns if file.overflows(name, "ns")}
    for name in sorted({name for file, name in columns if name in distant and file.has_nanoseconds(name)}):
        warn(
            f"Column {name!r} has both nanoseconds and years outside 1677 to 2262, and no Arrow type holds both. "
            "Its times are cut to whole microseconds."
        )
    return distant
