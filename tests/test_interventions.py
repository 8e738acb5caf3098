"""`do` and `effect`, against simulators."""

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp

import nestcodec as nc
from nestcodec.examples import clinic, loan
from nestcodec.queries.causality import needless

ALWAYS, NEVER = {"visits.treated": True}, {"visits.treated": False}


def visits(patients, field):
    return pc.struct_field(pc.list_flatten(patients["visits"]), field).to_numpy()


def lengths(patients):
    return pc.list_value_length(patients["visits"]).to_numpy()


@pytest.mark.parametrize(
    "do", [{}, {"G": 0}, {"G": 1}, {"A": -10.0}, {"A": 10.0}, {"L": -2.0}, {"I": 3.0}, {"G": 1, "L": 1.0}]
)
def test_loan_follows_the_true_model(loan_model, do):
    ours, truth = loan_model.sample(20_000, do, seed=1), loan.sample(20_000, do, seed=2)
    assert ours.schema == truth.schema
    assert max(ks_2samp(ours[name], truth[name]).statistic for name in truth.column_names) < 0.06


def test_clinic_gets_the_true_effect_where_the_naive_one_has_the_wrong_sign(clinic_model):
    observed = clinic.sample(10_000, seed=0)
    score, treated = visits(observed, "score"), visits(observed, "treated")
    assert score[treated].mean() - score[~treated].mean() > 0.3
    for do, length, mean in ((ALWAYS, 6.11, -2.63), (NEVER, 3.13, 0.30)):
        patients = clinic_model.sample(30_000, do, seed=0)
        assert set(visits(patients, "treated")) == set(do.values())
        assert lengths(patients).mean() == pytest.approx(length, rel=0.07)
        assert visits(patients, "score").mean() == pytest.approx(mean, abs=0.15)


@pytest.mark.slow
def test_effects_on_a_lists_length_sum_and_mean(clinic_model):
    def summaries(do):
        patients = clinic.sample(100_000, do, seed=3)
        sums = np.add.reduceat(visits(patients, "score"), np.cumsum(lengths(patients)) - lengths(patients))
        return np.array([lengths(patients).mean(), sums.mean(), (sums / lengths(patients)).mean()])

    outcomes = ["length(visits)", "sum(visits.score)", "mean(visits.score)"]
    ours = [clinic_model.effect(outcome, ALWAYS, NEVER, seed=0, n=20_000).value for outcome in outcomes]
    np.testing.assert_allclose(ours, summaries(ALWAYS) - summaries(NEVER), rtol=0.12)


@pytest.mark.slow
def test_monte_carlo_error_is_the_spread_over_seeds(loan_model):
    effects = [loan_model.effect("S", {"G": 1}, {"G": 0}, seed=seed, n=1000) for seed in range(40)]
    assert np.std([effect.value for effect in effects]) == pytest.approx(effects[0].monte_carlo_error, rel=0.35)


@pytest.mark.slow
def test_one_position_of_a_list(clinic_model):
    plain, changed = (clinic_model.sample(3000, do, seed=4) for do in (None, {"visits[2].treated": True}))
    before, after = (pc.list_flatten(pc.list_slice(one["visits"], 0, 2)).flatten() for one in (plain, changed))
    # The two are compiled apart, so their last bits may differ.
    np.testing.assert_allclose(np.array(before, float), np.array(after, float), atol=1e-4)
    assert pc.all(pc.struct_field(pc.list_flatten(pc.list_slice(changed["visits"], 2, 3)), "treated")).as_py()
    assert not pc.all(pc.struct_field(pc.list_flatten(pc.list_slice(changed["visits"], 3, 4)), "treated")).as_py()
    with pytest.warns(nc.NestcodecWarning, match="different groups"):
        effect = clinic_model.effect("visits[2].score", ALWAYS, NEVER, seed=0, n=5000)
    assert effect.do.defined == pytest.approx(np.mean(lengths(clinic.sample(20_000, ALWAYS)) > 2), abs=0.04)


def test_per_record_values_and_shifts(loan_model):
    ages = np.linspace(-10, 10, 9000)
    assert loan_model.sample(9000, {"A": nc.PerRecord(ages)})["A"].to_pylist() == ages.tolist()
    plain, shifted = (loan_model.sample(9000, do, seed=5) for do in (None, {"L": nc.Shift(1.5)}))
    np.testing.assert_allclose(pc.subtract(shifted["L"], plain["L"]), 1.5, atol=1e-4)
    assert pc.mean(pc.subtract(shifted["D"], plain["D"])).as_py() == pytest.approx(1.5, abs=0.15)


