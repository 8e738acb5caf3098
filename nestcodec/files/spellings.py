"""How booleans, numbers, dates and times are spelled. Each function converts a whole array of texts, or none of it."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import all_match, any_match, joined, matches

# Every way to read some texts, by the value of the option (`decimal` or `date_order`) that would select it.
Readings = dict[str, pa.Array]

_SPACES = " \u00a0\u202f'’"


def _number_pattern(mark: str, group: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+"
    return rf"[-+−]?(?:(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d{{1,3}})?|inf|infinity|nan)"


_GROUP_MARKS = {".": ",", ",": "."}
NUMBER = "|".join(_number_pattern(mark, group) for mark, group in _GROUP_MARKS.items())

_MONTHS = ["january", "february", "march", "april", "may", "june"]
_MONTHS += ["july", "august", "september", "october", "november", "december"]
_MONTH_NAME = "|".join(f"{name}|{name[:3]}" for name in _MONTHS) + "|sept"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)? ?(?P<half>[ap]m)?"
_TIME = rf"(?:(?:t|,? +){_CLOCK} ?(?P<zone>z|utc|[-+]\d\d(?::?\d\d)?)?)?"
_YEAR, _MONTH, _DAY = r"(?P<year>\d{4})", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)"
_NAMED_MONTH, _SHORT_YEAR = f"(?P<month>{_MONTH_NAME})", r"(?P<year>\d\d)"
_DATES = [  # the orders that each spelling agrees with
    ("dmy mdy ymd", rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}"),
    ("dmy", rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}"),
    ("mdy", rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}"),
    ("dmy mdy", rf"{_DAY}\.?[- /]?{_NAMED_MONTH}\.?,?[- /]?{_YEAR}"),
    ("dmy mdy", rf"{_NAMED_MONTH}\.?[- ]{_DAY},?[- ]{_YEAR}"),
]
_SHORT_YEAR_DATES = [("ymd", rf"{_SHORT_YEAR}[-/.]{_MONTH}[-/.]{_DAY}")]
_SHORT_YEAR_DATES += [(orders, pattern.replace(_YEAR, _SHORT_YEAR)) for orders, pattern in _DATES[1:]]
DATE = re.sub(r"\?P<\w+>", "?:", f"(?:{'|'.join(pattern for _, pattern in _DATES)}){_TIME}")
# Narrower than the spellings above, so that version numbers and scores such as 1.2.10 and 3-1-12 stay text.
_BEFORE_SHORT_YEAR = rf"\d\d?/\d\d?/|\d\d[-.]\d\d[-.]|\d\d?[- /]?(?:{_MONTH_NAME})[- /]?|(?:{_MONTH_NAME}) \d\d?,? "
SHORT_YEAR_DATE = re.sub(r"\?P<\w+>", "?:", rf"(?:{_BEFORE_SHORT_YEAR})\d\d{_TIME}")


def plain_numbers(texts: pa.Array) -> Readings:
    """Respell numbers with a decimal point and no grouping, under each decimal mark that fits them all."""
    if all_match(texts, r"-?\d+"):
        return dict.fromkeys(_GROUP_MARKS, texts)
    readings = {}
    for mark, group in _GROUP_MARKS.items():
        if all_match(texts, _number_pattern(mark, group)):
            bare = pc.replace_substring_regex(texts, rf"^\+|[{group}{_SPACES}]", "")
            readings[mark] = pc.replace_substring(pc.replace_substring(bare, mark, "."), "−", "-")
    return readings


def _narrowest_number(texts: pa.Array) -> pa.Array | None:
    if all_match(texts, r"-?\d+"):
        return _first_cast(texts, [pa.int64()])  # longer ones are identifiers, and stay text
    if any_match(texts, r"-?\d{16,}(\.\d*)?"):  # a float would round them
        places = pc.max(pc.utf8_length(pc.replace_substring_regex(texts, r"^[^.]*\.?", ""))).as_py()
        if not any_match(texts, ".*[en].*"):
            return _first_cast(texts, [pa.decimal128(38, min(places, 38))])
    return texts.cast(pa.float64())


def numbers(texts: pa.Array) -> Readings:
    readings = {mark: _narrowest_number(bare) for mark, bare in plain_numbers(texts).items()}
    return {mark: values for mark, values in readings.items() if values is not None}


def _first_cast(texts: pa.Array, kinds: list[pa.DataType]) -> pa.Array | None:
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            return texts.cast(kind)
    return None


def _parts(texts: pa.Array, pattern: str) -> dict[str, pa.Array]:
    found = pc.extract_regex(pc.ascii_lower(texts), f"^{pattern}$")
    return dict(zip(found.type.names, found.flatten(), strict=True))


def _two_digits(texts: pa.Array) -> pa.Array:
    return pc.utf8_lpad(texts, 2, "0")


def _iso_clock(parts: dict[str, pa.Array]) -> tuple[pa.Array, str]:
    """Give times of day as HH:MM:SS.fff, and the coarsest unit that holds them."""
    hour = _two_digits(parts["hour"]).cast(pa.int32())
    for half, first_hour in (("am", 0), ("pm", 12)):
        on_dial = pc.and_(pc.equal(parts["half"], half), pc.less_equal(hour, 12))
        hour = pc.if_else(on_dial, pc.add(pc.if_else(pc.equal(hour, 12), 0, hour), first_hour), hour)
    clock = joined(
        _two_digits(hour.cast(pa.string())), ":", _two_digits(parts["minute"]), ":", _two_digits(parts["second"])
    )
    fraction, unit = _fraction(parts["fraction"])
    return (clock if unit == "s" else joined(clock, ".", fraction)), unit


def _fraction(digits: pa.Array) -> tuple[pa.Array, str]:
    """Pad fractions of a second to the width of the coarsest unit that holds them."""
    digits = pc.utf8_rtrim(digits, "0")
    thousands = -(-(pc.max(pc.utf8_length(digits)).as_py() or 0) // 3)
    return pc.utf8_rpad(digits, 3 * thousands, "0"), ("s", "ms", "us", "ns")[thousands]


def _moments(parts: dict[str, pa.Array], earliest_year: int | None) -> pa.Array | None:
    year = parts["year"]
    if earliest_year:
        full = pa.array(map(str, range(earliest_year, earliest_year + 100)))
        year = pc.coalesce(full.take(pc.index_in(year, pc.utf8_slice_codeunits(full, 2))), year)
    named = pc.index_in(pc.utf8_slice_codeunits(parts["month"], 0, 3), pa.array([name[:3] for name in _MONTHS]))
    month = pc.coalesce(pc.add(named, 1).cast(pa.string()), parts["month"])
    day = joined(year, "-", _two_digits(month), "-", _two_digits(parts["day"]))
    if all_match(parts["hour"], ""):
        return _first_cast(day, [pa.date32()])
    clock, unit = _iso_clock(parts)
    zone = pc.replace_substring_regex(parts["zone"], "z|utc", "Z")
    return _first_cast(joined(day, "T", clock, zone), [pa.timestamp(unit), pa.timestamp(unit, "UTC")])


def dates(texts: pa.Array, earliest_year: int | None = None) -> Readings:
    """Read dates, or timestamps if any has a time. Times with offsets become UTC.

    Two-digit years are read only if `earliest_year` is given, as the hundred years from then on.
    """
    if not all_match(texts, f"{DATE}|{SHORT_YEAR_DATE}" if earliest_year else DATE):
        return {}
    short = _SHORT_YEAR_DATES if earliest_year and any_match(texts, SHORT_YEAR_DATE) else []
    spellings = [(orders, _parts(texts, pattern + _TIME)) for orders, pattern in _DATES + short]
    readings = {}
    for order in ("dmy", "mdy", "ymd")[: 3 if short else 2]:
        found = [parts for orders, parts in spellings if order in orders]
        values = _moments({name: pc.coalesce(*(parts[name] for parts in found)) for name in found[0]}, earliest_year)
        if values is not None and values.null_count == texts.null_count:
            readings[order] = values
    return readings


def times(texts: pa.Array) -> pa.Array | None:
    if not all_match(texts, _CLOCK):
        return None
    clock, unit = _iso_clock(_parts(texts, _CLOCK))
    moments = _first_cast(joined("1970-01-01T", clock), [pa.timestamp(unit)])
    return None if moments is None else moments.cast(pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit))


def durations(texts: pa.Array) -> pa.Array | None:
    """Read ISO 8601 durations in seconds, such as PT90.5S, which is how `write` spells them."""
    pattern = r"'?(?P<sign>-?)pt(?P<seconds>\d+)(?:\.(?P<fraction>\d{1,9}))?s"  # in CSV, a minus is escaped
    if not all_match(texts, pattern):
        return None
    parts = _parts(texts, pattern)
    fraction, unit = _fraction(parts["fraction"])
    ticks = _first_cast(joined(parts["sign"], parts["seconds"], fraction), [pa.int64()])
    return None if ticks is None else ticks.cast(pa.duration(unit))


def booleans(texts: pa.Array, true: str = "true", false: str = "false") -> pa.Array | None:
    return matches(texts, true) if all_match(texts, f"{true}|{false}") else None
