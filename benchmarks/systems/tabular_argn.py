"""MOSTLY AI's TabularARGN at its defaults: one model for the flat fields, and one more for each list of structs."""

from functools import partialmethod
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch._dynamo  # noqa: F401  The first optimiser would import it on the clock.
from mostlyai.engine import TabularARGN, set_random_state

KEY = "record_key"


class Fitted:
    def __init__(self, train: pa.Table, seed: int, list_minutes: float, flat_minutes: float | None = None) -> None:
        self.schema = train.schema
        lists = [field.name for field in train.schema if pa.types.is_list(field.type)]
        parents = _frame(train.drop_columns(lists), np.arange(len(train)))
        self.flat = None
        if len(lists) < train.num_columns:
            limit = {} if flat_minutes is None else {"max_training_time": flat_minutes}
            self.flat = TabularARGN(random_state=seed, verbose=0, **limit).fit(parents.drop(columns=KEY))
        self.lists = {}
        for name in lists:
            column = train[name].combine_chunks()
            items = _frame(pa.Table.from_struct_array(column.flatten()), pc.list_parent_indices(column).to_numpy())
            self.lists[name] = TabularARGN(
                ctx_data=parents,
                ctx_primary_key=KEY,
                tgt_context_key=KEY,
                max_training_time=list_minutes,
                random_state=seed,
                verbose=0,
            ).fit(items)

    def sample(self, n: int, seed: int) -> pa.Table:
        set_random_state(seed)
        parents = self.flat.sample(n, rare_category_replacement_method="SAMPLE") if self.flat else pd.DataFrame()
        parents[KEY] = np.arange(n)
        columns = [
            self._list(field, parents) if field.name in self.lists else _array(parents, field) for field in self.schema
        ]
        return pa.table(columns, schema=self.schema)

    def _list(self, field: pa.Field, parents: pd.DataFrame) -> pa.Array:
        # Its `sample` sorts items by key with an unstable sort, which would scramble each list and be unfair to it.
        with mock.patch.object(pd.DataFrame, "sort_values", partialmethod(pd.DataFrame.sort_values, kind="stable")):
            items = self.lists[field.name].sample(ctx_data=parents, rare_category_replacement_method="SAMPLE")
        keys, fields = items[KEY].to_numpy(dtype=np.int64), list(field.type.value_type)
        order = np.argsort(keys, kind="stable")
        values = pa.StructArray.from_arrays([_array(items, child) for child in fields], fields=fields).take(order)
        return pa.ListArray.from_arrays(np.searchsorted(keys[order], np.arange(len(parents) + 1)), values, field.type)


def _frame(table: pa.Table, keys: np.ndarray) -> pd.DataFrame:
    frame = table.to_pandas(date_as_object=False, types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    return frame.assign(**{KEY: keys})


def _array(frame: pd.DataFrame, field: pa.Field) -> pa.Array:
    return pa.table(frame[[field.name]])[0].combine_chunks().cast(field.type, safe=False)
