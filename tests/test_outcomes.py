"""Outcomes are expressions, in the library and in the command."""

import datetime as dt
import json

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import nestcodec as nc
from nestcodec.cli import assignments, main
from nestcodec.common.names import ROWS
from nestcodec.examples import clinic
from nestcodec.queries.effects import Outcome
from nestcodec.schemas.types import plain

ALWAYS, NEVER = {"visits.treated": True}, {"visits.treated": False}
FIRST = [{"cost": 1.0, "state": "ill", "on": dt.date(1970, 1, 2)}, {"state": "well", "on": dt.date(1970, 1, 3)}]
RECORDS = [{"wt (kg)": 70, "visits": FIRST}, {"visits": [{"cost": 5.0, "state": "ill"}]}, {"wt (kg)": 80, "visits": []}]


def measured(outcome, records=RECORDS):
    """Give the mean, and the share that is defined."""
    array = pa.array(records).cast(plain(pa.array(records).type))
    total, found, possible = Outcome.read(outcome, array.type, lambda *_: None).measure(array).sum(axis=1)
    return total / found, found / possible


@pytest.mark.parametrize(
    ("outcome", "mean", "defined"),
    [
        ("wt (kg)", 75, 2 / 3),
        (("visits", "cost"), 3, 2 / 3),
        ("visits[1].on", 2, 1 / 3),
        ("length(visits)", 1, 1),
        ("sum(visits.cost)", 2, 1),
        ("mean(visits.on)", 1.5, 1 / 3),
        ({"visits.state": "ill"}, 2 / 3, 1),
        ({"visits.cost": None}, 1 / 3, 1),
        ({"visits[1].cost": None}, 1, 1 / 3),
        ({"mean(visits.state)": "ill"}, 0.75, 2 / 3),
        ({"last(visits.state)": "ill"}, 0.5, 2 / 3),
        ({"length(visits)": 2}, 1 / 3, 1),
        ("`wt (kg)` > 72", 0.5, 2 / 3),
        ("any(visits[1:].state == 'well')", 1 / 3, 1),
        ("sum(visits.cost * `wt (kg)`)", 70 / 3, 1),
        ("last(visits.on) - visits[0].on", 86_400, 1 / 3),
    ],
)
def test_the_mean_and_the_share_defined(outcome, mean, defined):
    assert measured(outcome) == pytest.approx((mean, defined))


def test_nulls_in_the_list_of_one_item():
    assert measured({"a[0].b": None}, [{"a": [{"b": [1, None, None]}]}, {"a": []}]) == (2 / 3, 1)


def test_paths_pass_through_a_subjects_rows():
    people = [{"age": 2, ROWS: [{"pain": 1}, {"pain": 5}]}, {"age": 3, ROWS: [{"pain": 3}]}]
    expected = {"pain": 3, "length(rows)": 1.5, "last(pain) - rows[0].pain": 2, "sum(rows[1:].pain * age)": 5}
    assert {outcome: measured(outcome, people)[0] for outcome in expected} == expected


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ("visits.state", r"Field 'visits.state': an outcome must be a number.*\{'visits.state': value\}"),
        ("visits", r"'length\(visits\)'"),
        ("last(visits.state)", "must be a number"),
        ("sum(wt (kg))", r"Field 'wt \(kg\)': sum\(\) needs a list"),
        ("length(visits.cost)", r"length\(\) needs a list"),
        ("cost", "The outcome names 'cost', which is not a field. Did you mean 'visits.cost'"),
        ("wt (kgs)", r"Did you mean 'wt \(kg\)'"),
        ("2020", "not a field"),
        ("determines(visits.state, visits.cost)", "whole table"),
    ],
)
def test_what_is_no_outcome(outcome, message):
    with pytest.raises(nc.NestcodecError, match=message):
        measured(outcome)


def test_the_command_tells_a_category_from_a_comparison():
    schema = pa.schema({"pay": pa.string(), "n": pa.int8(), "a=b": pa.int8()})
    categories = {"pay=<=50K": {"pay": "<=50K"}, "pay=>50K": {"pay": ">50K"}, "n = 2": {"n": 2}, "a=b=1": {"a=b": 1}}
    assert {text: assignments.outcome(text, schema) for text in categories} == categories
    for text in ("n>=2", "n == 2", "n!=2", "pay=='a=b'", "a=b", "abs(n >= 2"):
        assert assignments.outcome(text, schema) == text
    with pytest.raises(nc.NestcodecError, match="Did you mean 'pay'"):
        assignments.outcome("pai=low", schema)


@pytest.mark.slow
def test_effects_on_expressions_match_the_simulator(clinic_model, tmp_path):
    in_python = {
        "any(visits[:4].score > 2)": lambda scores: max(scores[:4]) > 2,
        "last(visits.score) - visits[0].score": lambda scores: scores[-1] - scores[0],
    }
    always, never = (
        [[visit["score"] for visit in visits] for visits in clinic.sample(30_000, do, seed=3)["visits"].to_pylist()]
        for do in (ALWAYS, NEVER)
    )
    clinic_model.save(tmp_path / "model")
    arms = ["--do", "visits.treated=true", "--versus", "visits.treated=false", "--seed", "0", "--json"]
    for outcome, function in in_python.items():
        truth = np.mean(list(map(function, always))) - np.mean(list(map(function, never)))
        printed = CliRunner().invoke(main, ["effect", str(tmp_path / "model"), outcome, *arms]).stdout
        assert json.loads(printed)["value"] == pytest.approx(truth, rel=0.12)


@pytest.mark.slow
def test_every_field_of_an_outcome_is_drawn_and_its_categories_are_checked():
    rng = np.random.default_rng(0)
    offer, plan = rng.random(600) < 0.5, rng.choice(["basic", "premium"], 600)
    calls = [list(rng.normal(size=size)) for size in rng.integers(1, 4, 600)]
    model = nc.fit({"offer": offer, "plan": plan, "calls": calls}, [("offer", "plan")], "effects", seed=0, max_epochs=2)
    arms = {"offer": True}, {"offer": False}
    effect = model.effect("(plan == 'basic') * length(calls)", *arms, seed=1, n=500)
    drawn = model.sample(500, arms[0], seed=1).to_pylist()
    assert effect.do.mean == pytest.approx(np.mean([(row["plan"] == "basic") * len(row["calls"]) for row in drawn]))
    for outcome in ({"plan": "premum"}, "plan == 'premum'", "offer and plan in ('basic', 'premum')"):
        with pytest.raises(nc.NestcodecError, match="Did you mean 'premium'"):
            model.effect(outcome, *arms)
