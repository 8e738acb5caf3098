"""The binding of text: a frequent string is a class, and any other is spelled out."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs import CategoricalCodec, EitherCodec, ListCodec
from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.plan import Action
from nestcodec.codecs.values import Labelled, Nullable
from nestcodec.common.arrays import is_text, joined, make_lists, valid_rows
from nestcodec.common.names import Path
from nestcodec.schemas.bindings.base import Binding, Declaration, Place, Unseen, binds
from nestcodec.schemas.bindings.category import CategoryBinding
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.instructions import Instruction, Planning
from nestcodec.schemas.bindings.lists import ListBinding, with_lengths
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.bindings.special_float import SpecialFloatBinding
from nestcodec.schemas.characters import from_points, to_points, unlike
from nestcodec.schemas.statistics import Statistics

_CHARACTERS_A_PASS = 40_000  # that training spells at the least; of more data, three for each record
_UNLIMITED = 2**62


def _spelled(frame: Sequence[str], array: pa.Array, wanted: np.ndarray | None = None) -> pa.Array:
    """Give each string, less its frame, as a list of code points, which is empty if it is null or not `wanted`."""
    prefix, suffix = frame
    if prefix:
        array = pc.if_else(pc.starts_with(array, prefix), pc.utf8_slice_codeunits(array, len(prefix)), array)
    if suffix:
        array = pc.if_else(pc.ends_with(array, suffix), pc.utf8_slice_codeunits(array, 0, -len(suffix)), array)
    wanted = valid_rows(array) if wanted is None else wanted
    lengths, points = to_points(array.filter(wanted))
    all_lengths = np.zeros(len(array), np.int64)
    all_lengths[wanted] = lengths
    return make_lists(all_lengths, pa.array(points))


@binds(EitherCodec)
@dataclass(frozen=True, eq=False)
class TextBinding(Binding):
    """Training spells each distinct string once, so one that a record repeats is no easier to memorise.

    Of those it takes a random `share` on each pass, so that long text cannot stall a fit.
    """

    share: float = 1.0
    variety: int = _UNLIMITED  # the most spellings in a batch that the field's dictionary has room for
    frame: Sequence[str] = ("", "")  # the start and the end of every spelled string, which need no learning
    kind = "text"

    @property
    def leaf(self) -> CategoryBinding:
        return self.parts["frequent"]

    @property
    def spelling(self) -> ListBinding:
        return self.parts["otherwise"]

    @classmethod
    def declaration(cls, codec: EitherCodec) -> Declaration:
        return "text"

    @classmethod
    def around(cls, frequent: Binding, spelling: Binding, reveals: bool, share: float, variety: int) -> TextBinding:
        codec, parts = EitherCodec(frequent.codec, spelling.codec, reveals, "Text"), {"frequent": frequent}
        return cls(frequent.path, frequent.type, codec, share, variety, parts=parts | {"otherwise": spelling})

    @classmethod
    def fit(cls, codec: EitherCodec, statistics: Statistics) -> Binding:
        if not is_text(statistics.type):
            return SpecialFloatBinding.fit(codec, statistics)
        frequent = CategoryBinding.of_frequent(replace(codec.labels, draws_rare=True), statistics)
        rare, declared = statistics.where(frequent.is_rare), statistics.stored_type
        frame = rare.frame()
        rare = rare.transformed(partial(_spelled, frame), named=False)
        spelling = codec.other if isinstance(codec.other, ListCodec) else ListCodec(CategoricalCodec())
        spelling = with_lengths(
            spelling, rare, declared.byte_width if pa.types.is_fixed_size_binary(declared) else None
        )
        letters = rare.items()
        alphabet = CategoryBinding.of_frequent(CategoricalCodec(), letters)
        if not len(alphabet.labels):  # too few records to take even their letters from
            alphabet = alphabet.uniform(pa.array(list(string.ascii_lowercase.encode()), pa.uint32()))
        is_cause, budget = statistics.path in statistics.declared.causes, max(_CHARACTERS_A_PASS, 3 * statistics.count)
        share = 1.0 if is_cause else min(1.0, float(f"{budget / max(letters.count, 1):.1g}"))
        variety = 2 ** (declared.index_type.bit_width - 2) if pa.types.is_dictionary(declared) else _UNLIMITED
        return replace(
            cls.around(frequent, ListBinding.around(spelling, alphabet), is_cause, share, variety), frame=frame
        )

    @property
    def turn(self) -> int:
        return 2

    @property
    def needs_no_place(self) -> bool:
        return self.leaf.needs_no_place

    @property
    def varies_by_pass(self) -> bool:
        return self.share < 1

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Labelled:
        label = self.leaf.encode(array)
        wanted = np.asarray(label.number == RARE) & valid_rows(array)
        if rng is not None:
            distinct = array.dictionary_encode().indices.fill_null(-1).to_numpy()
            first = distinct > np.maximum.accumulate(np.append([-1], distinct[:-1]))
            wanted &= first & (rng.random(len(array)) < self.share)
        return Labelled(label, Nullable(wanted, self.spelling.encode(_spelled(self.frame, array, wanted))))

    def _framed(self, texts: pa.Array) -> pa.Array:
        return joined(self.frame[0], texts, self.frame[1]) if any(self.frame) else texts

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        (label, other), labels = drawn.value, self.leaf.labels
        lists = self.spelling.decode(Drawn(other.value), rendering)
        spelled = from_points(pc.list_value_length(lists).to_numpy(), lists.flatten().to_numpy(), labels.type)
        if self.leaf.codec.is_looked_up:
            spelled = unlike(spelled, lambda texts: ~self.leaf.is_rare(self._framed(texts)))
        spelled = self._framed(spelled)
        rare, rows = np.flatnonzero(label.number == RARE), label.number.astype(np.int64) - 1
        rows[rare] = len(labels) + rare[np.arange(len(rare)) % self.variety]
        array, labelled = pa.concat_arrays([labels, spelled]).take(rows), drawn.source and drawn.source.label
        rendering.note_copies(self.path, labelled)
        return drawn._replace(source=labelled).with_copies(array, rendering.exact.get(self.path))

    @property
    def completes(self) -> bool:
        return self.leaf.completes

    def complete(self, drawn: pa.Array, records: pa.Array, rendering: Rendering) -> pa.Array:
        return self.leaf.complete(drawn, records, rendering)

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Labelled:
        label = self.leaf.instruct(instructions, rows, planning)
        # A string that stays rare keeps its spelling, and one that is given brings its own.
        letters = [Instruction((), Action.KEEP, rows=np.zeros(rows, int))]
        for instruction in self.without_nulls(instructions, planning):
            if instruction.has_value and self.codec.reveals:
                letters.append(
                    instruction._replace(action=Action.SET, options=_spelled(self.frame, instruction.options))
                )
            elif instruction.action == Action.REDRAW:
                letters.append(instruction)
        return Labelled(label, self.spelling.instruct(letters, rows, Planning(planning.width, filling=())))

    def conditionals(self, observed: Observed) -> Iterator[Conditional]:
        """Any rare string counts as the rare class, which is drawn as a null."""
        [frequent] = self.leaf.conditionals(observed.child("frequent", observed.value.label))
        yield replace(frequent, decode=lambda x: self.leaf.labels.take(pa.array(x.number - 1, mask=x.number == RARE)))

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        yield from super().unseen(array)
        yield from self.spelling.unseen(_spelled(self.frame, array))

    def released_labels(self) -> dict[Path, pa.Array]:
        return {}

    def walk(self, as_drawn: bool = False) -> Iterator[Binding]:
        yield self  # its parts are no fields

    def settings(self) -> Json:
        limits = {"trained_share": self.share, "most_spellings": self.variety}
        parts = {"frequent": self.leaf.describe(), "spelling": self.spelling.describe()}
        return parts | limits | {"embeds_spelling": self.codec.reveals, "frame": self.frame}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        frequent, spelling = place.restore(node["frequent"]), place.restore(node["spelling"], pa.list_(pa.uint32()))
        text = cls.around(frequent, spelling, node["embeds_spelling"], node["trained_share"], node["most_spellings"])
        return replace(text, frame=tuple(node.get("frame", text.frame)))
