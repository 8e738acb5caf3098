"""What reaches a codec from its parent: exact values, memories, and the instruction to draw afresh."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import ndtri
from jax.scipy.stats import norm
from small_composites import Chain

import nestcodec as nc
from nestcodec import testing
from nestcodec.codecs import Context, Plan, WrapperCodec
from nestcodec.codecs.plan import Action, Factual
from nestcodec.codecs.protocol import total_loss
from nestcodec.codecs.values import Number, Ragged
from nestcodec.nn.compiling import jit
from nestcodec.schemas.bindings.ties import limited_by

SPREAD = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class Near(nc.LeafCodec):
    """A narrow normal around another field's number, or around the sum of a list of numbers."""

    path: tuple[str, ...]
    embedding_size = 1

    @property
    def references(self):
        return (self.path,)

    def init(self, rng, socket):
        return {}

    def encode(self, params, x):
        return jnp.tanh(x[:, None]), None

    def predict(self, params, context, h):
        [other] = context.references
        if not isinstance(other, Ragged):
            return jnp.where(other.known, other.coarse, 0.0)
        place = jnp.arange(len(other.items.coarse))[None] - other.starts[:, None]
        return jnp.where((place >= 0) & (place < other.lengths[:, None]), other.items.coarse[None], 0.0).sum(axis=1)

    def loss(self, params, x, mean):
        return -norm.logpdf(x, mean, SPREAD)

    def draw(self, params, noise, mean):
        return mean + SPREAD * ndtri(noise.uniform())


def coin():
    return nc.CategoricalCodec(shares=np.array([0, 0.6, 0.4]))


def assert_near(drawn, wanted):
    assert np.std(wanted) > 20 * SPREAD
    np.testing.assert_allclose(drawn, wanted, atol=6 * SPREAD)


def test_an_exact_value_reaches_a_leaf_through_a_users_composite():
    pair = Chain(Near(("b",)), WrapperCodec(Near(("a",))))
    codec = nc.StructCodec({"a": nc.NumericalCodec(), "b": nc.OptionalCodec(nc.NumericalCodec()), "pair": pair})
    specimen = testing.Specimen(codec, seed=0, rows=256)
    x = specimen.draw.value
    assert 0 < x["b"].present.mean() < 1
    assert_near(x["pair"]["first"], np.where(x["b"].present, x["b"].value.coarse, 0))
    assert_near(x["pair"]["second"], x["a"].coarse)
    testing.given_values_weigh_their_probability(specimen)  # so the loss reads the same values as the sampler


@pytest.mark.slow
def test_a_list_reaches_the_items_of_another_as_a_memory():
    orders = nc.ListCodec(nc.StructCodec({"price": nc.NumericalCodec()}), cap=3)
    codec = nc.StructCodec({"orders": orders, "bills": nc.ListCodec(Near(("orders", "price")), cap=3)})
    specimen = testing.Specimen(codec, seed=0, rows=128)
    orders, bills = specimen.draw.value["orders"], specimen.draw.value["bills"]
    prices = orders.items["price"].coarse
    totals = [prices[start : start + length].sum() for start, length in zip(*orders[:2], strict=True)]
    assert_near(bills.items[: bills.lengths.sum()], np.repeat(totals, bills.lengths))
    testing.given_values_weigh_their_probability(specimen)


class Vector(WrapperCodec):
    """Holds each of its inner codec's numbers in a vector of one."""

    def blank(self, rows, capacity=1):
        return self.inner.blank(rows)[:, None]

    def sample(self, params, noise, context, plan):
        draw = self.inner.sample(params, noise, context, plan)
        return draw._replace(value=draw.value[:, None])


class NearVector(Near):
    def predict(self, params, context, h):
        return context.references[0].coarse.reshape(-1)


def test_a_vector_reaches_the_field_that_refers_to_it():
    codec = nc.StructCodec({"a": nc.NumericalCodec(), "vector": Vector(Near(("a",))), "b": NearVector(("vector",))})
    x = testing.Specimen(codec, seed=0, rows=64).draw.value
    assert_near(x["b"], x["vector"][:, 0])


