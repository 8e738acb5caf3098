import pyarrow as pa
import pytest

from nestcodec.errors import NestcodecError, NestcodecWarning
from nestcodec.files import read
from nestcodec.related import Child, nest, unnest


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
