"""Trees, graphs and their errors. Nothing here trains."""

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest

import nestcodec as nc
from nestcodec.examples import clinic, loan

CLINIC = clinic.sample(50)
WITHIN = [edge for edge in clinic.graph if edge[0] != "age"]


def test_an_edge_belongs_to_the_struct_where_its_paths_part():
    tree = nc.from_schema(CLINIC.schema, clinic.graph)
    item = tree.fields["visits"].inner.item.inner
    assert tree.parents == {"age": [], "visits": ["age"]}
    assert item.parents == {"severity": [], "treated": ["severity"], "score": ["severity", "treated"]}


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([*clinic.graph, ("visits.score", "visits.severity")], r"cycle: .*visits\.score -> visits\.severity.*lagged"),
        ([*clinic.graph, ("visits.score", "visits.score")], "cycle.*lagged"),
        ([*clinic.graph, ("visits.score", "age")], r"cycle: .*visits\.score -> age.*age -> visits -> age"),
        ([*clinic.graph, ("age", "visits.treeted")], r"'visits\.treeted'.*Did you mean 'visits\.treated'"),
        ([*clinic.graph, ("age", "score")], r"Did you mean 'visits\.score'"),
        (WITHIN, "leaves out 'age'"),
        ([("age", "visits.severity")], r"leaves out 'visits\.treated', 'visits\.score'"),
        ([*clinic.graph, ("visits", "visits.score")], "part of itself"),
        ([*clinic.graph, ("visits[0].score", "age")], "no list position"),
        (nx.Graph([("age", "visits")]), "age -- visits has no direction"),
        ([("age", "visits", "x")], "not a pair"),
    ],
)
def test_a_bad_graph_is_refused_by_path(graph, message):
    for call in (lambda: nc.from_schema(CLINIC.schema, graph), lambda: nc.fit(CLINIC, graph)):
        with pytest.raises(nc.NestcodecError, match=message):
            call()


def test_a_latent_node_is_refused_by_name():
    graph = nx.DiGraph([("U", "age")])
    graph.nodes["U"]["observed"] = "no"
    with pytest.raises(nc.NestcodecError, match="'U' is latent"):
        nc.from_schema(CLINIC.schema, graph)


def test_others_and_blocks_and_lone_nodes():
    schema = loan.sample(1).schema
    others = {"G": "causes", "A": "causes", "S": "effects"}
    assert nc.from_schema(schema, [(nc.Block("L", "D"), "I"), "E"], others).parents == {
        "G": [],
        "A": ["G"],
        "E": ["G", "A"],
        "L": ["G", "A"],
        "D": ["G", "A", "L"],
        "I": ["G", "A", "L", "D"],
        "S": ["G", "A", "E", "L", "D", "I"],
    }
    assert nc.from_schema(schema, [("{L, D}", "I"), "E"], others).parents["D"] == ["G", "A", "L"]


def test_names_with_dots_spaces_and_other_scripts_stay_addressable():
    number = pa.float64()
    schema = pa.schema({"a.b": number, "a": pa.struct({"b": number}), "身長 cm": number, "x.y": number, "7": number})
    tree = nc.from_schema(schema, [("`a.b`", "身長 cm"), (("a", "b"), "x.y"), ("x.y", 7)])
    assert (tree.parents["身長 cm"], tree.parents["x.y"], tree.parents["7"]) == (["a.b"], ["a"], ["x.y"])
    with pytest.raises(nc.NestcodecError, match="could be several fields"):
        nc.from_schema(schema, ["a.b"])


def deep(levels):
    return pa.int64() if levels == 0 else pa.list_(deep(levels - 1))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLINIC.slice(0, 0), "no records"),
        (pa.table({}), "empty"),
        (CLINIC.slice(0, 9), "only 9 records.*at least 10"),
        (
            pa.table({"s": pa.nulls(20, pa.struct({"gap": pa.month_day_nano_interval()}))}),
            r"'s\.gap'.*unsupported.*drop=",
        ),
        (pa.table({"x": pa.nulls(20, deep(40))}), "'x' is nested more than 16"),
        (pa.table({str(n): np.zeros(20) for n in range(5001)}), "5,001 fields"),
        (pa.table({"x": [[0] * 10_001] + [[0]] * 19}), "'x'.*length 10,001.*limit is 10,000"),
        (pa.table({"x": ["a" * 10_001] + [f"{n:b} b".replace("0", "ab ") for n in range(599)]}), "'x'.*length 10,001"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(nc.NestcodecError, match=message):
        nc.fit(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"codecs": {"age": "text"}}, "'age'.*cannot model double"),
        ({"codecs": {"age": "numbr"}}, "Did you mean 'number'"),
        ({"codecs": {"age": nc.NumericalCodec(low=60)}}, "'age'.*past the codec's low=60"),
        ({"codec": nc.StructCodec({"age": nc.NumericalCodec()})}, "'visits'.*no such field"),
        ({"others": "causes"}, "there is no graph"),
        ({"graph": WITHIN, "others": "cause"}, "'causes' or 'effects'"),
        ({"drop": ["visits.scor"]}, r"Did you mean 'visits\.score'"),
        ({"max_epochs": 0}, "positive"),
        ({"seed": -1}, "whole number"),
        ({"validation": CLINIC.select(["age"])}, "lack 'visits'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(nc.NestcodecError, match=message):
        nc.fit(CLINIC, **options)
