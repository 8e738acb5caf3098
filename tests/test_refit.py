"""The tree of one model, trained on other records."""

from dataclasses import dataclass

import jax
import numpy as np
import pyarrow as pa
import pytest
from own_codec import PoissonCodec

import nestcodec as nc


def trial(effect, seed, size=1500, towns=("Ayr", "Bath")):
    rng = np.random.default_rng(seed)
    treated = rng.random(size) < 0.5
    return pa.table({"town": rng.choice(towns, size), "t": treated, "y": effect * treated + rng.normal(size=size)})


def difference(table):
    outcome, treated = table["y"].to_numpy(), table["t"].to_numpy()
    return outcome[treated].mean() - outcome[~treated].mean()


def effect(model):
    return model.effect("y", {"t": True}, {"t": False}, seed=0, n=10_000).value


def same_weights(one, other):
    return jax.tree.all(jax.tree.map(np.array_equal, one.params, other.params))


@pytest.fixture(scope="module")
def model():
    return nc.fit(trial(1, 0), [("t", "y"), ("town", "y")], seed=0)


def test_a_refit_learns_the_new_records_and_stores_none_of_their_values(model, tmp_path):
    other = trial(-1, 1, size=1200, towns=("Ayr", "Bath", "Zennor")).append_column("extra", pa.array(range(1200)))
    nc.refit(model, other, seed=0).save(tmp_path / "model")
    refitted = nc.load(tmp_path / "model")
    assert effect(refitted) == pytest.approx(difference(other), abs=0.1)
    assert effect(model) == pytest.approx(difference(trial(1, 0)), abs=0.1)
    assert (repr(refitted.codec), refitted.schema, refitted.history.records) == (repr(model.codec), model.schema, 1200)
    assert "Zennor" not in refitted.sample(2000, seed=0)["town"].to_pylist()
    assert b"Zennor" not in (tmp_path / "model").read_bytes()


def test_from_scratch_nothing_is_left_of_the_old_weights(model, tmp_path):
    nc.refit(model, trial(-1, 1), seed=1, max_epochs=3).save(tmp_path / "other")
    assert same_weights(nc.refit(nc.load(tmp_path / "other"), trial(1, 0), seed=0), model)


def test_a_warm_start_begins_at_the_models_weights(model):
    warm, cold = (nc.refit(model, trial(1, 1), 0, warm_start=start, max_epochs=0.2) for start in (True, False))
    assert effect(warm) == pytest.approx(effect(model), abs=0.05)
    assert abs(effect(cold)) < 0.3


TRACES = []


@dataclass(frozen=True, eq=False, repr=False)
class Counted(PoissonCodec):
    def loss(self, params, x, rate):
        TRACES.append(x.shape)
        return super().loss(params, x, rate)


@pytest.mark.parametrize("nested", [False, True], ids=["flat", "nested"])
def test_refits_on_like_data_share_compiled_code(nested):
    def records(seed):
        rng = np.random.default_rng(seed)
        lists = {"items": [[True] * length for length in rng.permutation(400) % 9]} if nested else {}
        return {"x": rng.poisson(3, 400), **lists}

    first = nc.fit(records(0), codecs={"x": Counted()}, seed=0, max_epochs=2)
    assert TRACES
    TRACES.clear()
    for seed in (1, 2):
        nc.refit(first, records(seed), seed, max_epochs=2)
    assert TRACES == []


def test_what_the_tree_cannot_hold_is_refused(model):
    data = trial(1, 1)
    with pytest.raises(nc.NestcodecError, match=r"'y'.* holds a null"):
        nc.refit(model, data.set_column(2, "y", pa.array([None, *data["y"].to_pylist()[1:]])))
    for arguments in ({"data": data.drop_columns("t")}, {"data": data, "validation": data.drop_columns("t")}):
        with pytest.raises(nc.NestcodecError, match="'t'"):
            nc.refit(model, **arguments)
    with pytest.raises(nc.NestcodecError, match="only 3 records"):
        nc.refit(model, data[:3])
    with pytest.raises(nc.NestcodecError, match="must come from fit"):
        nc.refit(data, model)


def visits(share, subjects, seed):
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(subjects), rng.integers(1, 5, subjects))
    table = pa.table({"patient": who, "sex": np.where(who % 2, "F", "M"), "ill": rng.random(len(who)) < share})
    return table.take(rng.permutation(len(who)))


@pytest.mark.slow
def test_a_model_of_subjects_takes_flat_rows_or_whole_subjects():
    first, rows = nc.fit(visits(0.2, 300, 0), subject="patient", seed=0, max_epochs=2), visits(0.7, 400, 1)
    refitted, subjects = nc.refit(first, rows, seed=0), first.panel.nest(rows)
    sample = refitted.sample(5000, seed=0)
    assert sample.column_names == rows.column_names
    assert sample["ill"].to_numpy().mean() == pytest.approx(rows["ill"].to_numpy().mean(), abs=0.04)
    assert f"400 subjects in {len(rows):,} rows" in repr(refitted)
    assert same_weights(nc.refit(first, subjects, seed=0), refitted)
    assert nc.refit(first, pa.concat_tables([subjects, subjects]), max_epochs=1).history.records == 800
