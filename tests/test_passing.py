"""`impute` and `counterfactual` give back the fields that the model lacks."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from click.testing import CliRunner

import nestcodec as nc
from nestcodec.cli import main
from nestcodec.files import streams

RNG = np.random.default_rng(0)


def people(n):
    age = RNG.integers(20, 60, n)
    return pa.table({"age": pa.array(age, mask=RNG.random(n) < 0.2), "pay": age + RNG.integers(9, size=n)})


@pytest.fixture(scope="module")
def flat():
    return nc.fit(people(500), [("age", "pay")], seed=0, max_epochs=20)


def test_other_columns_keep_their_order_types_and_values(flat, monkeypatch):
    monkeypatch.setattr(streams, "_PART_BYTES", 10_000)
    known, numbers = people(3000), np.arange(3000)
    others = {
        "id": pa.array(numbers.astype(str)).cast(pa.string_view()),
        "grade": pa.DictionaryArray.from_arrays(pa.array(numbers % 2, pa.int8()), ["z", "a"], ordered=True),
        "runs": pc.run_end_encode(numbers // 7),
        "either": pa.UnionArray.from_sparse(
            pa.array(numbers % 2, pa.int8()), [pa.array(numbers), pa.array(numbers > 9)]
        ),
        "tags": pa.array([[("n", n)] for n in numbers], pa.map_(pa.string(), pa.int16())),
    }
    records = pa.table({"id": others["id"], "pay": known["pay"], **others, "age": known["age"]})
    records = pa.Table.from_batches(records.to_batches(700))
    changed = flat.counterfactual(records, {"age": 30}, seed=0, draws=3)
    assert changed.schema == records.schema
    assert changed.select(list(others)).to_pylist() == [row for row in pa.table(others).to_pylist() for _ in range(3)]
    assert changed.select(["age", "pay"]).equals(flat.counterfactual(known, {"age": 30}, seed=0, draws=3))
    filled = flat.impute(records[:900], "age", seed=0)
    assert filled.drop_columns("age").to_pylist() == records[:900].drop_columns("age").to_pylist()
    assert filled["age"].null_count == 0
    assert flat.impute(records[:0], "age").schema == records.schema
    assert flat.impute(known.select(["pay", "age"])[:9], "age").column_names == ["pay", "age"]


def test_pandas_dtypes_of_other_columns_come_back(flat):
    frame = pd.DataFrame({"id": pd.array([2**60 + 1, None], "Int64"), "age": [30, None], "pay": [33, 44]})
    assert flat.impute(frame, "age").to_pandas()["id"].equals(frame["id"])


def test_the_commands_keep_an_id(flat, tmp_path):
    flat.save(tmp_path / "model")
    (tmp_path / "in.csv").write_text("id,pay,age\n007,40,\n012,33,30\n")
    for command, ids in (
        (["impute", "--field", "age"], ["007", "012"]),
        (["counterfactual", "--do", "age=40", "--draws", "2"], ["007", "007", "012", "012"]),
    ):
        files = [str(tmp_path / "model"), str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv")]
        assert CliRunner().invoke(main, [*command, *files]).exit_code == 0
        written = nc.read(tmp_path / "out.csv")
        assert (written.column_names, written["id"].to_pylist()) == (["id", "pay", "age"], ids)


@pytest.mark.slow
def test_fields_dropped_inside_containers_stay_with_their_items():
    rows = [
        {
            "ill": bool(n % 2),
            "home": {"street": f"street {n}", "floor": n % 3} if n % 5 else None,
            "visits": [{"ref": f"{n}/{k}", "cost": k % 2} for k in range(1 + 3 * (n % 2))],
        }
        for n in range(300)
    ]
    records = pa.Table.from_pylist(rows)
    model = nc.fit(records, [("ill", "visits"), "home"], seed=0, drop=["home.street", "visits.ref"], max_epochs=40)
    changed = model.counterfactual(records, {"ill": nc.PerRecord([not row["ill"] for row in rows])}, seed=0, draws=2)
    assert changed.schema == records.schema
    lengths = set()
    for before, after in zip(np.repeat(rows, 2), changed.to_pylist(), strict=True):
        assert after["home"] == before["home"]
        refs = [visit["ref"] for visit in after["visits"]]
        assert refs == [*(visit["ref"] for visit in before["visits"]), *[None] * len(refs)][: len(refs)]
        lengths.add((len(before["visits"]), len(refs)))
    assert {(1, 4), (4, 1)} <= lengths
    replaced = model.counterfactual(records[:2], {"visits": [{"cost": 1}]})
    assert replaced["visits"].to_pylist() == [[{"ref": None, "cost": 1}]] * 2
