"""The data of a study, with the tree that a fit would infer from it. Nothing is trained."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import decoded, is_number, refuse_missing_columns, valid_rows
from nestcodec.common.names import Path
from nestcodec.errors import NestcodecError, suggestion
from nestcodec.intervals.order import CausalOrder
from nestcodec.model import Model
from nestcodec.queries.records import records_like
from nestcodec.related.nesting import taken
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.grid import raw
from nestcodec.schemas.infer import declared_in
from nestcodec.schemas.statistics import Declared
from nestcodec.schemas.statistics.people import Key, survey
from nestcodec.schemas.types import as_records
from nestcodec.subjects.panel import Panel
from nestcodec.training.preparation import prepared

_ABOUT_THE_TREE = ("graph", "others", "codec", "codecs", "drop", "subject", "order_by", "public", "rules")


class NeedsResampling(Exception):
    """The doubly robust estimator does not apply. The message completes "resampled, because ..."."""


@dataclass(frozen=True)
class Study:
    """Its units are records, or with a `panel` whole subjects.

    Attributes:
        table: the user's rows, in the columns that are modelled.
        schema: theirs, without any inner fields that were dropped.
        weights: each unit's sampling weight, with a mean of one.
    """

    table: pa.Table
    schema: pa.Schema
    root: Binding
    panel: Panel | None
    declared: Declared
    weights: np.ndarray

    @staticmethod
    def of(table: pa.Table, weights: str | None, seed: int, fitting: dict[str, Any]) -> Study:
        """`fitting` has the keywords of `fit`, which drop the weights. The table has no weight of zero."""
        own = {name: fitting[name] for name in _ABOUT_THE_TREE if name in fitting}
        with prepared(table, seed, **own) as ready:
            study = Study(
                table.select(ready.schema.names), ready.schema, ready.root, ready.panel, ready.declared, np.ones(0)
            )
        each = np.ones(len(table)) if weights is None else sampling_weights(table, weights)
        if study.panel is not None:
            grouping = study.panel.grouping(table)
            of_subject = each[grouping.order[grouping.starts]]
            if len(odd := np.flatnonzero(each != of_subject[grouping.subject])):
                raise NestcodecError(
                    f"The weights {weights!r} change within a subject, at row {odd[0] + 1}. Give each subject one."
                )
            each = of_subject
        return replace(study, weights=each / each.mean())

    @staticmethod
    def like(model: Model, data: Any) -> Study:
        """Take the tree from a fitted model."""
        table, declared = _modelled(data, model.schema), declared_in(model.binding.codec)
        study = Study(table, model.schema, model.binding, model.panel, declared, np.ones(0))
        return replace(study, weights=np.ones(len(study.units)))

    @cached_property
    def units(self) -> pa.Table:
        return self.table if self.panel is None else self.panel.nest(self.table)

    @property
    def _unit_schema(self) -> pa.Schema:
        return self.schema if self.panel is None else self.panel.nested_schema(self.schema)

    @cached_property
    def records(self) -> pa.Array:
        """The units as a plain struct array."""
        return as_records(self.units, self._unit_schema)

    @cached_property
    def order(self) -> CausalOrder:
        return CausalOrder(self.root)

    @cached_property
    def shared_key(self) -> Key | None:
        """The key of people who have several records, where no `subject` has gathered them."""
        key = None if self.panel is not None else survey(self.records, (), self.declared).people
        return key if key is not None and (key.is_person or self.order.is_key(key.path)) else None

    @cached_property
    def clusters(self) -> np.ndarray:
        """Number the units so that those with different numbers are independent."""
        return np.arange(len(self.records)) if self.shared_key is None else self.shared_key.groups

    def plain(self, rows: Any) -> pa.Array:
        """Convert some other rows of the same columns as `records` are converted."""
        table = _modelled(rows, self.schema)
        return as_records(table if self.panel is None else self.panel.nest(table), self._unit_schema)


def _modelled(data: Any, schema: pa.Schema) -> pa.Table:
    table = records_like(data, schema).to_table()
    refuse_missing_columns(schema.names, table.column_names)
    return table.select(schema.names)


def sampling_weights(table: pa.Table, name: Any) -> np.ndarray:
    if not isinstance(name, str):
        raise NestcodecError("`weights` is the name of a column. Add the weights to the table, and name them.")
    if name not in table.column_names:
        raise NestcodecError(f"`weights` names {name!r}, which is no column. {suggestion(name, table.column_names)}")
    column = decoded(table[name])
    if not is_number(column.type):
        raise NestcodecError(f"The weights {name!r} must be numbers, not {column.type}. Convert them.")
    weights = raw(column).astype(float)
    if len(wrong := np.flatnonzero(~(valid_rows(column) & np.isfinite(weights) & (weights >= 0)))):
        raise NestcodecError(
            f"The weights {name!r} hold {column[wrong[0]]} in row {wrong[0] + 1}. Each must be a number from 0 up."
        )
    if len(weights) and not weights.any():
        raise NestcodecError(f"The weights {name!r} are all zero. Name another column.")
    return weights


def without_weightless(table: pa.Table, weights: str | None) -> pa.Table:
    return table if weights is None else taken(table, pa.array(np.flatnonzero(sampling_weights(table, weights))))


def field_at(rows: pa.Array, path: Path) -> pa.Array:
    """Follow names through structs. A null struct gives a null."""
    for name in path:
        rows = pc.struct_field(rows, [rows.type.get_field_index(name)])
    return rows
