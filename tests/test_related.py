import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from click.testing import CliRunner

from nestcodec.cli import main
from nestcodec.errors import NestcodecError, NestcodecWarning
from nestcodec.files import read, write
from nestcodec.related import Child, nest, nesting, unnest
from nestcodec.related.pruning import released_layout


def test_three_levels_round_trip_with_fresh_keys():
    people = pa.table({"age": [40, 51], "id": ["secret", "b"]})
    visits = pa.table({"no": pa.array([8, 9], pa.int16()), "who": pa.array(["b", "b"]).dictionary_encode()})
    visits = visits.append_column("day", [[5, 2]])
    drugs = Child({"visit": [8], "drug": ["x"]}, "visit")
    records = nest(people, {"visits": Child(visits, "who", "day", "no", {"drugs": drugs})}, key="id")
    assert records["visits"].to_pylist() == [[], [{"day": 2, "drugs": []}, {"day": 5, "drugs": [{"drug": "x"}]}]]
    assert b"secret" not in records.schema.serialize().to_pybytes()
    tables = unnest(records)
    assert (tables["records"].schema, tables["visits"].schema) == (people.schema, visits.schema)
    assert tables["visits"].to_pydict() == {"no": [1, 2], "who": ["k2", "k2"], "day": [2, 5]}
    assert tables["drugs"].to_pydict() == {"visit": [2], "drug": ["x"]}


@pytest.mark.parametrize(
    ("keys", "references", "message"),
    [([1, 1], [1], "duplicates"), ([1, None], [1], "null in 1"), ([1], [2, None], "2 of 2"), ([1], ["1"], "in type")],
)
def test_faulty_keys_are_reported(keys, references, message):
    with pytest.raises(NestcodecError, match=message):
        nest({"id": keys}, {"c": Child({"p": references}, "p")}, key="id")


def test_orphans_are_dropped_on_request():
    with pytest.warns(NestcodecWarning, match="1 of 2"):
        records = nest({"id": [1]}, {"c": Child({"p": [2, 1], "x": [5, 6]}, "p")}, key="id", drop_orphans=True)
    assert records.to_pylist() == [{"c": [{"x": 6}]}]


def test_text_views_are_sorted_and_kept():
    rows = pa.table({"p": [1, 1], "x": pa.array(["b", "a"], pa.string_view())})
    restored = unnest(nest({"id": [1]}, {"c": Child(rows, "p", "x")}, key="id"))["c"]
    assert (restored.schema, restored["x"].to_pylist()) == (rows.schema, ["a", "b"])


def test_any_nested_table_unnests():
    tables = unnest([{"id": "a", "home": {"city": "X", "tags": [3, 4]}}, {"id": "b", "home": None}])
    assert {name: table.to_pydict() for name, table in tables.items()} == {
        "records": {"_id": [1, 2], "id": ["a", "b"], "home.city": ["X", None]},
        "home.tags": {"records_id": [1, 1], "value": [3, 4]},
    }


def test_baseball_round_trips(shared_data):
    tables = {name: read(shared_data / f"baseball-tables/{name}.csv.gz") for name in ("players", "batting", "fielding")}
    children = {name: Child(tables[name], "players_id", "year") for name in ("batting", "fielding")}
    restored = unnest(nest(tables["players"], children, key="id", name="players"))
    assert "NA" in restored["batting"]["league"].unique().to_pylist()
    assert restored["players"].drop_columns("id").equals(tables["players"].drop_columns("id"))

    def joined(found, name):
        rows = found[name].join(found["players"], "players_id", "id").drop_columns("players_id")
        return rows.sort_by([(column, "ascending") for column in rows.column_names])

    for name in children:
        assert restored[name].schema == tables[name].schema
        assert joined(restored, name).equals(joined(tables, name))


