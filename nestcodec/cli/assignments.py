"""Reads what is typed after --do and --given."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from nestcodec.common.arrays import is_text
from nestcodec.errors import NestcodecError
from nestcodec.expressions import parse
from nestcodec.files import parse_value
from nestcodec.queries.values import PerRecord, Policy, Range, Shift
from nestcodec.schemas.paths import Target, find
from nestcodec.schemas.types import record_type


def split(text: str, signs: Sequence[str], schema: pa.Schema, option: str) -> tuple[str, Target, str, str]:
    """Give the path, its field, the sign and the value. A name may hold signs too, so each place is tried."""
    errors = []
    for match in re.finditer(f"(?=({'|'.join(map(re.escape, signs))}))", text):
        path, value = text[: match.start()], text[match.start() + len(match[1]) :]
        for spelling in dict.fromkeys([path, path.strip()]):
            try:
                target = find(spelling, record_type(schema), option)
            except NestcodecError as error:
                errors.append(error)
            else:
                return spelling, target.items(), match[1], value if spelling == path else value.strip()
    raise errors[0] if errors else NestcodecError(f"{option} takes FIELD{' or '.join(signs)}VALUE, not {text!r}.")


def per_record(table: pa.Table | None) -> dict[str, Any]:
    return {} if table is None else {name: PerRecord(table[name]) for name in table.column_names}


def interventions(texts: Iterable[str], schema: pa.Schema, option: str = "--do") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for text in texts:
        path, target, sign, value = split(text, ("=", "+=", "-=", ":=", "~="), schema, option)
        if path in found:
            raise NestcodecError(f"{option} names {path!r} twice. Keep one.")
        if sign in (":=", "~="):
            found[path] = Policy(value, random=sign == "~=")
        else:
            found[path] = parse_value(value, target.type, path) if sign == "=" else _shift(sign, value, target, path)
    return found


def _shift(sign: str, text: str, target: Target, path: str) -> Shift:
    has_units = re.fullmatch(r"[\d.]+ *[a-z]+.*(?<!\d)", text.lower()) is not None  # as for a date held as text
    if pa.types.is_temporal(target.type) or has_units:
        kind = pa.duration("us")
    else:
        kind = pa.int64() if pa.types.is_integer(target.type) else pa.float64()
    amount = None if is_text(target.type) and not has_units else parse_value(text, kind, path)
    return Shift(-amount if sign == "-=" and amount is not None else amount)


def conditions(texts: Iterable[str], schema: pa.Schema) -> dict[str, Any]:
    """A field that is given several values may take any of them."""
    parts: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for text in texts:
        path, target, sign, value = split(text, ("=", ">=", "<="), schema, "--given")
        parts[path][sign].append(parse_value(value, target.type, path))
    found: dict[str, Any] = {}
    for path, values in parts.items():
        if "=" in values and len(values) > 1:
            raise NestcodecError(f"--given has both values and a range for {path!r}. Keep one kind.")
        if "=" in values:
            found[path] = values["="][0] if len(values["="]) == 1 else set(values["="])
        elif any(len(ends) > 1 for ends in values.values()):
            raise NestcodecError(f"--given bounds {path!r} twice on one side. Keep one.")
        else:
            found[path] = Range(*(values.get(sign, [None])[0] for sign in (">=", "<=")))
    return found


def outcome(text: str, schema: pa.Schema) -> Any:
    """FIELD=VALUE is the probability of that value. Anything else is an expression, in which no `=` stands alone."""
    if "=" not in text or text in schema.names:
        return text
    with suppress(NestcodecError):
        parse(text)
        return text
    try:
        path, target, _, value = split(text, ("=",), schema, "The outcome")
    except NestcodecError:
        if re.search("[<>!=]=", text):  # a faulty expression, of which the library says more
            return text
        raise
    return {path: parse_value(value, target.type, path)}
