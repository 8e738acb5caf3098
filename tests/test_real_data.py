"""The faults that users of other generators report, and structure that must survive."""

import re
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy.stats import ks_2samp

import nestcodec as nc

N = 4000
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def frames():
    rng = np.random.default_rng(0)
    employed, city = rng.random(N) < 0.6, rng.integers(120, size=N)
    born, income = rng.integers(-20_000, 0, N), rng.lognormal(10, 1, N)
    low = rng.integers(0, 100, N)
    real = pd.DataFrame(
        {
            "nothing": pd.array([None] * N, "Float64"),
            "constant": 7.25,
            "employed": pd.array(employed, "boolean"),
            "hours": pd.array(np.where(employed, 5 * rng.integers(2, 12, N), None), "Int16"),
            "claims": np.where(rng.random(N) < 0.89, 0, rng.lognormal(5, 2, N)),
            "price": np.round(rng.gamma(2, 20, N), 2),
            "slot": pd.Timestamp("2024-01-01") + pd.to_timedelta(15 * rng.integers(50_000, size=N), "min"),
            "state": pd.Categorical([f"state {n // 6}" for n in city]),
            "city": [f"city {n}" for n in city],
            "rate": np.round(city * 1.37 % 50, 2),
            "band": np.where(income > 30_000, "upper", "lower"),
            "income": income,
            "born": born.astype("datetime64[D]"),
            "died": (born + rng.exponential(9000, N).astype(int)).astype("datetime64[D]"),
            3: low,
            "größe.max": np.maximum(low, rng.integers(0, 100, N)),
            "share": rng.beta(0.7, 0.7, N),
        }
    )
    model = nc.fit(real, seed=0)
    return real, model.sample(20_000, seed=0).to_pandas(), model


def test_constants_nulls_and_pandas_types(frames):
    real, ours, _ = frames
    assert list(map(str, ours.columns)) == list(map(str, real.columns))
    assert list(map(str, ours.dtypes)) == list(map(str, real.dtypes))
    assert ours["nothing"].isna().all()
    assert set(ours["constant"]) == {7.25}
    assert (ours["hours"].notna() == ours["employed"]).mean() > 0.99


def test_zeros_grids_and_bounds(frames):
    real, ours, _ = frames
    assert (ours["claims"] == 0).mean() == pytest.approx(0.89, abs=0.015)
    assert ks_2samp(*(frame["claims"][frame["claims"] != 0] for frame in (real, ours))).statistic < 0.08
    assert ours["claims"].min() == 0
    assert np.array_equal(ours["price"], ours["price"].round(2))
    assert set(ours["hours"].dropna()) == set(range(10, 60, 5))
    assert (ours["slot"] == ours["slot"].dt.floor("15min")).all()
    assert ours["share"].between(0, 1).all()
    assert ours["income"].max() > real["income"].nlargest(5).min()


def test_rules_that_always_hold_in_training_hold_in_samples(frames):
    real, ours, model = frames
    for field in ("state", "rate"):
        assert (ours["city"].map(dict(zip(real["city"], real[field], strict=True))) == ours[field]).mean() > 0.995
    assert ((ours["income"] > 30_000) == (ours["band"] == "upper")).mean() > 0.995
    assert (ours["died"] >= ours["born"]).all()
    assert (ours["größe.max"] >= ours.iloc[:, -3]).all()
    assert re.search(r"died: .*born <= died", str(model))
    with pytest.raises(nc.NestcodecError, match="needs a causal graph"):
        model.sample(5, {"price": 3.0})


