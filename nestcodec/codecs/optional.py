"""Values that may be missing, or may be one of a few labels instead."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from operator import itemgetter

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.categorical import NEVER, RARE, CategoricalCodec
from nestcodec.codecs.flag import Flag
from nestcodec.codecs.plan import Draw, Factual, Plan
from nestcodec.codecs.protocol import FIXED, Codec, Params, Socket
from nestcodec.codecs.values import Labelled, Nullable, masked
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree


def _sample_where(present: Array, codec: Codec, params: Params, noise: Noise, c: Array, plan: Plan) -> Draw:
    """Sample the inside of a `Nullable`. A value that was missing in fact has no factual counterpart."""
    factual = plan.factual
    if factual is not None:
        factual = factual._replace(value=factual.value.value, known=factual.known & factual.value.present)
    draw = codec.sample(params, noise, c, plan.but(active=plan.active & present, factual=factual))
    source = Nullable(present.astype(jnp.int32), draw.source) if plan.copies else None
    return Draw(Nullable(present, draw.value), source, masked(present, draw.embedding), draw.report)


@dataclass(frozen=True, eq=False, repr=False)
class OptionalCodec(Codec):
    """Any codec with a learned "is it null?": P(null | c) = 1 - p(c), and P(x | c) = p(c) P_inner(x | c).

    `share` is the part of the values that are present, where p starts. If it is 1, p stays 1: such a wrapper only
    lets a field run stacked with optional siblings.
    """

    inner: Codec
    share: float | None = None

    @property
    def embedding_size(self) -> int:
        return 1 + self.inner.embedding_size

    @property
    def signature(self) -> Hashable | None:
        return None if self.inner.signature is None else ("optional", self.inner.signature)

    @property
    def composite(self) -> bool:
        return self.inner.composite

    @property
    def children(self) -> Mapping[str, Codec]:
        return {"": self.inner}

    def describe(self, child: str | None = None) -> str:
        if self.share is None:
            return "Optional"
        return f"Optional({100 * (1 - self.share):.3g}% null)" if self.share < 1 else ""

    def blank(self, rows: int, room: float = 1) -> Nullable:
        return Nullable(jnp.zeros(rows, bool), self.inner.blank(rows, room))

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        share = 0.5 if self.share is None else self.share
        start = np.float32(-NEVER if share == 1 else np.log(share / (1 - share)))
        head = Flag.head(socket.condition_size).init(rng)
        return {"head": head, "inner": self.inner.init(rng, socket), FIXED: {"start": start}}

    def _flag(self, params: Params, c: Array) -> Flag:
        return Flag.read(params["head"], c, params[FIXED]["start"])

    def encode(self, params: Params, x: Nullable) -> tuple[Array, Tree]:
        embedding, h = self.inner.encode(params["inner"], x.value)
        return _with_null_mark(x.present, masked(x.present, embedding)), h

    def decode(self, params: Params, c: Array, h: Tree) -> Tree:
        return self._flag(params, c), self.inner.decode(params["inner"], c, h)

    def loss(self, params: Params, x: Nullable, d: Tree) -> Tree:
        return d[0].loss(x.present), masked(x.present, self.inner.loss(params["inner"], x.value, d[1]))

    def sample(self, params: Params, noise: Noise, c: Array, plan: Plan) -> Draw:
        gate, orders = (None, None) if plan.orders is None else plan.orders
        presence = factual = plan.factual
        if plan.factual is not None:
            value, (flag, d), known, source = plan.factual
            presence, factual = Factual(value.present, flag, known, source), Factual(value, d, known, source)
        present, report = self._flag(params, c).sample(noise.fold(0), gate, presence, plan.disturbed)
        inside = plan.but(orders=orders, factual=factual)
        draw = _sample_where(present, self.inner, params["inner"], noise.fold(1), c, inside)
        embedding = _with_null_mark(present, draw.embedding)
        return Draw(draw.value, draw.source, embedding, report.merge(draw.report, present))


def _with_null_mark(present: Array, embedding: Array) -> Array:
    return jnp.concatenate([jnp.where(present, 0.0, 1.0)[:, None], embedding], axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class EitherCodec(Codec):
    """A label, or else, in place of the rare class, a value from another codec.

    Text is a frequent string or a list of characters; a float is NaN, infinite or a number. The embedding
    shows the other value only if `reveals` is true.
    """

    labels: CategoricalCodec
    other: Codec
    reveals: bool = True
    name: str = "Either"

    @property
    def embedding_size(self) -> int:
        return self.labels.embedding_size + self.reveals * self.other.embedding_size

    @property
    def signature(self) -> Hashable | None:
        other = self.other.signature
        return None if other is None else ("either", self.labels.signature, other, self.reveals)

    @property
    def children(self) -> Mapping[str, Codec]:
        return {"frequent": self.labels, "otherwise": self.other}

    def describe(self, child: str | None = None) -> str:
        return "" if child is not None else self.name

    def blank(self, rows: int, room: float = 1) -> Tree:
        return Labelled(self.labels.blank(rows), Nullable(jnp.zeros(rows, bool), self.other.blank(rows, room)))

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        other = self.other.init(rng, socket._replace(embedded=socket.embedded and self.reveals))
        return {"labels": self.labels.init(rng, socket), "other": other}

    def _embed(self, label: Array, other: Array) -> Array:
        return jnp.concatenate([label, other], axis=1) if self.reveals else label

    def encode(self, params: Params, x: Tree) -> tuple[Array, Tree]:
        label, label_context = self.labels.encode(params["labels"], x[0])
        other, other_context = self.other.encode(params["other"], x[1].value)
        return self._embed(label, masked(x[1].present, other)), (label_context, other_context)

    def decode(self, params: Params, c: Array, h: Tree) -> Tree:
        return self.labels.decode(params["labels"], c, h[0]), self.other.decode(params["other"], c, h[1])

    def loss(self, params: Params, x: Tree, d: Tree) -> Tree:
        other = masked(x[1].present, self.other.loss(params["other"], x[1].value, d[1]))
        return self.labels.loss(params["labels"], x[0], d[0]), other

    def sample(self, params: Params, noise: Noise, c: Array, plan: Plan) -> Draw:
        label_plan, other_plan = (plan.but(previous=None).narrowed(itemgetter(part)) for part in (0, 1))
        label_plan = label_plan.but(previous=plan.previous, sibling=plan.sibling)
        label = self.labels.sample(params["labels"], noise.fold(0), c, label_plan)
        rare = label.value.number == RARE
        other = _sample_where(rare, self.other, params["other"], noise.fold(1), c, other_plan)
        return Draw(
            Labelled(label.value, other.value),
            Labelled(label.source, other.source) if plan.copies else None,
            self._embed(label.embedding, other.embedding),
            label.report.merge(other.report, rare),
        )
