"""Effects are unbiased and steady: a model says what least squares says of a trial, and what the truth is otherwise."""

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy.special import expit

import nestcodec as nc
from nestcodec.training.targeting.rows import matching

ARMS = {"t": True}, {"t": False}
OUTCOMES = {
    "zero-heavy": lambda rng, x, t: ((rng.random(len(t)) < 0.25) * rng.lognormal(3 + x + 0.2 * t)).round(2),
    "rare": lambda rng, x, t: (rng.random(len(t)) < 0.04 * np.exp(x + 0.3 * t)).astype(int),
    "count": lambda rng, x, t: rng.poisson(np.exp(0.3 + x + 0.1 * t)),
    # The treatment favours a class that the covariates do not move.
    "class": lambda rng, x, t: np.array(list("abc"))[
        np.argmax(np.stack([2 * x, t / 4, -2 * x]) + rng.gumbel(size=(3, len(t))), 0)
    ],
}


def table(x, **columns):
    return pa.table({f"x{number}": column for number, column in enumerate(x.T)} | columns)


def fitted(data, seed=0, **options):
    return nc.fit(data, [("t", "y")], "causes", seed, **options)


def least_squares(y, t, x):
    """Give the coefficient of t, and its robust standard error."""
    design = np.column_stack([t, x, np.ones(len(t))])
    inverse = np.linalg.pinv(design)
    return inverse[0] @ y, np.linalg.norm(inverse[0] * (y - design @ (inverse @ y)))


def trial(outcome, n, covariates=3):
    rng = np.random.default_rng(n)
    x, t = rng.normal(size=(n, covariates)), rng.random(n) < 0.5
    return x, t, OUTCOMES[outcome](rng, 0.3 * x[:, 0] + 0.15 * x[:, 1], t)


@pytest.fixture(scope="module")
def revenue():
    x, t, y = trial("zero-heavy", 800)
    return x, t, y, fitted(table(x, t=t, y=y))


def test_a_trial_gives_its_own_estimate_of_the_mean_and_of_the_zeros(revenue):
    x, t, y, model = revenue
    for outcome, values in ("y", y), ("y > 0", y > 0):
        estimate, error = least_squares(values, t, x)
        assert model.effect(outcome, *ARMS, seed=0).value == pytest.approx(estimate, abs=error / 4)


@pytest.mark.slow
def test_samples_and_counterfactuals_have_the_targeted_effect_too(revenue):
    x, t, y, model = revenue
    estimate, error = least_squares(y, t, x)
    means = [pc.mean(model.sample(200_000, arm, seed=0)["y"]).as_py() for arm in ARMS]
    assert means[0] - means[1] == pytest.approx(estimate, abs=error / 4)
    means = [pc.mean(model.counterfactual(table(x, t=t, y=y), arm, 0, draws=20)["y"]).as_py() for arm in ARMS]
    assert means[0] - means[1] == pytest.approx(estimate, abs=error)


def test_a_numbers_mean_is_that_of_its_draws(revenue):
    x, t, y, model = revenue
    records = table(x, t=t, y=y).take(np.zeros(100_000, int))
    for name in ("x2", "y"):
        conditional = model.core.conditionals(records)[name]
        codec, params, distribution = conditional.observed.at(np.arange(1)).part
        draws = conditional.encode(conditional.sample(0)).joined()
        mean = jax.jit(codec.mean)(params, distribution).joined()[0]
        assert mean == pytest.approx(draws.mean(), abs=4 * draws.std() / len(draws) ** 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "n", "options"), [("rare", 2000, {}), ("count", 500, {"decoder": "pooled"}), ("class", 600, {})]
)
def test_small_effects_are_not_shrunk_on_any_seed(outcome, n, options):
    x, t, y = trial(outcome, n, covariates=7)
    question, values = ({"y": "b"}, y == "b") if outcome == "class" else ("y", y)
    estimate, error = least_squares(values, t, x)
    model = fitted(data := table(x, t=t, y=y), **options)
    found = [one.effect(question, *ARMS, seed=0).value for one in (model, nc.refit(model, data, seed=1))]
    assert found == pytest.approx([estimate] * 2, abs=error / 2)
    assert np.ptp(found) < error / 4


