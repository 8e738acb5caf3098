"""Records that are passed in memory, or as a pyarrow dataset."""

import itertools
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import nestcodec as nc
from nestcodec.errors import NestcodecError
from nestcodec.files import as_dataset, as_table
from nestcodec.files.streams import tables
from nestcodec.queries.records import records_like
from nestcodec.schemas.types import as_records

DAY, NOON = date(2020, 1, 2), datetime(2020, 1, 3, 12)
PLACES = {
    "rows": (lambda values: [{"v": value} for value in values], lambda cell: cell),
    "columns": (lambda values: {"v": values}, lambda cell: cell),
    "objects": (lambda values: {"v": np.array(values, object)}, lambda cell: cell),
    "pandas": (lambda values: pd.DataFrame({"v": pd.Series(values, dtype=object)}), lambda cell: cell),
    "nested": (lambda values: [{"v": ({"w": value},)} for value in values], lambda cell: cell[0]["w"]),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([DAY, None, NOON], [datetime(2020, 1, 2), None, NOON]),
        ([DAY, pd.NaT, pd.NA, float("nan")], [DAY, None, None, None]),
        ([NOON, pd.Timestamp(1)], None),
        ([timedelta(1), pd.Timedelta(1)], None),
        ([NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=timezone(timedelta(hours=2)))], None),
        ([np.datetime64(DAY), np.datetime64(NOON), None], [datetime(2020, 1, 2), NOON, None]),
        ([12345678, Decimal("1.25")], None),
        ([np.float32(0.5), np.int32(2**24 + 1)], None),
        ([np.int8(1), 2**64 - 1], None),
        ([np.True_, False, float("nan")], [True, False, None]),
    ],
)
def test_values_of_one_kind_are_kept_in_any_order(place, values, expected):
    build, cell = PLACES[place]
    for order in (1, -1):
        assert list(map(cell, as_table(build(values[::order]))["v"].to_pylist())) == (expected or values)[::order]


@pytest.mark.parametrize("place", PLACES)
def test_values_of_unlike_kinds_are_refused_in_any_order(place):
    kinds = [DAY, NOON.replace(tzinfo=UTC), time(1), timedelta(1), True, 1.5, "a", b"a", np.datetime64(NOON)]
    others = [
        (NOON, NOON.replace(tzinfo=UTC)),
        (np.True_, 2),
        (DAY, 3),
        (time(1), time(1, tzinfo=UTC)),
        (0.5, 2**60 + 1),
    ]
    for pair in [*itertools.permutations(kinds, 2), *others, *(pair[::-1] for pair in others)]:
        with pytest.raises(NestcodecError, match=r"Column 'v(\.w)?' holds"):
            as_table(PLACES[place][0](list(pair)))


def test_nan_is_a_float_in_python_and_missing_in_pandas():
    assert as_table({"v": [[1.0, float("nan")]]})["v"].chunk(0).values.null_count == 0
    assert as_table(pd.DataFrame({"v": [[1.0, float("nan")], float("nan")]}))["v"].to_pylist() == [[1.0, None], None]


def test_other_containers_are_lists_and_structs():
    table = as_table({"l": [np.array([1]), (2,), {3}, [], pd.NA], "s": [MappingProxyType({"a": 1})] * 5})
    assert table.to_pydict() == {"l": [[1], [2], [3], [], None], "s": [{"a": 1}] * 5}
    table = as_table(
        {"vector": np.ones((2, 3), "float32"), "range": range(2), "polars": pl.Series([1, 2], dtype=pl.Int8)}
    )
    assert table.schema.types == [pa.list_(pa.float32()), pa.int64(), pa.int8()]


@pytest.mark.parametrize("place", ["rows", "columns", "pandas", "nested"])
def test_dicts_keyed_by_data_are_maps(place):
    build, cell = PLACES[place]
    values = [{f"person{number}@mail.example": number} for number in range(60)]
    assert [dict(cell(found)) for found in as_table(build(values))["v"].to_pylist()] == values
    assert cell(as_table(build([{"age": 1}, {"age": 2, "note": "late"}] * 30))["v"][0].as_py()) == {
        "age": 1,
        "note": None,
    }


