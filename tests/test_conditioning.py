"""`given`, `impute` and `log_prob`, against closed forms."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import stats

import nestcodec as nc
from nestcodec.examples import clinic


def chain(n, seed=0):
    """x -> y -> kind, with y given x normal, and a note that is more often missing when x is high."""
    rng = np.random.default_rng(seed)
    x = 1000 * rng.normal(size=n)
    y = x / 1000 + rng.normal(size=n)
    kind = np.where(y + 0.5 * rng.logistic(size=n) > 0, "high", np.where(rng.random(n) < 0.5, "low", "other"))
    note = pa.array(rng.integers(3, size=n), mask=x / 1000 + rng.logistic(size=n) > 1)
    return pa.table({"x": x, "y": y, "kind": kind, "note": note})


@pytest.fixture(scope="module")
def model():
    return nc.fit(chain(10_000), [("x", "y"), ("y", "kind"), ("x", "note")], seed=0)


def test_given_moves_the_causes_and_do_does_not(model):
    given, done = (model.sample(5000, seed=0, **{how: {"y": 2.0}})["x"].to_numpy() / 1000 for how in ("given", "do"))
    assert (given.mean(), given.std()) == pytest.approx((1, 0.5**0.5), abs=0.1)
    # The sampler itself has no error: it draws from the model's own posterior, here worked out on a grid.
    grid = np.linspace(-4, 6, 2000)
    terms = model.log_prob({"x": 1000 * grid, "y": [2.0] * 2000, "kind": ["high"] * 2000, "note": [0] * 2000}, True)
    posterior = np.cumsum(np.exp(terms["x"].to_numpy() + terms["y"].to_numpy()))
    assert stats.kstest(given, lambda x: np.interp(x, grid, posterior / posterior[-1])).pvalue > 0.001
    assert stats.kstest(done, stats.norm.cdf).statistic < 0.03
    assert len(np.unique(given)) == 5000


@pytest.mark.parametrize(
    ("given", "where"),
    [
        ({"y": nc.Range(1, 2.5)}, (pc.field("y") >= 1) & (pc.field("y") <= 2.5)),
        ({"x": nc.Range(high=-500)}, pc.field("x") <= -500),
        ({"kind": {"low", "other"}}, pc.field("kind") != "high"),
        ({"note": None}, pc.field("note").is_null()),
        (
            {"note": {None, 2}, "kind": "high"},
            (pc.field("note").is_null() | (pc.field("note") == 2)) & (pc.field("kind") == "high"),
        ),
    ],
)
def test_ranges_sets_and_nulls_match_filtering_the_truth(model, given, where):
    ours, truth = model.sample(4000, given=given, seed=0), chain(100_000, seed=1).filter(where)
    assert ours.filter(where).num_rows == 4000
    assert max(stats.ks_2samp(ours[name], truth[name]).statistic for name in "xy") < 0.05
    assert ours["note"].null_count / 4000 == pytest.approx(truth["note"].null_count / len(truth), abs=0.04)


def test_a_row_of_conditions_for_each_record(model):
    ys = np.linspace(-2, 2, 600)
    ours = model.sample(600, given=pa.table({"y": ys}), seed=0)
    assert ours["y"].to_pylist() == ys.tolist()
    assert stats.kstest(ours["x"].to_numpy() / 1000 - ys / 2, stats.norm(0, 0.5**0.5).cdf).pvalue > 0.001


def test_a_record_with_an_unseen_category_gets_it_back_and_says_nothing_of_its_causes(model):
    kinds = ["high", "never seen"] * 1000
    ours = model.sample(2000, given=pa.table({"kind": kinds}), seed=0)
    assert ours["kind"].to_pylist() == kinds
    y, truth = ours["y"].to_numpy(), chain(50_000, seed=1)
    assert stats.ks_2samp(y[::2], truth.filter(pc.field("kind") == "high")["y"]).statistic < 0.07
    assert stats.ks_2samp(y[1::2], truth["y"]).statistic < 0.07
    direct = pa.table({"x": [0.0, 0.0], "y": [1.0, 1.0], "kind": kinds[:2]})
    assert model.sample(2, given=direct).drop_columns("note").equals(direct)
    with pytest.raises(nc.NestcodecError, match="Did you mean 'high'"):
        model.sample(2, do={"kind": nc.PerRecord(["high", "hihg"])})


def test_a_record_with_a_rare_category_is_conditioned_on_the_rare_class():
    rng = np.random.default_rng(0)
    shop = np.append(rng.choice(["north", "south"], 2910), [f"stall {n % 30}" for n in range(90)])
    size = rng.normal(size=3000) - 6 * (np.arange(3000) >= 2910)
    fitted = nc.fit({"size": size, "shop": shop}, [("size", "shop")], seed=0)
    shops = ["north", "stall 3", "a new stall"] * 100
    ours = fitted.sample(300, given=pa.table({"shop": shops}), seed=0)
    assert ours["shop"].to_pylist() == shops
    assert np.median(ours["size"].to_numpy().reshape(-1, 3), axis=0) == pytest.approx([0, -6, -6], abs=0.6)


def test_given_holds_in_the_world_after_do(model):
    ours = model.sample(3000, do={"y": 0.0}, given={"kind": "high"}, seed=0)
    assert stats.kstest(ours["x"].to_numpy() / 1000, stats.norm.cdf).statistic < 0.04


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"note": 7}, "impossible"),
        ({"x": 1e9}, "impossible"),
        ({"x": nc.Range(2, 1)}, "impossible"),
        ({"y": 60.0}, "impossible|too rare"),
        ({"kind": "middling"}, "not a category"),
        ({"kind": nc.Range("a", "b")}, "Range needs a number"),
    ],
)
def test_a_hopeless_condition_is_an_error(model, given, message):
    with pytest.raises(nc.NestcodecError, match=message):
        model.sample(100, given=given)


@pytest.mark.slow
def test_given_inside_a_list_needs_a_position(clinic_model):
    with pytest.raises(nc.NestcodecError, match=r"needs a position, as in 'visits\[0\]\.treated'"):
        clinic_model.sample(5, given={"visits.treated": True})
    ours, truth = clinic_model.sample(3000, given={"visits[1].treated": True}, seed=0), clinic.sample(50_000, seed=1)
    truth = truth.filter(pc.greater(pc.list_value_length(truth["visits"]), 1))
    truth = truth.filter(pc.struct_field(pc.list_element(truth["visits"], 1), "treated"))
    assert pc.all(pc.struct_field(pc.list_element(ours["visits"], 1), "treated")).as_py()
    first = [pc.struct_field(pc.list_element(table["visits"], 0), "severity") for table in (ours, truth)]
    assert stats.ks_2samp(*first).statistic < 0.05


def test_impute_draws_from_the_posterior_and_keeps_the_rest(model):
    records = chain(1500, seed=2).filter(pc.abs(pc.field("y")) < 3).drop_null()
    holes = np.arange(len(records)) % 4 > 0
    filled = model.impute(records.set_column(0, "x", pa.array(records["x"].to_numpy(), mask=holes)), ["x"], seed=0)
    assert filled.drop_columns("x").equals(records.drop_columns("x"))
    assert filled.filter(~holes).equals(records.filter(~holes))
    ours, truth = ((table["x"].to_numpy() / 1000 - table["y"].to_numpy() / 2)[holes] for table in (filled, records))
    assert stats.ks_2samp(ours, truth).pvalue > 0.001
    assert set(model.impute(chain(300), "note")["note"].to_pylist()) == {0, 1, 2}


@pytest.mark.filterwarnings("ignore:[1-3] records are so unusual")
@pytest.mark.slow
def test_impute_many_holes_in_one_list(clinic_model):
    records = clinic.sample(300, seed=5)
    records = records.filter(pc.is_in(pc.list_value_length(records["visits"]), pa.array([5, 6])))
    lists = records["visits"].combine_chunks()
    severity, treated, score = (np.array(column.to_pylist()) for column in lists.flatten().flatten())
    holes = np.arange(len(score)) % 7 > 0
    items = pa.StructArray.from_arrays([pa.array(severity, mask=holes), treated, score], lists.type.value_type.names)
    holed = records.set_column(1, "visits", pa.ListArray.from_arrays(lists.offsets, items))
    filled = pc.list_flatten(clinic_model.impute(holed, "visits.severity", seed=0)["visits"])
    ours = pc.struct_field(filled, "severity").to_numpy()
    assert np.array_equal(ours[~holes], severity[~holes])
    # A posterior draw explains the score as well as the true severity does, and no better.
    assert np.std((score - 2 * ours + treated)[holes]) == pytest.approx(0.5, abs=0.08)


def test_log_prob_is_a_density_in_the_datas_units_and_adds_up_by_field(model):
    records = chain(3000, seed=3)
    terms, x, y = model.log_prob(records, by_field=True), records["x"].to_numpy(), records["y"].to_numpy()
    assert np.abs(terms["x"].to_numpy() - stats.norm(0, 1000).logpdf(x)).mean() < 0.06
    assert np.abs(terms["y"].to_numpy() - stats.norm(x / 1000).logpdf(y)).mean() < 0.06
    np.testing.assert_allclose(model.log_prob(records), np.sum([column.to_numpy() for column in terms.columns], axis=0))
    assert len(model.log_prob(records.slice(0, 0))) == 0
    with pytest.warns(nc.NestcodecWarning, match="'x' holds a null"):
        assert model.log_prob([{"x": None, "y": 0.0, "kind": "low", "note": 1}]).tolist() == [-np.inf]


def test_log_prob_of_lists_matches_the_true_model(clinic_model):
    records = clinic.sample(3000, seed=4)
    severity, treated, score = (np.array(column.to_pylist()) for column in pc.list_flatten(records["visits"]).flatten())
    truth = np.bincount(
        pc.list_parent_indices(records["visits"]), stats.norm(2 * severity - treated, 0.5).logpdf(score)
    )
    assert np.abs(clinic_model.log_prob(records, by_field=True)["visits.score"].to_numpy() - truth).mean() < 0.15


@pytest.mark.slow
def test_records_that_keep_their_keys_use_up_no_fresh_ones():
    table = chain(200).append_column("id", pa.array(np.arange(200, dtype=np.uint8)))
    assert nc.fit(table, seed=0, max_epochs=1).impute(table, "note", seed=0)["id"].equals(table["id"])
