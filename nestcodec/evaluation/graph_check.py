"""Find dependencies in the data that a causal graph cannot produce.

A graph implies that each field is independent of the earlier fields that are not its parents, given its parents and
everything that reaches its struct. Each such claim is tested on the data alone, without a model.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from math import erfc, sqrt

import numpy as np
import pyarrow as pa

from nestcodec.common.names import Path, dotted, is_inside
from nestcodec.evaluation import views
from nestcodec.evaluation.independence import Conditioned, Variable, variable
from nestcodec.evaluation.levels import Column, Level, read_levels, subsample
from nestcodec.rules.rows import Field, calendar_part, calendar_parts

Parents = Mapping[Path, Mapping[str, Collection[str]]]

_SIGNIFICANCE = 1e-3
_WEAKEST = 0.06
_GROSS = 0.15
_GROSS_SIGNIFICANCE = 1e-6

# Bounds on the work.
_ROWS = 8_000
_BYTES = 16_000_000
_CELLS = 2_000_000  # Rows times columns, in one struct.
_WORK = 1.5e10  # Multiplications in the regressions, over all fields.
_CLAIMS = 500
_OUTCOME_FEATURES = 48
_CANDIDATE_FEATURES = 64
_CONFIRMATIONS = 120
_FEWEST_ROWS = 50

_SUMMARIES = (views.first, views.last, views.mean, views.share, views.total, views.least, views.most, views.spread)


@dataclass(frozen=True)
class Finding:
    """Two fields that depend on each other though the graph says that they should not."""

    first: str
    second: str
    strength: float  # A partial correlation, from 0 to 1.
    p_value: float  # Corrected for the number of tests.

    @property
    def gross(self) -> bool:
        """Whether it is strong and certain enough to put the model's answers in doubt."""
        return self.strength >= _GROSS and self.p_value <= _GROSS_SIGNIFICANCE

    def __str__(self) -> str:
        chance = "p < 1e-12" if self.p_value < 1e-12 else f"p = {self.p_value:.0e}"
        return (
            f"{self.first!r} and {self.second!r} depend on each other more than the graph allows (partial correlation "
            f"{self.strength:.2f}, {chance}). Add the edge {self.first} -> {self.second} or its reverse, "
            "or the field that causes both."
        )


@dataclass(frozen=True)
class _Claim:
    """That a field of the struct at `path` is independent of some `others`, given its `parents`."""

    path: Path
    field: str
    parents: Collection[str]
    others: list[str]


