"""The labels of dictionary fields and their order, gathered from chunks that each have a dictionary of their own."""

from collections.abc import Callable

import networkx as nx
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.names import Path, field_error

_MOST_LABELS = 100_000


class Vocabulary:
    """Each field's labels, in order of appearance as far as its ordered dictionaries allow."""

    def __init__(self) -> None:
        self._labels: dict[Path, pa.Array] = {}
        self._pairs: dict[Path, pa.Table] = {}  # of labels that are neighbours in an ordered dictionary

    def note(self, path: Path, labels: pa.Array, ordered: bool = False) -> None:
        if pa.types.is_nested(labels.type) or len(known := self._labels.get(path, labels[:0])) >= _MOST_LABELS:
            return
        labels = labels.drop_null().unique()
        self._labels[path] = pa.concat_arrays([known, labels]).unique()
        chain = labels if ordered and len(labels) > 1 else labels[:0]
        pairs = pa.table({"before": chain[:-1], "after": chain[1:]})
        pairs = pa.concat_tables([self._pairs.get(path, pairs), pairs])
        self._pairs[path] = pairs.group_by(pairs.column_names, use_threads=False).aggregate([])

    def merged(self, gathered: Callable[[pa.Array], pa.Array] = lambda own: own) -> dict[Path, pa.Array]:
        """`gathered` joins an array to those that other processes hold."""
        found = {}
        for path in sorted(self._labels):
            before, after = (gathered(column.combine_chunks()) for column in self._pairs[path].columns)
            found[path] = _in_order(path, gathered(self._labels[path]).unique(), before, after)
        return found


def _in_order(path: Path, labels: pa.Array, before: pa.Array, after: pa.Array) -> pa.Array:
    first, second = (pc.index_in(side, labels).to_numpy() for side in (before, after))
    if (first < second).all():
        return labels
    graph = nx.empty_graph(len(labels), nx.DiGraph)
    graph.add_edges_from(zip(first.tolist(), second.tolist(), strict=True))
    if not nx.is_directed_acyclic_graph(graph):
        one, other = labels.take(list(nx.find_cycle(graph)[0])).to_pylist()
        raise field_error(
            path,
            f"its categories are ordered, but {one!r} comes both before and after {other!r}. Give every part of the "
            "data the same order, or make the field unordered.",
        )
    return labels.take(list(nx.lexicographical_topological_sort(graph)))
