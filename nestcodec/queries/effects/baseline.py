"""What is known of a record before its treatment: the fields that an effect by record holds as they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Action
from nestcodec.common.arrays import decoded, is_list, list_parts, make_lists, valid_rows
from nestcodec.common.names import Path, dotted
from nestcodec.errors import NestcodecError
from nestcodec.expressions import call, field
from nestcodec.queries.effects.outcomes import binding_at, holds, takes_null
from nestcodec.queries.effects.unrolled import EXISTS, Node, Unrolled
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.paths import Route, Span, Steps, names
from nestcodec.schemas.types import simplify


@dataclass(frozen=True, eq=False)
class Baseline:
    """The non-descendants of the treatments, in the top-level fields that the outcome depends on."""

    root: Binding
    graph: Unrolled
    held: list[Node]

    @staticmethod
    def of(root: Binding, treatments: Sequence[Steps], outcome: Sequence[Route], columns: Sequence[str]) -> Baseline:
        """A list or struct that the treatments reach is drawn whole if it is not among the records' `columns`."""
        graph, needed = Unrolled(root, [*treatments, *outcome]), {route[0] for route in outcome}
        affected = graph.downstream(graph.inside(treatments))
        if not affected & graph.read_by(outcome):
            return Baseline(root, graph, [])
        for name, parents in reversed(list(root.codec.parents.items())):
            needed.update(parents if name in needed else ())
        needed -= {node[0] for node in affected} - set(columns)
        return Baseline(root, graph, [node for node in graph.nodes if node[0] in needed and node not in affected])

    def holds_all_of(self, name: str) -> bool:
        return self.graph.inside([(name,)]) <= set(self.held)

    @property
    def instructions(self) -> list[Instruction]:
        """Keep what is held, with the lists and structs that it is in, and draw all else afresh."""
        values = [self.graph.steps(node) for node in self.held if node[-1] != EXISTS]
        containers = dict.fromkeys(self.graph.steps(node[:end]) for node in self.held for end in range(1, len(node)))
        kept = [Instruction(steps, Action.KEEP, choices=0) for steps in containers]
        return [Instruction((), Action.REDRAW), *kept, *(Instruction(steps, Action.KEEP) for steps in values)]

    def records(self, table: pa.Table) -> pa.Array:
        """Give plain records, with placeholders for what the table lacks. Refuse one that lacks something held."""
        reach: dict[Path, Steps] = {names(node): self.graph.steps(node) for node in self.held if node[-1] != EXISTS}
        absent: list[Path] = []
        own = pa.StructArray.from_arrays([decoded(column) for column in table.columns], table.column_names)
        records = simplify(_with_all_fields(own, self.root.type, (), absent), self.root.type)
        if lacking := [dotted(path) for path in absent if any(one[: len(path)] == path for one in reach)]:
            raise NestcodecError(
                f"The records lack {', '.join(map(repr, lacking))}. Give every field that comes before the treatment "
                "and bears on the outcome."
            )
        for path, what, rows in self.root.unseen(records):
            if path in reach and any(isinstance(step, Span) for step in reach[path]):
                route = [Span(0, step.stop) if isinstance(step, Span) else step for step in reach[path]]
                rows = rows[holds(call("any", call("is_null", field(*route))), records)[rows]]
            if len(rows) and any(one[: len(path)] == path for one in reach):
                raise NestcodecError(
                    f"Field {dotted(path)!r} holds {what} in record {rows[0]}, which training never did. Impute it, or "
                    "fit the model on records like these."
                )
        return _filled(self.root, records, ())


def _with_all_fields(array: pa.Array, kind: pa.DataType, path: Path, absent: list[Path]) -> pa.Array:
    """Add a null field for each that a struct lacks, and note its path in `absent`."""
    if is_list(array.type) and is_list(kind) and not pa.types.is_map(array.type):
        lengths, items = list_parts(array)
        return make_lists(lengths, _with_all_fields(items, kind.value_type, path, absent), array.is_null())
    if not (pa.types.is_struct(array.type) and pa.types.is_struct(kind) and kind.num_fields):
        return array
    found = dict(zip(array.type.names, array.flatten(), strict=True))
    absent += [(*path, name) for name in kind.names if name not in found]
    fields = [_with_all_fields(found.get(f.name, pa.nulls(len(array))), f.type, (*path, f.name), absent) for f in kind]
    return pa.StructArray.from_arrays(fields, kind.names, mask=array.is_null())


def _filled(root: Binding, array: pa.Array, path: Path) -> pa.Array:
    """Replace the nulls that the model cannot have, which a draw that equals their placeholder would copy."""
    binding = binding_at(root, path, array.type)
    if binding is not None and array.null_count and not takes_null(binding):
        rows = np.where(valid_rows(array), np.arange(len(array)), len(array))
        array = pa.concat_arrays([array, placeholder(binding)]).take(rows)
    if is_list(array.type):
        lengths, items = list_parts(array)
        return make_lists(lengths, _filled(root, items, path), array.is_null())
    if pa.types.is_struct(array.type) and array.type.num_fields:
        fields = [
            _filled(root, own, (*path, name)) for name, own in zip(array.type.names, array.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(fields, array.type.names, mask=array.is_null())
    return array


def placeholder(binding: Binding) -> pa.Array:
    """Give one value that the field can have."""
    return binding.decode(Drawn(binding.encode(pa.nulls(1, binding.type))), Rendering(0))
