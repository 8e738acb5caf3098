"""`confidence_interval` against truths that are known by construction, or computed another way."""

import base64
import dataclasses
import json
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from click.testing import CliRunner
from scipy.special import expit

import nestcodec as nc
from nestcodec import NestcodecError, NestcodecWarning
from nestcodec.cli import main
from nestcodec.examples import cohort
from nestcodec.intervals.resampling import _drawn
from nestcodec.report import write_effect_report

ARMS = {"t": True}, {"t": False}
EDGE = [("t", "y")]


@pytest.fixture(autouse=True)
def _one_split(monkeypatch):
    """Repeated splits only steady the result, and cost most of the time."""
    monkeypatch.setattr("nestcodec.regression.cross_fitting._MOST_REPEATS", 1)


def study(n=1200, seed=0):
    """The effect is 1 + x, and x and z confound it, not along a line."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.uniform(-2, 2, n)
    t = rng.random(n) < expit(0.8 * x + 0.7 * z**2 - 1)
    return {"x": x, "z": z, "t": t, "y": 2 * x + 1.5 * z**2 + t * (1 + x) + rng.normal(size=n)}


def ask(data, outcome="y", arms=ARMS, graph=EDGE, others="causes", **options):
    return nc.confidence_interval(data, outcome, *arms, graph, others, seed=0, method="doubly robust", **options)


def assert_near(estimate, truth, largest_error):
    assert estimate.standard_error < largest_error
    assert abs(estimate.value - truth) < 3 * estimate.standard_error


@pytest.fixture(scope="module")
def confounded():
    return nc.confidence_interval(study(), "y", *ARMS, EDGE, "causes", seed=0)


def test_nonlinear_confounding_is_removed(confounded):
    assert_near(confounded, 1, 0.1)
    assert_near(confounded.versus, 2, 0.12)
    assert (confounded.method, confounded.units, confounded.adjusted_for) == ("doubly robust", 1200, ["x", "z"])
    assert confounded.high - confounded.value == pytest.approx(1.96 * confounded.standard_error, rel=0.01)
    assert confounded.ratio is None  # the outcome can be negative


def test_the_diagnostics_agree_with_direct_sums(confounded):
    data = study()
    x, t = data["x"], data["t"]
    balance = next(one for one in confounded.balance if one.covariate == "x")
    assert balance.before == pytest.approx((x[t].mean() - x[~t].mean()) / np.sqrt((x[t].var() + x[~t].var()) / 2))
    assert abs(balance.after) < 0.1
    weights = 1 / expit(0.8 * x + 0.7 * data["z"] ** 2 - 1)[t]
    assert confounded.overlap.do.effective_size == pytest.approx(weights.sum() ** 2 / (weights @ weights), rel=0.2)
    assert (confounded.overlap.do.followers, confounded.placebo.passed) == (t.sum(), True)
    assert confounded.sensitivity.strongest.covariate == "x"
    assert all(f"\n{name}: " in str(confounded) for name in ("balance", "overlap", "placebo", "sensitivity"))
    json.dumps(dataclasses.asdict(confounded), allow_nan=False)


def test_a_trial_agrees_with_least_squares():
    rng = np.random.default_rng(1)
    x, t = rng.normal(size=(3, 800)), rng.random(800) < 0.5
    y = x[0] + 0.5 * x[1] + 0.3 * t + rng.normal(size=800)
    design = np.column_stack([t, np.ones(800), *x])
    slopes, squares = np.linalg.lstsq(design, y)[:2]
    error = np.sqrt(squares[0] / 795 * np.linalg.inv(design.T @ design)[0, 0])
    found = ask({"a": x[0], "b": x[1], "c": x[2], "t": t, "y": y})
    assert abs(found.value - slopes[0]) < 0.4 * error
    assert found.standard_error == pytest.approx(error, rel=0.07)
    # A confounder of the robustness value's strength moves least squares by the whole effect.
    strength = found.sensitivity.robustness
    assert error * np.sqrt(795) * strength / np.sqrt(1 - strength) == pytest.approx(found.value, rel=0.07)


def test_a_risk_ratio_is_that_of_the_textbook():
    rng = np.random.default_rng(2)
    t = rng.random(2000) < 0.5
    y = rng.random(2000) < np.where(t, 0.3, 0.15)
    found, risks = ask({"t": t, "y": y}, others=None), np.array([y[t].mean(), y[~t].mean()])
    error = np.sqrt(np.sum((1 - risks) / risks / [t.sum(), (~t).sum()]))
    ratio = risks[0] / risks[1]
    assert (found.ratio.value, found.ratio.standard_error) == pytest.approx((ratio, error), rel=0.02)
    assert found.ratio.scale == "log"
    assert found.ratio.low * found.ratio.high == pytest.approx(found.ratio.value**2)
    assert found.sensitivity.e_value == pytest.approx(ratio + np.sqrt(ratio * (ratio - 1)), rel=0.02)


def test_only_what_comes_before_is_adjusted_for():
    """`m` is a mediator, `c` a collider, and `i` an instrument. The confounders are in a struct and a list."""
    rng, n = np.random.default_rng(3), 1000
    lengths, i, age = rng.integers(0, 4, n), rng.normal(size=n), rng.normal(size=n)
    costs, is_unknown = rng.normal(size=lengths.sum()), rng.random(n) < 0.2
    need = np.bincount(np.repeat(np.arange(n), lengths), costs, n) / 2 + np.where(is_unknown, 1, age / 2)
    t = rng.random(n) < expit(need + i / 2)
    m = t + rng.normal(size=n)
    y = m + 2 * need + rng.normal(size=n)
    age[0] = 1e9
    data = {
        "person": pa.StructArray.from_arrays([pa.array(age, mask=is_unknown)], ["age"]),
        "costs": pa.ListArray.from_arrays(np.append([0], lengths.cumsum()), costs),
        **{"i": i, "t": t, "m": m, "y": y, "c": t + y + rng.normal(size=n)},
    }
    graph = [(cause, effect) for cause in ("person", "costs") for effect in "ty"] + ["it", "tm", "my", "tc", "yc"]
    found = ask(data, graph=list(map(tuple, graph)), others=None)
    assert found.adjusted_for == ["costs", "person.age"]
    assert_near(found, 1, 0.14)


def test_the_treated_subgroups_and_no_intervention():
    data = pa.table(study())
    x, t = data["x"].to_numpy(), data["t"].to_numpy()
    assert_near(ask(data, records=data.filter(pc.field("t"))), 1 + x[t].mean(), 0.13)
    assert_near(ask(data, arms=(ARMS[0], None)), np.mean((1 + x) * ~t), 0.07)
    found = ask(data, given="x > 0", versus_given={"x": nc.Range(high=0)})
    assert_near(found, 2 * np.sqrt(2 / np.pi), 0.17)
    assert_near(found.groups[0], 1 + np.sqrt(2 / np.pi), 0.13)


def test_weights_undo_a_selection_on_the_outcome():
    data = study(3000)
    chance = np.where(data["t"] & (data["y"] > 3), 0.25, 0.6)
    kept = pa.table({**data, "w": 1 / chance}).filter(np.random.default_rng(1).random(3000) < chance)
    found = ask(kept, weights="w")
    assert_near(found, 1, 0.11)
    assert found.adjusted_for == ["x", "z"]
    assert ask(kept, drop="w").high < 0.85


def test_two_treatments_with_a_confounder_between_them():
    rng, n = np.random.default_rng(4), 2000
    first = rng.choice(["a", "b", "c"], n)
    between = (first == "b") + rng.normal(size=n)
    second = rng.binomial(2, expit(between - 0.5))
    data = {"f": first, "b": between, "s": second, "y": between + 0.5 * second + rng.normal(size=n)}
    arms = {"f": "b", "s": 2}, {"f": "a", "s": 0}
    assert_near(ask(data, arms=arms, graph=[("f", "b"), ("b", "s"), ("b", "y"), ("s", "y")], others=None), 2, 0.2)


def test_null_outcomes_are_left_out_with_a_warning_or_declared_lost():
    data = study(2000)
    is_null = np.random.default_rng(5).random(2000) < data["t"] * expit(1.5 * data["x"] - 1)
    holed = {**data, "y": pa.array(data["y"], mask=is_null)}
    with pytest.warns(NestcodecWarning, match="different groups.*censoring="):
        assert ask(holed).high < 0.5
    assert_near(ask(holed, censoring="is_null(y)"), 1, 0.15)


def test_a_placebo_outcome_fails_when_a_confounder_is_hidden():
    data = study(800)
    data["before"] = data["x"] + np.random.default_rng(6).normal(size=800)
    assert ask(data, placebo="before").placebo.passed
    with pytest.warns(NestcodecWarning, match="placebo test failed"):
        assert not ask(data, placebo="before", drop="x").placebo.passed


def test_poor_overlap_warns_and_fails_the_placebo():
    data = study(600)
    data["t"] = data["x"] + 0.2 * np.random.default_rng(7).normal(size=600) > 0
    with pytest.warns(NestcodecWarning, match="Overlap is poor.*records="):
        found = ask(data)
    assert not found.placebo.passed
    assert "POOR" in str(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("do", "treated"),
    [(True, True), (nc.Policy("0.9 if marker > 0.5 else 0.2", random=True), lambda m: np.where(m > 0.5, 0.9, 0.2))],
)
def test_risks_in_a_cohort_with_dropout(do, treated):
    arms = {"treated": do}, {"treated": nc.Policy("marker > 1.5")}
    by_person = {"subject": "person", "order_by": "visit", "censoring": "rows"}
    found = ask(cohort.table(4000), nc.Risk("event", 3), arms, cohort.table_graph, None, **by_person)
    assert found.units == 4000
    assert_near(found.do, cohort.risk(treated, 50_000)[2], 0.016)
    assert_near(found.versus, cohort.risk(lambda m: m > 1.5, 50_000)[2], 0.016)


def test_a_slice_of_events_is_a_risk():
    people, arms = cohort.sample(800), ({"visits.treated": False}, None)
    first, second = (
        ask(people, outcome, arms, cohort.graph, None, censoring="visits")
        for outcome in ("any(visits[:3].event)", nc.Risk("visits.event", 3))
    )
    assert (first.value, first.standard_error) == pytest.approx((second.value, second.standard_error), abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("is_blank", [False, True])
def test_a_mark_of_dropout_on_the_last_visit_or_on_a_blank_one_after_it(is_blank):
    table = cohort.table(2500)
    rows = {name: table[name].to_numpy() for name in table.column_names}
    is_last = (np.diff(rows["person"], append=-1) != 0) & ~rows["event"] & (rows["visit"] < cohort.visits)
    marked = pa.table({**rows, "lost": is_last & (not is_blank)})
    if is_blank:
        blank = {name: rows[name][is_last] for name in ("person", "age", "smoker")}
        blank = pa.table({**blank, "visit": rows["visit"][is_last] + 1, "lost": is_last[is_last]})
        marked = pa.concat_tables([marked, blank], promote_options="default")
    arms, by_person = ({"treated": False}, None), {"subject": "person", "order_by": "visit"}
    graph = [*cohort.table_graph, *(("lost", name) for name in ("marker", "treated", "event"))]
    found = ask(marked, nc.Risk("event", 3), arms, graph, None, censoring="lost", **by_person)
    unmarked = ask(table, nc.Risk("event", 3), arms, cohort.table_graph, None, censoring="rows", **by_person)
    assert found.versus.value == pytest.approx(unmarked.versus.value, abs=0.003)
    assert found.do.value == pytest.approx(unmarked.do.value, abs=0.008)


def stays(n, treated=None, seed=0):
    """Up to three days. Treatment lowers the next day's score, and a low score ends the stay."""
    rng = np.random.default_rng(seed)
    score, is_in, days = rng.normal(size=n), np.ones(n, bool), []
    for day in range(3):
        t = rng.random(n) < expit(0.7 * score)
        t = t if treated is None or day < treated[0] else np.full(n, treated[1])
        days.append([column[is_in] for column in (np.arange(n), score, t, 5 + score + t + rng.normal(size=n) / 2)])
        score = 0.7 * score - t + rng.normal(size=n) / 2
        is_in = is_in & (rng.random(n) < expit(1.5 + score))
    return dict(zip(("id", "score", "t", "cost"), map(np.concatenate, zip(*days, strict=True)), strict=True))


