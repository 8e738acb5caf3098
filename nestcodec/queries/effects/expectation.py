"""An outcome's mean given its field's parents, which has none of the noise of drawing that field."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.plan import Action
from nestcodec.codecs.protocol import Params, Part
from nestcodec.codecs.values import Code, Number, count_rows
from nestcodec.common.arrays import is_number
from nestcodec.common.names import Path, is_inside
from nestcodec.expressions.arithmetic import as_floats
from nestcodec.nn.compiling import Effort, jit
from nestcodec.nn.types import Array, Tree
from nestcodec.queries.core import Core
from nestcodec.queries.effects.baseline import Baseline, placeholder
from nestcodec.queries.effects.follow_up import Endpoint
from nestcodec.queries.effects.outcomes import Outcome, records_holding
from nestcodec.runtime.batches import batch, cut, record_sizes
from nestcodec.runtime.compiled import distribution
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.category import CategoryBinding
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.bindings.optional import OptionalBinding
from nestcodec.schemas.bindings.rendering import Rendering
from nestcodec.schemas.bindings.struct import StructBinding

# Whether a comparison with a constant holds below it, at it and above it.
_SIDES = {"<": (1, 0, 0), "<=": (1, 1, 0), "==": (0, 1, 0), "!=": (1, 0, 1), ">=": (0, 1, 1), ">": (0, 0, 1)}


class _Mean(NamedTuple):
    """The mean is `weights` times the terms that the device gives for a leaf's distribution, plus `offset`."""

    terms: Callable[[Part, int], list[Array]]
    weights: np.ndarray
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Expectation:
    """Serves an outcome that reads one field outside any list: a class, a number, or a number against a constant."""

    core: Core
    outcome: Outcome
    path: Path
    mean: _Mean
    terms: Callable[[Params, Tree], Array]  # of encoded records

    @staticmethod
    def of(core: Core, outcome: Outcome | Endpoint) -> Expectation | None:
        if not isinstance(outcome, Outcome) or len(set(outcome.routes(core.type))) > 1:
            return None
        way = list(_way(core.root, outcome.fields[0]))
        leaf = way[-1][1]
        if not isinstance(leaf, CategoryBinding | NumberBinding) or outcome.routes(core.type)[0] != leaf.path:
            return None
        if outcome.measure(records_holding(leaf.path, pa.nulls(1, leaf.type)))[1].any():
            return None  # a null counts too
        mean = _of_classes(leaf, outcome) if isinstance(leaf, CategoryBinding) else _of_numbers(leaf, outcome)
        if mean is None:
            return None

        def terms(params: Params, x: Tree) -> Array:
            part = Part(core.root.codec, params["codec"], distribution(core.root.codec, params, x))
            for name, _ in way:
                part = part.codec.parts(part.params, part.distribution)[name]
            return jnp.stack(mean.terms(part, count_rows(x)))

        return Expectation(core, outcome, leaf.path, mean, jit(terms, Effort.SOME))

    def measure(self, records: pa.Array) -> np.ndarray:
        """Give what `Outcome.measure` does, with the mean in place of each value that is not null."""
        core, measured, value = self.core, self.outcome.measure(records), self.core.root.encode(records)
        for run, shape in cut(record_sizes(value), np.arange(len(records)), core.sizing.scoring):
            terms = jax.device_get(self.terms(core.compiled.params, batch(value, run, shape).value))
            measured[0, run] = measured[1, run] * (self.mean.weights @ terms[:, : len(run)] + self.mean.offset)
        return measured

    def settles(self, arm: Sequence[Instruction], baseline: Baseline) -> bool:
        """Whether each parent of the outcome is held or set, so that nothing needs drawing."""
        name, *inner = self.path
        fixed = {one.steps[0] for one in arm if _sets_column(one)}
        parents = self.core.root.codec.parents[name]
        is_known = all(parent in fixed or baseline.holds_all_of(parent) for parent in parents)
        return is_known and not inner and all(one.steps[0] != name and _sets_column(one) for one in arm)

    def under(self, arm: Sequence[Instruction], records: pa.Array) -> np.ndarray:
        """Give each record's mean in an arm that `settles` it."""
        core, (name,), rows = self.core, self.path, np.arange(len(records))
        core.sampler(0, arm)  # refuses or warns of the values
        columns = dict(zip(records.type.names, records.flatten(), strict=True))
        columns |= {str(one.steps[0]): one.options.take(rows * one.per_record) for one in arm}
        columns[name] = placeholder(core.root.parts[name].content).take(0 * rows)
        return self.measure(pa.StructArray.from_arrays(list(columns.values()), list(columns)))[0]


def _sets_column(instruction: Instruction) -> bool:
    return instruction.action == Action.SET and len(instruction.steps) == 1 and instruction.policy is None


def _way(binding: Binding, path: Path) -> Iterator[tuple[str, Binding]]:
    """Give the parts that lead to a field, as far as they go through structs and nulls."""
    while isinstance(binding, StructBinding | OptionalBinding):
        name, binding = next((name, part) for name, part in binding.parts.items() if is_inside(path, part.path))
        yield name, binding
        if binding.path == path and not isinstance(binding, OptionalBinding):
            return


def _of_classes(binding: CategoryBinding, outcome: Outcome) -> _Mean | None:
    classes = Code(np.arange(RARE, len(binding.labels) + 1, dtype=np.int32))
    values, found, _ = outcome.measure(records_holding(binding.path, binding.to_arrow(classes, Rendering(0))))
    differing = np.flatnonzero(values != values[RARE]).astype(np.int32)

    def shares(part: Part, rows: int) -> list[Array]:
        def share(number: Array) -> Array:
            return jnp.exp(binding.codec.log_prob(part.params, Code(jnp.full(rows, number)), part.distribution))

        return list(jax.lax.map(share, differing))

    return _Mean(shares, values[differing] - values[RARE], values[RARE]) if found.all() and len(differing) else None


def _of_numbers(binding: NumberBinding, outcome: Outcome) -> _Mean | None:
    expression, grid = outcome.expression, binding.grid
    if expression.function == "field" and outcome.equals is None:
        weights, offset = np.full(2, grid.unit / 10.0**grid.decimals), float(grid.origin) / 10.0**grid.decimals
        return _Mean(lambda part, _: list(binding.codec.mean(part.params, part.distribution)), weights, offset)
    if not is_number(binding.type):
        return None
    if expression.function == "field":
        return _comparison(binding, "==", outcome.equals)
    is_comparison = expression.function in _SIDES and expression.operands[0].function == "field"
    if not is_comparison or expression.operands[1].fields or outcome.equals is not None:
        return None
    return _comparison(binding, expression.function, expressions.evaluate(expression.operands[1], pa.array([{}])).array)


def _comparison(binding: NumberBinding, operator: str, constant: pa.Array) -> _Mean:
    number = binding.grid.measure(as_floats(constant).to_numpy(zero_copy_only=False))[0]
    ends = (np.ceil(number), np.floor(number)) if binding.grid.whole else (number, number)

    def sides(part: Part, rows: int) -> list[Array]:
        below, up_to = (
            binding.codec.cdf(part.params, Number.split(np.full(rows, ends[k])), part.distribution)[k] for k in (0, 1)
        )
        return [below, up_to - below, 1 - up_to]

    return _Mean(sides, np.array(_SIDES[operator], float))
