"""A condition on a column that changes within a subject. It keeps the rows that meet it, as in a flat table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.names import dotted, field_error
from nestcodec.errors import NestcodecError
from nestcodec.queries.instructions import meets, read_given
from nestcodec.related.nesting import taken
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.paths import names
from nestcodec.schemas.types import as_records, record_type


@dataclass(frozen=True)
class RowFilter:
    instructions: Sequence[Instruction]

    @staticmethod
    def of(given: Mapping[Any, Any], do: Any, schema: pa.Schema) -> RowFilter:
        instructions = read_given(given, record_type(schema), 0, ())
        for path, instruction in zip(given, instructions, strict=True):
            if isinstance(do, Mapping) and path in do:
                raise NestcodecError(f"Field {path!r}: it is in both `do` and `given`. Keep one.")
            if len(names(instruction.steps)) < len(instruction.steps) or pa.types.is_nested(instruction.options.type):
                raise field_error(
                    names(instruction.steps), "a condition on a list or struct needs a row, as in 'rows[0].x'."
                )
        return RowFilter(instructions)

    def __call__(self, rows: pa.Table) -> pa.Table:
        for instruction in self.instructions:
            path = names(instruction.steps)
            values = pc.struct_field(as_records(rows, pa.schema([rows.field(path[0])])), list(path))
            rows = taken(rows, pa.array(np.flatnonzero(meets(values, instruction).fill_null(False))))
        return rows

    def refusal(self) -> NestcodecError:
        if not self.instructions:
            return NestcodecError("Subjects have no rows under this intervention. Use one nearer the data.")
        fields = [dotted(names(instruction.steps)) for instruction in self.instructions]
        return NestcodecError(
            f"Too few rows meet the condition on {', '.join(map(repr, fields))}. Widen it with a Range or a set, or "
            f"condition one row of each subject, as in 'rows[0].{fields[0]}'."
        )
