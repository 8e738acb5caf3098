"""Several training steps in one compiled call.

XLA allocates its scratch memory anew for each call. For a wide table, that takes as long as a step.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from nestcodec.codecs import Codec
from nestcodec.nn.compiling import jit, put
from nestcodec.nn.types import Array, Tree
from nestcodec.runtime.batches import Batch
from nestcodec.training.flattening import Flattening
from nestcodec.training.objective import Constants, loss_and_gradient
from nestcodec.training.optimiser import State, pace, update
from nestcodec.training.processes import summed

_STEPS_A_CALL = 8


class Stack(NamedTuple):
    """Batches of one shape on a leading axis. Only the first `size` are used."""

    batches: Batch
    size: Array


def _stacks(batches: Iterable[Batch], depth: int) -> Iterator[Stack]:
    for _, alike in groupby(batches, lambda batch: [array.shape for array in jax.tree.leaves(batch)]):
        while some := list(islice(alike, depth)):
            padded = some + some[:1] * (depth - len(some))
            yield Stack(jax.tree.map(lambda *arrays: np.stack(arrays), *padded), np.int32(len(some)))


class Stepped(NamedTuple):
    state: State
    nats: Array  # summed over all the records
    gradient: Array  # of the last step


@lru_cache(maxsize=4)
def _compiled(codec: Codec, flattening: Flattening, mesh: Mesh, compile_quickly: bool) -> tuple[Any, Any]:
    """Give the steps, and the optimiser's update alone. Refits of one tree share them."""

    def learn(state: State, constants: Constants, paces: Array, gradient: Array, rate: Array) -> State:
        return update(flattening, state, gradient, constants.laplace_gradient(state.weights), rate * paces)

    def steps(state: State, constants: Constants, paces: Array, stack: Stack, rates: Array) -> Stepped:
        def step(number: Array, done: Stepped) -> Stepped:
            batch = jax.tree.map(lambda array: array[number], stack.batches)
            nats, gradient = loss_and_gradient(codec, flattening, mesh, done.state.weights, constants, batch)
            return Stepped(learn(done.state, constants, paces, gradient, rates[number]), done.nats + nats, gradient)

        return jax.lax.fori_loop(0, stack.size, step, Stepped(state, jnp.float32(0), jnp.zeros_like(state.weights)))

    return jit(steps, compile_quickly), jit(learn)


class Stepper:
    """Runs batches on this process's devices. `share` is this process's part of all the records."""

    def __init__(
        self, codec: Codec, flattening: Flattening, constants: Constants, share: float, compile_quickly: bool
    ) -> None:
        mesh = Mesh(np.array(jax.local_devices()), ("data",))
        self._steps, self._learn = _compiled(codec, flattening, mesh, compile_quickly)
        self._everywhere, self._share = NamedSharding(mesh, PartitionSpec()), np.float32(share)
        self._constants = self.placed((constants, flattening.spread(pace)))
        # Processes add up their gradients after every step, which happens between calls.
        self.depth = _STEPS_A_CALL if jax.process_count() == 1 else 1

    def placed(self, tree: Tree) -> Tree:
        return put(tree, self._everywhere)

    def _still(self, state: State, stack: Stack) -> Stepped:
        """Run the steps at a rate of zero, which saves compiling the loss and the gradient again by themselves."""
        return self._steps(state, *self._constants, stack, np.zeros(self.depth, np.float32))

    def nats(self, state: State, batches: Iterable[Batch]) -> float:
        """Give the summed loss under the averaged weights."""
        averaged = state._replace(weights=state.average)
        return sum(float(self._still(averaged, stack).nats) for stack in _stacks(batches, self.depth))

    def train(self, state: State, batches: Sequence[Batch], rates: Sequence[float]) -> tuple[State, list[Array]]:
        """Take a step on each batch. Give the new state, and the loss in parts that may not be computed yet."""
        nats, left = [], np.pad(np.array(rates, np.float32), (0, self.depth))
        for stack in _stacks(batches, self.depth):
            if jax.process_count() == 1:
                state, loss, _ = self._steps(state, *self._constants, stack, left[: self.depth])
            else:
                _, loss, gradient = self._still(state, stack)
                state = self._learn(state, *self._constants, summed(np.asarray(gradient) * self._share), left[0])
            nats.append(loss)
            left = left[stack.size :]
        return state, nats
