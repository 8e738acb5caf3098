"""Every public codec, and random nestings of them, obey the laws; and the laws catch codecs that do not."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from own_codec import PoissonCodec

import nestcodec as nc
from nestcodec import codecs, testing
from nestcodec.codecs.scale import Scale

SKEWED = Scale(
    np.array([-0.5, 2.5, 9.5, 40.5]), np.array([-2.0, -0.3, 1.0, 2.4]), 0, 60, np.array([0, 7.0]), np.array([0.3, 0.1])
)
BOUNDED = Scale(np.array([0.1, 0.5, 0.8]), np.array([-1.5, 0.0, 1.5]), 0.0, 1.0, np.array([0.25]), np.array([0.05]))
STEPS = Scale(np.array([-0.5, 1.5, 6.5]), np.array([-2.0, 0.0, 2.0]), low=0)


def coin():
    return nc.CategoricalCodec(shares=np.array([0, 0.6, 0.4]))


def count(**settings):
    return nc.NumericalCodec(scale=SKEWED, whole=True, **settings)


CODECS = {
    "categorical": nc.CategoricalCodec(),
    "ordered": nc.CategoricalCodec(ordered=True, shares=np.array([0.1, 0.2, 0.3, 0.4]), draws_rare=True),
    "continuous": nc.NumericalCodec(),
    "bounded": nc.NumericalCodec(scale=BOUNDED),
    "whole": count(),
    "constant": codecs.ConstantCodec(),
    "own": PoissonCodec(),
    "optional": nc.OptionalCodec(coin()),
    "text": nc.EitherCodec(
        nc.CategoricalCodec(shares=np.array([0.5, 0.5]), draws_rare=True), nc.ListCodec(coin(), cap=3)
    ),
    "sorted list": nc.ListCodec(nc.OptionalCodec(count(steps=STEPS, steps_from="previous", echo_share=0.1), 0.8)),
    "struct": nc.StructCodec({"a": count(), "b": count(side=1, echo_share=0.2), "c": coin()}, links={"b": "a"}),
    "causal": nc.CausalStructCodec(
        {"a": coin(), "b": coin(), "c": coin()}, [("c", "a"), ("a", "b")], decoder="attention"
    ),
    "pooled": nc.StructCodec({str(number): coin() for number in range(9)}, decoder="pooled"),
}


COMPILED_LAWS = [law for law in testing.LAWS if law is not testing.compiled_equals_eager]
SLOW_WHEN_EAGER = ["text", "sorted list", "struct", "pooled"]


@pytest.mark.parametrize("name", CODECS)
def test_codec_obeys_the_laws(name):
    testing.check_codec(CODECS[name], laws=COMPILED_LAWS if name in SLOW_WHEN_EAGER else testing.LAWS)


@pytest.mark.slow
@pytest.mark.parametrize("name", SLOW_WHEN_EAGER)
def test_a_large_codec_is_the_same_compiled_and_eager(name):
    testing.check_codec(CODECS[name], laws=[testing.compiled_equals_eager])


def test_no_public_codec_is_missing_from_the_suite():
    public = {getattr(module, name) for module in (nc, codecs) for name in module.__all__ if name.endswith("Codec")}
    assert public - {nc.Codec, nc.LeafCodec} <= {type(codec) for codec in CODECS.values()}


def random_codec(rng, depth):
    if depth == 0:
        return [coin(), count(), nc.NumericalCodec()][rng.integers(3)]
    kind = rng.integers(4)
    if kind == 0:
        return nc.OptionalCodec(random_codec(rng, depth - 1), 0.7)
    if kind == 1:
        return nc.ListCodec(random_codec(rng, depth - 1), survival=0.5 ** np.arange(1, 9))
    fields = {"x": random_codec(rng, depth - 1), "y": coin()}
    return nc.StructCodec(fields) if kind == 2 else nc.CausalStructCodec(fields, [("y", "x")])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 7))])
def test_random_nestings_obey_the_laws(seed):
    testing.check_codec(random_codec(np.random.default_rng(seed), depth=3), seed, laws=COMPILED_LAWS)


@dataclass(frozen=True, eq=False, repr=False)
class Broken(PoissonCodec):
    fault: str = ""

    def loss(self, params, x, rate):
        return super().loss(params, x, rate) + 0.3 * (self.fault == "unnormalised")

    def draw(self, params, noise, rate):
        noise = noise._replace(low=jnp.roll(noise.low, 1)) if self.fault == "neighbours" else noise
        return super().draw(params, noise, rate * (1.3 if self.fault == "biased" else 1))

    def carry(self, params, noise, x, factual, rate):
        return x if self.fault == "stubborn" else super().carry(params, noise, x, factual, rate)


@pytest.mark.parametrize(
    ("fault", "law"),
    [
        ("biased", "sampler_follows_loss"),
        ("unnormalised", "probabilities_sum_to_one"),
        ("neighbours", "padding_and_neighbours"),
        ("stubborn", "counterfactuals_follow"),
    ],
)
def test_a_broken_codec_is_caught(fault, law):
    with pytest.raises(AssertionError, match=law):
        testing.check_codec(Broken(fault=fault))