@pytest.mark.slow
def test_one_mistyped_outcome_does_not_move_an_effect(revenue):
    x, t, y, model = revenue
    estimate, error = least_squares(y, t, x)
    typed = nc.refit(model, table(x, t=t, y=np.where(np.arange(len(y)) == 5, 1e9, y)), seed=0)
    assert typed.effect("y", *ARMS, seed=0).value == pytest.approx(estimate, abs=error / 4)


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["edges", "pooled"])
def test_a_true_zero_stays_zero_and_a_varying_effect_is_found_among_many_covariates(decoder, tmp_path):
    rng, n = np.random.default_rng(0), 2000
    x = rng.normal(size=(n, 15))
    risk = x[:, 0] + 0.7 * x[:, 1] ** 2 + (x[:, 2] > 0.5)
    propensity, effects = 0.03 + 0.94 * expit(1.2 * risk - 1.2), 1 + x[:, 3] + np.abs(x[:, 4])
    t, noise = rng.random(n) < propensity, rng.normal(size=(2, n))
    data = table(x, t=t, y=risk + noise[0], z=risk + t * effects + noise[1])
    nc.fit(data, [("t", "y"), ("t", "z")], "causes", seed=0, decoder=decoder).save(tmp_path / "model")
    model = nc.load(tmp_path / "model")

    # What one who knew both mechanisms would make of this noise.
    residual = t - propensity
    oracle, error = residual @ noise[0] / (residual @ t), np.linalg.norm(residual) / (residual @ t)
    assert least_squares(risk + noise[0], t, x)[0] > oracle + 8 * error
    assert model.effect("y", *ARMS, seed=0).value == pytest.approx(oracle, abs=1.5 * error)
    assert np.std(model.effect_by_record("z", *ARMS, data, seed=0) - effects) < effects.std() / 3
    treated = model.sample(20_000, {"t": True}, seed=0)
    assert np.corrcoef(treated["z"], np.square(treated["x1"]))[0, 1] > 0.3  # 0.43 in truth


@pytest.mark.slow
def test_effects_are_targeted_into_lists_and_from_one_item_to_the_next():
    rng, n = np.random.default_rng(0), 600
    arm, dose = rng.random(n) < 0.5, rng.random((n, 3)) < 0.5
    before = np.pad(dose[:, :-1], ((0, 0), (1, 0)))
    pain = 0.1 * arm[:, None] + 0.1 * dose + 0.1 * before + rng.normal(size=(n, 3))
    visits = pa.StructArray.from_arrays([dose.ravel(), pain.ravel()], ["dose", "pain"])
    data = pa.table({"arm": arm, "visits": pa.ListArray.from_arrays(np.arange(n + 1) * 3, visits)})
    model = nc.fit(data, [("arm", "visits.pain"), ("visits.dose", "visits.pain")], seed=0)

    causes = np.column_stack([np.repeat(arm, 3), dose.ravel(), before.ravel(), np.tile(np.arange(3) == 0, n)])
    questions = [("visits.pain", "arm"), ("visits[1].pain", "visits[1].dose"), ("visits[1].pain", "visits[0].dose")]
    for number, (outcome, cause) in enumerate(questions):
        estimate, error = least_squares(pain.ravel(), causes[:, number], np.delete(causes, number, axis=1))
        found = model.effect(outcome, {cause: True}, {cause: False}, seed=0, n=30_000).value
        assert found == pytest.approx(estimate, abs=error)  # least squares pools the positions, and the model need not
        assert estimate > 1.5 * error


def test_rows_are_matched_to_what_encloses_or_precedes_them():
    items = np.array([[4, 0], [4, 1], [2, 0], [2, 1], [2, 2]])
    assert matching(items, np.array([[2], [3], [4]]), lag=0).tolist() == [2, 2, 0, 0, 0]
    assert matching(items, items, lag=1).tolist() == [-1, 0, -1, 2, 3]
