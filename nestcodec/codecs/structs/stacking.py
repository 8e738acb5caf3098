"""The execution pass: pads like siblings to common shapes, and stacks them. So compilation grows with kinds of field.

It works on copies, and changes no result. The tree that is printed and saved holds neither stacks nor wrappers.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nestcodec.codecs.optional import OptionalCodec
from nestcodec.codecs.protocol import Codec
from nestcodec.codecs.structs.groups import Group
from nestcodec.codecs.values import list_depth

# Stacked composites must share one conditioning width, so they lose their parents' whole embeddings.
_COMPOSITES_WORTH_STACKING = 5
TableSizes = Mapping[str, Sequence[tuple[float, float]]]  # each field's `Family.sizes`


class Arrangement(NamedTuple):
    """What a struct settles so that like fields can run stacked. The weights depend on it, so it is saved.

    Attributes:
        order: the fields, in the order in which their embeddings are joined.
        indirect: the composite fields that read their causes through the decoder alone, as a leaf does.
        null_marks: the fields that are never null, but whose embeddings start with a zero, as an optional's do.
    """

    order: tuple[str, ...]
    indirect: frozenset[str]
    null_marks: frozenset[str]


def arrange(fields: Mapping[str, Codec], saved: Arrangement | None) -> tuple[dict[str, Codec], Arrangement]:
    """Pad the fields, and put like with like unless that has been settled. `fields` are in the order they are drawn."""
    padded, marks = dict(fields), set(saved.null_marks if saved else ())
    for cluster in _clusters(fields, saved):
        optional = {name for name in cluster if isinstance(fields[name], OptionalCodec)}
        insides = {name: _inside(fields[name]) for name in cluster}
        siblings = list(insides.values())
        for name, inside in insides.items():
            inside = inside.padded(siblings)
            padded[name] = fields[name].with_children({"": inside}) if name in optional else inside
        marks |= set(cluster) - optional if optional else set()
    if saved is not None:
        return padded, saved
    alike: dict[Hashable, list[str]] = defaultdict(list)
    for name, codec in with_null_marks(padded, marks).items():
        alike[codec.signature].append(name)
    many = [names for key, names in alike.items() if key is not None and len(names) >= _COMPOSITES_WORTH_STACKING]
    order = tuple(name for names in alike.values() for name in names)
    indirect = frozenset(name for names in many for name in names if fields[name].composite)
    return padded, Arrangement(order, indirect, frozenset(marks))


def with_null_marks(fields: Mapping[str, Codec], marks: Collection[str]) -> dict[str, Codec]:
    """Optionals that differ only in their dependencies are padded to the same tables."""
    members = {name: OptionalCodec(codec, 1.0) if name in marks else codec for name, codec in fields.items()}
    alike: dict[Hashable, dict[str, OptionalCodec]] = defaultdict(dict)
    for name, codec in members.items():
        if isinstance(codec, OptionalCodec):
            alike[codec.inner.signature or name][name] = codec
    for optionals in alike.values():
        if tables := [codec.dependencies for codec in optionals.values() if codec.dependencies.each]:
            members |= {
                name: replace(one, dependencies=one.dependencies.padded(tables)) for name, one in optionals.items()
            }
    return members


def _inside(codec: Codec) -> Codec:
    return codec.inner if isinstance(codec, OptionalCodec) else codec


def _clusters(fields: Mapping[str, Codec], saved: Arrangement | None) -> Iterator[Sequence[str]]:
    """Give the sets of fields that are worth padding to one shape."""
    families: dict[Hashable, dict[str, Sequence[tuple[float, float]]]] = defaultdict(dict)
    for name, codec in fields.items():
        if (family := _inside(codec).family) is not None:
            is_marked = saved is not None and (isinstance(codec, OptionalCodec) or name in saved.null_marks)
            families[family.key, is_marked][name] = family.sizes
    for sizes in families.values():
        yield from _split(list(sizes), sizes, 0)


def _split(names: Sequence[str], sizes: TableSizes, table: int) -> Iterator[Sequence[str]]:
    """Split, one table after another, where the rest are so much smaller that padding them would cost too much."""
    if table == len(sizes[names[0]]):
        yield names
        return
    names, start = sorted(names, key=lambda name: -sizes[name][table][0]), 0
    for place, name in enumerate(names):
        (largest, _), (own, worth) = sizes[names[start]][table], sizes[name][table]
        if own < largest / 2 and (len(names) - place) * (largest - own) > worth:
            yield from _split(names[start:place], sizes, table + 1)
            start = place
    yield from _split(names[start:], sizes, table + 1)


def group_fields(members: Mapping[str, Codec], arrangement: Arrangement, alone: Collection[str]) -> tuple[Group, ...]:
    """Stack each run of like fields whose members are drawn in its own order, but none of those `alone`."""
    turn = {name: place for place, name in enumerate(members)}

    def signature(name: str) -> Hashable | None:
        is_apart = name in alone or (members[name].composite and name not in arrangement.indirect)
        return None if is_apart else members[name].signature

    signatures = {name: signature(name) for name in members}
    runs: list[list[str]] = []
    for name in arrangement.order:
        last = runs[-1][-1] if runs else name
        if signatures[name] is not None and signatures[name] == signatures[last] and turn[last] < turn[name]:
            runs[-1].append(name)
        else:
            runs.append([name])

    def group(names: list[str]) -> Group:
        stacked = signatures[names[0]] is not None
        return Group(tuple(names), stacked, stacked and list_depth(members[names[0]].shapes(1)) > 0)

    return tuple(map(group, runs))