@pytest.mark.parametrize(
    ("outcome", "start", "truth"),
    [
        ("cost", 0, lambda rows: rows["cost"].mean()),
        ("sum(cost)", 1, lambda rows: np.bincount(rows["id"], rows["cost"]).mean()),
        ("length(rows)", 0, lambda rows: np.bincount(rows["id"]).mean()),
        ("last(cost)", 0, lambda rows: rows["cost"][::-1][np.unique(rows["id"][::-1], return_index=True)[1]].mean()),
    ],
)
def test_summaries_of_a_list_whose_length_the_treatment_changes(outcome, start, truth):
    arms = [{f"rows[{start}:].t": value} for value in (True, False)]
    graph = [("score", "t"), ("score", "cost"), ("t", "cost")]
    found = ask(stays(1500), outcome, arms, graph, None, subject="id")
    for estimate, value in ((found.do, True), (found.versus, False)):
        expected = truth(stays(200_000, (start, value)))
        assert_near(estimate, expected, 0.025 * expected)


def test_a_subject_is_one_unit():
    rng = np.random.default_rng(8)
    t = rng.random(300) < 0.5
    y = t + rng.normal(size=300)
    rows = {"id": np.repeat(np.arange(300), 6), "t": np.repeat(t, 6), "y": np.repeat(y, 6) + rng.normal(size=1800) / 99}
    error = np.sqrt(y[t].var() / t.sum() + y[~t].var() / (~t).sum())
    assert ask(rows, others=None, subject="id").standard_error == pytest.approx(error, rel=0.05)


