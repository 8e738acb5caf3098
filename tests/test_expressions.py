"""Expressions print as they parse, and evaluate as plain Python does on each record."""

import datetime as dt
import json
import math
import operator
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nestcodec import NestcodecError
from nestcodec.expressions import (
    FUNCTIONS,
    call,
    evaluate,
    field,
    fields_read,
    from_json,
    number,
    parse,
    read,
    text,
    type_check,
)
from nestcodec.schemas.paths import Span
from nestcodec.schemas.types import plain


def values(source, records=None, **columns):
    records = pa.table(columns).to_struct_array().combine_chunks() if records is None else pa.array(records)
    records = records.cast(plain(records.type))
    expression = read(source, records.type)
    type_check(expression, records.type)
    return evaluate(expression, records).array.to_pylist()


positions = st.integers(-3, 3)
spans = st.builds(Span, positions, st.none() | positions)
odd_names = st.text(max_size=4) | st.sampled_from(["a", "if", "class", "null", "None", "sum", "µ", "`", "2", "a.b"])
leaves = st.one_of(
    st.builds(lambda name, rest: field(name, *rest), odd_names, st.lists(odd_names | positions | spans, max_size=3)),
    st.builds(number, st.integers() | st.floats(-1e300, 1e300)),
    st.builds(text, st.text(max_size=4) | st.sampled_from(['"', "'", "\\", "[]"])),
    st.sampled_from(["true", "false"]).map(call),
)


def calls(operands):
    def of(name):
        least, most = FUNCTIONS[name].least, FUNCTIONS[name].most
        return st.lists(operands, min_size=least, max_size=most or 4).map(lambda parts: call(name, *parts))

    operators = ["+", "-", "*", "/", "**", "negate", "not", "and", "or", "if", "in", "<"]
    return st.sampled_from([*FUNCTIONS, *operators * 4]).flatmap(of)


@settings(max_examples=300)
@given(st.recursive(leaves, calls, max_leaves=12))
def test_any_tree_survives_text_and_json(expression):
    assert parse(str(expression)) == expression
    assert from_json(json.loads(json.dumps(expression.to_json()))) == expression


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"a1.,:()[]*-+<='`\" é\n\0#", "==", "sum", " if ", " else ", " in ", "not "])))
def test_any_text_parses_or_is_refused(tokens):
    try:
        expression = parse("".join(tokens))
    except NestcodecError as error:
        assert "at character" in str(error)  # noqa: PT017
    else:
        assert parse(str(expression)) == expression


