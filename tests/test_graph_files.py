import pytest

from nestcodec.errors import NestcodecError
from nestcodec.files import read_graph

NODES = 'node [id 0 label "a"] node [id 1 label "b"] node [id 2 label "v.c"] node [id 3 label "z"]'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.dot", 'digraph G { rankdir=LR; node [shape=box] // c\n a -> b -> v.c; /* x -> y */ "z" }'),
        ("g.dot", 'dag { subgraph s { z } v.c <- {b}; b -> a [dir=back, label="--"] }'),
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
