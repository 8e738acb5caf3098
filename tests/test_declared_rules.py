"""`rules=`, judged by the inferred tree and by its errors. Nothing is trained."""

import re
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import nestcodec as nc
from nestcodec.cli import main
from nestcodec.rules import find_rules
from nestcodec.rules.reading import read_rows
from nestcodec.training.preparation import prepared


def tree(data, rules=None, **options):
    with prepared(data, 0, rules=rules, **options) as ready:
        return repr(ready.root.codec)


def line(printed, name):
    return next(one for one in printed.splitlines() if f" {name}: " in one)


def orders(count=300):
    rng = np.random.default_rng(0)
    price, quantity = rng.lognormal(2, 0.5, count).round(2), rng.integers(1, 9, count)
    ordered = rng.integers(0, 700, count)
    days = [
        [date(2020, 1, 1) + timedelta(int(day)) for day in one] for one in (ordered, ordered + rng.poisson(3, count))
    ]
    return pa.table(
        {
            "unit price": price,
            "quantity": quantity,
            "total": (price * quantity).round(2),
            "ordered": days[0],
            "shipped": days[1],
            "age": rng.normal(50, 12, count).round(),
            "kind": rng.choice(list("abc"), count),
        }
    )


def visits(people=60):
    """Each person's rows are scattered, and out of order."""
    rng = np.random.default_rng(0)
    week = rng.integers(1, 5, (people, 4)).cumsum(axis=1).ravel()
    table = pa.table({"person": np.repeat(np.arange(people), 4), "week": week, "pain": rng.integers(0, 11, 4 * people)})
    return table.take(rng.permutation(len(table)))


ORDERS = orders()
FIELDS = ["unit price", "quantity", "total"]


def with_value(table, name, rows, value):
    values = table[name].to_numpy().copy()
    values[rows] = value
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def test_declared_rules_are_split_and_printed():
    rules = ["0 <= age <= 120 and kind in ('a', 'b', 'c', 'd')", "'2019-06-01' < ordered", "total >= 0"]
    printed = tree(ORDERS, rules)
    assert "age >= 0; age <= 120" in line(printed, "age")
    assert 'kind in ("a", "b", "c", "d")' in line(printed, "kind")
    assert 'ordered > "2019-06-01"' in line(printed, "ordered")
    assert "==" in line(printed, "total")


@pytest.mark.parametrize("veto", ["`unit price` == total / quantity", "total", "unit price"])
def test_a_veto_matches_however_the_rule_is_solved(veto):
    assert "==" in tree(ORDERS)
    printed = tree(ORDERS, {veto: False})
    assert "==" not in printed
    assert re.search("shipped >= ordered|ordered <= shipped", printed)


def test_no_rules_are_found_on_request_but_declared_ones_stay():
    assert not re.search("[=<>]=", tree(ORDERS, False))
    assert re.findall(r"\w+ [=<>]= \w+", tree(ORDERS, {"*": False, "age >= 1": True})) == ["age >= 1"]
    options = {"subject": "person", "order_by": "week"}
    assert "rises" in tree(visits(), **options)
    assert "rises" not in tree(visits(), False, **options) + tree(visits(), {"week": False}, **options)


def test_an_idle_veto_names_the_nearest_rule():
    with pytest.warns(nc.NestcodecWarning, match=r"matches no rule.*nearest is '.*total.*quantity"):
        tree(ORDERS, {"total == quantity + age": False})


def test_a_broken_rule_is_refused_with_its_count_and_row_and_the_remedy_works():
    dirty = with_value(ORDERS, "age", [41, 200], 999)
    with pytest.raises(nc.NestcodecError, match="'age <= 120' is broken by 2 of 300 rows, first in row 42") as refusal:
        tree(dirty, "age <= 120")
    assert "age <= 120" in tree(dirty, re.search("exceptions with '(.*)'", str(refusal.value))[1])


def test_the_row_is_that_of_the_users_table(monkeypatch, tmp_path):
    with pytest.raises(nc.NestcodecError, match="'pain <= 10' is broken by 1 of 240 rows, first in row 174"):
        tree(with_value(visits(), "pain", [173], 11), "pain <= 10", subject="person", order_by="week")
    monkeypatch.setattr("nestcodec.training.corpus.IN_MEMORY_BYTES", 2000)
    pq.write_table(with_value(orders(3000), "age", [2345], 121), tmp_path / "orders.parquet", row_group_size=100)
    with pytest.raises(nc.NestcodecError, match="1 of 3,000 rows, first in row 2346"):
        tree(tmp_path / "orders.parquet", "age <= 120")


