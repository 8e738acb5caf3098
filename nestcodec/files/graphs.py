"""Causal graphs from DOT, GML and edge-list files."""

import re
from typing import Any

import networkx as nx

from nestcodec.common.read_options import ReadOptions
from nestcodec.errors import NestcodecError
from nestcodec.files.atomic import PathLike
from nestcodec.files.delimited import rows_of, standard_text
from nestcodec.files.dot import parse_dot
from nestcodec.files.formats import format_of, read_text, reading

_FORMATS = {".dot": "dot", ".gv": "dot", ".dag": "dot", ".gml": "gml", ".csv": "csv", ".tsv": "tsv", ".txt": "csv"}
_CAUSES = {"source", "src", "from", "cause", "parent", "tail", "origin", "start", "node1"}
_EFFECTS = {"target", "dst", "dest", "destination", "to", "effect", "child", "head", "end", "node2"}
_HEADS = {"->": "forward", "-->": "forward", "<-": "back", "<--": "back", "<->": "both", "bidirected": "both"}
_HEADS |= dict.fromkeys(["--", "---", "o-o", "o->", "<-o", "undirected"], "none")


def read_graph(path: PathLike) -> nx.DiGraph:
    """Read a graph whose edges run from cause to effect. Edges without one direction and latent nodes are refused."""
    with reading(path) as source:
        kind, text = format_of(source, _FORMATS), read_text(source, remedy="Save the file as UTF-8.")
        if kind == "dot" or re.match(r"\s*(strict\s+)?(digraph|dag)\b[^,;\t\n]*\{", text):
            drawn = parse_dot(text)
            # Programs that export DOT often number the nodes and keep the names in labels.
            return _causal(drawn, by_label=all(node.isdecimal() for node in drawn))
        if kind == "gml":
            return _causal(_parse_gml(text), by_label=True)
        return _causal(_parse_edge_list(text, "\t" if kind == "tsv" else ","), by_label=False)


def _parse_gml(text: str) -> nx.Graph:
    try:
        graph = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, AttributeError, TypeError, IndexError) as error:  # the last three on misshapen entries
        raise NestcodecError(f"This is not valid GML: {error}.") from None
    if not graph.is_directed():
        raise NestcodecError("The graph is undirected. Add `directed 1` if each edge runs from cause to effect.")
    return graph


def _header_positions(cells: list[str]) -> tuple[int, int] | None:
    words = [re.sub(r"[\W_]|(node|variable|field|name|id)$", "", cell.lower()) for cell in cells]
    causes, effects = ([i for i, word in enumerate(words) if word in known] for known in (_CAUSES, _EFFECTS))
    return (causes[0], effects[0]) if causes and effects else None


def _parse_edge_list(text: str, preferred_delimiter: str) -> nx.MultiDiGraph:
    rows = list(rows_of(*standard_text(text, preferred_delimiter, ReadOptions(quoting="standard"))))
    rows = [(line, cells) for line, cells in rows if not cells[0].startswith("# ")]
    # Only a title may stand above the header. Further down, `start,end` is an edge like any other.
    first = next((i for i, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    header = _header_positions(rows[first][1]) if rows else None
    (cause, effect), width = header or (0, 1), len(rows[first][1]) if header else 2
    graph = nx.MultiDiGraph()
    for line, cells in rows[first + 1 if header else 0 :]:
        if any(cells[width:]):
            raise NestcodecError(
                f"Line {line} has more than {width} cells. Write one edge a line, "
                "and name the two columns that hold it `source` and `target`."
            )
        cells += [""] * (width - len(cells))
        ends = [name for name in (cells[cause], cells[effect]) if name]
        if len(ends) == 1 and re.search("->|<-| -- ", ends[0]):
            raise NestcodecError(f"Line {line} has an arrow in {ends[0]!r}. Write `cause,effect`, or use a DOT file.")
        if len(ends) == 2 and _header_positions(ends) and not header and ends[0].lower() in ("source", "from", "cause"):
            raise NestcodecError(f"Line {line} looks like the header. Delete the lines above it, or add a header.")
        graph.add_nodes_from(ends)
        if len(ends) == 2:
            notes = [cell.lower() for i, cell in enumerate(cells) if i not in (cause, effect)]
            graph.add_edge(*ends, dir=next((_HEADS[note] for note in notes if note in _HEADS), "forward"))
    return graph


def _is_latent(attributes: dict[str, Any]) -> bool:
    says = {key.lower(): str(value).lower() for key, value in attributes.items()}
    no = ("no", "false", "0")
    return (
        says.get("observed") in no
        or any(says.get(key, "no") not in no for key in ("latent", "unobserved"))
        or says.get("label") == "unobserved confounders"
    )


def _direction(attributes: dict[str, Any]) -> str:
    """Say which ends have heads as the edge is drawn. causal-learn gives every edge dir=both, and blanks one end."""
    heads = str(attributes.get("dir", "forward")).lower()
    head = attributes.get("arrowhead", "normal") if heads in ("forward", "both") else "none"
    tail = attributes.get("arrowtail", "normal") if heads in ("back", "both") else "none"
    if heads == "both" and "odot" in (head, tail):  # the circle of a partial ancestral graph: undecided
        return "none"
    return ("none", "forward", "back", "both")[(head != "none") + 2 * (tail != "none")]


def _is_invisible(attributes: dict[str, Any]) -> bool:
    return "invis" in str(attributes.get("style", "")).lower()


def _causal(drawn: nx.Graph, by_label: bool) -> nx.DiGraph:
    # What is invisible only steers the layout.
    drawn.remove_edges_from([edge for edge in drawn.edges if _is_invisible(drawn.edges[edge])])
    drawn.remove_nodes_from([node for node in nx.isolates(drawn) if _is_invisible(drawn.nodes[node])])
    graph, names = nx.DiGraph(), {}
    for node, attributes in drawn.nodes(data=True):
        label = str(attributes.get("label", attributes.get("name", node))).replace("\\N", str(node))
        name = names[node] = label if by_label else str(node)
        if _is_latent(attributes):
            raise NestcodecError(
                f"Node {name!r} is latent (unobserved), but every node must be a field of the data. If it causes two "
                "fields, effects between them cannot be learned from this data; if only one, remove it."
            )
        if name in graph:
            raise NestcodecError(f"Two nodes have the label {name!r}. Give each field one node.")
        graph.add_node(name)
    for left, right, attributes in drawn.edges(data=True):
        ends, heads = (names[left], names[right]), _direction(attributes)
        if heads == "back":
            ends = ends[::-1]
        elif heads == "both":
            raise NestcodecError(
                f"The edge {ends[0]} <-> {ends[1]} is two-headed, which stands for an unobserved common cause. "
                "Add that cause as a field, or give the edge one direction."
            )
        elif heads == "none":
            raise NestcodecError(
                f"The edge {ends[0]} -- {ends[1]} is undirected or undecided. Point it from cause to effect "
                "(in DOT: digraph { cause -> effect })."
            )
        graph.add_edge(*ends)
    if not graph:
        raise NestcodecError("The graph has no nodes.")
    return graph
