"""Planted secrets must show neither in the saved file nor in a large sample."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import nestcodec as nc
from nestcodec.schemas.statistics.marginals import infer_marginal, infer_survival

SECRET_NUMBER, SECRET_INSIDE, SECRET_LENGTH = 987_654.31, 43.217, 347
SECRET_WORDS = ["Zqxjvk Wbfgh", "top-secret-diagnosis", "bcdfg hbcdf"]


def planted():
    rng, n = np.random.default_rng(0), 1500
    names = ["".join(rng.choice(list("bcdfgh"), 5)) + " " + "".join(rng.choice(list("bcdfgh"), 5)) for _ in range(n)]
    records = [
        {
            "remark": name,
            "condition": str(rng.choice(["cold", "flu", "none"])),
            "pay": float(np.round(rng.lognormal(7, 0.5), 2)),
            "notes": [{"tag": str(rng.choice(["a", "b"])), "size": float(np.round(rng.normal(50, 9), 3))}]
            * int(rng.integers(3)),
        }
        for name in names
    ]
    for record in records[:4]:
        record.update(remark=SECRET_WORDS[2], condition=SECRET_WORDS[1], pay=SECRET_NUMBER)
    records[9]["notes"] = [{"tag": SECRET_WORDS[0], "size": SECRET_INSIDE}] * SECRET_LENGTH
    return pa.Table.from_pylist(records)


@pytest.fixture(scope="module")
def model():
    return nc.fit(planted(), seed=0)


def test_the_saved_file_holds_no_secret(model, tmp_path):
    model.save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert b"cold" in content
    for word in [*SECRET_WORDS, "987654", "98765431", "43.217", "43217"]:
        assert not any(word.encode(encoding) in content for encoding in ("utf-8", "utf-32-le"))
    for number in (SECRET_NUMBER, round(100 * SECRET_NUMBER), SECRET_INSIDE, round(1000 * SECRET_INSIDE)):
        assert np.float64(number).tobytes() not in content
        assert np.int64(number).tobytes() not in content or number == SECRET_INSIDE  # 43 is any number
    notes = model.binding.parts["notes"].codec
    assert len(notes.survival) < 20
    assert not set("ZqxjvkW") & set(map(chr, model.binding.parts["remark"].spelling.item.labels.to_pylist()))


def test_a_large_sample_holds_no_secret_and_no_marker(model):
    ours = model.sample(100_000, seed=0)
    tags, sizes = pc.list_flatten(ours["notes"]).flatten()
    assert set(ours["condition"].to_pylist()) == {"cold", "flu", "none"}
    assert set(tags.to_pylist()) == {"a", "b"}
    assert SECRET_WORDS[2] not in ours["remark"].to_pylist()
    assert not np.isclose(ours["pay"], SECRET_NUMBER, rtol=0.5).any()
    assert np.sum(sizes.to_numpy() == SECRET_INSIDE) < 15  # about 4 by chance
    assert SECRET_LENGTH not in pc.list_value_length(ours["notes"]).to_pylist()


def test_training_strings_are_no_likelier_than_like_strings(model):
    real = planted().slice(10)
    unseen = real.set_column(0, "remark", pc.utf8_reverse(real["remark"]))
    seen, fresh = (model.log_prob(table, by_field=True)["remark"].to_numpy().mean() for table in (real, unseen))
    assert seen - fresh < 0.2


@pytest.mark.parametrize("seed", range(25))
def test_a_scale_stores_nothing_that_fewer_than_five_records_hold(seed):
    rng = np.random.default_rng(seed)
    n, whole = int(rng.choice([10, 30, 200, 3000])), seed % 2 == 0
    owner = np.sort(np.append(np.arange(n), np.full(rng.integers(500), 3)))
    values = rng.lognormal(rng.integers(9), rng.random() * 2, len(owner)) * (rng.random(len(owner)) < 0.8)
    values[owner == 3] = values.max() * rng.choice([0.31, 7.7])
    values = np.round(values) if whole else values
    scale = infer_marginal(values, owner, whole)
    rare = [value for value in np.unique(values) if len(np.unique(owner[values == value])) < 5 and value != 0]
    assert not np.isin([*scale.knots, *scale.atoms, scale.low, scale.high], rare).any()
    assert np.all(np.diff(scale.knots) > 0)
    assert np.all(np.diff(scale.scores) > 0)


def test_the_longest_list_does_not_show():
    usual = np.random.default_rng(0).poisson(4, 500)
    tables = [infer_survival(np.append(usual, longest), np.arange(501)) for longest in (90, 4000)]
    np.testing.assert_array_equal(*tables)
