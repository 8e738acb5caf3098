"""Recognises the fields that identify a person, from their names and the form of their values."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import decoded, is_string, is_text, matches
from nestcodec.privacy import vocabulary as words
from nestcodec.privacy.holders import MIN_RECORDS, most_odd

Personal = Literal["e-mail", "phone", "address", "name", "account"]

_LABELS = ("name", "label", "description", "desc", "txt", "abb", "abbr", "fip", "fips")
_JUDGED = 1000  # distinct values, which is enough to tell a share
_FEWEST_PEOPLE = 10  # distinct values, below which a name alone does not tell people from a category
_FEWEST_KEYS = 20  # the same for a key that does not say whose it is
_MOST_ROWS_A_KEY = 50  # with more, such a key is a category: a hospital's, say
# Classes such as \pL take a millisecond to compile, which adds up over a thousand columns.
_LETTER = r"[^\x00-@\[-`{-~]"
_WORD = rf"(?:{_LETTER}|['.-])+"
_STREET = rf"(?:\b(?:{'|'.join(sorted(words.STREETS))})\b|(?:stra(?:ß|ss)e|str\.|weg|gasse|straat|gatan|vej))"
_EMAIL = rf"(?s).*[^\s@]@[^\s@]+\.{_LETTER}{{2}}.*"
_PHONE = r"\+\d[\d ().-]{7,18}\d|\(?0\d{1,4}[) ] ?\d{3,4}[ -]?\d{3,4}|0\d([ .]\d\d){4}"
_PHONE += r"|(\+?1[ .-]|001-)?(\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}( ?x\d+)?"
_ACCOUNT = r"\d{3}-\d\d-\d{4}|[a-z]{2}\d\d( ?[a-z\d]{4}){3,7} ?\d{0,3}|[3-6]\d{3}([ -]?\d{4}){3}|(\d{1,3}\.){3}\d{1,3}"
_ADDRESS = rf"(?s)(.*\n)?\d+[a-z]?,? .*{_STREET}.*|\D*{_STREET}\D* \d+[a-z]?([,/\n-].*)?"
_POSTAL = r"([^\n]{3,60}\n){1,3}[^\n]{3,60}"  # the lines on an envelope
_DIALLED = r"\+?([ ().-]{0,2}\d){8,15}"
_FULL_NAME = rf"{_WORD},?( {_WORD}){{1,4}}|[一-鿿]{{2,4}}|[가-힣]{{2,4}}"
_NO_PERSON = rf".*\b({'|'.join(sorted(words.ORGANISATIONS))})\b.*|.* {_STREET}"
_GIVEN_FIRST = rf"^(?:{_WORD}, )?(?P<given>[a-z]+)(?:[ ._]{_WORD}){{0,3}}$"
_TITLED_NAME = rf"(.*, )?(mr|mrs|ms|miss|dr)\.? {_LETTER}.*"
# The commonest family names of China, Korea and Japan, and Russian patronymics.
_EASTERN_NAME = "[王李张刘陈杨黄赵吴周張陳劉][一-鿿]{1,2}|[김이박최정][가-힣]{2}"
_EASTERN_NAME += "|(佐藤|鈴木|高橋|田中|伊藤|渡辺|山本|中村|小林|加藤) .{1,4}|.* .*[ое]в(ич|на)( .*)?"
_GIVEN_NAMES = pa.array(sorted(words.GIVEN_NAMES), pa.large_string())
_PLACEHOLDERS = pa.array(sorted(words.PLACEHOLDERS), pa.large_string())


def name_words(name: str) -> list[str]:
    """Split a field's name into words, without any number at its end.

    >>> name_words("BillingAddress2"), name_words("customerID"), name_words("first name")
    (['billing', 'address'], ['customer', 'id'], ['first', 'name'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower()) or [""]


def names_a_thing(name: str, things: frozenset[str] = words.THINGS) -> bool:
    """Say whether a field is named after something that many people share, such as `city` or `product_name`."""
    *before, last = name_words(name)
    if before and last in {*_LABELS, *words.KEY_ENDINGS, *words.NUMBER_ENDINGS} - things:
        last = before[-1]
    return any(last.removesuffix(ending) in things for ending in ("s", "id", "code", *_LABELS))


def can_be_key(values: pa.Array) -> bool:
    """Say whether values are texts or whole numbers. Frames hold those as floats, and databases as decimals."""
    kind = values.type
    if pa.types.is_decimal128(kind):  # with room for fresh ones
        limit = 10 ** min(kind.precision - 1, 18) if kind.scale == 0 and kind.precision >= 9 else 0
    elif kind in (pa.float32(), pa.float64()):
        limit = 2**53 if kind == pa.float64() else 2**23
    else:
        return is_text(kind) or pa.types.is_integer(kind)
    numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    numbers = numbers[~np.isnan(numbers)]
    odd = np.sum((np.floor(numbers) != numbers) | (np.abs(numbers) >= limit))
    return bool(len(numbers) and odd <= most_odd(len(numbers)))


def _usual_values(values: pa.Array) -> pa.Array:
    """Give the distinct values, without those of a few odd rows among frequent ones."""
    distinct, counts = pc.value_counts(values.drop_null()).flatten()
    is_rare = counts.to_numpy() < MIN_RECORDS
    is_dirt = counts.to_numpy()[is_rare].sum() <= most_odd(len(values))
    return distinct.filter(~is_rare) if is_dirt else distinct


def _distinct_texts(values: pa.Array) -> pa.Array:
    distinct = _usual_values(values)
    distinct = distinct.take(np.linspace(0, len(distinct) - 1, min(len(distinct), _JUDGED)).astype(int))
    if not is_string(distinct.type):
        return distinct.cast(pa.int64(), safe=False).cast(pa.string())
    texts = pc.utf8_trim_whitespace(distinct.cast(pa.large_string()))
    return texts.filter(pc.invert(is_placeholder(texts)))


def _share(marks: pa.Array) -> float:
    return pc.mean(marks).as_py() or 0.0


def is_placeholder(texts: pa.Array) -> pa.Array:
    """Mark the texts that only say that there is no value, such as "unknown"."""
    return pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(texts.cast(pa.large_string()))), _PLACEHOLDERS)


