"""Pads siblings to common shapes. Each distinct shape is compiled apart, which costs more than a little padding."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from nestcodec.codecs import OptionalCodec
from nestcodec.codecs.match import Sizes
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.labelled import TextAdapter
from nestcodec.schemas.leaves import CategoryAdapter, NumberAdapter
from nestcodec.schemas.nested import ListAdapter, OptionalAdapter, bare, in_place_of_bare

# How much padding in a record costs as much as compiling one more shape.
_CLASSES_WORTH_A_LEAF = 512
_CLASSES_WORTH_A_TEXT = 4096
_CHARACTERS_WORTH_A_TEXT = 48


def made_alike(fields: Mapping[str, Adapter]) -> dict[str, Adapter]:
    fields = dict(fields)

    def of_kind(kind: type) -> dict[str, Any]:
        return {name: bare(field) for name, field in fields.items() if type(bare(field)) is kind}

    numbers, categories, texts = map(of_kind, (NumberAdapter, CategoryAdapter, TextAdapter))
    for cluster in [*_leaves(numbers), *_leaves(categories), *_texts(texts)]:
        optional = any(isinstance(fields[name], OptionalAdapter) for name in cluster)
        for name, padded in cluster.items():
            fields[name] = in_place_of_bare(fields[name], padded)
            if optional and not isinstance(fields[name], OptionalAdapter):
                fields[name] = OptionalAdapter(padded.path, OptionalCodec(padded.codec, 1.0), padded)
    return fields


def padded_again(fields: Mapping[str, Adapter]) -> dict[str, Adapter]:
    """Pad a loaded model's fields, each only beside those whose embeddings are already laid out as its own is."""

    def layout(field: Adapter) -> Hashable:
        parts = (leaf.codec for leaf in _parts(bare(field)))
        return type(field), *((type(codec), codec.embedding_size, codec.sizes.scales) for codec in parts)

    alike: dict[Hashable, dict[str, Adapter]] = defaultdict(dict)
    for name, field in fields.items():
        alike[layout(field)][name] = field
    return dict(fields) | {name: field for some in alike.values() for name, field in made_alike(some).items()}


def _parts(adapter: Adapter) -> list[Any]:
    if isinstance(adapter, TextAdapter):
        return [adapter.frequent, adapter.spelling.item]
    return [adapter] if isinstance(adapter, NumberAdapter | CategoryAdapter) else []


def _leaves(leaves: Mapping[str, Any], waste: float = _CLASSES_WORTH_A_LEAF) -> Iterator[Mapping[str, Any]]:
    for names in _clusters({name: leaf.codec.sizes.classes for name, leaf in leaves.items()}, waste):
        padding = Sizes().covering(*(leaves[name].codec.sizes for name in names))
        yield {name: leaves[name].with_codec(padding=padding) for name in names}


def _texts(texts: Mapping[str, TextAdapter]) -> Iterator[Mapping[str, Adapter]]:
    lengths = {name: text.spelling.codec.mean_length for name, text in texts.items() if not text.codec.reveals}
    for names in _clusters(lengths, _CHARACTERS_WORTH_A_TEXT):
        for labels in _leaves({name: texts[name].frequent for name in names}, _CLASSES_WORTH_A_TEXT):
            if len(labels) > 1:
                spellings = _spellings({name: texts[name].spelling for name in labels})
                yield {name: texts[name].with_parts(labels[name], spellings[name]) for name in labels}


def _spellings(lists: Mapping[str, ListAdapter]) -> dict[str, ListAdapter]:
    [alphabets] = _leaves({name: spelling.item for name, spelling in lists.items()}, np.inf)
    reach = np.max(list(zip_longest(*(spelling.codec.reach for spelling in lists.values()), fillvalue=0.0)), axis=1)
    return {
        name: ListAdapter(alphabet.path, replace(lists[name].codec, item=alphabet.codec, padding=reach), alphabet)
        for name, alphabet in alphabets.items()
    }


def _clusters(sizes: Mapping[str, float], waste: float) -> Iterator[Sequence[str]]:
    names = sorted(sizes, key=lambda name: -sizes[name])
    start = 0
    for place, name in enumerate(names):
        largest, own = sizes[names[start]], sizes[name]
        if own < largest / 2 and (len(names) - place) * (largest - own) > waste:
            yield names[start:place]
            start = place
    if names:
        yield names[start:]
