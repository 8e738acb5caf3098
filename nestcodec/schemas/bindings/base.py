"""The host's side of a fitted codec. Bindings form a tree beside the codecs', over Arrow arrays of plain types."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from nestcodec.codecs import Codec, LeafCodec
from nestcodec.codecs.protocol import total_loss
from nestcodec.common.arrays import valid_rows
from nestcodec.common.names import Path, field_error
from nestcodec.errors import NestcodecError
from nestcodec.nn.types import Array, Tree
from nestcodec.schemas.bindings.conditional import Conditional, Observed
from nestcodec.schemas.bindings.instructions import Instruction, Planning
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Classes, Json, describe_codec, describe_setting, restore_setting
from nestcodec.schemas.paths import Span
from nestcodec.schemas.statistics import Statistics

Declaration = Literal["open", "key", "constant", "text", "category", "number"]
_BY_CODEC: dict[type, type[Binding]] = {}
_BY_KIND: dict[tuple[str, int], type[Binding]] = {}


class Unseen(NamedTuple):
    """Rows that hold something of which training had none, and to which the model gives no probability."""

    path: Path
    what: str
    rows: np.ndarray


class Structure(NamedTuple):
    """How a binding's parts depend on each other.

    Attributes:
        steps: the field name or the list position by which a path reaches each part.
        parents: of each part, with the parts in the order that they are drawn.
        is_causal: whether that order is causal, so that `do` may set one part.
        edges: those of the user's graph, as paths from the parts. They may say more than `parents` does.
        blocks: sets of parts with no causal order among them.
        sinks: parts, such as keys, that no intervention on the others moves.
    """

    steps: Mapping[str, str | Span]
    parents: Mapping[str, Sequence[str]]
    is_causal: bool = False
    edges: Sequence[tuple[Path, Path]] = ()
    blocks: Sequence[Sequence[str]] = ()
    sinks: Sequence[str] = ()


class Place(NamedTuple):
    """Where a saved mechanism stands in the record, with the field's plain type and the user's own classes."""

    path: Path
    type: pa.DataType
    classes: Classes

    def restore(self, node: Json, kind: pa.DataType = None, *names: str) -> Any:
        """Build the binding that a node describes: here, or with another type and under further `names`."""
        place = Place((*self.path, *names), self.type if kind is None else kind, self.classes)
        if (cls := _BY_KIND.get((node["kind"], node["version"]))) is None:
            raise field_error(
                place.path, f"this release lacks version {node['version']} of {node['kind']!r}. Upgrade it."
            )
        return cls.restore(node, place)


@dataclass(frozen=True, eq=False)
class Binding(ABC):
    """Says how one kind of codec is fitted, converts to and from Arrow, what it depends on, and how it is saved.

    Attributes:
        type: the field's plain type.
        parts: the bindings of the codec's children, under the same names.
    """

    path: Path
    type: pa.DataType
    codec: Any
    parts: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    kind: ClassVar[str] = "own"  # its tag in a model file
    version: ClassVar[int] = 1
    completion_turn: ClassVar[int] = 0  # those with a later one `complete` later

    # Fitting.

    @classmethod
    def takes_lists(cls, codec: Any) -> bool:
        """Say whether, given for a list, the codec models the whole list rather than each item."""
        return False

    @classmethod
    def declaration(cls, codec: Any) -> Declaration | None:
        """Say what the choice of this unfitted codec says of its field. None leaves that to its children."""
        return None

    @classmethod
    @abstractmethod
    def fit(cls, codec: Any, statistics: Statistics) -> Binding:
        """Resolve the codec's settings for values that are not null. The result may be of another kind."""

    def with_codec(self, codec: Codec) -> Self:
        """Take a codec whose settings differ in nothing that the host knows of."""
        parts = {name: part.with_codec(codec.children[name]) for name, part in self.parts.items()}
        return replace(self, codec=codec, parts=parts)

    def with_part(self, name: str, part: Binding) -> Self:
        codec = self.codec.with_children({**self.codec.children, name: part.codec})
        return replace(self, codec=codec, parts={**self.parts, name: part})

    def settled(self) -> Binding:
        """Fix how the structs in it are run, once nothing more will change."""
        parts = {name: part.settled() for name, part in self.parts.items()}
        if all(parts[name] is part for name, part in self.parts.items()):
            return self
        codecs = {**self.codec.children, **{name: part.codec for name, part in parts.items()}}
        return replace(self, codec=self.codec.with_children(codecs), parts=parts)

    @property
    def leaf(self) -> Any:
        """The `LeafBinding` whose number or class is the field's exact value, if it has one."""
        return None

    def with_leaf(self, leaf: Binding) -> Binding:
        name = next(name for name, part in self.parts.items() if part.leaf is not None)
        return self.with_part(name, self.parts[name].with_leaf(leaf))

    @property
    def turn(self) -> int:
        """When a plain struct draws it: 0 for what sorts a list, 1 for a leaf, 2 for a text, 3 for the rest."""
        return 3 if self.codec.composite else 1

    @property
    def needs_no_place(self) -> bool:
        """Whether it tells so little, as a key does, that a graph may leave it out."""
        return False

    @property
    def is_key(self) -> bool:
        """Whether its values are made up, one for each row."""
        return False

    # To the device and back.

    @abstractmethod
    def encode(self, array: pa.Array, rng: np.random.Generator | None = None) -> Tree:
        """Give the codec's value, with a placeholder for each null. With `rng`, give it as training should see it."""

    @property
    def varies_by_pass(self) -> bool:
        """Whether training should encode the records anew for each pass."""
        return any(part.varies_by_pass for part in self.parts.values())

    @abstractmethod
    def decode(self, drawn: Drawn, rendering: Rendering) -> pa.Array:
        """Turn a draw into an array. Whatever has a source is copied exactly."""

    @property
    def completes(self) -> bool:
        """Whether it has the last word on its values, in `complete`, once whole records are decoded."""
        return False

    def complete(self, drawn: pa.Array, records: pa.Array, rendering: Rendering) -> pa.Array:
        """Give `records` with this field mended. They are those that were `drawn`, as earlier fields mended them."""
        return records

    @abstractmethod
    def instruct(self, instructions: Sequence[Instruction], rows: int, planning: Planning) -> Tree:
        """Give the codec's `Plan.instructions`. Later instructions override earlier ones."""

    def without_nulls(self, instructions: Sequence[Instruction], planning: Planning) -> list[Instruction]:
        """Refuse a null for a field that cannot be null, unless the null is there to be filled."""
        kept = []
        for instruction in instructions:
            if instruction.has_value and instruction.options.null_count:
                present = instruction.present_options()
                if (instruction.applies & (present == 0)).any() and not planning.fills(self.path):
                    remedy = "Give a value." if planning.filling is None else "Add it to the fields to impute."
                    raise self.error(f"it was never null in training, so the model cannot make it null. {remedy}")
                instruction = instruction.where(present > 0)._replace(choices=max(present.max(initial=0), 1))
            kept.append(instruction)
        return kept

    def losses(self, losses: Tree) -> Iterator[tuple[Path, Array]]:
        """Split the codec's losses by field. A path may come more than once."""
        yield self.path, total_loss(losses)

    @abstractmethod
    def conditionals(self, observed: Observed) -> Iterator[Conditional]: ...

    def unseen(self, array: pa.Array) -> Iterator[Unseen]:
        if array.null_count:
            yield Unseen(self.path, "a null", np.flatnonzero(~valid_rows(array)))

    def released_labels(self) -> dict[Path, pa.Array]:
        """Give every value that can be drawn, for each field that has a closed set of them."""
        return {path: labels for part in self.parts.values() for path, labels in part.released_labels().items()}

    def check_value(self, values: pa.Array) -> None:  # noqa: B027 (optional)
        """Refuse values, none of them null, that the field can never take."""

    def warn_of(self, rendering: Rendering) -> None:  # noqa: B027 (optional)
        """Warn of whatever a finished query gives reason to doubt."""

    # What it depends on.

    @property
    def content(self) -> Binding:
        """The binding itself, or the one inside if this adds nothing that a path could name."""
        return self

    @property
    def structure(self) -> Structure | None:
        """How its parts depend on each other, if paths name them."""
        return None

    @property
    def item(self) -> Binding | None:
        """The binding of its items, if it is a list in which each follows from the earlier ones."""
        return None

    @property
    def skippable(self) -> frozenset[str]:
        """The parts that `Plan.skipped` may name, to save drawing them."""
        return frozenset()

    @property
    def runs_backwards(self) -> bool | None:
        """Whether it is ever earlier than in the previous item of its list, if it is a date or a time."""
        return None

    def walk(self, as_drawn: bool = False) -> Iterator[Binding]:
        """Give it and all inside it, in the schema's order or in that of drawing."""
        yield self
        structure = self.structure if as_drawn else None
        for name in self.parts if structure is None else structure.parents:
            yield from self.parts[name].walk(as_drawn)

    # Saving. By default a codec is saved as its class name and its fields, and a binding as its own further fields.

    @classmethod
    def recast(cls, binding: Binding, **settings: Any) -> Self:
        """Make one of this kind from the settings that it shares with another, and from these."""
        names = {own.name for own in dataclasses.fields(cls)} & {own.name for own in dataclasses.fields(binding)}
        return cls(**{name: getattr(binding, name) for name in names} | settings)

    def describe(self) -> Json:
        """Give the mechanism's node in the model file."""
        return {"kind": self.kind, "version": self.version, **self.settings()}

    def settings(self) -> Json:
        common = {own.name for own in dataclasses.fields(Binding)}
        names = [own.name for own in dataclasses.fields(self) if own.name not in common]
        return {
            "codec": describe_codec(self.codec),
            "binding": [[name, describe_setting(getattr(self, name))] for name in names],
            "parts": [[name, pa.schema([("", part.type)]), part.describe()] for name, part in self.parts.items()],
        }

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        """Undo `describe`. Every setting comes from the node, and none from today's defaults."""
        parts = {name: place.restore(part, schema.field(0).type) for name, schema, part in node["parts"]}
        codec = restore_setting(node["codec"], place.classes, {name: part.codec for name, part in parts.items()})
        settings = dict(restore_setting(node["binding"], place.classes, {}))
        return binding_class(codec)(place.path, place.type, codec, parts=parts, **settings)

    def error(self, message: str) -> NestcodecError:
        return field_error(self.path, message)


_BY_KIND[Binding.kind, Binding.version] = Binding  # type: ignore[type-abstract]


def binds[Bound: type[Binding]](*codecs: type) -> Callable[[Bound], Bound]:
    """Register a binding for these classes of codec, and their subclasses."""

    def register(cls: Bound) -> Bound:
        _BY_CODEC.update(dict.fromkeys(codecs, cls))
        _BY_KIND.setdefault((cls.kind, cls.version), cls)
        return cls

    return register


def binding_class(codec: Codec) -> Any:
    """A codec that has no binding of its own is taken to be a number, or if it has a child, a wrapper of that."""
    found = next(_BY_CODEC[cls] for cls in type(codec).__mro__ if cls in _BY_CODEC)
    return _BY_CODEC[LeafCodec] if found is _BY_CODEC[Codec] and not codec.children else found


def fit_as(codec: Codec, statistics: Statistics) -> Binding:
    return binding_class(codec).fit(codec, statistics)