def test_flat_times_with_censoring_that_depends_on_a_confounder():
    rng, n = np.random.default_rng(9), 4000
    x = rng.random(n) < 0.5
    t = rng.random(n) < np.where(x, 0.7, 0.3)
    death, loss = rng.exponential(1 / (0.2 + 0.8 * x) * (1 + t)), rng.exponential(1 / (0.2 + 0.6 * x))
    data = {"x": x, "t": t, "time": np.minimum(death, loss), "died": death < loss}
    graph, rates = [("t", "time"), ("t", "died"), ("time", "died")], np.array([0.1, 0.5])
    risk = ask(data, nc.Risk("died", 1.5, "time"), graph=graph, censoring="not died")
    assert_near(risk.do, np.mean(1 - np.exp(-1.5 * rates)), 0.015)
    assert_near(risk.versus, np.mean(1 - np.exp(-3 * rates)), 0.018)
    mean = ask(data, nc.RestrictedMean("died", 1.5, "time"), graph=graph, censoring="not died")
    assert_near(mean.do, np.mean((1 - np.exp(-1.5 * rates)) / rates), 0.015)
    with pytest.raises(NestcodecError, match="not make 'time' an effect"):
        ask(data, nc.Risk("died", 1.5, "time"), graph=[("t", "died")], censoring="not died")
    with pytest.raises(NestcodecError, match="other numbers than 0 and 1"):
        ask(data | {"died": 1 + data["died"]}, nc.Risk("died", 1.5, "time"), graph=graph)
    with pytest.raises(NestcodecError, match="Nobody is followed"):
        ask(data, nc.Risk("died", 500, "time"), graph=graph, censoring="not died")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arms": ({"x": nc.Shift(1)}, None)}, "has a Shift"),
        ({"arms": ({"y": 1.0}, None)}, "'y' is continuous"),
        ({"records": pa.table(study(150)).filter(pc.field("y") > 2)}, "no short rule"),
        ({"records": study(30, seed=1)}, "not a part of the data"),
        ({"weights": "x"}, "weights 'x' hold -0.13.* row 2"),
        ({"weights": "wt"}, "'wt', which is no column"),
        ({"given": "x > 2.5"}, "units meet `given`"),
        ({"given": "y > 0"}, "`given` reads"),
        ({"versus_given": "x > 0"}, "Name the first"),
        ({"level": 95}, "between 0 and 1"),
        ({"graph": None, "others": None}, "needs a causal graph"),
    ],
)
def test_what_does_not_apply_is_named(options, message):
    with pytest.raises(NestcodecError, match=message):
        ask(study(150), **options)


