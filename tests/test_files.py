import csv
import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nestcodec.errors import NestcodecError, NestcodecWarning
from nestcodec.files import as_table, parse_value, read, refuse_overwriting_inputs, scan, write

CLEAN = {"zip": ["01234", "90210"], "x": [1234.5, None], "day": [date(2024, 1, 2), date(2024, 3, 25)]}
TYPES = pa.table(
    {
        "big": pa.array([2**64 - 1, None], pa.uint64()),
        "money": [Decimal("12345678901234567.89"), None],
        "x": [float("inf"), 0.1],
        "at": pa.array([1, None], pa.timestamp("s", "UTC")),
        "wait": pa.array([-1500, None], pa.duration("ms")),
        "code": pa.array(["a", "b"]).dictionary_encode(),
        "map": pa.array([[("k", [1, None])], None], pa.map_(pa.string(), pa.list_(pa.int8()))),
        "text": ['a"\\\n\0é', None],
    }
)


def read_saved(folder, contents, name="t.csv", **options):
    (folder / name).write_bytes(contents.encode())
    return read(folder / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        "zip,x,day\n01234,1234.5,2024-01-02\n90210,?,2024-03-25",
        "\ufeffzip;x;day\r\n01234;1.234,5;02.01.2024\r\n\r\n90210;;25.03.2024\r\n;;\r\n",
        'Report\n\nzip, x, day\n01234, "1,234.5", 1/2/2024\n  \n90210, NA, 3/25/2024\n',
        "zip\tx\tday\t\n01234\t1.2345e3\t2 Jan 2024\t\n90210\t#N/A\t25 March 2024\t\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    assert read_saved(tmp_path, text).to_pydict() == CLEAN


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "a\n01/02/2024\n", "--date-order dmy"),
        ("t.csv", "a;b\n1,234;x\n", "--decimal ,"),
        ("t.csv", "a,b\n1,2\n3,4\n5\n", "Line 4"),
        ("t.csv", 'a,b\n1,"x\n2,y\n', "line 2"),
        ("t.csv", "a\n1\n2\n3\nabout 4\n", "--missing"),
        ("t.csv", "1.5,x\n2.5,y\n", "--names"),
        ("t.csv", "name,,\nBob,x,y\nAl,z,w\n", "--skip-rows 1"),
        ("t.csv", "a,a\n1,2\n", "named 'a'"),
        ("t.json", '{"a": [{"x": 1}], "b": [{"x": 2}]}', "--json-key a"),
        ("t.jsonl", '{"a": 1}\n{"a": [1]}', "Field 'a'"),
        ("t.parquet", "a,b", "not a Parquet file"),
    ],
)
def test_doubtful_files_are_refused_with_the_remedy(tmp_path, name, text, message):
    with pytest.raises(NestcodecError, match=message):
        read_saved(tmp_path, text, name)


def test_options_settle_doubts(tmp_path):
    table = read_saved(tmp_path, "a;b;c\n01/02/2024;1,234;7\n", date_order="dmy", decimal=",", text="c")
    assert table.to_pylist() == [{"a": date(2024, 2, 1), "b": 1.234, "c": "7"}]


def test_published_files(shared_data):
    assert read(shared_data / "files/titanic.csv")["age"].null_count == 263
    assert read(shared_data / "files/penguins-raw.csv")["Sex"].null_count == 11
    with pytest.warns(NestcodecWarning, match="born"):
        assert len(read(shared_data / "files/laureate.json")) == 1004


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "arrows.zst"])
def test_binary_formats_keep_types(tmp_path, suffix):
    write(TYPES, tmp_path / f"t.{suffix}")
    assert read(tmp_path / f"t.{suffix}").equals(TYPES)


