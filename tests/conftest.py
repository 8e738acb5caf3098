import os
from pathlib import Path
from unittest.mock import patch

import jax
import pytest
from hypothesis import HealthCheck, settings

import nestcodec as nc
from nestcodec.examples import clinic, loan
from nestcodec.nn.compiling import Effort
from nestcodec.runtime import compiled

jax.config.update("jax_numpy_rank_promotion", "raise")
# Tests mostly compile, so their queries and single operations take the quickest compiler, as brief fits do.
compiled.MOST_EFFORT = Effort.NONE
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_optimization_level=0".strip()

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
    model = nc.fit(clinic.sample(10_000, seed=0), graph=clinic.graph, seed=0)
    with patch.object(compiled, "MOST_EFFORT", Effort.SOME):  # for all the tests that draw from it
        assert model.core
    return model


DRAW_MANY = ("test_docs", "test_effects", "test_outcomes", "test_policy_effects", "test_subjects", "test_survival")


@pytest.fixture(scope="module", autouse=True)
def effort(request):
    """Tests of effects draw so many records that faster code repays its compilation."""
    draws_many = request.path.stem in DRAW_MANY
    compiled.MOST_EFFORT = Effort.SOME if draws_many else Effort.NONE


def pytest_collection_modifyitems(items):
    """The file with the longest test goes first, or one worker would be left to finish it alone."""
    items.sort(key=lambda item: item.path.name != "test_types.py")