def test_poor_overlap_is_reported(loan_model):
    assert loan_model.effect("D", {"G": 1}, {"G": 0}, n=2000).poor_overlap == 0
    with pytest.warns(nc.NestcodecWarning, match="Overlap is poor"):
        effect = loan_model.effect("S", {"I": 8.0}, None, seed=0, n=20_000)
    records = loan.sample(20_000).to_pydict()
    g, a, e = (np.array(records[name]) for name in "GAE")
    assert effect.poor_overlap == pytest.approx(np.mean(8 - (-4 + 0.1 * (a + 35) + 2 * g + g * e) > 2 * 2.326), abs=0.1)


def test_seeds_sizes_and_shards_agree_and_nothing_compiles_again(clinic_model):
    whole = clinic_model.sample(9000, ALWAYS, seed=6)
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    assert clinic_model.sample(17, ALWAYS, seed=6).equals(whole.slice(0, 17))
    parts = [clinic_model.sample_batches(9000, ALWAYS, seed=6, shard=(part, 3)).read_all() for part in range(3)]
    assert pa.concat_tables(parts).equals(whole)
    assert not clinic_model.sample(17, ALWAYS).equals(clinic_model.sample(17, ALWAYS))
    assert clinic_model.sample(0, NEVER).schema == clinic_model.sample(12_345, {"age": 50}).schema
    assert [event for event in compiled if "compile" in event] == []
    jax.jit(lambda x: x + 1)(0)
    assert any("compile" in event for event in compiled)  # so the listener would have heard


@pytest.mark.parametrize(
    ("do", "message"),
    [
        ({"visits.treatd": True}, r"Did you mean 'visits\.treated'"),
        ({"visits.treated": "maybe"}, r"'visits\.treated'.*'maybe' is not a value"),
        ({"visits.treated": 2}, "2 is not a value"),
        ({"visits.treated": nc.Shift(1)}, "Shift needs a number"),
        ({"age": None}, "'age'.*never null"),
        ({"age": float("nan")}, "no NaN"),
        ({"age": nc.PerRecord([1.0, 2.0])}, "2 values for 5 records"),
        ({"age": {1.0, 2.0}}, "for `given`"),
        ("age=3", "maps fields to values"),
    ],
)
def test_a_bad_intervention_is_refused(clinic_model, do, message):
    with pytest.raises(nc.NestcodecError, match=message):
        clinic_model.sample(5, do)


def test_extrapolation_warns(clinic_model):
    with pytest.warns(nc.NestcodecWarning, match="'age': 200.* outside the training range"):
        assert np.isfinite(visits(clinic_model.sample(50, {"age": 200}), "score")).all()


def test_a_shift_warns_outside_the_training_range_and_is_refused_outside_the_type():
    doses = (np.arange(1000) % 100 + 10).astype(np.uint8)
    data = pa.table({"dose": doses, "response": doses + np.random.default_rng(0).normal(size=1000)})
    model = nc.fit(data, [("dose", "response")], seed=0, max_epochs=1)
    assert model.counterfactual(data, {"dose": nc.Shift(2)})["dose"].to_pylist() == (doses + 2).tolist()
    with pytest.warns(nc.NestcodecWarning, match="'dose': the Shift takes 40% of its values outside .* 10 to 109"):
        model.counterfactual(data, {"dose": nc.Shift(40)})
    for delta in (-11, 147):
        with pytest.raises(nc.NestcodecError, match=r"'dose'.*uint8 cannot hold"):
            model.counterfactual(data, {"dose": nc.Shift(delta)})


@pytest.mark.slow
def test_an_effect_that_skips_what_cannot_reach_the_outcome_equals_the_whole_samples():
    rng = np.random.default_rng(0)
    dose, notes = rng.random(300) < 0.5, [list(range(length)) for length in rng.integers(4, size=300)]
    data = pa.table({"dose": dose, "notes": notes, "cost": dose + rng.normal(size=300), "care": [{"x": 1.5}] * 300})
    model = nc.fit(data, [("dose", "care"), ("care", "cost"), ("dose", "cost"), ("cost", "notes")], max_epochs=3)
    arms = {"dose": True}, {"dose": False}
    assert needless(model.binding, [], ("cost",)) == {"notes"}
    treated, untreated = (pc.mean(model.sample(500, do, seed=1)["cost"]).as_py() for do in arms)
    assert model.effect("cost", *arms, seed=1, n=500).value == pytest.approx(treated - untreated, abs=1e-4)


