"""Statistics from records in memory, under the five-record rule. It counts the people whom `people` finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_string, list_parts, valid_rows
from nestcodec.common.names import Path, too_long
from nestcodec.privacy.holders import MIN_RECORDS, holders, most_odd, people_in
from nestcodec.privacy.identifiers import can_be_key, is_contact, is_placeholder
from nestcodec.schemas.codes import are_codes, distinct_values, find_frame
from nestcodec.schemas.forms import Form, find_form
from nestcodec.schemas.grid import Grid, raw
from nestcodec.schemas.key_formats import Keys
from nestcodec.schemas.keys import looks_like_key
from nestcodec.schemas.stand_ins import Originals, StandIns, infer_stand_ins, key_format
from nestcodec.schemas.statistics.bounds import Landmarks
from nestcodec.schemas.statistics.factors import Factors, infer_factors
from nestcodec.schemas.statistics.grids import infer_grid
from nestcodec.schemas.statistics.interface import (
    EVIDENCE,
    Declared,
    Distribution,
    Frequencies,
    Measure,
    Statistics,
    Steps,
)
from nestcodec.schemas.statistics.marginals import infer_marginal, infer_steps, infer_survival
from nestcodec.schemas.statistics.people import Survey, followed_key, survey
from nestcodec.schemas.statistics.shapes import Shape, infer_shape
from nestcodec.schemas.types import Dictionaries, item_field

_MOST_UNSORTED = 0.03  # the share of a sorted list's steps that may go the other way


@dataclass(frozen=True, eq=False)
class SampleStatistics(Statistics):
    """Holds the values themselves, which only its own methods read."""

    values: pa.Array
    owner: np.ndarray  # whose each value is: its record's number, or its person's
    dictionaries: Dictionaries  # the order of some fields' labels
    sequence: np.ndarray | None = None  # each value's list, if it is in one
    keys: tuple[np.ndarray, ...] = ()  # for each key that repeats, each value's group
    identifiers: Mapping[Path, str] = field(default_factory=dict)  # of the fields of its level
    leads: bool = False  # whether it is the first field of its struct
    counted_by_key: bool = False
    share: float = 1.0
    named: bool = True

    @staticmethod
    def of(
        records: pa.Array, schema: pa.Schema, dictionaries: Dictionaries, declared: Declared, found: Survey
    ) -> SampleStatistics:
        owner = np.arange(len(records)) if found.people is None else found.people.groups
        record = pa.field("", pa.struct(schema), nullable=False)
        return SampleStatistics((), record, records.type, declared, records, owner, dictionaries)._with(found)

    def _with(self, found: Survey) -> SampleStatistics:
        return replace(self, keys=(*self.keys, *found.repeated), identifiers=found.identifiers)

    def _holding(self, values: pa.Array, own: pa.Field) -> SampleStatistics:
        return replace(self, values=values, type=values.type, field=own, leads=False, share=1.0)

    def _surveyed(self) -> SampleStatistics:
        if not self.named:
            return replace(self, identifiers={})
        return self._with(survey(self.values, self.path, self.declared, in_list=True))

    def _rows(self, rows: np.ndarray) -> SampleStatistics:
        sequence = None if self.sequence is None else self.sequence[rows]
        return replace(self, owner=self.owner[rows], sequence=sequence, keys=tuple(key[rows] for key in self.keys))

    def _filtered(self, keep: np.ndarray) -> SampleStatistics:
        return replace(self._rows(keep), values=self.values.filter(keep), share=keep.sum() / max(len(keep), 1))

    def present(self) -> SampleStatistics:
        return self._filtered(valid_rows(self.values)) if self.values.null_count else replace(self, share=1.0)

    def where(self, keep: Measure) -> SampleStatistics:
        """Neighbours in a list are no longer known to be so."""
        return replace(self._filtered(keep(self.values)), sequence=None)

    @cached_property
    def _fields(self) -> dict[str, SampleStatistics]:
        columns = enumerate(zip(self.stored_type, self.values.flatten(), strict=True))
        return {
            own.name: replace(self._holding(values, own), path=(*self.path, own.name), leads=not place)._counted()
            for place, (own, values) in columns
        }

    def fields(self) -> Mapping[str, SampleStatistics]:
        return self._fields

    def _counted(self) -> SampleStatistics:
        """What follows from a key is held by its keys, however many rows each has."""
        if self.is_public:
            return replace(self, owner=np.arange(len(self.values)))
        groups = followed_key(self.values, self.keys)
        return self if groups is None else replace(self, owner=groups, counted_by_key=True)

    def items(self) -> SampleStatistics:
        lengths, values = list_parts(self.values)
        sequence = np.repeat(np.arange(len(lengths)), lengths)
        items = self._rows(sequence)._holding(values, item_field(self.stored_type))
        return replace(items, sequence=sequence)._surveyed()

    def transformed(self, transform: Callable[[pa.Array], pa.Array], named: bool = True) -> SampleStatistics:
        values = transform(self.values)
        result = replace(self._holding(values, pa.field("", values.type)), dictionaries={}, share=self.share)
        return replace(result, named=named, declared=self.declared if named else Declared())._surveyed()

    @property
    def count(self) -> int:
        return len(self.values)

    @property
    def holders(self) -> int:
        return people_in(self.owner)

    @property
    def distinct(self) -> int:
        return pc.count_distinct(self.values).as_py() if len(self.values) else 0

    @property
    def presence(self) -> float:
        return self.share

    def shares(self, classify: Measure, classes: int) -> np.ndarray:
        return np.bincount(classify(self.values), minlength=classes) / max(len(self.values), 1)

    @property
    def identifier(self) -> str | None:
        return self.identifiers.get(self.path)

    @property
    def follows_key(self) -> bool:
        return self.counted_by_key

    def looks_like_key(self) -> bool:
        return looks_like_key(self.values, self.path[-1], self.leads)

    @property
    def _has_fixed_length(self) -> bool:
        return pa.types.is_fixed_size_binary(self.stored_type)

    def key_format(self) -> Keys:
        if not can_be_key(self.values):
            raise self.error(f"a key is an integer, a string or bytes, not {self.field.type}. Choose another codec.")
        return key_format(self.values, self.owner, self._has_fixed_length)

    def are_codes(self) -> bool:
        return are_codes(self.values.unique())

    def frame(self) -> tuple[str, str]:
        return find_frame(*distinct_values(self.values, self.owner))

    def frequencies(self, most: int) -> Frequencies:
        encoded = self.values.dictionary_encode()
        distinct, which = encoded.dictionary, encoded.indices.to_numpy()
        held = holders(which, self.owner, len(distinct))
        frequent = np.flatnonzero(held >= self.least_holders)
        frequent = frequent[~self._identifies(distinct.take(frequent))]
        frequent = frequent[np.argsort(-held[frequent], kind="stable")[:most]]
        labels, known = distinct.take(frequent), self.dictionaries.get(self.path)
        # Labels are sorted, since the order in which they first appear would say something of the first records.
        order = pc.sort_indices(labels if known is None else pc.index_in(labels, known))
        counts = np.bincount(which, minlength=len(distinct))[frequent][order.to_numpy()]
        return Frequencies(labels.take(order), np.append(len(which) - counts.sum(), counts) / max(len(which), 1))

    def _identifies(self, values: pa.Array) -> np.ndarray:
        if self.is_public or not is_string(values.type):
            return np.full(len(values), self.identifier is not None)
        if self.identifier in (None, "e-mail"):  # beside e-mails there may be a "system"
            return is_contact(values).to_numpy(zero_copy_only=False)
        return ~is_placeholder(values).to_numpy(zero_copy_only=False)

    def stand_ins(self, labels: pa.Array, count: int) -> tuple[StandIns, int]:
        originals = Originals(self.path, self.values, self.owner, self.identifier, self._has_fixed_length)
        return infer_stand_ins(originals, labels, count)

    def form(self) -> Form | None:
        if pa.types.is_dictionary(self.stored_type):  # whose index may have no room for new values
            return None
        form = find_form(self.values, self.owner, may_have_placeholder=self.share == 1)
        return None if form and self.identifier and pa.types.is_time(form.type) else form

    @cached_property
    def _finite(self) -> SampleStatistics:
        if not pa.types.is_floating(self.type) or (is_finite := np.isfinite(raw(self.values))).all():
            return self
        return self._filtered(is_finite)

    def grid(self, continuous: bool) -> Grid:
        return infer_grid(self._finite.values, self._finite.owner, continuous)

    def distribution(self, grid: Grid, landmarks: Landmarks, every_atom: bool, least_holders: int) -> Distribution:
        values, owner = self._finite.values, self._finite.owner
        numbers = grid.numbers(values)
        marginal = infer_marginal(numbers, owner, grid.whole, landmarks, every_atom, least_holders, grid.stride)
        distinct, first = np.unique(numbers, return_index=True)
        exact = np.isin(marginal.atoms, distinct)  # all are, unless values were rounded to the grid
        atoms = values.take(first[np.searchsorted(distinct, marginal.atoms[exact])])
        atoms = atoms if exact.all() else grid.to_arrow(marginal.atoms, self.type)
        return Distribution(marginal, atoms, _off_stride(numbers, grid))

    def steps(self, grid: Grid) -> Steps:
        if (own := self._finite).sequence is None:
            return Steps(False, None, 0.0)
        follows, numbers = np.flatnonzero(np.diff(own.sequence) == 0) + 1, grid.numbers(own.values)
        steps, owner = numbers[follows] - numbers[follows - 1], own.owner[follows]
        if people_in(owner) < MIN_RECORDS:
            return Steps(bool((steps < 0).any()), None, 0.0)
        falls, repeats = bool(np.sum(np.sign(steps)) < 0), float(np.mean(steps == 0))
        against, moves = steps > 0 if falls else steps < 0, np.count_nonzero(steps)
        is_dirt = people_in(owner[against]) <= most_odd(people_in(owner))
        if moves < EVIDENCE + 4 * against.sum() or not (is_dirt or against.sum() <= _MOST_UNSORTED * moves):
            return Steps(bool((steps < 0).any()), None, repeats)
        # What fewer than five show cannot be drawn at its rate, however few the others are.
        kept = ~against | (people_in(owner[against]) >= MIN_RECORDS)
        marginal = infer_steps(steps[kept], owner[kept], grid.whole, grid.stride, falls)
        is_drawn = ~np.isin(steps, marginal.atoms) | (numbers[follows - 1] % grid.stride != 0)
        return Steps(
            falls, marginal, repeats, float(against[kept].mean()), _off_stride(numbers[follows][is_drawn], grid)
        )

    def survival(self, cap: int) -> np.ndarray:
        lengths, _ = list_parts(self.values)
        if lengths.max(initial=0) > cap:
            raise too_long(self.path, lengths.max(), cap)
        return infer_survival(lengths, self.owner)

    def shape(self) -> Shape:
        return infer_shape(self.values, self.owner)

    def factors(self, grid: Grid) -> Factors:
        return infer_factors(self.values, self.owner, grid)


def _off_stride(numbers: np.ndarray, grid: Grid) -> float:
    return float(np.mean(np.round(numbers) % grid.stride != 0)) if grid.stride > 1 and len(numbers) else 0.0
