"""Samples a struct's fields, parents first. Axes: B rows, F nodes."""

from collections.abc import Callable, Hashable, Mapping
from itertools import groupby
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import Context, Exact, exact_values
from nestcodec.codecs.plan import Draw, Plan, Report, blank_source
from nestcodec.codecs.protocol import Params
from nestcodec.codecs.structs.execution import Execution, Known, scalar_value
from nestcodec.nn.layers import Pure
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree


class Progress(NamedTuple):
    """What sampling carries from one node to the next."""

    memory: Tree  # the decoder's
    changed: Array | None  # [F, B], in a counterfactual
    scalars: Exact | None  # [F, B], if any field refers to another
    report: Report


class Piece(NamedTuple):
    """What was drawn of some members of one group."""

    value: Tree
    source: Tree
    embedding: Array


Step = tuple[Progress, Mapping[int, Piece]]  # the pieces by the number of their group


class Ancestral:
    """A run of stacked fields is one loop, so compilation grows with groups, not with fields."""

    def __init__(
        self, execution: Execution, decoder: Pure, params: Params, noise: Noise, context: Context, plan: Plan
    ) -> None:
        self.execution, self.decoder, self.params, self.noise, self.c = (
            execution,
            decoder,
            params,
            noise,
            context.vector,
        )
        self.places, self.rows = execution.grouping.places, len(context.vector)
        factual = plan.factual and plan.factual._replace(value=plan.factual.value.stacks())
        self.plan = plan.but(instructions=plan.instructions and plan.instructions.stacks(), factual=factual)
        self.previous = context.previous and context.previous.stacks()
        self.outer = execution.outer(context)
        self.others: dict[str, Tree] = {}

    def run(self) -> tuple[list[Piece], Report]:
        """Give each group's whole piece."""
        execution, shape = self.execution, (len(self.places), self.rows)
        progress = Progress(
            self.decoder(self.params["decoder"], self.c, method="start"),
            None if self.plan.factual is None else jnp.zeros(shape, bool),
            Exact.unknown(shape) if execution.has_scalar_references else None,
            Report.quiet(self.rows),
        )
        pieces: list[list[Piece]] = [[] for _ in execution.groups]
        for (method, _), run in groupby(execution.parents, self._treatment):
            progress, drawn = method(progress, list(run))
            for number, piece in drawn.items():
                pieces[number].append(piece)
        whole = [p[0] if len(p) == 1 else jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), *p) for p in pieces]
        return whole, progress.report

    def _treatment(self, name: str) -> tuple[Callable[[Progress, list[str]], Step], Hashable]:
        """Give the method that draws a field, and what other fields must share to join it in one call."""
        number, _ = self.places[name]
        group = self.execution.groups[number]
        if name in self.plan.skipped:
            return self._skip, name
        # Every step of a loop keeps space for all the loop's groups, which is too much if they hold lists.
        return (self._loop, group.ragged and group.names) if group.stacked else (self._single, name)

    def _draw(self, progress: Progress, number: int, member: Array, node: Array, condition: Array) -> Draw:
        execution, group = self.execution, self.execution.groups[number]
        plan = self.plan.narrowed(lambda stacks: group.member(stacks[number], member))
        if progress.changed is not None:
            parents = jnp.asarray(execution.parent_mask)[node]
            plan = plan.after(jnp.any(progress.changed & parents[:, None], axis=0))
        references = execution.references(group, Known(progress.scalars, self.others, self.outer), member)
        context = Context(condition, references, self.previous and group.member(self.previous[number], member))
        params = group.member(self.params["groups"][number], member, axis=0)
        return execution.codec(group).sample(params, self.noise.fold(node), context, plan)

    def _note(self, progress: Progress, node: Array, embedding: Array, own: Exact, report: Report) -> Progress:
        return Progress(
            self.decoder(self.params["decoder"], progress.memory, node, embedding, method="remember"),
            None if progress.changed is None else jnp.asarray(progress.changed).at[node].set(report.changed),
            progress.scalars and jax.tree.map(lambda to, new: to.at[node].set(new), progress.scalars, own),
            progress.report.merge(report),
        )

    def _skip(self, progress: Progress, names: list[str]) -> Step:
        [name] = names
        (number, _), codec, rows = self.places[name], self.execution.members[name], self.rows
        blank = codec.blank(rows, self.plan.capacity)
        piece = Piece(blank, blank_source(blank, self.plan), jnp.zeros((rows, codec.embedding_size)))
        node = np.array(self.execution.nodes[name])
        progress = self._note(progress, node, piece.embedding, Exact.unknown((rows,)), Report.quiet(rows))
        self._remember(name, blank)
        stacked = self.execution.groups[number].stacked
        return progress, {number: jax.tree.map(lambda array: array[:, None], piece) if stacked else piece}

    def _single(self, progress: Progress, names: list[str]) -> Step:
        [name], execution = names, self.execution
        (number, member), node = self.places[name], np.array(execution.nodes[name])
        condition = self.decoder(self.params["decoder"], progress.memory, node, method="node")
        columns, size = jax.tree.leaves(progress.memory)[0], self.c.shape[1]
        passed = columns[execution.wiring(size).drawn_place[execution.passed_columns(execution.groups[number], size)]].T
        draw = self._draw(progress, number, np.array(member), node, jnp.concatenate([condition, passed], axis=1))
        progress = self._note(progress, node, draw.embedding, scalar_value(draw.value, (self.rows,)), draw.report)
        self._remember(name, draw.value)
        return progress, {number: Piece(draw.value, draw.source, draw.embedding)}

    def _remember(self, name: str, value: Tree) -> None:
        if name in self.execution.others:
            self.others[name] = exact_values(value, with_lists=True)

    def _loop(self, progress: Progress, names: list[str]) -> Step:
        numbers, members = np.array([self.places[name] for name in names]).T
        present, branches = np.unique(numbers, return_inverse=True)
        codecs = {int(number): self.execution.codec(self.execution.groups[number]) for number in present}
        widest = max(codec.embedding_size for codec in codecs.values())
        values = {number: codec.blank(self.rows, self.plan.capacity) for number, codec in codecs.items()}
        blanks = {number: (value, blank_source(value, self.plan)) for number, value in values.items()}

        def step(progress: Progress, inputs: tuple[Array, Array, Array]) -> tuple[Progress, Tree]:
            branch, member, node = inputs
            condition = self.decoder(self.params["decoder"], progress.memory, node, method="node")

            def draw_from(number: int) -> Tree:
                draw = self._draw(progress, number, member, node, condition)
                embedding = jnp.pad(draw.embedding, ((0, 0), (0, widest - draw.embedding.shape[1])))
                own = scalar_value(draw.value, (self.rows,))
                return blanks | {number: (draw.value, draw.source)}, embedding, own, draw.report

            drawn, embedding, own, report = jax.lax.switch(branch, [lambda n=n: draw_from(n) for n in blanks])
            return self._note(progress, node, embedding, own, report), (drawn, embedding)

        nodes = np.array([self.execution.nodes[name] for name in names])
        progress, (drawn, embeddings) = jax.lax.scan(step, progress, (branches, members, nodes))

        def piece(number: int) -> Piece:
            value, source = drawn[number]
            own = Piece(value, source, embeddings[..., : codecs[number].embedding_size])
            return jax.tree.map(lambda array: array[numbers == number].swapaxes(0, 1), own)

        return progress, {number: piece(number) for number in blanks}
