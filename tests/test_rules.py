"""Rules are found where they were planted, despite dirty rows, and nowhere else."""

import datetime as dt
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import nestcodec as nc
from nestcodec.cli import main
from nestcodec.evaluation import evaluate
from nestcodec.evaluation.levels import read_levels
from nestcodec.evaluation.rule_check import check_rules

DAY = 86_400


def checks(*tables):
    return {check.rule: check for check in check_rules(read_levels(*map(pa.table, tables)), ())}


def lists(lengths, **fields):
    items = pa.StructArray.from_arrays([pa.array(values) for values in fields.values()], list(fields))
    return pa.ListArray.from_arrays(np.append([0], np.cumsum(lengths)), items)


def inputs(n, rng):
    start = rng.integers(1_600_000_000, 1_700_000_000, n)
    return {
        "a": rng.lognormal(3, 1, n).round(2),
        "b": rng.lognormal(2, 0.5, n).round(2),
        "k": rng.integers(1, 9, n),
        "toll": (rng.random(n) < 0.05) * 5.76,
        "rate": rng.choice([0, 0.1, 0.25], n),
        "percent": rng.integers(5, 30, n),
        "code": rng.integers(40, size=n).astype(str),
        "start": start.astype("datetime64[s]"),
        "end": (start + rng.integers(60, 9_000, n)).astype("datetime64[s]"),
    }


def seconds(t):
    return (t["end"] - t["start"]).astype(float)


PLANTED = {
    "y == a + b": lambda t: (t["a"] + t["b"]).round(2),
    "y == a + b + toll": lambda t: (t["a"] + t["b"] + t["toll"]).round(2),
    "a == b + y": lambda t: (t["a"] - t["b"]).round(2),
    "y == a * k": lambda t: (t["a"] * t["k"]).round(2),
    "y == round(a * b, 2)": lambda t: (t["a"] * t["b"]).round(2),
    "y == round(a / k, 1)": lambda t: (t["a"] / t["k"]).round(1),
    "y == floor(a * b)": lambda t: (t["a"] * t["b"]).astype(int),
    "y == round(100 * a / b ** 2, 1)": lambda t: (100 * t["a"] / t["b"] ** 2).round(1),
    "y == round(a * k * (1 - rate), 2)": lambda t: (t["a"] * t["k"] * (1 - t["rate"])).round(2),
    "y == round(1.2 * a, 2)": lambda t: (1.2 * t["a"]).round(2),
    "y == b + a * k": lambda t: (t["a"] * t["k"] + t["b"]).round(2),
    "y == round((end - start) / 60)": lambda t: (seconds(t) / 60).round(),
    "y == round(3600 * a / (end - start), 1)": lambda t: (3600 * t["a"] / seconds(t)).round(1),
    "y == round(a * percent / 100, 2)": lambda t: (t["a"] * t["percent"] / 100).round(2),
    "y == round(a * (1 + percent / 100), 2)": lambda t: (t["a"] * (1 + t["percent"] / 100)).round(2),
    "y == round(100 * (b - a) / a, 1)": lambda t: (100 * (t["b"] - t["a"]) / t["a"]).round(1),
    "y == round(0.2 * (a + b), 2)": lambda t: (0.2 * (t["a"] + t["b"])).round(2),
    "y == round(b + a * k * (1 - rate), 2)": lambda t: (t["a"] * t["k"] * (1 - t["rate"]) + t["b"]).round(2),
    "y == hour(start)": lambda t: t["start"].astype("datetime64[h]").astype(int) % 24,
    "determines(code, y)": lambda t: (t["code"].astype(int) % 7).astype(str),
    "code == y": lambda t: t["code"].copy(),
}


@pytest.mark.parametrize("rule", PLANTED)
def test_a_planted_rule_is_found_among_dirty_rows_and_its_rates_are_right(rule):
    rng = np.random.default_rng(0)
    real, honest, faulty = ((t := inputs(800, rng)) | {"y": PLANTED[rule](t)} for _ in range(3))
    for table, count in ((real, 8), (honest, 8), (faulty, 160)):
        table["y"][:count] = table["y"][-count:]
    if real["y"].dtype.kind == "f":
        real["y"][0] = 1e9
    found = checks(real, faulty, honest)
    assert found[rule].real == pytest.approx(0.99, abs=0.012)
    assert found[rule].synthetic == pytest.approx(0.82, abs=0.04)
    assert found[rule].broken
    assert "start <= end" in found
    assert not any(check.broken for check in checks(real, honest).values())