def is_contact(texts: pa.Array) -> pa.Array:
    """Mark the texts that hold an e-mail address or are a phone number, whatever field they stand in."""
    return matches(texts, f"{_EMAIL}|{_PHONE}")


def personal_kind(name: str, values: pa.Array) -> Personal | None:
    """Say which kind of personal identifier a field holds, if any.

    >>> personal_kind("c3", pa.array(["ada@mail.example", "unknown"])), personal_kind("email", pa.array(["yes", "no"]))
    ('e-mail', None)
    """
    values = decoded(values)
    if not (is_string(values.type) or (can_be_key(values) and not is_text(values.type))):
        return None
    parts = [word for word in name_words(name) if word not in {"line", *words.NUMBER_ENDINGS}] or [""]
    last = parts[-1].removesuffix("number")
    if not is_string(values.type) and last not in words.PHONE_FIELDS | words.ACCOUNT_FIELDS:
        return None
    texts = _distinct_texts(values)
    if _share(pc.match_substring(texts, "@")) >= 0.3 and _share(matches(texts, _EMAIL)) >= 0.3:
        return "e-mail"
    numbered = _share(pc.match_substring_regex(texts, r"\d"))
    long_number = numbered >= 0.5 and _share(matches(texts, r"(?s)([^0-9]*\d){6}.*")) >= 0.5
    if long_number and (last in words.PHONE_FIELDS or _are_phones(texts)):
        return "phone"
    if last in words.ACCOUNT_FIELDS and long_number:
        return "account"
    if not is_string(values.type):
        return None
    if last in words.ADDRESS_FIELDS and (len(texts) >= _FEWEST_PEOPLE or numbered >= 0.5):
        return "address"
    if names_a_thing(name):
        return None
    if long_number and _share(matches(texts, _ACCOUNT)) >= 0.8:
        return "account"
    if numbered >= 0.3 and pc.mean(pc.utf8_length(texts)).as_py() <= 100 and _are_addresses(texts, numbered):
        return "address"
    return "name" if _holds_names(parts, texts, numbered) else None


def _are_phones(texts: pa.Array) -> bool:
    """Where all are numbers of that length, a few in a known form speak for the rest."""
    known = _share(matches(texts, _PHONE))
    return known >= 0.5 or (known >= 0.1 and _share(matches(texts, _DIALLED)) >= 0.8)


def _are_addresses(texts: pa.Array, numbered: float) -> bool:
    """Streets have too many names to list, so a few known ones are enough where all have a number."""
    known = matches(texts, _ADDRESS)
    if _share(known) >= 0.3 or (numbered >= 0.95 and known.true_count >= 5 and _share(known) >= 0.1):
        return True
    return numbered >= 0.95 and _share(pc.match_substring(texts, "\n")) > 0 and _share(matches(texts, _POSTAL)) >= 0.9


