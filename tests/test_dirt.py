"""Up to four odd records leave no trace, and more come at their real rate."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import nestcodec as nc
from nestcodec.examples import clinic
from nestcodec.training.preparation import prepared

DAY = np.timedelta64(1, "D")
START = np.datetime64("2021-01-01", "s")


def tree(data):
    with prepared(data, 0) as found:
        return repr(found.root.codec)


def note(values, name="x"):
    return tree(pa.table({name: values})).partition(f"{name}: ")[2]


def choices(data):
    """Give the printed tree, less its shares and mean lengths."""
    return re.sub(r"[\d.e-]+%|mean length [\d.]+", "#", tree(data)).splitlines()


def with_odd(values, *odd):
    return np.concatenate([np.array(odd, values.dtype), values[len(odd) :]])


def flat_columns(rng, n):
    price, quantity = rng.lognormal(3, 0.8, n).round(2), rng.integers(1, 7, n)
    ordered = START + rng.integers(0, 10**7, n).astype("m8[s]")
    return {
        "age": rng.normal(60, 9, n).round(),
        "level": rng.normal(0, 12, n).round(),
        "share": rng.beta(2, 3, n),
        "fives": 5 * rng.geometric(0.1, n),
        "rating": rng.integers(1, 6, n),
        "dose": rng.choice([2.5, 10.0, 40.0], n),
        "midnight": START + (rng.normal(9000, 300, n).astype(int) * DAY),
        "quarter": (900 * rng.geometric(0.05, n)).astype("m8[s]"),
        "price": price,
        "quantity": quantity,
        "total": (price * quantity).round(2),
        "ordered": ordered,
        "shipped": ordered + rng.exponential(2e5, n).astype(int).astype("m8[s]"),
    }


def corrupted(values, rows, rng):
    """Give an Arrow array in which these rows are off the grid, negative, far away, not a number or null."""
    values, nulls = values.copy(), np.zeros(len(values), bool)
    numbers = values.view(np.int64) if values.dtype.kind in "mM" else values
    for row in rows:
        own, spread = numbers[row], np.ptp(numbers[np.isfinite(numbers)])
        faults = [own + 1, -abs(own) - 7, own + 50 * min(spread, 10**8)]
        faults = [own + 1 / 3, *faults[1:], np.nan, np.inf] if values.dtype.kind == "f" else faults
        if (kind := rng.integers(len(faults) + 1)) == len(faults):
            nulls[row] = True
        else:
            numbers[row] = faults[kind]
    return pa.array(values, mask=nulls)


@pytest.mark.parametrize("seed", range(5))
def test_four_corrupt_records_change_no_choice_in_a_flat_table(seed):
    rng = np.random.default_rng(seed)
    columns = flat_columns(rng, int(rng.choice([600, 3000])))
    rows = rng.choice(600, 4, replace=False)
    dirty = {name: corrupted(values, rows[: rng.integers(5)], rng) for name, values in columns.items()}
    assert choices(pa.table(dirty)) == choices(pa.table(columns))


@pytest.mark.parametrize("seed", range(4))
def test_four_corrupt_records_change_no_choice_in_lists(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, 9, 400)
    offsets, n = np.append([0], np.cumsum(lengths)), lengths.sum()
    waits = np.cumsum(rng.geometric(0.05, n))
    days = np.repeat(rng.normal(9000, 300, 400).astype(int) - waits[offsets[:-1]], lengths) + waits
    items = {"day": START + days * DAY, "paid": rng.lognormal(2, 1, n).round(2), "stars": rng.integers(1, 6, n)}
    rows = np.flatnonzero(np.isin(np.repeat(np.arange(400), lengths), rng.choice(400, 4)))  # all of four people's items

    def table(columns):
        return pa.table({"visits": pa.ListArray.from_arrays(offsets, pa.table(columns).to_struct_array().chunk(0))})

    clean = choices(table(items))
    assert "rises along the list" in clean[2]
    assert choices(table({name: corrupted(values, rows, rng) for name, values in items.items()})) == clean


def test_a_lone_infinity_among_nans_is_never_drawn():
    values = with_odd(np.random.default_rng(0).normal(size=500), np.inf, *[np.nan] * 20)
    with prepared(pa.table({"x": values}), 0) as found:
        assert found.root.codec.fields["x"].labels.shares == pytest.approx([479 / 499, 20 / 499, 0, 0])


def test_a_few_of_a_dozen_records_are_no_dirt():
    values = np.array([1.5, 2.25, -3.0, np.nan, 5, 6, 7, 8, 9, 10, 11, 12])
    printed = note(pa.array(values, mask=np.arange(12) == 11))
    assert all(word in printed for word in ("Optional", "NaN", "0.25"))
    assert "from" not in printed


@pytest.mark.parametrize(
    ("draw", "bounds"),
    [
        (lambda rng, n: rng.normal(62, 10, n), ""),
        (lambda rng, n: rng.normal(0, 0.25, n), ""),
        (lambda rng, n: rng.normal(170, 8, n), ""),
        (lambda rng, n: rng.lognormal(3, 0.25, n), ", from 0"),
        (lambda rng, n: -rng.gamma(2, size=n), ", up to 0"),
        (lambda rng, n: rng.beta(5, 5, n), ", from 0, up to 1"),
        (lambda rng, n: 100 * rng.beta(2, 2, n), ", from 0, up to 100"),
        (lambda rng, n: np.tanh(rng.normal(size=n)), ", from -1, up to 1"),
        (lambda rng, n: rng.normal(70, 10, n).clip(None, 90), ", up to 90"),
    ],
)
def test_a_bound_needs_evidence(draw, bounds):
    assert note(draw(np.random.default_rng(0), 4000)) == f"Numerical(continuous{bounds})"


def test_the_clinics_ages_have_no_cap():
    assert "age: Numerical(continuous)" in tree(clinic.sample(5000, seed=0))


def test_the_last_of_a_tail_is_no_dirt():
    counts = np.repeat(np.arange(9), [500, 1500, 2200, 2200, 1000, 300, 60, 8, 2])
    assert note(counts) == "Numerical(steps of 1, from 0)"
    assert note(np.append(counts[counts < 8], [99, 99])) == "Numerical(8 values)"


def test_chance_makes_no_grid():
    rng = np.random.default_rng(0)
    sparse = np.append(np.zeros(990, int), [2, 4, 6, 8, 12, 14, 3, 5, 7, 9])
    inflated = np.where(rng.random(4000) < 0.95, 0, rng.lognormal(3, 1, 4000).round(2))
    assert note(sparse) == "Numerical(steps of 1, from 0)"
    assert note(inflated) == "Numerical(steps of 0.01, from 0)"


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 3000
    cause, odd = rng.normal(size=n), rng.random(n) < 0.05
    fare = np.exp(2.5 + 0.5 * cause + 0.2 * rng.normal(size=n))
    return pa.table(
        {
            "cause": with_odd(cause, np.nan, -np.inf),
            "fare": np.where(odd, fare.round(2), (2 * fare).round() / 2),
            "age": with_odd(rng.normal(55, 9, n).round(), 999, 999, 999, 41.5),
            "level": pa.array((50 + 9 * cause + rng.normal(size=n)).round(), mask=np.isin(np.arange(n), [4, 5, 6])),
        }
    )


@pytest.fixture(scope="module")
def model(data):
    return nc.fit(data, [("cause", "fare"), ("cause", "level"), "age"], seed=0, max_epochs=30)


@pytest.mark.slow
def test_samples_show_no_dirt(model):
    sample = model.sample(30_000, seed=0)
    assert not sample["level"].null_count
    assert np.isfinite(sample["cause"]).all()
    ages = sample["age"].to_numpy()
    assert ages.min() >= 0
    assert np.sum(ages > 110) <= 3
    assert not (ages % 1).any()
    assert "Optional" not in repr(model.codec)
    assert "NaN" not in repr(model.codec)


@pytest.mark.slow
def test_exceptions_to_a_grid_come_at_their_rate(model, data):
    real, fares = data["fare"].to_numpy(), model.sample(30_000, seed=0)["fare"].to_numpy()
    assert "steps of 0.5 but for" in repr(model.codec)
    assert np.array_equal(fares, fares.round(2))
    assert np.mean(fares % 0.5 != 0) == pytest.approx(np.mean(real % 0.5 != 0), rel=0.15)
    assert np.quantile(fares, [0.1, 0.5, 0.9]) == pytest.approx(np.quantile(real, [0.1, 0.5, 0.9]), rel=0.07)


@pytest.mark.slow
def test_a_range_keeps_the_usual_grid(model):
    ranged = model.sample(30_000, given={"fare": nc.Range(10.2, 14.1)}, seed=0)["fare"].to_numpy()
    assert ranged.min() >= 10.2
    assert ranged.max() <= 14.1
    assert np.mean(ranged % 0.5 != 0) < 0.08


@pytest.mark.slow
def test_a_heaped_numbers_probabilities_sum_to_one(model, data):
    fares = np.arange(6000) / 100
    records = data.take([10] * len(fares)).set_column(1, "fare", pa.array(fares))
    assert np.exp(model.log_prob(records, by_field=True)["fare"]).sum() == pytest.approx(1, abs=0.003)


@pytest.mark.slow
def test_dirty_records_can_be_scored_and_keep_their_values(model, data, tmp_path):
    model.save(tmp_path / "model")
    model, records = nc.load(tmp_path / "model"), data[:200]
    scores = model.log_prob(records)
    assert np.isfinite(scores).all()
    assert scores[[0, 1, 2, 4, 5, 6]].max() < np.median(scores) - 10
    same = model.counterfactual(records, {"age": 50}, seed=0)
    assert np.array_equal(same["cause"], records["cause"], equal_nan=True)
    assert same.select(["fare", "level"]).equals(records.select(["fare", "level"]))


@pytest.mark.slow
def test_dirty_records_move_with_their_causes_and_can_be_filled(model, data):
    records = data[:200]
    moved = model.counterfactual(records[2:], {"cause": nc.Shift(0.5)}, seed=0)
    assert np.median(pc.divide(moved["fare"], records["fare"][2:])) == pytest.approx(np.exp(0.25), rel=0.07)
    assert np.mean(moved["fare"].to_numpy() % 0.5 != 0) < 0.12
    assert moved["level"].null_count == 3
    holes = records[:7].set_column(3, "level", pa.array([None] * 7, pa.float64()))
    filled = model.impute(holes, "level", seed=0)
    assert np.array_equal(filled["cause"], holes["cause"], equal_nan=True)
    assert not filled["level"].null_count
    assert np.abs(filled["level"][2:].to_numpy() - 50 - 9 * holes["cause"][2:].to_numpy()).max() < 6


@pytest.mark.slow
def test_exceptions_to_a_lists_order_and_grid_come_at_their_rate():
    rng = np.random.default_rng(0)
    lengths = rng.integers(4, 12, 1500)
    offsets, n = np.append([0], lengths.cumsum()), lengths.sum()
    days = np.cumsum(np.where(rng.random(n) < 0.01, -1, 1) * rng.geometric(0.1, n))
    days += np.repeat(rng.integers(300, size=1500) - days[offsets[:-1]], lengths)
    seconds = 86_400 * days + (rng.random(n) < 0.02) * rng.integers(1, 86_400, n)
    real = pa.table({"times": pa.ListArray.from_arrays(offsets, START + seconds.astype("m8[s]"))})

    def rates(table):
        lists = table["times"].combine_chunks()
        seconds, in_one = lists.flatten().cast(pa.int64()).to_numpy(), np.diff(lists.value_parent_indices()) == 0
        return np.mean(np.diff(seconds)[in_one] < 0), np.mean(seconds % 86_400 != 0)

    model = nc.fit(real, seed=0)
    assert "rises along the list but for" in repr(model.codec)
    assert rates(model.sample(10_000, seed=0)) == pytest.approx(rates(real), rel=0.35)


@pytest.mark.slow
def test_a_few_wild_trips_lead_to_no_absurd_ones(shared_data):
    """Some meters show miles in no time. The likelihood alone gave a few such trips hundreds of miles."""
    real = nc.read(shared_data / "files" / "taxis.csv.gz")
    drawn = nc.fit(real, seed=0).sample(100_000, seed=0).to_pandas()
    assert (drawn["distance"] > 3 * pc.max(real["distance"]).as_py()).sum() <= 3
    true, found = (
        (trips.dropoff - trips.pickup).dt.total_seconds().corr(trips.distance) for trips in (real.to_pandas(), drawn)
    )
    assert found == pytest.approx(true, abs=0.04)