def check_graph(table: pa.Table, parents: Parents) -> list[Finding]:
    """Report the dependencies that the graph cannot produce, strongest first.

    `parents` has an entry for each causal struct, keyed by its path of field names: `()` for the root, and
    `("visits",)` for the items of a list. The entry maps the struct's fields, in topological order, to their parents
    among their siblings. Fields that it omits are ignored.

    >>> cause, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> table = pa.table({"dose": cause, "response": cause + noise})
    >>> check_graph(table, {(): {"dose": [], "response": ["dose"]}})
    []
    >>> [(found.first, found.second, found.gross) for found in check_graph(table, {(): {"dose": [], "response": []}})]
    [('dose', 'response', True)]
    """
    claims = list(_claims(parents))
    if not claims or not table.num_rows:
        return []
    rng = np.random.default_rng(0)
    claims = [claims[index] for index in np.sort(rng.permutation(len(claims))[:_CLAIMS])]
    paths = list(dict.fromkeys(claim.path for claim in claims))
    root = read_levels(subsample(table, _ROWS, _BYTES, rng))
    findings: list[Finding] = []
    tests = 0
    for path in paths:
        own = [claim for claim in claims if claim.path == path]
        struct = _Struct(root, path, parents, _CELLS // len(paths), rng)
        for claim in own:
            found, count = struct.test(claim, _WORK / len(claims), max(1, _CONFIRMATIONS // len(claims)))
            findings, tests = findings + found, tests + count
    corrected = [replace(finding, p_value=min(finding.p_value * tests, 1.0)) for finding in findings]
    return sorted((one for one in corrected if one.p_value <= _SIGNIFICANCE), key=lambda one: -one.strength)


def _claims(parents: Parents) -> Iterator[_Claim]:
    for path, graph in parents.items():
        order = list(graph)
        for index, field in enumerate(order):
            causes = set(graph[field])
            if others := [name for name in order[:index] if name not in causes]:
                yield _Claim(path, field, graph[field], others)


class _Struct:
    """The fields of one struct, and all that reaches it, on a sample of the rows in which it is not null."""

    def __init__(self, root: Level, path: Path, parents: Parents, cells: int, rng: np.random.Generator) -> None:
        level = [level for level in root.walk() if is_inside(path, level.path)][-1]
        own = [column for column in views.described(level, _SUMMARIES) if _field_of(column, path) in parents[path]]
        context = _reaching(level, path, parents)
        present = np.ones(len(level), bool)
        for column in level.columns:
            if column.view == "present" and is_inside(path, column.path):
                present &= column.values == 1
        count = np.clip(cells // max(len(own) + len(context), 1), 1_000, _ROWS)
        rows = rng.permutation(np.flatnonzero(present))[:count]
        self._rng = rng
        self._record = level.record[rows]
        self._fields: dict[str | None, list[Variable]] = {name: [] for name in parents[path]}
        self._context: list[Variable] = []
        if len(rows) >= _FEWEST_ROWS:
            self._context = [variable(column.at(rows)) for column in context]
            for column in [*own, *(part for one in own for part in _cycles(one))]:
                self._fields[_field_of(column, path)].append(variable(column.at(rows)))
        # All the features in one array, so that a field can be screened against them in one product.
        owned = [(name, feature) for name, each in self._fields.items() for one in each for feature in one.tested]
        self._owners = np.array([name for name, _ in owned], str)
        self._features = np.array([feature for _, feature in owned], np.float32).reshape(len(owned), len(rows))

    def test(self, claim: _Claim, work: float, limit: int) -> tuple[list[Finding], int]:
        """Give up to `limit` findings, with uncorrected p-values, and the number of tests that they were among."""
        conditions = self._context + [one for name in claim.parents for one in self._fields.get(name, [])]
        terms = 1 + sum(len(one.linear) for one in conditions)
        breadth = terms + min(200, 12 * len(conditions))
        covered = np.logical_and.reduce([np.ones(len(self._record), bool), *(one.is_covered for one in conditions)])
        rows = np.flatnonzero(covered)[: int(work / (breadth * (breadth + 2 * _CANDIDATE_FEATURES)))]
        outcomes = np.flatnonzero(self._owners == claim.field)
        candidates = np.flatnonzero(np.isin(self._owners, claim.others))
        # Leaving out a condition would invent dependencies, so a claim with too many goes untested.
        if len(rows) < max(_FEWEST_ROWS, 3 * terms) or not len(outcomes) or not len(candidates):
            return [], 0
        tests = len(outcomes) * len(candidates)
        if len(outcomes) > _OUTCOME_FEATURES:
            related = np.abs(self._features[outcomes] @ self._features[candidates].T).max(axis=1)
            outcomes = outcomes[np.argsort(-related)[:_OUTCOME_FEATURES]]
        conditions = [one.at(slice(len(rows)) if covered.all() else rows) for one in conditions]
        fit = Conditioned(self._take(outcomes, rows), conditions, self._record[rows])
        if len(candidates) > _CANDIDATE_FEATURES:
            left = np.zeros((len(outcomes), len(covered)), np.float32)
            left[:, rows] = fit.left
            related = np.abs(self._features[: candidates[-1] + 1] @ left.T).max(axis=1)
            candidates = candidates[np.argsort(-related[candidates])[:_CANDIDATE_FEATURES]]
        features = self._take(candidates, rows)
        strength, z = fit.test(features)

        suspects: dict[str, tuple[int, int]] = {}
        passed = np.argwhere((strength >= _WEAKEST) & (z > 4))
        promise = strength * np.minimum(z, 15)  # The strongest, among those that are sure to be confirmed.
        for outcome, candidate in passed[np.argsort(-promise[*passed.T])]:
            if _p_value(z[outcome, candidate]) * tests <= _SIGNIFICANCE:
                suspects.setdefault(str(self._owners[candidates[candidate]]), (outcome, candidate))
        findings = []
        for name, (outcome, candidate) in list(suspects.items())[:limit]:
            size, score = fit.confirm(outcome, features[candidate], self._rng)
            if size >= _WEAKEST:
                first, second = (dotted((*claim.path, field)) for field in (name, claim.field))
                findings.append(Finding(first, second, min(size, 1.0), _p_value(score)))
        return findings, tests

    def _take(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._features[features].take(rows, axis=1).astype(float)


def _cycles(column: Column) -> Iterator[Column]:
    """A time may act by its hour, weekday or month, which no smooth function of it shows."""
    parts = {"hour", "weekday", "month"}.intersection(calendar_parts(column.type) if not column.view else ())
    return (column.derived(part, calendar_part(Field(column.values, column.type), part)) for part in sorted(parts))


def _p_value(z: float) -> float:
    return erfc(z / sqrt(2))


def _field_of(column: Column, path: Path) -> str | None:
    """Name the field of the struct at `path` that holds this column, if one does."""
    return column.path[len(path)] if is_inside(column.path, path) and column.path != path else None


def _reaching(level: Level, path: Path, parents: Parents) -> list[Column]:
    """Give, for each row of the level, the parents of every field that encloses `path`, and the earlier items."""
    columns = []
    described = views.described(level, _SUMMARIES) if path else []
    for depth in range(len(level.path), len(path)):
        outer, inner = path[:depth], path[depth]
        if inner in parents.get(outer, {}):
            causes = set(parents[outer][inner])
        else:  # A struct without a graph conditions each field on all the earlier ones.
            order = [name for name in (_field_of(column, outer) for column in level.columns) if name is not None]
            causes = set(order[: order.index(inner)] if inner in order else order)
        columns += [column for column in described if _field_of(column, outer) in causes]
    if level.parent is None:
        return columns
    placed = parents.get(level.path)
    for column in described:
        if placed is None or _field_of(column, level.path) in (None, *placed):
            columns += [views.previous(level, column), views.earlier_mean(level, column)]
            columns += [] if column.is_category else [views.previous(level, column, 2)]
    columns.append(Column(level.path, level.name, level.position.astype(float), pa.int64(), view="position"))
    return columns + [column.at(level.owner) for column in _reaching(level.parent, level.path, parents)]