@pytest.mark.parametrize(
    "source",
    ["-2 ** 2", "2 ** -1", "2 ** 3 ** 2", "7 - 2 - 1", "8 / 2 * 4", "1 < 2 < 2", "not 1 > 2 and 1 > 2 or 1 in (1, 2)"],
)
def test_precedence_is_pythons(source):
    assert values(source, a=[0]) == [eval(source)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a = 1", "character 3: '=' is not an operator. Did you mean '=='"),
        ("a > 1 & a < 3", "character 7.*Did you mean 'and'"),
        ("é + summ(xs)", "character 5: 'summ' is not a function. Did you mean 'sum'"),
        ("sum(xs", "character 4: this bracket has no partner"),
        ("a +", "ends too soon"),
        ("a + unit price", "character 10.*backticks"),
        ("kind == 'x", "character 9: this ' is never closed"),
        ("round(a, 1, 2)", "takes 1 or 2 arguments, not 3"),
        ("round(a, a)", "digits must be a whole number"),
        ("xs[a]", "a position is a whole number"),
        ("xs[::2]", "a position is a whole number"),
        ("a == null", "is_null"),
        ("1 in xs", "any"),
        ("last(xs).b", "no fields"),
        ("__import__('os')", "is not a function"),
        ("a < 1e999", "out of range"),
        ("-" * 9000 + "a", "at most"),
        ("a + " * 150 + "a", "at most"),
        ("a" * 10_001, "too long"),
        ("(0 < " * 40 + "a" + " < 1)" * 40, "at most"),
        ("kynd == 'x'", "'kynd', which is not a field. Did you mean 'kind'"),
        ("unit pryce", "Did you mean 'unit price'"),
        ("sum(unit pryce)", "Did you mean 'unit price'"),
        ("kind + 1", "needs a number, not text"),
        ("kind == 1", "mixes text with a number"),
        ("any(xs)", "needs true or false"),
        ("sum(a)", "Field 'a': sum.. needs a list"),
        ("length(a + 1)", "needs a list"),
        ("previous(xs[0])", "needs a list"),
        ("xs[1:] - xs", r"xs\[\] and xs\[1:\] are different items"),
        ("hour(day)", "needs a timestamp"),
        ("day > 2020", "in quotes"),
        ("day > '2020-13-01'", "Field 'day'"),
        ("box + 1", "Field 'box': it is a struct"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_explained(source, message):
    record = {"a": 1, "xs": [1], "kind": "x", "unit price": 2, "day": dt.date(2020, 1, 1), "box": {"b": 1}}
    with pytest.raises(NestcodecError, match=message):
        values(source, [record])


@pytest.mark.parametrize(
    "data", [None, [], "a", ["exec", ["text", "x"]], ["+", ["number", "1"]], ["number", "NaN"], ["field"], ["a + b"]]
)
def test_damaged_json_is_refused(data):
    with pytest.raises(NestcodecError, match="damaged"):
        from_json(data)


def test_odd_names():
    record = {"a-b": 1, "a": 5, "b": 2, "x.y": 7, "class": 3, "my list": [{"the cost": 4}], "p.q": 8, "p": {"q": 9}}
    expected = {"a-b": 1, "a - b": 3, "`a-b` + 1": 2, "x.y * 2": 14, "class + 0": 3, "sum(my list.the cost)": 4}
    expected |= {"`p`.`q`": 9, "`p.q` + p.q": 17}
    assert {source: values(source, [record])[0] for source in expected} == expected


ORDERS = [
    {"rate": 10, "orders": [{"fee": 3, "lines": [{"n": 1}, {"n": 2}]}, {"fee": 9, "lines": [{"n": 6}]}]},
    {"rate": 20, "orders": [{"fee": 0, "lines": []}]},
    {"rate": 30, "orders": None},
]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("sum(orders.lines.n)", [9, 0, 0]),
        ("mean(orders.lines.n)", [3, None, None]),
        ("mean(sum(orders.lines.n))", [4.5, 0, None]),
        ("orders.fee == sum(orders.lines.n)", [True, False, True]),
        ("all(orders.fee == sum(orders.lines.n))", [False, True, True]),
        ("orders.lines.n - min(orders.lines.n)", [0, 1, 0]),
        ("orders.lines.n + orders.fee + rate", [14, 15, 25]),
        ("length(orders.lines)", [2, 1, 0]),
        ("length(orders[1:])", [1, 0, None]),
        ("sum(length(orders.lines))", [3, 0, 0]),
        ("orders.lines[-1].n", [2, 6, None]),
        ("sum(orders[0].lines.n)", [3, 0, 0]),
        ("previous(orders.lines.n)", [None, 1, None]),
        ("previous(sum(orders.lines.n))", [None, 3, None]),
        ("is_null(orders)", [False, False, True]),
    ],
)
def test_lists_within_lists(source, expected):
    assert values(source, ORDERS) == expected


def test_the_fields_that_are_read_and_the_categories_that_are_checked():
    root, heard = plain(pa.array(ORDERS).type), []
    expression = parse("last(orders[:2].fee) in (3, 4) and rate > 7 and length(orders.lines) == rate")
    assert fields_read(expression, root) == [("orders", "fee"), ("rate",), ("orders", "lines")]
    type_check(expression, root, check=lambda path, found: heard.append((path, found.to_pylist())))
    assert heard == [(("orders", "fee"), [3]), (("orders", "fee"), [4])]


