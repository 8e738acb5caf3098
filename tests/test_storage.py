"""Saving and loading. `fixtures/format-N.model` is a model as version N of the format saved it: never rewrite one."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
from own_codec import PoissonCodec

import nestcodec as nc
from nestcodec import storage

FIXTURES = Path(__file__).parent / "fixtures"
CURRENT = FIXTURES / f"format-{storage.FORMAT_VERSION}.model"


@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_a_model_of_every_released_format_opens_whole(version):
    model, expected = nc.load(FIXTURES / f"format-{version}.model"), nc.read(FIXTURES / f"format-{version}.arrow")
    np.testing.assert_allclose(model.log_prob(expected), expected["log_prob"], rtol=1e-3, atol=1e-2)
    assert model.schema == expected.schema.remove(expected.schema.get_field_index("log_prob"))
    assert str(model) == (FIXTURES / f"format-{version}.txt").read_text("utf-8")


def test_the_fixture_holds_every_class_that_a_file_can():
    with safetensors.safe_open(CURRENT, "numpy") as file:
        classes = {entry["class"] for entry in json.loads(file.metadata()["description"])["objects"]}
    assert classes == set(storage._CLASSES) - {"OwnCodecAdapter"}


def test_a_loaded_model_draws_the_same_records(loan_model, tmp_path):
    loan_model.save(tmp_path / "model")
    loaded = nc.load(tmp_path / "model")
    assert loaded.sample(200, {"G": 1}, seed=3).equals(loan_model.sample(200, {"G": 1}, seed=3))
    assert (loaded.history, set(loaded.graph.edges)) == (loan_model.history, set(loan_model.graph.edges))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content[:-100],
        lambda content: content[:40],
        lambda content: b"",
        lambda content: content[:-5000] + bytes([content[-5000] ^ 1]) + content[-4999:],
        lambda content: b"name,age\nAda,36\n",
        lambda content: safetensors.numpy.save({"weights": np.zeros(3)}),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(spoil, tmp_path):
    (tmp_path / "model").write_bytes(spoil(CURRENT.read_bytes()))
    with pytest.raises(nc.NestcodecError, match="not a nestcodec model, or is cut short"):
        nc.load(tmp_path / "model")


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model").write_bytes(safetensors.numpy.save({}, {"nestcodec": "99"}))
    with pytest.raises(nc.NestcodecError, match=r"version 99.*Upgrade"):
        nc.load(tmp_path / "model")


def test_a_codec_of_ones_own_trains_answers_and_loads_only_with_its_class(tmp_path):
    rng = np.random.default_rng(0)
    busy = rng.random(3000) < 0.5
    data = pa.table({"busy": busy, "calls": rng.poisson(2 + 4 * busy)})
    model = nc.fit(data, [("busy", "calls")], codecs={"calls": PoissonCodec(most=60)}, seed=0)
    model.save(tmp_path / "model")
    with pytest.raises(nc.NestcodecError, match=r"codecs=\[PoissonCodec\]"):
        nc.load(tmp_path / "model")
    loaded = nc.load(tmp_path / "model", codecs=[PoissonCodec])
    assert loaded.codec.fields["calls"].most == 60
    assert loaded.effect("calls", {"busy": True}, {"busy": False}, data, 0, n=9000).value == pytest.approx(4, abs=0.3)
    assert np.mean(loaded.sample(300, given={"calls": nc.Range(low=8)}, seed=0)["busy"].to_numpy()) > 0.95