def accounts(n, rng):
    lengths = rng.integers(1, 8, n)
    owner, size = np.repeat(np.arange(n), lengths), lengths.sum()
    price, quantity, opening = (
        rng.lognormal(2, 1, size).round(2),
        rng.integers(1, 6, size),
        rng.normal(0, 99, n).round(2),
    )
    currency = rng.choice(["EUR", "GBP", "USD"], n)

    def running(steps):
        totals = np.cumsum(steps)
        return totals - (totals - steps)[np.cumsum(lengths) - lengths][owner]

    amount = rng.normal(0, 50, size).round(2)
    lines = {"price": price, "quantity": quantity, "amount": amount, "currency": currency[owner]}
    lines |= {
        "balance": (opening[owner] + running(amount)).round(2),
        "product": (running(np.ones(size, int)) * 7 + owner) % 10,
    }
    lines["day"] = (rng.integers(18_000, 19_000, n)[owner] + running(rng.integers(30, size=size))).astype(
        "datetime64[D]"
    )
    total = np.bincount(owner, price * quantity).round(2)
    return {"total": total, "count": lengths, "opening": opening, "currency": currency}, lengths, lines


ACROSS_LISTS = {
    "total == sum(lines.price * lines.quantity)": "quantity",
    "lines.balance == previous(lines.balance) + lines.amount": "balance",
    "lines.currency == currency": "currency",
    "lines.day >= previous(lines.day)": "day",
    "unique(lines.product)": "product",
}


@pytest.mark.parametrize(("rule", "field"), ACROSS_LISTS.items())
def test_rules_across_lists(rule, field):
    rng = np.random.default_rng(0)
    (real, sizes, lines), (other, lengths, items) = (accounts(400, rng) for _ in range(2))
    items[field] = rng.permutation(items[field])
    found = checks(real | {"lines": lists(sizes, **lines)}, other | {"lines": lists(lengths, **items)})
    assert (found[rule].real, found[rule].status) == (1, "broken")
    assert found["count == length(lines)"].synthetic == 1
    assert all(field in check.rule for check in found.values() if check.broken)


def independent(n, width, rng):
    draws = [
        lambda: rng.normal(rng.normal(0, 3), 1, n),
        lambda: rng.lognormal(rng.normal(0, 2), 1, n).round(2),
        lambda: rng.poisson(rng.lognormal(0, 2), n),
        lambda: (rng.random(n) < 0.02) * rng.integers(1, 99, n),
        lambda: rng.random(n) < rng.choice([0.01, 0.5]),
        lambda: np.minimum(rng.zipf(rng.choice([1.2, 5]), n), 999).astype(str),
        lambda: rng.choice(3, n, p=rng.dirichlet([20, 0.3, 0.3])) * rng.choice([1, 0.5]),
        lambda: rng.integers(rng.integers(2, 9), size=n).astype(str),
        lambda: rng.integers(0, 900 * DAY, n).astype("datetime64[s]"),
    ]
    return {
        f"c{k}": pa.array(draws[rng.integers(len(draws))](), mask=rng.random(n) < rng.choice([0, 0, 0.3, 0.9]))
        for k in range(width)
    }


def test_extreme_values_raise_no_warning():
    x = np.random.default_rng(0).normal(size=70)
    table = {"a": np.where(x > 1, np.inf, x), "b": x * 1e300, "c": x * 1e-300, "d": x * 1e90, "x": x, "y": 3 * x}
    table["t"] = pa.array((x * 1e18).astype(np.int64), pa.timestamp("s", "Europe/Paris"))
    assert all(rule.status == "kept" for rule in evaluate(table, table).rules)