def wards(n, dose=None, cough=None, seed=0):
    """Causal structs in a causal struct, in a list and in an optional, with a confounder at each level."""
    rng = np.random.default_rng(seed)
    counts, smoker = 1 + rng.poisson(1, n), rng.random(n) < 0.4
    coughs = rng.random(n) < np.where(smoker, 0.8, 0.3) if cough is None else np.full(n, cough)
    stress = np.repeat(smoker, counts) + rng.normal(size=counts.sum())
    cared_for = rng.random(len(stress)) < expit(1 + stress)
    frailty = 0.8 * stress + rng.normal(size=len(stress))
    doses = frailty + rng.normal(size=len(stress)) if dose is None else np.full(len(stress), dose)
    level = 2 * frailty - doses + 0.5 * rng.normal(size=len(stress))
    outcome = np.where(rng.random(len(stress)) < expit(cared_for * level - stress), "worse", "better")
    care = pa.StructArray.from_arrays([level, doses, frailty], ["level", "dose", "frailty"], mask=pa.array(~cared_for))
    stays = pa.StructArray.from_arrays([outcome, care, stress], ["outcome", "care", "stress"])
    return pa.table(
        {
            "stays": pa.ListArray.from_arrays(np.append([0], np.cumsum(counts)).astype("int32"), stays),
            "patient": pa.StructArray.from_arrays([coughs, smoker], ["cough", "smoker"]),
        }
    )


def each_stay(patients):
    return pa.Table.from_struct_array(pc.list_flatten(patients["stays"])).flatten()


@pytest.fixture(scope="module")
def wards_model():
    number, category = nc.NumericalCodec, nc.CategoricalCodec
    care = nc.CausalStructCodec(
        {"level": number(), "dose": number(), "frailty": number()},
        [("frailty", "dose"), ("frailty", "level"), ("dose", "level")],
    )
    fields = {"outcome": category(), "care": nc.OptionalCodec(care), "stress": number()}
    stay = nc.CausalStructCodec(fields, [("stress", "care"), ("care", "outcome"), ("stress", "outcome")])
    patient = nc.CausalStructCodec({"cough": category(), "smoker": category()}, [("smoker", "cough")])
    tree = nc.CausalStructCodec({"stays": nc.ListCodec(stay), "patient": patient}, [("patient", "stays")])
    return nc.fit(wards(4000), codec=tree, seed=0)


@pytest.mark.slow
def test_causal_structs_nest_in_a_list_an_optional_and_each_other(wards_model):
    def shares(patients):
        stays, smoker = each_stay(patients), pc.struct_field(patients["patient"], "smoker")
        events = [pc.equal(stays["outcome"], "worse"), stays["care.dose"].is_null(), smoker]
        return [pc.mean(event).as_py() for event in events]

    ours = wards_model.sample(10_000, {"stays.care.dose": 2.0, "patient.cough": True}, seed=0)
    truth = wards(10_000, dose=2.0, cough=True, seed=1)
    assert set(each_stay(ours)["care.dose"].to_pylist()) == {2.0, None}
    for name in ("care.level", "care.frailty", "stress"):
        assert ks_2samp(*(each_stay(table)[name].drop_null() for table in (ours, truth))).statistic < 0.05
    assert shares(ours) == pytest.approx(shares(truth), abs=0.03)


@pytest.mark.slow
def test_a_whole_struct_in_a_list_is_set(wards_model):
    whole = {"level": 0.5, "dose": 0.0, "frailty": 0.25}
    cares = pc.struct_field(pc.list_flatten(wards_model.sample(50, {"stays.care": whole})["stays"]), "care").to_pylist()
    assert cares == [whole] * max(len(cares), 50)
    with pytest.raises(nc.NestcodecError, match=r"'stays\.outcome': 'wrose' is not a category.*Did you mean 'worse'"):
        wards_model.sample(5, {"stays.outcome": "wrose"})


@pytest.mark.slow
def test_a_confidence_interval_has_the_width_that_theory_gives():
    rng = np.random.default_rng(0)
    treated = rng.random(1600) < 0.5
    data = {"t": treated, "y": treated + rng.normal(size=1600)}
    interval = nc.confidence_interval(
        data, "y", {"t": True}, {"t": False}, [("t", "y")], refits=12, seed=0, method="resampling"
    )
    assert interval.low < 1 < interval.high
    assert interval.standard_error == pytest.approx(2 / 40, rel=0.5)


def test_fit_warns_of_a_gross_error_in_the_graph_and_not_of_the_true_one(loan_model):
    assert loan_model.findings == []
    with pytest.warns(nc.NestcodecWarning, match="contradicts the graph"):
        model = nc.fit(loan.sample(2000), [edge for edge in loan.graph if tuple(edge) != ("L", "D")], max_epochs=1)
    assert {model.findings[0].first, model.findings[0].second} == {"L", "D"}
