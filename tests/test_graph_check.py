import dataclasses
import json
import re
import subprocess
import sys

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from threadpoolctl import threadpool_limits

from nestcodec.evaluation.graph_check import check_graph
from nestcodec.examples import FLAT, clinic, loan, mgraph

CLINIC = {
    (): {"age": [], "visits": ["age"]},
    ("visits",): {"severity": [], "treated": ["severity"], "score": ["severity", "treated"]},
}


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):  # Parallel test workers leave no cores for more.
        yield


def parents_of(edges, without=None):
    graph = nx.DiGraph(edges)
    return {(): {n: [p for p in graph.pred[n] if (p, n) != without] for n in nx.topological_sort(graph)}}


def pairs(findings):
    return [(finding.first, finding.second) for finding in findings]


def normals(count, n=4000):
    return np.random.default_rng(0).normal(size=(count, n))


def lists_of(length, **fields):
    items = pa.StructArray.from_arrays([np.ravel(values) for values in fields.values()], list(fields))
    return pa.ListArray.from_arrays(np.arange(0, len(items) + 1, length), items)


@pytest.mark.parametrize("name", FLAT)
def test_true_graphs_are_quiet(name):
    for seed, n in enumerate([500, 500, 500, 5000, 5000, 100_000]):
        assert check_graph(FLAT[name].sample(n, seed=seed), parents_of(FLAT[name].graph)) == []


# E -> I is left out: its partial correlation is 0.03, which 5,000 records cannot tell from none.
@pytest.mark.parametrize(
    ("simulator", "edge"), [(s, edge) for s in (loan, mgraph) for edge in s.graph if edge != ("E", "I")]
)
def test_a_removed_edge_comes_first(simulator, edge):
    findings = check_graph(simulator.sample(5000), parents_of(simulator.graph, without=edge))
    assert pairs(findings)[0] == edge
    assert findings[0].gross


@pytest.mark.parametrize(
    ("path", "cause", "effect"),
    [(path, cause, effect) for path, graph in CLINIC.items() for effect in graph for cause in graph[effect]],
)
def test_a_removed_edge_of_a_nested_graph_is_found(path, cause, effect):
    graph = CLINIC[path] | {effect: [name for name in CLINIC[path][effect] if name != cause]}
    (finding,) = check_graph(clinic.sample(2000), CLINIC | {path: graph})
    assert (finding.first, finding.second) == (".".join((*path, cause)), ".".join((*path, effect)))
    assert finding.gross


def test_strength_is_the_partial_correlation():
    z, u, v = normals(3)
    table = pa.table({"z": z, "x": z + u, "y": z + 0.3 * u + np.sqrt(1 - 0.3**2) * v, "ignored": u})
    (finding,) = check_graph(table, {(): {"z": [], "x": ["z"], "y": ["z"]}})
    assert finding.strength == pytest.approx(0.3, abs=0.04)
    assert "Add the edge x -> y" in str(finding)
    assert type(finding)(**json.loads(json.dumps(dataclasses.asdict(finding)))) == finding


def test_a_struct_is_conditioned_on_what_reaches_it_and_on_being_there():
    z, u, v, gone = normals(4)
    inner = pa.StructArray.from_arrays([z + u, z + v], ["x", "y"], mask=pa.array(gone > 0.5))
    table = pa.table({"z": z, "s": pa.StructArray.from_arrays([inner], ["t"])})
    apart = {("s", "t"): {"x": [], "y": []}}
    assert check_graph(table, apart | {(): {"z": [], "s": ["z"]}}) == []
    assert check_graph(table, apart) == []
    assert ("s.t.x", "s.t.y") in pairs(check_graph(table, apart | {(): {"z": [], "s": []}}))


def test_items_are_conditioned_on_their_past_and_their_parents():
    rng = np.random.default_rng(0)
    z, x, y = rng.normal(size=1000), rng.normal(size=(1000, 6)), rng.normal(size=(1000, 6))
    for k in range(6):
        shared = z + (0.4 * (x[:, k - 1] + y[:, k - 1]) if k else 0)
        x[:, k] += shared
        y[:, k] += shared
    graph = {(): {"z": [], "items": ["z"]}, ("items",): {"x": [], "y": []}}
    assert check_graph(pa.table({"z": z, "items": lists_of(6, x=x, y=y)}), graph) == []
    assert pairs(check_graph(pa.table({"z": z, "items": lists_of(6, x=x, y=y + x)}), graph)) == [("items.x", "items.y")]


