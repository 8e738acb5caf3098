"""Times to an event, with censoring removed: in lists of visits, and in flat tables."""

import datetime as dt
import json

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import nestcodec as nc
from nestcodec.cli import main
from nestcodec.examples import cohort
from nestcodec.queries.effects.follow_up import End, Endpoint
from nestcodec.schemas.types import plain

ALWAYS, NEVER = {"treated": True}, {"treated": False}
DAY = dt.date(2020, 1, 1)


def visits(*states):
    return {"visits": [{"state": state, "on": DAY + dt.timedelta(10 * (k + 1))} for k, state in enumerate(states)]}


PEOPLE = pa.array(
    [visits("ok", "ill", "ok"), visits("ok", "lost", "ill"), visits("dead"), visits("ok", None), visits()]
)
PEOPLE = PEOPLE.cast(plain(PEOPLE.type))


def test_follow_up_ends_at_the_first_mark_or_with_the_list():
    risk = nc.Risk("visits.state == 'ill'", 2, competing="visits.state == 'dead'")
    time, end, _, _ = Endpoint.read(risk, ["visits.state == 'lost'", "visits"], PEOPLE.type).follow_up(PEOPLE)
    assert time.tolist() == [2, 2, 1, 2, 0]
    assert end.tolist() == [End.EVENT, End.CENSORED, End.COMPETING, End.CENSORED, End.CENSORED]


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (nc.Risk("visits.state == 'ill'", dt.timedelta(10), "visits.on"), [1, 0, 0, 0, 0]),
        (nc.Risk("visits.state == 'ill'", "2020-01-31", "visits.on"), [1, 1, 0, 0, 0]),
        (nc.RestrictedMean("visits.state == 'ill'", 15, "visits.on"), [10, 15, 15, 15, 15]),
    ],
)
def test_dates_count_from_the_first_item_unless_the_horizon_is_one(outcome, expected):
    endpoint = Endpoint.read(outcome, None, PEOPLE.type)
    assert endpoint.value(endpoint.follow_up(PEOPLE)).tolist() == expected


@pytest.mark.parametrize(
    ("event", "lost"), [("died", "not died"), ({"died": 1}, {"died": 0}), ({"why": "x"}, {"why": None})]
)
def test_a_field_of_0_and_1_or_a_value_marks_the_event_and_the_loss(event, lost):
    records = pa.array([{"days": 3, "died": 1, "why": "x"}, {"days": 5, "died": 0, "why": None}])
    follow_up = Endpoint.read(nc.Risk(event, 9, "days"), lost, records.type).follow_up(records)
    assert follow_up.end.tolist() == [End.EVENT, End.CENSORED]


def test_the_cohorts_dropout_hides_events():
    rows = cohort.table(20_000, treated=False)
    assert rows["event"].to_numpy().sum() / 20_000 < cohort.risk(False, 20_000)[-1] - 0.1
    assert sum(map(len, cohort.sample(50)["visits"].to_pylist())) == len(cohort.table(50))


@pytest.fixture(scope="module")
def model():
    return nc.fit(cohort.table(3000, seed=0), cohort.table_graph, subject="person", order_by="visit", seed=0)


@pytest.mark.slow
def test_risks_with_dropout_removed(model):
    curves = model.survival("event", ALWAYS, NEVER, 6, censoring="rows", seed=0, n=4000)
    assert curves["risk_do"].to_numpy() == pytest.approx(cohort.risk(True, 50_000)[:6], abs=0.04)
    assert curves["risk_versus"].to_numpy() == pytest.approx(cohort.risk(False, 50_000)[:6], abs=0.04)
    assert curves["restricted_mean_do"][5].as_py() == pytest.approx(1 + curves["survival_do"].to_numpy()[:5].sum())
    for outcome in (nc.Risk("event", 6), nc.Risk("event", 6, time="visit"), "any(rows[:6].event)"):
        effect = model.effect(outcome, ALWAYS, NEVER, seed=0, n=4000, censoring="rows")
        assert effect.value == pytest.approx(curves["risk_difference"][5].as_py(), abs=0.001)
    with pytest.warns(nc.NestcodecWarning, match="stops before the horizon .* censoring="):
        naive = model.effect("any(rows[:6].event)", ALWAYS, NEVER, seed=0, n=4000)
    assert naive.versus.mean < effect.versus.mean - 0.05
    assert "ended early" in str(naive)


