"""Policies: what a rule sees, against plain Python on each row's past, and that samples obey it."""

import re

import numpy as np
import pyarrow as pa
import pytest
import ward

import nestcodec as nc
from nestcodec.cli.assignments import interventions
from nestcodec.expressions import Moment, evaluate
from nestcodec.queries.policies import Rule, prescribed
from nestcodec.queries.replay import obeying
from nestcodec.schemas.paths import find
from nestcodec.schemas.types import as_records

DATA = ward.patients(400)


@pytest.fixture(scope="module")
def model():
    return nc.fit(DATA, ward.GRAPH, seed=0, max_epochs=1)


def on_host(model, path, rule, table=DATA, random=False):
    records = as_records(table, model.schema)
    return prescribed(nc.Policy(rule, random), path, records, model.binding).array.to_pylist()


def known(visits, name):
    return [visit[name] for visit in visits if visit[name] is not None]


def mean(values):
    return sum(values) / len(values) if values else None


# Each takes the patient, the earlier visits and this one.
DOSES = {
    "0.1 * age": lambda p, past, now: 0.1 * p["age"],
    "visits.marker": lambda p, past, now: now["marker"],
    "previous(dose)": lambda p, past, now: past[-1]["dose"] if past else None,
    "visits[0].marker": lambda p, past, now: [*past, now][0]["marker"],
    "mean(marker)": lambda p, past, now: mean(known([*past, now], "marker")),
    "mean(dose)": lambda p, past, now: mean(known(past, "dose")),
    "sum(treated)": lambda p, past, now: sum(known([*past, now], "treated")),
    "sum(event)": lambda p, past, now: sum(known(past, "event")),
    "count(marker) + 10 * count(dose)": lambda p, past, now: len(known([*past, now], "marker")) + 10 * len(past),
    "length(visits) + 10 * length(labs)": lambda p, past, now: len(past) + 1 + 10 * len(now["labs"]),
    "max(marker)": lambda p, past, now: max(known([*past, now], "marker"), default=None),
    "min(dose)": lambda p, past, now: min(known(past, "dose"), default=None),
    "first(dose)": lambda p, past, now: past[0]["dose"] if past else None,
    "last(marker)": lambda p, past, now: now["marker"],
    "1 if any(visits.event) else 0": lambda p, past, now: any(known(past, "event")),
    "1 if all(level == 'low') else 0": lambda p, past, now: "high" not in known(past, "level"),
    "sum(labs.value)": lambda p, past, now: sum(known(now["labs"], "value")),
    "max(sum(labs.value))": lambda p, past, now: max(sum(known(v["labs"], "value")) for v in [*past, now]),
}


@pytest.mark.parametrize("rule", DOSES)
def test_a_rule_sees_the_history_so_far(model, rule):
    rows = ((p, p["visits"][:at], now) for p in DATA.to_pylist() for at, now in enumerate(p["visits"]))
    expected = [DOSES[rule](*row) for row in rows]
    assert on_host(model, "visits.dose", rule) == pytest.approx([x if x is None else float(x) for x in expected])


def test_a_rule_in_a_list_of_lists_sees_its_own_list_and_the_earlier_ones(model):
    expected = []
    for visits in DATA["visits"].to_pylist():
        for at, visit in enumerate(visits):
            earlier = sum(lab["repeated"] for past in visits[:at] for lab in past["labs"])
            for place in range(len(visit["labs"])):
                expected.append(int(sum(known(visit["labs"][: place + 1], "value")) > 5 + earlier) if at else None)
    assert on_host(model, "visits[1:].labs.repeated", "sum(value) > 5 + sum(sum(repeated))") == expected


def test_a_rule_in_a_list_of_numbers_sees_the_earlier_ones():
    records = pa.array([{"doses": [1, 2, 6]}, {"doses": []}, {"doses": [5]}])
    moment = Moment(records.type, ("doses", nc.Span()), lambda path: False, "It")
    rule = moment.read("sum(doses) + 10 * length(doses)")
    assert evaluate(rule, records, level=moment.level).array.to_pylist() == [10, 21, 33, 10]


def test_a_condition_picks_the_greater_of_two_numbers_and_a_random_rule_gives_probabilities(model):
    ages = DATA["age"].to_pylist()
    assert on_host(model, "arm", "age > 50") == [2 if age > 50 else 1 for age in ages]
    assert on_host(model, "arm", "age / 100", random=True) == [age / 100 for age in ages]


