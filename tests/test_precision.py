"""JAX's 64-bit mode changes no result, and stays as the user set it."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import hashlib, sys
import jax, numpy as np, pyarrow as pa
sys.path.insert(0, sys.argv[1])
from own_codec import PoissonCodec
import nestcodec as nc
from nestcodec.examples import clinic

rng, setting = np.random.default_rng(0), jax.config.jax_enable_x64
if sys.argv[3] == "flat":
    x = rng.normal(size=300)
    data = pa.table({"x": x, "n": rng.poisson(np.exp(x)), "kind": pa.array(np.where(x > 0, "a", "b"), mask=x > 1)})
    options, do, outcome = {"graph": [("x", "n"), ("x", "kind")], "codecs": {"n": PoissonCodec()}}, {"x": 0.5}, "n"
    given, hole = {"n": nc.Range(1, 2)}, "kind"
else:
    data = clinic.sample(300, seed=0)
    names = [f"n{n}" for n in rng.integers(9999, size=300)]
    data = data.append_column("name", pa.array(names, mask=rng.random(300) < 0.1))
    options, do, outcome = {"graph": clinic.graph}, {"visits.treated": True}, "visits.score"
    given, hole = {"visits[0].treated": True}, "name"
nc.fit(data, seed=0, max_epochs=2, **options).save(sys.argv[2])
model = nc.load(sys.argv[2], [PoissonCodec])
results = [
    model.sample(50, seed=0).to_pylist(),
    model.sample(50, given=given, seed=0).to_pylist(),
    model.counterfactual(data, do, seed=0).to_pylist(),
    model.effect(outcome, do, None, seed=0, n=500),
    model.impute(data[:40], hole, seed=0).to_pylist(),
    model.log_prob(data).tolist(),
]
assert jax.config.jax_enable_x64 == setting
print(setting, *(hashlib.sha256(repr(result).encode()).hexdigest() for result in results))
"""


@pytest.mark.parametrize("shape", ["flat", "nested"])
@pytest.mark.slow
def test_a_fit_and_every_query_give_the_same_results(shape, tmp_path):
    def run(setting):
        command = [sys.executable, "-c", SCRIPT, os.path.dirname(__file__), tmp_path / "model", shape]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"JAX_ENABLE_X64": setting})
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    wide, narrow = run("1"), run("0")
    assert (wide[0], narrow[0]) == ("True", "False")
    assert wide[1:] == narrow[1:]