@pytest.mark.slow
def test_a_subjects_effect_needs_only_its_baseline(model):
    risk, first = nc.Risk("event", 4), {"person": [1, 2], "visit": [1, 1], "age": [60, 60], "smoker": [False, False]}
    low, high = model.effect_by_record(
        risk, ALWAYS, NEVER, first | {"marker": [-1.0, 1.5]}, 0, censoring="rows", draws=2000
    )
    (any_marker,) = model.effect_by_record(
        risk, ALWAYS, NEVER, {"age": [60], "smoker": [False]}, 0, censoring="rows", draws=2000
    )
    assert high + 0.03 < any_marker < low - 0.03 < 0
    with pytest.raises(nc.NestcodecError, match="lack 'marker'"):
        model.effect_by_record(risk, ALWAYS, NEVER, first)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "question", "message"),
    [
        (nc.Risk("event", 9), {"censoring": "rows"}, "past what the data followed"),
        (nc.Risk("event", 2.5), {}, "counts items"),
        (nc.Risk("event", 365), {"censoring": "rows"}, "give `time`"),
        (nc.Risk("visit", 4), {}, "'visit' for true or false, but it holds other numbers"),
        (nc.Risk("event", 4), {"given": "not age"}, "'age' for true or false"),
        (nc.Risk("event", 4), {"censoring": "smoker"}, "each item of 'rows'"),
        (nc.Risk(nc.Risk("event", 4), 4), {}, "the event alone"),
        (nc.RestrictedMean("event", -1, "visit"), {}, "over 0"),
        (nc.Risk("event", 4), {"censoring": "not event"}, "give the list's name"),
        (nc.Risk("event", 4), {"censoring": "marker > 2"}, "one field that has few values"),
        ("any(event)", {"censoring": "rows"}, "how far to follow"),
        (nc.Risk("event", 4), {"given": "rows[1].marker > 0"}, "the treatment affects"),
        (nc.Risk("event", 4), {"through": "marker"}, "not identified"),
    ],
)
def test_what_follow_up_cannot_answer(model, outcome, question, message):
    with pytest.raises(nc.NestcodecError, match=message):
        model.effect(outcome, ALWAYS, NEVER, **question)


@pytest.mark.slow
def test_a_status_that_marks_loss_and_death_at_irregular_dates():
    rng = np.random.default_rng(0)
    treated, lists = rng.random(2000) < 0.5, []
    for chances in np.where(treated[:, None], [0.6, 0.1, 0.1, 0.2], [0.5, 0.2, 0.1, 0.2]):
        states = rng.choice(["ok", "ill", "dead", "lost"], 12, p=chances).tolist()
        days = np.cumsum(rng.integers(5, 16, 12)).tolist()
        count = next((k + 1 for k, state in enumerate(states) if state != "ok"), 12)
        lists.append([{"on": DAY + dt.timedelta(days[k]), "state": states[k]} for k in range(count)])
    model = nc.fit(
        {"treated": treated, "visits": lists}, [("treated", "visits.on"), ("visits.on", "visits.state")], seed=0
    )
    # Without loss an untreated visit brings illness in 2 of 8 cases, and goes on in 5.
    lost, ill = "visits.state == 'lost'", "visits.state == 'ill'"
    by_count = model.effect(nc.Risk(ill, 3), ALWAYS, NEVER, seed=0, n=3000, censoring=lost)
    assert by_count.versus.mean == pytest.approx(0.25 * (1 + 0.625 + 0.625**2), abs=0.05)
    people = {"treated": treated[:1000], "visits": lists[:1000]}
    among = model.effect(nc.Risk(ill, 3), ALWAYS, NEVER, people, seed=0, n=3000, censoring=lost)
    assert among.versus.mean == pytest.approx(by_count.versus.mean, abs=0.05)
    reached = (np.cumsum(rng.integers(5, 16, (10_000, 6)), axis=1) <= 25).mean(axis=0)
    risk = nc.Risk(ill, dt.timedelta(25), "visits.on", competing="visits.state == 'dead'")
    by_date = model.effect(risk, ALWAYS, NEVER, seed=0, n=3000, censoring=[lost, "visits"])
    assert by_date.versus.mean == pytest.approx(0.25 * (1 + reached @ 0.625 ** np.arange(1, 7)), abs=0.05)