@pytest.mark.parametrize("suffix", ["CSV", "tsv.gz", "json.xz", "jsonl.bz2", "arrow", "parquet"])
def test_streams_round_trip(tmp_path, suffix):
    rows = [{"zip": "01234", "n": 2**62 + 1, "wait": timedelta(seconds=-1.5), "kind": kind} for kind in ("=a", "b")]
    schema = pa.table({key: [value] for key, value in rows[0].items()}).schema
    schema = schema.set(3, pa.field("kind", pa.dictionary(pa.int32(), pa.string())))
    batches = [pa.RecordBatch.from_pylist([row], schema) for row in rows]
    write(pa.RecordBatchReader.from_batches(schema, batches), tmp_path / f"t.{suffix}")
    assert read(tmp_path / f"t.{suffix}").to_pylist() == rows


def test_parquet_gives_a_dictionary_of_numbers_back_as_numbers(tmp_path):
    write({"code": pa.array([5, 7]).dictionary_encode()}, tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet").equals(pa.table({"code": [5, 7]}))


def test_json_is_exact(tmp_path):
    write(TYPES, tmp_path / "t.json")
    first, second = json.loads((tmp_path / "t.json").read_bytes(), parse_float=Decimal, parse_constant=pytest.fail)
    assert all(first[name] == TYPES[name][0].as_py() for name in ("big", "money", "text"))
    assert (first["x"], first["map"], second["map"]) == ("Infinity", {"k": [1, None]}, None)


def test_csv_text_is_no_formula(tmp_path):
    write(pa.table({"=a": ["@x", "-5"], "n": [-1, 2]}), tmp_path / "t.csv")
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines())) == [["'=a", "n"], ["'@x", "-1"], ["-5", "2"]]
    with pytest.raises(NestcodecError, match="unnest"):
        write(TYPES, tmp_path / "t.csv")


def test_partitions_keep_leading_zeros(tmp_path):
    (tmp_path / "zip=01234/year=2024").mkdir(parents=True)
    write({"x": [1]}, tmp_path / "zip=01234/year=2024/part.parquet")
    assert scan(tmp_path).to_table().to_pylist() == [{"x": 1, "zip": "01234", "year": 2024}]
    with pytest.raises(NestcodecError, match="inside the input folder"):
        refuse_overwriting_inputs(tmp_path / "out.parquet", [tmp_path])


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def batches():
        yield from TYPES.to_batches()
        raise KeyboardInterrupt

    (tmp_path / "t.jsonl").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(pa.RecordBatchReader.from_batches(TYPES.schema, batches()), tmp_path / "t.jsonl")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_frames():
    frame = pd.DataFrame({0: [1.5, float("nan")], "c": pd.Categorical(["a", None])}, pd.Index([4, 5], name="id"))
    assert as_table(frame).to_pydict() == {"id": [4, 5], "0": [1.5, None], "c": ["a", None]}
    assert as_table(pl.DataFrame({"a": ["x"]})).to_pydict() == {"a": ["x"]}
    with pytest.raises(NestcodecError, match="'m' holds int and str"):
        as_table(pd.DataFrame({"m": [1, "x"]}))


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("NO", pa.bool_(), False),
        ("null", pa.int8(), None),
        ("1e3", pa.int64(), 1000),
        ("1,5", pa.float64(), 1.5),
        ("1.50", pa.decimal128(5, 2), Decimal("1.5")),
        ("25/03/2024", pa.date32(), date(2024, 3, 25)),
        ("-01:30:00", pa.duration("ms"), timedelta(minutes=-90)),
        (" 007", pa.string(), " 007"),
    ],
)
def test_typed_values(text, kind, value):
    assert parse_value(text, kind, "f") == value


@pytest.mark.parametrize(
    ("text", "kind"), [("1,234", pa.int64()), ("01/02/2024", pa.date32()), ("300", pa.int8()), ("5", pa.duration("s"))]
)
def test_doubtful_values_are_refused(text, kind):
    with pytest.raises(NestcodecError, match="'dose'"):
        parse_value(text, kind, "dose")


def test_the_formula_guard_can_be_left_out(tmp_path):
    write({"=a": ["@x", "+1 555"], "t": [timedelta(seconds=-1)] * 2}, tmp_path / "t.csv", formula_guard=False)
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows == [["=a", "t"], ["@x", "-PT1.000000S"], ["+1 555", "-PT1.000000S"]]