def test_the_report_shows_no_rare_value_and_keeps_text_as_text(tmp_path):
    data = study(400)
    data["<b>town"] = np.where(np.arange(400) < 3, "Smallville", np.where(data["x"] > data["z"], "<i>North", "South"))
    found = ask(data)
    write_effect_report(found, tmp_path / "effect.html")
    page = (tmp_path / "effect.html").read_text("utf-8")
    images = [base64.b64decode(image).decode() for image in re.findall('base64,([^"]+)', page)]
    assert len(images) == 4
    assert "&lt;i&gt;North" in images[0]
    assert not re.search("Smallville|<i>|<b>town", page + "".join(images) + repr(found.balance).replace("<", ""))
    counts = np.array(found.overlap.treated) * data["t"].sum()
    assert counts[counts > 0].min() > 4.5


def test_the_command_asks_what_the_library_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = cohort.table(600)
    rows = rows.append_column("w", pc.divide(rows["age"], 60.0))
    nc.write(rows, "rows.parquet")
    (tmp_path / "graph.dot").write_text(f"digraph {{ {'; '.join(map(' -> '.join, cohort.table_graph))} }}")
    line = (
        "interval rows.parquet event --graph graph.dot --subject person --order-by visit --by 2 --censoring rows "
        "--do 'rows[1:].treated:=marker > 0' --given 'age > 58' --versus-given 'age <= 58' --weights w --seed 0 --json "
        "--versus 'rows[1:].treated=false' --report"
    )
    printed = CliRunner().invoke(main, f"{line} effect.html", catch_exceptions=False)
    arms = {"rows[1:].treated": nc.Policy("marker > 0")}, {"rows[1:].treated": False}
    options = {"given": "age > 58", "versus_given": "age <= 58", "weights": "w", "censoring": "rows"}
    found = ask(
        rows, nc.Risk("event", 2), arms, cohort.table_graph, None, subject="person", order_by="visit", **options
    )
    assert json.loads(printed.stdout) == dataclasses.asdict(found)
    assert "Difference of effects" in (tmp_path / "effect.html").read_text("utf-8")
    assert CliRunner().invoke(main, f"{line} rows.parquet").exit_code == 1


