"""From columns of text to typed columns: what fits every cell is taken, and what could be read two ways is refused."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import all_match, any_match, matches
from nestcodec.common.read_options import ReadOptions, spelled
from nestcodec.errors import NestcodecError, suggestion, warn
from nestcodec.files import spellings

# Among numbers, dates or booleans these can only mean "no value".
MISSING = r"|\?|n/?a|nan|nat|null|none|<na>|\\n|\.|-+|–|—|0000-00-00( 00:00:00)?|#(n/a|div/0!|value!|ref!|num!|null!)"
_CODE = r"[-+]?0\d+|0\d+\.\d+|\+\d{7,}"  # leading zeros and telephone numbers
_QUANTITY = r"[-(]*[$€£¥] ?-?[\d.,]+\)?|-?[\d.,]+ ?[$€£¥%]|-?\d+[.,]\d+ ?[a-zµ°/]{1,4}|\(\d+[.,]\d+\)|\d+[.,]\d+-"


class _Column(NamedTuple):
    """A column as its distinct texts, which are all that needs parsing."""

    name: str
    texts: pa.Array  # trimmed, with nulls for the markers of missing values
    indices: pa.Array
    option: str  # the option that chooses between the readings
    readings: spellings.Readings

    def locate(self, wanted: pa.Array) -> str:
        row = pc.index(wanted.take(self.indices), True).as_py()
        return f"Column {self.name!r} has {self.texts[self.indices[row].as_py()].as_py()!r} (value {row + 1})"

    def count(self, wanted: pa.Array) -> int:
        return pc.sum(wanted.take(self.indices)).as_py() or 0

    @property
    def as_text(self) -> str:
        return f"{spelled('text', self.name)} to keep the column as text"


def typed_columns(
    columns: dict[str, pa.Array], options: ReadOptions, delimiter: str = ",", quoted: Collection[str] = ()
) -> dict[str, pa.Array]:
    """Convert the columns that hold booleans, numbers, dates or times, and leave out the rest.

    The `quoted` columns are known to be neither numbers nor booleans, as with the strings of JSON.
    """
    parsed = [
        _parse(name, cells, name in quoted, options) for name, cells in columns.items() if name not in options.text
    ]
    habits = {option: _habit(parsed, option) for option in ("decimal", "date_order")}
    typed = {}
    for column in parsed:
        values = _choose(column, options, habits.get(column.option, set()), delimiter)
        if values is not None:
            typed[column.name] = values.take(column.indices)
        elif not column.readings:
            _check_text(column, column.name in quoted, options)
    return typed


def refuse_unknown(option: str, options: ReadOptions, names: Collection[str]) -> None:
    for name in getattr(options, option):
        if name not in names:
            raise NestcodecError(f"The option {option} names {name!r}, which is no column. {suggestion(name, names)}")


def without(texts: pa.Array, markers: Iterable[str]) -> pa.Array:
    return pc.if_else(pc.is_in(texts, pa.array(list(markers), texts.type)), None, texts)


def _parse(name: str, cells: pa.Array, quoted: bool, options: ReadOptions) -> _Column:
    encoded = cells.dictionary_encode()
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    texts = pc.if_else(matches(texts, MISSING), None, texts)
    column = _Column(name, texts, encoded.indices, "", {})
    if not quoted and (numbers := spellings.numbers(texts)):
        return column._replace(option="decimal", readings={} if any_match(texts, _CODE) else numbers)
    if dates := spellings.dates(texts, options.earliest_year):
        return column._replace(option="date_order", readings=dates)
    if any_match(texts[:1000], spellings.SHORT_YEAR_DATE) and (dates := spellings.dates(texts, 1950)):
        orders = f", with {_either('date_order', dates)}" if _differ(dates) and not options.date_order else ""
        raise NestcodecError(
            f"{column.locate(matches(texts, spellings.SHORT_YEAR_DATE))}, a date whose century is not given. Pass the "
            f"earliest year that it can mean, as in {spelled('earliest_year', 1950)}{orders}; or {column.as_text}."
        )
    for parse in (spellings.durations, *(() if quoted else (spellings.times, spellings.booleans))):
        if (values := parse(texts)) is not None:
            return column._replace(readings={"": values})
    return column


def _differ(readings: spellings.Readings) -> bool:
    first, *others = readings.values()
    return not all(map(first.equals, others))


def _either(option: str, choices: Iterable[str]) -> str:
    return " or ".join(spelled(option, choice) for choice in choices)


def _habit(columns: list[_Column], option: str) -> set[str]:
    """Give the choices that some column of the file leaves no doubt about."""
    return {next(iter(c.readings)) for c in columns if c.option == option and len(c.readings) == 1}


def _choose(column: _Column, options: ReadOptions, habit: set[str], delimiter: str) -> pa.Array | None:
    readings, option = column.readings, column.option
    if not readings or not option:
        return readings.get("")
    first, *others = readings.values()
    if others and not _differ(readings):
        return first
    telling = matches(column.texts, ".*[.,].*" if option == "decimal" else r"\d\d?[-/.]\d.*")
    if chosen := getattr(options, option):
        if chosen not in readings:
            raise NestcodecError(
                f"{column.locate(telling)}, but not all its values fit {spelled(option, chosen)}. "
                f"Change the option, or pass {column.as_text}."
            )
        return readings[chosen]
    if set(readings) == {","} and (delimiter == "," or "." in habit):  # "1,2" may as well be a list of answers
        raise NestcodecError(
            f"{column.locate(telling)}. Pass {spelled(option, ',')} if that is a decimal comma, or {column.as_text}."
        )
    if not others:
        return first
    if len(habit) == 1 and habit <= readings.keys():
        return readings[next(iter(habit))]
    if option == "decimal" and delimiter != ";" and not any_match(column.texts, ".*,.*"):
        return readings["."]
    raise NestcodecError(
        f"{column.locate(telling)}, which can be read in several ways, and nothing else in the file tells which. "
        f"Pass {_either(option, readings)}."
    )


def _check_text(column: _Column, quoted: bool, options: ReadOptions) -> None:
    """Speak up about a column that stays text although it was evidently meant as numbers or dates."""
    texts = column.texts
    present = pc.is_valid(texts)
    if column.option:  # codes that are made of digits
        return
    if quoted:
        if all_match(texts, r"-?(0|[1-9]\d*)(\.\d+)?") and any_match(texts, r".*\..*"):
            warn(f"{column.locate(present)} in quotes, so it is read as text. Save numbers without quotes.")
    elif all_match(texts, f"{_QUANTITY}|{spellings.NUMBER}") and any_match(texts, _QUANTITY):
        warn(
            f"{column.locate(matches(texts, _QUANTITY))}, so it is read as text. Save plain numbers, "
            f"without units or brackets and with any minus in front, or pass {column.as_text}."
        )
        return
    elif not any_match(texts, _CODE) and not any_match(texts, r"\d{19,}"):
        _check_strays(column, "numbers", matches(texts, spellings.NUMBER))
    date = f"{spellings.DATE}|{spellings.SHORT_YEAR_DATE}" if options.earliest_year else spellings.DATE
    real_dates = pc.and_not(matches(texts, date), matches(texts, r"\d{4}-(00-\d\d|\d\d-00)|\d\d-\d\d-\d\d"))
    _check_strays(column, "dates", real_dates)


def _check_strays(column: _Column, kind: str, fitting: pa.Array) -> None:
    distinct = pc.sum(fitting).as_py() or 0
    if not distinct:
        return
    stray = pc.invert(fitting)
    strays, total, distinct_strays = column.count(stray), column.count(pc.is_valid(fitting)), pc.sum(stray).as_py()
    if not strays:
        raise NestcodecError(
            f"{column.locate(fitting)} and looks like {kind} throughout, but some are impossible or spelled unlike "
            f"the others. Correct them, or pass {column.as_text}."
        )
    if distinct >= 3 and distinct_strays <= 3 and (strays <= max(1, total // 50) or distinct > 20):
        example = column.texts.filter(stray)[0].as_py()
        raise NestcodecError(
            f"{column.locate(stray)} among {kind}. Correct or delete it, pass {spelled('missing', example)} "
            f"if it means no value, or {column.as_text}."
        )
    if strays <= total // 10 and distinct > 20:
        warn(
            f"{column.locate(stray)} among {kind}, so it is read as text ({strays} of {total} values do not fit). "
            f"Correct them, or pass {column.as_text}."
        )
