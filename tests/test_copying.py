"""The copying verdict: quiet on honest tables of any shape, and loud on a few copies or real identifiers."""

import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.suites.verdicts import HONEST, is_called_copies, jittered, trial, with_keys
from nestcodec import NestcodecError
from nestcodec.evaluation import evaluate
from nestcodec.examples import clinic, loan


def sales(n, rng):
    return pa.table({"amount": rng.lognormal(3, 1, n), "item": rng.choice(list("abcde"), n)})


def tied(n, rng):
    grade = rng.integers(5, size=n)
    return pa.table({"grade": grade.astype(str), "price": rng.lognormal(6 + grade / 5, 1).astype(int)})


def sparse(n, rng):
    columns = {f"x{k}": (rng.random(n) < 0.3) * rng.poisson(20, n) for k in range(6)}
    return pa.table(columns | {"y": pa.array(rng.normal(size=n).round(1), mask=rng.random(n) < 0.4)})


def test_honest_tables_are_not_called_copies_and_copies_are():
    rng = np.random.default_rng(0)
    tables = [
        sales(1500, rng),
        tied(1500, rng),
        sparse(1500, rng),
        loan.sample(1500, seed=0),
        clinic.sample(1500, seed=0),
    ]
    runs = [trial(tables[seed % 5], np.random.default_rng(seed), 700) for seed in range(30)]
    assert not [run for run in runs if any(run[kind] for kind in HONEST)]
    large = [run for run in runs if min(run["real"], run["synthetic"]) >= 300 and len(run["fields"]) > 5]
    assert len(large) >= 3
    assert all(run["exact"] and run["fresh keys"] and run["jittered"] for run in large)


@pytest.mark.parametrize("draw", [sales, tied])
def test_large_tables_of_few_fields_are_not_called_copies(draw):
    rng = np.random.default_rng(0)
    assert not any(is_called_copies(draw(3000, rng), draw(3000, rng)) for _ in range(6))


