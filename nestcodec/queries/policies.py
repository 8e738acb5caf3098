"""What a policy prescribes for each record or item, given that row's own past."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec import expressions
from nestcodec.codecs.plan import Action
from nestcodec.common.arrays import is_number, positions, valid_rows
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError, warn
from nestcodec.expressions import Expression, Moment, Values, call, field
from nestcodec.expressions.arithmetic import as_floats, described
from nestcodec.nn.noise import Noise
from nestcodec.queries.causality import precedes
from nestcodec.queries.values import Policy
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.instructions import Instruction, Planning
from nestcodec.schemas.conversion import converted
from nestcodec.schemas.paths import Route, Span, Target, every_item, find, names
from nestcodec.schemas.stand_ins import field_seed

_STRAYS = 0.05  # the share of values at each end that may leave the training range without a warning


def prescribed(policy: Policy, path: Any, records: pa.Array, root: Binding) -> Values:
    """Give what a policy for the field at `path` prescribes in each of its rows of `records`, from that row's past.

    `records` is a plain struct array, as `Core.parts` gives, and `root` a model's `core.root`, whose graph says what
    the past is. The result has a value of the field for each record, or for each item of the field's innermost list;
    for a random policy, the probability of true or 1. It is null where the policy leaves the field alone: outside the
    path's positions, and where the rule is null.
    """
    return Rule.read(policy, find(path, root.type, "`do`").items(), root).evaluate(records)


@dataclass(frozen=True, eq=False)
class Rule:
    """A policy for one field of one model.

    Attributes:
        level: the list for whose items it has values.
        no_and_yes: the field's values for false and true, if the rule gives a condition or a probability.
    """

    target: Target
    expression: Expression
    level: Route
    random: bool
    no_and_yes: pa.Array | None

    @staticmethod
    def read(policy: Policy, target: Target, root: Binding) -> Rule:
        if pa.types.is_nested(target.type):
            raise target.error("a Policy sets a single value. Give one to each of its fields.")
        role = _role(target)
        moment = Moment(root.type, target.steps, partial(precedes, root, effect=target.path), role)
        expression = moment.read(policy.rule)
        keys = {one.path for one in root.walk() if one.is_key}
        for path in keys.intersection(expressions.fields_read(expression, root.type, role)):
            raise NestcodecError(f"{role} reads {dotted(path)!r}, a key whose values are made up. Use a PerRecord.")
        check = partial(check_category, root)
        kind = expressions.type_check(expression, root.type, role, check, moment.level).array.type
        if policy.random and not (is_number(kind) or pa.types.is_boolean(kind)):
            raise NestcodecError(f"{role} is random, so its rule must give a probability, not {described(kind)}.")
        is_binary = policy.random or pa.types.is_boolean(kind)
        return Rule(target, expression, moment.level, policy.random, _two_values(root, target) if is_binary else None)

    @cached_property
    def reads_itself(self) -> bool:
        return any(
            part.function == "field" and names(part.value) == self.target.path for part in self.expression.walk()
        )

    def applies(self, values: Values) -> np.ndarray:
        """Mark the rows that are at the policy's positions."""
        spans = (step for step in self.target.steps if isinstance(step, Span))
        within = np.ones(len(values.array), bool)
        for depth, (span, owner) in enumerate(zip(spans, values.owners, strict=True), 1):
            within &= span.holds(positions(np.bincount(owner)))[values.rows_at(depth)]
        return within

    def _results(self, records: pa.Array) -> Values:
        values = expressions.evaluate(self.expression, records, _role(self.target), self.level)
        rows = pa.array(np.arange(len(values.array)), mask=~self.applies(values))
        return values._replace(array=values.array.take(rows), source=None)

    def evaluate(self, records: pa.Array) -> Values:
        """Give what `prescribed` does."""
        values = self._results(records)
        if not self.random:
            return values._replace(array=self._in_type(values.array))
        chances = as_floats(values.array)
        if len(wrong := chances.filter(pc.or_(pc.less(chances, 0), pc.greater(chances, 1)))):
            raise NestcodecError(f"{_role(self.target)} gives {wrong[0]} as a probability. Keep it from 0 to 1.")
        return values._replace(array=chances)

    def decide(self, records: pa.Array, seed: int, numbers: np.ndarray) -> Values:
        """Give the values to set in the records whose noise has these numbers.

        Their pasts may be ones that the policy would never lead to, so a result that does not fit is made to.
        """
        values = self._results(records)
        if self.random:
            chosen = pc.less(pa.array(self._uniforms(values, seed, numbers)), as_floats(values.array))
            return values._replace(array=self._in_type(chosen))
        try:
            return values._replace(array=self._in_type(values.array))
        except NestcodecError:
            if not (is_number(values.array.type) and is_number(self.target.type)):
                raise
            return values._replace(array=values.array.cast(self.target.type, safe=False))

    def _uniforms(self, values: Values, seed: int, numbers: np.ndarray) -> np.ndarray:
        """Hash the seed, the field, the record's number and the list positions, as the sampler's own noise does."""
        keys = Noise.for_records(seed ^ field_seed(self.target.path), numbers).bits()
        for owner in values.owners:
            keys = Noise(keys[owner], positions(np.bincount(owner)).astype(np.uint32)).bits()
        return np.asarray(Noise(keys, np.zeros_like(keys)).uniform(), np.float64)

    def _in_type(self, results: pa.Array) -> pa.Array:
        if self.no_and_yes is not None:
            return self.no_and_yes.take(results.cast(pa.int8()))
        if pa.types.is_floating(self.target.type) and is_number(results.type):
            results = as_floats(results)
        try:
            return converted(results, self.target.type, self.target.path)
        except NestcodecError as error:
            remedy = " The rule can use round()." * (is_number(results.type) and is_number(self.target.type))
            raise NestcodecError(f"{_role(self.target)} gives a value that does not fit. {error}{remedy}") from None