def test_a_rule_that_the_graph_forbids_names_the_edge():
    with pytest.raises(nc.NestcodecError, match="it lacks quantity -> total"):
        tree(
            ORDERS.select(FIELDS),
            "total == `unit price` * quantity",
            graph=[("unit price", "total"), ("unit price", "quantity")],
        )


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("log(age) + age < 500", "no mechanism can keep it"),
        ("totl >= 0", "Did you mean 'total'"),
        ("age + 1", "not true or false"),
        ("kind > 3", "kind > 3"),
        ("1 < 2", "reads no field"),
        ([3], "as text"),
        ({"age >= 0": "yes"}, "True to add it"),
        ({"age >= 0": True, "0 <= age": False}, "both adds and vetoes"),
    ],
)
def test_what_cannot_be_kept_is_refused(rules, message):
    with pytest.raises(nc.NestcodecError, match=message):
        tree(ORDERS, rules)


def test_a_found_rule_gives_way_to_a_declared_one():
    with pytest.warns(nc.NestcodecWarning, match="samples do not keep 'total =="):
        assert "total <= 500" in tree(ORDERS.select(FIELDS), "total <= 500")


def test_a_date_that_is_a_number_is_bounded_as_it_is_written():
    days = [int(f"{day:%Y%m%d}") for day in ORDERS["ordered"].to_pylist()]
    with prepared({"day": days}, 0, rules="day <= 20220101") as ready:
        [limit] = ready.root.parts["day"].leaf.codec.ties.limits
        grid = ready.root.parts["day"].leaf.grid
    assert limit.formula.value[-1] * grid.unit + grid.origin == (date(2022, 1, 1) - date(1970, 1, 1)).days
    with pytest.raises(nc.NestcodecError, match=f"broken by {sum(day > 20210101 for day in days)} of"):
        tree({"day": days}, "day <= 20210101")


def test_whatever_evaluate_prints_can_be_declared():
    found = find_rules(read_rows(ORDERS.to_struct_array().combine_chunks()))
    assert len(found) >= 2
    for texts in ([str(rule) for rule in found], [rule.meaning for rule in found]):
        printed = tree(ORDERS, {"*": False} | dict.fromkeys(texts, True))
        assert [rule for rule in found if str(rule) not in printed] == []


def test_the_commands_take_rules(tmp_path):
    pq.write_table(ORDERS, tmp_path / "orders.parquet")
    options = ["--no-rules", "--no-rule", "total", "--rule", "age <= 50", "-o", str(tmp_path / "m")]
    result = CliRunner().invoke(main, ["fit", str(tmp_path / "orders.parquet"), *options])
    assert f"broken by {np.sum(ORDERS['age'].to_numpy() > 50)} of 300 rows" in result.output


def cases(count=400):
    """Each condition holds one way only, and so is no dependency."""
    rng = np.random.default_rng(0)
    status, age = rng.choice(["open", "closed", "lost"], count), rng.integers(0, 90, count)
    origin = rng.integers(4, size=count)
    return pa.table(
        {
            "end": pa.array(rng.normal(size=count), mask=(status == "open") | (rng.random(count) < 0.5)),
            "fee": np.where(status == "lost", 0, rng.lognormal(3, 1, count).round(2)),
            "status": status,
            "married": (age >= 18) & (rng.random(count) < 0.5),
            "age": age,
            "origin": np.array(list("ABCD"))[origin],
            "destination": np.array(list("ABCD"))[(origin + rng.integers(1, 4, count)) % 4],
        }
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Training was cut short")
def test_declared_conditions_and_bounds_hold_in_samples():
    rules = ["is_null(end) if status == 'open' else true", "status != 'lost' or fee == 0", "not (married and age < 18)"]
    rules += ["origin != destination", "-4 < end < 4"]
    model = nc.fit(cases(), rules={"*": False} | dict.fromkeys(rules, True), seed=0, max_epochs=1)
    rows = model.sample(20_000, seed=0).to_pandas()
    assert rows.end[rows.status == "open"].isna().all()
    assert 0.3 < rows.end[rows.status != "open"].isna().mean() < 0.8
    assert rows.end.abs().max() < 4
    assert (rows.fee[rows.status == "lost"] == 0).all()
    assert rows.fee[rows.status != "lost"].nunique() > 1000
    assert rows.age[rows.married].min() == 18
    assert not (rows.origin == rows.destination).any()