def test_an_arm_without_events_has_an_interval_and_no_ratio():
    t, y = np.arange(400) < 200, np.arange(400) >= 397
    found = ask({"t": t, "y": y})
    assert (found.ratio, found.sensitivity.e_value, found.do.low) == (None, None, 0)
    assert found.do.high == pytest.approx(3 / 200, rel=0.2)  # the rule of three
    assert found.low < 0 < found.high  # Fisher's exact test gives p = 0.25
    assert "already includes zero" in str(found)


def test_a_mistyped_outcome_is_left_out_but_a_heavy_tail_is_kept():
    data = study(400)
    clean, data["y"][7] = ask(data), 1e6
    with pytest.warns(NestcodecWarning, match="'y' in record 8 is over 100 times"):
        found = ask(data)
    assert found.value == pytest.approx(clean.value, abs=0.3 * clean.standard_error)
    assert found.standard_error == pytest.approx(clean.standard_error, rel=0.1)
    claims = np.random.default_rng(0).pareto(1.5, 400) * (data["x"] > 1)
    assert ask({"t": data["t"], "y": claims}).do.value == pytest.approx(claims[data["t"]].mean(), rel=0.05)


def test_a_person_with_several_rows_counts_once_without_subject():
    rng, person = np.random.default_rng(0), np.repeat(np.arange(100), 6)
    t, usual = np.arange(100) % 2 == 0, rng.normal(size=100)
    with pytest.warns(NestcodecWarning, match="several rows for each"):
        found = ask({"patient_id": person, "t": t[person], "y": usual[person] + rng.normal(0, 0.1, 600)})
    assert found.clustered_by == "patient_id"
    assert found.standard_error == pytest.approx(np.sqrt((usual[t].var() + usual[~t].var()) / 50), rel=0.1)
    times = np.bincount(_drawn(person, rng), minlength=600).reshape(100, 6)
    assert (times.sum(), np.ptp(times, axis=1).max(), times.min()) == (600, 0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "x"}, "Did you mean 'weights'"),
        ({"graph": None}, "needs a causal graph. If every other field"),
        ({"arms": ({"t": 2}, {"t": 0})}, "'t': fewer than 5 records have the value 2"),
    ],
)
def test_a_wrong_call_is_refused_with_its_remedy(options, message):
    data = study(200)
    with pytest.raises(NestcodecError, match=message):
        ask({**data, "t": data["t"].astype(int)}, **options)


