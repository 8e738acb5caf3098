"""Dates and times that are held as text, or as numbers such as 20230623 and 1430."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import SECONDS_A_DAY, TICKS_A_SECOND, is_string, joined, mapped_at, valid_rows
from nestcodec.common.names import Path
from nestcodec.privacy.holders import MIN_RECORDS

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WORDS = {"%B": _MONTHS, "%b": [name[:3] for name in _MONTHS], "%p": ["AM", "PM"]}
_WORDS |= {"%^b": [name.upper() for name in _WORDS["%b"]], "%P": ["am", "pm"]}
_WIDTHS = {"Y": 4, "3": 3, "6": 6}  # any other part has two digits
_CODE = re.compile(r"(%[-^]?\w)")

_SHORT_DATES = ["%Y{}%m{}%d", "%d{}%m{}%Y", "%m{}%d{}%Y", "%-d{}%-m{}%Y", "%-m{}%-d{}%Y", "%Y{}%-m{}%-d"]
_DATES = [date.format(mark, mark) for date in _SHORT_DATES for mark in "-/."]
_DATES += ["%d/%m/%y", "%m/%d/%y", "%-d/%-m/%y", "%-m/%-d/%y", "%Y%m%d", "%Y-%m"]
_DATES += [
    pattern.replace("%b", month).replace("%d", day)
    for pattern in ("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y", "%b %Y")
    for month, day in product(("%b", "%B", "%^b"), ("%d", "%-d"))
]
_CLOCKS = [f"{hour}:%M{second}" for hour in ("%H", "%-H") for second in ("", ":%S", ":%S.%3", ":%S.%6")]
_CLOCKS += [f"{hour}:%M{second} {half}" for hour in ("%I", "%-I") for second in ("", ":%S") for half in ("%p", "%P")]
_NUMBERS = ["%Y%m%d", "%Y%m", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%H%M"]
_ZONE = re.compile(r"(?<=:\d\d)(?:\.\d+)?( ?(?:Z|UTC|[-+]\d\d:?\d\d))$")
_FEWEST_VALUES = 20  # fewer stay classes or numbers, of which none but the real ones are drawn
MOST_ODD = 0.02
_YEARS = (1600, 2300)
_LOOKED_AT = 300


@dataclass(frozen=True)
class Form:
    """How a field spells its dates or times.

    Attributes:
        pattern: in the codes of strftime, with %3 and %6 for that many digits of a second's fraction.
        placeholder: a value that stands for no date, such as 0000-00-00, as text.
        midnight_is_24: whether a clock shows 2400 for it.
    """

    pattern: str
    placeholder: str | None = None
    midnight_is_24: bool = False

    @cached_property
    def _pieces(self) -> list[str]:
        """Literal text, and between each two pieces of it a code."""
        return _CODE.split(self.pattern)

    @cached_property
    def regex(self) -> str:
        def part(code: str) -> str:
            digits = r"\d\d?" if "-" in code else rf"\d{{{_WIDTHS.get(code[-1], 2)}}}"
            return f"(?P<_{code[-1]}>{'|'.join(_WORDS[code]) if code in _WORDS else digits})"

        return "".join(part(piece) if at % 2 else re.escape(piece) for at, piece in enumerate(self._pieces))

    @property
    def _unit(self) -> str:
        return "ms" if "%3" in self.pattern else "us" if "%6" in self.pattern else "s"

    @property
    def type(self) -> pa.DataType:
        if "%y" not in self.pattern.lower():
            return pa.time64("us") if self._unit == "us" else pa.time32(self._unit)
        return pa.timestamp(self._unit) if re.search("%-?[HI]", self.pattern) else pa.date32()

    def _as_text(self, values: pa.Array) -> pa.Array:
        if is_string(values.type):
            return values.cast(pa.large_string())
        texts = pc.replace_substring_regex(values.cast(pa.large_string()), r"\.0*$", "")
        return pc.utf8_lpad(texts, 4, "0") if self.pattern == "%H%M" else texts

    def is_placeholder(self, values: pa.Array) -> np.ndarray:
        return np.asarray(pc.is_in(self._as_text(values), pa.array([self.placeholder or "\0"], pa.large_string())))

    def parse(self, values: pa.Array) -> pa.Array:
        """Give dates or times, with a null for each value that is not one in this form."""
        if pa.types.is_floating(values.type):  # which Arrow would spell with an exponent
            values = pc.if_else(pc.equal(pc.round(values), values), values, None).cast(pa.int64(), safe=False)
        texts = self._as_text(values)
        if self.pattern == "%H%M":
            texts = pc.if_else(pc.equal(texts, "2400"), pa.scalar("0000", texts.type), texts)
        found = pc.extract_regex(texts, f"^{self.regex}$")
        parts = {}
        for code, column in zip(self._pieces[1::2], found.flatten(), strict=True):
            numbers = pc.index_in(column, pa.array(_WORDS[code], column.type)) if code in _WORDS else column
            parts[code[-1]] = numbers.cast(pa.int64()).fill_null(1).to_numpy()
        ticks = self._ticks(parts)
        # A day or an hour that does not exist has run over into the next, and so is spelled otherwise.
        is_right = np.asarray(pc.equal(self._spelled(ticks), texts).fill_null(False)) & valid_rows(found)
        if pa.types.is_date(self.type):
            ticks = ticks // SECONDS_A_DAY
        return pa.array(ticks, mask=~is_right).cast(f"int{self.type.bit_width}", safe=False).cast(self.type)

    def _ticks(self, parts: dict[str, np.ndarray]) -> np.ndarray:
        zero = 0 * next(iter(parts.values()))
        year = (parts["y"] + 31) % 100 + 1969 if "y" in parts else parts.get("Y", zero + 1970)
        month = parts["m"] - 1 if "m" in parts else parts.get("b", parts.get("B", zero))
        days = (12 * (year - 1970) + month).astype("M8[M]").astype("M8[D]").astype(np.int64) + parts.get("d", 1) - 1
        hour = parts["I"] % 12 + 12 * parts.get("p", parts.get("P", zero)) if "I" in parts else parts.get("H", 0)
        seconds = SECONDS_A_DAY * days + 3600 * hour + 60 * parts.get("M", 0) + parts.get("S", 0)
        return seconds * TICKS_A_SECOND[self._unit] + parts.get("3", parts.get("6", 0))

    def _spelled(self, ticks: np.ndarray) -> pa.Array:
        seconds, fraction = np.divmod(ticks, TICKS_A_SECOND[self._unit])
        days, second = np.divmod(seconds, SECONDS_A_DAY)
        months = days.astype("M8[D]").astype("M8[M]")
        year, month = np.divmod(months.astype(np.int64) + 12 * 1970, 12)
        hour = second // 3600
        parts = {"Y": year, "y": year % 100, "m": month + 1, "d": days - months.astype("M8[D]").astype(np.int64) + 1}
        parts |= {"H": hour, "I": (hour + 11) % 12 + 1, "M": second // 60 % 60, "S": second % 60}
        parts |= {"b": month, "B": month, "p": hour // 12, "P": hour // 12, "3": fraction, "6": fraction}

        def part(code: str) -> pa.Array:
            if code in _WORDS:
                return pa.array(_WORDS[code], pa.large_string()).take(parts[code[-1]])
            digits = pa.array(parts[code[-1]]).cast(pa.large_string())
            return digits if "-" in code else pc.utf8_lpad(digits, _WIDTHS.get(code[-1], 2), "0")

        return joined(*(part(piece) if at % 2 else piece for at, piece in enumerate(self._pieces)))

    def render(self, times: pa.Array, kind: pa.DataType) -> pa.Array:
        """Undo `parse`. A null becomes the placeholder."""
        ticks = times.cast(f"int{self.type.bit_width}").fill_null(0).to_numpy().astype(np.int64)
        texts = self._spelled(ticks * SECONDS_A_DAY if pa.types.is_date(self.type) else ticks)
        if self.midnight_is_24:
            texts = pc.if_else(pc.equal(texts, "0000"), pa.scalar("2400", texts.type), texts)
        return pc.if_else(times.is_valid(), texts, pa.scalar(self.placeholder, texts.type)).cast(kind)


def _candidates(values: pa.Array) -> Iterator[Form]:
    """Give the forms that one of a few examples has."""
    if not is_string(values.type):
        ends = np.sort(np.asarray(values.cast(pa.float64(), safe=False)))[[len(values) // 20, -1 - len(values) // 20]]
        widths = {len(f"{end:.0f}") for end in ends}
        yield from (Form(one) for one in _NUMBERS if max(*widths, 4) == len(one) + 2 * ("%Y" in one))
        return
    for example in filter(re.compile(r"\d[-/.:]\d|\d{4}|\d.?[A-Z][a-zA-Z]{2}.?\d").search, values[:8].to_pylist()):
        zone = _ZONE.search(example)
        clocks = [clock + (zone[1] if zone else "") for clock in _CLOCKS]
        dates = [date for date in _DATES if re.match(Form(date).regex, example)] if len(example) < 40 else []
        patterns = [*dates, *map("".join, product(dates, (" ", "T", ", "), clocks)), *_CLOCKS]
        yield from (form for form in map(Form, patterns) if re.fullmatch(form.regex, example))


def best_form(values: pa.Array) -> Form | None:
    """Give the form that most of these distinct values have. Where several do, the narrowest span of time decides."""
    some = values.take(np.random.default_rng(0).permutation(len(values))[:_LOOKED_AT])

    def merit(form: Form) -> tuple[float, float]:
        times = np.asarray(form.parse(some).drop_null().cast(f"int{form.type.bit_width}"), float)
        return len(times), -times.std() if len(times) else 0

    merits = {form: merit(form) for form in dict.fromkeys(_candidates(some))}
    return max((form for form in merits if 2 * merits[form][0] > len(some)), key=merits.__getitem__, default=None)


def find_form(values: pa.Array, people: np.ndarray, may_have_placeholder: bool = True) -> Form | None:
    """Say how values, none of them null, spell dates or times, if nearly all of them do."""
    is_number = pa.types.is_integer(values.type) or pa.types.is_float64(values.type)
    if not (is_number or is_string(values.type)) or len(distinct := values.unique()) < _FEWEST_VALUES:
        return None
    if (form := best_form(distinct.sort())) is None:
        return None
    is_odd = ~valid_rows(times := form.parse(values))
    if is_odd.any() and may_have_placeholder:
        odd = pc.value_counts(form._as_text(values.filter(is_odd)))
        marked = replace(form, placeholder=odd.field(0)[int(np.argmax(odd.field(1)))].as_py())
        if len(np.unique(people[stands := marked.is_placeholder(values)])) >= MIN_RECORDS:
            form, is_odd = marked, is_odd & ~stands
    # Half of all numbers could be clock times, so those get no benefit of the doubt.
    most_odd = 0 if form.pattern == "%H%M" else MOST_ODD * len(values)
    if is_odd.sum() > max(most_odd, min(MIN_RECORDS - 1, len(values) // 25)):
        return None
    if form.pattern == "%H%M":
        seconds = np.asarray(times.drop_null().cast(pa.int32()).unique())
        minutes, hours = np.unique(seconds // 60 % 60), np.unique(seconds // 3600)
        if len(seconds) < 2 * _FEWEST_VALUES or len(hours) < 6 or len(minutes) < 4 or minutes[-1] < 45:
            return None
        ends = [np.sum(np.asarray(values) == end) for end in (0, 2400)]
        return replace(form, midnight_is_24=bool(ends[1] >= max(ends[0], MIN_RECORDS)))
    if form.pattern.startswith("%Y%m"):  # digits alone, which codes and amounts have too
        first, last = np.quantile(np.asarray(pc.year(times.drop_null())), [0.05, 0.8])
        return form if _YEARS[0] <= first and last <= _YEARS[1] else None
    return form


def with_times(records: pa.Array, forms: Mapping[Path, Form]) -> pa.Array:
    """Give the records with true dates and times in these fields."""
    for path, form in forms.items():
        records = mapped_at(records, path, form.parse)
    return records
