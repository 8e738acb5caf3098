"""The host's side of a list's rules: how they are saved, and made-up values that do not repeat."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.lists.rules import NO_RULES, Ending, ListRules, Unique
from nestcodec.codecs.values import Code, Labelled, Nullable
from nestcodec.common.arrays import mapped_at, valid_rows
from nestcodec.common.names import Path
from nestcodec.nn.types import Tree
from nestcodec.schemas.bindings.base import Binding
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.bindings.saving import Json
from nestcodec.schemas.characters import from_points, to_points

_RUNS = (("0", 10), ("a", 26), ("A", 26))  # of characters that can take each other's place
_TURNS = 10  # of a text's last character, after which a number is appended


def describe_list_rules(rules: ListRules) -> Json:
    lists = {name: [rule._asdict() for rule in getattr(rules, name)] for name in ("unique", "endings")}
    return lists | {"longest": rules.longest}


def restore_list_rules(node: Json) -> ListRules:
    if node is None:
        return NO_RULES
    unique = tuple(Unique(**rule | {"path": tuple(rule["path"])}) for rule in node["unique"])
    endings = tuple(Ending(**rule | {"path": tuple(rule["path"])}) for rule in node["endings"])
    return ListRules(unique, endings, node["longest"])


def kept_apart(
    item: Binding, path: Path, items: pa.Array, drawn: Drawn, owner: np.ndarray, rendering: Rendering
) -> pa.Array:
    """Change each made-up value of a field that another item of its list has too. The device sees no spellings."""
    leaf = reduce(lambda outer, name: outer.content.parts[name], path, item).leaf
    numbers = np.asarray(_at(drawn.value, path).number)
    is_made_up = (numbers <= RARE) & (drawn.source is None or _at(drawn.source, path) < 0)

    def mended(values: pa.Array) -> pa.Array:
        def another(rows: np.ndarray, attempt: int) -> pa.Array:
            if not leaf.codec.stand_ins:
                return _respelled(values.take(rows), attempt)
            return leaf.to_arrow(Code(-((attempt - numbers[rows]) % leaf.codec.stand_ins)), rendering)

        return _distinct(values, owner, is_made_up & valid_rows(values), another)

    return mapped_at(items, path, mended) if leaf.codec.draws_rare and is_made_up.any() else items


def _at(tree: Tree, path: Path) -> Tree:
    """Give a field's classes, or their sources."""
    if isinstance(tree, Nullable | Labelled):
        return _at(tree.value if isinstance(tree, Nullable) else tree.label, path)
    return _at(tree[path[0]], path[1:]) if path else tree


def _distinct(
    values: pa.Array, owner: np.ndarray, may_change: np.ndarray, another: Callable[[np.ndarray, int], pa.Array]
) -> pa.Array:
    """A value that has once been left alone stays, so a list of n values needs at most n attempts at new ones."""
    for attempt in range(1, np.bincount(owner).max() + _TURNS):
        codes = values.dictionary_encode().indices.fill_null(-1).to_numpy()
        order = np.lexsort([may_change, codes, owner])
        is_repeat = np.zeros(len(values), bool)
        is_repeat[order[1:]] = (np.diff(codes[order]) == 0) & (np.diff(owner[order]) == 0)
        if not (may_change := may_change & is_repeat).any():
            break
        rows = np.where(may_change, len(values) + np.cumsum(may_change) - 1, np.arange(len(values)))
        values = pa.concat_arrays([values, another(np.flatnonzero(may_change), attempt)]).take(rows)
    return values


def _respelled(texts: pa.Array, attempt: int) -> pa.Array:
    """Step the last digit or letter on, which keeps a code's format."""
    if attempt >= _TURNS:
        return pc.binary_join_element_wise(texts, *(pa.scalar(part, texts.type) for part in (str(attempt), "")))
    lengths, points = to_points(texts)
    points, ends = points.astype(np.int64), (np.cumsum(lengths) - 1)[lengths > 0]
    for first, size in _RUNS:
        place = points[ends] - ord(first)
        points[ends] += np.where((place >= 0) & (place < size), (place + attempt) % size - place, 0)
    return from_points(lengths, points, texts.type)
