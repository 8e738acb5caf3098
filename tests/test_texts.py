"""Sibling texts run as one stack, and each keeps its own alphabet, lengths and nulls."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import nestcodec as nc


def parcels(n, seed):
    rng = np.random.default_rng(seed)

    def parcel():
        code, word = "".join(rng.choice(list("0123456789"), 6)), "".join(rng.choice(list("abcd"), rng.integers(9, 11)))
        return {"code": code, "word": word if rng.random() < 0.7 else None}

    return pa.Table.from_pylist(
        [{"urgent": rng.random() < 0.5, "parcels": [parcel() for _ in range(rng.integers(3))]} for _ in range(n)]
    )


@pytest.fixture(scope="module")
def model():
    model = nc.fit(parcels(1500, 0), [("urgent", "parcels")], codecs={"parcels.code": "text"}, seed=0, max_epochs=15)
    assert [group.names for group in model.codec.fields["parcels"].item.execution.groups] == [("code", "word")]
    return model


@pytest.mark.slow
def test_scores_are_those_of_the_true_distribution(model):
    held_out = parcels(500, 1)
    scores, items = model.log_prob(held_out, by_field=True), len(pc.list_flatten(held_out["parcels"]))
    code, word = (-pc.sum(scores[f"parcels.{name}"]).as_py() / items for name in ("code", "word"))
    assert code == pytest.approx(6 * np.log(10), rel=0.02)
    assert word == pytest.approx(0.7 * np.log(2 * 4**9.5 / 0.7) - 0.3 * np.log(0.3), rel=0.05)


@pytest.mark.slow
def test_a_counterfactual_keeps_the_texts_of_the_items_that_stay(model):
    factual = parcels(600, 2).filter(pc.greater(pc.list_value_length(pc.field("parcels")), 0))
    ours = model.counterfactual(factual, {"urgent": True}, seed=0)
    then, now = (pc.list_slice(table["parcels"], 0, 1).to_pylist() for table in (factual, ours))
    assert np.mean([old == new for old, new in zip(then, now, strict=True)]) > 0.85
    assert ours.filter(factual["urgent"]).equals(factual.filter(factual["urgent"]))


@pytest.mark.slow
def test_samples_have_each_fields_own_letters_lengths_and_nulls(model):
    code, word = pc.list_flatten(model.sample(3000, seed=0)["parcels"]).flatten()
    assert pc.mean(pc.match_substring_regex(code, r"^\d{6}$")).as_py() > 0.99
    assert pc.mean(pc.match_substring_regex(word, "^[a-d]{9,10}$")).as_py() > 0.99
    assert (code.null_count, word.null_count / len(word)) == (0, pytest.approx(0.3, abs=0.04))