def test_trees_use_one_thread_even_if_first_imported_under_a_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    script = """
import sys, numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
from nestcodec.regression.cross_fitting import CrossFitter

def watch(frame, event, _):
    if event == "call" and frame.f_code.co_name in ("fit", "predict") and "boosting" in frame.f_code.co_filename:
        threads.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp")

threads, x = set(), np.random.default_rng(0).normal(size=(300, 1))
with threadpool_limits(1):
    sys.settrace(watch)
    CrossFitter.of(np.zeros(300), np.ones(300), 10**6, 0).regression(np.arange(300), x, x[:, 0])
print(threads)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "{1}\n"


def test_rows_that_stop_unexplained_warn():
    with pytest.warns(NestcodecWarning, match="censoring="):
        ask(cohort.sample(300), nc.Risk("visits.event", 2), ({"visits.treated": False}, None), cohort.graph, None)


def test_nhefs(shared_data):
    names = "sex race age education smokeintensity smokeyrs exercise active wt71 qsmk wt82_71"
    people = nc.read(shared_data / "nhefs" / "nhefs.csv.gz").select(names.split()).drop_null()
    found = ask(people, "wt82_71", ({"qsmk": 1}, {"qsmk": 0}), [("qsmk", "wt82_71")])
    assert 3.15 < found.value < 3.65
    assert 0.44 < found.standard_error < 0.54


@pytest.mark.slow
def test_intervals_cover_at_their_level():
    found = [ask(study(240, seed), level=0.8) for seed in range(80)]
    assert 54 <= sum(one.low < 1 < one.high for one in found) <= 73


@pytest.mark.slow
def test_a_weighted_indirect_effect_is_resampled():
    """It is 1 + x, and most of those with x = 1 were not sampled. The direct effect is 3."""
    rng = np.random.default_rng(0)
    x, t = rng.random((2, 2000)) < 0.5
    m = t * (1 + x) + rng.normal(size=2000) / 2
    data = pa.table({"x": x, "t": t, "m": m, "y": m + 3 * t + rng.normal(size=2000) / 2, "w": 1 + 3 * x})
    data = data.filter(rng.random(2000) < 1 / (1 + 3 * x))
    graph = [("x", "m"), ("t", "m"), ("m", "y"), ("t", "y")]
    found = nc.confidence_interval(data, "y", *ARMS, graph, through="m", weights="w", refits=2, seed=0)
    assert (found.method, len(found.estimates), found.ratio) == ("resampling", 2, None)
    assert found.value == pytest.approx(1.5, abs=0.2)  # without the weights it is 1.2
