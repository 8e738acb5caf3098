import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy.special import expit, softmax

import nestcodec as nc
from nestcodec.examples import clinic, loan


def test_numbers_match_the_true_counterfactuals(loan_model):
    factual, truth = loan.sample(2500, seed=9), loan.sample(2500, {"G": 1}, seed=9)
    ours = loan_model.counterfactual(factual, {"G": 1}, seed=0)
    assert ours["A"].equals(factual["A"])
    for name in "ELDIS":
        assert np.std(pc.subtract(ours[name], truth[name])) < 0.1 * np.std(factual[name])
    unchanged = pc.equal(factual["G"], 1)
    assert ours.filter(unchanged).equals(factual.filter(unchanged))
    effect = loan_model.effect("D", {"G": 1}, {"G": 0}, records=factual.slice(0, 500), seed=0, n=2000)
    assert effect.value == pytest.approx(3, abs=0.3)


@pytest.mark.filterwarnings("ignore:.*extrapolates")
@pytest.mark.slow
def test_lists_keep_their_past_and_may_grow_or_shrink(clinic_model):
    do = {"visits.treated": False}
    factual, truth = clinic.sample(3000, seed=9), clinic.sample(3000, do, seed=9)
    ours = clinic_model.counterfactual(factual, do, seed=0)

    def first(table, field):
        return pc.struct_field(pc.list_element(table["visits"], 0), field).to_numpy()

    def lengths(table):
        return pc.list_value_length(table["visits"]).to_numpy()

    assert ours["age"].equals(factual["age"])
    assert np.array_equal(first(ours, "severity"), first(factual, "severity"))
    assert np.std(first(ours, "score") - first(truth, "score")) < 0.08
    assert lengths(ours).mean() == pytest.approx(lengths(truth).mean(), rel=0.07)
    assert np.mean(lengths(ours) < lengths(factual)) == pytest.approx(
        np.mean(lengths(truth) < lengths(factual)), abs=0.04
    )
    assert np.mean(lengths(clinic_model.counterfactual(factual, {"visits.treated": True})) > lengths(factual)) > 0.15
    for own_values in ({"age": nc.PerRecord(factual["age"])}, {"visits": nc.PerRecord(factual["visits"])}):
        assert clinic_model.counterfactual(factual, own_values).equals(factual)