@dataclass
class Audit:
    """Refuses or warns of what a policy did in the records of one query."""

    rule: Rule
    root: Binding
    decided: int = 0
    nulls: int = 0

    def check(self, records: pa.Array) -> None:
        values, target = self.rule.evaluate(records), self.rule.target
        chosen = values.array.drop_null()
        if len(chosen) and not self.rule.random:
            check_category(self.root, target.path, chosen)
            if not self.decided:
                self._check_range(chosen.sort())
        is_there = self.rule.applies(values)
        if len(target.steps) > 1 and isinstance(target.steps[-1], str):  # a null struct has no field to set
            absent = expressions.evaluate(call("is_null", field(*every_item(target.steps[:-1]))), records).array
            is_there &= ~absent.to_numpy(zero_copy_only=False)
        self.decided += len(chosen)
        self.nulls += int(np.sum(is_there & ~valid_rows(values.array)))

    def _check_range(self, ascending: pa.Array) -> None:
        """Judge all but the outermost values as if they had been set by hand."""
        strays = int(_STRAYS * len(ascending))
        ends = Instruction(self.rule.target.steps, Action.SET, ascending.take([strays, len(ascending) - 1 - strays]))
        self.root.instruct([ends._replace(rows=np.arange(2))], 2, Planning(checks=True))

    def warn_of_nulls(self) -> None:
        if self.nulls and call("null") not in self.rule.expression.walk():
            warn(
                f"{_role(self.rule.target)} is null in {self.nulls:,} of {self.nulls + self.decided:,} cases, in which "
                "the field is left alone. Give it a default with coalesce(RULE, VALUE), or with coalesce(RULE, null) "
                "say that this is meant."
            )


def _role(target: Target) -> str:
    return f"The policy for {dotted(target.path)!r}"


def check_category(root: Binding, path: Path, values: pa.Array) -> None:
    """Refuse values that the field at `path` can never take."""
    for binding in root.walk():
        if binding.path == path and binding.type == values.type:
            binding.check_value(values)


def _two_values(root: Binding, target: Target) -> pa.Array:
    """Give false and true, 0 and 1, or else the lesser and the greater of a field's only two numbers."""
    if pa.types.is_boolean(target.type):
        return pa.array([False, True])
    for binding in root.walk() if is_number(target.type) else ():
        if binding.path != target.path or binding.type != target.type:
            continue
        if binding.leaf is None or not is_number(binding.leaf.type) or (values := binding.leaf.usual_values) is None:
            continue
        if set(values.to_pylist()) <= {0, 1}:
            return converted(pa.array([0, 1]), target.type, target.path)
        if len(values) == 2:
            return values.sort()
    raise NestcodecError(
        f"{_role(target)} chooses between true and false, but the field is neither a boolean nor one of two numbers. "
        "Give its values, as in \"'a' if CONDITION else 'b'\", without `random`."
    )
