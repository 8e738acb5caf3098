"""Dates and times that are held as text, as numbers, or in several columns."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nestcodec as nc
from nestcodec.schemas.forms import find_form

RNG = np.random.default_rng(0)
MOMENTS = pd.to_datetime(RNG.integers(1.4e9, 1.6e9, 400), unit="s")


def form_of(values):
    return find_form(pa.array(values), np.arange(len(values)))


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S+01:00",
        "%B %d, %Y",
        "%d-%b-%Y",
        "%m/%d/%Y %I:%M:%S %p",
        "%Y-%m",
        "%H:%M",
    ],
)
def test_text_is_read_as_pandas_reads_it_and_written_back(pattern):
    texts = pa.array(MOMENTS.strftime(pattern).tolist())
    form = form_of(texts)
    assert form.pattern == pattern
    expected = pd.to_datetime(texts.to_pylist(), format=pattern)
    times = form.parse(texts)
    if pa.types.is_time(times.type):
        assert times.to_pylist() == list(expected.time)
    else:
        assert (pd.to_datetime(times.to_pylist()) == expected).all()
    assert form.render(times, pa.string()).equals(texts)


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%Y%m", "%Y%m%d%H%M%S", "%H%M"])
@pytest.mark.parametrize("kind", [pa.int64(), pa.float64()])
def test_numbers_keep_their_form(pattern, kind):
    numbers = pa.array(MOMENTS.strftime(pattern).astype(int)).cast(kind)
    form = form_of(numbers)
    assert form.pattern == pattern
    assert form.render(form.parse(numbers), kind).equals(numbers)


@pytest.mark.parametrize(
    "values",
    [
        RNG.integers(0, 2400, 400),
        RNG.integers(1950, 2020, 400),
        RNG.integers(10**7, 3 * 10**7, 400),
        RNG.integers(100_000, 300_000, 400),
        RNG.integers(0, 60, 400),
        50 * RNG.integers(1, 48, 400),
        RNG.normal(800, 200, 400),
        [f"{a}.{b}.{c}" for a, b, c in RNG.integers(1, 13, (400, 3))],
        [f"{a}-{b:02d}" for a, b in RNG.integers([1900, 0], [2020, 100], (400, 2))],
    ],
)
def test_other_values_are_no_dates(values):
    assert form_of(values) is None


def test_odd_rows_change_no_form_and_a_frequent_one_is_a_placeholder():
    texts = MOMENTS.strftime("%d/%m/%Y").tolist()
    assert form_of(["31/02/2020", "soon", "", "1/1/2020", *texts]) == form_of(texts)
    assert form_of(["00/00/0000"] * 50 + texts).placeholder == "00/00/0000"


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(1)
    placed = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(0, 1500, 800), "D")
    shipped = (placed + pd.to_timedelta(rng.poisson(4, 800), "D")).strftime("%d/%m/%Y")
    born = pd.Timestamp("1990-01-01") + pd.to_timedelta(rng.integers(0, 3000, 800), "D")
    frame = pd.DataFrame({"placed": placed.strftime("%Y%m%d").astype(int), "shipped": shipped})
    frame = frame.assign(birth_year=born.year, birth_month=born.month, birth_day=born.day)
    frame.loc[rng.random(800) < 0.1, "shipped"] = "never"
    frame.loc[0, "shipped"] = "30/02/2020"
    graph = [("placed", "shipped")]
    return frame, nc.fit(frame, graph, "causes", seed=0, max_epochs=3)


def days(frame):
    shipped = pd.to_datetime(frame.shipped.where(frame.shipped != "never"), format="%d/%m/%Y")
    return pd.to_datetime(frame.placed.astype(str), format="%Y%m%d"), shipped


@pytest.mark.slow
def test_samples_are_real_dates_in_order(orders, tmp_path):
    orders[1].save(tmp_path / "model")
    sample = nc.load(tmp_path / "model").sample(5000, seed=0).to_pandas()
    placed, shipped = days(sample)
    assert 0.05 < shipped.isna().mean() < 0.15
    assert (shipped - placed).dt.days.min() >= 0
    assert (shipped - placed).dt.days.mean() == pytest.approx(4, abs=1)
    born = pd.to_datetime(sample.filter(like="birth_").rename(columns=lambda name: name[6:]), errors="coerce")
    assert born.notna().all()
    assert born.dt.day.max() == 31


@pytest.mark.slow
def test_shifts_and_ranges_are_in_days(orders):
    frame, model = orders
    records = frame[1:200]
    placed, shipped = days(records)
    for amount in (45, timedelta(days=45)):
        later = days(model.counterfactual(records, {"placed": nc.Shift(amount)}, seed=0).to_pandas())
        assert ((later[0].to_numpy() - placed.to_numpy()) == np.timedelta64(45, "D")).all()
        assert (later[1] - shipped.reset_index(drop=True)).dt.days.median() == 45
    assert model.counterfactual(frame[:9], {"placed": nc.Shift(0)}).to_pandas().shipped.tolist() == list(
        frame.shipped[:9]
    )
    _, spring = days(model.sample(50, given={"shipped": nc.Range("20/02/2020", "10/05/2020")}, seed=0).to_pandas())
    assert spring.between("2020-02-20", "2020-05-10").all()
    with pytest.raises(nc.NestcodecError, match=r"'placed'.*20210231 is no date"):
        model.sample(1, do={"placed": 20210231})