def _holds_names(parts: list[str], texts: pa.Array, numbered: float) -> bool:
    if {"".join(parts[-2:]), parts[-1]} & words.NAME_FIELDS:
        return True
    if len(parts) > 1 and {*parts[-2:]} & words.ANY_NAME_FIELDS and {*parts[-2:]} & words.PEOPLE - {"subject"}:
        return True
    if numbered > 0.75 or _share(matches(texts, _NO_PERSON)) >= 0.3:
        return False
    is_part = len(parts) == 1 and parts[0] in ("first", "given", "middle", "last") and not numbered
    if is_part and len(texts) >= _FEWEST_PEOPLE and _share(pc.utf8_is_title(texts)) >= 0.8:
        return True
    named = "".join(parts) in words.ANY_NAME_FIELDS or parts[-1] in {"by", *words.PEOPLE} - words.AMBIGUOUS_PEOPLE
    are_full = len(texts) >= _FEWEST_PEOPLE and _share(matches(texts, _FULL_NAME)) >= 0.8
    if named and are_full:
        return True
    plain = pc.replace_substring_regex(pc.utf8_normalize(pc.utf8_lower(texts), "NFD"), "[\u0300-\u036f]", "")
    first = pc.struct_field(pc.extract_regex(plain, _GIVEN_FIRST), "given")
    is_given = pc.is_in(first, _GIVEN_NAMES)
    # Where most are of other countries, several different given names still tell.
    if are_full and _share(is_given) >= 0.04 and len(first.filter(is_given).unique()) >= 4:
        return True
    known = pc.or_(is_given, matches(texts, f"{_TITLED_NAME}|{_EASTERN_NAME}"))
    return known.true_count >= 3 and _share(known) >= 0.25


def _is_count(values: pa.Array) -> bool:
    """Say whether numbers start at zero and thin out from there, as visits to a `doctor` do."""
    if is_text(values.type):
        return False
    numbers, rows = np.unique(values.drop_null().cast(pa.float64(), safe=False).to_numpy(), return_counts=True)
    return bool(numbers[0] == 0 and rows[:3].sum() > rows.sum() / 2 and rows[1] > rows.sum() / 10)


def key_kind(name: str, values: pa.Array) -> Literal["person", "other"] | None:
    """Say whether a field is named as the key of a person, or of something else that need not be a category.

    >>> numbers = pa.array(range(50))
    >>> [key_kind(name, numbers) for name in ("CustomerId", "order_no", "product_id", "visit_number")]
    ['person', 'other', None, None]
    """
    *before, last = name_words(name)
    if not before and last.endswith("id") and last[:-2] in words.PEOPLE | words.BELONGINGS:  # as in `userid`
        before, last = [last[:-2]], "id"
    elif not before and last == "usubjid":  # the standard name in clinical trials
        before, last = ["subject"], "id"
    elif last in words.PEOPLE and before[-1:] == ["id"]:
        before, last = [last], "id"
    whose = before[-1] if before else ""
    whose = whose if whose in words.PEOPLE else whose.removesuffix("s")
    numbered = last in words.KEY_ENDINGS | words.NUMBER_ENDINGS
    is_bare_person = not before and last in words.PEOPLE - words.MEASURED_PEOPLE
    is_other = (last in words.KEY_ENDINGS and not names_a_thing(name)) or (numbered and whose in words.BELONGINGS)
    if not (is_bare_person or is_other or last in words.BARE_KEYS or (numbered and whose in words.PEOPLE)):
        return None
    if not can_be_key(values := decoded(values)):
        return None
    if numbered and whose in words.PEOPLE:
        return "person"
    distinct = len(_usual_values(values))
    if is_bare_person:
        worded = is_string(values.type) and _share(matches(_distinct_texts(values), r".*\d.*")) < 0.5
        if distinct < _FEWEST_PEOPLE or (worded and last in words.AMBIGUOUS_PEOPLE) or _is_count(values):
            return None
        return "person"
    if not before:
        return "other" if distinct >= _FEWEST_PEOPLE else None
    is_fine = whose in words.BELONGINGS or len(values) <= _MOST_ROWS_A_KEY * distinct
    return "other" if is_other and is_fine and distinct >= _FEWEST_KEYS else None