# Random formulas on random records, against one record at a time in exact Python.
ITEM = pa.struct({"n": pa.int64(), "price": pa.decimal128(9, 2), "flag": pa.bool_()})
RECORD = pa.struct({"big": pa.uint64(), "small": pa.int8(), "items": pa.large_list(ITEM)})
maybe = st.none().__or__
items = st.fixed_dictionaries(
    {
        "n": maybe(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)),
        "price": maybe(st.integers(-999, 999).map(lambda cents: Decimal(cents) / 100)),
        "flag": maybe(st.booleans()),
    }
)
records = st.fixed_dictionaries(
    {
        "big": maybe(st.integers(0, 2**64 - 1)),
        "small": maybe(st.integers(-128, 127)),
        "items": maybe(st.lists(items | items | items | st.none(), max_size=4)),
    }
)
STRICT = {"+": operator.add, "-": operator.sub, "*": operator.mul, "negate": operator.neg, "abs": abs}
STRICT |= {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "not": operator.not_, "floor": math.floor}
STRICT["round"] = lambda x: math.floor(abs(x) + Fraction(1, 2)) * (1 if x > 0 else -1)
SUMMARIES = {"sum": sum, "count": len, "any": any, "all": all}
SUMMARIES |= {"min": lambda found: min(found, default=None), "max": lambda found: max(found, default=None)}


@st.composite
def formulas(draw, is_test, span=None, depth=3):
    def inner(is_test, span=span):
        return draw(formulas(is_test, span, depth - 1))

    def pick(options):
        return draw(st.sampled_from(options.split()))

    choice = draw(st.integers(0, 5)) if depth else 0
    if choice == 0:
        in_list = field("items", span or draw(positions), "flag" if is_test else pick("n price"))
        outer = [field("big"), field("small"), number("0.5"), number(-2)]
        return in_list if is_test else draw(st.sampled_from([in_list, in_list, *outer]))
    if choice == 1 and span is None:
        over = draw(spans)
        own = field("items", over, "flag" if is_test else "price")
        own = call("previous", own) if draw(st.booleans()) else own
        argument = call(pick("and or" if is_test else "+ coalesce"), inner(is_test, over), own)
        return call(pick("any all last" if is_test else "sum count min max first last"), argument)
    if choice == 2:
        return call("if", inner(is_test), inner(True), inner(is_test))
    if choice == 3:
        return call(pick("not is_null" if is_test else "negate abs round floor"), inner(is_test))
    if is_test and choice == 4:
        return call(pick("and or"), inner(True), inner(True))
    return call(pick("< >= ==" if is_test else "+ - *"), inner(False), inner(False))


def in_python(expression, record, place=None):
    name, operands, listed = expression.function, expression.operands, record["items"] or []
    if name == "number":
        return Fraction(expression.value)
    if name == "field":
        if len(expression.value) == 1:
            return record[expression.value[0]]
        _, step, inner = expression.value
        item = listed[slice(*step)][place] if isinstance(step, Span) else (listed[step:] or [None])[0]
        found = None if item is None or (isinstance(step, int) and -step > len(listed)) else item[inner]
        return Fraction(found) if isinstance(found, Decimal) else found
    if name == "previous":
        return in_python(operands[0], record, place - 1) if place else None
    if name in (*SUMMARIES, "first", "last"):
        span = [part for part in expression.walk() if part.function == "field"][-1].value[1]
        found = [in_python(operands[0], record, at) for at in range(len(listed[slice(*span)]))]
        if name in SUMMARIES:
            return SUMMARIES[name]([value for value in found if value is not None])
        return found[0 if name == "first" else -1] if found else None
    found = [in_python(operand, record, place) for operand in operands]
    if name in ("and", "or"):
        decisive = name == "or"
        return decisive if decisive in found else None if None in found else not decisive
    if name == "if":
        return None if found[1] is None else found[0 if found[1] else 2]
    if name == "coalesce":
        return found[1] if found[0] is None else found[0]
    return found[0] is None if name == "is_null" else None if None in found else STRICT[name](*found)


