"""Records, `do` and `given` convert alike, and no value changes on the way."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

import nestcodec as nc
from nestcodec.files import as_table
from nestcodec.queries.instructions import read_do, read_given
from nestcodec.schemas.types import as_records, record_type

PARIS, CENTS = pa.timestamp("s", "Europe/Paris"), pa.decimal128(9, 2)
DAY, NOON = date(2020, 3, 3), datetime(2020, 3, 3, 12)
NOON_IN_PARIS = datetime(2020, 3, 3, 11, tzinfo=UTC)
COUNTS = pa.map_(pa.string(), pa.int64())
POINT = pa.struct({"x": pa.int64(), "y": pa.int64()})
OPEN_POINT = pa.struct({"x": pa.int64(), "_other_keys": COUNTS})


def from_records(value, kind):
    return as_records(as_table({"f": [value]}), pa.schema({"f": kind})).field(0)


def from_nested_records(value, kind):
    return from_records([{"g": value}], pa.list_(pa.struct({"g": kind}))).flatten().field(0)


def from_do(value, kind):
    return read_do({"f": value}, record_type(pa.schema({"f": kind})), 1)[0].options


def from_a_table_of_conditions(value, kind):
    return read_given(as_table({"f": [value]}), record_type(pa.schema({"f": kind})), 1, [])[0].options


ROUTES = [from_records, from_nested_records, from_do, from_a_table_of_conditions]


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (1, pa.bool_(), True),
        (0.0, pa.bool_(), False),
        ("true", pa.bool_(), True),
        (2.0, pa.int8(), 2),
        (Decimal("2.00"), pa.int8(), 2),
        (2**64 - 1, pa.uint64(), 2**64 - 1),
        (2**60, pa.float64(), 2.0**60),
        (0.1, pa.float32(), float(np.float32(0.1))),
        (12_345_679_000, pa.float32(), float(np.float32(1.2345679e10))),
        (0.5, pa.float16(), 0.5),
        (3, pa.float16(), 3),
        (float("inf"), pa.float32(), float("inf")),
        (Decimal("0.1"), pa.float64(), 0.1),
        (0.1 + 0.2, CENTS, Decimal("0.3")),
        (0.1, pa.decimal128(38, 18), Decimal("0.1")),
        (7, CENTS, Decimal(7)),
        (Decimal("7.5"), CENTS, Decimal("7.5")),
        (datetime(2020, 3, 3), pa.date32(), DAY),
        (datetime(2020, 3, 3, tzinfo=ZoneInfo("Asia/Tokyo")), pa.date64(), DAY),
        ("2020-03-03", pa.date32(), DAY),
        ("2020-03-03T00:00:00.000", pa.date32(), DAY),
        ("9999-12-31", pa.timestamp("s"), datetime(9999, 12, 31)),
        (DAY, PARIS, NOON_IN_PARIS - timedelta(hours=12)),
        (NOON, PARIS, NOON_IN_PARIS),
        (NOON_IN_PARIS, PARIS, NOON_IN_PARIS),
        ("2020-03-03 12:00", PARIS, NOON_IN_PARIS),
        ("2020-03-03T06:00:00-05:00", PARIS, NOON_IN_PARIS),
        ("12:30:00", pa.time32("s"), time(12, 30)),
        (time(12, 30), pa.time32("s"), time(12, 30)),
        (timedelta(days=1), pa.duration("s"), timedelta(days=1)),
        ([], pa.list_(POINT), []),
        ({}, COUNTS, []),
        ({"a": 1.0, "b": None}, COUNTS, [{"key": "a", "value": 1}]),
        ({"x": 1}, OPEN_POINT, {"x": 1, "_other_keys": []}),
        ({"ann": 2, "x": 1}, OPEN_POINT, {"x": 1, "_other_keys": [{"key": "ann", "value": 2}]}),
        ({"a@b.example": 2, "x": 1}, OPEN_POINT, {"x": 1, "_other_keys": [{"key": "a@b.example", "value": 2}]}),
    ],
)
def test_an_equal_value_of_another_type_converts(value, kind, expected):
    assert [route(value, kind).to_pylist() for route in ROUTES] == [[expected]] * len(ROUTES)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (2, pa.bool_()),
        (0.5, pa.bool_()),
        (float("nan"), pa.bool_()),
        (2.5, pa.int64()),
        (Decimal("2.5"), pa.int64()),
        (300, pa.int8()),
        (-1, pa.uint64()),
        (2.0**63, pa.int64()),
        (DAY, pa.int32()),
        (2**53 + 1, pa.float64()),
        (2**24 + 1, pa.float32()),
        (1e39, pa.float32()),
        (1e-60, pa.float32()),
        (1e6, pa.float16()),
        (1.005, CENTS),
        (1e9, CENTS),
        (7, pa.string()),
        (DAY, pa.string()),
        (NOON, pa.date32()),
        (datetime(1960, 1, 1, 12), pa.date64()),
        ("2020-03-03T12:00:00", pa.date32()),
        (20200303, pa.date32()),
        (20200303, pa.timestamp("s")),
        (NOON.replace(microsecond=5), pa.timestamp("s")),
        (date(9999, 12, 31), pa.timestamp("ns")),
        (NOON_IN_PARIS, pa.timestamp("s")),
        (datetime(2020, 3, 29, 2, 30), PARIS),
        (datetime(2020, 10, 25, 2, 30), PARIS),
        (NOON, pa.time32("s")),
        ("12:30:00.5", pa.time32("s")),
        (5, pa.duration("s")),
        (5, POINT),
    ],
)
@pytest.mark.parametrize("route", ROUTES)
def test_a_value_that_would_change_is_refused(route, value, kind):
    with pytest.raises(nc.NestcodecError, match=r"Field 'f(\.g)?': .+ is not a value of its type"):
        route(value, kind)


def test_the_error_shows_the_first_value_at_fault():
    with pytest.raises(nc.NestcodecError, match="'f': 7 is not a value of its type, bool"):
        nc.fit({"f": [True, False] * 10}, validation={"f": [0, None, 1, 1, 7, 0, 8]})


@pytest.mark.parametrize(
    ("column", "kind", "expected"),
    [
        (pa.array([[], None], pa.list_(pa.string())), pa.list_(POINT), [[], None]),
        (pa.array([[None]]), pa.list_(POINT), [[None]]),
        (pa.array([[], None]), POINT, [None, None]),
        (pa.nulls(2, pa.struct({"z": pa.string()})), POINT, [None, None]),
        (pa.nulls(2, POINT), pa.list_(pa.int8()), [None, None]),
        (pa.array([{}, None]), POINT, [{"x": None, "y": None}, None]),
        (pa.array([{}, None]), COUNTS, [[], None]),
        (pa.array([{}, None]), pa.list_(pa.int8()), [[], None]),
        (
            pa.array([[("z", 0)], [("y", 1), ("x", 2)], None, [("y", 3)]], COUNTS)[1:],
            POINT,
            [{"x": 2, "y": 1}, None, {"x": None, "y": 3}],
        ),
        (
            pa.array([{"x": 1, "_other_keys": [("a", 2)]}, None, {"x": None, "_other_keys": [("b", 3)]}], OPEN_POINT),
            COUNTS,
            [[{"key": "x", "value": 1}, {"key": "a", "value": 2}], None, [{"key": "b", "value": 3}]],
        ),
    ],
)
def test_containers_that_do_not_show_their_shape(column, kind, expected):
    assert as_records(pa.table({"f": column}), pa.schema({"f": kind})).field(0).to_pylist() == expected


def test_a_key_that_the_model_lacks_is_not_lost():
    with pytest.raises(nc.NestcodecError, match="the key 'z', which the model lacks"):
        as_records(pa.table({"f": pa.array([[("x", 1), ("z", 2)]], COUNTS)}), pa.schema({"f": POINT}))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_records_come_back_from_a_text_file_as_they_were(suffix, tmp_path):
    rng = np.random.default_rng(0)
    numbers = rng.integers(1, 10**9, 200)
    table = pa.table(
        {
            "small": (rng.normal(size=200) * 10.0 ** rng.integers(-9, 20, 200)).astype(np.float32),
            "whole": (numbers * 1000).astype(np.float32),
            "half": rng.normal(size=200).astype(np.float16),
            "price": pa.array([Decimal(int(number)) / 100 for number in numbers], pa.decimal128(12, 2)),
            "day": pa.array((numbers % 20_000).astype(np.int32)).cast(pa.date32()).cast(pa.date64()),
            "zoned": pa.array(numbers, PARIS),
            "naive": pa.array(numbers * 10**9 + 1, pa.timestamp("ns")),
            "clock": pa.array(numbers, pa.time64("us")),
            "span": pa.array(numbers, pa.duration("ms")),
            "flag": pa.array(numbers % 2 == 0, mask=numbers % 3 == 0),
        }
    )
    nc.write(table, tmp_path / f"records.{suffix}")
    assert as_records(nc.read(tmp_path / f"records.{suffix}"), table.schema).equals(as_records(table, table.schema))
