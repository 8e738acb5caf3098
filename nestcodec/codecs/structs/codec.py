"""Structs whose fields all depend on each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nestcodec.codecs.structs.fields import FieldsCodec


@dataclass(frozen=True, eq=False, repr=False)
class StructCodec(FieldsCodec):
    """Each field is conditioned on c and on all earlier fields (Canale et al. 2022, arXiv 2202.02145).

    Args:
        order: the order in which fields are drawn. By default `fit` chooses it. It has no causal meaning.
    """

    order: Sequence[str] | None = None

    @cached_property
    def parents(self) -> Mapping[str, Sequence[str]]:
        names = [name for name in self.order or self.fields if name not in self.sinks]
        return {name: names[:place] for place, name in enumerate(names)} | dict.fromkeys(self.sinks, names)