def test_a_list_can_be_a_parent():
    values, (u, v) = normals(4).T, normals(6)[4:]
    table = pa.table({"items": lists_of(4, w=values), "x": values.sum(axis=1) + u, "y": values.max(axis=1) + v})
    assert check_graph(table, {(): {"items": [], "x": ["items"], "y": ["items"]}}) == []
    assert pairs(check_graph(table, {(): {"items": [], "x": ["items"], "y": []}}))[0] == ("items", "y")


def test_a_null_is_a_value():
    x, y = normals(2)
    table = pa.table({"x": x, "y": pa.array(y, mask=x > 1)})
    assert pairs(check_graph(table, {(): {"x": [], "y": []}})) == [("x", "y")]


@pytest.mark.parametrize(
    "mechanism",
    [
        lambda a, b, noise: a + b,
        lambda a, b, noise: a > 0.37,
        lambda a, b, noise: a * b * noise,
        lambda a, b, noise: np.sin(5 * a) + 0.1 * noise,
        lambda a, b, noise: np.exp(3 * (a + b) + 0.1 * noise),
    ],
)
def test_awkward_mechanisms_shared_by_two_children_are_quiet(mechanism):
    a, b, u, v = normals(4)
    table = pa.table({"a": a, "b": b, "x": mechanism(a, b, u), "y": mechanism(a, b, v)})
    assert check_graph(table, {(): {"a": [], "b": [], "x": ["a", "b"], "y": ["a", "b"]}}) == []


def test_a_parent_with_many_categories_is_held_fixed():
    effect, u, v = normals(3)
    place = np.random.default_rng(1).integers(300, size=4000)
    table = pa.table({"place": place.astype(str), "x": effect[place] + u, "y": effect[place] + v})
    assert check_graph(table, {(): {"place": [], "x": ["place"], "y": ["place"]}}) == []


def test_one_missing_edge_is_found_in_a_wide_table():
    values = normals(150, 1000)
    values[140] += values[3]
    table = pa.table({f"c{k}": column for k, column in enumerate(values)})
    assert pairs(check_graph(table, {(): {name: [] for name in table.column_names}})) == [("c3", "c140")]


@pytest.mark.parametrize("n", [0, 1, 60])
def test_tables_with_nothing_to_test_are_quiet(n):
    empty = pa.array([[]] * n, pa.list_(pa.struct({"x": pa.int8(), "y": pa.int8()})))
    table = pa.table({"none": pa.nulls(n), "one": np.ones(n), "text": np.arange(n).astype(str), "items": empty})
    assert check_graph(table, {(): {name: [] for name in table.column_names}, ("items",): {"x": [], "y": []}}) == []


def test_the_alarm_network_is_quiet_until_an_edge_is_removed(shared_data):
    text = (shared_data / "alarm" / "alarm.bif").read_text()
    states = {name: s.split(", ") for name, s in re.findall(r"variable (\w+) \{[^{]*\{ (.*?) \}", text)}
    tables = {}
    for name, given, body in re.findall(r"probability \( (\w+) (?:\| (.*?) )?\) \{(.*?)\}", text, re.S):
        causes = given.split(", ") if given else []
        tables[name] = causes, np.zeros([len(states[node]) for node in [*causes, name]])
        for key, row in re.findall(r"(?:\((.*?)\)|table) (.*?);", body):
            cell = tuple(states[cause].index(state) for cause, state in zip(causes, key.split(", "), strict=False))
            tables[name][1][cell] = json.loads(f"[{row}]")
    edges = [(cause, name) for name, (causes, _) in tables.items() for cause in causes]
    rng = np.random.default_rng(0)
    for n in (500, 500, 5000, 100_000):
        drawn = {}
        for name in parents_of(edges)[()]:
            causes, chances = tables[name]
            bounds = chances[tuple(drawn[cause] for cause in causes)].cumsum(-1)[..., :-1]
            drawn[name] = (bounds < rng.random((n, 1))).sum(-1)
        table = pa.table({name: pa.array(states[name]).take(codes) for name, codes in drawn.items()})
        assert check_graph(table, parents_of(edges)) == []
    assert pairs(check_graph(table, parents_of(edges, without=("CO", "BP"))))[0] == ("CO", "BP")


def test_the_check_imports_nothing_heavy():
    code = "import sys, nestcodec.evaluation.graph_check; print({'jax', 'sklearn', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