@pytest.mark.parametrize(
    ("path", "rule", "message"),
    [
        ("visits.treated", "event", "reads 'visits.event', which the graph does not put before it"),
        ("visits.treated", "not treated", "reads 'visits.treated', which"),
        ("visits.treated", "cost > 0", "reads 'cost', which"),
        ("visits.treated", "any(cost > marker)", "reads 'cost', which"),
        ("visits.treated", "visits[0].event", r"reads 'visits\[0\].event', which"),
        ("visits[1:].treated", "visits[2].marker > 0", r"'visits\[2\].marker' in items that may come later"),
        ("visits.treated", "visits[-1].marker > 0", "may come later"),
        ("visits.treated", "previous(marker > mean(marker))", "may come later"),
        ("visits.treated", "any(marker > length(visits))", "reads 'visits'"),
        ("visits.marker", "sum(labs.value)", "reads 'visits.labs.value', which"),
        ("arm", "length(visits) > 1", "reads 'visits', which"),
        ("visits.treated", "labs.value > 1", "Summarise"),
        ("visits.treated", "markr > 1", "'markr', which is not a field"),
        ("visits.treated", "previous(level) == 'hihg'", "Did you mean 'high'"),
        ("visits.treated", "determines(age, marker)", "whole table"),
        ("visits.dose", "marker > 1", "neither a boolean nor one of two numbers"),
        ("visits.level", "marker > 1", "'a' if CONDITION else 'b'"),
        ("visits.labs.value", "marker", r"round\(\)"),
        ("visits.labs", "1", "a single value"),
    ],
)
def test_a_rule_that_reads_the_future_or_does_not_fit_is_refused(model, path, rule, message):
    with pytest.raises(nc.NestcodecError, match=message):
        on_host(model, path, rule)


def column(table, path):
    values = table[path.split(".")[0]].combine_chunks()
    for name in path.split(".")[1:]:
        values = values.flatten().field(name)
    return values.to_pylist()


REGIMES = [
    {"arm": "age > 50", "visits.treated": "arm == 2 and coalesce(mean(marker) > 0, false)"},
    {"visits.treated": "any(treated) or coalesce(marker > 1, false)", "visits.dose": "age / 20 + sum(treated) / 7"},
    {"visits.level": "'high' if dose > coalesce(previous(dose), 5) else 'low'", "visits[2:].dose": "mean(dose)"},
    {"visits.labs.repeated": "value > 3 + sum(repeated)", "visits.treated": "sum(labs.repeated) > 0"},
    {"visits.marker": "previous(dose) / 9 if any(event) else null", "visits[1:3].event": "not previous(event)"},
]


@pytest.mark.slow
@pytest.mark.parametrize("rules", REGIMES)
def test_sampled_rows_obey_their_rules_exactly(model, rules):
    table = model.sample(300, do={path: nc.Policy(rule) for path, rule in rules.items()}, seed=0)
    for path, rule in rules.items():
        drawn = column(table, re.sub(r"\[.*?\]", "", path))
        pairs = [pair for pair in zip(on_host(model, path, rule, table), drawn, strict=True) if pair[0] is not None]
        assert len(set(pairs)) > 1
        assert all(wanted == found for wanted, found in pairs)


@pytest.mark.parametrize("past", ["any(treated)", "coalesce(previous(treated), false)"])
def test_treatment_that_goes_on_for_good_takes_few_passes_however_long_the_list(model, past):
    rng, passes = np.random.default_rng(0), []
    marker, natural = rng.normal(size=(8, 500)), rng.random((8, 500)) < 0.5

    def draw(rows, guesses):
        passes.append(rows)
        treated = np.array([guess or natural[row] for row, guess in zip(rows, guesses[0].to_pylist(), strict=True)])
        items = pa.StructArray.from_arrays([marker[rows].ravel(), treated.ravel()], ["marker", "treated"])
        visits = pa.LargeListArray.from_arrays(500 * np.arange(len(rows) + 1), items)
        return treated, pa.StructArray.from_arrays([visits], ["visits"])

    target = find("visits.treated", model.binding.type, "`do`")
    treated = obeying([Rule.read(nc.Policy(f"{past} or marker > 2.5"), target, model.binding)], 0, np.arange(8), draw)
    assert (treated == np.maximum.accumulate(marker > 2.5, axis=1)).all()
    assert len(passes) <= 5


