"""What each mechanism reads and predicts in the training records. Axes: N rows, D lists around the field."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs.context import Context
from nestcodec.codecs.protocol import Params
from nestcodec.codecs.values import Code, Nullable, Number
from nestcodec.codecs_causal.struct import CausalStructCodec
from nestcodec.common.names import Path
from nestcodec.nn.types import Tree
from nestcodec.queries.scoring import conditionals
from nestcodec.queries.sizing import Sizing
from nestcodec.runtime.compiled import CompiledCodec
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.conditional import Observed
from nestcodec.schemas.bindings.struct import CausalStructBinding
from nestcodec.training.targeting.mechanisms import Anything, inner_structs, placed_leaves

_MOST_FLOATS = 2**26
_LEAST_WIDTH = 256  # that a row counts as, since each also takes time


class Rows(NamedTuple):
    """Every value of one causal struct.

    Attributes:
        places: [N, 1 + D], each row's record, and its position in each list.
        inputs: [N, any], what the first layers read.
        contexts: of each placed leaf, without the vector.
        values: of each field, without lists and texts.
    """

    places: np.ndarray
    inputs: np.ndarray
    contexts: Mapping[str, Context]
    values: Mapping[str, Tree]


class _Tap(CausalStructCodec):
    """Predicts only the causal structs inside, and gives what its own leaves would be predicted from."""

    def predict(self, params: Params, context: Context, h: Any) -> tuple[Tree, ...]:
        inner, names = set(inner_structs(self)), placed_leaves(self)
        groups = zip(self.execution.groups, super().predict(params, context, h), strict=True)
        kept = (d if inner.intersection(group.names) else None for group, d in groups)
        return *kept, self.inputs(params, context, h, names) if names else None


class _TapBinding(CausalStructBinding):
    def conditionals(self, observed: Observed) -> Iterator[Any]:
        codec, params, (*groups, own) = observed.part
        if own is not None:
            inputs, contexts = own
            yield self.path, Rows(observed.index, inputs, contexts, _scalars(observed.value))
        parts = codec.parts(params, tuple(Anything() if d is None else d for d in groups))
        for name in inner_structs(codec):
            yield from self.parts[name].conditionals(Observed(parts[name], observed.value[name], observed.index))


def _scalars(x: Tree) -> Tree:
    if isinstance(x, Nullable):
        return x._replace(value=_scalars(x.value))
    if isinstance(x, Mapping):
        return {name: _scalars(part) for name, part in x.items()}
    return x if isinstance(x, Number | Code) else None


@lru_cache(maxsize=8)  # so that refits share its compiled code
def _tapped(binding: Binding) -> Binding:
    for name in inner_structs(binding.codec):
        binding = binding.with_part(name, _tapped(binding.parts[name]))
    if not isinstance(codec := binding.codec, CausalStructCodec):
        return binding
    tap = _Tap(**{setting.name: getattr(codec, setting.name) for setting in dataclasses.fields(codec)})
    return _TapBinding(binding.path, binding.type, tap, parts=binding.parts)


def struct_rows(root: Binding, params: Params, records: pa.Array) -> dict[Path, Rows]:
    """Read the records, which are in random order, until there are as many rows as memory and time allow."""
    tapped, cost = _tapped(root), 0
    found: dict[Path, list[Rows]] = defaultdict(list)
    compiled = CompiledCodec(tapped.codec, params)
    for tap in conditionals(tapped, compiled, Sizing.of(root.codec).scoring, records, 0):
        if isinstance(tap, tuple):
            path, rows = tap
            if cost > _MOST_FLOATS and path in found:
                break
            found[path].append(rows)
            cost += len(rows.inputs) * max(rows.inputs.shape[1], _LEAST_WIDTH)
    return {path: _joined(parts) for path, parts in found.items()}


def _joined(parts: Sequence[Rows]) -> Rows:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def matching(index: np.ndarray, among: np.ndarray, lag: int) -> np.ndarray:
    """Give the row of `among` that encloses each row of `index`, or lies `lag` items before that; or else -1."""
    if index is among and not lag:
        return np.arange(len(index))
    wanted = index[:, : among.shape[1]].copy()
    wanted[:, -1] -= lag
    number = np.zeros(len(among) + len(wanted), np.int64)
    for column in np.vstack([among, wanted]).T + lag:
        number = np.unique(number * (column.max() + 1) + column, return_inverse=True)[1]
    rows = np.full(len(number), -1)
    rows[number[: len(among)]] = np.arange(len(among))
    return rows[number[len(among) :]]
