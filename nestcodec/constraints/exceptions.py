"""Counts a rule's exceptions, as far as the five-record rule lets a model show them."""

import numpy as np

from nestcodec.constraints.tree import Tree
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.rules import Rows, Rule
from nestcodec.rules.expressions import evaluate


def count_shown(tree: Tree, rows: Rows, are_odd: np.ndarray) -> int:
    """Count the odd rows, unless too few people have them."""
    return int(are_odd.sum()) * (len(np.unique(tree.people(rows)[are_odd])) >= MIN_RECORDS)


def exceptions_to(tree: Tree, name: str, rule: Rule) -> tuple[int, float]:
    """Give their number, and their share of the rows to which the rule applies."""
    outcomes = evaluate(rule.condition, rows := tree.rows_of(name))
    count = count_shown(tree, rows, outcomes == 0)
    return count, count / max(int(np.sum(outcomes >= 0)), 1)
