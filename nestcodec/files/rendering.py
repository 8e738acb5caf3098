"""Arrow values as the text of CSV cells and JSON documents, a whole array at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.arrays import (
    any_match,
    decoded,
    is_bytes,
    is_list,
    is_string,
    joined,
    list_parts,
    make_lists,
    matches,
    offsets_of,
)

TEXT = pa.large_string()
# Text that already starts with apostrophes gets one more, so that reading can undo the escape exactly.
_FORMULA = r"'*[\s\p{Z}]*[-=+@\t\r＝＋－＠]"


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run. Negative numbers are left alone."""
    risky = pc.and_not(pc.match_substring_regex(texts, f"^{_FORMULA}"), matches(texts, r"-\d+(\.\d+)?"))
    return pc.if_else(risky, joined("'", texts), texts) if pc.any(risky).as_py() else texts


def unescape_formulas(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, f"^'({_FORMULA})", r"\1")


def concatenated(texts: pa.Array) -> pa.Buffer:
    """Give the bytes of all the texts end to end."""
    whole = pa.LargeListArray.from_arrays([0, len(texts)], texts)
    return pc.binary_join(whole, pa.scalar("", texts.type))[0].as_buffer()


def _hexadecimal(values: pa.Array) -> pa.Array:
    filled = values.cast(pa.large_binary()).fill_null(b"")
    offsets = offsets_of(2 * pc.binary_length(filled).to_numpy())
    digits = concatenated(filled).to_pybytes().hex().encode()
    texts = pa.LargeStringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(digits))
    return pc.if_else(values.is_valid(), texts, None)


def _iso_durations(values: pa.Array) -> pa.Array:
    places = 3 * ("s", "ms", "us", "ns").index(values.type.unit)
    ticks = values.cast(pa.int64()).cast(TEXT)
    digits = pc.utf8_lpad(pc.utf8_ltrim(ticks, "-"), places + 1, "0")
    seconds = pc.utf8_replace_slice(digits, -places, -places, ".") if places else digits
    return joined(pc.replace_substring_regex(ticks, r"\d+", ""), "PT", seconds, "S")


def _floats(values: pa.Array) -> pa.Array:
    texts = (values.cast(pa.float32()) if pa.types.is_float16(values.type) else values).cast(TEXT)
    whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    return pc.if_else(whole, joined(texts, ".0"), texts)


def csv_cells(column: pa.Array, formula_guard: bool) -> pa.Array:
    """Give a column that Arrow's CSV writer spells exactly and safely."""
    values = decoded(column)
    if is_string(values.type) or pa.types.is_duration(values.type):
        texts = values.cast(TEXT) if is_string(values.type) else _iso_durations(values)
        return escape_formulas(texts) if formula_guard else texts
    if is_bytes(values.type):
        return _hexadecimal(values)
    return values.cast(pa.float32()) if pa.types.is_float16(values.type) else values


def _json_strings(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
    if any_match(texts, r"(?s).*[\x00-\x1f].*"):
        for code in np.intersect1d(np.frombuffer(concatenated(texts.drop_null()), np.uint8), np.arange(32)):
            texts = pc.replace_substring(texts, chr(code), f"\\u{code:04x}")
    return joined('"', texts, '"')


def _json_objects(values: pa.StructArray) -> pa.Array:
    keys = _json_strings(pa.array(values.type.names, TEXT)).to_pylist()
    parts: list[pa.Array | str] = [pc.if_else(values.is_valid(), pa.scalar("{", TEXT), None)]
    for position, (key, field) in enumerate(zip(keys, values.flatten(), strict=True)):
        parts += [f"{',' if position else ''}{key}:", json_texts(field)]
    return joined(*parts, "}")


def _json_arrays(values: pa.Array) -> pa.Array:
    lengths, items = list_parts(values)
    lists = make_lists(lengths, json_texts(items), values.is_null())
    return joined("[", pc.binary_join(lists, pa.scalar(",", TEXT)), "]")


def _json_or_null(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_struct(kind):
        return _json_objects(values)
    if is_list(kind):
        return _json_arrays(values)
    if is_string(kind):
        return _json_strings(values.cast(TEXT))
    if is_bytes(kind):
        return joined('"', _hexadecimal(values), '"')
    if pa.types.is_duration(kind):
        return joined('"', _iso_durations(values), '"')
    if pa.types.is_temporal(kind):
        iso = pc.replace_substring(values.cast(TEXT), " ", "T")
        return joined('"', pc.replace_substring_regex(iso, r"(T.*[-+]\d\d)(\d\d)$", r"\1:\2"), '"')
    if pa.types.is_floating(kind):  # JSON has no literals for NaN and the infinities
        words = pc.index_in(texts := _floats(values), pa.array(["nan", "-nan", "inf", "-inf"], TEXT))
        return pc.coalesce(pa.array(['"NaN"', '"NaN"', '"Infinity"', '"-Infinity"'], TEXT).take(words), texts)
    return values.cast(TEXT)


def json_texts(array: pa.Array) -> pa.Array:
    """Give each value as a JSON document, with every digit of its numbers."""
    return _json_or_null(decoded(array)).fill_null("null")