def run(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


@pytest.fixture
def bank(tmp_path, monkeypatch):
    """The two keys of `d` hold the same numbers in another order, so a join on the wrong one finds no orphan."""
    monkeypatch.chdir(tmp_path)
    write({"id": [1], "code": ["x"]}, "account.csv")
    write({"did": [1, 2], "role": ["owner", "user"], "cid": [2, 1], "account": [1, 1]}, "d.csv")
    write({"who": [1, 2], "name": ["Al", "=Bo"]}, "client.csv")
    write({"disp": [1], "colour": ["gold"]}, "card.csv")
    write({"of": ["x"], "amount": [5]}, "loan.csv")
    children = "--child d.csv account --child client.csv who --child card.csv disp --child loan.csv of"
    return f"nest account.csv --key id {children} -o all.parquet --under loan=account.code"


def test_each_child_joins_on_its_own_key(bank):
    assert run(f"{bank} --under client=d.cid --under card=d.did").exit_code == 0
    records = read("all.parquet")
    owner = {"role": "owner", "client": [{"name": "=Bo"}], "card": [{"colour": "gold"}]}
    user = {"role": "user", "client": [{"name": "Al"}], "card": []}
    assert records.to_pylist() == [{"d": [owner, user], "loan": [{"amount": 5}]}]
    for flag, name in (("", "'=Bo"), ("--no-formula-guard", "=Bo")):
        assert run(f"unnest all.parquet -o out{flag} {flag}").exit_code == 0
        with open(f"out{flag}/client.csv") as file:
            assert file.read().splitlines()[1] == f'1,"{name}"'
    tables = unnest(records)
    assert all(table.schema == read(f"{name}.csv").schema for name, table in tables.items())
    assert tables["loan"]["of"] == tables["account"]["code"]


@pytest.mark.parametrize(
    ("under", "message"), [("card=d.did --under card=d.cid", "two places"), ("card=d", "TABLE=OTHER.KEY")]
)
def test_a_doubtful_place_is_refused(bank, under, message):
    result = run(f"{bank} --under {under}")
    assert (result.exit_code != 0, message in result.output) == (True, True)


def test_a_second_key_must_be_unique_too():
    with pytest.raises(NestcodecError, match=r"records\.code has duplicates"):
        nest({"id": [1, 2], "code": [7, 7]}, {"c": Child({"p": [7]}, "p", parent_key="code")}, key="id")


def test_a_model_keeps_every_key_in_its_layout():
    child = Child({"p": ["b"], "x": [5]}, "p", parent_key="code")
    records = nest({"id": [1, 2], "code": ["a", "b"]}, {"c": child}, key="id")
    tables = unnest(records.replace_schema_metadata(released_layout(records.schema)))
    assert tables["records"].to_pydict() == {"id": [1, 2], "code": ["k1", "k2"]}
    assert tables["c"].to_pydict() == {"p": ["k2"], "x": [5]}


def test_a_layout_with_one_key_a_table_unnests():
    def layout(name, key, foreign_key, columns, children):
        key_types = pa.schema([(key or foreign_key, pa.int8())]).serialize().to_pybytes().hex()
        keys = {"key": key, "foreign_key": foreign_key, "key_types": key_types}
        return {"name": name, "columns": columns, "children": children, **keys}

    stored = layout("top", "id", None, ["id"], {"c": layout("c", None, "p", ["x", "p"], {})})
    records = pa.table({"c": [[], [{"x": 5}]]}, metadata={"nestcodec.tables": json.dumps(stored)})
    assert [table.to_pydict() for table in unnest(records).values()] == [{"id": [1, 2]}, {"x": [5], "p": [2]}]


def test_only_text_that_outgrows_its_type_takes_the_large_one(monkeypatch):
    monkeypatch.setattr(nesting, "_MOST_BYTES", 1000)
    rows = pa.table({"p": [2, 1], "long": [{"s": "a" * 999}, {"s": "b"}], "short": ["a", "b"]})
    restored = unnest(nest({"id": [1, 2]}, {"c": Child(rows, "p")}, key="id"))["c"]
    assert restored.schema.types[1:] == [pa.struct({"s": pa.large_string()}), pa.string()]
    assert restored.to_pylist() == rows.to_pylist()[::-1]


@pytest.mark.slow
def test_over_two_gigabytes_of_text():
    text = pa.array([letter * 2**20 for letter in "abcd"] * 25)
    rows = pa.table({"p": np.arange(2100) % 4, "text": pa.chunked_array([text] * 21)})
    records = nest({"id": range(4)}, {"c": Child(rows, "p")}, key="id")
    chunks = pa.chunked_array([pa.ListArray.from_arrays([0, 100], pa.StructArray.from_arrays([text], ["text"]))] * 21)
    for nested, first in ((records, "a" * 525 + "b"), (pa.table({"c": chunks}), "abcd" * 131 + "ab")):
        restored = unnest(nested)["c"]["text"]
        assert pc.sum(pc.binary_length(restored)).as_py() == 2100 * 2**20
        assert "".join(pc.utf8_slice_codeunits(restored[:526], 0, 1).to_pylist()) == first


@pytest.mark.parametrize(
    "in_order",
    [
        ["28/12/2023", "02/01/2024", "13/01/2024", "01/02/2024", "n/a"],
        ["12/28/2023", "1/2/2024", "1/13/2024", "2/1/2024"],
        ["Nov 2023", "Dec 2023", "Jan 2024", "Apr 2024"],
        ["9:30 AM", "11:05 AM", "12:10 PM", "1:00 PM"],
        ["2024-01-02", "2024-01-02 10:00", "2024-01-03", "2024-01-03 09:00", "2024-01-04"],
        ["a 2", "b 1", "c 10"],
    ],
)
def test_text_that_spells_times_is_sorted_as_those(in_order):
    visits = Child({"patient": [7] * len(in_order), "day": in_order[::-1]}, "patient", order_by="day")
    [nested] = nest({"id": [7]}, {"visits": visits}, key="id")["visits"].to_pylist()
    assert [visit["day"] for visit in nested] == in_order
