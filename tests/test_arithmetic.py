"""Equations and orders hold in every sample, and keep their causal meaning."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nestcodec as nc
from nestcodec.codecs.formulas import civil

N = 1500


def sales():
    rng = np.random.default_rng(0)
    price, quantity = rng.lognormal(2, 1, N).round(2), rng.integers(1, 9, N)
    frame = pd.DataFrame({"price": price, "quantity": quantity, "net": (price * quantity).round(2)})
    frame["tax"] = (frame.net * 0.25).round(2)
    frame["gross"] = (frame.net + frame.tax + rng.choice([0, 2.5, 4.9], N, p=[0.6, 0.3, 0.1])).round(2)
    frame["mass"], frame["speed"] = rng.lognormal(size=N), rng.normal(size=N)
    frame["momentum"] = frame.mass * frame.speed
    frame["joy"] = np.log(frame.net) + 0.3 * rng.normal(size=N)
    frame.loc[:1, "momentum"] = [7.0, -3.0]
    return frame


EDGES = "price>net quantity>net net>tax net>gross tax>gross mass>momentum speed>momentum net>joy"


@pytest.fixture(scope="module")
def shop():
    return nc.fit(sales(), [edge.split(">") for edge in EDGES.split()], seed=0, max_epochs=30)


def check_sums(frame):
    assert (frame.net == (frame.price * frame.quantity).round(2)).all()
    assert (frame.tax == (frame.net * 0.25).round(2)).all()
    assert set((frame.gross - frame.net - frame.tax).round(2)) == {0, 2.5, 4.9}


@pytest.mark.slow
def test_equations_hold_to_the_last_bit_and_odd_rows_leave_no_trace(shop, tmp_path):
    shop.save(tmp_path / "model")
    sample = nc.load(tmp_path / "model").sample(20_000, seed=0).to_pandas()
    check_sums(sample)
    assert (sample.momentum == sample.mass * sample.speed).all()
    assert ((sample.gross - sample.net - sample.tax) < 1).mean() == pytest.approx(0.6, abs=0.04)
    assert "but for" not in repr(shop)


@pytest.mark.slow
def test_an_input_moves_the_total_and_setting_the_total_cuts_it_loose(shop):
    real = sales()
    doubled = shop.counterfactual(
        real, {"quantity": nc.PerRecord(np.minimum(2 * real.quantity, 8))}, seed=0
    ).to_pandas()
    check_sums(doubled)
    assert np.isclose(doubled.gross - doubled.net - doubled.tax, real.gross - real.net - real.tax).mean() > 0.9
    assert doubled.momentum.equals(real.momentum)
    assert (doubled.joy - real.joy).mean() == pytest.approx(np.log(doubled.net / real.net).mean(), abs=0.08)
    fixed = shop.counterfactual(real, {"net": 40.0}, seed=0).to_pandas()
    assert fixed[["price", "quantity"]].equals(real[["price", "quantity"]])
    assert set(fixed.tax) == {10.0}


@pytest.mark.slow
def test_impute_solves_an_equation_for_its_one_unknown(shop):
    real = sales()[2:100].reset_index(drop=True)
    filled = shop.impute(real.assign(speed=np.nan, price=np.nan), ["speed", "price"], seed=0).to_pandas()
    assert filled.price.equals(real.price)
    np.testing.assert_allclose(filled.speed, real.speed, rtol=1e-12)


@pytest.mark.slow
def test_a_record_that_breaks_an_equation_scores_lower(shop):
    real = sales()[2:50]
    assert (shop.log_prob(real) - shop.log_prob(real.assign(tax=real.tax + 0.05)) > 20).all()


@pytest.mark.slow
def test_totals_counts_and_balances_hold_in_lists():
    rng = np.random.default_rng(0)

    def account():
        amounts, rate = rng.normal(0, 50, rng.integers(1, 7)).round(2), int(rng.integers(1000))
        balances = (rng.integers(500) + amounts.cumsum()).round(2)
        lines = [{"amount": a, "balance": b, "rate": rate} for a, b in zip(amounts, balances, strict=True)]
        return {"total": amounts.sum().round(2), "count": len(lines), "rate": rate, "lines": lines}

    for record in nc.fit([account() for _ in range(500)], seed=0, max_epochs=1).sample(2000, seed=0).to_pylist():
        amounts, balances, rates = np.array([list(line.values()) for line in record["lines"]]).T
        assert record["count"] == len(amounts)
        assert record["total"] == pytest.approx(amounts.sum(), abs=1e-9)
        assert np.diff(balances) == pytest.approx(amounts[1:], abs=1e-9)
        assert set(rates) == {record["rate"]}


@pytest.mark.slow
def test_orders_hold_across_units_and_zones_with_their_exceptions():
    rng = np.random.default_rng(0)
    due = pd.Timestamp("2016-01-01") + pd.to_timedelta(rng.integers(0, 900, N), "D")
    sent = due.tz_localize("Asia/Tokyo") + pd.to_timedelta((86399 - rng.exponential(2e5, N)).astype(int), "s")
    low, high = np.sort(rng.normal(size=(2, N)), axis=0)
    bid = rng.lognormal(3, 1, N).round(1)
    ask = (bid * np.where(rng.random(N) < 0.012, 0.9, 1 + rng.exponential(1, N))).round(2)
    middle = rng.uniform(low, high)
    data = {"due": due.date, "sent": sent, "high": high, "low": low, "middle": middle, "bid": bid, "ask": ask}
    sample = nc.fit(pa.table(data), seed=0, max_epochs=2).sample(20_000, seed=0).to_pandas()
    assert (sample.sent.dt.date <= sample.due).all()
    assert (sample.sent.dt.date == sample.due).mean() > 0.2
    assert ((sample.low <= sample.middle) & (sample.middle <= sample.high)).all()
    assert (sample.ask < sample.bid).mean() == pytest.approx(np.mean(ask < bid), rel=0.35)


def test_the_device_knows_the_calendar():
    days = np.arange(-140_000, 140_000, 7, dtype=np.int32)
    dates = pd.DatetimeIndex(days.astype("M8[D]"))
    assert np.array_equal(civil(days), [dates.year, dates.month, dates.day])
