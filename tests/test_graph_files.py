import pytest

from nestcodec.errors import NestcodecError
from nestcodec.files import read_graph

NODES = 'node [id 0 label "a"] node [id 1 label "b"] node [id 2 label "v.c"] node [id 3 label "z"]'


def causal_learn(head, tail):
    nodes = '0 [label=a]; 1 [label=b]; 2 [label="v.c"]; 3 [label=z];'
    edges = (
        f"0 -> 1 [dir=both, arrowtail={tail}, arrowhead={head}]; 2 -> 1 [dir=both, arrowtail=normal, arrowhead=none];"
    )
    return f"digraph {{ fontsize=18; dpi=200; {nodes} {edges} }}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.dot", 'digraph G { rankdir=LR; node [shape=box] // c\n a -> b -> v.c; /* x -> y */ "z" }'),
        ("g.dot", 'dag { subgraph s { z } v.c <- {b}; b -> a [dir=back, label="--"] }'),
        ("g.dot", 'digraph { a -> b -> v.c; z -> a [style="bold,invis"]; edge [style=invis] z -> b }'),
        ("g.dot", "digraph { z; spacer [style=invis]; a -> spacer [style=invis]; a -> b -> v.c }"),
        ("g.dot", "digraph { z; subgraph s { b } a -> subgraph s; subgraph s {} -> v.c }"),
        ("g.dot", causal_learn("normal", "none")),
        ("g.gml", f"graph [directed 1 {NODES} edge [source 0 target 1] edge [source 1 target 2]]"),
        ("g.csv", "a,b\nb,v.c\nz\n"),
        ("g.CSV", "\ufeffMy graph\n\nEffect;Cause\nb;a\n;\nv.c;b\n;z\n"),
    ],
)
def test_spellings_of_one_graph(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    graph = read_graph(tmp_path / name)
    assert (set(graph.edges), set(graph)) == ({("a", "b"), ("b", "v.c")}, {"a", "b", "v.c", "z"})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.dot", "graph { a -- b }", "a -- b is undirected"),
        ("g.dot", "digraph { edge [dir=both] a -> b }", "a <-> b"),
        ("g.dot", causal_learn("none", "none"), "a -- b"),
        ("g.dot", causal_learn("normal", "odot"), "a -- b is undirected or undecided"),
        ("g.dot", causal_learn("normal", "normal"), "a <-> b"),
        ("g.dot", "digraph { a -> subgraph s; }", "subgraph's nodes"),
        ("g.dot", "digraph { subgraph s { b c } a -> s }", "write `subgraph s`"),
        ("g.dot", "dag { u [latent] u -> a }", "'u' is latent"),
        ("g.dot", 'digraph { u [observed="no"] }', "'u' is latent"),
        ("g.dot", "digraph {\n a -> }", "Line 2"),
        ("g.gml", f"graph [{NODES}]", "directed 1"),
        ("g.csv", "source,target,type\na,b,Undirected\n", "a -- b"),
    ],
)
def test_refusals(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(NestcodecError, match=message):
        read_graph(tmp_path / name)


@pytest.mark.parametrize("edge", ["a -> subgraph cluster_x", "compound=true; a -> b [lhead=cluster_x]"])
def test_an_edge_to_a_subgraph_reaches_all_its_nodes(tmp_path, edge):
    (tmp_path / "g.dot").write_text(f"digraph {{ subgraph cluster_x {{ b }} subgraph cluster_x {{ c }} {edge} }}")
    assert set(read_graph(tmp_path / "g.dot").edges) == {("a", "b"), ("a", "c")}
