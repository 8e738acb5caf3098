"""Arrow values as the text of CSV cells and JSON documents, a whole array at a time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import (
    any_match,
    decoded,
    decoded_type,
    is_bytes,
    is_list,
    is_string,
    is_text,
    joined,
    list_parts,
    make_lists,
    matches,
    offsets_of,
)
from nestcodec.common.read_options import OTHER_KEYS
from nestcodec.errors import NestcodecError

TEXT = pa.large_string()
# Text that already starts with apostrophes gets one more, so that reading can undo the escape exactly.
_FORMULA = r"'*[\s\p{Z}]*[-=+@\t\r＝＋－＠]"


def _escape_formulas(texts: pa.Array) -> pa.Array:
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


def _fixed_point(ticks: pa.Array, places: int) -> pa.Array:
    """Move the point in whole numbers to the left. Arrow would spell small decimals with an exponent."""
    texts = ticks.cast(TEXT)
    if places <= 0:
        return pc.if_else(pc.equal(texts, "0"), texts, joined(texts, "0" * -places))
    digits = pc.utf8_lpad(pc.utf8_ltrim(texts, "-"), places + 1, "0")
    return joined(pc.utf8_rtrim(texts, "0123456789"), pc.utf8_replace_slice(digits, -places, -places, "."))


def _texts(values: pa.Array) -> pa.Array:
    """Spell values that are not nested, as both formats do."""
    kind = values.type
    if is_bytes(kind):
        return _hexadecimal(values)
    if pa.types.is_duration(kind):
        seconds = _fixed_point(values.cast(pa.int64()), 3 * ("s", "ms", "us", "ns").index(kind.unit))
        return pc.replace_substring(joined("PT", seconds, "S"), "PT-", "-PT")
    if pa.types.is_decimal(kind):
        return _fixed_point(values.view(getattr(pa, f"decimal{kind.bit_width}")(kind.precision, 0)), kind.scale)
    return (values.cast(pa.float32()) if pa.types.is_float16(kind) else values).cast(TEXT)


def csv_cells(column: pa.Array, formula_guard: bool) -> pa.Array:
    """Give the cells of a column, with text in quotes."""
    values = decoded(column)
    texts = _texts(values)
    if is_text(values.type) or pa.types.is_duration(values.type):
        texts = joined('"', pc.replace_substring(_escape_formulas(texts) if formula_guard else texts, '"', '""'), '"')
    return texts


def _json_strings(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
    if any_match(texts, r"(?s).*[\x00-\x1f].*"):
        for code in np.intersect1d(np.frombuffer(concatenated(texts.drop_null()), np.uint8), np.arange(32)):
            texts = pc.replace_substring(texts, chr(code), f"\\u{code:04x}")
    return joined('"', texts, '"')


def _with_commas(lengths: np.ndarray, items: pa.Array, nulls: pa.Array) -> pa.Array:
    return pc.binary_join(make_lists(lengths, items, nulls), pa.scalar(",", TEXT))


def _has_text_keys(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) and is_string(decoded_type(kind.key_type))


def _json_members(maps: pa.Array, taken: Sequence[str] = ()) -> pa.Array:
    """Give the entries of each map as the inside of an object. A sampled key may clash with a field that is `taken`."""
    lengths, entries = list_parts(maps)
    keys, owners = decoded(entries.field(0)).cast(TEXT), np.repeat(np.arange(len(maps)), lengths)
    if pa.table([owners, keys], ["owner", "key"]).group_by(["owner", "key"]).aggregate([]).num_rows < len(keys):
        raise NestcodecError("A map has the same key twice, which a JSON object cannot hold. Write Parquet instead.")
    kept = ~np.asarray(pc.is_in(keys, pa.array(taken, TEXT)))
    members = joined(_json_strings(keys), ":", json_texts(entries.field(1))).filter(kept)
    return _with_commas(np.bincount(owners[kept], minlength=len(maps)), members, maps.is_null())


def _json_objects(values: pa.StructArray) -> pa.Array:
    names = values.type.names
    members = [pa.repeat(pa.scalar("", TEXT), len(values))]
    for name, key, field in zip(names, _json_strings(pa.array(names, TEXT)).to_pylist(), values.flatten(), strict=True):
        if name == OTHER_KEYS and _has_text_keys(field.type):
            others = _json_members(field, names).fill_null("")
            members.append(pc.if_else(pc.equal(others, ""), others, joined(",", others)))
        else:
            members += [f",{key}:", json_texts(field)]
    return pc.if_else(values.is_valid(), joined("{", pc.ascii_ltrim(joined(*members), ","), "}"), None)


def _json_or_null(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_struct(kind):
        return _json_objects(values)
    if _has_text_keys(kind):
        return joined("{", _json_members(values), "}")
    if is_list(kind):
        lengths, items = list_parts(values)
        return joined("[", _with_commas(lengths, json_texts(items), values.is_null()), "]")
    texts = _texts(values)
    if is_text(kind) or pa.types.is_duration(kind):
        return _json_strings(texts)
    if pa.types.is_temporal(kind):
        iso = pc.replace_substring(texts, " ", "T")
        return joined('"', pc.replace_substring_regex(iso, r"(T.*[-+]\d\d)(\d\d)$", r"\1:\2"), '"')
    if pa.types.is_floating(kind):  # JSON has no literals for NaN and the infinities
        words = pc.index_in(texts, pa.array(["nan", "-nan", "inf", "-inf"], TEXT))
        numbers = pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), joined(texts, ".0"), texts)
        return pc.coalesce(pa.array(['"NaN"', '"NaN"', '"Infinity"', '"-Infinity"'], TEXT).take(words), numbers)
    return texts


def json_texts(array: pa.Array) -> pa.Array:
    """Give each value as a JSON document, with every digit of its numbers."""
    return _json_or_null(decoded(array)).fill_null("null")
