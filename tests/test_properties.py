"""Properties of the host's side, on random types, values and graphs. Nothing here compiles."""

from collections import defaultdict
from datetime import date, datetime
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_types import through_the_bindings

import nestcodec as nc
from nestcodec.codecs.values import Ragged
from nestcodec.runtime.batches import batch, capacities_for, cut, record_sizes
from nestcodec.schemas.types import as_batch, as_records

WORDS = st.text("abé🙂 ", max_size=3)
LEAF_VALUES = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.uint32(): st.integers(0, 2**32 - 1),
    pa.int64(): st.integers(-(2**40), 2**40),
    pa.float32(): st.floats(-1e6, 1e6, width=32, allow_subnormal=False).map(lambda number: number + 0.0),
    pa.decimal128(7, 2): st.decimals(-9999, 9999, places=2),
    pa.date32(): st.dates(date(1800, 1, 1), date(2200, 1, 1)),
    pa.timestamp("ms"): st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)),
    pa.string(): WORDS,
    pa.large_string(): WORDS,
    pa.string_view(): WORDS,
    pa.binary(): st.binary(max_size=3),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.dictionary(pa.int8(), pa.string()): WORDS,
}


def fields(name, types):
    return st.builds(lambda kind, nullable: pa.field(name, kind, nullable or kind == pa.null()), types, st.booleans())


def structs(types):
    return st.integers(1, 3).flatmap(lambda n: st.tuples(*(fields(name, types) for name in "abc"[:n]))).map(pa.struct)


def containers(types):
    items = fields("item", types)
    lists = [items.map(variant) for variant in (pa.list_, pa.large_list, pa.list_view)]
    # pyarrow's own conversion builds an invalid array from a null pair of dictionary values.
    pairs = items.filter(lambda item: "dictionary" not in str(item)).map(lambda item: pa.list_(item, 2))
    maps = types.map(lambda kind: pa.map_(pa.string(), kind))
    return st.one_of(structs(types), *lists, pairs, maps)


def values(field):
    kind = field.type
    if pa.types.is_struct(kind):
        present = st.fixed_dictionaries({inner.name: values(inner) for inner in kind})
    elif pa.types.is_map(kind):
        present = st.dictionaries(WORDS, values(kind.item_field), max_size=2).map(lambda found: list(found.items()))
    elif pa.types.is_fixed_size_list(kind):
        present = st.lists(values(kind.value_field), min_size=2, max_size=2)
    elif pa.types.is_nested(kind):
        present = st.lists(values(kind.value_field), max_size=3)
    else:
        present = LEAF_VALUES[kind]
    return st.one_of(present, st.none()) if field.nullable else present


@st.composite
def tables(draw):
    """A few records, each of them often enough to be no secret, in chunks of which the first is a slice."""
    kind = draw(structs(st.recursive(st.sampled_from(list(LEAF_VALUES)), containers, max_leaves=3)))
    records = draw(st.lists(values(pa.field("", kind, nullable=False)), min_size=1, max_size=4))
    chunk = pa.Table.from_pylist(records * 6, pa.schema(kind))
    return pa.concat_tables([chunk.slice(1), chunk])


def assert_same(back, table):
    back.validate(full=True)
    assert back.schema == table.schema
    assert back.to_pylist() == table.to_pylist()


@given(tables())
def test_any_table_comes_back_from_the_plain_types(table):
    assert_same(as_batch(as_records(table, table.schema), table.schema, {}), table)


def repeated(kind, *values):
    return pa.table({"x": pa.array(values * 12, kind)})


PAIR = pa.list_(pa.field("item", pa.int8(), False), 2)


@settings(max_examples=60)
@example(repeated(pa.map_(pa.string(), pa.null()), [("a", None), ("b", None)]))
@example(repeated(pa.map_(pa.string(), PAIR), [("a", None), ("b", [1, 2])]))
@example(repeated(pa.struct([pa.field("pair", PAIR, False)]), None, {"pair": [1, 2]}))
@example(repeated(pa.list_(pa.field("item", pa.struct([pa.field(n, pa.int8(), False) for n in "ab"]), False)), []))
@given(tables())
def test_any_table_comes_back_from_the_codecs_values(table):
    assert_same(through_the_bindings(table), table)


