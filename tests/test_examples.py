import subprocess
import sys

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import stats

from nestcodec import NestcodecError
from nestcodec.examples import FLAT, clinic, collider, loan, mgraph, wages
from nestcodec.examples.simulator import NoiseSource


def visits_of(patients):
    return pa.Table.from_struct_array(pc.list_flatten(patients["visits"]))


@pytest.mark.parametrize(
    ("do", "length", "score"),
    [(None, 4.04, -0.60), ({"visits.treated": False}, 3.13, 0.30), ({"visits.treated": True}, 6.11, -2.63)],
)
def test_clinic_has_its_stated_means(do, length, score):
    visits = visits_of(clinic.sample(80_000, do=do))
    assert len(visits) / 80_000 == pytest.approx(length, rel=0.015)
    assert pc.mean(visits["score"]).as_py() == pytest.approx(score, abs=0.03)


def test_clinic_misleads_a_naive_comparison():
    visits = visits_of(clinic.sample(50_000))
    score, treated = visits["score"].to_numpy(), visits["treated"].to_numpy()
    assert score[treated].mean() - score[~treated].mean() == pytest.approx(0.50, abs=0.05)


def test_clinic_keeps_each_visits_noise_under_do():
    never, always = (clinic.sample(200, do={"visits.treated": arm}, seed=3).to_pylist() for arm in (False, True))
    for untreated, treated in zip(never, always, strict=True):
        assert len(treated["visits"]) >= len(untreated["visits"])
        for number, (a, b) in enumerate(zip(untreated["visits"], treated["visits"], strict=False)):
            assert a["score"] - b["score"] == pytest.approx(1 + 4 * (1 - 0.7**number))


def test_published_models_have_their_closed_form_moments():
    n = 200_000
    x1 = collider.sample(n)["x1"].to_numpy()
    assert (x1.mean(), x1.var()) == pytest.approx((-0.25, 1.25 + 1.75**2), abs=0.03)
    assert np.var(mgraph.sample(n, do={"x2": 2.0})["x5"].to_numpy()) == pytest.approx(36, rel=0.02)
    assert np.var(loan.sample(n)["A"].to_numpy()) == pytest.approx(122.5, rel=0.02)
    duration = loan.sample(n, do={"G": 1, "A": 15.0})["D"].to_numpy()
    assert (duration.mean(), duration.var()) == pytest.approx((3.5, 13), rel=0.02)


@pytest.mark.parametrize("name", FLAT)
def test_do_changes_exactly_the_descendants(name):
    model = FLAT[name]
    factual, graph = model.sample(500, seed=1), nx.DiGraph(model.graph)
    assert set(graph) == set(factual.column_names)
    for field in factual.column_names:
        other = model.sample(500, do={field: factual[field][0].as_py()}, seed=1)
        assert other.schema == factual.schema
        changed = {column for column in factual.column_names if not other[column].equals(factual[column])}
        assert changed == {field} | nx.descendants(graph, field)
        assert model.sample(500, do={field: factual[field].to_numpy()}, seed=1).equals(factual)


def test_poisson_noise_is_scipys_quantile_function():
    rate = np.geomspace(0.01, 2000, 1000)
    expected = stats.poisson.ppf(np.random.default_rng([5]).random(1000), rate)
    np.testing.assert_array_equal(NoiseSource(1000, 5).poisson(rate), expected)


@pytest.mark.parametrize(
    ("model", "do", "message"),
    [
        (clinic, {"visits.treatd": True}, "Did you mean 'visits.treated'"),
        (wages, {"region": "citty"}, "Did you mean 'city'"),
        (wages, {"schooling": 12.5}, "Cannot set 'schooling'"),
        (loan, {"A": "old"}, "Cannot set 'A'"),
    ],
)
def test_a_mistaken_do_is_refused(model, do, message):
    with pytest.raises(NestcodecError, match=message):
        model.sample(5, do=do)


def test_examples_do_not_import_jax():
    subprocess.run([sys.executable, "-c", "import sys, nestcodec.examples; sys.exit('jax' in sys.modules)"], check=True)