def shop(n, seed=0):
    rng = np.random.default_rng(seed)
    offer = rng.random(n) < 0.5
    plan = (np.log(PLANS[offer.astype(int)]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    spend = pa.array(np.round(20 + 5 * offer + 3 * rng.normal(size=n), 2), mask=rng.random(n) > expit(2 * offer))
    weather = rng.normal(size=n)
    trip = pa.StructArray.from_arrays([offer + 0.3 * rng.normal(size=n), weather], ["miles", "weather"])
    return pa.table(
        {
            "id": [f"C{number:06}" for number in rng.permutation(n)],
            "offer": offer,
            "plan": np.array(["basic", "plus", "max"])[plan],
            "spend": spend,
            "trip": trip,
            "mood": weather + rng.normal(size=n),
            "size": rng.normal(size=n),
            "weight": rng.normal(size=n),
        }
    )


PLANS = softmax(np.array([[0.0, 0.0, 0.0], [-1.0, 0.0, 1.0]]), axis=1)
GRAPH = [("offer", "plan"), ("offer", "spend"), ("offer", "trip.miles"), ("trip.weather", "mood")]


@pytest.fixture(scope="module")
def model():
    return nc.fit(shop(6000), GRAPH, others="effects", seed=0)


@pytest.mark.slow
def test_what_does_not_descend_in_the_users_own_graph_comes_back_bit_for_bit(model):
    factual = shop(2000, seed=1)
    ours = model.counterfactual(factual, {"offer": True}).flatten()
    changed = {name for name in ours.column_names if not ours[name].equals(factual.flatten()[name])}
    assert changed == {"offer", "plan", "spend", "trip.miles", "size", "weight"}


@pytest.mark.slow
def test_categories_keep_gumbel_noise_and_nulls_their_quantile(model):
    factual = shop(20_000, seed=1).filter(~pc.field("offer"))
    ours = model.counterfactual(factual, {"offer": True}, seed=0)
    noise = np.random.default_rng(0).gumbel(size=(200_000, 3))
    then, now = ((np.log(shares) + noise).argmax(axis=1) for shares in PLANS)
    before, after = (
        pc.index_in(table["plan"], pa.array(["basic", "plus", "max"])).to_numpy() for table in (factual, ours)
    )
    np.testing.assert_allclose(
        np.bincount(3 * before + after, minlength=9) / len(after), np.bincount(3 * then + now) / len(now), atol=0.025
    )
    was_null, is_null = (table["spend"].is_null().to_numpy() for table in (factual, ours))
    assert not (is_null & ~was_null).any()
    assert is_null.mean() == pytest.approx(expit(-2), abs=0.02)
    assert pc.mean(pc.subtract(ours["spend"], factual["spend"])).as_py() == pytest.approx(5, abs=0.3)
    effect = model.effect({"plan": "max"}, {"offer": True}, {"offer": False}, seed=0)
    assert effect.value == pytest.approx(PLANS[1, 2] - PLANS[0, 2], abs=0.035)


def test_draws_and_unseen_categories(model):
    factual = shop(30, seed=2).set_column(2, "plan", pa.array(["unheard of"] * 30))
    ours = model.counterfactual(factual, {"mood": 0.0}, draws=3)
    assert ours["id"].to_pylist() == np.repeat(factual["id"], 3).tolist()
    assert set(ours["plan"].to_pylist()) == {"unheard of"}
    assert np.isfinite(model.log_prob(factual)).all()
    assert model.log_prob(factual).mean() < model.log_prob(shop(30, seed=2)).mean() - 5


def test_an_unseen_category_keeps_the_noise_that_made_it_win(model):
    plans = ["unheard of", "basic", "plus", "max"]
    factual = shop(8000, seed=2).set_column(2, "plan", pa.array(plans[:1] * 8000))
    ours, offered = model.counterfactual(factual, {"offer": True}, seed=0)["plan"], factual["offer"]
    assert set(ours.filter(offered).to_pylist()) == {"unheard of"}
    cases = (
        shop(8).set_column(1, "offer", pa.array([False] * 4 + [True] * 4)).set_column(2, "plan", pa.array(plans * 2))
    )
    then, now = np.exp(model.log_prob(cases, by_field=True)["plan"].to_numpy()).reshape(2, 4)
    # A race of exponential clocks, in which the others are known to have arrived after the unseen plan.
    rng = np.random.default_rng(0)
    clocks = rng.exponential(size=(200_000, 1)) * then + rng.exponential(size=(200_000, 4)) * [0, 1, 1, 1]
    found = pc.index_in(ours.filter(pc.invert(offered)), pa.array(plans)).to_numpy()
    expected = np.bincount((clocks / now).argmin(axis=1), minlength=4) / len(clocks)
    np.testing.assert_allclose(np.bincount(found, minlength=4) / len(found), expected, atol=0.025)


@pytest.mark.slow
def test_nulls_under_do(model):
    assert model.sample(500, {"spend": None})["spend"].null_count == 500
    assert model.sample(500, {"spend": 21.505})["spend"].to_pylist() == [21.505] * 500
    plain, shifted = (model.sample(500, do, seed=0)["spend"] for do in (None, {"spend": nc.Shift(1)}))
    assert plain.is_null().equals(shifted.is_null())
    np.testing.assert_allclose(pc.subtract(shifted, plain).drop_null(), 1)
    with pytest.warns(nc.NestcodecWarning, match="different groups"):
        effect = model.effect("spend", {"offer": True}, {"offer": False}, n=10_000, seed=0)
    assert (effect.do.defined, effect.versus.defined) == pytest.approx((expit(2), 0.5), abs=0.03)


def test_part_of_a_block_cannot_be_set(model):
    with pytest.raises(nc.NestcodecError, match=r"'size'.*block.*size, weight"):
        model.sample(5, {"size": 0.0})
    assert model.sample(5, {"size": 0.0, "weight": 1.0})["weight"].to_pylist() == [1.0] * 5
