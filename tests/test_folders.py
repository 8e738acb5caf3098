"""Parquet and Arrow files, and folders of them."""

import gzip
import itertools
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import nestcodec as nc
from nestcodec.errors import NestcodecError, NestcodecWarning
from nestcodec.files import as_dataset, read, scan
from nestcodec.files.streams import tables

LAST_DAY = datetime(9999, 12, 31)


def save(path, table, **options):
    table = pa.table(table)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        return pq.write_table(table, path, **options)
    with (pa.ipc.new_stream if path.suffix == ".arrows" else pa.ipc.new_file)(path, table.schema) as writer:
        writer.write(table)


def rows(path):
    """Give the rows, having checked that `fit` would see the same as `read`."""
    dataset, whole = as_dataset(path), read(path)
    whole.validate(full=True)
    assert [row for part in tables(dataset, whole.column_names) for row in part.to_pylist()] == whole.to_pylist()
    assert (dataset.count_rows(), dataset.schema) == (len(whole), whole.schema)
    return whole.to_pylist()


@pytest.mark.parametrize("entry", ["lake/t", "lake", "lake/t/data", "lake/t/data/day=1", "shortcut", "links"])
@pytest.mark.parametrize(
    ("marker", "remedy"),
    [
        ("_delta_log/00000000000000000000.json", "deltalake"),
        ("metadata/00001-5c9e.metadata.json", "pyiceberg"),
        ("metadata/v2.gz.metadata.json", "pyiceberg"),
        (".hoodie/hoodie.properties", "hudi"),
    ],
)
def test_lake_tables_are_refused_from_any_side(tmp_path, entry, marker, remedy):
    file = tmp_path / "lake/t/data/day=1/part.parquet"
    save(file, {"x": [1]})
    (tmp_path / "shortcut").symlink_to(file.parent)
    (tmp_path / "links").mkdir()
    (tmp_path / "links/part.parquet").symlink_to(file)
    assert len(read(tmp_path / entry)) == 1
    (tmp_path / "lake/t" / marker).parent.mkdir()
    (tmp_path / "lake/t" / marker).write_text("{}")
    with pytest.raises(NestcodecError, match=f"deleted.*{remedy}"):
        scan(tmp_path / entry)
    assert len(read(file)) == 1


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
def test_partitions_read_as_arrow_wrote_them(tmp_path, kind):
    table = pa.table(
        {
            "x": [1, 2, 3, 4],
            "home town": ["São Paulo", "a/b=c", "100% +", None],
            "_zip": ["01234", "90210", "90210", "7"],
            "année": [-5, None, 2**40, 0],
        }
    )
    ds.write_dataset(table, tmp_path, format=kind, partitioning=table.column_names[1:], partitioning_flavor="hive")
    assert sorted(rows(tmp_path), key=lambda row: row["x"]) == table.to_pylist()


def test_encoded_partition_names_are_decoded(tmp_path):
    save(tmp_path / "k=9/home%20town=New%20York/n=1.parquet", {"x": [1]})
    assert rows(tmp_path / "k=9") == [{"x": 1, "home town": "New York"}]


def test_a_column_in_the_files_keeps_its_values_and_type(tmp_path):
    save(tmp_path / "day=5/a.parquet", {"day": pa.array(["05"]).dictionary_encode()})
    assert rows(tmp_path) == [{"day": "05"}]


def test_links_are_followed_but_count_once(tmp_path):
    save(tmp_path / "t/year=1/a.parquet", {"x": [1]})
    save(tmp_path / "elsewhere/a.parquet", {"x": [2]})
    (tmp_path / "t/year=2").symlink_to(tmp_path / "elsewhere")
    assert rows(tmp_path / "t") == [{"x": 1, "year": 1}, {"x": 2, "year": 2}]
    for target, message in (("t/year=1", "count twice"), ("t", "count twice"), ("gone", "link to nothing")):
        (tmp_path / "t/year=3").symlink_to(tmp_path / target)
        with pytest.raises(NestcodecError, match=message):
            scan(tmp_path / "t")
        (tmp_path / "t/year=3").unlink()


def test_streams_and_compressed_files_take_their_place_in_a_folder(tmp_path):
    for number, suffix in ((1, "arrow"), (2, "arrows"), (3, "arrows"), (10, "feather"), (11, "arrows")):
        save(tmp_path / f"n={number}/part.{suffix}", {"x": [number]})
    (tmp_path / "n=3/part.arrows").rename(tmp_path / "n=3/part.arrow")  # as Hugging Face names its streams
    (tmp_path / "n=11/part.arrows.gz").write_bytes(gzip.compress((tmp_path / "n=11/part.arrows").read_bytes()))
    (tmp_path / "n=11/part.arrows").unlink()
    assert rows(tmp_path) == [{"x": number, "n": number} for number in (1, 2, 3, 10, 11)]


