"""Laws that say that how a codec is run changes nothing: its batch, its stack, and whether it is compiled."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs import Codec
from nestcodec.codecs.plan import Action
from nestcodec.codecs.values import count_rows, is_ragged
from nestcodec.common.arrays import spans
from nestcodec.nn.compiling import Effort, jit
from nestcodec.nn.types import Tree
from nestcodec.runtime.batches import gather, record_sizes
from nestcodec.testing.outlines import LEAF
from nestcodec.testing.sites import rows_of
from nestcodec.testing.specimen import CLOSE, Specimen, require, require_same_rows


def _packed(x: Tree, rows: np.ndarray) -> Tree:
    """Copy rows, with their lists' items and nothing else, in order."""

    def items(node: Tree) -> Tree:
        if not is_ragged(node):
            return node
        inner = _packed(node.items, spans(node.starts, node.lengths))
        return node._replace(starts=np.cumsum(node.lengths, dtype=np.int32) - node.lengths, items=inner)

    return jax.tree.map(items, rows_of(x, rows), is_leaf=is_ragged)


def _few(specimen: Specimen) -> tuple[np.ndarray, Tree]:
    """Give a few rows of the sample, shuffled and padded anew."""
    rows = specimen.rng.permutation(specimen.rows)[:13]
    x = _packed(specimen.draw.value, rows)
    capacities = 16 * (record_sizes(x).sum(axis=0) // 16 + 1)
    return rows, gather(x, np.arange(len(rows)), iter(capacities))


def padding_and_neighbours_change_nothing(specimen: Specimen) -> None:
    order, active = specimen.rng.permutation(specimen.rows), np.arange(specimen.rows) % 3 > 0
    noise = jax.tree.map(lambda keys: keys[order], specimen.noise)
    again = np.asarray(specimen.sample(specimen.params, noise, specimen.c, active).embedding)
    require_same_rows(again[active], specimen.draw.embedding[order][active], "a row's sample depends on the other rows")
    rows, x = _few(specimen)
    losses = specimen.losses(x, c=specimen.c[: count_rows(x)])
    chex.assert_trees_all_close(losses[: len(rows)], specimen.losses(specimen.draw.value)[rows], **CLOSE)


def _changed(setting: Any) -> Any:
    """Give another value that is likely to be valid, or None."""
    if isinstance(setting, bool):
        return not setting
    if isinstance(setting, int):
        return setting + 1
    if isinstance(setting, float):
        return setting / 2 or 0.5
    return setting / 2 if isinstance(setting, np.ndarray) and setting.dtype.kind == "f" else None


def _variants(codec: Any) -> Iterator[tuple[str, Codec]]:
    """Change, one on top of another, the numeric and boolean settings that leave the signature as it is."""
    for field in dataclasses.fields(codec) if dataclasses.is_dataclass(codec) else ():
        if field.init and (setting := _changed(getattr(codec, field.name))) is not None:
            try:
                variant = dataclasses.replace(codec, **{field.name: setting})
            except ValueError:  # the codec refuses that value
                continue
            if variant.signature == codec.signature:
                codec = variant
                yield field.name, codec


def _program(codec: Codec) -> str:
    """Give the text of all that the codec computes, which has its constants but not its parameters."""
    specimen = Specimen(codec, seed=0, rows=8)

    def everything(params: Tree, noise: Tree, c: Tree, active: Tree, x: Tree, instructions: Tree) -> Tree:
        draw = specimen.eager_sample(params, noise, c, active, instructions)
        return draw, specimen.eager_carry(params, x, c, c, active), specimen.eager_score(params, c, x)

    x = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), codec.shapes(specimen.rows))
    instructions = specimen.instructions(x, np.full(specimen.rows, Action.FREE))
    inputs = specimen.params, specimen.noise, specimen.c, specimen.everyone, x, instructions
    return jax.jit(everything, keep_unused=True).lower(*inputs).as_text()


def signature_hides_no_setting(specimen: Specimen) -> None:
    """A stack runs its first member's code, so a setting that changes the code must change the signature."""
    variants = [] if specimen.codec.signature is None else list(_variants(specimen.codec))
    if variants and _program(variants[-1][1]) != (own := _program(specimen.codec)):
        name = next(name for name, variant in variants if _program(variant) != own)
        raise AssertionError(f"{name!r} changes what it computes. Put it in the `signature`, or in the parameters")


def stacking_changes_nothing(specimen: Specimen) -> None:
    """With the first one's code and its own parameters, each member of a stack scores and samples as it does alone."""
    codec = specimen.codec
    for other in specimen.siblings:
        require(codec.signature is not None and other.signature == codec.signature, "a sibling has another signature")
    if codec.signature is None:
        return
    hash(codec.signature)
    siblings = [Specimen(one, specimen.seed + n, specimen.rows) for n, one in enumerate(specimen.siblings, 1)]
    members = [(member, member.params) for member in (specimen, *siblings)]
    members.append((specimen, specimen.jittered(specimen.params, 0.1)))
    inputs = [(params, member.c, member.draw.value) for member, params in members]
    chex.assert_trees_all_equal_shapes_and_dtypes(*inputs)
    together = jit(jax.vmap(specimen.eager_score), Effort.NONE)(
        *jax.tree.map(lambda *leaves: np.stack(leaves), *inputs)
    )
    for (member, _), own, losses, embedding in zip(members, inputs, *together, strict=True):
        agree = jax.tree.map(lambda *pair: np.allclose(*pair, **CLOSE), (losses, embedding), member.score(*own))
        require(all(agree), "a member's losses or embeddings in a stack are not those that it has alone")
    for sibling in siblings:
        draw = specimen.sample(sibling.params, sibling.noise, sibling.c, sibling.everyone)
        ours, alone = (np.column_stack([one.embedding, sibling.losses(one.value)]) for one in (draw, sibling.draw))
        require_same_rows(ours, alone, "a member's samples in a stack are not those that it draws alone")


def compiled_equals_eager(specimen: Specimen) -> None:
    rows, x = _few(specimen)
    params, c = jax.tree.map(jnp.asarray, (specimen.params, specimen.c[: count_rows(x)]))
    losses = specimen.eager_score(params, c, jax.tree.map(jnp.asarray, x))[0]
    chex.assert_trees_all_close(np.asarray(losses)[: len(rows)], specimen.losses(specimen.draw.value)[rows], **CLOSE)
    if specimen.outline is LEAF:
        noise = jax.tree.map(lambda keys: jnp.asarray(keys[: len(c)]), specimen.noise)
        draw = specimen.eager_sample(params, noise, c, jnp.ones(len(c), bool))
        chex.assert_trees_all_close(draw.embedding, specimen.draw.embedding[: len(c)], **CLOSE)
