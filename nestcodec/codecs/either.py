"""Values that are one of a few labels, or else something open-ended."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.categorical import RARE, CategoricalCodec
from nestcodec.codecs.context import Context
from nestcodec.codecs.lists import ListCodec
from nestcodec.codecs.optional import sample_where
from nestcodec.codecs.plan import Draw, Plan
from nestcodec.codecs.protocol import Codec, Family, Params, Part, Socket
from nestcodec.codecs.values import Labelled, Nullable, masked
from nestcodec.common.names import Path
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree

# A text takes far longer to compile than a leaf, so it is worth more padding.
_CHARACTERS_WORTH_A_COMPILATION = 48
_CLASSES_WORTH_A_COMPILATION = 4096


@dataclass(frozen=True, eq=False, repr=False)
class EitherCodec(Codec):
    """A label, or else, in place of the rare class, a value from another codec.

    Text is a frequent string or a list of characters; a float is NaN, infinite or a number. The embedding
    shows the other value only if `reveals` is true. Only the label reads exact values from the context.
    """

    labels: CategoricalCodec
    other: Codec
    reveals: bool = True
    name: str = "Either"

    @property
    def embedding_size(self) -> int:
        return self.labels.embedding_size + self.reveals * self.other.embedding_size

    @property
    def children(self) -> Mapping[str, Codec]:
        return {"frequent": self.labels, "otherwise": self.other}

    def with_children(self, children: Mapping[str, Any]) -> EitherCodec:
        return replace(self, labels=children["frequent"], other=children["otherwise"])

    def parts(self, params: Params, d: Labelled) -> Mapping[str, Part]:
        frequent, otherwise = Part(self.labels, params["labels"], d.label), Part(self.other, params["other"], d.other)
        return {"frequent": frequent, "otherwise": otherwise}

    @property
    def references(self) -> tuple[Path, ...]:
        return self.labels.references

    @property
    def signature(self) -> Hashable | None:
        other = self.other.signature
        return None if other is None else ("either", self.labels.signature, other, self.reveals)

    @property
    def family(self) -> Family | None:
        if self.reveals or not isinstance(self.other, ListCodec) or (letters := self.other.item.family) is None:
            return None
        length, classes = self.other.mean_length, self.labels.sizes.classes
        sizes = (length, _CHARACTERS_WORTH_A_COMPILATION), (classes, _CLASSES_WORTH_A_COMPILATION)
        return Family(("text", self.labels.family.key, letters.key), sizes)

    def padded(self, siblings: Sequence[EitherCodec]) -> EitherCodec:
        if len(siblings) == 1:
            return self
        labels = self.labels.padded([sibling.labels for sibling in siblings])
        return replace(self, labels=labels, other=self.other.padded([sibling.other for sibling in siblings]))

    def describe(self, child: str | None = None) -> str:
        return "" if child is not None else self.name

    def blank(self, rows: int, capacity: float = 1) -> Labelled:
        return Labelled(self.labels.blank(rows), Nullable(jnp.zeros(rows, bool), self.other.blank(rows, capacity)))

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        other = self.other.init(rng, socket._replace(embedded=socket.embedded and self.reveals))
        return {"labels": self.labels.init(rng, socket), "other": other}

    def _joined(self, label: Array, other: Array) -> Array:
        return jnp.concatenate([label, other], axis=1) if self.reveals else label

    def embed(self, params: Params, x: Labelled, previous: Tree) -> tuple[Array, Tree]:
        label, _ = self.labels.embed(params["labels"], x.label, previous)
        other, h = self.other.embed(params["other"], x.other.value, None)
        return self._joined(label, masked(x.other.present, other)), h

    def predict(self, params: Params, context: Context, h: Tree) -> Labelled:
        label = self.labels.predict(params["labels"], context, None)
        return Labelled(label, self.other.predict(params["other"], Context(context.vector), h))

    def loss(self, params: Params, x: Labelled, d: Labelled) -> Labelled:
        other = masked(x.other.present, self.other.loss(params["other"], x.other.value, d.other))
        return Labelled(self.labels.loss(params["labels"], x.label, d.label), other)

    def sample(self, params: Params, noise: Noise, context: Context, plan: Plan) -> Draw:
        label = self.labels.sample(params["labels"], noise.fold(0), context, plan.narrowed(attrgetter("label")))
        rare, inside = label.value.category == RARE, plan.narrowed(attrgetter("other"))
        other = sample_where(rare, self.other, params["other"], noise.fold(1), Context(context.vector), inside)
        return Draw(
            Labelled(label.value, other.value),
            Labelled(label.source, other.source) if plan.copies else None,
            self._joined(label.embedding, other.embedding),
            label.report.merge(other.report, rare),
        )


def text_codec() -> EitherCodec:
    """A frequent string, or else a list of characters."""
    return EitherCodec(CategoricalCodec(), ListCodec(CategoricalCodec()), reveals=False, name="Text")
