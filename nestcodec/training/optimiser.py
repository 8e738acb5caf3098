"""The default optimiser: Adam, with each node's first layer preconditioned by the eigenbasis of its gradients.

Parents are often nearly collinear (a length, a width and a weight), and a child may hang on their small differences.
Adam crawls along such valleys; in the eigenbasis it does not. This is one side of SOAP (Vyas et al. 2024).
Axes: F nodes, I inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import optax

from nestcodec.nn.roles import is_preconditioned
from nestcodec.nn.types import Array, Tree
from nestcodec.training.layout import ParameterLayout, Segment, flatten

PEAK_RATE = 0.02  # high, since most fits have only about a thousand steps
_ADAM = optax.scale_by_adam(b1=0.9, b2=0.99)  # for the same reason, the second moment spans a hundred of them
_COVARIANCE_EVERY = 4  # steps: an update costs as much as the layer's own gradient, and successive ones are alike
_COVARIANCE_DECAY = 0.93  # so that the covariance spans about half the steps between two refreshes
_EARLY_REFRESHES = (8, 24, 64)  # while the gradients change fast
_REFRESH_EVERY = 128  # steps, over which an eigendecomposition is a small part of the time


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EigenbasisState:
    adam: optax.ScaleByAdamState  # flat, and in the eigenbasis
    bases: Sequence[Array]  # [F, I, I] for each preconditioned parameter
    covariances: Sequence[Array]  # [F, I, I], of its recent gradients
    segments: tuple[Segment, ...] = field(metadata={"static": True})


def eigenbasis_adam(learning_rate: optax.ScalarOrSchedule = PEAK_RATE) -> optax.GradientTransformationExtraArgs:
    """The default optimiser, to chain with other Optax transformations or to run at another rate.

    It is Adam, taken in the eigenbasis of the gradients of each parameter named "edge_weights". `fit` and `refit`
    refresh those bases between steps; in a training loop of your own they stay the identity, which is plain Adam.
    """

    def init(params: Tree) -> EigenbasisState:
        return _initial_state(ParameterLayout.of(params))

    def update(
        updates: Tree, state: EigenbasisState, params: Tree = None, *, data_gradient: Tree = None, **_: Any
    ) -> tuple[Tree, EigenbasisState]:
        observed = flatten(updates if data_gradient is None else data_gradient)
        direction, state = _direction(flatten(updates), observed, state)
        return ParameterLayout.of(updates).unflatten(direction), state

    return optax.chain(
        optax.GradientTransformationExtraArgs(init, update),  # type: ignore[arg-type]
        optax.scale_by_learning_rate(learning_rate),
    )


def flat_eigenbasis_adam(layout: ParameterLayout) -> optax.GradientTransformationExtraArgs:
    """`eigenbasis_adam(1)` on the flat vector, which saves tracing and compiling the conversions to trees."""

    def update(
        updates: Array, state: EigenbasisState, params: Array | None = None, *, data_gradient: Array
    ) -> tuple[Array, EigenbasisState]:
        direction, state = _direction(updates, data_gradient, state)
        return -direction, state

    return optax.GradientTransformationExtraArgs(lambda _: _initial_state(layout), update)  # type: ignore[arg-type]


def _initial_state(layout: ParameterLayout) -> EigenbasisState:
    segments = tuple(segment for segment in layout.segments if is_preconditioned(segment.name, segment.shape))
    shapes = [(*segment.shape[:-2], segment.shape[-1], segment.shape[-1]) for segment in segments]
    covariances = [np.zeros(shape, np.float32) for shape in shapes]
    bases = [np.eye(zeros.shape[-1], dtype=np.float32) + zeros for zeros in covariances]
    moments = np.zeros(sum(segment.size for segment in layout.segments), np.float32)
    return EigenbasisState(optax.ScaleByAdamState(np.int32(0), moments, moments), bases, covariances, segments)


def _direction(gradient: Array, data_gradient: Array, state: EigenbasisState) -> tuple[Array, EigenbasisState]:
    """Give Adam's direction for `gradient`. The covariances follow `data_gradient`, which lacks the Laplace prior."""

    def rotate(vector: Array, bases: Sequence[Array]) -> Array:
        for segment, basis in zip(state.segments, bases, strict=True):
            vector = jax.lax.dynamic_update_slice(vector, (segment.view(vector) @ basis).reshape(-1), (segment.start,))
        return vector

    def accumulate(covariances: Sequence[Array]) -> list[Array]:
        blocks = [segment.view(data_gradient) for segment in state.segments]
        return [_COVARIANCE_DECAY * old + block.mT @ block for old, block in zip(covariances, blocks, strict=True)]

    rotated, adam = _ADAM.update(rotate(gradient, state.bases), state.adam)
    direction = rotate(rotated, [basis.mT for basis in state.bases])
    is_due = (adam.count % _COVARIANCE_EVERY == 0) | (adam.count < _EARLY_REFRESHES[0])
    return direction, replace(state, adam=adam, covariances=jax.lax.cond(is_due, accumulate, list, state.covariances))


def next_refresh(step: int) -> int:
    """Give the first step after `step` at which the bases are refreshed."""
    regular = (step // _REFRESH_EVERY + 1) * _REFRESH_EVERY
    return next((early for early in _EARLY_REFRESHES if early > step), regular)


def refresh_bases(tree: Tree) -> Tree:
    """Refresh every `EigenbasisState` in a tree. This runs on the host, so that no step has to compile it."""

    def is_ours(node: Tree) -> bool:
        return isinstance(node, EigenbasisState)

    return jax.tree.map(lambda node: _refreshed(node) if is_ours(node) else node, tree, is_leaf=is_ours)


def _refreshed(state: EigenbasisState) -> EigenbasisState:
    """Take the covariances' eigenvectors as the bases, and carry Adam's moments over to them."""
    covariances = jax.device_get(state.covariances)
    if not covariances or not all(np.isfinite(covariance).all() for covariance in covariances):
        return state  # the next validation reports a divergence
    bases = [np.linalg.eigh(covariance).eigenvectors for covariance in covariances]
    mu, nu = np.array(state.adam.mu), np.array(state.adam.nu)
    for segment, old, new in zip(state.segments, state.bases, bases, strict=True):
        rotation = np.asarray(old).mT @ new
        segment.view(mu)[:] = segment.view(mu) @ rotation
        segment.view(nu)[:] = segment.view(nu) @ rotation**2
    return replace(state, adam=state.adam._replace(mu=mu, nu=nu), bases=bases)
