"""Metadata carries no data into a model or a sample, and what libraries need of it still works."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nestcodec as nc

N = 120
RNG = np.random.default_rng(0)
SIZES = pl.Enum(["small", "SECRET rare", "médium;2", "large", "SECRET unused"])
SIZE = ["SECRET rare", *RNG.choice(["large", "small", "médium;2"], N - 1)]


def released(data, folder, **options):
    """Give the loaded model and a sample, having searched their files."""
    nc.fit(data, seed=0, max_epochs=1, **options).save(folder / "model")
    model = nc.load(folder / "model")
    sample = model.sample(N, seed=0)
    nc.write(sample, folder / "sample.arrow")
    assert sample.schema.equals(model.schema, check_metadata=True)
    for name in ("model", "sample.arrow"):
        content = (folder / name).read_bytes()
        assert b"SECRET" not in content
        assert b"SECRET".hex().encode() not in content
    return model, sample


class Located(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.float64(), "test.located")

    def __arrow_ext_serialize__(self):
        return b"SECRET origin"

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


@pytest.mark.slow
def test_unknown_metadata_is_left_out_at_every_depth(tmp_path):
    def noted(name, kind):
        return pa.field(name, kind, metadata={"comment": "SECRET", "SECRET": "key"})

    entries = pa.map_(noted("key", pa.int8()).with_nullable(False), noted("value", pa.int8()))
    nested = pa.list_(noted("item", pa.struct([noted("map", entries)])))
    unregistered = {"ARROW:extension:name": "geoarrow.x", "ARROW:extension:metadata": '{"crs": "SECRET"}'}
    schema = pa.schema(
        [noted("nested", nested), ("located", Located()), pa.field("x", pa.float64(), metadata=unregistered)],
        {"geo": json.dumps({"columns": {"x": {"bbox": ["SECRET"]}}}), "pandas": "SECRET, and not JSON"},
    )
    numbers = pa.array(RNG.normal(size=N))
    columns = [pa.array([[{"map": [(1, 2)]}]] * N, nested), pa.ExtensionArray.from_storage(Located(), numbers), numbers]
    _, sample = released(pa.table(columns, schema=schema), tmp_path)
    assert sample.schema.types == [nested, pa.float64(), pa.float64()]


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.Table.from_pandas], ids=["frame", "table"])
@pytest.mark.slow
def test_pandas_gets_its_dtypes_back_but_not_its_attrs_or_index(convert, tmp_path):
    numbers = RNG.integers(3, size=N)
    frame = pd.DataFrame(
        {
            "count": pd.array([None, *numbers[1:]], "Int16"),
            "flag": pd.array(numbers > 0, "boolean"),
            "word": pd.array(numbers.astype(str), "string"),
            "backed": pd.array(numbers, "int32[pyarrow]"),
            "SECRET column": pd.array(numbers, "Int8"),
        },
        index=pd.RangeIndex(7000, 7000 + N, name="customer_id"),
    )
    frame.attrs, frame.columns.name = {"source": "SECRET"}, "SECRET axis"
    back = released(convert(frame), tmp_path, drop="SECRET column")[1].to_pandas()
    assert back[frame.columns[:-1]].dtypes.to_dict() == frame.dtypes[:-1].to_dict()
    assert not set(back.reset_index().get("customer_id", ())) & set(frame.index)


def test_an_extension_type_that_holds_no_data_stays(tmp_path):
    frame = pd.DataFrame({"month": pd.period_range("2020", periods=3, freq="M")[RNG.integers(3, size=N)]})
    assert set(released(pa.Table.from_pandas(frame), tmp_path)[1].to_pandas()["month"]) == set(frame["month"])


@pytest.mark.slow
def test_a_polars_enum_holds_only_the_released_labels(tmp_path):
    frame = pl.DataFrame({"size": SIZE, "x": RNG.normal(size=N)}, {"size": SIZES, "x": pl.Float64})
    frame = frame.with_columns(box=pl.struct(sizes=pl.concat_list("size")), x=pl.when(pl.col("x") < 1).then("x"))
    model, sample = released(frame, tmp_path, graph=[("x", "size"), ("size", "box")])
    frequent = pl.Enum(["small", "médium;2", "large"])
    back = pl.from_arrow(sample)
    assert back.schema == {"size": frequent, "x": pl.Float64, "box": pl.Struct({"sizes": pl.List(frequent)})}
    assert back["size"].to_list() == sample["size"].to_pylist()
    filled = pl.from_arrow(model.impute(frame, "x", seed=0))
    assert filled.drop("x").equals(frame.drop("x"))
    assert filled.schema == frame.schema
    given = pl.from_arrow(model.sample(3, given=frame[:3].select("size")))
    assert given["size"].to_list() == SIZE[:3]
    assert "SECRET unused" not in given["size"].dtype.categories


@pytest.mark.slow
def test_related_tables_forget_what_was_dropped(tmp_path):
    keys = [f"SECRET {n}" for n in range(N)]
    people = pl.DataFrame({"SECRET name": keys, "id": pl.Series(keys, dtype=pl.Enum(keys)), "age": np.arange(N) % 9})
    visits = nc.Child({"cost": np.arange(N) % 4, "SECRET note": keys, "person": keys}, "person")
    records = nc.nest(people, {"visits": visits, "SECRET table": visits}, key="id", name="people")
    _, sample = released(records, tmp_path, drop=["SECRET name", "SECRET table", "visits.SECRET note"])
    pq.write_table(sample, tmp_path / "sample.parquet")
    tables = nc.unnest(tmp_path / "sample.parquet")
    assert {name: table.column_names for name, table in tables.items()} == {
        "people": ["id", "age"],
        "visits": ["cost", "person"],
    }
    assert set(tables["visits"]["person"].to_pylist()) <= set(pl.from_arrow(tables["people"])["id"].to_list())
