"""The DOT language, as far as it says which nodes and edges there are.

Graphviz's own grammar, and the libraries that follow it, reject what causal graphs are commonly written with:
unquoted dotted names such as visits.treated, and dagitty's `dag { }`, `<-` and `<->`.
"""

import re
from typing import NamedTuple

import networkx as nx

from nestcodec.errors import NestcodecError

_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\r\n]*|\#[^\r\n]*|/\*.*?\*/)
      | (?P<symbol><->|->|<-|--|[{}\[\];,=:+])
      | "(?P<quoted>(?:[^"\\]|\\.)*)"
      | <(?P<html>(?:[^<>]|<[^<>]*>)*)>
      | (?P<word>(?:-(?=[\d.]))?(?:[\w.]|[^\x00-\x7f\s])+)
      | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
Attributes = dict[str, str]


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_dot(text: str) -> nx.MultiDiGraph:
    """Give the nodes and edges with their attributes. An edge's `dir` says which ends have heads."""
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        found = (_Token(str(m.lastgroup), m[str(m.lastgroup)], m.start()) for m in _TOKEN.finditer(text))
        self.ahead = [_Token("end", "", len(text)), *reversed([token for token in found if token.kind != "skip"])]
        self.graph = nx.MultiDiGraph()
        self.subgraphs: dict[str, list[str]] = {}

    def sees(self, *options: str) -> bool:
        return self.ahead[-1].kind in ("symbol", "word") and self.ahead[-1].text.lower() in options

    def take(self, *options: str) -> str | None:
        return self.ahead.pop().text.lower() if self.sees(*options) else None

    def error(self, expected: str) -> NestcodecError:
        token = self.ahead[-1]
        line, found = self.text.count("\n", 0, token.position) + 1, repr(token.text) if token.text else "nothing more"
        return NestcodecError(
            f"Line {line} has {found} where {expected} should be. A graph looks like digraph {{ age -> income }}, "
            "with double quotes around names that hold spaces, hyphens or other signs."
        )

    def name(self) -> str:
        if self.ahead[-1].kind not in ("word", "quoted", "html"):
            raise self.error("a name")
        text = re.sub(r"\\\r?\n", "", self.ahead.pop().text).replace('\\"', '"')
        return text + self.name() if self.take("+") else text

    def parse(self) -> nx.MultiDiGraph:
        self.take("strict")
        if not (kind := self.take("digraph", "dag", "graph")):
            raise self.error("the word digraph")
        if not self.sees("{"):
            self.name()
        self.block({}, {"dir": "none"} if kind == "graph" else {})
        self.take(";")
        if self.ahead[-1].kind != "end":
            raise self.error("the end of the file")
        if kind == "graph" and not self.graph.edges:
            raise NestcodecError("`graph { }` is undirected. Write `digraph { }`.")
        self.connect_subgraphs()
        return self.graph

    def connect_subgraphs(self) -> None:
        """An edge that is drawn up to a subgraph's border stands for edges to all its nodes."""
        for left, right, attributes in list(self.graph.edges(data=True)):
            tails = self.subgraphs.get(attributes.get("ltail"), [left])
            heads = self.subgraphs.get(attributes.get("lhead"), [right])
            self.graph.add_edges_from((a, b, attributes) for a in tails for b in heads if (a, b) != (left, right))
        for name, members in self.subgraphs.items():
            if name in self.graph and not any(f"{member}.".startswith(f"{name}.") for member in members):
                raise NestcodecError(
                    f"{name!r} names both a subgraph and a node. For edges to all its nodes, write `subgraph {name}`; "
                    "otherwise rename the subgraph."
                )

    def attributes(self) -> Attributes:
        found = {}
        while self.take("["):
            while not self.take("]"):
                key = self.name().lower()
                found[key] = self.name() if self.take("=") else "true"
                self.take(",", ";")
        return found

    def block(self, node_defaults: Attributes, edge_defaults: Attributes) -> list[str]:
        """Read statements in braces, and give the nodes that they mention."""
        if not self.take("{"):
            raise self.error("{")
        defaults = {"node": dict(node_defaults), "edge": dict(edge_defaults), "graph": {}}
        mentioned = []
        while not self.take("}"):
            if self.ahead[-1].kind == "end":
                raise self.error("}")
            if self.sees(*defaults) and self.ahead[-2][:2] == ("symbol", "["):
                defaults[self.ahead.pop().text.lower()].update(self.attributes())
            elif self.ahead[-2][:2] == ("symbol", "="):  # a setting of the whole graph, such as rankdir=LR
                self.name()
                self.take("=")
                self.name()
            elif not self.take(";"):
                mentioned += self.chain(defaults["node"], defaults["edge"])
        return mentioned

    def chain(self, node_defaults: Attributes, edge_defaults: Attributes) -> list[str]:
        ends, arrows = [self.end(node_defaults, edge_defaults)], []
        while arrow := self.take("->", "<-", "<->", "--"):
            arrows.append(arrow)
            ends.append(self.end(node_defaults, edge_defaults))
        attributes = self.attributes()
        if not arrows:
            nx.set_node_attributes(self.graph, dict.fromkeys(ends[0], attributes))
        for left, arrow, right in zip(ends, arrows, ends[1:], strict=False):
            heads = {"<-": {"dir": "back"}, "<->": {"dir": "both"}, "--": {"dir": "none"}}.get(arrow, {})
            self.graph.add_edges_from((a, b, edge_defaults | attributes | heads) for a in left for b in right)
        return [node for end in ends for node in end]

    def end(self, node_defaults: Attributes, edge_defaults: Attributes) -> list[str]:
        """Read one end of an edge: a subgraph, or nodes with commas between them."""
        if self.take("subgraph") and not self.sees("{"):
            members = self.subgraphs.setdefault(self.name(), [])  # a name may be used again, with or without braces
            if self.sees("{"):
                members += self.block(node_defaults, edge_defaults)
            elif not members:
                raise self.error("the subgraph's nodes in braces")
            return list(members)
        if self.sees("{"):
            return self.block(node_defaults, edge_defaults)
        node = self.name()
        if node not in self.graph:
            self.graph.add_nodes_from([(node, node_defaults)])
        while self.take(":"):  # a port only says where the line is drawn
            self.name()
        return [node, *self.end(node_defaults, edge_defaults)] if self.take(",") else [node]
