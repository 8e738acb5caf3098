"""Codecs with one signature and different tables give, in one stack, what each gives alone."""

import jax
import numpy as np
import pytest
from scipy.stats import ks_2samp

import nestcodec as nc
from nestcodec import testing
from nestcodec.codecs.dependency import Dependencies, Dependency, Input
from nestcodec.codecs.numerical import Marginal
from nestcodec.codecs.protocol import total_loss
from nestcodec.codecs.values import Code
from nestcodec.nn.compiling import jit
from nestcodec.runtime.compiled import is_fixed

SCORES = np.array([-2.0, 0.0, 2.0])
REACH = 0.8 ** np.arange(1, 9)


def classes(*shares, **settings):
    return nc.CategoricalCodec(shares=np.array(shares), **settings)


def text(labels, letters, survival):
    spelling = nc.ListCodec(classes(*letters), cap=8, survival=survival ** np.arange(1, 9), padding=REACH)
    return nc.EitherCodec(classes(*labels, draws_rare=True), spelling, reveals=False)


def city_and_state(*states):
    """Each city belongs to the first state or to the second."""
    allowed = np.array([[True, *(state == own for state in states)] for own in (0, 1)] + [[True] * 4])
    dependency = Dependency((Input(("state",), is_class=True),), np.array([[1, 2]]), allowed)
    fields = {
        "state": classes(0, 0.5, 0.5),
        "city": classes(0, 0.3, 0.3, 0.4, dependencies=Dependencies((dependency,))),
    }
    return nc.StructCodec(fields)


PAIRS = {
    "shares": (classes(0, 0.9, 0.1), classes(0.2, 0.1, 0.2, 0.1, 0.4, draws_rare=True)),
    "marginals": (
        nc.NumericalCodec(marginal=Marginal(np.array([0.1, 0.5, 0.8]), SCORES, 0.0, 1.0), unit=0.01),
        nc.NumericalCodec(
            marginal=Marginal(
                np.array([999.5, 1004.5, 1040.5]), SCORES, 990, atoms=np.array([1007.0]), shares=np.ones(1) / 3
            ),
            whole=True,
        ),
    ),
    "null rates": (nc.OptionalCodec(classes(0, 0.9, 0.1), 0.3), nc.OptionalCodec(classes(0, 0.2, 0.3, 0.5), 1.0)),
    "texts": (text((0.9, 0.1), (0, 0.8, 0.2), 0.8), text((0.4, 0.3, 0.3), (0, 0.1, 0.1, 0.8), 0.4)),
    "dependencies": (city_and_state(0, 0, 1), city_and_state(1, 0, 0)),
}


def cases(*names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name == "texts")) for name in names]


@pytest.mark.parametrize("name", cases(*PAIRS))
def test_one_codecs_code_serves_for_the_others_tables(name):
    first, second = PAIRS[name]
    testing.check_codec(first, rows=512, laws=[testing.stacking_changes_nothing], siblings=[second])


def without_weights(codec):
    """With every trained parameter at zero, a codec follows its tables alone, whatever its condition."""
    specimen = testing.Specimen(codec, seed=0, rows=4096)
    specimen.params = jax.tree.map_with_path(lambda path, leaf: leaf if is_fixed(path) else 0 * leaf, specimen.params)
    return specimen


@pytest.mark.parametrize("name", cases("shares", "marginals", "null rates", "texts"))
def test_a_struct_gives_each_stacked_field_its_own_tables(name):
    struct = nc.StructCodec(dict(zip("ab", PAIRS[name], strict=True)))
    assert len(struct.execution.groups) == 1
    together = without_weights(struct)
    x = together.draw.value
    losses = jit(lambda params, c, x: struct.loss(params, x, together.distribution(params, c, x)[0]))
    by_field = jax.device_get(losses(together.params, together.c, x))
    for field, value in x.items():
        alone = without_weights(struct.fields[field])
        np.testing.assert_allclose(total_loss(by_field[field]), alone.losses(value), rtol=1e-3, atol=1e-3)
        for ours, own in zip(alone.sites(value), alone.sites(alone.draw.value), strict=True):
            assert ks_2samp(ours.numbers, own.numbers, nan_policy="omit", method="asymp").pvalue > 1e-4, ours.name


def test_a_field_with_no_nulls_stacks_with_an_optional_without_becoming_one():
    fields = {"sure": classes(0, 0.9, 0.1), "unsure": nc.OptionalCodec(classes(0, 0.2, 0.8), 0.5)}
    struct = nc.StructCodec(fields).settled()
    assert [group.names for group in struct.execution.groups] == [("sure", "unsure")]
    assert [path for path, codec in struct.field_codecs() if isinstance(codec, nc.OptionalCodec)] == [("unsure",)]
    assert repr(struct).count("Optional") == 1
    specimen = testing.Specimen(struct, seed=0, rows=256)
    assert isinstance(specimen.draw.value["sure"], Code)
    assert [site.name for site in specimen.sites(specimen.draw.value)] == ["sure", "unsure.present", "unsure.value"]
    testing.given_values_weigh_their_probability(specimen)


def test_stacked_fields_keep_their_own_dependencies():
    cities = {name: struct.fields["city"] for name, struct in zip("ab", PAIRS["dependencies"], strict=True)}
    struct = nc.StructCodec({"state": classes(0, 0.5, 0.5), **cities})
    assert [group.names for group in struct.execution.groups] == [("state", "a", "b")]
    specimen = testing.Specimen(struct, seed=0, rows=512)
    drawn = {name: value.number.tolist() for name, value in specimen.draw.value.items()}
    assert set(zip(drawn["state"], drawn["a"], strict=True)) == {(1, 1), (1, 2), (2, 3)}
    assert set(zip(drawn["state"], drawn["b"], strict=True)) == {(2, 1), (1, 2), (1, 3)}
    assert specimen.losses(specimen.draw.value).max() < 12  # a mismatch costs 16
