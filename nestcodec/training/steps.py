"""The training step: a gradient, the optimiser's update, and the average of the weights. Axis: W weights.

One compiled call takes several steps, because XLA allocates its scratch memory anew for each call. For a wide table,
that takes as long as a step.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from nestcodec.codecs import Codec
from nestcodec.nn.compiling import Effort, in_32_bits, jit, put
from nestcodec.nn.roles import rate_multiplier
from nestcodec.nn.types import Array, Tree
from nestcodec.runtime.batches import Batch
from nestcodec.training.gradients import DEVICE_AXIS, estimated_gradient, exact_gradient
from nestcodec.training.layout import ParameterLayout, flatten
from nestcodec.training.objective import Objective, laplace_costs, laplace_gradient
from nestcodec.training.optimiser import PEAK_RATE, flat_eigenbasis_adam
from nestcodec.training.processes import summed
from nestcodec.training.trainer import Trainer

_STEPS_A_CALL = 8  # which makes the cost of a call small; a stack that is not full still copies this many batches
_AVERAGING = 15  # the average spans about a fifteenth of the steps so far: enough to smooth noise, and not to lag
_TREES_KEPT_COMPILED = 4  # compiled code takes memory, and few programs alternate between more


class TrainState(NamedTuple):
    weights: Array  # [W]
    average: Array  # [W], of recent weights: what is validated and kept
    averaged: Array  # the number of steps in that average
    opt_state: optax.OptState


class Constants(NamedTuple):
    """What differs between two fits of one tree. They are arguments, so that refits share compiled code."""

    fixed_tables: list[Array]
    records: Array
    batch_size: Array
    laplace_costs: Array  # [W]
    rate_multipliers: Array  # [W]
    key_data: Array  # of this process's random key

    @staticmethod
    def of(
        layout: ParameterLayout, fixed_tables: list[Array], records: float, batch_size: float, seed: int
    ) -> Constants:
        return Constants(
            fixed_tables,
            np.array(records, np.float32),
            np.array(batch_size, np.float32),
            laplace_costs(layout, records),
            layout.per_weight(lambda segment: rate_multiplier(segment.name, segment.shape)),
            np.random.SeedSequence(seed, spawn_key=[jax.process_index()]).generate_state(2),
        )


class StackedBatches(NamedTuple):
    """Batches of one shape on a leading axis. Only the first `size` are used."""

    batches: Batch
    size: Array


class StepOutput(NamedTuple):
    state: TrainState
    loss: Array  # summed over the records of all the steps
    gradient: Array  # [W], of the last step


class CompiledSteps(NamedTuple):
    optimizer: optax.GradientTransformationExtraArgs  # on the flat vector
    run_steps: Callable[..., StepOutput]
    apply_gradient: Callable[..., TrainState]


def _stacked(batches: Iterable[Batch], depth: int) -> Iterator[StackedBatches]:
    for _, of_one_shape in groupby(batches, lambda batch: [array.shape for array in jax.tree.leaves(batch)]):
        while some := list(islice(of_one_shape, depth)):
            padded = some + some[:1] * (depth - len(some))
            yield StackedBatches(jax.tree.map(lambda *arrays: np.stack(arrays), *padded), np.array(len(some), np.int32))


def _on_vector(
    optimizer: optax.GradientTransformation, layout: ParameterLayout
) -> optax.GradientTransformationExtraArgs:
    """Show an optimiser the tree of parameters, whose shapes and names it may need."""
    on_tree = optax.with_extra_args_support(optimizer)

    def update(gradient: Array, state: Tree, weights: Array, *, data_gradient: Array) -> tuple[Array, Tree]:
        gradient, weights, data_gradient = map(layout.unflatten, (gradient, weights, data_gradient))
        updates, state = on_tree.update(gradient, state, weights, data_gradient=data_gradient)
        return flatten(updates), state

    init = jit(lambda weights: on_tree.init(layout.unflatten(weights)), Effort.NONE)
    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


@lru_cache(maxsize=_TREES_KEPT_COMPILED)
def _compile(codec: Codec, layout: ParameterLayout, trainer: Trainer, mesh: Mesh, effort: Effort) -> CompiledSteps:
    optimizer = flat_eigenbasis_adam(layout) if trainer.optimizer is None else _on_vector(trainer.optimizer, layout)

    def apply_gradient(state: TrainState, constants: Constants, gradient: Array, rate: Array) -> TrainState:
        with_prior = gradient + laplace_gradient(constants.laplace_costs, state.weights)
        updates, opt_state = optimizer.update(with_prior, state.opt_state, state.weights, data_gradient=gradient)
        weights, count = state.weights + rate * constants.rate_multipliers * updates, state.averaged + 1
        average = optax.incremental_update(weights, state.average, jnp.minimum(1.0, _AVERAGING / count))
        return TrainState(weights, average, count, opt_state)

    def run_steps(
        state: TrainState, constants: Constants, stack: StackedBatches, first_step: Array, rates: Array
    ) -> StepOutput:
        objective = Objective(codec, layout, constants.fixed_tables, constants.records, constants.batch_size)

        def step(number: Array, done: StepOutput) -> StepOutput:
            batch = jax.tree.map(lambda array: array[number], stack.batches)
            params = layout.unflatten(done.state.weights)
            if trainer.gradient is None:
                estimate = exact_gradient(objective, params, batch, mesh)
            else:
                process_key = jax.random.wrap_key_data(jnp.asarray(constants.key_data), impl="threefry2x32")
                key = jax.random.fold_in(process_key, first_step + number)
                estimate = estimated_gradient(trainer.gradient, objective, params, batch, key, mesh)
            gradient = flatten(estimate.gradient)
            new_state = apply_gradient(done.state, constants, gradient, rates[number])
            return StepOutput(new_state, done.loss + estimate.loss, gradient)

        return jax.lax.fori_loop(0, stack.size, step, StepOutput(state, jnp.float32(0), jnp.zeros_like(state.weights)))

    return CompiledSteps(optimizer, jit(run_steps, effort), jit(apply_gradient))


class TrainStep:
    """Runs batches on this process's devices. `share` is this process's part of all the records."""

    def __init__(
        self,
        codec: Codec,
        layout: ParameterLayout,
        trainer: Trainer,
        constants: Constants,
        share: float,
        effort: Effort,
    ) -> None:
        mesh = Mesh(np.array(jax.local_devices()), (DEVICE_AXIS,))
        self._compiled = _compile(codec, layout, trainer, mesh, effort)
        self._replicated, self._share = NamedSharding(mesh, PartitionSpec()), np.float32(share)
        self._constants = self.on_devices(constants)
        self.peak_rate = PEAK_RATE if trainer.optimizer is None else 1.0  # a user's optimiser has its own
        # Processes add up their gradients after every step, which happens between calls.
        self.depth = _STEPS_A_CALL if jax.process_count() == 1 else 1

    def on_devices(self, tree: Tree) -> Any:
        return put(tree, self._replicated)

    def init(self, weights: np.ndarray) -> TrainState:
        return self.on_devices(
            TrainState(weights, weights, np.array(0, np.int32), self._compiled.optimizer.init(weights))
        )

    @in_32_bits
    def optimizer_code(self) -> str:
        """Give the optimiser's update as text, which differs if any of its settings does."""
        optimizer, vector = self._compiled.optimizer, self._constants.rate_multipliers
        return jax.jit(optimizer.update).lower(vector, optimizer.init(vector), vector, data_gradient=vector).as_text()

    def evaluate(self, state: TrainState, batches: Iterable[Batch]) -> float:
        """Give the summed loss under the averaged weights."""
        averaged = state._replace(weights=state.average)
        return sum(float(self._dry_run(averaged, stack, 0).loss) for stack in _stacked(batches, self.depth))

    def train(
        self, state: TrainState, batches: Sequence[Batch], step: int, rates: Sequence[float]
    ) -> tuple[TrainState, list[Array]]:
        """Take a step on each batch, from number `step`. Give the state, and losses that may not be computed yet."""
        losses, rates_left = [], np.pad(np.array(rates, np.float32), (0, self.depth))
        for stack in _stacked(batches, self.depth):
            if jax.process_count() == 1:
                done = self._compiled.run_steps(state, self._constants, stack, np.int32(step), rates_left[: self.depth])
                state = done.state
            else:
                done = self._dry_run(state, stack, step)
                gradient = summed(np.asarray(done.gradient) * self._share)
                state = self._compiled.apply_gradient(state, self._constants, gradient, rates_left[0])
            losses.append(done.loss)
            step, rates_left = step + int(stack.size), rates_left[stack.size :]
        return state, losses

    def _dry_run(self, state: TrainState, stack: StackedBatches, step: int) -> StepOutput:
        """Run the steps at a rate of zero, which saves compiling the loss and the gradient again by themselves."""
        return self._compiled.run_steps(state, self._constants, stack, np.int32(step), np.zeros(self.depth, np.float32))
