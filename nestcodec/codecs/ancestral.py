"""Samples a struct's fields, parents first. Axes: B rows, F nodes."""

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.plan import Draw, Plan, Report, blank_source
from nestcodec.codecs.protocol import Params
from nestcodec.codecs.values import Anchor, anchors_in
from nestcodec.nn.noise import Noise
from nestcodec.nn.types import Array, Tree

if TYPE_CHECKING:
    from nestcodec.codecs.fields import FieldsCodec


class Progress(NamedTuple):
    """What sampling carries from one node to the next."""

    memory: Tree  # the decoder's
    changed: Array  # [F, B], in a counterfactual
    levels: Anchor | None  # [F, B], if any field is linked to a sibling
    report: Report


def level(x: Tree, shape: tuple[int, ...]) -> Anchor:
    """Give a field's value as an anchor, which is unknown unless the field is one number or class."""
    anchor = anchors_in(x, jnp.ones(shape, bool))
    return anchor if isinstance(anchor, Anchor) else Anchor.unknown(shape)


class Ancestral:
    """A run of stacked fields is one loop, so compilation grows with groups, not with fields."""

    def __init__(self, struct: "FieldsCodec", params: Params, noise: Noise, c: Array, plan: Plan) -> None:
        self.struct, self.params, self.noise, self.c = struct, params, noise, c
        factual = plan.factual and plan.factual._replace(value=struct.joined(plan.factual.value))
        self.plan = plan.but(orders=struct.joined(plan.orders), previous=struct.joined(plan.previous), factual=factual)
        self.decoder = struct.network(c.shape[1])
        self.place = {name: (g, m) for g, group in enumerate(struct.groups) for m, name in enumerate(group.names)}

    def run(self) -> Draw:
        struct, rows = self.struct, len(self.c)
        shape = (len(struct.fields), rows)
        progress = Progress(
            self.decoder(self.params["decoder"], self.c, method="start"),
            None if self.plan.factual is None else jnp.zeros(shape, bool),
            Anchor.unknown(shape) if struct.links else None,
            Report.quiet(rows),
        )
        pieces: list[list[Tree]] = [[] for _ in struct.groups]
        for (method, _), run in groupby(struct.parents, self._treatment):
            progress, drawn = method(progress, list(run))
            for number, piece in drawn.items():
                pieces[number].append(piece)
        joined = [p[0] if len(p) == 1 else jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), *p) for p in pieces]
        values, sources, embeddings = zip(*joined, strict=True)
        flat = [e.reshape(rows, int(np.prod(e.shape[1:]))) for e in embeddings]
        source = struct.split(sources) if self.plan.copies else None
        return Draw(struct.split(values), source, struct.summarise(self.params, flat), progress.report)

    def _treatment(self, name: str) -> tuple[Callable[..., tuple[Progress, dict[int, Tree]]], object]:
        """Give the method that draws a field, and what other fields must share to join it in one call."""
        group = self.struct.groups[self.place[name][0]]
        if name in self.plan.skipped:
            return self._skip, name
        # Every step of a loop keeps space for all the loop's groups, which is too much if they hold lists.
        return (self._loop, group.ragged and group.names) if group.stacked else (self._single, name)

    def _draw(self, progress: Progress, number: int, member: Array, node: Array, condition: Array) -> Draw:
        group = self.struct.groups[number]
        plan = self.plan.narrowed(lambda tree: group.member(tree[number], member))
        if progress.changed is not None:
            parents = jnp.asarray(self.struct.parent_mask)[node]
            plan = plan.but(disturbed=plan.disturbed | jnp.any(progress.changed & parents[:, None], axis=0))
        if progress.levels is not None:
            linked = jnp.asarray(self.struct.linked_nodes)[node]
            sibling = Anchor(*(part[linked] for part in progress.levels))
            plan = plan.but(sibling=sibling._replace(known=sibling.known & (linked >= 0)))
        params = group.member(self.params["groups"][number], member, axis=0)
        return group.codec.sample(params, self.noise.fold(node), condition, plan)

    def _note(self, progress: Progress, node: Array, embedding: Array, own: Anchor, report: Report) -> Progress:
        return Progress(
            self.decoder(self.params["decoder"], progress.memory, node, embedding, method="remember"),
            None if progress.changed is None else progress.changed.at[node].set(report.changed),
            progress.levels and jax.tree.map(lambda to, new: to.at[node].set(new), progress.levels, own),
            progress.report.merge(report),
        )

    def _skip(self, progress: Progress, names: list[str]) -> tuple[Progress, dict[int, Tree]]:
        (number, _), node, rows = self.place[names[0]], self.struct.nodes[names[0]], len(self.c)
        group = self.struct.groups[number]
        blank, embedding = group.codec.blank(rows, self.plan.room), jnp.zeros((rows, group.codec.embedding_size))
        piece = blank, blank_source(blank, self.plan), embedding
        progress = self._note(progress, node, embedding, Anchor.unknown((rows,)), Report.quiet(rows))
        return progress, {number: jax.tree.map(lambda array: array[:, None], piece) if group.stacked else piece}

    def _single(self, progress: Progress, names: list[str]) -> tuple[Progress, dict[int, Tree]]:
        (number, _), node = self.place[names[0]], self.struct.nodes[names[0]]
        condition = self.decoder(self.params["decoder"], progress.memory, node, method="node")
        columns = jax.tree.leaves(progress.memory)[0]
        passed = self.struct.passed_columns(self.struct.groups[number], self.c.shape[1])
        passed = columns[self.struct.wiring(self.c.shape[1]).drawn_place[passed]].T
        draw = self._draw(progress, number, 0, node, jnp.concatenate([condition, passed], axis=1))
        progress = self._note(progress, node, draw.embedding, level(draw.value, (len(self.c),)), draw.report)
        return progress, {number: draw[:3]}

    def _loop(self, progress: Progress, names: list[str]) -> tuple[Progress, dict[int, Tree]]:
        rows, groups = len(self.c), self.struct.groups
        numbers, members = np.array([self.place[name] for name in names]).T
        present, branches = np.unique(numbers, return_inverse=True)
        widest = max(groups[number].codec.embedding_size for number in present)
        values = {int(number): groups[number].codec.blank(rows, self.plan.room) for number in present}
        blanks = {number: (value, blank_source(value, self.plan)) for number, value in values.items()}

        def step(progress: Progress, inputs: tuple[Array, Array, Array]) -> tuple[Progress, Tree]:
            branch, member, node = inputs
            condition = self.decoder(self.params["decoder"], progress.memory, node, method="node")

            def draw_from(number: int) -> Tree:
                draw = self._draw(progress, number, member, node, condition)
                embedding = jnp.pad(draw.embedding, ((0, 0), (0, widest - draw.embedding.shape[1])))
                return blanks | {number: draw[:2]}, embedding, level(draw.value, (rows,)), draw.report

            drawn, embedding, own, report = jax.lax.switch(branch, [lambda n=n: draw_from(n) for n in blanks])
            return self._note(progress, node, embedding, own, report), (drawn, embedding)

        nodes = np.array([self.struct.nodes[name] for name in names])
        progress, (drawn, embeddings) = jax.lax.scan(step, progress, (branches, members, nodes))

        def piece(number: int) -> Tree:
            own = (*drawn[number], embeddings[..., : groups[number].codec.embedding_size])
            return jax.tree.map(lambda array: array[numbers == number].swapaxes(0, 1), own)

        return progress, {number: piece(number) for number in blanks}
