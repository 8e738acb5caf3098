"""Composites written from outside the package, whose values and all else are dictionaries."""

from dataclasses import dataclass

import jax.numpy as jnp

from nestcodec.codecs import Codec, Draw
from nestcodec.codecs.optional import sample_where
from nestcodec.codecs.values import Nullable, masked


@dataclass(frozen=True, eq=False, repr=False)
class Chain(Codec):
    """The second value depends on the first."""

    first: Codec
    second: Codec

    @property
    def embedding_size(self):
        return self.first.embedding_size + self.second.embedding_size

    def blank(self, rows, capacity=1):
        return {name: child.blank(rows, capacity) for name, child in self.children.items()}

    def init(self, rng, socket):
        wider = socket._replace(condition_size=socket.condition_size + self.first.embedding_size)
        return {"first": self.first.init(rng, socket._replace(embedded=True)), "second": self.second.init(rng, wider)}

    def embed(self, params, x, previous):
        parts = {
            name: child.embed(params[name], x[name], previous and previous[name])
            for name, child in self.children.items()
        }
        return jnp.hstack([embedding for embedding, _ in parts.values()]), parts

    def _context(self, name, context, *causes):
        return self.context_for(name, context, jnp.hstack([context.vector, *causes]))

    def predict(self, params, context, h):
        (cause, first), (_, second) = h["first"], h["second"]
        return {
            "first": self.first.predict(params["first"], self._context("first", context), first),
            "second": self.second.predict(params["second"], self._context("second", context, cause), second),
        }

    def loss(self, params, x, d):
        return {name: child.loss(params[name], x[name], d[name]) for name, child in self.children.items()}

    def sample(self, params, noise, context, plan):
        first = self.first.sample(params["first"], noise.fold(0), self._context("first", context), plan.part("first"))
        after = self._context("second", context, first.embedding)
        second = self.second.sample(params["second"], noise.fold(1), after, plan.part("second", first))
        return Draw.of_parts({"first": first, "second": second}, jnp.hstack([first.embedding, second.embedding]))


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Codec):
    """A value from `first` where `which` is class 1, and one from `second` where it is class 2."""

    which: Codec
    first: Codec
    second: Codec

    @property
    def _branches(self):
        return [(1, "first", self.first), (2, "second", self.second)]

    @property
    def embedding_size(self):
        return sum(child.embedding_size for child in self.children.values())

    def blank(self, rows, capacity=1):
        absent = {name: Nullable(jnp.zeros(rows, bool), one.blank(rows, capacity)) for _, name, one in self._branches}
        return {"which": self.which.blank(rows), **absent}

    def init(self, rng, socket):
        return {name: child.init(rng, socket) for name, child in self.children.items()}

    def embed(self, params, x, previous):
        embeddings, h = [self.which.embed(params["which"], x["which"], None)[0]], {"which": None}
        for _, name, child in self._branches:
            embedding, h[name] = child.embed(params[name], x[name].value, None)
            embeddings.append(masked(x[name].present, embedding))
        return jnp.hstack(embeddings), h

    def _context(self, name, context):
        return self.context_for(name, context._replace(previous=None), context.vector)

    def predict(self, params, context, h):
        children = self.children.items()
        return {name: child.predict(params[name], self._context(name, context), h[name]) for name, child in children}

    def loss(self, params, x, d):
        losses = {"which": self.which.loss(params["which"], x["which"], d["which"])}
        for _, name, child in self._branches:
            losses[name] = masked(x[name].present, child.loss(params[name], x[name].value, d[name]))
        return losses

    def sample(self, params, noise, context, plan):
        which = self.which.sample(params["which"], noise.fold(0), self._context("which", context), plan.part("which"))
        draws = {"which": which}
        for number, name, child in self._branches:
            chosen, inside = which.value.category == number, self._context(name, context)
            draw = sample_where(chosen, child, params[name], noise.fold(number), inside, plan.part(name))
            draws[name] = draw._replace(report=which.report.quiet(len(chosen)).merge(draw.report, chosen))
        return Draw.of_parts(draws, jnp.hstack([draw.embedding for draw in draws.values()]))
