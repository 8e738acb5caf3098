"""The binding of categories: which values are stored, and what takes the place of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs import CategoricalCodec, NumericalCodec, key_codec, text_codec
from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.plan import Action
from nestcodec.codecs.values import Code
from nestcodec.common.arrays import beside, is_string, is_text, mapped_at, valid_rows
from nestcodec.common.names import Path
from nestcodec.errors import suggestion
from nestcodec.nn.types import Tree
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.bindings.base import Binding, Declaration, Place, binds, fit_as
from nestcodec.schemas.bindings.constant import NEARLY_ALL, is_unique_key
from nestcodec.schemas.bindings.form import FormBinding
from nestcodec.schemas.bindings.instructions import Instruction, Planning
from nestcodec.schemas.bindings.leaf import LeafBinding, describe_rules, restore_rules
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.metadata import has_fixed_labels
from nestcodec.schemas.stand_ins import UNLIMITED, StandIns, describe_stand_ins, field_seed, restore_stand_ins
from nestcodec.schemas.statistics import Statistics
from nestcodec.schemas.statistics.interface import Levels

MOST_CATEGORIES = 4095
_MOST_MADE_UP = 0.05  # the share of rare values from which they are modelled as text or numbers, if of many kinds
_MANY_NUMBERS = 50
_MANY_TEXTS = 500  # a network that learns to spell fewer learns them by heart
_IDENTIFIERS = {"key": "keys", "e-mail": "e-mails", "phone": "phone numbers", "address": "addresses", "name": "names"}


@binds(CategoricalCodec)
@dataclass(frozen=True, eq=False)
class CategoryBinding(LeafBinding):
    """Class k is `labels[k - 1]`. The rare class, if it is drawn, shows as one of the `stand_ins`.

    If it `equals` another field, it takes those values of that field for which it has no class.
    """

    labels: pa.Array
    stand_ins: StandIns | None = None
    equals: Path | None = field(default=None, kw_only=True)
    kind = "category"

    @classmethod
    def declaration(cls, codec: CategoricalCodec) -> Declaration:
        return "open" if codec.provisional else "category"

    @classmethod
    def of_frequent(cls, codec: CategoricalCodec, statistics: Statistics) -> CategoryBinding:
        """Give a class to each value that may be stored."""
        labels, shares = statistics.frequencies(MOST_CATEGORIES)
        ordered = getattr(statistics.stored_type, "ordered", False) if codec.ordered is None else codec.ordered
        note = f"{len(labels):,} {'ordered ' * ordered}value{'s' * (len(labels) != 1)}"
        fitted = CategoricalCodec(ordered, codec.rules, shares, codec.draws_rare, note=note)
        return cls(statistics.path, statistics.type, fitted, labels)

    def uniform(self, labels: pa.Array) -> CategoryBinding:
        """Take labels that owe nothing to the data."""
        shares = np.append([0], np.full(len(labels), 1 / len(labels)))
        return replace(self, labels=labels, codec=CategoricalCodec(shares=shares, note="too few records to learn from"))

    def is_rare(self, array: pa.Array) -> np.ndarray:
        return np.asarray(self.encode(array).number == RARE)

    @classmethod
    def fit(cls, codec: CategoricalCodec, statistics: Statistics) -> Binding:
        if pa.types.is_nested(statistics.type):
            raise statistics.misfit(codec)
        if codec.provisional and (form := statistics.form()) is not None:
            return FormBinding.of(form, statistics)
        if codec.provisional and is_unique_key(statistics):
            return fit_as(key_codec(), statistics)
        category = cls.of_frequent(codec, statistics)
        if pa.types.is_boolean(statistics.type):
            return category if len(category.labels) else category.uniform(pa.array([False, True]))
        rare = statistics.where(category.is_rare)
        # A network that learned to spell one person's values could give them back.
        is_personal = statistics.identifier or (statistics.follows_key and is_string(statistics.type))
        if codec.provisional and not is_personal and category._too_much_is_rare(rare):
            return fit_as(text_codec() if is_text(statistics.type) else NumericalCodec(), statistics)
        if not (is_personal or codec.provisional or len(category.labels)):
            raise statistics.error(
                f"no value is held by {MIN_RECORDS} records, so it has no categories. Drop it, model it as 'text' or a "
                "'number', or name it in public= (--public) if it is no secret."
            )
        is_dirt = len(category.labels) and rare.holders < MIN_RECORDS  # a few odd rows leave no trace
        return category if is_dirt else category._with_stand_ins(statistics, rare.distinct)

    def _too_much_is_rare(self, rare: Statistics) -> bool:
        share = 0 if has_fixed_labels(rare.stored_type) else self.codec.rare_share
        if is_text(self.type):
            is_many = share > _MOST_MADE_UP and rare.distinct >= _MANY_TEXTS
            # Codes are made from their templates, unless what they spell is a cause.
            return is_many and (self.path in rare.declared.causes or not rare.are_codes())
        return not len(self.labels) or share > 0.5 or (share > _MOST_MADE_UP and rare.distinct >= _MANY_NUMBERS)

    def _with_stand_ins(self, statistics: Statistics, kinds: int) -> CategoryBinding:
        source, count = statistics.stand_ins(
            self.labels, UNLIMITED if kinds >= NEARLY_ALL * statistics.count else kinds
        )
        if not count:  # the type has no value left
            return self
        identifier, share = statistics.identifier, self.codec.rare_share
        made_up = identifier and f"stand-ins for {_IDENTIFIERS.get(identifier, 'account numbers')}"
        if share == 1:
            note = made_up or "stand-ins for rare values"
        else:
            note = f"{self.codec.note}, {100 * share:.2g}% {made_up or 'rare, with stand-ins'}"
        return replace(self, stand_ins=source).with_settings(draws_rare=True, stand_ins=count, note=note)

    @property
    def needs_no_place(self) -> bool:
        return self.codec.rare_share > 0.5

    @property
    def levels(self) -> Levels:
        return Levels(lambda array: np.where(self.is_rare(array), np.nan, self.encode(array).number), are_classes=True)

    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Code:
        return Code(pc.index_in(array, self.labels).fill_null(RARE - 1).to_numpy() + np.int32(1))

    def to_arrow(self, value: Code, rendering: Rendering) -> pa.Array:
        numbers = np.asarray(value.number)
        if self.stand_ins is None:
            return self.labels.take(np.maximum(numbers - 1, 0))
        rare, rows = np.flatnonzero(numbers <= RARE), numbers - 1
        rows[rare] = len(self.labels) + np.arange(len(rare))
        stand_ins = self.made_up(self.stand_ins, -numbers[rare], field_seed(self.path))
        return pa.concat_arrays([self.labels, stand_ins]).take(rows)

    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        rendering.note_copies(self.path, drawn.source)
        return super().decode(drawn, rendering)

    @property
    def completes(self) -> bool:
        return self.equals is not None

    def complete(self, drawn: pa.Array, records: pa.Array, rendering: Rendering) -> pa.Array:
        theirs, copied = beside(records, self.path, self.equals or ()), rendering.copied[self.path]

        def mended(own: pa.Array) -> pa.Array:
            takes = valid_rows(own) & valid_rows(theirs) & self.is_rare(theirs) & (True if copied is None else ~copied)
            return pc.if_else(takes & (self.is_rare(own) | (not self.codec.draws_rare)), theirs, own)

        return mapped_at(records, self.path, mended)

    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Tree:
        own = super().instruct(instructions, rows, replace(planning, checks=False) if planning.takes_rare else planning)
        if not self.codec.draws_rare:  # a class that training hardly held says nothing of its causes
            own.action[own.ask_for(Action.GIVEN) & (own.options.number[:, 0] == RARE)] = Action.SET
        return own

    def check_value(self, values: pa.Array) -> None:
        if (rare := self.is_rare(values)).any():
            value, known = values[int(rare.argmax())].as_py(), self.labels.to_pylist()
            remedy = suggestion(str(value), map(str, known)) if is_text(self.type) else f"Choose from {known[:12]}."
            remedy = remedy if known else "If its values are no secret, fit with public= (--public)."
            raise self.error(f"{value!r} is not a category that {MIN_RECORDS} training records hold. {remedy}")

    @property
    def usual_values(self) -> pa.Array:
        return self.labels

    def released_labels(self) -> dict[Path, pa.Array]:
        if isinstance(self.stand_ins, pa.Array):
            return {self.path: pa.concat_arrays([self.labels, self.stand_ins])}
        return {self.path: self.labels} if self.stand_ins is None else {}

    def settings(self) -> Json:
        codec, source = self.codec, self.stand_ins
        return {
            "note": codec.note,
            "labels": self.labels,
            **describe_classes(codec),
            "draws_rare": codec.draws_rare,
            "is_looked_up": codec.is_looked_up,
            "equals": self.equals,
            "stand_ins": None if source is None else {"count": codec.stand_ins, **describe_stand_ins(source)},
            "ordered": bool(codec.ordered),
            "unique": codec.unique,
            **describe_rules(codec),
        }

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        made_up = node["stand_ins"] or {"count": 0, "values": None}
        settings = {name: node[name] for name in ("ordered", "draws_rare", "note")} | restore_rules(node)
        settings["unique"] = None if node.get("unique") is None else tuple(node["unique"])
        settings["is_looked_up"] = node.get("is_looked_up", False)
        codec = replace(restore_classes(node), stand_ins=made_up["count"], **settings)
        equals = node.get("equals") and tuple(node["equals"])
        return cls(place.path, place.type, codec, node["labels"], restore_stand_ins(made_up), equals=equals)


def describe_classes(codec: CategoricalCodec) -> Json:
    return {"shares": codec.shares, "least_share": codec.least_share, "vector_size": codec.embedding_size}


def restore_classes(node: Json) -> CategoricalCodec:
    return CategoricalCodec(shares=node["shares"], least_share=node["least_share"], vector_size=node["vector_size"])