def test_a_field_may_refer_to_its_parents_alone():
    codec = nc.CausalStructCodec({"a": nc.NumericalCodec(), "b": Chain(coin(), Near(("a",)))}, ["a", "b"])
    with pytest.raises(nc.NestcodecError, match="'b' refers to 'a', which is not among its parents"):
        codec.shapes(1)


def test_a_reference_to_no_field_is_named():
    codec = nc.StructCodec({"a": Near(("typo",))})
    specimen = testing.Specimen(codec, seed=0, rows=8)
    with pytest.raises(nc.NestcodecError, match="'a' refers to 'typo', but no struct around it"):
        codec.sample(specimen.params, specimen.noise, Context(specimen.c), Plan(specimen.everyone))


def test_with_references_a_field_still_ignores_all_but_its_parents():
    """The numbers run in one stack, which looks their references up in a table of all the fields."""
    edges = {("a", "b"), ("b", "c"), ("a", "d"), ("e", "d")}
    fields = {name: nc.NumericalCodec() for name in "ae"} | {"d": WrapperCodec(Near(("e",)))}
    fields |= {name: nc.NumericalCodec(ties=limited_by(parent, 1, False)) for parent, name in ("ab", "bc")}
    codec = nc.CausalStructCodec(fields, sorted(edges))
    specimen = testing.Specimen(codec, seed=0, rows=1)
    numbers, [stack] = "abcde", [group for group in codec.execution.groups if group.stacked]
    assert {"b", "c"} < set(stack.names)

    def losses(values):
        stacked = Number(values[np.array([numbers.index(name) for name in stack.names])][None], jnp.zeros((1, 4)))
        x = codec.execution.grouping.split([stacked if one.stacked else values[3:4] for one in codec.execution.groups])
        by_field = codec.loss(specimen.params, x, specimen.distribution(specimen.params, specimen.c, x)[0])
        return jnp.concatenate([total_loss(by_field[name]) for name in numbers])

    jacobian = np.asarray(jit(jax.jacrev(losses))(jnp.linspace(-1, 1, 5)))
    found = {(numbers[column], numbers[row]) for row, column in np.argwhere(jacobian != 0) if row != column}
    # "d" has "a" as a parent, but reads nothing except its reference.
    assert found == edges - {("a", "d")}


def test_a_redrawn_value_forgets_its_noise_and_moves_only_its_descendants():
    fields = {"before": nc.NumericalCodec(), "redrawn": nc.NumericalCodec(), "after": Near(("redrawn",))}
    codec = nc.StructCodec(fields)
    specimen = testing.Specimen(codec, seed=0, rows=256)
    x, everyone, asked = specimen.draw.value, specimen.everyone, np.arange(256) % 2 == 0
    [_, site, _] = specimen.sites(x)
    command = site.command(Action.REDRAW, site.value)._replace(rows=np.where(asked, np.arange(256), -1))

    @jit
    def counterfactual(params, c, x, instructions):
        factual = Factual(x, specimen.distribution(params, c, x)[0], everyone, jnp.arange(256))
        plan = Plan(everyone, instructions, factual, ~everyone, frozenset({Action.REDRAW}))
        return codec.sample(params, specimen.other_noise, Context(c), plan)

    instructions = specimen.instructions(x, np.full(256, Action.FREE), [command])
    draw = jax.device_get(counterfactual(specimen.params, specimen.c, x, instructions))
    fresh = specimen.obey(specimen.sites(x)[0].command(Action.SET, x["before"]), noise=specimen.other_noise).value
    np.testing.assert_array_equal(draw.value["before"], x["before"])
    wanted = np.where(asked, fresh["redrawn"].coarse, x["redrawn"].coarse)
    np.testing.assert_allclose(draw.value["redrawn"].coarse, wanted, atol=1e-4)
    np.testing.assert_array_equal(draw.report.changed, asked)
    np.testing.assert_array_equal(draw.value["after"][~asked], x["after"][~asked])
    assert_near(draw.value["after"], wanted)
    assert not draw.report.log_weight.any()