@pytest.mark.parametrize(
    "cells",
    [
        ['"Heroes', "plain", 'a 5" disk', "end"],
        ['"Heroes" album', "plain", "end"],
        ['"Heroes"', "plain", "end"],
        ['"', "plain", "end"],
    ],
)
@pytest.mark.parametrize("name", ["t.tsv", "t.txt"])
def test_tsv_without_quoting_keeps_its_quotes_and_rows(tmp_path, cells, name):
    text = "n\ttitle\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells))
    assert read_saved(tmp_path, text, name)["title"].to_pylist() == cells


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("cell", ['"Heroes"', '5" disk', "two\nlines", "a\tb", 'a, "b"', '"'])
def test_quoted_cells(tmp_path, quoting, delimiter, cell):
    frame = pd.DataFrame({"n": [1, 2, 3], "title": [cell, "plain", cell]})
    text = frame.to_csv(sep=delimiter, index=False, quoting=quoting)
    assert read_saved(tmp_path, text, "t.tsv" if delimiter == "\t" else "t.csv").to_pydict() == frame.to_dict("list")


def test_tsv_that_may_or_may_not_be_quoted_needs_the_option(tmp_path):
    text = 'n\ttitle\n1\t"Heroes\n2\t12"\n'
    with pytest.raises(NestcodecError, match=r"line 2 .*--quoting none"):
        read_saved(tmp_path, text, "t.tsv")
    assert read_saved(tmp_path, text, "t.tsv", quoting="none")["title"].to_pylist() == ['"Heroes', '12"']
    assert read_saved(tmp_path, text, "t.tsv", quoting="standard")["title"].to_pylist() == ["Heroes\n2\t12"]


def test_a_stray_quote_changes_no_other_cell(tmp_path):
    text = 'item,note\n5" disk,"red, ""big"", round"\n"Heroes" album, "a, b"\n7" disk,"c, d"\n'
    assert read_saved(tmp_path, text).to_pydict() == {
        "item": ['5" disk', '"Heroes" album', '7" disk'],
        "note": ['red, "big", round', "a, b", "c, d"],
    }


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (pa.decimal128(38, 18), ["0.000000000000000000", "-0.000000010000000000", "12.500000000000000000"]),
        (pa.decimal32(9, 8), ["0.00000000", "0.00000001"]),
        (pa.decimal256(50, 0), ["0", "-" + "9" * 50]),
        (pa.decimal64(5, -2), ["0", "-1200"]),
    ],
)
def test_decimals_are_written_without_an_exponent(tmp_path, kind, texts):
    values = pa.array([*map(Decimal, texts), None], kind)
    write({"x": values, "y": values}, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ['"x","y"', *(f"{text},{text}" for text in texts), ","]
    write({"x": pa.ListArray.from_arrays([0, len(values)], values)}, tmp_path / "t.jsonl")
    assert (tmp_path / "t.jsonl").read_text() == f'{{"x":[{",".join(texts)},null]}}\n'


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ("3/25/50\n12/31/49", {}),
        ("25-Mar-50\n31-DEC-49", {}),
        ("25.03.50\n31.12.2049", {}),
        ("50-03-25\n49-12-31", {"date_order": "ymd"}),
    ],
)
def test_two_digit_years(tmp_path, cells, options):
    with pytest.raises(NestcodecError, match="--earliest-year"):
        read_saved(tmp_path, f"day\n{cells}")
    table = read_saved(tmp_path, f"day\n{cells}", earliest_year=1950, **options)
    assert table["day"].to_pylist() == [date(1950, 3, 25), date(2049, 12, 31)]


def test_two_digit_years_may_come_first(tmp_path):
    text = "at,version,sort_code\n25/03/24 10:30,1.2.10,12-34-56\n"
    with pytest.raises(NestcodecError, match=r"--date-order dmy.*--date-order ymd"):
        read_saved(tmp_path, text, earliest_year=2000)
    assert read_saved(tmp_path, text, earliest_year=2000, date_order="dmy").to_pylist() == [
        {"at": datetime(2024, 3, 25, 10, 30), "version": "1.2.10", "sort_code": "12-34-56"}
    ]
