"""Reads an expression from text or from JSON. Python's parser finds the structure, and nothing is ever run."""

import ast
import difflib
import re
from functools import reduce
from itertools import pairwise
from typing import Any

import pyarrow as pa

from nestcodec.errors import NestcodecError, suggestion
from nestcodec.expressions import tree
from nestcodec.expressions.evaluator import fields_read
from nestcodec.expressions.functions import FUNCTIONS
from nestcodec.expressions.tree import CONSTANTS, KEYWORDS, NAME, PYTHON_CONSTANTS, Expression, call, field, number
from nestcodec.schemas.paths import Route, Span, is_path, known_paths, locate

MAX_CHARACTERS = 10_000
MAX_PARTS = 2_000
MAX_DEPTH = 100
_LONGEST_NAME = 300

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_QUOTED = "|".join(f"{mark}(?:[^{mark}]|{mark}{mark})*{mark}" for mark in "`'\"")
_TOKEN = re.compile(
    rf"(?P<word>{_QUOTED}|{_NUMBER}|{NAME})|(?P<items>\[\*?\])|(?P<space>\s+)|(?P<sign>[=!<>]=|[-+*/%<>()\[\].,:])|.",
    re.DOTALL,
)
_SIGNS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.Pow: "**"}
_SIGNS |= {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_SIGNS |= {ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "negate"}
_MEANT = {"=": "==", "&": "and", "|": "or", "!": "not", "~": "not", "^": "**"}
_ODD_NAMES = "A name with spaces or signs goes in backticks, and a text in quotes."
_TOO_LARGE = f"An expression has at most {MAX_CHARACTERS:,} characters and {MAX_PARTS:,} parts, {MAX_DEPTH} deep."


def parse(source: str, role: str = "The expression") -> Expression:
    """Read an expression without looking at any fields. `role` says who asks, for the error.

    >>> print(parse("any(0<visits[:4].score<=`upper limit`)"))
    any(0 < visits[:4].score and visits[:4].score <= `upper limit`)
    """
    if len(source) > MAX_CHARACTERS:
        raise NestcodecError(f"{role} is too long. {_TOO_LARGE}")
    return _Parser(source.strip(), role).parse()


def read(source: Any, root: pa.DataType, role: str = "The expression") -> Expression:
    """Parse an expression about records of this type. A path alone, or alone in a function, needs no backticks."""
    if not isinstance(source, str) or is_path(source, root):
        return field(*locate(source, root, role).route)
    path = source
    if (match := re.fullmatch(rf"({NAME})\((.+)\)", source)) and match[1] in _named_functions():
        path = match[2]
        if is_path(path, root) and FUNCTIONS[match[1]].least == 1:
            return call(match[1], field(*locate(path, root, role).route))
    try:
        expression = parse(source, role)
        fields_read(expression, root, role)
    except NestcodecError:
        if _is_mistyped_path(path, root):
            locate(path, root, role)  # refuses it, and suggests the field
        raise
    return expression


def _is_mistyped_path(source: str, root: pa.DataType) -> bool:
    """Say whether a text is plain words, or is much like a field's path and has no sign that the path lacks."""

    def signs(text: str) -> set[str]:
        return set(re.findall(rf"[^\w\s.]|\b(?:{'|'.join(KEYWORDS)})\b", text))

    if len(source) > _LONGEST_NAME:
        return False
    source = re.sub(r"\[[0-9*]*\]", "", source)  # without list positions
    similar = difflib.get_close_matches(source.casefold(), [path.casefold() for path in known_paths(root)], cutoff=0.8)
    return any(signs(source) <= signs(path) for path in ["", *similar])


def from_json(data: Any) -> Expression:
    """Undo `Expression.to_json`. Only what the parser could have made is accepted."""

    def build(part: Any) -> Expression:
        function, *rest = part
        if function == "field":
            return field(*(Span(*step) if isinstance(step, list) else step for step in rest))
        if function in ("number", "text"):
            return (number if function == "number" else tree.text)(*rest)
        return call(function, *map(build, rest))

    try:
        expression = parse(str(build(data)))
        if expression.to_json() == data:
            return expression
    except ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError:
        pass
    raise NestcodecError("A stored expression is damaged, or is from a newer nestcodec. Upgrade, or fit again.")


def _named_functions() -> list[str]:
    return [name for name in FUNCTIONS if name.isidentifier() and name not in (*KEYWORDS, "negate")]


def _unquoted(word: str) -> str:
    return word[1:-1].replace(2 * word[0], word[0])


class _Parser:
    """Python sees each name, number and text as a run of x's of the same length, and the word is read from `source`.

    So its keywords, escapes and spellings of numbers mean nothing here, and its positions are those of the source.
    """

    def __init__(self, source: str, role: str) -> None:
        self._source, self._role = source, role
        self._words: dict[int, str] = {}  # by where they end
        self._parts = 0

    def parse(self) -> Expression:
        masked = _TOKEN.sub(self._mask, self._source)
        try:
            return self._expression(ast.parse(masked, mode="eval").body, 1)
        except SyntaxError as error:
            if "never closed" in error.msg or "match" in error.msg:
                raise self._error((error.offset or 1) - 1, "this bracket has no partner. Add one.") from None
            if not error.offset or error.offset > len(masked):
                raise self._error(len(masked), "it ends too soon. Complete it.") from None
            raise self._error(error.offset - 1, f"an operator or a value is missing. {_ODD_NAMES}") from None
        except RecursionError, MemoryError:  # how Python's parser refuses deep nesting
            raise NestcodecError(f"{self._role} is nested too deeply. {_TOO_LARGE}") from None

    def _error(self, place: int | ast.expr, message: str) -> NestcodecError:
        at = place if isinstance(place, int) else place.col_offset
        shown = repr(self._source) if len(self._source) <= 120 else f"near {self._source[max(at - 30, 0) : at + 30]!r}"
        return NestcodecError(f"{self._role} {shown}, at character {at + 1}: {message}")

    def _mask(self, token: re.Match[str]) -> str:
        found = token[0]
        if token.lastgroup == "word" and found not in KEYWORDS:
            self._words[token.end()] = found
            return "x" * len(found)
        if token.lastgroup == "items":  # Python has no empty subscript, so `[]` passes as a call.
            return "()" if found == "[]" else "[:]"
        if token.lastgroup is not None:
            return " " * len(found) if token.lastgroup == "space" else found
        if found in "`'\"":
            raise self._error(token.start(), f"this {found} is never closed. Add another.")
        remedy = f"Did you mean {_MEANT[found]!r}?" if found in _MEANT else _ODD_NAMES
        raise self._error(token.start(), f"{found!r} is not an operator. {remedy}")

    def _word(self, node: ast.Name | ast.Attribute) -> str:
        word = self._words.get(node.end_col_offset or 0, "")
        if len(word) != len(node.id if isinstance(node, ast.Name) else node.attr):
            raise self._error(node, f"two words run together. {_ODD_NAMES}")
        return word

    def _expression(self, node: ast.expr, depth: int) -> Expression:
        self._parts += 1
        if depth > MAX_DEPTH or self._parts > MAX_PARTS:
            raise self._error(node, f"it is too large. {_TOO_LARGE}")

        def applied(function: str, *operands: ast.expr) -> Expression:
            return call(function, *(self._expression(operand, depth + 1) for operand in operands))

        match node:
            case ast.Name():
                return self._leaf(node)
            case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
                return applied(_SIGNS[type(sign)], left, right)
            case ast.UnaryOp(sign, operand) if type(sign) in _SIGNS:
                return applied(_SIGNS[type(sign)], operand)
            case ast.BoolOp(sign, operands):
                parts = [self._expression(operand, depth + len(operands) - 1) for operand in operands]
                return reduce(lambda left, right: call(_SIGNS[type(sign)], left, right), parts)
            case ast.IfExp(condition, value, otherwise):
                return applied("if", value, condition, otherwise)
            case ast.Compare(left, signs, others):
                pairs = zip(signs, pairwise([left, *others]), strict=True)
                parts = [self._comparison(sign, *pair, depth + len(signs)) for sign, pair in pairs]
                return reduce(lambda left, right: call("and", left, right), parts)
            case ast.Call(ast.Name() as name, operands, []) if not self._is_items(node):
                return applied(self._function(name, len(operands)), *operands)
        return field(*self._route(node))

    def _leaf(self, node: ast.Name) -> Expression:
        word = self._word(node)
        if word[0] in "'\"":
            return tree.text(_unquoted(word))
        if re.fullmatch(_NUMBER, word):
            if len(word) > 2 * tree.MAX_DIGITS or re.search(r"[eE][-+]?0*[0-9]{4}", word) or float(word) > 1e308:
                raise self._error(node, "this number is out of range. Keep within that of a 64-bit float.")
            return number(word)
        constant = PYTHON_CONSTANTS.get(word, word)
        return call(constant) if constant in CONSTANTS else field(*self._route(node))

    def _comparison(self, sign: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Expression:
        is_plain = type(sign) in _SIGNS
        others = right.elts if not is_plain and isinstance(right, ast.Tuple | ast.List) else [right]
        is_bracketed = others != [right] or self._source[: right.col_offset].rstrip().endswith("(")
        if not (is_plain or (others and is_bracketed)):
            raise self._error(right, "`in` takes values in brackets, as in (1, 2). For a list write any(LIST == x).")
        operands = [self._expression(operand, depth + isinstance(sign, ast.NotIn)) for operand in (left, *others)]
        if call("null") in operands:
            raise self._error(left, "a comparison with null is always null. Write is_null(FIELD).")
        comparison = call(_SIGNS.get(type(sign), "in"), *operands)
        return call("not", comparison) if isinstance(sign, ast.NotIn) else comparison

    def _function(self, node: ast.Name, count: int) -> str:
        name = self._word(node)
        if name not in _named_functions():
            is_spaced = self._source.startswith(" ", node.end_col_offset)  # as in `weight (kg)`
            remedy = _ODD_NAMES if is_spaced else suggestion(name, _named_functions())
            raise self._error(node, f"{name!r} is not a function. {remedy}")
        least, most = FUNCTIONS[name].least, FUNCTIONS[name].most
        if not least <= count <= (most or count):
            wanted = f"{least} or more" if most is None else least if least == most else f"{least} or {most}"
            raise self._error(node, f"{name}() takes {wanted} argument{'s' * (most != 1)}, not {count}.")
        return name

    def _is_items(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and self._source.endswith("[]", 0, node.end_col_offset)

    def _route(self, node: ast.expr) -> Route:
        match node:
            case ast.Name() | ast.Attribute() if re.fullmatch(f"{NAME}|`.*", word := self._word(node), re.DOTALL):
                outer = self._route(node.value) if isinstance(node, ast.Attribute) else ()
                return (*outer, _unquoted(word) if word[0] == "`" else word)
            case ast.Call(lists) if self._is_items(node):
                return (*self._route(lists), Span())
            case ast.Subscript(lists, ast.Slice(start, stop, None)):
                span = Span(self._position(start) if start else 0, self._position(stop) if stop else None)
                return (*self._route(lists), span)
            case ast.Subscript(lists, position):
                return (*self._route(lists), self._position(position))
            case ast.Call():
                raise self._error(node, "a function's result has no fields or positions. Write as in last(LIST.FIELD).")
        raise self._error(node, f"this is not a path, a value or a formula. {_ODD_NAMES}")

    def _position(self, node: ast.expr) -> int:
        written = self._source[node.col_offset : node.end_col_offset]
        if not re.fullmatch(r"-?[0-9]{1,15}", written):
            raise self._error(node, "a position is a whole number, and a slice has two, as in [0], [-1] or [2:4].")
        return int(written)
