"""The yardsticks of the effects suite: its simulators, its regressions and its scores."""

import json

import click
import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import ttest_ind
from threadpoolctl import threadpool_limits

import nestcodec as nc
from benchmarks.harness import Answer, Settings, instance
from benchmarks.suites.effects import coverage, individuals, randomised, surveys
from benchmarks.suites.effects.designs import DESIGNS, Design
from benchmarks.suites.effects.study import least_squares
from benchmarks.systems import aipw, ours


def covariates(table):
    return [column.to_numpy() for column in table.drop_columns(["t", "y"]).columns]


def test_the_robust_error_of_two_equal_arms_is_welchs():
    t = np.arange(200) < 100
    y = np.random.default_rng(0).normal(t, 1 + 3 * t)
    estimate, error = least_squares(pa.table({"t": t, "y": y}))
    assert estimate == pytest.approx(y[t].mean() - y[~t].mean())
    assert estimate / error == pytest.approx(ttest_ind(y[t], y[~t], equal_var=False).statistic)


def test_nhefs_gives_the_textbooks_regression(shared_data):
    people = surveys.read_nhefs(shared_data / "nhefs")
    assert people.shape == (1566, 11)
    assert surveys.textbook_estimate(people) == pytest.approx((3.46, 0.47), abs=0.005)


@pytest.mark.parametrize(
    ("name", "read", "shape"),
    [("acic2016", individuals.read_acic, (4802, 60)), ("ihdp", individuals.read_ihdp, (747, 27))],
)
def test_an_instance_holds_only_what_was_observed(shared_data, name, read, shape):
    observed, effects = read(shared_data / name, 1)
    assert observed.shape == shape
    numbers = [values for values in covariates(observed) if values.dtype != object]
    assert least_squares(observed, numbers)[0] == pytest.approx(effects.mean(), rel=0.4)


def test_a_missing_instance_is_refused_before_any_work(tmp_path):
    with pytest.raises(click.UsageError, match="ihdp_npci_1"):
        individuals.ihdp(Settings(out=tmp_path), tmp_path)


def test_each_persons_error_and_the_time_leave_out_the_average():
    answers = {"fit": Answer(None, 1, 2), "each": Answer([8.0, 1.0], 10, 20), "average": Answer(0.5, 100, 200)}
    scores = individuals.score(answers, np.array([1.0, 2.0]))
    assert scores == {"average's error": 1, "PEHE": 5, "their mean's error": 3, "seconds": 11, "CPU seconds": 22}


@pytest.mark.parametrize("outcome", randomised.OUTCOMES)
def test_a_trial_has_its_stated_effect_and_is_scored_in_standard_errors(outcome):
    table = randomised.trial(outcome, 0.2, 200_000, seed=0)
    t, y = table["t"].to_numpy(), table["y"].to_numpy()
    assert (y[t].mean() - y[~t].mean()) / y[~t].std() == pytest.approx(0.2, abs=0.025)
    estimate, error = least_squares(table, covariates(table))
    scores = randomised.score(table, estimate + error * np.array([-3, -1, 1]))
    assert (scores["worst distance"], scores["spread"]) == pytest.approx((3, 2))


@pytest.mark.parametrize("null", [False, True])
@pytest.mark.parametrize("name", DESIGNS)
def test_a_design_misleads_a_linear_adjustment_and_weighting_recovers_its_truth(name, null):
    design = DESIGNS[name].without_effect() if null else DESIGNS[name]
    table, (truth, error) = design.sample(200_000, seed=0), design.truth(1000)
    assert (truth == 0) == null
    assert least_squares(table, covariates(table))[0] - truth > 2 * error
    t, y, propensity = table["t"].to_numpy(), table["y"].to_numpy(), design.propensity(np.stack(covariates(table)))
    weighted = np.average(y, weights=t / propensity) - np.average(y, weights=~t / (1 - propensity))
    assert weighted == pytest.approx(truth, abs=0.3 * error)


def test_the_efficient_error_of_a_plain_trial_is_that_of_two_means():
    design = Design(lambda x: 0 * x[0], lambda x, t: x[0] + 3 * t, lambda u, mean: mean + u.normal())
    assert design.truth(400) == pytest.approx((3, np.sqrt(1 / 200 + 1 / 200)), rel=0.01)


def test_aipw_covers_the_truth_and_is_nearly_efficient():
    design = DESIGNS["curved"]
    with threadpool_limits(1):
        interval = aipw.Fitted(design.sample(2000, seed=0), seed=0).interval(level=0.95)
    truth, error = design.truth(2000)
    assert interval["low"] < truth < interval["high"]
    assert 0.9 < (interval["high"] - interval["low"]) / (2 * 1.96 * error) < 1.25


def test_coverage_counts_studies_and_compares_widths_within_a_design():
    intervals = {
        ("a", "ours"): [(-1, 1), (1, 3)],
        ("a", "aipw"): [(-2, 2), (-1, 3)],
        ("b", "ours"): [(-30, 30)],
        ("b", "aipw"): [(-30, -10)],
    }
    runs = [
        {"design": design, "system": system, "truth": 0, "efficient error": 1, "value": 0, "low": low, "high": high}
        for (design, system), found in intervals.items()
        for low, high in found
    ]
    *_, first, second = coverage.summary(runs)
    assert (first["studies"], first["covered"], first["width / AIPW's"]) == (3, 2, (0.5 + 3) / 2)
    assert (second["covered"], second["width / AIPW's"]) == (2, 1)


def test_an_object_in_a_query_is_rebuilt_from_json():
    question = {"outcome": instance("Risk", event="visits.event", by=4), "do": {"t": True}}
    assert ours.built(json.loads(json.dumps(question))) == {"outcome": nc.Risk("visits.event", 4), "do": {"t": True}}
