"""Pads siblings to common shapes. Each distinct shape is compiled apart, which costs more than a little padding."""

from collections.abc import Iterator, Mapping, Sequence

from nestcodec.codecs import OptionalCodec
from nestcodec.codecs.match import Sizes
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.leaves import CategoryAdapter, NumberAdapter
from nestcodec.schemas.nested import OptionalAdapter, bare, in_place_of_bare

_WASTE_WORTH_A_SHAPE = 512  # padded classes in a record


def made_alike(fields: Mapping[str, Adapter]) -> dict[str, Adapter]:
    fields = dict(fields)
    leaves = {name: leaf for name in fields if isinstance(leaf := bare(fields[name]), NumberAdapter | CategoryAdapter)}
    for kind in (NumberAdapter, CategoryAdapter):
        sizes = {name: leaf.codec.sizes for name, leaf in leaves.items() if type(leaf) is kind}
        for names in _clusters(sizes):
            padding = Sizes().covering(*(sizes[name] for name in names))
            optional = any(isinstance(fields[name], OptionalAdapter) for name in names)
            for name in names:
                leaf = leaves[name]
                fields[name] = in_place_of_bare(fields[name], leaf.with_codec(padding=padding))
                if optional and not isinstance(fields[name], OptionalAdapter):
                    fields[name] = OptionalAdapter(leaf.path, OptionalCodec(fields[name].codec, 1.0), fields[name])
    return fields


def _clusters(sizes: Mapping[str, Sizes]) -> Iterator[Sequence[str]]:
    names = sorted(sizes, key=lambda name: -sizes[name].classes)
    start = 0
    for place, name in enumerate(names):
        largest, own = sizes[names[start]].classes, sizes[name].classes
        if own < largest / 2 and (len(names) - place) * (largest - own) > _WASTE_WORTH_A_SHAPE:
            yield names[start:place]
            start = place
    if names:
        yield names[start:]
