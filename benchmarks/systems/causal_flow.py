"""A causal normalising flow (Javaloy, Sánchez-Martín and Valera, NeurIPS 2023), from the causalflows package.

A flow needs a density, so discrete fields are dequantised as its authors advise, and rounded down on the way out.
"""

import copy
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch._dynamo  # The first optimiser would import it on the clock.
from causalflows.flows import CausalNSF

BATCH, PATIENCE, MOST_EPOCHS = 256, 15, 1000
CHUNK = 16_384  # Records drawn at once: much faster than a million together.


class Field:
    """Maps a column to a standardised continuous variable and back."""

    def __init__(self, column: pa.ChunkedArray, generator: np.random.Generator) -> None:
        values = column.to_numpy()
        self.discrete = values.dtype.kind != "f"
        self.labels = None if values.dtype.kind in "fi" else np.unique(values)
        numbers = self._numbers(values)
        self.low, self.high, self.width = numbers.min(), numbers.max(), numbers.std()
        # A point mass at the lower end, such as a cost of zero, is spread below it and clipped back.
        self.censored = not self.discrete and np.mean(numbers == self.low) > 0.01
        spread = self._spread(values, generator.random(len(values)))
        self.mean, self.deviation = spread.mean(), spread.std()

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        return values.astype(float) if self.labels is None else np.searchsorted(self.labels, values).astype(float)

    def _spread(self, values: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        numbers = self._numbers(values)
        if self.censored:
            return np.where(numbers == self.low, numbers - self.width * uniform, numbers)
        return numbers + self.discrete * uniform

    def encode(self, values: np.ndarray, uniform: np.ndarray) -> torch.Tensor:
        return torch.tensor((self._spread(values, uniform) - self.mean) / self.deviation, dtype=torch.float32)

    def decode(self, standardised: torch.Tensor) -> np.ndarray:
        numbers = standardised.double().numpy() * self.deviation + self.mean
        if not self.discrete:
            return np.maximum(numbers, self.low) if self.censored else numbers
        whole = np.clip(np.floor(numbers), self.low, self.high).astype(np.int64)
        return whole if self.labels is None else self.labels[whole]


class Fitted:
    def __init__(self, train: pa.Table, seed: int, graph: list[list[str]], validation: pa.Table) -> None:
        self._seed(seed)
        self.schema, names = train.schema, train.column_names
        self.fields = [Field(column, self.generator) for column in train.columns]
        adjacency = torch.eye(len(names), dtype=torch.bool)
        for cause, effect in graph:
            adjacency[names.index(effect), names.index(cause)] = True
        self.flow = CausalNSF(len(names), adjacency=adjacency, hidden_features=(64, 64))
        self._train(train, self._encode(validation)[0])

    def _train(self, train: pa.Table, validation: torch.Tensor) -> None:
        optimiser = torch.optim.Adam(self.flow.parameters(), lr=1e-3)
        best_loss, best_epoch, best_state = np.inf, 0, None
        for epoch in range(MOST_EPOCHS):
            for batch in self._encode(train)[0][torch.randperm(len(train))].split(BATCH):
                optimiser.zero_grad()
                (-self.flow().log_prob(batch).mean()).backward()
                optimiser.step()
            with torch.no_grad():
                loss = -self.flow().log_prob(validation).mean().item()
            if loss < best_loss:
                best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(self.flow.state_dict())
            if epoch - best_epoch >= PATIENCE:
                break
        self.flow.load_state_dict(best_state)

    @torch.no_grad()
    def sample(self, n: int, seed: int, do: dict[str, Any] | None = None) -> pa.Table:
        self._seed(seed)
        x = torch.empty(n, len(self.fields))
        for chunk in x.split(CHUNK):
            if do:
                uniform = self.generator.random((len(self.fields), len(chunk)))
                chunk.copy_(self.flow().sample_interventional(*self._intervention(do, uniform), (len(chunk),)))
            else:
                chunk.copy_(self.flow().sample((len(chunk),)))
        return self._decode(x)

    @torch.no_grad()
    def counterfactual(self, records: pa.Table, do: dict[str, Any], seed: int) -> pa.Table:
        self._seed(seed)
        # A record keeps its place within a discrete value's cell, so setting a field to its own value changes nothing.
        factual, uniform = self._encode(records)
        return self._decode(self.flow().compute_counterfactual(factual, *self._intervention(do, uniform)))

    def _seed(self, seed: int) -> None:
        torch.manual_seed(seed)
        self.generator = np.random.default_rng(seed)

    def _intervention(self, do: dict[str, Any], uniform: np.ndarray) -> tuple[int, torch.Tensor]:
        [(name, value)] = do.items()
        index = self.schema.names.index(name)
        return index, self.fields[index].encode(np.array([value]), uniform[index])

    def _encode(self, table: pa.Table) -> tuple[torch.Tensor, np.ndarray]:
        uniform = self.generator.random((len(self.fields), len(table)))
        columns = [field.encode(table[i].to_numpy(), uniform[i]) for i, field in enumerate(self.fields)]
        return torch.stack(columns, dim=1), uniform

    def _decode(self, x: torch.Tensor) -> pa.Table:
        return pa.table([field.decode(x[:, i]) for i, field in enumerate(self.fields)], schema=self.schema)
