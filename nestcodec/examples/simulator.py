"""A flat structural causal model, written as one function for each field."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.errors import NestcodecError, suggestion

type Values = np.ndarray | float


def logistic(x: Values) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def lookup(labels: np.ndarray, /, **numbers: float) -> np.ndarray:
    """Give each label its number."""
    matches = [labels == label for label in numbers]
    for label in labels[~np.any(matches, axis=0)][:1]:
        raise NestcodecError(f"There is no category {str(label)!r}. {suggestion(str(label), numbers)}")
    return np.select(matches, list(numbers.values()))


def check_fields(do: Mapping[str, Any], fields: Collection[str]) -> None:
    for path in do:
        if path not in fields:
            raise NestcodecError(f"The simulator has no field {path!r} to set. {suggestion(path, fields)}")


class NoiseSource:
    """The random numbers of one field, for n records.

    Arguments that may depend on other fields only transform draws already made, so a record keeps its noise under
    any intervention.
    """

    def __init__(self, n: int, *key: int) -> None:
        self._n, self._generator = n, np.random.default_rng(key)

    def normal(self) -> np.ndarray:
        return self._generator.standard_normal(self._n)

    def student(self, degrees: float) -> np.ndarray:
        return self._generator.standard_t(degrees, self._n)

    def gamma(self, shape: float) -> np.ndarray:
        """Draw from the gamma distribution of this shape whose mean is one."""
        return self._generator.gamma(shape, 1 / shape, self._n)

    def beta(self, a: float, b: float) -> np.ndarray:
        return self._generator.beta(a, b, self._n)

    def bernoulli(self, probability: Values) -> np.ndarray:
        return self._generator.random(self._n) < probability

    def poisson(self, rate: np.ndarray) -> np.ndarray:
        """Invert the CDF, so that a higher rate never gives a record a lower count."""
        remaining, counts = self._generator.random(self._n), np.zeros(self._n, np.int64)
        with np.errstate(divide="ignore"):
            log_rate = np.log(rate)
        going, log_mass, count = np.arange(self._n), -rate, 0
        while len(going):
            remaining = remaining - np.exp(log_mass)
            # Rounding may leave a sliver of probability that no mass in the far tail covers.
            beyond = (remaining > 0) & ((count < rate[going]) | (log_mass > -50))
            going, count = going[beyond], count + 1
            remaining, log_mass = remaining[beyond], log_mass[beyond] + log_rate[going] - np.log(count)
            counts[going] = count
        return counts

    def category(self, **logits: Values) -> np.ndarray:
        """Choose the label of highest utility, as in a multinomial logit."""
        utilities = [logit + self._generator.gumbel(size=self._n) for logit in logits.values()]
        return np.array(list(logits))[np.argmax(utilities, axis=0)]


@dataclass(frozen=True)
class Simulator:
    """A causal model of flat records.

    `mechanisms` gives each field, causes first, a function of its `NoiseSource` and of its parents. These are read
    from the function's parameter names, so the graph cannot disagree with the data. `treatments` names the fields
    that are of interest to set.

    >>> rain = Simulator({"rain": lambda u: u.bernoulli(0.3), "wet": lambda u, rain: rain | u.bernoulli(0.1)})
    >>> rain.graph
    [('rain', 'wet')]
    >>> rain.sample(2, do={"rain": True})["wet"].to_pylist()
    [True, True]
    """

    mechanisms: Mapping[str, Callable[..., np.ndarray]]
    treatments: Sequence[str] = ()

    def parents(self, field: str) -> list[str]:
        return list(inspect.signature(self.mechanisms[field]).parameters)[1:]

    @property
    def graph(self) -> list[tuple[str, str]]:
        return [(parent, field) for field in self.mechanisms for parent in self.parents(field)]

    def sample(self, n: int, do: Mapping[str, Any] | None = None, seed: int = 0) -> pa.Table:
        """Draw n records. `do` sets fields to a constant, or to an array of one value for each record."""
        do = do or {}
        check_fields(do, self.mechanisms)
        columns: dict[str, np.ndarray] = {}
        for index, (field, mechanism) in enumerate(self.mechanisms.items()):
            drawn = mechanism(NoiseSource(n, seed, index), *(columns[parent] for parent in self.parents(field)))
            columns[field] = intervened(field, drawn, do)
        return pa.table(columns)


def intervened(path: str, drawn: np.ndarray, do: Mapping[str, Any]) -> np.ndarray:
    """Give the values that `do` sets in place of the drawn ones, in the field's own type."""
    if path not in do:
        return drawn
    refusal = NestcodecError(f"Cannot set {path!r} to {do[path]!r}. Give one {drawn.dtype} value, or one a record.")
    try:
        values = np.broadcast_to(do[path], drawn.shape)
        converted = values.astype(str if drawn.dtype.kind == "U" else drawn.dtype)
    except (TypeError, ValueError) as error:
        raise refusal from error
    if not np.array_equal(converted, values):
        raise refusal
    return converted