def flat(n):
    """The frail have the event sooner and are lost sooner, so an estimate that pools them is too low."""
    rng = np.random.default_rng(0)
    frail, treated = rng.random((2, n)) < 0.5
    rates = [(0.1 + 0.5 * frail) / (1 + treated), np.full(n, 0.1), 0.05 + 0.5 * frail]
    times = np.vstack([rng.exponential(1 / np.array(rates)), np.full(n, 4.0)])
    status = np.array(["event", "death", "lost", "lost"])[times.argmin(axis=0)]
    return pa.table({"frail": frail, "treated": treated, "time": times.min(axis=0).round(2), "status": status})


def aalen_johansen(table, horizon):
    time, status = table["time"].to_numpy(), np.array(table["status"])
    risk, free = 0.0, 1.0
    for moment in np.unique(time[time <= horizon]):
        now, at_risk = status[time == moment], np.sum(time >= moment)
        risk, free = risk + free * np.sum(now == "event") / at_risk, free * (1 - np.sum(now != "lost") / at_risk)
    return risk


@pytest.mark.slow
def test_flat_risks_are_the_product_limit_given_the_covariates(tmp_path):
    graph = [("treated", "time"), ("treated", "status"), ("time", "status")]
    model, question = nc.fit(flat(3000), graph, "causes", seed=0), {"censoring": "status == 'lost'", "seed": 0}
    drawn = model.sample(30_000, NEVER, seed=1)
    frail = drawn["frail"].to_numpy()
    expected = sum(group.mean() * aalen_johansen(drawn.filter(group), 3) for group in (frail, ~frail))
    risk = model.effect(nc.Risk("status == 'event'", 3, "time"), ALWAYS, NEVER, n=30_000, **question).versus.mean
    assert risk == pytest.approx(expected, abs=0.012)
    assert risk > aalen_johansen(drawn, 3) + 0.025
    assert risk == pytest.approx(np.mean([r / (r + 0.1) * -np.expm1(-3 * (r + 0.1)) for r in (0.1, 0.6)]), abs=0.05)
    with pytest.raises(nc.NestcodecError, match="past what the data followed"):
        model.effect(nc.Risk("status == 'event'", 6, "time"), ALWAYS, NEVER, **question)
    for outcome, asked, message in (
        (nc.Risk("status == 'lost'", 3, "time"), {}, "true only where the event is"),
        (nc.Risk("status == 'event'", 3, "time"), {"through": "time"}, "'time': it is part of the outcome"),
        ("time", {}, "would change nothing. .* Risk"),
    ):
        with pytest.raises(nc.NestcodecError, match=message):
            model.effect(outcome, ALWAYS, NEVER, **question, **asked)
    model.save(tmp_path / "model")
    asked = [str(tmp_path / "model"), "status=event", "--time", "time", "--by", "3", "--do", "treated=false"]
    asked += ["--censoring", "status=lost", "--seed", "0"]
    assert CliRunner().invoke(main, ["survival", *asked, "-o", str(tmp_path / "curves.csv")]).exit_code == 0
    last = nc.read(tmp_path / "curves.csv").to_pylist()[-1]
    assert (last["time"], last["risk_do"]) == pytest.approx((3, risk), abs=0.012)
    printed = CliRunner().invoke(main, ["effect", *asked, "--restricted-mean", "--json"]).stdout
    expected = np.mean([3 - r / (r + 0.1) * (3 + np.expm1(-3 * (r + 0.1)) / (r + 0.1)) for r in (0.1, 0.6)])
    assert json.loads(printed)["do"]["mean"] == pytest.approx(expected, abs=0.12)
    assert json.loads(printed)["do"]["mean"] == pytest.approx(last["restricted_mean_do"], abs=0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The data contradicts the graph")
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([("treated", "time"), ("treated", "status")], "does not join 'status' and 'time'"),
        ([("treated", "time"), ("time", "status")], "'treated' a cause of 'time' but not of 'status'"),
    ],
)
def test_a_graph_that_cannot_learn_how_follow_up_ends_is_refused(graph, message):
    model = nc.fit(flat(200).drop_columns("frail"), graph, seed=0, max_epochs=1)
    with pytest.raises(nc.NestcodecError, match=message):
        model.effect(nc.Risk("status == 'event'", 3, "time"), ALWAYS, NEVER, censoring="status == 'lost'")
