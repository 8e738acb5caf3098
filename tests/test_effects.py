"""Effects in subgroups, by record and through mediators, against closed forms and the model's own samples."""

import json

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import nestcodec as nc
from nestcodec.cli import main
from nestcodec.examples.simulator import logistic

ON, OFF = {"t": True}, {"t": False}
GRAPH = [
    ("t", "m"),
    ("t", "y"),
    ("m", "y"),
    ("t", "spend"),
    ("t", "bought"),
    ("m", "w"),
    ("t", "w"),
    ("w", "z"),
    ("m", "z"),
]


def people(n):
    """The mediator rises by 1, and y = 0.5 t + m + t m + t x: 2 through the mediator, and 0.5 + x past it."""
    rng = np.random.default_rng(0)
    x, sex = rng.normal(size=n), rng.choice(["F", "M"], n)
    t = rng.random(n) < logistic(0.5 * x)
    m = t + 0.5 * rng.normal(size=n)
    y = 0.5 * t + m + t * m + t * x + 0.5 * rng.normal(size=n)
    spend = np.where(rng.random(n) < 0.15 + 0.2 * t, np.exp(0.5 * rng.normal(size=n)), 0).round(2)
    w, z = rng.normal(size=(2, n))
    bought = rng.random(n) < logistic(x + t - 1)
    return pa.table({"x": x, "sex": sex, "t": t, "m": m, "y": y, "spend": spend, "bought": bought, "w": w, "z": z})


DATA = people(3000)


@pytest.fixture(scope="module")
def model():
    return nc.fit(DATA, GRAPH, "causes", seed=0)


@pytest.mark.slow
def test_a_subgroup_however_it_is_given(model):
    expected = 2.5 + np.sqrt(2 / np.pi)  # the mean of x where it is positive
    written = model.effect("y", ON, OFF, seed=0, n=20_000, given="x > 0 and sex == 'F'")
    mapping = {"x": nc.Range(0), "sex": {"F"}}
    assert written.value == pytest.approx(expected, abs=0.2)
    assert model.effect("y", ON, OFF, seed=0, n=20_000, given=mapping).value == pytest.approx(written.value, abs=0.04)


@pytest.mark.slow
def test_a_subgroup_of_records_and_a_single_value(model):
    among = model.effect("y", ON, OFF, DATA, seed=0, n=6000, given={"x": nc.Range(1)})
    own = DATA.filter(DATA["x"].to_numpy() >= 1)
    assert among.value == pytest.approx(model.effect("y", ON, OFF, own, seed=0, n=6000).value, abs=0.01)
    assert model.effect("y", ON, OFF, seed=0, n=6000, given={"x": -1.0}).value == pytest.approx(1.5, abs=0.3)
    assert model.effect("y", ON, OFF, own, 0, 2000, through="m").value == pytest.approx(2, abs=0.3)


def test_natural_effects_with_an_interaction(model):
    effect = model.effect("y", ON, OFF, seed=0, n=20_000, through="m")
    assert (effect.value, effect.direct, effect.total) == pytest.approx((2, 0.5, 2.5), abs=0.25)
    assert effect.total == pytest.approx(model.effect("y", ON, OFF, seed=0, n=20_000).value)
    reverse = model.effect("y", OFF, ON, seed=0, n=20_000, through=["m"])
    assert (reverse.value, reverse.direct) == pytest.approx((-1, -1.5), abs=0.25)
    assert "direct effect" in str(effect)
    assert "confidence_interval" in str(effect)


@pytest.mark.parametrize(
    ("outcome", "question", "message"),
    [
        ("y", {"given": "m > 0"}, "reads 'm', but the treatment affects it"),
        ("y", {"given": {"w": nc.Range(0)}}, "reads 'w', but the treatment affects it"),
        ("y", {"given": {"t": True}}, "give them as `records`"),
        ("y", {"given": "sex == 'f'"}, "Did you mean 'F'"),
        ("y", {"given": "sex"}, "not true or false"),
        ("y", {"given": np.array([True, False])}, "one subgroup"),
        ("y", {"given": "x > 9"}, "Too few"),
        ("z", {"through": "w"}, "treatment affects 'm', .*recanting witness"),
        ("y", {"through": "spend"}, "'spend', which lies on no path"),
        ("y", {"through": "x"}, "'x', which lies on no path"),
        ("y", {"through": "y"}, "the outcome"),
        ("y", {"through": "t"}, "a treatment"),
    ],
)
def test_what_is_not_identified_is_refused_by_name(model, outcome, question, message):
    with pytest.raises(nc.NestcodecError, match=message):
        model.effect(outcome, ON, OFF, n=1000, **question)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["spend", "spend > 0.5", {"bought": False}])