def ragged(lists, pack):
    lengths = np.array([len(items) for items in lists], np.int32)
    return Ragged(np.cumsum(lengths, dtype=np.int32) - lengths, lengths, pack([one for all_ in lists for one in all_]))


def unragged(tree):
    if not isinstance(tree, Ragged):
        return tree.tolist()
    items = unragged(tree.items)
    return [items[start : start + length] for start, length in zip(tree.starts, tree.lengths, strict=True)]


SHORT_OR_LONG = st.one_of(st.lists(st.integers(1, 9), max_size=3), st.integers(20, 400).map(lambda n: [*range(n)]))


@given(st.data(), st.lists(st.tuples(SHORT_OR_LONG, st.lists(SHORT_OR_LONG, max_size=4)), min_size=1, max_size=30))
def test_batches_hold_every_record_once_and_in_order(data, records):
    flat, deep = zip(*records, strict=True)
    tree = ragged(flat, np.array), ragged(deep, lambda lists: ragged(lists, np.array))
    sizes, order = record_sizes(tree), np.array(data.draw(st.permutations(range(len(records)))))
    assert sizes.tolist() == [[1, len(first), len(second), sum(map(len, second))] for first, second in records]
    found = []
    for rows, shape in cut(sizes, order, capacities_for(sizes, data.draw(st.integers(1, 64)))):
        (first, second), weight = batch(tree, rows, shape)
        assert [len(weight), len(first.items), len(second.items.lengths), len(second.items.items)] == shape.tolist()
        held = zip(unragged(first), unragged(second), strict=True)
        found += [record for record, counts in zip(held, weight, strict=True) if counts]
    assert found == [records[row] for row in order]


def leaf_paths(kind, path=()):
    if pa.types.is_list(kind):
        return leaf_paths(kind.value_type, path)
    if pa.types.is_struct(kind):
        return [leaf for field in kind for leaf in leaf_paths(field.type, (*path, field.name))]
    return [path]


@st.composite
def schemas_with_graphs(draw):
    """The graph has no cycle among the leaves, though it may have one among the structs that hold them."""
    nested = st.recursive(
        st.just(pa.float64()), lambda types: structs(types) | structs(types).map(pa.list_), max_leaves=5
    )
    kind = draw(structs(nested).filter(lambda kind: len(leaf_paths(kind)) > 1))
    leaves = draw(st.permutations(leaf_paths(kind)))
    edges = draw(st.lists(st.sampled_from(list(combinations(leaves, 2))), unique=True, min_size=1, max_size=8))
    return pa.schema(kind), leaves, edges


def parents_by_path(codec, path=()):
    while list(codec.children) == [""]:
        codec = codec.children[""]
    for name, child in codec.children.items():
        yield (*path, name), {(*path, parent) for parent in codec.parents[name]}
        yield from parents_by_path(child, (*path, name))


@given(schemas_with_graphs())
def test_an_edge_is_lifted_to_where_its_paths_part_and_a_cycle_there_is_refused(case):
    schema, leaves, edges = case
    graph = [*map(".".join, leaves), *((".".join(cause), ".".join(effect)) for cause, effect in edges)]
    lifted = defaultdict(set)
    for cause, effect in edges:
        depth = next(depth for depth in range(1, 99) if cause[:depth] != effect[:depth])
        lifted[effect[:depth]].add(cause[:depth])
    try:
        TopologicalSorter(lifted).prepare()
    except CycleError:
        with pytest.raises(nc.NestcodecError, match="has a cycle"):
            nc.from_schema(schema, graph)
    else:
        assert {path: found for path, found in parents_by_path(nc.from_schema(schema, graph)) if found} == lifted
