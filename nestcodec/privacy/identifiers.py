"""Recognises the fields that identify a person, from their names and the form of their values."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import decoded, is_string, is_text, matches
from nestcodec.privacy import vocabulary as words

Personal = Literal["e-mail", "phone", "address", "name", "account"]

_JUDGED = 1000  # distinct values, which is enough to tell a share
_FEWEST_PEOPLE = 10  # distinct values, below which a name alone does not tell people from a category
_FEWEST_KEYS = 20  # the same for a key that does not say whose it is
_MOST_ROWS_A_KEY = 50  # with more, such a key is a category: a hospital's, say
_STREET = rf"(?:\b(?:{'|'.join(sorted(words.STREETS))})\b|(?:stra(?:ß|ss)e|str\.|weg|gasse|straat|gatan|vej))"
_EMAIL = r"(?s).*[^\s@]@[^\s@]+\.\pL{2,}.*"
_PHONE = r"\+\d[\d ().-]{7,18}\d|\(?0\d{1,4}[) ] ?\d{3,4}[ -]?\d{3,4}|0\d([ .]\d\d){4}"
_PHONE += r"|(\+?1[ .-]|001-)?(\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}( ?x\d+)?"
_ACCOUNT = r"\d{3}-\d\d-\d{4}|[a-z]{2}\d\d( ?[a-z\d]{4}){3,7} ?\d{0,3}|[3-6]\d{3}([ -]?\d{4}){3}|(\d{1,3}\.){3}\d{1,3}"
_ADDRESS = rf"(?s)\d+\pL?,? .*{_STREET}.*|\D*{_STREET}\D* \d+\pL?(,.*)?"
_FULL_NAME = r"[\pL'’.-]+,?( [\pL'’.-]+){1,3}|\p{Han}{2,4}|\p{Hangul}{2,4}"
_TITLED_NAME = r"(.*, )?(mr|mrs|ms|miss|dr)\.? \pL.*"


def name_words(name: str) -> list[str]:
    """Split a field's name into words, without any number at its end.

    >>> name_words("BillingAddress2"), name_words("customerID"), name_words("first name")
    (['billing', 'address'], ['customer', 'id'], ['first', 'name'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower()) or [""]


def names_a_thing(name: str) -> bool:
    """Say whether a field is named after something that many people share, such as `city` or `product_name`."""
    *before, last = name_words(name)
    if before and last in {"name", "label", "description", *words.KEY_ENDINGS, *words.NUMBER_ENDINGS} - {"code"}:
        last = before[-1]
    return bool({last, last.removesuffix("s"), last.removesuffix("id"), last.removesuffix("name")} & words.THINGS)


def can_be_key(values: pa.Array) -> bool:
    """Say whether values are texts or whole numbers. A frame holds whole numbers with nulls as floats."""
    if pa.types.is_float64(values.type):
        return bool(pc.all(pc.equal(pc.floor(values), values)).as_py()) and pc.max(pc.abs(values)).as_py() < 2**53
    return is_text(values.type) or pa.types.is_integer(values.type)


def _distinct_texts(values: pa.Array) -> pa.Array:
    distinct = values.drop_null().unique()
    distinct = distinct.take(np.linspace(0, len(distinct) - 1, min(len(distinct), _JUDGED)).astype(int))
    if not is_string(distinct.type):
        return distinct.cast(pa.int64(), safe=False).cast(pa.string())
    texts = pc.utf8_trim_whitespace(distinct.cast(pa.large_string()))
    return texts.filter(pc.invert(is_placeholder(texts)))


def _share(marks: pa.Array) -> float:
    return pc.mean(marks).as_py() or 0.0


def is_placeholder(texts: pa.Array) -> pa.Array:
    """Mark the texts that only say that there is no value, such as "unknown"."""
    return pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), pa.array(sorted(words.PLACEHOLDERS), texts.type))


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
    if _share(matches(texts, _EMAIL)) >= 0.3:
        return "e-mail"
    long_number = _share(matches(texts, r"(\D*\d){6}.*")) >= 0.5
    if (last in words.PHONE_FIELDS and long_number) or _share(matches(texts, _PHONE)) >= 0.5:
        return "phone"
    if last in words.ACCOUNT_FIELDS and long_number:
        return "account"
    if not is_string(values.type):
        return None
    if last in words.ADDRESS_FIELDS and (len(texts) >= _FEWEST_PEOPLE or _share(matches(texts, r".*\d.*")) >= 0.5):
        return "address"
    if names_a_thing(name):
        return None
    if _share(matches(texts, _ACCOUNT)) >= 0.8:
        return "account"
    if _share(matches(texts, _ADDRESS)) >= 0.3:
        return "address"
    return "name" if _holds_names(parts, texts) else None


def _holds_names(parts: list[str], texts: pa.Array) -> bool:
    if {"".join(parts[-2:]), parts[-1]} & words.NAME_FIELDS:
        return True
    if parts[-1] == "name" and parts[-2:-1] and parts[-2] in words.PEOPLE - {"subject"}:
        return True
    if _share(matches(texts, rf".*\b({'|'.join(sorted(words.ORGANISATIONS))})\b.*")) >= 0.3:
        return False
    named = parts == ["name"] or parts[-1] in {"by", *words.PEOPLE} - words.AMBIGUOUS_PEOPLE
    if named and len(texts) >= _FEWEST_PEOPLE and _share(matches(texts, _FULL_NAME)) >= 0.8:
        return True
    given = rf"([\pL'’-]+, )?({'|'.join(sorted(words.GIVEN_NAMES))})([ ._][\pL'’.-]+){{0,3}}"
    known = matches(texts, f"{given}|{_TITLED_NAME}")
    return known.true_count >= 3 and _share(known) >= 0.25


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
    is_bare_person = not before and last in words.PEOPLE - {"household", "family", "people", "staff"}
    is_other = (last in words.KEY_ENDINGS and not names_a_thing(name)) or (numbered and whose in words.BELONGINGS)
    if not (is_bare_person or is_other or last in words.BARE_KEYS or (numbered and whose in words.PEOPLE)):
        return None
    if not can_be_key(values := decoded(values)):
        return None
    if numbered and whose in words.PEOPLE:
        return "person"
    distinct = pc.count_distinct(values).as_py()
    if is_bare_person:
        worded = is_string(values.type) and _share(matches(_distinct_texts(values), r".*\d.*")) < 0.5
        return "person" if distinct >= _FEWEST_PEOPLE and not (worded and last in words.AMBIGUOUS_PEOPLE) else None
    if not before:
        return "other" if distinct >= _FEWEST_PEOPLE else None
    is_fine = whose in words.BELONGINGS or len(values) <= _MOST_ROWS_A_KEY * distinct
    return "other" if is_other and is_fine and distinct >= _FEWEST_KEYS else None
