"""The language of outcomes and rules: a tree of plain data, its parser, and its evaluation on Arrow records."""

from nestcodec.expressions.evaluator import CategoryCheck, Values, evaluate, fields_read, type_check
from nestcodec.expressions.functions import FUNCTIONS, Function, Reach
from nestcodec.expressions.history import Moment
from nestcodec.expressions.parser import from_json, parse, read
from nestcodec.expressions.tree import Expression, call, field, number, text

__all__ = [
    "FUNCTIONS",
    "CategoryCheck",
    "Expression",
    "Function",
    "Moment",
    "Reach",
    "Values",
    "call",
    "evaluate",
    "field",
    "fields_read",
    "from_json",
    "number",
    "parse",
    "read",
    "text",
    "type_check",
]
