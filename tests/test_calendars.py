"""Weekdays, hours, seasons and closed days."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nestcodec as nc
from nestcodec.codecs.calendar import CalendarCodec
from nestcodec.codecs.context import Context, Exact
from nestcodec.codecs.protocol import Socket
from nestcodec.codecs.values import Number
from nestcodec.nn.compiling import Effort, jit
from nestcodec.nn.noise import Noise
from nestcodec.testing import conditions_match_filtered_draws, sampler_follows_loss
from nestcodec.training.preparation import prepared

ZONE = "Europe/Paris"
HOLIDAY = pd.Timestamp("2022-04-18")
BUSINESS_DAYS = pd.bdate_range("2022-01-03", periods=300)


def leaves(data, **options):
    with prepared(data, 0, **options) as found:
        return {one.path[-1]: one for one in found.root.walk() if one.leaf is one}


def office(rng, count, weekends=0.0, hours=None):
    """Twenty weeks, in which the clocks change."""
    days = pd.date_range("2022-01-03", periods=140)
    weights = np.where(days.day_of_week > 4, 2.5 * weekends, days != HOLIDAY)
    hours = rng.uniform(9, 17, count) if hours is None else hours
    times = days[rng.choice(140, count, p=weights / weights.sum())] + pd.to_timedelta(hours, "h")
    return times.floor("s").as_unit("s").tz_localize(ZONE)


def anytime(rng, count):
    return pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1200 * 86_400, count), "s")


def weights_of(leaf, days):
    calendar = leaf.codec.calendar
    return calendar.days[np.asarray(days, "datetime64[D]").astype(int) - calendar.first_day]


@pytest.mark.parametrize("seed", range(4))
def test_times_with_no_pattern_stay_plain_whatever_four_rows_do(seed):
    rng = np.random.default_rng(seed)
    times = anytime(rng, 60 * 5**seed).to_numpy().copy()
    times[:4] = np.datetime64("2021-03-07T03:00")
    table = pd.DataFrame({"at": times, "day": anytime(rng, len(times)).date, "x": rng.normal(size=len(times))})
    assert not any(isinstance(leaf.codec, CalendarCodec) for leaf in leaves(table).values())


def test_a_time_that_moves_another_field_has_a_calendar():
    times = anytime(rng := np.random.default_rng(0), 500)
    table = pd.DataFrame({"at": times, "heat": np.cos(times.day_of_year / 58) + rng.normal(size=500)})
    assert isinstance(leaves(table)["at"].codec, CalendarCodec)


def test_a_duration_needs_no_calendar_of_its_own():
    rng = np.random.default_rng(0)
    start = anytime(rng, 2000).normalize() + pd.to_timedelta(rng.triangular(0, 1000, 2000, 2000).round(), "min")
    found = leaves(pd.DataFrame({"start": start, "end": start + pd.to_timedelta(rng.integers(1, 50, 2000), "min")}))
    assert [isinstance(found[name].codec, CalendarCodec) for name in ("start", "end")] == [True, False]


@pytest.mark.parametrize("frequency", ["MS", "ME", "BMS", "BME", "QS"])
def test_monthly_dates_are_the_only_open_ones_despite_dirty_rows(frequency):
    rng, dates = np.random.default_rng(0), pd.date_range("2010-01-01", "2019-12-31", freq=frequency)
    column = [*rng.choice(dates.date, 600), *(dt.date(2015, 6, day) for day in (9, 10, 17, 18))]
    days = pd.date_range("2010-01-01", "2021-12-31")
    is_open = weights_of(leaves(pd.DataFrame({"day": column}))["day"], days) > 0
    assert list(days[is_open]) == list(pd.date_range(days[0], days[-1], freq=frequency))


def test_rare_weekends_keep_their_rate_and_a_holiday_is_closed():
    times = office(np.random.default_rng(0), 8000, weekends=0.002)
    leaf, days = leaves(pd.DataFrame({"at": times}))["at"], pd.date_range("2022-01-03", periods=140)
    weights = weights_of(leaf, days)
    assert weights[days.day_of_week > 4].sum() / weights.sum() == pytest.approx(np.mean(times.day_of_week > 4), rel=0.2)
    assert list(days[weights == 0]) == [HOLIDAY]
    assert "weekday(at) in (0, 1, 2, 3, 4), but for 0." in repr(leaf.codec)


def test_what_few_people_do_leaves_a_day_closed():
    rng = np.random.default_rng(0)
    visits = [sorted(rng.choice(BUSINESS_DAYS.date, 8)) for _ in range(200)]
    visits[:4] = [list(pd.date_range("2022-01-08", periods=30, freq="7D").date)] * 4
    leaf = leaves([{"visits": [{"day": day} for day in days]} for days in visits])["day"]
    assert not weights_of(leaf, pd.date_range("2022-01-08", periods=50, freq="7D")).any()


def test_declared_hours_are_kept():
    table = pd.DataFrame({"at": office(np.random.default_rng(0), 15)})
    calendar = leaves(table, rules=["hour(at) >= 9"])["at"].codec.calendar
    assert np.array_equal(calendar.shares.sum(axis=0) > 0, calendar.slots[:-1] >= 9 * 3600)


@pytest.fixture(scope="module")
def shifts():
    """Hours on the night shift's grid, some right after the last and some days later."""
    rng = np.random.default_rng(0)
    hours = pd.date_range("2022-03-01", "2022-11-30", freq="h", tz=ZONE, unit="s")
    hours = hours[(hours.hour < 6) & (hours.day_of_week != 2)]
    gaps = np.where(rng.random((300, 8)) < 0.5, 1, rng.integers(2, 40, (300, 8)))
    lists = (rng.integers(0, len(hours) - 320, (300, 1)) + gaps.cumsum(axis=1)).ravel()
    return leaves(pa.table({"at": pa.ListArray.from_arrays(np.arange(301) * 8, pa.array(hours[lists]))}))["at"]


