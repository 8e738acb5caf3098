"""The bindings of made-up texts that must agree with other fields. The host writes them once records are whole.

No field reads such a text, so the device draws only whether it is there, and a number for it.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.plan import DRAWN
from nestcodec.common.arrays import is_string, joined, mapped_at, valid_rows, values_at
from nestcodec.common.names import Path
from nestcodec.privacy import vocabulary
from nestcodec.schemas.bindings.base import Binding, Place, binds
from nestcodec.schemas.bindings.category import CategoryBinding
from nestcodec.schemas.bindings.constant import ConstantBinding
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.bindings.text import TextBinding
from nestcodec.schemas.characters import hashed
from nestcodec.schemas.personal.names import FEMALE, MALE, UNKNOWN, Names
from nestcodec.schemas.stand_ins import field_seed
from nestcodec.schemas.templates import random_bits


def as_text(values: pa.Array, width: int = 0) -> pa.Array:
    """Spell a key or a label. A number is padded with zeros to `width`."""
    return pc.utf8_lpad(values.cast(pa.large_string()), width, "0")


def sexes_in(values: pa.Array, name: str) -> np.ndarray:
    """Read labels such as "F" or "Mrs.", or the yes and no of a field that is named after one sex."""
    texts = pc.utf8_trim(pc.utf8_lower(as_text(values)), " .")
    men, women = vocabulary.MALE, vocabulary.FEMALE
    if name in men | women:
        men, women = (vocabulary.YES, vocabulary.NO) if name in men else (vocabulary.NO, vocabulary.YES)
    marks = [pc.is_in(texts, pa.array(sorted(own), texts.type)).to_numpy(False) for own in (men, women)]
    return np.select(marks, [MALE, FEMALE], UNKNOWN)


def _rewritten(records: pa.Array, path: Path, rows: np.ndarray, texts: pa.Array) -> pa.Array:
    order = np.where(rows, len(rows) + np.cumsum(rows) - 1, np.arange(len(rows)))
    return mapped_at(records, path, lambda array: pa.concat_arrays([array, texts]).take(order))


@binds()
@dataclass(frozen=True, eq=False, kw_only=True)
class PersonBinding(CategoryBinding):
    """One of the fields that describe a person. All take the stand-in of one number.

    Attributes:
        members: those fields. The first that drew a stand-in gives the number.
        key: a field whose value gives the number instead, so that its rows have one person.
        sex: a field that given names suit, with the word of its name that says how to read it.
    """

    members: tuple[Path, ...]
    key: Path | None
    sex: tuple[Path, str] | None
    kind = "person"
    completion_turn = 1

    @classmethod
    def of(cls, category: Binding, **settings: Any) -> Self:
        return cls.recast(category, **settings)

    @property
    def completes(self) -> bool:
        return True

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        is_drawn = True if drawn.source is None else np.asarray(drawn.source) == DRAWN
        rendering.stand_ins[self.path] = np.where(is_drawn, -np.asarray(drawn.value.number, np.int64), -1)
        return super().decode(drawn, rendering)

    def complete(self, drawn: pa.Array, records: pa.Array, rendering: Rendering) -> pa.Array:
        rows = (rendering.stand_ins[self.path] >= 0) & valid_rows(values_at(records, self.path))
        drawn_numbers = [rendering.stand_ins[path] for path in self.members]
        numbers = np.select([own >= 0 for own in drawn_numbers], drawn_numbers)
        if self.key is not None:
            keys = values_at(records, self.key)
            numbers = np.where(valid_rows(keys), hashed(as_text(keys)), numbers)
        source, seed = self.stand_ins, field_seed(self.path)
        if self.sex is not None and isinstance(source, Names):
            sexes = sexes_in(values_at(records, self.sex[0]), self.sex[1])[rows]
            return _rewritten(records, self.path, rows, source.values(numbers[rows], seed, self.type, sexes))
        return _rewritten(records, self.path, rows, self.made_up(source, numbers[rows], seed))

    def settings(self) -> Json:
        return super().settings() | {"person": {"members": self.members, "key": self.key, "sex": self.sex}}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        members, key, sex = (node["person"][name] for name in ("members", "key", "sex"))
        paths = {"members": tuple(map(tuple, members)), "key": key and tuple(key)}
        return cls.of(CategoryBinding.restore(node, place), **paths, sex=sex and (tuple(sex[0]), sex[1]))


class Join(NamedTuple):
    """A text is `frame[0]`, the first source, `frame[1]` and so on, in all but a share of `exceptions`."""

    frame: tuple[str, ...]
    sources: tuple[Path, ...]
    widths: tuple[int, ...]  # to which zeros pad each source
    exceptions: float = 0.0
    depth: int = 0  # of the joins among its sources

    def texts(self, columns: list[pa.Array]) -> pa.Array:
        spelled = [as_text(column, width) for column, width in zip(columns, self.widths, strict=True)]
        return joined(*(part for pair in zip(self.frame, [*spelled, ""], strict=True) for part in pair))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Joined(Binding):
    """Holds other fields' values in a constant frame. Exceptions, and rows that lack a source, keep their own draw."""

    join: Join
    plain: ClassVar[type[Binding]]

    @property
    def completes(self) -> bool:
        return True

    @property
    def completion_turn(self) -> int:  # type: ignore[override]
        return 2 + self.join.depth

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        source = getattr(drawn.source, "label", drawn.source)
        rendering.sources[self.path] = None if source is None else np.asarray(source)
        return super().decode(drawn, rendering)  # type: ignore[safe-super]

    def _texts(self, records: pa.Array) -> pa.Array:
        return self.join.texts([values_at(records, at) for at in self.join.sources])

    def complete(self, drawn: pa.Array, records: pa.Array, rendering: Rendering) -> pa.Array:
        own, texts, source = values_at(records, self.path), self._texts(records), rendering.sources[self.path]
        rows = random_bits(field_seed(self.path), hashed(texts)) >= self.join.exceptions * 2**32
        rows &= True if source is None else source == DRAWN
        if source is not None and rendering.factual is not None:  # a real text that kept the rule goes on keeping it
            before = self._texts(rendering.factual)
            before = before.take(pa.array(source, mask=(source < 0) | (source >= len(before))))
            rows |= pc.equal(before, own).fill_null(False).to_numpy(False)
        rows &= valid_rows(own) & valid_rows(texts)
        return _rewritten(records, self.path, rows, texts.filter(rows))

    def released_labels(self) -> dict[Path, pa.Array]:
        return {}

    def settings(self) -> Json:
        return super().settings() | {"join": self.join._asdict()}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        join = Join(**node["join"])
        return cls.recast(cls.plain.restore(node, place), join=join._replace(sources=tuple(map(tuple, join.sources))))


@binds()
@dataclass(frozen=True, eq=False, kw_only=True)
class JoinedKey(_Joined, ConstantBinding):
    kind, plain = "joined key", ConstantBinding


@binds()
@dataclass(frozen=True, eq=False, kw_only=True)
class JoinedCategory(_Joined, CategoryBinding):
    kind, plain = "joined category", CategoryBinding


@binds()
@dataclass(frozen=True, eq=False, kw_only=True)
class JoinedText(_Joined, TextBinding):
    kind, plain = "joined text", TextBinding


_JOINED: dict[type, type[Binding]] = {cls.plain: cls for cls in (JoinedKey, JoinedCategory, JoinedText)}


def can_be_joined(binding: Binding) -> bool:
    return type(binding) in _JOINED and is_string(binding.type) and binding.needs_no_place


def with_join(binding: Binding, join: Join) -> Binding:
    return _JOINED[type(binding)].recast(binding, join=join)
