import gzip
import itertools
import json

import pyarrow as pa
import pytest

from nestcodec.errors import NestcodecError, NestcodecWarning
from nestcodec.files import read, write
from nestcodec.files.data_keys import keyed_by_data
from nestcodec.queries.records import records_like
from nestcodec.schemas.types import as_records, field_paths

WORDS = ["".join(letters) for letters in itertools.product("bdklmt", "aeiou", "nrs", "ao")]
LOG = {"time": 1, "path": "/", "status": 200, "agent": "x"}
PLACES = {"record": dict, "field": lambda found: {"x": found}, "list": lambda found: {"x": [found]}}


def read_saved(folder, document, name="t.json", **options):
    (folder / name).write_text(json.dumps(document))
    return read(folder / name, **options)


def among(fixed, extras, count=200):
    return [fixed | extra for extra in [*extras, *[{}] * (count - len(extras))]]


DATA = {
    "one e-mail": among(LOG, [{"ann@mail.example": 1}]),
    "an e-mail in every record": [{"ann@mail.example": 1}] * 50,
    "ids": [{str(1000 + i): i} for i in range(30)],
    "one id": among(LOG, [{"48213": 1}]),
    "uuid": [{"3f2504e0-4f89-11d3-9a0c-0305e82c3301": 1}],
    "dates": [{"2024-01-01": 1, "2024-01-02": 2}] * 50,
    "product codes": among({"total": 1}, [{"SKU-1041": 2}, {"AB123": 1}]),
    "short codes": among({"total": 1}, [{"u1": 2}, {"u2": 1}, {"u7": 1}]),
    "a full name": among(LOG, [{"Ann Berg": "owner"}]),
    "two names": among(LOG, [{"Ann": "owner"}, {"Bo": "owner"}]),
    "few words alone": among({}, [{"ann": 1}, {"bo": 2}]),
    "words beside fields": [LOG | {word: True} for word in WORDS[:20]],
    "few words beside a total": among({"total": 1}, [{word: 1} for word in WORDS[:4]], 20),
    "user names": [{"total": 1, f"{word}_{word}": 1} for word in WORDS[:20]],
    "frequent words": [{WORDS[i % 25]: 1} for i in range(500)],
    "a long tail": [{WORDS[i % 8]: 1} for i in range(500)] + [{word: 1} for word in WORDS[8:11]],
    "words with mixed values": [{word: [1, "a", [2]][i % 3]} for i, word in enumerate(WORDS[:8])],
}
FIELDS = {
    "one odd record": among(LOG, [{"Debug": 1, "trace": "x", "retries": 2, "sha256": "f", "extra field": 1}]),
    "rare options": among(LOG, [{name: "x"} for name in ("error", "stack", "warning", "referrer", "hint", "locale")]),
    "many rare options": among(LOG, [{f"{word}_count": 1} for word in WORDS[:15]], 1000),
    "a rare struct": among({}, [{"code": 1, "message": "x"}] * 2),
    "a struct in one record": among({}, [{"code": 1, "line": 2}]),
    "one of several": [{("card", "bank", "cash")[i % 3]: {"x": 1}} for i in range(60)],
    "address lines": among({"line1": "x"}, [{"line2": "x"}, {"line3": "x"}]),
    "percentiles": [{"50": 1, "99": 2}] * 50,
    "a wide table": [{"country": "x", "2020-01-01": 1, "2020-01-02": 2}] * 50,
    "titles": among({"First Name": "x", "Age": 1}, [{"Middle Name": "x"}, {"Notes": "x"}]),
    "numbered questions": [{f"q{n}": 1 for n in range(100 + i % 30)} for i in range(300)],
    "two records": [{"a": 1}, {"b": 2}],
}


@pytest.mark.parametrize("case", [*DATA, *FIELDS])
def test_keys_that_are_data_are_told_from_fields(case):
    assert keyed_by_data((DATA | FIELDS)[case]) == (case in DATA)


