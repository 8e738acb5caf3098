"""The rules that `evaluate` prints are expressions, and mean there what they mean to the rule finder."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from test_rules import PLANTED, accounts, checks, inputs, lists

from nestcodec.expressions import evaluate, parse
from nestcodec.schemas.types import as_records


def evaluated(columns):
    """Give each rule's share of real cases: by the rule finder, and by parsing its text and evaluating that."""
    table = pa.table(columns)
    records, shares = as_records(table, table.schema), {}
    for rule, check in checks(table, table).items():
        assert str(parse(rule)) == rule
        shares[rule] = check.real, pc.mean(evaluate(parse(rule), records).array).as_py()
    return shares


def exact(values):
    """The finder allows for the rounding errors of floats, and the language does not."""
    return pa.array(values).cast(pa.string()).cast(pa.decimal128(20, 2)) if values.dtype.kind == "f" else values


@pytest.mark.parametrize("rule", PLANTED)
def test_planted_rules(rule):
    table = inputs(400, np.random.default_rng(0))
    shares = evaluated({name: exact(values) for name, values in (table | {"y": PLANTED[rule](table)}).items()})
    assert rule in shares
    for printed, (found, again) in shares.items():  # The finder lets a half round either way.
        assert again == pytest.approx(found, abs=0.1 if "round" in printed else 1e-9)


def test_rules_across_lists():
    outer, lengths, lines = accounts(300, np.random.default_rng(0))
    outer, lines = ({name: exact(values) for name, values in part.items()} for part in (outer, lines))
    shares = evaluated(outer | {"lines": lists(lengths, **lines)})
    assert {"unique(lines.product)", "total == sum(lines.price * lines.quantity)"} <= set(shares)
    assert {rule for rule, pair in shares.items() if pair != (1, 1)} == set()


def test_odd_names_and_lists_within_lists():
    rng = np.random.default_rng(0)

    def several(make):
        return [make() for _ in range(rng.integers(1, 6))]

    def order():
        parts = several(lambda: int(rng.integers(1000)))
        return {"a.b": parts, "in": sum(parts), "n": len(parts)}

    def record():
        orders, grid = several(order), several(lambda: sorted(several(lambda: int(rng.integers(1000)))))
        debt = int(rng.integers(1000))
        totals = {"grand `total`": sum(each["in"] for each in orders), "2020": sum(map(sum, grid))}
        return {"my orders": orders, "grid": grid, "debt (€)": debt, "null": -3 * debt} | totals

    shares = evaluated(pa.Table.from_pylist([record() for _ in range(200)]))
    assert {
        "`my orders`.`in` == sum(`my orders`.`a.b`[])",
        "`my orders`.n == length(`my orders`.`a.b`)",
        "`grand ``total``` == sum(`my orders`.`in`)",
        "`2020` == sum(sum(grid[][]))",
        "grid[][] >= previous(grid[][])",
    } <= set(shares)
    assert any("`null`" in rule for rule in shares)
    assert set(shares.values()) == {(1, 1)}