@pytest.mark.parametrize("start", ["2022-03-26 03:00", "2022-10-29 05:00"])
def test_draws_follow_the_probabilities_of_open_cells_across_clock_changes(shifts, start):
    codec, rows = shifts.codec, 8192
    cells = pd.date_range(pd.Timestamp(start, tz=ZONE), periods=rows, freq="h", unit="s")
    x, params = shifts.encode(pa.array(cells)), codec.init(np.random.default_rng(0), Socket(4))
    previous = Exact(*(np.full(rows, part[0]) for part in x), np.ones(rows, bool))
    context = Context(np.full((rows, 4), 30, np.float32), previous=previous)
    drawn, log_probs = Number(*(both := _draw_and_score(codec, params, context, x))[0]).joined(), both[1]
    probs, counts = np.exp(log_probs), np.bincount((drawn - x.joined()[0]).astype(int), minlength=rows)[:rows]
    is_closed = (cells.hour >= 6) | (cells.day_of_week == 2)
    assert not counts[is_closed].any()
    assert probs[is_closed].max() < 1e-12
    assert probs.sum() == pytest.approx(counts.sum() / rows, abs=0.002)
    assert np.all(np.abs(counts - rows * probs) < 5 * np.sqrt(rows * probs + 0.5))


def _eager_draw_and_score(codec, params, context, x):
    d = codec.predict(params, context, None)
    return codec.draw(params, Noise.for_records(0, np.arange(len(x.coarse))), d), codec.log_prob(params, x, d)


_draw_and_score = jit(_eager_draw_and_score, Effort.NONE, static_argnums=0)


@pytest.mark.slow
def test_draws_and_ranges_follow_the_loss(shifts):
    nc.testing.check_codec(shifts.codec, laws=[sampler_follows_loss, conditions_match_filtered_draws])


@pytest.fixture(scope="module")
def calls():
    """Late customers call in the afternoon, and calls on Mondays wait longer."""
    rng = np.random.default_rng(0)
    late = rng.random(3000) < 0.5
    at = office(rng, 3000, hours=rng.uniform(9, 13, 3000) + 4 * late)
    table = pd.DataFrame({"late": late, "at": at, "wait": 3.0 * (at.day_of_week == 0) + rng.normal(size=3000)})
    return table, nc.fit(table, graph=[("late", "at"), ("at", "wait"), ("late", "wait")], seed=0, max_epochs=25)


@pytest.mark.slow
def test_samples_keep_the_calendar_jointly_with_other_fields(calls, tmp_path):
    calls[1].save(tmp_path / "calls.model")
    rows = nc.load(tmp_path / "calls.model").sample(4000, seed=0).to_pandas()
    at = rows["at"].dt
    assert set(at.hour) == set(range(9, 17))
    assert set(at.day_of_week) == set(range(5))
    assert HOLIDAY.date() not in set(at.date)
    assert np.mean((at.hour >= 13) == rows.late) > 0.95
    assert rows.wait[at.day_of_week == 0].mean() - rows.wait[at.day_of_week > 0].mean() == pytest.approx(3, abs=0.3)


@pytest.mark.slow
def test_counterfactuals_move_the_hour_and_keep_the_order(calls):
    table, model = calls
    rows = table[~table.late][:300].reset_index(drop=True)
    moved = model.counterfactual(rows, do={"late": True}, seed=0).to_pandas()["at"]
    assert np.mean(moved.dt.hour >= 13) > 0.9
    assert moved.dt.day_of_week.max() == 4
    assert moved[rows["at"].argsort()].diff().min() > -pd.Timedelta(minutes=5)
