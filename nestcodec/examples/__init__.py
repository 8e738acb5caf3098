"""Simulated data whose causal truth is known, for trying things out and for checking answers.

Each simulator has a `graph` and a `sample(n, do=None, seed=0)`. Its noise does not depend on `do`, so one seed with
and without an intervention gives the same records in both worlds: their true counterfactuals.

>>> from nestcodec.examples import loan
>>> factual, richer = loan.sample(100, seed=1), loan.sample(100, do={"I": 6.0}, seed=1)
>>> factual["A"].equals(richer["A"]), factual["S"].equals(richer["S"])
(True, False)
"""

from nestcodec.examples.applied import crops, dosing, insurance, markets, shop, wages
from nestcodec.examples.follow_up import cohort
from nestcodec.examples.nested import clinic
from nestcodec.examples.published import collider, loan, mgraph
from nestcodec.examples.simulator import Simulator

FLAT: dict[str, Simulator] = {
    "collider": collider,
    "mgraph": mgraph,
    "loan": loan,
    "wages": wages,
    "insurance": insurance,
    "dosing": dosing,
    "markets": markets,
    "crops": crops,
    "shop": shop,
}

__all__ = [
    "FLAT", "Simulator", "clinic", "cohort", "collider", "crops", "dosing", "insurance", "loan", "markets", "mgraph",
    "shop", "wages",
]  # fmt: skip