def test_exact_effects_by_record_are_the_means_of_the_models_samples(model, outcome):
    new = {"x": [-1.0, 1.0], "sex": ["F", "M"], "y": [None, 3.0], "id": [7, 8]}
    effects = model.effect_by_record(outcome, ON, OFF, new)
    for effect, x, sex in zip(effects, new["x"], new["sex"], strict=False):
        drawn = model.effect(outcome, ON, OFF, seed=0, n=60_000, given={"x": x, "sex": sex})
        assert effect == pytest.approx(drawn.value, abs=4 * drawn.monte_carlo_error + 1e-4)


@pytest.mark.slow
def test_effects_by_record_redraw_the_mediator_and_ignore_what_happened(model):
    effects = model.effect_by_record("y", ON, OFF, DATA[:200], seed=0)
    assert np.sqrt(np.mean((effects - 2.5 - DATA["x"].to_numpy()[:200]) ** 2)) < 0.35
    assert effects == pytest.approx(model.effect_by_record("y", ON, OFF, DATA[:200].select(["x", "sex"]), seed=0))
    with pytest.raises(nc.NestcodecError, match="lack 'sex'"):
        model.effect_by_record("y", ON, OFF, DATA.select(["x"]))
    with pytest.raises(nc.NestcodecError, match="'x' holds a null in record 1"):
        model.effect_by_record("y", ON, OFF, {"x": [0.0, None], "sex": ["F", "F"]})


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["spend", "bought and spend > 0"])
def test_the_default_noise_is_a_tenth_of_a_large_trials(model, outcome, monkeypatch):
    monkeypatch.setattr(model.history, "records", 20_000)
    values = {name: DATA[name].to_numpy() for name in ("spend", "bought")}
    deviation = values.get(outcome, values["bought"] & (values["spend"] > 0)).std()
    first, second = model.effect(outcome, ON, OFF, seed=0), model.effect(outcome, ON, OFF, seed=1, n=50_000)
    assert first.monte_carlo_error < 0.1 * 2 * deviation / np.sqrt(20_000)
    assert abs(first.value - second.value) < 5 * second.monte_carlo_error


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Overlap is poor")
def test_arms_that_share_their_records_give_what_separate_ones_do(model, monkeypatch):
    monkeypatch.setattr(model.history, "records", 20_000)
    far = {"t": True, "m": 2.4}
    shared, separate = (model.effect("y", {"t": False, "m": 0}, far, seed=0, n=n) for n in (None, 50_000))
    assert shared.value == pytest.approx(separate.value, abs=4 * separate.monte_carlo_error)
    assert shared.versus.poor_overlap == pytest.approx(separate.versus.poor_overlap, abs=0.01)
    assert shared.versus.poor_overlap > 0.5


def test_the_commands(model, tmp_path):
    model.save(tmp_path / "model")
    nc.write(DATA[:20].select(["x", "sex"]), tmp_path / "new.parquet")
    arms, path = ["--do", "t=true", "--versus", "t=false", "--seed", "0"], str(tmp_path / "model")
    files = [str(tmp_path / "new.parquet"), "-o", str(tmp_path / "effects.csv")]
    assert CliRunner().invoke(main, ["effect-by-record", path, "bought", *files, *arms]).exit_code == 0
    written = nc.read(tmp_path / "effects.csv")["effect"].to_numpy()
    assert written == pytest.approx(model.effect_by_record("bought", ON, OFF, DATA[:20]))
    given = ["--given", "x>0", "--given", "sex=F", "--given", "sex=M"]
    printed = CliRunner().invoke(main, ["effect", path, "y", *arms, "--through", "m", *given, "--json"]).stdout
    assert json.loads(printed)["direct"] == pytest.approx(0.5 + np.sqrt(2 / np.pi), abs=0.3)


@pytest.mark.slow
def test_mediators_in_lists_and_blocks():
    rng = np.random.default_rng(0)
    t = rng.random(700) < 0.5
    m = t[:, None] + 0.5 * rng.normal(size=(700, 2))
    weeks = [[{"m": one} for one in row] for row in m.tolist()]
    calls = [[1.0] * size for size in rng.poisson(1 + t)]
    a, b = rng.normal(size=(2, 700))
    y = t + m.sum(axis=1) + 0.3 * rng.normal(size=700)
    graph = [
        (cause, effect)
        for field in ("weeks.m", "calls", nc.Block("a", "b"))
        for cause, effect in (("t", field), (field, "y"))
    ]
    model = nc.fit({"t": t, "weeks": weeks, "calls": calls, "a": a, "b": b, "y": y}, [*graph, ("t", "y")], seed=0)
    for through, expected in (("weeks.m", 2), (["weeks", "a", "b"], 2)):
        assert model.effect("y", ON, OFF, seed=0, n=1000, through=through).value == pytest.approx(expected, abs=0.4)
    for through, message in (
        ("a", "part of a block"),
        ("weeks[1].m", r"affects 'weeks\[0\].m'"),
        ("calls[]", "whether there is a calls"),
    ):
        with pytest.raises(nc.NestcodecError, match=message):
            model.effect("y", ON, OFF, through=through)