@pytest.mark.parametrize("case", [case for case in DATA if "mixed" not in case])
@pytest.mark.parametrize("place", PLACES)
def test_data_keys_are_no_names_and_are_written_back(tmp_path, case, place):
    records = [PLACES[place](found) for found in DATA[case]]
    table = read_saved(tmp_path, records)
    names = {path[-1] for path, _ in field_paths(pa.struct(table.schema))}
    assert names <= {"x", "key", "value", "_other_keys", "total", *LOG}
    write(table, tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == records


def test_a_key_is_rare_if_few_records_hold_it(tmp_path):
    table = read_saved(tmp_path, [{"x": [{word: 1}] * 6} for word in WORDS[:6]])
    assert table.schema.field("x").type.value_type == pa.map_(pa.string(), pa.int64())


def test_mixed_values_of_a_map_become_text(tmp_path):
    table = read_saved(tmp_path, [{"x": {"a@b.example": value}} for value in (1, "a", {"b": [2]}, None)])
    assert [entries[0][1] for entries in table["x"].to_pylist()] == ["1", "a", '{"b": [2]}', None]


def test_options_say_which_objects_are_maps(tmp_path):
    records = [{"a": {"ann": 1}, "b": {"2024-01-01": 1}}]
    assert read_saved(tmp_path, records, maps="a", structs="b").to_pylist() == [{**records[0], "a": [("ann", 1)]}]
    with pytest.raises(NestcodecError, match="maps names 'c'"):
        read_saved(tmp_path, records, maps="c")


def test_a_repeated_key_is_not_written(tmp_path):
    with pytest.raises(NestcodecError, match="same key twice"):
        write({"x": pa.array([[("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int8()))}, tmp_path / "t.json")


@pytest.mark.parametrize("fixed", [{}, {"total": 1}, LOG])
@pytest.mark.parametrize("place", PLACES)
def test_a_few_records_are_regrouped_like_the_many(tmp_path, fixed, place):
    records = [PLACES[place](fixed | {word: n}) for n, word in enumerate(WORDS[:30])]
    many, few = read_saved(tmp_path, records)[:2], read_saved(tmp_path, records[:2])
    assert few.schema != many.schema
    for target in (many, few):
        for source in (few, many, records[:2]):
            result = records_like(source, target.schema).to_table()
            assert result.column_names == target.column_names
            assert as_records(result, target.schema).equals(as_records(target, target.schema))


def entries(table, name="_other_keys"):
    return [{entry["key"]: entry["value"] for entry in found} for found in table[name].to_pylist()]


def test_regrouping_keeps_what_the_model_lacks(tmp_path):
    model = read_saved(tmp_path, [{"n": 1, "a@b.example": 2}]).schema
    table = records_like([{"id": "k1", "n": 1, "ann": 3, "c@d.example": 4}], model).to_table()
    assert table.drop_columns("_other_keys").to_pylist() == [{"id": "k1", "n": 1}]
    assert entries(table) == [{"ann": 3, "c@d.example": 4}]
    records = read_saved(tmp_path, [{"n": 1, "a@b.example": 2}])
    assert records_like(records, model.remove(1)).to_table().equals(records)


def test_a_dropped_field_does_not_become_a_key(tmp_path):
    table = read_saved(tmp_path, [{"id": n, "n": 1, f"p{n}@mail.example": 2} for n in range(6)])
    result = records_like(table, table.drop_columns("id").schema).to_table()
    assert result["id"].to_pylist() == list(range(6))
    assert entries(result) == [{f"p{n}@mail.example": 2} for n in range(6)]


def test_conditions_keep_their_columns():
    counts = pa.map_(pa.string(), pa.int64())
    model = pa.schema({"n": pa.int64(), "m": counts, "_other_keys": counts})
    table = records_like(pa.table({"m": [{"ann": 1}], "v[0].x": [2]}), model, partial=True).to_table()
    assert (table.column_names, entries(table, "m")) == (["m", "v[0].x"], [{"ann": 1}])


def test_an_empty_object_is_not_null(tmp_path):
    assert read_saved(tmp_path, [{"x": {}}, {"x": None}])["x"].to_pylist() == [[], None]


PEOPLE = [{"age": 30, "home": {"town": "Oslo"}}, {"age": 40, "home": {"town": "Lima"}}]


@pytest.mark.parametrize(
    "document",
    [
        {"age": [30, 40], "home": [{"town": "Oslo"}, {"town": "Lima"}]},
        {"age": {"0": 30, "1": 40}, "home": {"0": {"town": "Oslo"}, "1": {"town": "Lima"}}},
        {"data": {"people": PEOPLE}, "next": None, "errors": []},
    ],
)
def test_layouts_of_one_table(tmp_path, document):
    assert read_saved(tmp_path, document).to_pylist() == PEOPLE


@pytest.mark.parametrize("wrap", [lambda people: people, lambda people: {"people": people}])
def test_records_keyed_by_id_keep_the_id(tmp_path, wrap):
    table = read_saved(tmp_path, wrap({"ann": PEOPLE[0], "bo": PEOPLE[1]}))
    assert table.to_pylist() == [{"key": "ann", **PEOPLE[0]}, {"key": "bo", **PEOPLE[1]}]


@pytest.mark.parametrize(
    "document",
    [
        {"id": [1, 2, 3], "people": PEOPLE},
        {"id": [1, 2], "people": PEOPLE, "count": 2},
        {"data": {"id": [1, 2], "people": PEOPLE}},
        {"columns": {"id": [1, 2]}, "people": PEOPLE},
    ],
)
def test_a_wrapper_whose_other_lists_may_be_data_is_refused(tmp_path, document):
    with pytest.raises(NestcodecError, match=r"id'.*--json-key"):
        read_saved(tmp_path, document)


def test_columns_keyed_by_name_are_not_taken_for_records(tmp_path):
    with pytest.raises(NestcodecError, match="records or columns"):
        read_saved(tmp_path, {"age": dict.fromkeys(WORDS[:5], 30), "town": dict.fromkeys(WORDS[:5], "Oslo")})


def test_what_a_wrapper_leaves_out_is_named(tmp_path):
    document = {"count": 2, "links": {"self": {"href": "a"}, "next": {"href": "b"}}, "people": PEOPLE}
    with pytest.warns(NestcodecWarning, match="'count', 'links'"):
        assert read_saved(tmp_path, document).to_pylist() == PEOPLE
    assert read_saved(tmp_path, document, json_key="people").to_pylist() == PEOPLE


def test_geojson_with_several_kinds_of_geometry(tmp_path):
    line = [[1.5, 2], [3, 4]]
    shapes = [{"type": "Point", "coordinates": line[0]}, {"type": "LineString", "coordinates": line}, None]
    features = [{"type": "Feature", "geometry": shape, "properties": {"n": 1}} for shape in shapes]
    table = read_saved(tmp_path, {"type": "FeatureCollection", "bbox": [1, 2, 3, 4], "features": features}, "t.geojson")
    assert table["geometry"].to_pylist() == [{"type": "Point", "coordinates": line[:1]}, *shapes[1:]]


def test_published_geojson(shared_data):
    path = shared_data / "files/earthquakes.geojson.gz"
    assert read(path).to_pylist() == json.loads(gzip.decompress(path.read_bytes()))["features"]
