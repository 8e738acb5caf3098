"""Runs one mechanism by itself. Axes: N rows, I its inputs, H hidden units."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from nestcodec.codecs import Codec
from nestcodec.codecs.context import Context
from nestcodec.codecs.moments import Moments
from nestcodec.codecs.protocol import Params, total_loss
from nestcodec.codecs.values import Nullable
from nestcodec.nn.compiling import Effort, jit
from nestcodec.nn.decoders import NodeLayers
from nestcodec.nn.layers import Pure
from nestcodec.nn.types import Array, Tree
from nestcodec.runtime.batches import pad_rows
from nestcodec.training.targeting.mechanisms import Mechanism, leaf_of, leaf_params
from nestcodec.training.targeting.rows import Rows

_CHUNK = 1024  # rows in a call
Tilt = tuple[np.ndarray, np.ndarray]  # the arguments of `Targetable.tilted`


@dataclass(frozen=True)
class Kind:
    """Mechanisms of one kind share their compiled code."""

    signature: Hashable
    width: int
    layers: int
    codec: Codec = field(compare=False)

    @staticmethod
    def of(mechanism: Mechanism) -> Kind:
        return Kind(mechanism.codec.signature, mechanism.struct.width, mechanism.struct.layers, mechanism.codec)

    @property
    def network(self) -> Pure:
        return Pure(NodeLayers, 1, self.width, self.layers)

    def predict(self, layers: Params, params: Params, first: Array, context: Context) -> Tree:
        """`first` [N, H] is the product of the first layer."""
        vector = self.network({"nodes": layers}, first.T[None])[0].T
        return self.codec.predict(params, context._replace(vector=vector), None)


class Examples(NamedTuple):
    inputs: np.ndarray  # [N, I], or once the first layer is applied [N, H]
    context: Context
    x: Tree

    @staticmethod
    def of(mechanism: Mechanism, rows: Rows) -> Examples:
        name = mechanism.path[-1]
        return Examples(rows.inputs[:, mechanism.network.columns], rows.contexts[name], rows.values[name])

    @property
    def present(self) -> np.ndarray:
        return np.asarray(self.x.present) if isinstance(self.x, Nullable) else np.ones(len(self.inputs), bool)

    def at(self, rows: Any) -> Examples:
        return jax.tree.map(lambda array: array[rows], self)

    def through(self, mechanism: Mechanism) -> Examples:
        return self._replace(inputs=self.inputs @ mechanism.network.first[:, mechanism.network.slots].T)


class Scores(NamedTuple):
    loss: Array
    moments: Moments


def _score(kind: Kind, layers: Params, params: Params, tilt: Tilt, examples: Examples) -> Tree:
    (first, context, x), codec, leaf = examples, kind.codec, leaf_of(kind.codec)
    own = leaf.tilted(leaf_params(codec, params), *tilt)
    params = params | {"inner": own} if isinstance(x, Nullable) else own
    d = kind.predict(layers, params, first, context)
    moments = leaf.moments(own, *((x.value, d.value) if isinstance(x, Nullable) else (x, d)))
    return Scores(total_loss(codec.loss(params, x, d)), moments), own


@lru_cache(maxsize=16)
def _compiled(kind: Kind) -> Any:
    return jit(partial(_score, kind), Effort.SOME)


def no_tilt(mechanism: Mechanism) -> Tilt:
    classes, columns = len(leaf_of(mechanism.codec).class_shares), mechanism.struct.width + 1
    return np.zeros((classes, columns), np.float32), np.zeros(columns, np.float32)


def _call(mechanism: Mechanism, examples: Examples, tilt: Tilt, start: int) -> tuple[Scores, Params]:
    chunk = pad_rows(examples.at(slice(start, start + _CHUNK)), _CHUNK)
    return _compiled(Kind.of(mechanism))(mechanism.network.layers, mechanism.params, tilt, chunk)


def score(mechanism: Mechanism, examples: Examples, tilt: Tilt | None = None) -> Scores:
    """Score examples that are `through` the first layer."""
    count = len(examples.inputs)
    parts = [_call(mechanism, examples, tilt or no_tilt(mechanism), start)[0] for start in range(0, count, _CHUNK)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *parts)


def apply_tilt(mechanism: Mechanism, examples: Examples, tilt: Tilt) -> None:
    """Write a tilt into the mechanism's weights. The examples only give the shapes that were compiled."""
    overwrite(leaf_params(mechanism.codec, mechanism.params), _call(mechanism, examples, tilt, 0)[1])


def overwrite(views: Params, values: Params) -> None:
    """Copy values into arrays. A scalar is a fixed setting, of which there is no view."""
    jax.tree.map(lambda view, value: np.copyto(view, value) if np.ndim(view) else None, views, values)
