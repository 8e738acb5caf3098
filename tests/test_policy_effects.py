"""Policies in every query, against a cohort whose true model is known."""

import numpy as np
import pyarrow as pa
import pytest

import nestcodec as nc

pytestmark = pytest.mark.slow
WEEKS = 6
GRAPH = [("week", "marker"), ("age", "marker"), ("marker", "treated"), ("marker", "pain"), ("treated", "pain")]
THRESHOLD = {"treated": nc.Policy("marker > 0.5")}


def cohort(n, decide=None, seed=0):
    """Treatment lowers later markers, and eases pain. `decide` takes the week, marker, last choice and noise."""
    rng = np.random.default_rng(seed)
    age, treated, weeks = rng.normal(60, 10, n), np.zeros(n, int), []
    marker = (age - 60) / 20 + rng.normal(size=n)
    for week in range(WEEKS):
        chance = rng.random(n)
        treated = (decide(week, marker, treated, chance) if decide else chance < 1 / (1 + np.exp(-marker))).astype(int)
        weeks.append((marker, treated, marker - treated + 0.5 * rng.normal(size=n)))
        marker = 0.7 * marker - 0.8 * treated + 0.4 + 0.5 * rng.normal(size=n)
    marker, treated, pain = (np.stack(values, axis=1).ravel() for values in zip(*weeks, strict=True))
    who = {"patient": np.repeat(np.arange(n), WEEKS), "age": np.repeat(age, WEEKS), "week": np.tile(range(WEEKS), n)}
    return pa.table(who | {"marker": marker, "treated": treated, "pain": pain})


@pytest.fixture(scope="module")
def model():
    return nc.fit(cohort(3000), GRAPH, subject="patient", order_by="week", seed=0)


@pytest.mark.parametrize(
    ("do", "decide"),
    [
        (THRESHOLD, lambda week, marker, last, chance: marker > 0.5),
        (
            {"treated": nc.Policy("any(treated == 1) or marker > 1")},
            lambda week, marker, last, chance: (last == 1) | (marker > 1),
        ),
        (
            {"treated": 0, "rows[2:].treated": nc.Policy("0.9 if marker > 0 else 0.1", random=True)},
            lambda week, marker, last, chance: (week >= 2) & (chance < np.where(marker > 0, 0.9, 0.1)),
        ),
    ],
)
def test_the_mean_under_a_policy_is_the_true_one(model, do, decide):
    effect = model.effect("pain", do, THRESHOLD, seed=0, n=4000)
    assert effect.do.mean == pytest.approx(np.mean(cohort(50_000, decide)["pain"].to_numpy()), abs=0.07)


def test_arms_share_a_random_policy_s_draws_and_report_its_overlap(model):
    coin = {"treated": nc.Policy("0.5", random=True)}
    assert model.effect("pain", coin, coin, seed=0, n=500).monte_carlo_error == 0
    contrary = {"treated": nc.Policy("marker < 0"), "rows[0].marker": nc.Policy("(age - 60) / 40")}
    far = {"treated": nc.Policy("marker > 0"), "rows[0].marker": nc.Policy("-2.5 if age > 70 else 0")}
    effect = model.effect("pain", far, contrary, seed=0, n=2000)
    assert effect.do.poor_overlap == pytest.approx(0.16, abs=0.03)  # the share of patients over 70
    assert effect.versus.poor_overlap < 0.1


def test_a_counterfactual_follows_the_policy_from_the_first_row_that_broke_it(model):
    real = cohort(300, seed=1)
    changed = model.counterfactual(real, THRESHOLD, seed=0)
    before, after = ({name: t[name].to_numpy().reshape(-1, WEEKS) for name in t.column_names} for t in (real, changed))
    assert (after["treated"] == (after["marker"] > 0.5)).all()
    broke = np.cumsum(before["treated"] != (before["marker"] > 0.5), axis=1) > 0
    assert (after["pain"] != before["pain"]).tolist() == broke.tolist()
    first = broke & (np.cumsum(broke, axis=1) == 1)
    assert (after["marker"][first] == before["marker"][first]).all()
    gain = (after["pain"] - before["pain"])[first] / (after["treated"] - before["treated"])[first]
    assert gain.mean() == pytest.approx(-1, abs=0.1)


def test_values_for_each_row_take_a_slice_and_give_way_to_a_narrower_one(model):
    real = cohort(50, seed=2)
    week, chosen = real["week"].to_numpy(), np.random.default_rng(0).integers(0, 2, len(real))
    do = {"rows[1:].treated": nc.PerRecord(chosen), "rows[3:5].treated": 1}
    wanted = np.select([week == 0, (week == 3) | (week == 4)], [real["treated"].to_numpy(), 1], chosen)
    assert model.counterfactual(real, do, seed=0)["treated"].to_pylist() == wanted.tolist()


def test_a_condition_holds_in_the_world_that_the_policy_makes(model):
    table = model.sample(subjects=3000, do=THRESHOLD, given={"rows[1].pain": nc.Range(high=-1)}, seed=0)
    true = cohort(50_000, lambda week, marker, last, chance: marker > 0.5)
    assert (table["treated"].to_numpy() == (table["marker"].to_numpy() > 0.5)).all()
    assert table["pain"].to_numpy()[1::WEEKS].max() <= -1
    wanted = true["marker"].to_numpy()[::WEEKS][true["pain"].to_numpy()[1::WEEKS] <= -1]
    assert table["marker"].to_numpy()[::WEEKS].mean() == pytest.approx(wanted.mean(), abs=0.15)