@pytest.mark.slow
def test_a_rule_is_found_among_a_thousand_fields():
    table = independent(500, 1000, np.random.default_rng(0))
    table |= {name: values for name, values in inputs(500, np.random.default_rng(1)).items() if name in "abk"}
    table |= {"sum": table["a"] + table["b"], "product": table["a"] * table["k"]}
    found = checks(table, table)
    assert {"sum == a + b", "product == a * k"} <= set(found)
    assert not re.search(r"c\d", " ".join(found))


def test_a_broken_rule_leads_the_verdict_and_rules_out_good(tmp_path):
    rng = np.random.default_rng(0)
    real, fresh = ((t := inputs(1500, rng)) | {"y": t["a"] * t["k"]} for _ in range(2))
    assert evaluate(real, fresh).grade == "good"
    fresh["y"][:45] += 0.01
    for name, table in (("real", real), ("fresh", fresh)):
        pq.write_table(pa.table(table), tmp_path / f"{name}.parquet")
    arguments = ["evaluate", str(tmp_path / "real.parquet"), str(tmp_path / "fresh.parquet"), "--public", "code"]
    found = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert (found["grade"], found["rules"][0]["synthetic"]) == ("fair", 0.97)
    assert found["detect"] < 0.55
    printed = CliRunner().invoke(main, arguments).stdout
    assert printed.startswith("The synthetic data breaks the rule that y == a * k, which holds in 100% of real cases")
    assert ["broken", "100%", "97.0%", "y", "==", "a", "*", "k"] in map(str.split, printed.splitlines())


def test_calendars_are_read_in_the_fields_own_zone():
    rng = np.random.default_rng(0)
    days = np.busday_offset("2020-01-01", rng.integers(700, size=(2, 600))).astype("datetime64[s]")
    local = days + rng.integers(9 * 3600, 12 * 3600, days.shape).astype("m8[s]")
    local[1, :60] += np.timedelta64(dt.timedelta(hours=5))
    found = checks(*({"at": pa.compute.assume_timezone(pa.array(times), "Australia/Sydney")} for times in local))
    assert {rule: check.synthetic for rule, check in found.items()} == {
        "hour(at) in (9, 10, 11)": 0.9,
        "weekday(at) in (0, 1, 2, 3, 4)": 1,
    }


def test_derived_columns_expose_wrong_hours_and_speeds():
    rng = np.random.default_rng(0)

    def trips(peak):
        start = rng.integers(18_000, 19_000, 1000) * DAY + (rng.normal(peak, 6, 1000) % 24 * 3600).astype(int)
        distance = rng.lognormal(1, 0.8, 1000)
        end = start + (distance * rng.lognormal(5, 0.3, 1000)).astype(int)
        return {"start": start.astype("datetime64[s]"), "end": end.astype("datetime64[s]"), "distance": distance}

    real, fresh, at_night = trips(15), trips(15), trips(3)
    assert evaluate(real, fresh).grade == "good"
    shuffled = fresh | {"distance": rng.permutation(fresh["distance"])}
    for wrong, worst in ((at_night, "(hour)"), (shuffled, "distance / (end - start)")):
        result = evaluate(real, wrong)
        assert result.scores()["detect"] < 0.55 < 0.62 < result.scores()["derived_detect"]
        assert result.grade in ("fair", "poor")
        assert next(iter(result.fields)).endswith(worst)


def test_halves_of_real_trips_are_good_until_their_distances_are_shuffled(shared_data):
    trips = nc.read(shared_data / "files" / "taxis.csv.gz")
    order = np.random.default_rng(0).permutation(len(trips))
    real, other = trips.take(order[:3000]), trips.take(order[3000:6000])
    assert evaluate(real, other).grade == "good"
    real, other = (half.select(["pickup", "dropoff", "distance"]) for half in (real, other))
    assert evaluate(real, other.set_column(2, "distance", other["distance"][::-1])).grade in ("fair", "poor")


@pytest.mark.parametrize("sizes", [(30, 30), (150, 150), (2000, 120), (120, 2000)])
def test_too_few_records_are_unknown(sizes):
    rng = np.random.default_rng(0)
    result = evaluate(*(inputs(n, rng) for n in sizes))
    assert result.grade == "unknown"
    assert "too few records" in result.verdict
