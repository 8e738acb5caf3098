"""DoWhy's graphical causal model, with automatically assigned mechanisms.

It sees strings and booleans as categories and whole numbers as discrete, so the types need no preparation.
"""

from collections.abc import Callable
from typing import Any

import networkx as nx
import pandas as pd
import pyarrow as pa
from dowhy import gcm
from dowhy.gcm.util.general import set_random_seed

gcm.config.disable_progress_bars()


class Fitted:
    def __init__(self, train: pa.Table, seed: int, graph: list[list[str]], validation: pa.Table) -> None:
        # It chooses mechanisms by cross-validation, and has no use for validation records.
        set_random_seed(seed)
        self.schema, frame = train.schema, _frame(train)
        self.model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(map(tuple, graph)))
        gcm.auto.assign_causal_mechanisms(self.model, frame)
        gcm.fit(self.model, frame)

    def sample(self, n: int, seed: int, do: dict[str, Any] | None = None) -> pa.Table:
        set_random_seed(seed)
        if not do:
            return self._table(gcm.draw_samples(self.model, n))
        return self._table(gcm.interventional_samples(self.model, _constants(do), num_samples_to_draw=n))

    def counterfactual(self, records: pa.Table, do: dict[str, Any], seed: int) -> pa.Table:
        for node in self.model.graph:
            if isinstance(self.model.causal_mechanism(node), gcm.ClassifierFCM):
                raise NotImplementedError(f"it cannot invert the categorical node `{node}`")
        return self._table(gcm.counterfactual_samples(self.model, _constants(do), observed_data=_frame(records)))

    def _table(self, frame: pd.DataFrame) -> pa.Table:
        return pa.Table.from_pandas(frame[self.schema.names], preserve_index=False).cast(self.schema)


def _frame(table: pa.Table) -> pd.DataFrame:
    """Give booleans as text, which is how DoWhy's classifiers return them."""
    fields = [field.with_type(pa.string()) if field.type == pa.bool_() else field for field in table.schema]
    return table.cast(pa.schema(fields)).to_pandas()


def _constants(do: dict[str, Any]) -> dict[str, Callable[[Any], Any]]:
    def constant(value: Any) -> Callable[[Any], Any]:
        return lambda _: value

    return {name: constant(str(value).lower() if isinstance(value, bool) else value) for name, value in do.items()}
