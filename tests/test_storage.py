"""Saving and loading. `fixtures/format-N` holds models as version N of the format saved them: never rewrite one."""

import json
import lzma
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import safetensors.numpy
from own_codec import PoissonCodec
from scipy import stats

import nestcodec as nc
from nestcodec import storage
from nestcodec.codecs import fields, stacking
from nestcodec.codecs.scale import Scale
from nestcodec.schemas import alike
from nestcodec.storage import restoration

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = [f"{file.parent.name}/{file.name.split('.')[0]}" for file in sorted(FIXTURES.glob("*/*.model.xz"))]
RELEASED = ["cdnow", "clinic", "loan-attention", "mixed-types", "wide-pooled"]
slow = pytest.mark.slow


def content(name):
    return lzma.decompress((FIXTURES / f"{name}.model.xz").read_bytes())


def opened(name, folder):
    (folder / "model").write_bytes(content(name))
    return nc.load(folder / "model", [PoissonCodec])


def check_scores(model, stem):
    [scored] = stem.parent.glob(f"{stem.name}.scored.arrow*")
    expected = nc.read(scored)
    assert model.schema == expected.drop_columns("log_prob").schema
    np.testing.assert_allclose(model.log_prob(expected), expected["log_prob"], rtol=1e-4, atol=2e-3)


def margins(array):
    """Give whether each value is null, then the length of each list and text and the value of each number."""
    yield array.is_null().cast(pa.int8())
    array = array.drop_null()
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if pa.types.is_struct(array.type):
        yield from (margin for column in array.flatten() for margin in margins(column))
    elif pa.types.is_nested(array.type):
        yield pc.subtract(array.offsets[1:], array.offsets[:-1])
        yield from margins(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    elif len(array):
        yield np.array(array.to_pylist(), object)


def check_distribution(model, stem):
    recorded = nc.read(stem.with_name(f"{stem.name}.sample.parquet"))
    # Keys count up, so each of our samples is as long as the recorded one.
    samples = [model.sample(len(recorded), seed=seed) for seed in range(1, 2 + 1200 // len(recorded))]
    tables = pa.concat_tables(samples), recorded
    for ours, theirs in zip(*(margins(table.to_struct_array().combine_chunks()) for table in tables), strict=True):
        ranks = np.unique(np.concatenate([ours, theirs]), return_inverse=True)[1]
        assert stats.ks_2samp(ranks[: len(ours)], ranks[len(ours) :], method="asymp").pvalue > 1e-5


@pytest.mark.parametrize(
    "name", [name if name.startswith("format-1") else pytest.param(name, marks=slow) for name in MODELS]
)
def test_a_model_of_every_format_opens_whole_and_saves_again(name, tmp_path):
    opened(name, tmp_path).save(tmp_path / "again")
    model = nc.load(tmp_path / "again", [PoissonCodec])
    check_scores(model, FIXTURES / name)
    assert str(model) == (FIXTURES / f"{name}.txt").read_text("utf-8")
    model.save(tmp_path / "once more")
    assert (tmp_path / "once more").read_bytes() == (tmp_path / "again").read_bytes()


@slow
@pytest.mark.parametrize("name", [name for name in MODELS if (FIXTURES / f"{name}.sample.parquet").exists()])
def test_a_model_of_every_format_draws_its_recorded_distribution(name, tmp_path):
    check_distribution(opened(name, tmp_path), FIXTURES / name)


@slow
@pytest.mark.parametrize("name", RELEASED)
def test_the_released_models_mean_the_same(name, shared_data):
    stem = shared_data.with_name("models") / "format-1" / name
    model = nc.load(stem.with_suffix(".model"))
    check_scores(model, stem)
    check_distribution(model, stem)


@pytest.mark.parametrize("name", ["format-1/leaves", "format-1/structs", pytest.param("format-2/leaves", marks=slow)])
def test_a_change_of_defaults_or_of_stacking_leaves_old_models_alone(name, tmp_path, monkeypatch):
    def warps(scale):
        raise AssertionError("the warps were worked out again")

    defaults = {6.0: 1.0, (3.0, 5.0): (0.5, 0.5), 5: 2}
    changed = tuple(defaults.get(value, value) for value in nc.NumericalCodec.__init__.__defaults__)
    monkeypatch.setattr(nc.NumericalCodec.__init__, "__defaults__", changed)
    assert nc.NumericalCodec().blend_rate == 1
    monkeypatch.setattr(Scale, "_warps", warps)
    monkeypatch.setattr(stacking, "_COMPOSITES_WORTH_STACKING", 100)
    monkeypatch.setattr(fields, "_MOST_FIELDS_FOR_EDGES", 1)
    monkeypatch.setattr(alike, "_CLASSES_WORTH_A_LEAF", 0)
    check_scores(opened(name, tmp_path), FIXTURES / name)


def test_the_newest_fixtures_hold_every_mechanism_and_name_no_class():
    kinds = set()
    for name in (name for name in MODELS if name.startswith(f"format-{storage.FORMAT_VERSION}")):
        tensors = safetensors.numpy.load(content(name))
        description = tensors["description"].tobytes().decode()
        json.loads(description, object_hook=lambda node: kinds.add((node.get("kind"), node.get("version"))))
        assert not any(word in description.replace("PoissonCodec", "") for word in ("Codec", "Adapter", "padding"))
        assert not any("groups" in key for key in tensors)
    assert kinds >= set(restoration._MECHANISMS)


SAVE = """
import sys, numpy as np, nestcodec as nc
rng = np.random.default_rng(0)
town = rng.integers(9, size=99)
table = {"town": town.astype(str), "tax": town // 2, "on": town > 4, "id": np.arange(99), "x": rng.normal(size=99)}
nc.fit(table, [("town", "tax"), ("town", "on")], "effects", seed=0, max_epochs=2).save(sys.argv[1])
"""


@slow
def test_the_same_seed_gives_the_same_bytes(tmp_path):
    for run in "12":
        subprocess.run(
            [sys.executable, "-c", SAVE, tmp_path / run], env=os.environ | {"PYTHONHASHSEED": run}, check=True
        )
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    opened("format-1/leaves", tmp_path).save("~/saved")
    assert nc.load("~/saved").history == nc.load(tmp_path / "model").history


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
@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_a_damaged_or_foreign_file_is_refused(spoil, version, tmp_path):
    (tmp_path / "model").write_bytes(spoil(content(f"format-{version}/leaves")))
    with pytest.raises(nc.NestcodecError, match="not a nestcodec model, or is cut short"):
        nc.load(tmp_path / "model")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tensors, name: {name: tensors[name].view(np.int32)},
        lambda tensors, name: {name: tensors[name].reshape(-1)},
        lambda tensors, name: {f"{name}_": tensors.pop(name)},
    ],
)
def test_the_digest_covers_types_shapes_and_names(spoil, tmp_path):
    tensors = safetensors.numpy.load(content("format-2/leaves"))
    tensors |= spoil(tensors, "weights/claim#mixture")
    (tmp_path / "model").write_bytes(safetensors.numpy.save(tensors, {"nestcodec": "2"}))
    with pytest.raises(nc.NestcodecError, match="damaged"):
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
