"""The finder gives just the rules that were planted, whatever the order of columns and despite four wrong records."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from test_rules import checks, independent, lists

import nestcodec as nc
from nestcodec import expressions
from nestcodec.rules import Rule, find_rules
from nestcodec.rules.expressions import evaluate
from nestcodec.rules.reading import read_rows
from nestcodec.schemas.types import as_records


def records_of(data):
    table = pa.Table.from_pylist(data) if isinstance(data, list) else pa.table(data)
    return as_records(table, table.schema)


def found(data, **options):
    return [str(rule) for rule in find_rules(read_rows(records_of(data)), **options)]


def pick(rng, *options):
    return options[rng.integers(len(options))]


def money(rng):
    return round(rng.lognormal(3, 1), 2)


def route(rng):
    origin, dest = rng.integers(3), rng.integers(12)
    return {"origin": f"o{origin}", "dest": f"d{dest}", "miles": int(pow(7, int(origin + 3 * dest), 11) * 90)}


def tariff(rng):
    a, b, c = rng.integers(3, size=3)
    return {"a": f"a{a}", "b": f"b{b}", "c": f"c{c}", "tier": f"t{(a + b + c) % 4}", "other": pick(rng, "x", "y")}


def banded(rng):
    income = rng.lognormal(10, 1)
    band = "low" if income < 15_000 else "middle" if income < 40_000 else "high"
    return {"income": income, "band": band, "blurred": bool(income * rng.lognormal(0, 0.1) > 22_000)}


def places(rng):
    city = rng.integers(12)
    street = f"s{city}-{rng.integers(4)}"
    return {"street": street, "city": f"c{city}", "state": f"s{city // 4}" if rng.random() < 0.8 else None}


def optional(rng):
    kind, is_known = pick(rng, "cash", "card", "gift"), rng.random() < 0.95
    card = {"limit": rng.normal(), "note": rng.normal() if rng.random() < 0.98 else None}
    place = {"lat": rng.normal() if is_known else None, "lon": rng.normal() if is_known else None}
    return {
        "kind": kind,
        "card": card if kind == "card" else None,
        "tags": None if kind == "gift" else [rng.normal()],
    } | place


def patient(rng):
    site, visits = pick(rng, "north", "south", "east", "west"), []
    for _ in range(rng.integers(1, 8)):
        status = str(rng.choice(["well", "ill", "gone"], p=[0.6, 0.33, 0.07]))
        visits.append({"site": site, "status": status, "died": rng.random() < 0.07, "coast": site in ("east", "west")})
        if status == "gone" or visits[-1]["died"]:
            break
    return {"site": site, "visits": visits, "ill": sum(visit["status"] == "ill" for visit in visits)}


def trip(rng):
    fare, tip, tolls = money(rng), round(rng.exponential(9), 2), 5.76 * (rng.random() < 0.05)
    return {"fare": fare, "tip": tip, "tolls": tolls, "total": round(fare + tip + tolls + pick(rng, 0.8, 1.3, 3.3), 2)}


def invoice(rng):
    price, quantity = money(rng), int(rng.integers(1, 9))
    net = round(price * quantity, 2)
    tax = round(0.21 * net, 2)
    return {"price": price, "quantity": quantity, "net": net, "tax": tax, "gross": round(net + tax, 2)}


def budget(rng):
    parts = {f"p{k:02}": int(rng.integers(1000)) for k in range(20)}
    return parts | {"all": sum(parts.values())}


def ledger(rng):
    balance, moves = rng.normal(0, 500), []
    for _ in range(rng.integers(2, 6)):
        kind, amount = pick(rng, "deposit", "fee", "interest", "payment"), money(rng)
        balance = round(balance + (amount if kind in ("deposit", "interest") else -amount), 2)
        moves.append({"kind": kind, "amount": amount, "balance": balance})
    return {"moves": moves}


def statement(rng):
    moves = ledger(rng)["moves"]
    sides = [
        (move["amount"], 0.0) if move["kind"] in ("deposit", "interest") else (0.0, move["amount"]) for move in moves
    ]
    return {
        "moves": [
            {"credit": a, "debit": b, "balance": move["balance"]} for move, (a, b) in zip(moves, sides, strict=True)
        ]
    }


def admission(rng):
    born = dt.date(1940, 1, 1) + dt.timedelta(int(rng.integers(22_000)))
    seen = dt.date(2015, 1, 1) + dt.timedelta(int(rng.integers(3_000)))
    return {
        "born": born,
        "seen": seen,
        "age": seen.year - born.year - ((seen.month, seen.day) < (born.month, born.day)),
    }


def flight(rng):
    due = dt.datetime(2021, 1, 1, tzinfo=dt.UTC) + dt.timedelta(minutes=int(rng.integers(500_000)))
    planned, delay = dt.datetime(2000, 1, 1, *rng.integers([24, 60])), int(rng.exponential(90))
    clocks = {"planned": planned.time(), "left": (planned + dt.timedelta(minutes=delay)).time(), "delay": delay}
    return clocks | {"due": due, "local": due.astimezone(ZoneInfo("America/Chicago")).hour}


KINDS = {
    route: ["determines(dest, origin, miles)"],
    tariff: ["determines(a, b, c, tier)"],
    banded: ["determines(income, band)"],
    places: ["determines(street, city)", "determines(city, state)"],
    optional: [
        "determines(kind, is_null(card))",
        "determines(kind, is_null(tags))",
        "determines(is_null(lat), is_null(lon))",
        "determines(is_null(lon), is_null(lat))",
    ],
    patient: [
        'ill == sum(visits.status == "ill")',
        "visits.site == site",
        "determines(site, visits.coast)",
        "not previous(visits.died)",
        'previous(visits.status) != "gone"',
    ],
    trip: ["total - fare - tip - tolls in (0.8, 1.3, 3.3)"],
    invoice: ["net == price * quantity", "gross == net + tax", "tax == round(0.21 * net, 2)"],
    budget: ["all == " + " + ".join(f"p{k:02}" for k in range(20))],
    ledger: [
        "moves.balance == previous(moves.balance) + "
        '(moves.amount if moves.kind in ("deposit", "interest") else -moves.amount)'
    ],
    statement: ["moves.balance == previous(moves.balance) + moves.credit - moves.debit"],
    admission: ["age == years(born, seen)"],
    flight: ["left == (planned + 60 * delay) % 86400", 'local == hour(in_zone(due, "America/Chicago"))'],
}


def drawn(kind, seed=0):
    rng = np.random.default_rng(seed)
    return [kind(rng) for _ in range(700)]


def mirrored(value):
    if isinstance(value, dict):
        return {name: mirrored(value[name]) for name in reversed(value)}
    return [mirrored(item) for item in value] if isinstance(value, list) else value


def corrupted(value, rng):
    """Give a record in which every number is wrong, and every list is in reverse."""
    if isinstance(value, dict):
        return {name: corrupted(inner, rng) for name, inner in value.items()}
    if isinstance(value, list):
        return [corrupted(item, rng) for item in reversed(value)]
    if isinstance(value, bool):
        return not value
    return type(value)(value * rng.choice([-3.1, 0.37, 1e4]) + 1) if isinstance(value, int | float) else value


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_just_the_planted_rules_are_found(kind):
    data, rng = drawn(kind), np.random.default_rng(1)
    rules = found(data)
    assert sorted(rule for rule in rules if " <= " not in rule) == sorted(KINDS[kind])
    assert found(mirrored(data)) == rules
    for at in range(4):  # Half of each of these records is another's.
        data[at] = corrupted(data[at], rng) | dict(list(data[-1 - at].items())[::2])
    assert sorted(found(data)) == sorted(rules)


@pytest.mark.parametrize("kind", [patient, optional, admission, flight, route], ids=lambda kind: kind.__name__)
def test_found_rules_hold_in_the_exact_language(kind):
    records = records_of(drawn(kind))
    for rule in KINDS[kind]:
        assert set(expressions.evaluate(expressions.parse(rule), records).array.drop_null().to_pylist()) == {True}


@pytest.mark.parametrize(
    "text",
    [
        'kind != "b" and n > 2',
        'kind < "bb" or not flag',
        'kind in ("a", "unknown")',
        "(n if flag else -n) % 3",
        "n % -2.5",
        'day >= "1970-02-01"',
        "coalesce(n, 7) < 4",
        "flag == true",
        'any(items.kind == "a") and all(items.n > 0)',
        "count(items.n) + length(items)",
        "is_null(items)",
        "years(day, later)",
    ],
)
def test_the_tolerant_evaluator_agrees_with_the_exact_one(text):
    rng = np.random.default_rng(0)

    def item():
        return {"kind": pick(rng, "a", "b", "c", None), "n": pick(rng, *range(-2, 6), None)}

    def record():
        day, later = (dt.date(1970, 1, 1) + dt.timedelta(int(days)) for days in rng.integers([60, 1200]))
        items = pick(rng, None, [item()], [item(), item()])
        return item() | {"flag": pick(rng, True, False, None), "day": day, "later": later, "items": items}

    records, expression = records_of([record() for _ in range(200)]), expressions.parse(text)
    exact = expressions.evaluate(expression, records).array.cast(pa.float64())
    np.testing.assert_array_equal(evaluate(expression, read_rows(records)), exact)


def test_a_dependency_holds_on_a_long_tail():
    rng, weights = np.random.default_rng(0), 1 / np.arange(1, 1001)
    code = rng.choice(1000, 30_000, p=weights / weights.sum())
    assert found({"sku": code.astype(str), "price": rng.lognormal(3, 1, 1000).round(2)[code]}) == [
        "determines(sku, price)"
    ]


def test_implied_dependencies_come_on_request():
    assert found(drawn(places), with_implied=True)[2:] == ["determines(street, state)"]


def test_a_remainder_lists_what_five_people_hold_in_all_the_rows():
    rng = np.random.default_rng(0)
    fare, extra = rng.lognormal(3, 1, 40_000).round(2), rng.choice([0.5, 2.5], 40_000)
    extra[:5], extra[5:9] = 7.25, 9
    table = {"fare": fare, "total": (fare + extra).round(2)}
    assert found(table) == ["total - fare in (0.5, 2.5, 7.25)"]
    assert "7.25" not in found(table, people=np.arange(40_000) // 2)[0]


def test_evaluate_sees_thresholds_and_endings_broken():
    real, fresh = drawn(banded), drawn(banded, 1)
    wrong = [row | {"band": other["band"]} for row, other in zip(fresh, real, strict=True)]
    tables = [pa.Table.from_pylist(rows) for rows in (real, fresh, wrong)]
    assert [checks(tables[0], other)["determines(income, band)"].status for other in tables[1:]] == ["kept", "broken"]
    real = drawn(patient)
    risen = [row | {"visits": row["visits"][::-1]} for row in real]
    check = checks(*map(pa.Table.from_pylist, (real, risen)))["not previous(visits.died)"]
    assert (check.status, check.meaning) == ("broken", "a list ends once visits.died is true")
    assert Rule(expressions.parse("determines(a, b, is_null(y))")).meaning == "a and b determine whether y is null"


def test_no_rule_is_invented_on_a_hundred_tables_of_independent_columns():
    rng = np.random.default_rng(0)
    for at, n in enumerate(np.geomspace(50, 5000, 100).astype(int)):
        lengths = rng.integers(0, 4, n)
        nested = {"items": lists(lengths, **independent(lengths.sum(), 4, rng))} if at % 2 else {}
        assert found(independent(n, 10, rng) | nested) == []


def test_quantities_that_differ_only_in_size_have_no_order():
    rng = np.random.default_rng(0)
    size = rng.lognormal(0, 1, 5000)
    toll = 5.76 * (size * rng.lognormal(0, 0.4, 5000) > 7)
    assert found({"distance": size, "toll": toll, "tall": size * rng.lognormal(0.5, 0.2, 5000)}) == []
    assert found({"billed": size, "paid": size * rng.random(5000)}) == ["paid <= billed"]


def test_taxis(shared_data):
    rules = found(nc.read(shared_data / "files" / "taxis.csv.gz"))
    assert rules[0].startswith("total - fare - tip - tolls in (0, 0.3, 0.5, 0.8, 1.3, 1.8, 3.3, ")
    assert {"determines(pickup_zone, pickup_borough)", "pickup <= dropoff"} <= set(rules)
    assert "determines(is_null(pickup_zone), is_null(pickup_borough))" in rules
    assert not [rule for rule in rules[1:] if "tolls" in rule]


def test_remainders_of_division_are_exact():
    pairs = [(7, 3), (-7, 3), (7, -3), (2**62 + 5, 7), (2**62 - 1, 2**62), (5, 0)]
    cents = [Decimal("0.30"), Decimal("-12.34"), Decimal("0.70")]

    def computed(text, table):
        return expressions.evaluate(expressions.parse(text), records_of(table)).array.to_pylist()

    assert computed("a % b", [{"a": a, "b": b} for a, b in pairs]) == [a % b if b else None for a, b in pairs]
    assert computed("a % 0.1", {"a": cents}) == [0, Decimal("0.06"), 0]


@pytest.mark.slow
def test_samples_keep_clocks_ages_counts_and_balances():
    def record(rng):
        moves = ledger(rng)["moves"]
        return flight(rng) | admission(rng) | {"moves": moves, "fees": sum(move["kind"] == "fee" for move in moves)}

    records = records_of(nc.fit(drawn(record), seed=0, max_epochs=1).sample(1000, seed=0))
    for rule in [*KINDS[flight], *KINDS[admission], *KINDS[ledger], 'fees == sum(moves.kind == "fee")']:
        holds, _ = Rule(expressions.parse(rule), "moves" * rule.startswith("moves")).check(read_rows(records))
        assert len(holds) >= 1000
        assert holds.all(), rule


@pytest.mark.parametrize("n", [200, 3000])
def test_a_strong_effect_is_no_threshold(n):
    rng = np.random.default_rng(0)
    treated, income = rng.random(n) < 0.5, rng.lognormal(10, 1, n)
    data = {"treated": treated, "y": 8 * treated + rng.normal(size=n), "income": income, "rich": income > 40_000}
    found = find_rules(read_rows(pa.table(data).to_struct_array().combine_chunks()))
    assert list(map(str, found)) == ["determines(income, rich)"]
