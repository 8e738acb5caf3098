"""The binding of numbers, dates and times."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from nestcodec.codecs import CategoricalCodec, EitherCodec, NumericalCodec, key_codec
from nestcodec.codecs.numerical import ATOMS, FAR, Marginal
from nestcodec.codecs.numerical.heaping import Heaping
from nestcodec.codecs.plan import Action
from nestcodec.codecs.values import Number
from nestcodec.common.arrays import is_quantity, valid_rows
from nestcodec.common.names import dotted
from nestcodec.errors import warn
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.privacy.identifiers import name_words
from nestcodec.privacy.vocabulary import KEY_ENDINGS
from nestcodec.schemas.bindings.base import Binding, Declaration, Place, Unseen, binds, fit_as
from nestcodec.schemas.bindings.category import MOST_CATEGORIES
from nestcodec.schemas.bindings.constant import is_unique_key
from nestcodec.schemas.bindings.form import FormBinding
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.bindings.leaf import LeafBinding, describe_rules, restore_rules
from nestcodec.schemas.bindings.marginals import describe_marginal, landmarks, note_of, restore_marginal, with_bounds
from nestcodec.schemas.bindings.rendering import Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.bindings.ties import describe_ties, restore_ties
from nestcodec.schemas.grid import Grid, limits, raw
from nestcodec.schemas.statistics import Statistics
from nestcodec.schemas.statistics.interface import Levels
from nestcodec.schemas.statistics.marginals import MOST_ATOMS

LEAST_REPEAT_SHARE = 0.02  # below which an exact repeat gets no probability of its own
_STRAYS = 0.05  # the share of shifted values that may leave the training range without a warning
_PLAIN_SETTINGS = ("note", "steps_from", "repeats", "repeat_share", "logistics", "blend_rate")


@binds(NumericalCodec)
@dataclass(frozen=True, eq=False)
class NumberBinding(LeafBinding):
    """`atoms` holds the exact values of the marginal's atoms, which the device may know only roughly."""

    grid: Grid
    atoms: pa.Array
    falls: bool = False  # whether it may be less than in the previous item of its list, other than by exception
    kind = "number"

    @property
    def marginal(self) -> Marginal:
        return self.codec.marginal

    @classmethod
    def declaration(cls, codec: NumericalCodec) -> Declaration:
        return "open" if codec.provisional else "number"

    @classmethod
    def fit(cls, codec: NumericalCodec, statistics: Statistics) -> Binding:
        if not is_quantity(statistics.type):
            raise statistics.misfit(codec)
        if codec.provisional and (form := statistics.form()) is not None:
            return FormBinding.of(form, statistics)
        if codec.provisional and pa.types.is_integer(statistics.type) and is_unique_key(statistics):
            return fit_as(key_codec(), statistics)
        if _are_labels(codec, statistics):
            return fit_as(CategoricalCodec(), statistics)
        if pa.types.is_floating(statistics.type) and statistics.shares(lambda a: np.isfinite(raw(a)), 2)[0]:
            return fit_as(EitherCodec(CategoricalCodec(), codec), statistics)
        return cls.of_finite(codec, statistics)

    @classmethod
    def of_finite(cls, codec: NumericalCodec, statistics: Statistics) -> NumberBinding:
        """Model a field that is sorted within lists by its steps, and let any other repeat its previous value."""
        kind = statistics.type
        if codec.whole is False and not (pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
            raise statistics.error(f"{kind} lies on a grid, so it cannot have whole=False. Cast it to a float first.")
        number = cls._on_grid(codec, statistics, statistics.grid(continuous=codec.whole is False), every_atom=False)
        steps = statistics.steps(number.grid)
        number = replace(number, falls=steps.falls)
        if codec.rules and steps.sorted is not None:
            # A list that must move on does so even past the bound ahead of it, so the tree does not state that.
            must_move = steps.sorted.high < 0 if steps.falls else steps.sorted.low > 0
            note = number.grid_note if must_move else number.codec.note
            note += f", {'falls' if steps.falls else 'rises'} along the list"
            note += f" but for {100 * steps.exceptions:.2g}%" * (steps.exceptions > 0)
            heaping = number.codec.heaping and _heaping(number.grid, steps.off_stride)
            return number.with_settings(steps=steps.sorted, steps_from="previous", heaping=heaping, note=note)
        if codec.rules and steps.repeat_share > LEAST_REPEAT_SHARE:
            # Some values would repeat by chance, so the repeats' own share starts at half.
            return number.with_settings(repeat_share=round(steps.repeat_share / 2, 3))
        return number

    @classmethod
    def _on_grid(cls, codec: NumericalCodec, statistics: Statistics, grid: Grid, every_atom: bool) -> NumberBinding:
        # Released numbers that seldom repeat are still a smooth distribution.
        least = 1 if statistics.is_public and _repeats(statistics, MOST_ATOMS) else MIN_RECORDS
        marginal, atoms, exceptions = statistics.distribution(grid, landmarks(grid, statistics), every_atom, least)
        marginal = with_bounds(marginal, codec, grid, statistics)
        note = note_of(marginal, grid, statistics.type, exceptions, (codec.low, codec.high) != (None, None))
        in_atoms = np.sum(marginal.shares * (marginal.atoms % grid.stride != 0))
        heaping = _heaping(grid, (exceptions - in_atoms) / max(1 - np.sum(marginal.shares), 1e-9))
        unit = 1.0 if grid.whole else grid.unit
        fitted = NumericalCodec(
            codec.low, codec.high, grid.whole, codec.rules, marginal, unit, heaping=heaping, note=note
        )
        return cls(statistics.path, statistics.type, fitted, grid, atoms)

    @property
    def grid_note(self) -> str:
        """What the tree says of it, but for its bounds and rules."""
        return note_of(replace(self.marginal, low=-np.inf, high=np.inf, closed=False), self.grid, self.type)

    @property
    def turn(self) -> int:
        return 0 if self.codec.steps_from == "previous" else 1

    @property
    def levels(self) -> Levels:
        return Levels(self.grid.numbers, are_classes=False)

    @property
    def line(self) -> Grid:
        return self.grid

    def with_every_atom(self, statistics: Statistics) -> NumberBinding:
        """Give each frequent value a probability of its own, so that a dependency can name it."""
        return replace(self._on_grid(self.codec, statistics.present(), self.grid, every_atom=True), falls=self.falls)

    @property
    def usual_values(self) -> pa.Array | None:
        return self.atoms if np.sum(self.marginal.shares) > 0.95 else None

    @property
    def runs_backwards(self) -> bool | None:
        return self.falls if pa.types.is_date(self.type) or pa.types.is_timestamp(self.type) else None

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Number:
        first, last = self.marginal.span
        numbers = self.grid.numbers(array)
        numbers = np.where(valid_rows(array) & np.isfinite(raw(array)), numbers, np.round(first))
        if rng is not None:  # so that no weight learns where a lone outlier lies
            (least, most), pulled = self.marginal.credible_range, np.clip(numbers, np.ceil(first), np.floor(last))
            pulled = pulled if self.grid.whole else np.clip(numbers, first, last)
            numbers = np.where((numbers < least) | (numbers > most), pulled, numbers)
            numbers = np.clip(numbers, np.floor(2 * first - last), np.ceil(2 * last - first))
        return Number.split(numbers)

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        yield from super().unseen(array)
        if not (finite := np.isfinite(raw(array))).all():
            yield Unseen(self.path, "NaN or an infinity", np.flatnonzero(~finite))

    @cached_property
    def _rough_atoms(self) -> tuple[np.ndarray, pa.Array]:
        """The atoms that do not survive the trip through 32 bits: what the device gives, and what they are."""
        atoms, centre = np.asarray(self.marginal.atoms), self.marginal.scaling.centre
        # As the sampler draws them, and as they come back from being shifted by nothing.
        numbers = np.append((atoms - centre).astype(np.float32) + np.float64(centre), Number.split(atoms).joined())
        exact = pa.concat_arrays([self.atoms] * 2)
        back = self.grid.to_arrow(numbers, self.type)
        rough = np.flatnonzero([mine != theirs for mine, theirs in zip(back, exact, strict=True)])
        rough = rough[np.argsort(numbers[rough])]
        return numbers[rough], exact.take(rough)

    def to_arrow(self, value: Number, rendering: Rendering) -> pa.Array:
        numbers, (drawn, exact) = value.joined(), self._rough_atoms
        array = self.grid.to_arrow(numbers, self.type)
        if not len(drawn):
            return array
        nearest = np.searchsorted((drawn[1:] + drawn[:-1]) / 2, numbers)
        hit = np.abs(numbers - drawn[nearest]) <= 2.0**-44 * np.abs(numbers)
        return pa.concat_arrays([exact, array]).take(np.where(hit, nearest, len(exact) + np.arange(len(array))))

    @property
    def _range(self) -> np.ndarray:
        return np.array([max(self.marginal.span[0], self.marginal.low), min(self.marginal.span[1], self.marginal.high)])

    def _is_outside(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers < self._range[0]) | (numbers > self._range[1])

    def _warn_of_extrapolation(self, subject: str) -> None:
        low, high = self.grid.to_arrow(np.trunc(self._range) if self.grid.whole else self._range, self.type)
        if pa.types.is_floating(self.type):
            low, high = (f"{end.as_py():.4g}" for end in (low, high))
        warn(
            f"Field {dotted(self.path)!r}: {subject} outside the training range, about {low} to {high}, so the result "
            "extrapolates."
        )

    def check(self, values: pa.Array, action: Action) -> None:
        if not np.isfinite(raw(values)).all():
            raise self.error("training had no NaN or infinity. Give a finite number.")
        if action == Action.SET and (outside := self._is_outside(self.grid.numbers(values))).any():
            self._warn_of_extrapolation(f"{values[int(outside.argmax())]} is")

    def check_shifted(self, value: Number, rows: np.ndarray, rendering: Rendering) -> None:
        numbers = value.joined()[rows]
        least, most = self.grid.measure(np.array(limits(self.type), np.float64))
        if ((numbers < least) | (numbers > most)).any():
            raise self.error(f"the Shift gives values that {self.type} cannot hold. Shift less, or fit a wider type.")
        rendering.shifted[self.path] += len(numbers)
        rendering.shifted_outside[self.path] += int(self._is_outside(numbers).sum())

    def amounts(self, instruction: Instruction) -> Number:
        if instruction.action == Action.SHIFT:
            if pa.types.is_duration(instruction.options.type) and not pa.types.is_temporal(self.type):
                raise self.error("it is no date or time, so it is not shifted by a timedelta. Give a number.")
            return Number.split(self.grid.distance(raw(instruction.options)))
        given = valid_rows(instruction.options)
        ends = (
            self.grid.numbers(instruction.options)
            if instruction.options.type == self.type
            else self.grid.measure(raw(instruction.options))
        )
        low, high = np.where(given, ends, [-FAR, FAR])
        return Number.split(np.array([np.ceil(low), np.floor(high)] if self.grid.whole else [low, high]))

    def warn_of(self, rendering: Rendering) -> None:
        if (share := rendering.shifted_outside[self.path] / (rendering.shifted[self.path] or 1)) > _STRAYS:
            self._warn_of_extrapolation(f"the Shift takes {share:.0%} of its values")

    def settings(self) -> Json:
        codec, grid = self.codec, self.grid
        return {
            **{name: getattr(codec, name) for name in _PLAIN_SETTINGS},
            "grid": {"origin": grid.origin, "unit": grid.unit, "decimals": grid.decimals, "whole": grid.whole},
            "stated_bounds": [None if bound is None else pa.array([bound]) for bound in (codec.low, codec.high)],
            "marginal": describe_marginal(self.marginal),
            "exact_atoms": self.atoms,
            **({"heaping": list(codec.heaping)} if codec.heaping and codec.heaping.stride > 1 else {}),
            "steps": codec.steps and describe_marginal(codec.steps),
            "embeds_steps": len(codec.marginals) > 1,
            "falls": self.falls,
            "ties": describe_ties(codec.ties),
            "vector_size": codec.atom_vector_size,
            "score_limits": codec.score_limits,
            **describe_rules(codec),
        }

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        grid = Grid(*(node["grid"][name] for name in ("origin", "unit", "decimals", "whole")))
        low, high = (None if bound is None else bound[0].as_py() for bound in node["stated_bounds"])
        codec = NumericalCodec(
            low,
            high,
            grid.whole,
            marginal=restore_marginal(node["marginal"]),
            unit=1.0 if grid.whole else grid.unit,
            steps=node["steps"] and restore_marginal(node["steps"]),
            ties=restore_ties(node["ties"]),
            heaping=Heaping(*node["heaping"]) if "heaping" in node else None,
            score_limits=tuple(node["score_limits"]),
            **{name: node[name] for name in (*_PLAIN_SETTINGS, "embeds_steps", "vector_size")},
            **restore_rules(node),
        )
        return cls(place.path, place.type, codec, grid, node["exact_atoms"], node["falls"])


def _heaping(grid: Grid, exceptions: float) -> Heaping | None:
    return Heaping(grid.stride, float(np.clip(exceptions, 1e-6, 0.999))) if grid.stride > 1 else None


def _are_labels(codec: NumericalCodec, statistics: Statistics) -> bool:
    """Say whether numbers identify, or are the public key of something."""
    if not statistics.is_public:
        return statistics.identifier is not None
    is_named_key = name_words(statistics.path[-1])[-1] in KEY_ENDINGS
    return (
        codec.provisional
        and pa.types.is_integer(statistics.type)
        and is_named_key
        and _repeats(statistics, MOST_CATEGORIES)
    )


def _repeats(statistics: Statistics, most: int) -> bool:
    return statistics.distinct <= min(most, max(statistics.count / 2, ATOMS))
