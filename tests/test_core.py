"""The query core, against a linear model whose conditionals are known."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import norm

import nestcodec as nc


def records(n, seed):
    """x ~ N(0, 1); y ~ N(2x, 1), null one time in five; each list goes on with chance 0.6, and z ~ N(-x, 1)."""
    rng = np.random.default_rng(seed)
    x, lengths = rng.normal(size=n), rng.geometric(0.4, n) - 1
    items = pa.StructArray.from_arrays([rng.normal(-np.repeat(x, lengths))], ["z"])
    y = pa.array(rng.normal(2 * x), mask=rng.random(n) < 0.2)
    return pa.table({"x": x, "y": y, "items": pa.ListArray.from_arrays(np.append([0], lengths.cumsum()), items)})


@pytest.fixture(scope="module")
def model():
    return nc.fit(records(4000, 0), [("x", "y"), ("x", "items.z")], seed=0)


@pytest.mark.slow
def test_conditionals_are_the_true_ones_in_every_record_and_item(model):
    table = records(6000, 1)  # more than one batch
    found, x, y = model.core.conditionals(table), table["x"].to_numpy(), table["y"].to_numpy()
    assert set(found) == {"x", "y", "y (present)", "items (exists)", "items.z"}
    [rows] = found["y"].index.T
    assert rows.tolist() == np.flatnonzero(~np.isnan(y)).tolist()
    assert np.abs(found["y"].cdf()[1] - norm.cdf(y - 2 * x)[rows]).mean() < 0.03
    assert np.abs(found["y"].cdf(1.0)[1] - norm.cdf(1 - 2 * x)[rows]).mean() < 0.03
    errors = found["y"].sample(0).to_numpy() - 2 * x[rows]
    assert np.std(errors) == pytest.approx(1, abs=0.08)
    assert abs(np.corrcoef(errors, found["x"].sample(0)[: len(rows)])[0, 1]) < 0.1
    assert found["x"].log_prob(table["x"]).tolist() == found["x"].log_prob().tolist()
    with pytest.raises(nc.NestcodecError, match="one for each of its 6,000 rows"):
        found["x"].log_prob([1.0, 2.0])

    lists = table["items"].to_pylist()
    assert found["items.z"].index.tolist() == [[row, k] for row, items in enumerate(lists) for k in range(len(items))]
    z = np.array([item["z"] for items in lists for item in items])
    assert np.abs(found["items.z"].cdf()[1] - norm.cdf(z + x[found["items.z"].index[:, 0]])).mean() < 0.04
    for name, chance in (("y (present)", 0.8), ("items (exists)", 0.6)):
        assert np.exp(found[name].log_prob(True)).mean() == pytest.approx(chance, abs=0.03)

    total = sum(np.bincount(one.index[:, 0], one.log_prob(), len(table)) for one in found.values())
    assert total == pytest.approx(model.log_prob(table), abs=1e-3)


@pytest.mark.slow
def test_abducted_noise_gives_the_records_back_and_a_redrawn_field_moves_only_its_effects(model):
    table = records(2000, 2)
    noise = model.core.abduct(table, seed=0)
    assert model.core.generate(noise).read_all().to_pylist() == table.to_pylist()

    changed = model.core.generate(noise, redraw="y").read_all()
    assert changed.drop_columns("y").to_pylist() == table.drop_columns("y").to_pylist()
    assert abs(residuals(table).corr(residuals(changed))) < 0.1

    changed = model.core.generate(noise, redraw="x").read_all()
    assert abs(np.corrcoef(table["x"], changed["x"])[0, 1]) < 0.1
    assert residuals(table).corr(residuals(changed)) > 0.95


def residuals(table):
    frame = table.select(["x", "y"]).to_pandas()
    return frame["y"] - 2 * frame["x"]


@pytest.mark.slow
def test_prior_noise_can_be_replayed_under_any_intervention(model):
    noise = model.core.prior(2000, seed=3)
    low, high = (model.core.generate(noise, {"x": x}).read_all()["y"].to_numpy() for x in (0.0, 1.0))
    assert np.nanmean(high - low) == pytest.approx(2, abs=0.15)
    assert np.nanstd(high - low) < 0.5  # fresh noise would give 1.4


def test_queries_and_training_ask_no_codec_or_binding_its_class():
    package = Path(nc.__file__).parent
    files = [file for part in ("queries", "training", "runtime", "subjects") for file in (package / part).rglob("*.py")]
    asking = re.compile(r"isinstance\([^)]*\w(Codec|Binding)\b")
    assert len(files) > 20
    # These refine what the built-in codecs do, and leave any other to the general way.
    refinements = {"effects/expectation.py", "targeting/mechanisms.py", "targeting/rows.py"}
    asked = {f"{file.parent.name}/{file.name}" for file in files if asking.search(file.read_text("utf-8"))}
    assert asked == refinements