def test_no_file_is_left_out_in_silence(tmp_path):
    save(tmp_path / "a.parquet", {"x": [1]})
    for name in ("_SUCCESS", ".a.parquet.crc", "README.md"):
        (tmp_path / name).write_text("")
    pq.write_metadata(pq.read_schema(tmp_path / "a.parquet"), tmp_path / "_metadata")
    assert rows(tmp_path) == [{"x": 1}]
    for name in ("b.csv", "b.parquet", "b.arrows", "b.orc"):
        (tmp_path / name).write_text("x\n2\n")
        with pytest.raises(NestcodecError, match=name):
            scan(tmp_path)
        (tmp_path / name).unlink()
    save(tmp_path / "_temporary/b.parquet", {"x": [2]})
    (tmp_path / "part-1").write_text("2")
    with pytest.warns(NestcodecWarning) as caught:
        assert len(read(tmp_path)) == 1
    assert ["part-1" in str(caught[0].message), "_temporary" in str(caught[1].message)] == [True, True]


def text_variants(word):
    plain = [pa.array([word, None], kind) for kind in (pa.string(), pa.large_string(), pa.string_view())]
    coded = [pa.DictionaryArray.from_arrays(pa.array([0, None], pa.int8()), values[:1]) for values in plain]
    return [*plain, *coded]


NESTINGS = {
    "top": lambda texts: texts,
    "struct": lambda texts: pa.StructArray.from_arrays([texts], ["s"]),
    "list": lambda texts: pa.ListArray.from_arrays([0, 1, 2], texts),
    "map": lambda texts: pa.MapArray.from_arrays([0, 1, 2], ["k", "l"], texts),
}


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("suffix", ["parquet", "arrow", "arrows"])
def test_any_two_variants_of_text_share_a_folder(tmp_path, suffix, nesting):
    # Arrow writes views to Parquet only at the top, and not in a dictionary.
    chosen = range(6) if suffix != "parquet" else range(5) if nesting == "top" else (0, 1, 3, 4)
    for pair in itertools.product(*([text_variants(word)[number] for number in chosen] for word in "ab")):
        parts = [pa.table({"x": NESTINGS[nesting](texts)}) for texts in pair]
        for number, part in enumerate(parts):
            save(tmp_path / f"{number}.{suffix}", part)
        assert rows(tmp_path) == parts[0].to_pylist() + parts[1].to_pylist(), [texts.type for texts in pair]


def test_files_from_pandas_and_polars_share_a_folder(tmp_path):
    pd.DataFrame({"c": pd.Categorical(["a"]), "tags": [["x"]], "n": [None]}).to_feather(tmp_path / "1.arrow")
    pl.DataFrame({"n": [2], "c": ["b"], "tags": [["y"]]}).write_ipc(tmp_path / "2.arrow")
    pl.DataFrame({"c": pl.Series(["c"], dtype=pl.Categorical), "tags": [[]], "n": [3]}).write_ipc(tmp_path / "3.arrow")
    assert [tuple(row.values()) for row in rows(tmp_path)] == [("a", ["x"], None), ("b", ["y"], 2), ("c", [], 3)]


def test_a_required_field_that_one_file_lacks_is_null_there(tmp_path):
    save(tmp_path / "a.parquet", {"x": pa.array([{"a": 1}], pa.struct([pa.field("a", pa.int8(), nullable=False)]))})
    save(tmp_path / "b.parquet", {"x": [{"b": 2}]})
    assert rows(tmp_path) == [{"x": {"a": 1, "b": None}}, {"x": {"a": None, "b": 2}}]


def test_unlike_types_are_refused_by_name(tmp_path):
    save(tmp_path / "a.parquet", {"x": [1]})
    save(tmp_path / "b.parquet", {"x": ["1"]})
    with pytest.raises(NestcodecError, match=r"'x' is int64 in .*a.parquet and string in .*b.parquet"):
        scan(tmp_path)