def test_a_null_rule_leaves_the_field_to_a_wider_entry_or_to_nature_and_warns_unless_it_says_null(model):
    natural = model.sample(200, do={"visits.dose": nc.Policy("null")}, seed=0)
    assert len(set(column(natural, "visits.dose"))) > 100
    with pytest.warns(nc.NestcodecWarning, match="is null in .* left alone"):
        table = model.sample(200, do={"visits.dose": nc.Policy("previous(dose)")}, seed=0)
    for before, after in zip(natural["visits"].to_pylist(), table["visits"].to_pylist(), strict=True):
        assert {visit["dose"] for visit in after} == {visit["dose"] for visit in before[:1]}
    table = model.sample(200, do={"visits[1:].dose": nc.Policy("3 if treated else null"), "visits.dose": 4}, seed=0)
    for visits in table["visits"].to_pylist():
        assert [visit["dose"] for visit in visits] == [4 - (at > 0 and v["treated"]) for at, v in enumerate(visits)]


def test_a_random_policy_has_its_probabilities_and_draws_from_each_record_s_noise(model):
    do = {"visits.treated": nc.Policy("0.9 if age > 55 else 0.2", random=True), "arm": nc.Policy("0.9", random=True)}
    table = model.sample(2000, do=do, seed=3)
    old = [p["visits"] for p in table.to_pylist() if p["age"] > 55]
    young = [p["visits"] for p in table.to_pylist() if p["age"] <= 55 and len(p["visits"]) > 1]
    assert np.mean([visit["treated"] for visits in old for visit in visits]) == pytest.approx(0.9, abs=0.03)
    assert np.mean([a["treated"] and b["treated"] for a, b, *_ in young]) == pytest.approx(0.2**2, abs=0.03)
    assert np.mean(table["arm"].to_numpy() == 2) == pytest.approx(0.9, abs=0.03)
    shard = model.sample_batches(2000, do=do, seed=3, shard=(1, 2)).read_all()
    assert all(column(shard, path) == column(table[1000:], path) for path in do)


def test_only_what_the_policy_itself_leads_to_is_judged(model):
    """Left to nature, some patients are treated more than twice, for whom this would be negative."""
    table = model.sample(300, do={"visits.treated": nc.Policy("1 - sum(treated) / 2", random=True)}, seed=0)
    assert max(sum(visit["treated"] for visit in visits) for visits in table["visits"].to_pylist()) == 2


@pytest.mark.parametrize(
    ("do", "message"),
    [
        ({"visits.treated": nc.Policy("age / 50", random=True)}, "as a probability"),
        ({"visits.treated": nc.Policy("'yes'", random=True)}, "must give a probability"),
        ({"visits.level": nc.Policy("'high' if age < 70 else 'hihg'")}, "Did you mean 'high'"),
        ({"visits.labs.value": nc.Policy("age / 7")}, r"round\(\)"),
        ({"visits.dose": nc.Shift(nc.Policy("1"))}, "'visits.dose': a Policy cannot be inside a Shift"),
        ({"arm": nc.PerRecord([nc.Policy("1")] * 100)}, "'arm': a Policy cannot be inside a PerRecord"),
        ({"arm": nc.PerRecord(nc.Policy("1"))}, "inside a PerRecord"),
        ({"visits": {"dose": nc.Policy("1")}}, "'visits': a Policy cannot be inside a dict"),
        ({"arm": nc.PerRecord(1)}, "a value for each record"),
        ({"arm": lambda record: 1}, "write it as an expression"),
    ],
)
def test_a_value_that_the_field_cannot_take_is_refused(model, do, message):
    with pytest.raises(nc.NestcodecError, match=message):
        model.sample(100, do=do, seed=0)


def test_a_policy_that_extrapolates_warns(model):
    with pytest.warns(nc.NestcodecWarning, match="outside the training range"):
        model.sample(100, do={"visits.dose": nc.Policy("age / 2")}, seed=0)


def test_the_command_line_spells_policies(model):
    typed = ["visits[1:].treated := marker >= 0.5", "arm~=age / 100", "visits.level=a:=b"]
    assert interventions(typed, model.schema) == {
        "visits[1:].treated": nc.Policy("marker >= 0.5"),
        "arm": nc.Policy("age / 100", random=True),
        "visits.level": "a:=b",
    }
