import os
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

import nestcodec as nc
from nestcodec.examples import clinic, loan

jax.config.update("jax_numpy_rank_promotion", "raise")
if jax.__version_info__ < (0, 11):  # Tests mostly compile, so they take the quicker compiler, as brief fits do.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false".strip()

# The same examples on every run, and no limit that a busy machine could break.
settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data folder is absent")
    return folder


@pytest.fixture(scope="session")
def loan_model():
    return nc.fit(loan.sample(5000, seed=0), graph=loan.graph, seed=0)


@pytest.fixture(scope="session")
def clinic_model():
    return nc.fit(clinic.sample(10_000, seed=0), graph=clinic.graph, seed=0)
