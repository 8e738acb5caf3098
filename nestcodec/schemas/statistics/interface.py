"""What a binding may ask of the training data. Each answer is a summary that is safe to store in a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from nestcodec.codecs.numerical import Marginal
from nestcodec.common.arrays import stored
from nestcodec.common.names import Path, field_error, is_inside
from nestcodec.errors import NestcodecError
from nestcodec.privacy.holders import MIN_RECORDS, most_odd
from nestcodec.schemas.forms import Form
from nestcodec.schemas.grid import Grid
from nestcodec.schemas.key_formats import Keys
from nestcodec.schemas.stand_ins import StandIns
from nestcodec.schemas.statistics.bounds import Landmarks
from nestcodec.schemas.statistics.factors import Factors
from nestcodec.schemas.statistics.shapes import Shape

Measure = Callable[[pa.Array], np.ndarray]  # gives a number or a mark for each value, whatever the others are
EVIDENCE = 20  # coincidences that a rule must rule out before it is believed


@dataclass(frozen=True)
class Declared:
    """What the user has said of some fields, which owes nothing to the data."""

    public: frozenset[Path] = frozenset()
    subject: Path | None = None
    keys: frozenset[Path] = frozenset()
    numbers: frozenset[Path] = frozenset()  # if they are integers, they are quantities
    categories: frozenset[Path] = frozenset()
    causes: frozenset[Path] = frozenset()  # an edge leaves them
    effects: frozenset[Path] = frozenset()

    def is_public(self, path: Path) -> bool:
        return any(is_inside(path, whole) for whole in self.public)

    def in_graph(self, path: Path) -> bool:
        return path in self.causes or path in self.effects


class Frequencies(NamedTuple):
    labels: pa.Array  # the values that may be stored, in the field's own order or else sorted
    shares: np.ndarray  # of all the other values together, then of each label


class Distribution(NamedTuple):
    marginal: Marginal
    atoms: pa.Array  # the exact values of the marginal's atoms
    exceptions: float = 0.0  # the share of the values that are no multiple of the grid's stride


class Steps(NamedTuple):
    """How a number moves from each item of a list to the next."""

    falls: bool  # whether it does, other than by exception
    sorted: Marginal | None  # the distribution of the steps, if beyond chance nearly all go one way
    repeat_share: float
    exceptions: float = 0.0  # the share of those steps that go the other way, if enough people show it
    off_stride: float = 0.0  # of the items whose step is no atom, the share that are no multiple of the grid's stride


class Levels(NamedTuple):
    measure: Measure  # NaN for a rare class
    are_classes: bool


@dataclass(frozen=True, eq=False)
class Statistics(ABC):
    """Summaries of one field's values.

    Attributes:
        field: as in the user's schema.
        type: the plain type of the values.
    """

    path: Path
    field: pa.Field
    type: pa.DataType
    declared: Declared

    @property
    def stored_type(self) -> pa.DataType:
        return stored(self.field.type)

    @property
    def is_public(self) -> bool:
        return self.declared.is_public(self.path)

    @property
    def least_holders(self) -> int:
        """How many must hold a value for it to be stored."""
        return 1 if self.is_public else MIN_RECORDS

    def is_dirt(self, odd: Measure) -> bool:
        """Say whether so few among so many hold odd values that those should leave no trace."""
        return self.where(odd).holders <= most_odd(self.holders)

    def error(self, message: str) -> NestcodecError:
        return field_error(self.path, message)

    def misfit(self, codec: object) -> NestcodecError:
        return self.error(f"a {type(codec).__name__} cannot model {self.field.type}. Choose another codec.")

    # The statistics of parts of the field.

    @abstractmethod
    def present(self) -> Self:
        """Those of the values that are not null."""

    @abstractmethod
    def where(self, keep: Measure) -> Self: ...

    @abstractmethod
    def fields(self) -> Mapping[str, Self]:
        """Those of a struct's fields."""

    @abstractmethod
    def items(self) -> Self:
        """Those of a list's items."""

    @abstractmethod
    def transformed(self, transform: Callable[[pa.Array], pa.Array], named: bool = True) -> Self:
        """Those of a function of each value. Unless `named`, the field's name and its dictionary say nothing of it."""

    # Counts.

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of values."""

    @property
    @abstractmethod
    def holders(self) -> int:
        """The number of people who hold any."""

    @property
    @abstractmethod
    def distinct(self) -> int: ...

    @property
    @abstractmethod
    def presence(self) -> float:
        """The share that these values are of those from which `present` or `where` chose them."""

    @abstractmethod
    def shares(self, classify: Measure, classes: int) -> np.ndarray:
        """Give the share of the values in each of some fixed classes."""

    # Whether it says who someone is.

    @property
    @abstractmethod
    def identifier(self) -> str | None:
        """Either "key" or a kind of personal identifier, if it is one."""

    @property
    @abstractmethod
    def follows_key(self) -> bool: ...

    @abstractmethod
    def looks_like_key(self) -> bool: ...

    @abstractmethod
    def key_format(self) -> Keys: ...

    @abstractmethod
    def are_codes(self) -> bool:
        """Say whether the values are strings that follow a few templates."""

    @abstractmethod
    def frame(self) -> tuple[str, str]:
        """Give the start and the end that the strings share."""

    # Distributions.

    @abstractmethod
    def frequencies(self, most: int) -> Frequencies:
        """Give up to `most` values that enough people hold and that identify none of them."""

    @abstractmethod
    def stand_ins(self, labels: pa.Array, count: int) -> tuple[StandIns, int]:
        """Give made-up values for about `count` that are not among the `labels`, and how many there are."""

    @abstractmethod
    def form(self) -> Form | None:
        """Say how they spell dates or times, if they are such, held as text or numbers."""

    @abstractmethod
    def grid(self, continuous: bool) -> Grid: ...

    @abstractmethod
    def distribution(self, grid: Grid, landmarks: Landmarks, every_atom: bool, least_holders: int) -> Distribution:
        """Describe numbers on a grid. The arguments are those of `infer_marginal`."""

    @abstractmethod
    def steps(self, grid: Grid) -> Steps: ...

    @abstractmethod
    def survival(self, cap: int) -> np.ndarray:
        """Give P(length > t) of a list for t = 0, 1, ..., or refuse one that is longer than `cap`."""

    @abstractmethod
    def shape(self) -> Shape:
        """Say whether lists of bare values are sequences, tuples or vectors."""

    @abstractmethod
    def factors(self, grid: Grid) -> Factors:
        """Describe lists of one length, of numbers on a grid."""
