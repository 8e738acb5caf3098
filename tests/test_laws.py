"""Every public codec, and random nestings of them, obey the laws."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from own_codec import PoissonCodec
from small_composites import Chain, Choice

import nestcodec as nc
from nestcodec import codecs, testing
from nestcodec.codecs.numerical import Marginal
from nestcodec.codecs.values import Number
from nestcodec.schemas.bindings.ties import limited_by

SKEWED = Marginal(
    np.array([-0.5, 2.5, 9.5, 40.5]), np.array([-2.0, -0.3, 1.0, 2.4]), 0, 60, np.array([0, 7.0]), np.array([0.3, 0.1])
)
BOUNDED = Marginal(np.array([0.1, 0.5, 0.8]), np.array([-1.5, 0.0, 1.5]), 0.0, 1.0, np.array([0.25]), np.array([0.05]))
STEPS = Marginal(np.array([-0.5, 1.5, 6.5]), np.array([-2.0, 0.0, 2.0]), low=0)
ITEM_SITES = ("exists", "item.first.present", "item.first.value", "item.second")
HALVING = 0.5 ** np.arange(1, 9)


def coin():
    return nc.CategoricalCodec(shares=np.array([0, 0.6, 0.4]))


def count(**settings):
    return nc.NumericalCodec(marginal=SKEWED, whole=True, **settings)


class SmallCount(PoissonCodec):
    """Deep in a tree of random weights, a free rate would pass the greatest count that the codec can draw."""

    def decode(self, params, c, h):
        return super().decode(params, c, h).clip(0.1, 20)


def nested_causal_structs():
    """One in a list, one in an optional and one directly in another."""
    care = nc.CausalStructCodec({"level": SmallCount(), "dose": coin()}, [("dose", "level")])
    stay = nc.CausalStructCodec({"care": nc.OptionalCodec(care, 0.7), "ward": coin()}, [("ward", "care")])
    home = nc.CausalStructCodec({"size": nc.NumericalCodec(), "rural": coin()}, [("rural", "size")])
    return nc.CausalStructCodec({"stays": nc.ListCodec(stay, survival=HALVING), "home": home}, ["stays", "home"])


CODECS = {
    "categorical": nc.CategoricalCodec(),
    "ordered": nc.CategoricalCodec(ordered=True, shares=np.array([0.1, 0.2, 0.3, 0.4]), draws_rare=True),
    "stand-ins": nc.CategoricalCodec(shares=np.array([0.4, 0.5, 0.1]), draws_rare=True, stand_ins=3),
    "continuous": nc.NumericalCodec(),
    "bounded": nc.NumericalCodec(marginal=BOUNDED),
    "whole": count(),
    "constant": codecs.ConstantCodec(),
    "own": PoissonCodec(),
    "optional": nc.OptionalCodec(coin()),
    "text": nc.EitherCodec(
        nc.CategoricalCodec(shares=np.array([0.5, 0.5]), draws_rare=True), nc.ListCodec(coin(), cap=3)
    ),
    "sorted list": nc.ListCodec(nc.OptionalCodec(count(steps=STEPS, steps_from="previous", repeat_share=0.1), 0.8)),
    "struct": nc.StructCodec(
        {"a": count(), "b": count(ties=limited_by("a", 1, False), repeats="limit", repeat_share=0.2), "c": coin()}
    ),
    "causal": nc.CausalStructCodec(
        {"a": coin(), "b": coin(), "c": coin()}, [("c", "a"), ("a", "b")], decoder="attention"
    ),
    "pooled": nc.StructCodec({str(number): coin() for number in range(9)}, decoder="pooled"),
    "wrapper": codecs.WrapperCodec(nc.OptionalCodec(codecs.WrapperCodec(coin()))),
    "own composite": nc.ListCodec(Chain(nc.OptionalCodec(coin()), SmallCount()), survival=HALVING),
    "own choice": Choice(coin(), codecs.WrapperCodec(coin()), SmallCount()),
    "nested causal": nested_causal_structs(),
}


COMPILED_LAWS = [law for law in testing.LAWS if law is not testing.compiled_equals_eager]
SLOW = ["sorted list", "pooled", "nested causal", "text", "own composite", "struct"]
SLOW_WHEN_EAGER = [name for name in CODECS if name not in ("categorical", "ordered", "constant", "own", "optional")]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CODECS])
def test_codec_obeys_the_laws(name):
    testing.check_codec(CODECS[name], laws=COMPILED_LAWS if name in SLOW_WHEN_EAGER else testing.LAWS)


@pytest.mark.slow
@pytest.mark.parametrize("name", SLOW_WHEN_EAGER)
def test_a_large_codec_is_the_same_compiled_and_eager(name):
    testing.check_codec(CODECS[name], laws=[testing.compiled_equals_eager])


def test_no_public_codec_is_missing_from_the_suite():
    public = {getattr(module, name) for module in (nc, codecs) for name in module.__all__ if name.endswith("Codec")}
    assert public - {nc.Codec, nc.LeafCodec} <= {type(codec) for codec in CODECS.values()}


@pytest.mark.parametrize(
    ("name", "sites"),
    [
        ("wrapper", ["present", "value"]),
        ("own choice", ["which", "first", "second"]),
        ("own composite", [f"{n}.{site}" for n in (0, 1) for site in ITEM_SITES]),
    ],
)
def test_the_laws_of_do_and_given_reach_inside_a_users_codec(name, sites):
    assert [site.name for _, site in testing.Specimen(CODECS[name], seed=0, rows=1024).targets] == sites


WRAPPERS = {
    "list": lambda inner, _: nc.ListCodec(inner, survival=HALVING),
    "optional": lambda inner, _: nc.OptionalCodec(inner, 0.7),
    "struct": lambda inner, leaf: nc.StructCodec({"x": inner, "y": leaf}),
    "cause": lambda inner, leaf: nc.CausalStructCodec({"x": inner, "y": leaf}, [("x", "y")]),
    "effect": lambda inner, leaf: nc.CausalStructCodec({"x": inner, "y": leaf}, [("y", "x")]),
}
NUMBERS = [CODECS[name] for name in ("continuous", "bounded", "whole")]
LEAVES = [SmallCount(), *(CODECS[name] for name in ("categorical", "ordered", "optional"))]


@st.composite
def nestings(draw):
    """A number inside a list, an optional, a causal struct and one more composite, in any order."""
    kinds = ["list", "optional", draw(st.sampled_from(["cause", "effect"])), draw(st.sampled_from(list(WRAPPERS)))]
    codec = draw(st.sampled_from(NUMBERS))
    for kind in draw(st.permutations(kinds)):
        codec = WRAPPERS[kind](codec, draw(st.sampled_from(LEAVES)))
    return codec


def descendants(codec):
    return [codec, *(inner for child in codec.children.values() for inner in descendants(child))]


@given(nestings())
def test_every_random_nesting_has_a_list_a_null_a_number_and_a_causal_struct(codec):
    kinds = {type(inner) for inner in descendants(codec)}
    assert {nc.ListCodec, nc.OptionalCodec, nc.NumericalCodec, nc.CausalStructCodec} <= kinds


def the_sample_has_long_lists_nulls_and_numbers(specimen):
    """Random weights can leave a tree's lists empty or endless, or its values null. Such a tree does not count."""
    assume(not specimen.sample(specimen.params, specimen.noise, specimen.c, specimen.everyone).report.overflowed.any())
    targets = [site for _, site in specimen.targets]
    assume(any((1, "item") in pairwise(site.path) for site in targets))
    assume(any(site.path[-1] == "present" and 0.05 < np.nanmean(site.numbers) < 0.95 for site in targets))
    assume(any(isinstance(site.value, Number) for site in targets))


@pytest.mark.slow
@settings(max_examples=6, phases=[Phase.generate])  # to shrink would be to compile hundreds of trees
@given(nestings(), st.integers(0, 1000))
def test_random_nestings_obey_the_laws(codec, seed):
    testing.check_codec(codec, seed, laws=[the_sample_has_long_lists_nulls_and_numbers, *COMPILED_LAWS])
