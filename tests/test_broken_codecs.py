"""Each law catches a codec that is built to break it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import ndtri
from jax.scipy.stats import norm
from own_codec import PoissonCodec
from small_composites import Chain

import nestcodec as nc
from nestcodec import testing
from nestcodec.codecs import WrapperCodec
from nestcodec.codecs.plan import Action, Draw, ItemInstructions, ListInstructions
from nestcodec.codecs.values import Nullable


@dataclass(frozen=True, eq=False, repr=False)
class Count(PoissonCodec):
    fault: str = ""

    def loss(self, params, x, rate):
        return super().loss(params, x, rate) + 0.3 * (self.fault == "unnormalised")

    def draw(self, params, noise, rate):
        noise = noise._replace(low=jnp.roll(noise.low, 1)) if self.fault == "reads its neighbours" else noise
        return super().draw(params, noise, rate * (1.3 if self.fault == "biased" else 1))

    def carry(self, params, noise, x, factual, rate):
        return x if self.fault == "stubborn" else super().carry(params, noise, x, factual, rate)

    def sample(self, params, noise, context, plan):
        draw = super().sample(params, noise, context, plan)
        if self.fault == "embeds otherwise":
            return draw._replace(embedding=draw.value[:, None])
        if self.fault == "embeds its free draw":
            return draw._replace(
                embedding=super().sample(params, noise, context, plan.but(instructions=None)).embedding
            )
        if self.fault == "weights what is set" and plan.instructions is not None:
            log_weight = jnp.where(plan.instructions.ask_for(Action.SET), -1.0, draw.report.log_weight)
            return draw._replace(report=draw.report._replace(log_weight=log_weight))
        return draw


@dataclass(frozen=True, eq=False, repr=False)
class Normal(PoissonCodec):
    """With `whole`, it is rounded to a grid so fine that no value is common."""

    fault: str = ""
    whole: bool = False

    @property
    def spread(self):
        return 300.0 if self.whole else 1.0

    def encode(self, params, x):
        return jnp.tanh(x[:, None] / self.spread), None

    def decode(self, params, c, h):
        return jnp.log(super().decode(params, c, h))

    def loss(self, params, x, mean):
        return 0.3 * (self.fault == "unnormalised") - norm.logpdf(x, mean, self.spread)

    def log_prob(self, params, x, mean):
        return super().log_prob(params, x, mean + (self.fault == "has two densities"))

    def draw(self, params, noise, mean):
        x = mean + self.spread * ndtri(noise.uniform())
        return jnp.round(x) if self.whole else x

    def shift(self, x, delta):
        return x - delta if self.fault == "shifts backwards" else x + delta

    def draw_between(self, params, noise, mean, low, high):
        x, log_mass = self.draw(params, noise, mean), jnp.log(norm.cdf(high, mean) - norm.cdf(low, mean))
        if self.fault == "clips to a range":
            return jnp.clip(x, low, high), log_mass
        if self.fault == "ignores a range":
            return x, log_mass
        return super().draw_between(params, noise, mean, low, high)


@dataclass(frozen=True, eq=False, repr=False)
class Maybe(nc.OptionalCodec):
    fault: str = ""

    def loss(self, params, x, d):
        return super().loss(params, x, d), jnp.where(x.present, 0.3 * (self.fault == "overcharges values"), 0.0)

    def sample(self, params, noise, context, plan):
        if self.fault == "ignores its gate" and plan.instructions is not None:
            gate, inside = plan.instructions
            plan = plan.but(instructions=Nullable(gate._replace(action=0 * gate.action), inside))
        return super().sample(params, noise, context, plan)


@dataclass(frozen=True, eq=False, repr=False)
class Several(nc.ListCodec):
    """Forces the items that are given to exist, and forgets that they might not have."""

    def sample(self, params, noise, context, plan):
        if plan.instructions is not None:
            positions, (gate, items) = plan.instructions.positions, plan.instructions.positions.items
            gate = gate._replace(action=jnp.where(gate.ask_for(Action.GIVEN), int(Action.SET), gate.action))
            plan = plan.but(instructions=ListInstructions(positions._replace(items=ItemInstructions(gate, items))))
        return super().sample(params, noise, context, plan)


@dataclass(frozen=True, eq=False, repr=False)
class Leaky(nc.CausalStructCodec):
    """Draws its first field afresh when its second has an instruction."""

    def sample(self, params, noise, context, plan):
        draw, again = (super(Leaky, self).sample(params, keys, context, plan) for keys in (noise, noise.fold(7)))
        if plan.instructions is None:
            return draw
        first = jnp.where(plan.instructions["second"].action > 0, again.value["first"], draw.value["first"])
        return draw._replace(value=self.pack({**draw.value, "first": first}))


@dataclass(frozen=True, eq=False, repr=False)
class Pair(nc.Codec):
    """Two independent values, in a layout of its own."""

    part: nc.Codec
    embedding_size = 2

    @property
    def children(self):
        return {"": self.part}

    def blank(self, rows, capacity=1):
        return [self.part.blank(rows)] * 2

    def init(self, rng, socket):
        return self.part.init(rng, socket)

    def embed(self, params, x, previous):
        return jnp.hstack([self.part.embed(params, one, None)[0] for one in x]), None

    def predict(self, params, context, h):
        return self.part.predict(params, context, h)

    def loss(self, params, x, d):
        return [self.part.loss(params, one, d) for one in x]

    def _plan(self, plan, number):
        return plan.but(factual=plan.factual and plan.factual._replace(value=plan.factual.value[number]))

    def sample(self, params, noise, context, plan):
        first, second = (self.part.sample(params, noise.fold(n), context, self._plan(plan, n)) for n in range(2))
        values = [first.value, second.value]
        return Draw(values, None, self.embed(params, values, None)[0], first.report.merge(second.report))


@dataclass(frozen=True, eq=False, repr=False)
class Scaled(PoissonCodec):
    """Its signature leaves out both of its settings."""

    factor: float = 1.0
    link: str = "log"
    signature = "scaled"

    def decode(self, params, c, h):
        rate = self.factor * super().decode(params, c, h)
        return rate if self.link == "log" else jnp.log1p(rate)


class Honest(Scaled):
    @property
    def signature(self):
        return "scaled", self.most, self.factor, self.link


class Deaf(Chain):
    """Hands its children no instructions."""

    def sample(self, params, noise, context, plan):
        return super().sample(params, noise, context, plan.but(instructions=None))


def in_struct(codec):
    return nc.StructCodec({"first": PoissonCodec(), "second": codec})


def leaky(codec):
    return Leaky({"first": PoissonCodec(), "second": codec}, [("first", "second")])


SUMS, GIVEN, SET = "probabilities_sum", "given_values", "set_values"
BROKEN = [
    (Count(fault="biased"), "sampler_follows_loss", "do not follow"),
    (Count(fault="embeds otherwise"), "sampler_embeds", ""),
    (Count(fault="reads its neighbours"), "padding", "depends on the other rows"),
    (Count(fault="stubborn"), "counterfactuals", "do not follow"),
    (Count(fault="unnormalised"), SUMS, "not as frequent"),
    (Normal(fault="unnormalised"), SUMS, "integrates to 0.7"),
    (Normal(fault="unnormalised", whole=True), SUMS, "sum to 0.7"),
    (in_struct(Normal(fault="unnormalised")), SUMS, "second integrates to 0.7"),
    (nc.ListCodec(Normal(fault="unnormalised")), SUMS, "0.item integrates to 0.7"),
    (Maybe(Normal(), fault="overcharges values"), SUMS, "not minus its loss"),
    (Pair(Normal(fault="unnormalised")), SUMS, "integrates to 0.7"),
    (Scaled(), "signature", "'most' changes what it computes"),
    (Normal(fault="has two densities"), GIVEN, "not minus its loss"),
    (Maybe(Normal(), fault="ignores its gate"), GIVEN, "does not come back"),
    (Count(fault="weights what is set"), SET, "weights the rows"),
    (Count(fault="embeds its free draw"), SET, "does not come back"),
    (leaky(Normal()), SET, "setting second changes draws that do not descend"),
    (leaky(Normal()), "shifts", "shifting second changes draws that do not descend"),
    (Normal(fault="shifts backwards"), "shifts", "does not add"),
    (Normal(fault="clips to a range"), "conditions", "BETWEEN.*differ from the free draws"),
    (Normal(fault="ignores a range"), "conditions", "BETWEEN.*break the condition"),
    (Several(Normal()), "conditions", "GIVEN at 0.exists.*differ from the free draws"),
    (Deaf(Normal(), Normal()), GIVEN, "does not come back"),
    (Chain(Normal(), WrapperCodec(Normal(fault="shifts backwards"))), "shifts", "shifting second does not add"),
]


@pytest.mark.parametrize(("codec", "name", "fault"), BROKEN, ids=[f"{n} {row[1]}" for n, row in enumerate(BROKEN)])
def test_a_broken_codec_is_caught(codec, name, fault):
    [law] = [law for law in testing.LAWS if law.__name__.startswith(name)]
    with pytest.raises(AssertionError, match=f"breaks the law {law.__name__}: .*{fault}"):
        testing.check_codec(codec, laws=[law])


@pytest.mark.parametrize("codec", [Normal(), Normal(whole=True), Maybe(Normal()), Pair(Normal()), Honest()])
def test_the_same_codecs_pass_without_their_faults(codec):
    testing.check_codec(codec, laws=[law for law in testing.LAWS if law is not testing.compiled_equals_eager])


def test_a_hidden_setting_that_cannot_be_guessed_is_caught_beside_a_sibling():
    with pytest.raises(AssertionError, match=r"stacking_changes_nothing: .* not those that it has alone"):
        testing.check_codec(Scaled(), laws=[testing.stacking_changes_nothing], siblings=[Scaled(link="softplus")])
    with pytest.raises(AssertionError, match="a sibling has another signature"):
        testing.check_codec(Honest(), laws=[testing.stacking_changes_nothing], siblings=[Honest(link="softplus")])


def test_a_hidden_setting_that_only_the_sampler_reads_is_caught():
    with pytest.raises(AssertionError, match="samples in a stack are not those that it draws alone"):
        testing.check_codec(Scaled(), laws=[testing.stacking_changes_nothing], siblings=[Scaled(most=2)])


def test_a_codec_that_compiles_to_something_else_is_caught():
    class Fickle(PoissonCodec):
        def loss(self, params, x, rate):
            return super().loss(params, x, rate) + np.float32(isinstance(x, jax.core.Tracer))

    with pytest.raises(AssertionError, match="compiled_equals_eager"):
        testing.check_codec(Fickle(), laws=[testing.compiled_equals_eager])