def test_a_map_holds_values_of_one_kind_in_one_type():
    for values, kind in (([DAY, NOON, pd.NaT], pa.timestamp("us")), ([1, np.float32(2), np.int64(3)], pa.float64())):
        table = as_table([{"v": {f"p{number}@mail.example": value}} for number, value in enumerate(values)])
        assert (table["v"].type.item_type, table["v"][1][0][1].as_py()) == (kind, values[1])


def test_a_few_records_take_the_shapes_of_a_known_schema():
    counts = pa.map_(pa.string(), pa.int64())
    inner = pa.struct({"2023": pa.int64(), "_other_keys": counts})
    like = pa.schema({"m": pa.list_(counts), "s": inner, "t": pa.struct({"help@shop.example": pa.int64()})})
    record = {"m": [{"bob": 1}, {}], "s": {"2023": 1, "ann": 2}, "t": {"help@shop.example": 3}}
    expected = [record | {"m": [[("bob", 1)], []], "s": {"2023": 1, "_other_keys": [("ann", 2)]}}]
    table = pa.Table.from_pylist(expected, like)
    columns = {name: [value] for name, value in record.items()}
    for data in ([record], pd.DataFrame([record]), columns, expected, table.to_pandas(), pa.table(columns)):
        assert as_records(records_like(data, like).to_table(), like).equals(as_records(table, like))


def test_a_known_map_may_have_numbers_as_keys():
    table = pa.table({"m": pa.array([[(7, 0.5)]], pa.map_(pa.int16(), pa.float64()))})
    for data in ([{"m": {7: 0.5}}], table.to_pylist(), pa.table({"m": [{"7": 0.5}]})):
        assert as_records(records_like(data, table.schema).to_table(), table.schema).to_pylist() == [
            {"m": [{"key": 7, "value": 0.5}]}
        ]


def test_many_keys_make_no_wide_table():
    table = as_table([{"scores": {f"u{number}": number}} for number in range(100_000)])
    assert table["scores"].type == pa.map_(pa.string(), pa.int64())


def test_bins_and_periods_are_ordered_labels():
    bins = pd.cut([50, 5, np.nan, 500], [0, 9, 100, 1000])
    months = pd.PeriodIndex(["2020-10", "2019-02", None, "2020-10"], freq="M")
    frame = pd.DataFrame({"bin": bins, "span": bins.astype("interval[float64]"), "month": months})
    for data in (frame, dict(frame.items()), frame.assign(month=frame.month.astype("category")).set_index("bin")):
        table = as_table(data)
        assert all(kind.ordered for kind in table.schema.types)
        assert table["bin"].to_pylist() == ["(9, 100]", "(0, 9]", None, "(100, 1000]"]
        assert table["span"].chunk(0).dictionary.to_pylist() == ["(0.0, 9.0]", "(9.0, 100.0]", "(100.0, 1000.0]"]
        assert table.to_pandas().month.cat.categories.tolist() == ["2019-02", "2020-10"]
    assert as_table({"bin": bins})["bin"].chunk(0).indices.to_pylist() == [1, 0, None, 2]
    assert as_table(frame.to_dict("records"))["month"].to_pylist() == ["2020-10", "2019-02", None, "2020-10"]


def test_periods_of_a_day_or_less_are_times():
    table = as_table(pd.DataFrame({unit: pd.PeriodIndex([NOON, None], freq=unit) for unit in "Dh"}))
    assert table.to_pydict() == {"D": [NOON.date(), None], "h": [NOON, None]}


def test_cut_columns_fit_and_sample():
    age = np.random.default_rng(0).integers(1, 120, 300)
    frame = pd.DataFrame({"band": pd.cut(age, [0, 9, 65, 120]), "quarter": pd.qcut(age, 4)})
    model = nc.fit(frame, seed=0, max_epochs=1)
    sample = model.sample(500, seed=0).to_pandas()
    for name in frame:
        assert sample[name].cat.ordered
        assert sample[name].cat.categories.tolist() == list(map(str, frame[name].cat.categories))
    assert np.isfinite(model.log_prob(frame)).all()