@settings(max_examples=300)
@given(st.booleans().flatmap(formulas), st.lists(records, min_size=1, max_size=4))
def test_formulas_agree_with_exact_python(expression, rows):
    array = pa.array([rows[-1], *rows], RECORD)[1:]
    found = evaluate(parse(str(expression)), array).array.to_pylist()
    exact = [value if value is None else Fraction(value) for value in found]
    assert exact == [in_python(expression, row) for row in rows]


def test_numbers_of_every_width():
    money = pa.array([Decimal("0.1"), Decimal("2.675")], pa.decimal128(38, 10))
    assert values("a * a + 0.2", a=money) == [Decimal("0.21"), Decimal("7.355625")]
    assert values("a > 1e-30", a=pa.array([10**70, 0], pa.decimal256(76, 3))) == [True, False]
    assert values("round(a, 2)", a=money) == [Decimal("0.1"), Decimal("2.68")]
    assert values("round(a, -2)", a=pa.array([127, -50], pa.int8())) == [100, -100]
    assert values("round(a, 1)", a=[0.25, -1.26, 1e308]) == [0.3, -1.3, 1e308]
    assert values("a == 9007199254740993", a=[2**53, 2**53 + 1]) == [False, True]
    assert values("sum(a)", a=[[2**62] * 4]) == [2**64]
    for kind in (pa.float16(), pa.float32(), pa.float64()):
        assert values("a == 0.1 and a < 1e9", a=pa.array([0.1, 0.2]).cast(kind)) == [True, False]
    assert values("1 / a", a=[0, 4, None]) == [None, 0.25, None]
    assert values("log(a) + sqrt(a) * exp(0)", a=[-1, 0, 1]) == [None, None, 1]
    assert values("mean(a)", a=[[1.0, math.nan, math.inf, 2.0], []]) == [1.5, None]


def test_times_are_exact_and_in_their_own_zone():
    zone = ZoneInfo("Australia/Sydney")
    moments = [dt.datetime(2021, 4, 3, 14, 30, 5, tzinfo=dt.UTC) + dt.timedelta(hours=7 * k) for k in range(-9, 9)]
    at, local = pa.array(moments, pa.timestamp("ns", zone.key)), [moment.astimezone(zone) for moment in moments]
    for part in ("year", "month", "day", "hour", "minute", "second"):
        assert values(f"{part}(at)", at=at) == [getattr(moment, part) for moment in local]
    assert values("weekday(at)", at=at) == [moment.weekday() for moment in local]
    assert values("date(at)", at=at) == [moment.date() for moment in local]
    assert values("at >= '2021-04-04'", at=at) == [moment.day >= 4 for moment in local]
    assert values("at >= day", at=at, day=[dt.date(2021, 4, 4)] * 18) == [moment.day >= 4 for moment in local]
    assert values("at + 0.000000001 - at", at=at[:1]) == [Decimal("1e-9")]
    assert values("at + wait", at=at[:1], wait=[dt.timedelta(hours=1)]) == [moments[0] + dt.timedelta(hours=1)]
    days = [[dt.date(9999, 12, 31), dt.date(9999, 12, 1)]]
    assert values("(max(days) - min(days)) / 86400", days=days) == [30]
    assert values("days > at", days=days, at=at[:1]) == [True, True]
    assert values("max(waits) > 59.5", waits=[[dt.timedelta(minutes=1), None]]) == [True]
    assert values("clock < '09:30'", clock=[dt.time(9), dt.time(10)]) == [True, False]


def test_texts_repeats_and_dependencies():
    assert values("a not in ('it''s', \"b\")", a=["it's", "b", "c", None]) == [False, False, True, None]
    assert values("max(a)", a=[["b", None, "c"], [None]]) == ["c", None]
    assert values("unique(a)", a=[["x", "y", "x", None], ["x"]]) == [True, True, False, None, True]
    found = values("determines(a, b)", a=[1, 1, 1, 2, 2, None], b=["y", "x", "x", None, None, "z"])
    assert found == [False, True, True, None, None, None]
