"""The distribution of one field given its causes, in each record or item. Axes: N rows, D lists around the field."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs.bernoulli import BERNOULLI, Bernoulli
from nestcodec.codecs.protocol import Part
from nestcodec.codecs.values import map_rows
from nestcodec.common.names import Path, dotted, field_error
from nestcodec.nn.compiling import Effort, jit
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Tree
from nestcodec.schemas.types import simplify


@dataclass(frozen=True)
class Observed:
    """Real values of one codec, with the distribution that it gives each."""

    part: Part
    value: Tree
    index: np.ndarray  # [N, 1 + D]: each row's record, and its position in each list

    def at(self, rows: np.ndarray) -> Observed:
        distribution, value = map_rows(lambda array: array[rows], (self.part.distribution, self.value))
        return Observed(self.part._replace(distribution=distribution), value, self.index[rows])

    def child(self, name: str, value: Tree) -> Observed:
        return Observed(self.part.codec.parts(self.part.params, self.part.distribution)[name], value, self.index)


@dataclass(frozen=True, eq=False)
class Conditional:
    """P(field | its causes as they are in the records), with a row for each record or item that has the field.

    Attributes:
        about: the field's "value"; whether it is "present"; or for a list, whether each position "exists".
        spelling: the path with its positions, where each position has a mechanism of its own.
    """

    path: Path
    about: Literal["value", "present", "exists"]
    type: pa.DataType
    observed: Observed
    encode: Callable[[pa.Array], Tree]
    decode: Callable[[Tree], pa.Array]
    spelling: str | None = None

    @staticmethod
    def of_answers(path: Path, about: Any, d: Bernoulli, answers: np.ndarray, index: np.ndarray) -> Conditional:
        observed = Observed(Part(BERNOULLI, None, d), answers, index)
        return Conditional(path, about, pa.bool_(), observed, lambda array: array.to_numpy(False), pa.array)

    @property
    def name(self) -> str:
        return (self.spelling or dotted(self.path)) + ("" if self.about == "value" else f" ({self.about})")

    def at_position(self, lists: Path, position: int) -> Conditional:
        """Name it apart from the mechanisms at the other positions of these lists."""
        start, whole = dotted(lists), self.spelling or dotted(self.path)
        return replace(self, spelling=f"{start}[{position}]{whole.removeprefix(start)}")

    @property
    def index(self) -> np.ndarray:
        """[N, 1 + D]: each row's record, and its position in each list."""
        return self.observed.index

    def followed_by(self, others: list[Conditional]) -> Conditional:
        rows = [(one.observed.part.distribution, one.observed.value, one.index) for one in (self, *others)]
        distribution, value, index = jax.tree.map(lambda *arrays: np.concatenate(arrays), *rows)
        observed = Observed(self.observed.part._replace(distribution=distribution), value, index)
        return replace(self, observed=observed.at(np.lexsort(index.T[::-1])))

    def _call(self, method: str, first: Tree) -> Tree:
        codec, params, distribution = self.observed.part
        return jax.device_get(jit(getattr(codec, method), Effort.SOME)(params, first, distribution))

    def _encoded(self, values: Any) -> Tree:
        if values is None:
            return self.observed.value
        array = pa.array(values) if np.ndim(values) else pa.repeat(values, len(self.index))
        if len(array) != len(self.index) or array.null_count:
            raise field_error(
                self.path, f"give one value, or one for each of its {len(self.index):,} rows, and no null."
            )
        return self.encode(simplify(array, self.type, self.path))

    def log_prob(self, values: Any = None) -> np.ndarray:
        """Score one value, or one for each row. By default, the records' own."""
        return self._call("log_prob", self._encoded(values))

    def cdf(self, values: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Give P(X < x) and P(X <= x). For the records' own values, a number's noise lies between the two."""
        return self._call("cdf", self._encoded(values))

    def sample(self, seed: int) -> pa.Array:
        """Draw a value for each row. Two fields that are given one seed draw independently."""
        noise = Noise.for_records(seed, np.arange(len(self.index))).fold(zlib.crc32(self.name.encode()) // 2)
        return self.decode(self._call("draw", noise))