@pytest.mark.parametrize(
    ("real_size", "size", "held"), [(100, 100, 0), (300, 3000, 0), (3000, 200, 0), (400, 400, 100)]
)
def test_one_copy_in_twenty_is_caught_at_any_sizes(real_size, size, held):
    rng = np.random.default_rng(0)
    real, fresh, holdout = (loan.sample(n, seed=seed) for seed, n in enumerate((real_size, size, held or 1)))
    stolen = real[: size // 20]
    for copies in [stolen, jittered(stolen, 0.01, rng)][: 1 + (size > 100)]:
        tables = [real, pa.concat_tables([copies, fresh[len(copies) :]]), *[holdout] * (held > 0)]
        assert is_called_copies(*(with_keys(table, rng) for table in tables))


def test_noisy_resampling_is_copying_even_with_the_real_data_as_holdout():
    rng = np.random.default_rng(0)
    real = loan.sample(200, seed=0)
    resampled = jittered(real.take(rng.integers(200, size=1000)), 0.02, rng)
    assert is_called_copies(real, resampled)
    assert is_called_copies(real, resampled, real)


@pytest.mark.parametrize("size", [300, 1200])
def test_real_records_that_avoid_each_other_are_no_yardstick(size):
    rng = np.random.default_rng(0)

    def panel(cells):
        state, year = np.divmod(cells, 20)
        return pa.table({"state": state.astype(str), "year": year, "y": state + rng.normal(size=len(cells))})

    def answers(n):
        return pa.table({f"q{k}": rng.geometric(0.6, n) for k in range(8)})

    real = panel(np.arange(1200))
    assert not is_called_copies(real, panel(rng.integers(1200, size=size)))
    assert is_called_copies(real, pa.concat_tables([real[:15], panel(rng.integers(1200, size=285))]))
    distinct = answers(1500).group_by([f"q{k}" for k in range(8)], use_threads=False).aggregate([])
    assert not is_called_copies(distinct, answers(size))
    on_grid = pa.table({"x": rng.normal(size=1200).round(3)})
    assert not is_called_copies(on_grid, pa.table({"x": rng.normal(size=size)}))


def test_a_holdout_from_another_period_raises_no_alarm():
    rng = np.random.default_rng(0)
    real, fresh, later = (pa.table({"t": rng.random(2000) + start, "x": rng.normal(size=2000)}) for start in (0, 0, 1))
    assert not is_called_copies(real, fresh, later)


def words(n, rng):
    return rng.integers(97, 123, (n, 9), dtype=np.uint8).view("S9").ravel().astype(str)


def customers(n, rng):
    given = np.minimum(rng.zipf(1.4, n), 3000)
    return {
        "email": np.char.add(words(n, rng), "@mail.example"),
        "first_name": words(3001, np.random.default_rng(0))[given],
        "address": np.char.add(rng.integers(1, 99, n).astype(str), np.char.add(" Mill Road, ", words(n, rng))),
    }


def orders(people, rng, n=600, first_key=0):
    who = rng.integers(len(people["email"]), size=n)
    columns = {name: values[who] for name, values in people.items()}
    return pa.table({"customer_id": who + first_key, **columns, "amount": rng.lognormal(3, 1, n)})


def test_real_addresses_are_a_leak_however_many_rows_hold_them():
    rng = np.random.default_rng(0)
    known, others = customers(60, rng), customers(60, rng)
    real = orders(known, rng)
    leaky = orders(others | {"address": known["address"]}, rng, first_key=1000)
    result = evaluate(real, leaky)
    assert (result.grade, result.copies_records) == ("copies", False)
    assert (result.verbatim["address"].values, result.verbatim["address"].share.value) == (60, 1)
    assert result.verbatim["email"].values == 0
    assert "address (100%" in result.verdict
    assert "Mill Road" not in f"{result} {result.summary()}"
    assert not evaluate(real, leaky, public=["address"]).copies
    with pytest.raises(NestcodecError, match=r"`public` names 'adress'.*Did you mean 'address'"):
        evaluate(real, leaky, public="adress")


def test_a_holdout_is_the_yardstick_for_shared_values():
    rng = np.random.default_rng(0)
    known = customers(60, rng)
    real, other, same_people = (orders(known, rng, 300) for _ in range(3))
    assert is_called_copies(real, other, orders(customers(60, rng), rng, 300, first_key=100))
    result = evaluate(real, other, same_people)
    assert not result.copies
    assert "Some values of email, address are real" in result.verdict


def test_shared_first_names_are_no_leak_but_a_few_real_emails_in_a_list_are():
    rng = np.random.default_rng(0)
    for n in (100, 400, 2000):
        real, fresh = (pa.table(customers(n, rng)) for _ in range(2))
        assert np.isin(fresh["first_name"], real["first_name"]).mean() > 0.6
        assert not is_called_copies(real, fresh)
    real, fresh = (customers(400, rng)["email"] for _ in range(2))
    leaky = np.where(np.arange(400) % 20 == 0, real, fresh)
    tables = [pa.table({"copied_to": mails.reshape(-1, 2).tolist()}) for mails in (real, fresh, leaky)]
    assert [is_called_copies(tables[0], table) for table in tables[1:]] == [False, True]


def test_invoices_with_their_real_addresses_are_copies(shared_data):
    with closing(sqlite3.connect(f"{(shared_data / 'chinook' / 'chinook.sqlite').as_uri()}?mode=ro", uri=True)) as shop:
        rows = shop.execute("select CustomerId, BillingAddress, Total from Invoice").fetchall()
    real = pa.table(list(zip(*rows, strict=True)), ["CustomerId", "BillingAddress", "Total"])
    result = evaluate(real, real.set_column(2, "Total", [np.random.default_rng(0).permutation(real["Total"])]))
    assert result.verbatim["BillingAddress"].leaks
