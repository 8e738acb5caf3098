"""A composite with a network of its own, for lists of exactly two values. Axes: B rows, I inputs."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import nestcodec as nc


@dataclass(frozen=True, eq=False, repr=False)
class PairCodec(nc.Codec):
    """P(first | c) P(second | c, first). Its values, losses and distributions are dictionaries under those names."""

    first: nc.Codec
    second: nc.Codec
    width: int = 16
    composite = True

    @property
    def embedding_size(self) -> int:
        return self.first.embedding_size + self.second.embedding_size

    def blank(self, rows: int, capacity: float = 1) -> dict:
        return {name: child.blank(rows, capacity) for name, child in self.children.items()}

    def init(self, rng: np.random.Generator, socket: nc.Socket) -> dict:
        params, inputs = {"layers": {}}, socket.condition_size
        for name, child in self.children.items():
            weights = rng.standard_normal((self.width, inputs), np.float32) / inputs**0.5
            weights[0] = 0  # the linear channel moves the child directly, so it starts at rest
            params["layers"][name] = {"weights": weights, "bias": np.zeros((1, self.width), np.float32)}
            params[name] = child.init(rng, nc.Socket(self.width + inputs * child.composite))
            inputs += child.embedding_size
        return params

    def _context(self, params: dict, name: str, context: nc.Context, *earlier: jax.Array) -> nc.Context:
        """Channel 0 stays linear and the others are hidden units. A composite gets the inputs too."""
        layer, inputs = params["layers"][name], jnp.concatenate([context.vector, *earlier], axis=1)  # [B, I]
        linear = inputs @ layer["weights"].T + layer["bias"]
        channels = [linear[:, :1], jnp.tanh(linear[:, 1:])] + [inputs] * self.children[name].composite
        return self.context_for(name, context, jnp.concatenate(channels, axis=1))

    def embed(self, params: dict, x: dict, previous: dict | None) -> tuple[jax.Array, Any]:
        first, h_first = self.first.embed(params["first"], x["first"], previous and previous["first"])
        second, h_second = self.second.embed(params["second"], x["second"], previous and previous["second"])
        return jnp.concatenate([first, second], axis=1), (first, h_first, h_second)

    def predict(self, params: dict, context: nc.Context, h: Any) -> dict:
        first, h_first, h_second = h
        return {
            "first": self.first.predict(params["first"], self._context(params, "first", context), h_first),
            "second": self.second.predict(params["second"], self._context(params, "second", context, first), h_second),
        }

    def loss(self, params: dict, x: dict, d: dict) -> dict:
        return {name: child.loss(params[name], x[name], d[name]) for name, child in self.children.items()}

    def sample(self, params: dict, noise: nc.Noise, context: nc.Context, plan: nc.Plan) -> nc.Draw:
        inside = self._context(params, "first", context)
        first = self.first.sample(params["first"], noise.fold(0), inside, plan.part("first"))
        inside = self._context(params, "second", context, first.embedding)
        second = self.second.sample(params["second"], noise.fold(1), inside, plan.part("second", first))
        embedding = jnp.concatenate([first.embedding, second.embedding], axis=1)
        return nc.Draw.of_parts({"first": first, "second": second}, embedding)


@nc.binds(PairCodec)
class PairBinding(nc.PartsBinding):
    structure = nc.Structure(
        steps={"first": nc.Span(0, 1), "second": nc.Span(1, 2)},
        parents={"first": [], "second": ["first"]},
        is_causal=True,
    )

    @classmethod
    def takes_lists(cls, codec: PairCodec) -> bool:
        return True

    @classmethod
    def split(cls, codec: PairCodec, array: pa.Array) -> dict[str, pa.Array]:
        if not pa.types.is_large_list(array.type):
            raise ValueError("a PairCodec models lists. Choose another codec.")
        if wrong := pc.sum(pc.not_equal(pc.list_value_length(array), 2)).as_py():
            raise ValueError(f"a pair has two items, but {wrong} of its lists do not. Mend them, or use a ListCodec.")
        return {"first": pc.list_element(array, 0), "second": pc.list_element(array, 1)}

    def join(self, parts: dict[str, pa.Array]) -> pa.Array:
        rows = len(parts["first"])
        in_turn = np.arange(2 * rows).reshape(2, rows).T.ravel()
        items = pa.concat_arrays([parts["first"], parts["second"]]).take(in_turn)
        return pa.LargeListArray.from_arrays(2 * np.arange(rows + 1), items)
