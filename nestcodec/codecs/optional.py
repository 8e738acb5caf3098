"""Values that may be missing."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.bernoulli import BERNOULLI, Bernoulli
from nestcodec.codecs.context import Context
from nestcodec.codecs.dependency import AGAINST_RULE, NEVER, NO_DEPENDENCIES, Dependencies
from nestcodec.codecs.plan import DRAWN, Draw, Plan
from nestcodec.codecs.protocol import FIXED, Codec, Loss, Params, Part, Socket
from nestcodec.codecs.values import Nullable, masked
from nestcodec.common.names import Path
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree


def sample_where(present: Array, codec: Codec, params: Params, noise: Noise, context: Context, plan: Plan) -> Draw:
    """Sample a `Nullable` whose presence is settled. The plan is for its inside, but for the factual value.

    A value that was missing in fact has no factual counterpart.
    """
    factual = plan.factual
    if factual is not None:
        factual = factual._replace(value=factual.value.value, known=factual.known & factual.value.present)
    draw = codec.sample(params, noise, context, plan.but(active=plan.active & present, factual=factual))
    # Its own source is the factual row, in which the host may find what stood for a missing value.
    row = DRAWN if plan.factual is None else jnp.where(plan.factual.known, plan.factual.source, DRAWN)
    source = Nullable(jnp.broadcast_to(row, present.shape).astype(jnp.int32), draw.source) if plan.copies else None
    return Draw(Nullable(present, draw.value), source, masked(present, draw.embedding), draw.report)


@dataclass(frozen=True, eq=False, repr=False)
class OptionalCodec(Codec):
    """Any codec with a learned "is it null?": P(null | c) = 1 - p(c), and P(x | c) = p(c) P_inner(x | c).

    `share` is the part of the values that are present, where p starts. If it is 1, p stays 1, and a null is scored as
    a broken rule. `dependencies` are the tables by which other fields decide between two classes: null and present.
    """

    inner: Codec
    share: float | None = None
    dependencies: Dependencies = NO_DEPENDENCIES
    note: str = ""

    @property
    def embedding_size(self) -> int:
        return 1 + self.inner.embedding_size

    @property
    def signature(self) -> Hashable | None:
        return None if self.inner.signature is None else ("optional", self.inner.signature, self.dependencies.needs)

    @property
    def references(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys([*self.inner.references, *self.dependencies.references]))

    def _inside(self, context: Context) -> Context:
        """Leave out its own references, unless `inner` serves a stack, whose members have unlike numbers of them."""
        if not self.dependencies.each or self.inner.signature is not None:
            return context
        return context._replace(references=context.references[: len(self.inner.references)])

    @property
    def composite(self) -> bool:
        return self.inner.composite

    @property
    def children(self) -> Mapping[str, Codec]:
        return {"": self.inner}

    def with_children(self, children: Mapping[str, Codec]) -> OptionalCodec:
        return replace(self, inner=children[""])

    def parts(self, params: Params, d: Nullable) -> Mapping[str, Part]:
        return {"": Part(self.inner, params["inner"], d.value)}

    def describe(self, child: str | None = None) -> str:
        if self.share is None:
            return "Optional"
        note = self.note and f"; {self.note}"
        return f"Optional({100 * (1 - self.share):.3g}% null{note})" if self.share < 1 else ""

    def blank(self, rows: int, capacity: float = 1) -> Nullable:
        return Nullable(jnp.zeros(rows, bool), self.inner.blank(rows, capacity))

    def init(self, rng: np.random.Generator, socket: Socket) -> Params:
        share = 0.5 if self.share is None else self.share
        logit = np.float32(-NEVER if share == 1 else np.log(share / (1 - share)))
        fixed = {"logit": logit} | self.dependencies.tables(self.references, 2)
        return {"head": BERNOULLI.init(rng, socket), "inner": self.inner.init(rng, socket), FIXED: fixed}

    def _presence(self, params: Params, context: Context, makes_up: bool = False) -> Bernoulli:
        """The odds of a forced answer are finite, but beyond any noise."""
        d = BERNOULLI.distribution(params["head"], context.vector, params[FIXED]["logit"])
        if (found := self.dependencies.look_up(params[FIXED], context.references, len(d.logit), 2)) is None:
            return d
        null, present = self.dependencies.penalties(params[FIXED], found, jnp.stack([0 * d.logit, d.logit]))
        forced = jnp.where(null < NEVER / 2, 1.0, jnp.where(present < NEVER / 2, -1.0, 0.0))
        if makes_up and found.made_up is not None:
            forced = jnp.where(found.made_up.known & (forced == 0), 2 * found.made_up.coarse - 1, forced)
        return d._replace(logit=jnp.where(forced == 0, d.logit + present - null, -AGAINST_RULE * forced))

    def embed(self, params: Params, x: Nullable, previous: Tree) -> tuple[Array, Tree]:
        embedding, h = self.inner.embed(params["inner"], x.value, previous)
        return _with_null_mark(x.present, masked(x.present, embedding)), h

    @property
    def embeds_references(self) -> bool:
        return self.inner.embeds_references

    def embed_beside(self, params: Params, x: Nullable, context: Context) -> tuple[Array, Tree]:
        embedding, h = self.inner.embed_beside(params["inner"], x.value, self._inside(context))
        return _with_null_mark(x.present, masked(x.present, embedding)), h

    def predict(self, params: Params, context: Context, h: Tree) -> Nullable:
        return Nullable(self._presence(params, context), self.inner.predict(params["inner"], self._inside(context), h))

    def loss(self, params: Params, x: Nullable, d: Nullable) -> Nullable:
        inner = masked(x.present, self.inner.loss(params["inner"], x.value, d.value))
        nats, roughness, _ = BERNOULLI.loss(None, x.present, d.present)
        return Nullable(Loss(jnp.where(nats > -NEVER / 2, -AGAINST_RULE, nats), roughness), inner)

    def sample(self, params: Params, noise: Noise, context: Context, plan: Plan) -> Draw:
        gate, inside = plan.narrowed(attrgetter("present")), plan.narrowed(attrgetter("value"))
        if plan.factual is not None and inside.factual is not None:
            inside = inside.but(factual=inside.factual._replace(value=plan.factual.value))
        present, report = BERNOULLI.answer(noise.fold(0), self._presence(params, context, plan.factual is None), gate)
        draw = sample_where(present, self.inner, params["inner"], noise.fold(1), self._inside(context), inside)
        embedding = _with_null_mark(present, draw.embedding)
        return Draw(draw.value, draw.source, embedding, report.merge(draw.report, present))


def _with_null_mark(present: Array, embedding: Array) -> Array:
    return jnp.concatenate([jnp.where(present, 0.0, 1.0)[:, None], embedding], axis=1)