def coded_part(prefix, labels):
    codes = pa.array(np.arange(labels * 6) % labels, pa.int8())
    coded = pa.DictionaryArray.from_arrays(codes, [f"{prefix}{number}" for number in range(labels)])
    return pa.table({"c": coded, "inner": pa.ListArray.from_arrays(np.arange(len(coded) + 1), coded)})


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize(("labels", "index"), [(60, pa.int8()), (100, pa.int16())])
def test_an_index_is_widened_only_if_the_labels_outgrow_it(tmp_path, suffix, labels, index):
    parts = [coded_part(prefix, labels) for prefix in "ab"]
    for number, part in enumerate(parts):
        save(tmp_path / f"{number}.{suffix}", part)
    assert rows(tmp_path) == pa.concat_tables(parts).to_pylist()
    own = ds.dataset(tmp_path, format=suffix)
    for source in (tmp_path, own, own.filter(ds.field("c") != "a1"), own.scanner(), pa.concat_tables(parts)):
        table = as_dataset(source).to_table().combine_chunks()
        assert (table["c"].type.index_type, table["inner"].type.value_type.index_type) == (index, index)


def test_dictionaries_that_differ_between_files_fit_and_sample(tmp_path):
    for prefix in "ab":
        save(tmp_path / f"{prefix}.parquet", coded_part(prefix, 100).select(["c"]))
    sample = nc.fit(tmp_path, seed=0, max_epochs=1).sample(5000, seed=0)
    assert set(sample["c"].to_pylist()) == {f"{prefix}{number}" for prefix in "ab" for number in range(100)}


def save_int96(path, table, **options):
    save(path, table, use_deprecated_int96_timestamps=True, **{"store_schema": False} | options)


def test_int96_keeps_distant_years_in_one_column_and_nanoseconds_in_another(tmp_path):
    until, at = [datetime(2024, 1, 1), datetime(1, 1, 1), LAST_DAY], pa.array([1, None, 2001], pa.timestamp("ns"))
    table = pa.table({"until": until, "spans": [[{"end": day}] for day in until], "at": at})
    save_int96(tmp_path / "a.parquet", table[:1])
    save_int96(tmp_path / "b.parquet", table[1:], row_group_size=1)
    assert rows(tmp_path) == table.to_pylist()
    assert read(tmp_path / "a.parquet")["until"].type == pa.timestamp("ns")


def test_int96_keeps_its_zone_and_stays_on_disk(tmp_path):
    table = pa.table({"until": [LAST_DAY.replace(tzinfo=UTC)]})
    save_int96(tmp_path / "a.parquet", table, store_schema=True)
    assert isinstance(scan(tmp_path), ds.FileSystemDataset)
    assert read(tmp_path).equals(table)


def test_int96_says_when_nanoseconds_must_go(tmp_path):
    save_int96(tmp_path / "a.parquet", {"t": pa.array([1001], pa.timestamp("ns"))}, store_schema=True)
    save_int96(tmp_path / "b.parquet", {"t": [LAST_DAY]})
    with pytest.warns(NestcodecWarning, match="'t' has both nanoseconds"):
        assert read(tmp_path)["t"].to_pylist() == [datetime(1970, 1, 1, microsecond=1), LAST_DAY]


def test_int96_from_spark(shared_data):
    times = read(shared_data / "parquet-testing/int96_from_spark.parquet")["a"].to_numpy()
    expected = [
        "2024-01-01T20:34:56.123456",
        "2024-01-01T01",
        "9999-12-31T03",
        "2024-12-30T23",
        "NaT",
        "290000-12-30T23",
    ]
    np.testing.assert_array_equal(times, np.array(expected, "datetime64[us]"))


@pytest.mark.parametrize("method", ["to_parquet", "to_feather"])
def test_a_named_range_index_is_a_column(tmp_path, method):
    frame = pd.DataFrame({"x": pd.array([1, None, 3, 4], "Int8")}, pd.RangeIndex(100, 60, -10, name="id"))
    getattr(frame[:2], method)(tmp_path / "a")
    getattr(frame[2:], method)(tmp_path / "b")
    pd.testing.assert_frame_equal(read(tmp_path / "a").to_pandas(), frame[:2].reset_index())
    assert [row["id"] for row in rows(tmp_path)] == [100, 90, 80, 70]
    for unnamed in (frame.reset_index(drop=True), frame.reset_index(drop=True).iloc[[3, 0, 1]]):
        getattr(unnamed, method)(tmp_path / "a")
        assert read(tmp_path / "a").to_pandas().dtypes.to_dict() == {"x": pd.Int8Dtype()}


def test_a_range_index_that_no_longer_fits_is_reported(tmp_path):
    table = pa.Table.from_pandas(pd.DataFrame({"x": [1, 2]}, pd.RangeIndex(5, 7, name="id")))
    save(tmp_path / "a.parquet", table[1:])
    with pytest.warns(NestcodecWarning, match="index 'id' was lost"):
        assert read(tmp_path).to_pylist() == [{"x": 2}]
