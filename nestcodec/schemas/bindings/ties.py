"""Formulas and ties in a model file."""

from nestcodec.codecs.formulas import Formula
from nestcodec.codecs.ties import FREE, Limit, Ties, plain_input
from nestcodec.schemas.bindings.saving import Json


def describe_formula(formula: Formula) -> Json:
    value = None if formula.value is None else list(formula.value)
    return [formula.function, value, *map(describe_formula, formula.operands)]


def restore_formula(node: Json) -> Formula:
    function, value, *operands = node
    return Formula(function, tuple(map(restore_formula, operands)), None if value is None else tuple(value))


def describe_ties(ties: Ties) -> Json:
    return {
        "start": ties.start and describe_formula(ties.start),
        "limits": [[describe_formula(formula), side, exceptions] for formula, side, exceptions in ties.limits],
        **{name: getattr(ties, name) for name in ("is_derived", "shows_gap", "precision")},
    }


def restore_ties(node: Json) -> Ties:
    if node is None:
        return FREE
    limits = tuple(Limit(restore_formula(formula), *rest) for formula, *rest in node["limits"])
    start = node["start"] and restore_formula(node["start"])
    return Ties(start, limits, node["is_derived"], node["shows_gap"], node["precision"])


def limited_by(parent: str, side: int, is_start: bool) -> Ties:
    """Give the ties of a number that never passes a sibling on the same grid, and may be measured from it."""
    formula = plain_input((parent,))
    return Ties(formula if is_start else None, (Limit(formula, side),))
