"""A model's queries on flat rows: each nests what it is given, asks the model of subjects, and flattens the answer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, cast

import numpy as np
import pyarrow as pa

from nestcodec.common.arguments import fresh_seed, shard_of
from nestcodec.common.arrays import list_parts, refuse_missing_columns, valid_rows
from nestcodec.common.names import ROWS, dotted
from nestcodec.errors import NestcodecError
from nestcodec.files import as_table
from nestcodec.queries.answers import Answers
from nestcodec.queries.effects import Question
from nestcodec.queries.passing import merged_schema
from nestcodec.queries.records import records_like
from nestcodec.queries.values import PerRecord, Shift
from nestcodec.related.nesting import taken
from nestcodec.schemas.bindings.rendering import Rendering
from nestcodec.schemas.paths import Span, Target, find
from nestcodec.schemas.types import as_records, record_type, restore
from nestcodec.subjects.filtering import RowFilter
from nestcodec.subjects.panel import Panel, SubjectIndex, comparable, flat_schema, flatten

_NUMBER = "(row number)"  # a column that passes through a query, and says which row each result came from
_NOISE_NUMBERS = 2**40  # that the shards of a sample share out
_MOST_TRIES = 2000  # rows drawn for each that must meet a condition, as for other conditions


@dataclass(frozen=True, eq=False)
class PanelAnswers:
    schema: pa.Schema
    panel: Panel
    nested: Answers
    subjects: int  # in training

    def _find(self, path: Any, role: str) -> Target:
        return find(path, record_type(self.nested.core.schema), role)

    def _flat(self, readers: Iterator[pa.RecordBatchReader]) -> Iterator[pa.Table]:
        for reader in readers:
            schema = flat_schema(reader.schema, self.schema.names, self.schema.metadata)
            yield schema.empty_table()
            yield from (flatten(pa.table(batch), schema) for batch in reader)

    def _conditions(self, do: Any, given: Any) -> tuple[Any, RowFilter]:
        """Split `given` into what the model is conditioned on, and what each row must meet."""
        if not isinstance(given, Mapping):
            return given, RowFilter([])
        on_rows = {path: value for path, value in given.items() if self._find(path, "`given`").steps[1:2] == (Span(),)}
        return {path: given[path] for path in given if path not in on_rows}, RowFilter.of(on_rows, do, self.schema)

    def sample_subjects(
        self, count: int, do: Any, given: Any, seed: int | None, shard: tuple[int, int]
    ) -> pa.RecordBatchReader:
        given, keep = self._conditions(do, given)
        return _reader(map(keep, self._flat(iter([self.nested.sample(count, do, given, seed, shard)]))))

    def sample(self, n: int, do: Any, given: Any, seed: int | None, shard: tuple[int, int]) -> pa.RecordBatchReader:
        """Draw subjects until there are `n` rows. The last may be cut short."""
        values = [value for entries in (do, given) if isinstance(entries, Mapping) for value in entries.values()]
        if not isinstance(given, Mapping | None) or any(_per_record(value) for value in values):
            raise NestcodecError(
                "A table or PerRecord has a value for each subject here, so ask for subjects= (--subjects), not for n."
            )
        (index, shards), (given, keep) = shard_of(shard, seed), self._conditions(do, given)
        wanted, rendering = n * (index + 1) // shards - n * index // shards, Rendering(fresh_seed(seed), index, shards)
        kept = seen = 0

        def rounds() -> Iterator[pa.RecordBatchReader]:
            first, drawn, rows_each = index * (_NOISE_NUMBERS // shards), 0, self.panel.rows / self.subjects
            while True:
                count = math.ceil(1.05 * (wanted - kept) / rows_each)
                yield self.nested.draw(range(first + drawn, first + drawn + count), 0, do, given, rendering)
                if kept >= wanted:
                    return
                if max(seen, drawn := drawn + count) > 1e6 + _MOST_TRIES * kept:
                    raise keep.refusal()
                rows_each = max(kept, 0.1) / drawn

        def tables() -> Iterator[pa.Table]:
            nonlocal kept, seen
            for table in self._flat(rounds()):
                seen += len(table)
                yield (table := keep(table).slice(0, wanted - kept))
                kept += len(table)
                if keep.instructions and kept < wanted and seen > 1e6 + _MOST_TRIES * kept:
                    raise keep.refusal()

        return _reader(tables())

    def _records(self, records: Any) -> tuple[pa.Table, SubjectIndex]:
        table = records_like(records, self.schema).to_table()
        refuse_missing_columns(self.schema.names, table.column_names)
        return table, self.panel.grouping(table)

    def _by_subject(self, do: Any, grouping: SubjectIndex) -> Any:
        """Turn each `PerRecord`, which has a value for each row, into one for each position in a subject's rows."""
        if not isinstance(do, Mapping):
            return do
        found = {path: value for path, value in do.items() if not _per_record(value)}
        for path, value in ((path, value) for path, value in do.items() if _per_record(value)):
            target, values = self._find(path, "`do`"), (value.delta if isinstance(value, Shift) else value).values
            column = as_table({dotted(target.path): values})
            if len(column) != len(grouping.subject):
                raise target.error(
                    f"PerRecord has {len(column):,} values for {len(grouping.subject):,} rows. Give one each."
                )
            places = {path: grouping.lengths - 1}  # new rows get the value of the last
            if len(odd := grouping.odd_rows(column[0])):
                if target.steps[0] != ROWS or len(target.steps) == 1:
                    raise target.error(f"it is constant within a subject, but PerRecord changes at row {odd[0] + 1}.")
                inner = ".".join(f"`{name}`" for name in target.path[1:])
                own = self._own_positions(target, do, grouping.lengths.max())
                places |= {f"{ROWS}[{k}].{inner}": np.minimum(k, grouping.lengths - 1) for k in own}
            for spelled, place in places.items():
                each = PerRecord(taken(column, pa.array(grouping.order[grouping.starts + place]))[0])
                found[spelled] = Shift(each) if isinstance(value, Shift) else each
        return found

    def _own_positions(self, target: Target, do: Mapping[Any, Any], longest: int) -> list[int]:
        """Give the rows of a subject that an entry of `do` sets, and that no narrower entry does."""
        entries = (self._find(path, "`do`") for path in do)
        span, *spans = (cast(Span, one.steps[1]) for one in (target, *entries) if one.path == target.path)
        narrower = [other for other in spans if other != span and span.covers(other)]
        return [k for k in range(longest) if span.holds(k) and not any(other.holds(k) for other in narrower)]

    def _numbered(self, table: pa.Table, grouping: SubjectIndex) -> pa.Table:
        return self.panel.nest(table.append_column(_NUMBER, pa.array(np.arange(len(table)))), grouping)

    def counterfactual(self, records: Any, do: Any, seed: int, draws: int) -> pa.RecordBatchReader:
        table, grouping = self._records(records)
        changed = self.nested.counterfactual(
            self._numbered(table, grouping), self._by_subject(do, grouping), seed, draws
        )
        return self._rows(changed.read_all(), table, grouping, draws, ())

    def impute(self, records: Any, fields: Sequence[Any], seed: int) -> pa.RecordBatchReader:
        table, grouping = self._records(records)
        changed = self.nested.impute(self._numbered(table, grouping), fields, seed)
        return self._rows(changed.read_all(), table, grouping, 1, [self._find(f, "`fields`").path[0] for f in fields])

    def _rows(
        self, changed: pa.Table, table: pa.Table, grouping: SubjectIndex, draws: int, filled: Sequence[str]
    ) -> pa.RecordBatchReader:
        """Flatten changed records. With one draw, rows return to their places, and new ones follow their subject's."""
        metadata = merged_schema(self.schema, table.schema).metadata
        rows = flatten(changed, flat_schema(changed.schema, [*table.column_names, _NUMBER], metadata))
        origin, rows = rows[_NUMBER].fill_null(-1).to_numpy(), rows.drop_columns(_NUMBER)
        for name in self.panel.constants:
            rows = self._with_odd_values(rows, table, grouping, name, origin, name in filled)
        if draws == 1:
            lengths = list_parts(changed[ROWS].combine_chunks())[0]
            last = np.repeat(grouping.order[grouping.starts + grouping.lengths - 1], lengths)
            rows = taken(rows, pa.array(np.argsort(np.where(origin < 0, last, origin), kind="stable")))
        return rows.to_reader()

    def _with_odd_values(
        self, rows: pa.Table, table: pa.Table, grouping: SubjectIndex, name: str, origin: np.ndarray, filled: bool
    ) -> pa.Table:
        """Give back its own value to a row that differed from its subject's constant, unless that has changed."""
        if not len(odd := grouping.odd_rows(table[name])):
            return rows
        field = rows.field(name)
        own = as_records(table, pa.schema([field])).field(0)
        both = pa.chunked_array([*rows[name].chunks, restore(own, field.type, {})])
        numbers, usual = comparable(both), len(rows) + grouping.representatives(table[name])[grouping.subject]
        odd = odd[valid_rows(own)[odd]] if filled else odd
        is_back = np.isin(origin, odd) & (numbers[: len(rows)] == numbers[usual[origin]])
        column = taken(pa.table([both], [name]), pa.array(np.where(is_back, len(rows) + origin, np.arange(len(rows)))))
        return rows.set_column(rows.schema.get_field_index(name), field, column[0])

    def as_subjects(self, question: Question, records: Any, partial: bool = False) -> tuple[Question, Any]:
        """Nest the rows that an effect is about. `partial` ones may lack columns, even all those that change."""
        if records is None:
            return question, None
        panel = self.panel
        if not partial:
            table, grouping = self._records(records)
        elif any(map(self._changes, (table := records_like(records, self.schema, True).to_table()).column_names)):
            grouping = panel.grouping(table)
        else:
            if panel.subject not in table.column_names:  # each row is a subject
                table = table.append_column(panel.subject, pa.nulls(len(table), self.schema.field(panel.subject).type))
            grouping = replace(panel, order_by=()).grouping(table)
            table = table.append_column(_NUMBER, pa.array(np.arange(len(table))))
        do, versus = (self._by_subject(arm, grouping) for arm in (question.do, question.versus))
        nested = panel.nest(table, grouping)
        nested = nested if any(map(self._changes, table.column_names)) else nested.drop_columns(ROWS)
        return question._replace(do=do, versus=versus), nested

    def _changes(self, name: str) -> bool:
        return name in self.schema.names and not self.panel.is_lifted(name)

    def log_prob(self, records: Any, by_field: bool) -> pa.RecordBatchReader:
        """Score each subject, whose key is the first column."""
        nested, key = self.panel.nest(*self._records(records)), self.panel.subject
        scores = self.nested.log_prob(nested, by_field).read_all()
        scores = scores.drop_columns(dotted([key])) if by_field else scores
        return scores.add_column(0, nested.field(key), nested[key]).to_reader()


def _per_record(value: Any) -> bool:
    return isinstance(value.delta if isinstance(value, Shift) else value, PerRecord)


def _reader(tables: Iterator[pa.Table]) -> pa.RecordBatchReader:
    first = next(tables)
    batches = (batch for table in chain([first], tables) for batch in table.to_batches() if batch.num_rows)
    return pa.RecordBatchReader.from_batches(first.schema, batches)