def test_a_rule_follows_the_graphs_edges_and_no_others():
    city = RNG.integers(80, size=N)
    data = pl.DataFrame({"state": (city // 8).astype(str), "city": city.astype(str), "copy": city.astype(str)})
    with pytest.warns(nc.NestcodecWarning, match="contradicts the graph"):
        model = nc.fit(data, [("state", "city"), "copy"], seed=0)
    ours = pl.from_arrow(model.sample(5000, {"state": "3"}, seed=0)).cast(pl.Int64)
    assert (ours["city"] // 8 == 3).mean() > 0.995
    assert (ours["copy"] // 8 == 3).mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.slow
def test_lists_keep_their_lengths_and_their_order_to_the_millisecond():
    lengths = RNG.choice([0, 1, 10, 15], 1500)
    gaps = np.where(RNG.random(lengths.sum()) < 0.5, 250, RNG.integers(1, 10**7, lengths.sum()))
    times = np.repeat(1_700_000_000_000 + RNG.integers(10**11, size=1500), lengths) + np.cumsum(gaps)
    events = pa.StructArray.from_arrays(
        [pa.array(times, pa.timestamp("ms"), mask=RNG.random(len(times)) < 0.1)], ["at"]
    )
    data = pa.table({"events": pa.ListArray.from_arrays(np.append([0], np.cumsum(lengths)).astype("int32"), events)})
    ours = nc.fit(data, seed=0).sample(5000, seed=0)["events"].combine_chunks()
    counts = np.bincount(pc.list_value_length(ours))
    assert counts[[0, 1, 10, 15]].sum() >= 4995
    np.testing.assert_allclose(counts[[0, 1, 10, 15]] / 5000, 0.25, atol=0.04)
    at = ours.flatten().field("at")
    owners = pc.list_parent_indices(ours).filter(at.is_valid()).to_numpy()
    steps = np.diff(at.drop_null().cast(pa.int64()))[np.diff(owners) == 0]
    assert steps.min() >= 0
    assert np.mean(steps == 250) == pytest.approx(0.45, abs=0.05)


@pytest.mark.slow
def test_keys_are_fresh_and_unique_in_a_like_format():
    n = 300_000
    data = {
        "id": np.arange(n),
        "code": pc.binary_join_element_wise("AB-", pc.utf8_lpad(pa.array(np.arange(n)).cast(pa.string()), 6, "0"), ""),
        "token": [str(uuid.UUID(int=int(number) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)) for number in range(n)],
        "x": RNG.normal(size=n),
    }
    model = nc.fit(data, graph=["x"], max_epochs=0.05)
    ours = pa.concat_tables(model.sample_batches(400_000, seed=0, shard=(part, 2)).read_all() for part in range(2))
    for name, pattern in (
        ("id", r"^\d+$"),
        ("code", r"^AB-\d{6}$"),
        ("token", r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"),
    ):
        assert pc.count_distinct(ours[name]).as_py() == 400_000
        assert not pc.any(pc.is_in(ours[name], pa.array(data[name]))).as_py()
        assert pc.all(pc.match_substring_regex(ours[name].cast(pa.string()), pattern)).as_py()


@pytest.mark.slow
def test_text_is_spelled_like_the_real_text():
    n = 300_000
    streets = RNG.choice(["Ölweg", "長安街", "Main Street"], n)
    data = {
        "address": pc.binary_join_element_wise(
            pa.array(RNG.permutation(n) + 1).cast(pa.string()), pa.array(streets), " "
        )
    }
    ours = nc.fit(data, codecs={"address": "text"}, seed=0, max_epochs=0.5).sample(2000, seed=0)
    ours.validate(full=True)
    assert pc.mean(pc.match_substring_regex(ours["address"], r"^\d+ (Ölweg|長安街|Main Street)$")).as_py() > 0.9


def test_inferred_choices_can_be_overridden():
    level = RNG.integers(40, size=N)
    data = {"level": level, "band": level // 10, "price": level / 4, "order_id": np.arange(N), "zip": level * 100}
    codecs = {
        "band": nc.NumericalCodec(low=-3, rules=False),
        "price": nc.NumericalCodec(whole=False, rules=False),
        "order_id": "number",
        "zip": nc.CategoricalCodec(rules=False),
    }
    tree = str(nc.fit(data, codecs=codecs, drop="level", max_epochs=0.1).codec)
    assert re.findall(r"(\w+): (\w+)", tree) == [
        (name, "Categorical" if name == "zip" else "Numerical") for name in codecs
    ]
    assert "determined" not in tree
    assert "agrees" not in tree


@pytest.mark.slow
def test_a_table_too_small_for_any_frequent_value_still_fits():
    names = [f"{first} {last}" for first in ("Ann", "Bob", "Cyd") for last in ("Mann", "Noon", "Annan", "Boon")]
    data = pd.DataFrame(
        {"name": pd.Categorical(names), "flag": pd.array([True, False, None] * 4), "x": np.arange(12.0) ** 2}
    )
    ours = nc.fit(data, seed=0).sample(3000, seed=0)
    ours.validate(full=True)
    assert set(ours["flag"].to_pylist()) == {True, False, None}
    assert pc.mean(pc.is_in(ours["name"].cast(pa.string()), pa.array(names))).as_py() < 0.05


@pytest.mark.slow
def test_do_warns_of_a_list_that_runs_backwards_in_time():
    days = (19_000 - np.arange(600) % 3).astype("datetime64[D]")
    events = pa.StructArray.from_arrays([pa.array(days), pa.array(RNG.random(600) < 0.5)], ["day", "hit"])
    data = {"events": pa.ListArray.from_arrays(np.arange(0, 601, 3, dtype="int32"), events)}
    model = nc.fit(data, [("events.day", "events.hit")], max_epochs=1)
    with pytest.warns(nc.NestcodecWarning, match=r"'events\.day' runs backwards"):
        model.sample(5, {"events.hit": True})