@pytest.fixture
def stored(tmp_path):
    table = pa.table({"x": range(120), "kind": list("abc") * 40, "half": [0] * 60 + [1] * 60})
    options = {"partitioning": ["half"], "partitioning_flavor": "hive", "max_rows_per_group": 10}
    ds.write_dataset(table, tmp_path, format="parquet", preserve_order=True, **options)
    return ds.dataset(tmp_path, partitioning="hive")


def test_filters_and_projections_are_honoured(stored):
    low, late = stored.filter(ds.field("x") < 25), stored.filter((ds.field("half") == 1) & (ds.field("kind") == "a"))
    in_memory = ds.dataset(stored.to_table()).filter(ds.field("x") == 7)
    for source, expected in [
        (low, range(25)),
        (low.filter(ds.field("x") > 20), range(21, 25)),
        (low.filter(ds.field("x") > 99), []),
        (
            ds.dataset([late, low, in_memory]).filter(ds.field("x") != 3),
            [*range(60, 120, 3), 0, 1, 2, *range(4, 25), 7],
        ),
        (low.replace_schema(pa.schema([("x", pa.int64())])), range(25)),
        (late.scanner(columns={"x": ds.field("x") * 2}), range(120, 240, 6)),
        (ds.Scanner.from_batches(stored.scanner().to_reader(), filter=ds.field("x") < 4), range(4)),
    ]:
        dataset = as_dataset(source)
        assert dataset.count_rows() == len(expected)
        assert [x for part in tables(dataset, ["x"]) for x in part["x"].to_pylist()] == list(expected)
        parts = [part for index in range(3) for part in tables(dataset, ["x"], (index, 3))]
        assert sorted(x for part in parts for x in part["x"].to_pylist()) == sorted(expected)


def test_each_process_gets_a_share_of_what_a_filter_keeps(stored):
    dataset = as_dataset(stored.filter(ds.field("x") < 9))
    assert [sum(map(len, tables(dataset, ["x"], (index, 3)))) for index in range(3)] == [3, 3, 3]


def test_a_filtered_dataset_is_not_loaded(tmp_path):
    files = [tmp_path / f"{number}.arrow" for number in range(2)]
    for file in files:
        nc.write({"x": [1, 9]}, file)
    stored = ds.dataset(files, format="ipc").filter(ds.field("x") > 5)
    opened = as_dataset(stored)
    nc.write({"x": [2, 777]}, files[1])
    assert next(tables(opened, ["x"]))["x"].to_pylist() == [9, 777]


def test_text_views_can_be_filtered(tmp_path):
    pl.DataFrame({"name": ["a", "b"], "x": [1, 2]}).write_ipc(tmp_path / "a.arrow")
    assert as_table(ds.dataset(tmp_path, format="ipc").filter(ds.field("x") > 1)).to_pylist() == [{"name": "b", "x": 2}]


@pytest.mark.slow
def test_a_filtered_dataset_fits_and_is_scored(stored):
    chosen = stored.filter(ds.field("kind") != "c")
    model = nc.fit(chosen, drop=["x"], seed=0, max_epochs=1)
    assert set(model.sample(200, seed=0)["kind"].to_pylist()) == {"a", "b"}
    expected = model.log_prob(chosen.to_table())
    for source in (chosen, chosen.scanner()):
        np.testing.assert_allclose(model.log_prob(source), expected, rtol=1e-5)


@pytest.mark.slow
def test_one_record_is_scored_with_the_models_maps():
    rows = [
        {"size": number % 7, "shared": {f"p{number}@mail.example": 1} if number % 2 else {}} for number in range(60)
    ]
    model = nc.fit(rows, seed=0)
    np.testing.assert_allclose(model.log_prob(rows[:1]), model.log_prob(as_table(rows)[:1]), rtol=1e-5)


def test_a_file_of_records_keeps_as_text_what_the_model_holds_as_text(tmp_path):
    (tmp_path / "few.csv").write_text("code,size\n12,3\n")
    schema = pa.schema({"code": pa.string(), "size": pa.int64()})
    assert records_like(tmp_path / "few.csv", schema).to_table().to_pylist() == [{"code": "12", "size": 3}]
