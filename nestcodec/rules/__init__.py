"""The rules that hold in a table: equations, orders, dependencies and calendars, within and across lists."""

from nestcodec.rules.finder import find_rules
from nestcodec.rules.rows import Field, Rows
from nestcodec.rules.rule import Rule

__all__ = ["Field", "Rows", "Rule", "find_rules"]
