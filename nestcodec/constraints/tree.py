"""A tree of bindings while rules are tied into it. Fields and lists go by their names in `Rows`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from nestcodec.codecs.context import PREVIOUS
from nestcodec.common.names import Path, alphabetical
from nestcodec.constraints.precedence import Precedence
from nestcodec.expressions import Expression
from nestcodec.rules import Rows, Rule
from nestcodec.rules.reading import name_of, read_rows
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.form import FormBinding
from nestcodec.schemas.bindings.struct import StructBinding
from nestcodec.schemas.forms import Form, with_times
from nestcodec.schemas.paths import Route, Span, names
from nestcodec.schemas.statistics.sample import SampleStatistics


@dataclass
class Site:
    """A field, a struct or a list. Assigning to `binding` changes the tree, in all but the parts of a struct or list.

    Attributes:
        binding: with its "is it null?", if it has one.
        level: the name of the list of whose items it is a part, or "" for the records.
    """

    route: Route
    level: str
    binding: Binding
    statistics: SampleStatistics

    @property
    def leaf(self) -> Any:
        return self.binding.leaf

    @leaf.setter
    def leaf(self, leaf: Binding) -> None:
        self.binding = self.binding.with_leaf(leaf)

    @property
    def form(self) -> Form | None:
        """How it spells its dates or times. Its leaf, its statistics and its rules have the times themselves."""
        content = self.binding.content
        return content.form if isinstance(content, FormBinding) else None

    def remark(self, text: str) -> None:
        """Add a rule to the leaf's line in the printed tree."""
        self.leaf = self.leaf.with_settings(note="; ".join(filter(None, [self.leaf.codec.note, text])))


class Tree:
    """Attributes:
    sites: all that rules can reach, sorted by name. That leaves out the inside of a composite of the user's own.
    records, rows: the training records, in Arrow and as rules see them, with keys and other identifiers as labels.
    tabled: the numbers that a dependency decides or limits, and that take no further ties.
    kept: the rules that samples will keep.
    starts: for each field that is measured from another, that.
    readers: for each field, those that read its exact value.
    """

    def __init__(self, root: Binding, statistics: SampleStatistics) -> None:
        self._root, self._people = Site((), "", root, statistics), statistics.owner
        self.records = statistics.values
        self.sites = {name_of(site.route): site for site in self._inside(self._root)}
        labels = [name for name, site in self.sites.items() if site.binding.is_key or site.statistics.identifier]
        forms = {names(site.route): site.form for site in self.sites.values() if site.form is not None}
        self.records = with_times(statistics.values, forms)
        self.rows = read_rows(self.records, self._takes_rules, labels)
        for _, rows in self.rows.walk():  # in the sites' order; tuples and vectors have no items that rules could reach
            rows.fields = {name: rows.fields[name] for name in self.sites if name in rows.fields}
            rows.lists = {name: rows.lists[name] for name in self.sites if name in rows.lists and self._has_items(name)}
        self._levels = dict(self.rows.walk())
        structs = (
            site for site in (self._root, *self.sites.values()) if isinstance(site.binding.content, StructBinding)
        )
        self._structs = {site.route: self._precedence(site) for site in structs}
        self.kept: list[Rule] = []
        self.tabled: set[str] = set()
        self.starts: dict[str, Expression] = {}
        self.readers: dict[str, set[str]] = defaultdict(set)

    def _inside(self, site: Site) -> Iterator[Site]:
        content, present = site.binding.content, site.statistics.present()
        inner = []
        if content.item is not None:
            inner = [Site((*site.route, Span()), name_of(site.route), content.item, present.items())]
        elif isinstance(content, StructBinding):
            fields, named = present.fields(), sorted(content.parts, key=alphabetical)
            inner = [Site((*site.route, name), site.level, content.parts[name], fields[name]) for name in named]
        for one in inner:
            if one.form is not None:
                one.statistics = FormBinding.native(one.form, one.statistics.present())
            yield one
            yield from self._inside(one)

    def _precedence(self, site: Site) -> Precedence:
        struct, fields = cast(StructBinding, site.binding.content), self._levels[site.level].fields
        return Precedence(struct, {name: fields.get(name_of((*site.route, name))) for name in struct.parts})

    def _takes_rules(self, name: str) -> bool:
        return name in self.sites and self.sites[name].leaf is not None and self.sites[name].leaf.levels is not None

    def _has_items(self, name: str) -> bool:
        return name in self.sites and self.sites[name].binding.content.item is not None

    def rows_of(self, name: str) -> Rows:
        """Give the records or items that have this field."""
        return self._levels[self.sites[name].level]

    def people(self, rows: Rows) -> np.ndarray:
        """Give whose each row is, for the five-record rule."""
        return self._people[rows.record]

    def _fork(self, reader: str, source: str) -> tuple[Precedence, Path, Path] | None:
        """Give the struct in which two routes part, and the paths from there."""
        one, other = self.sites[reader].route, self.sites[source].route
        depth = next((at for at, steps in enumerate(zip(one, other, strict=False)) if steps[0] != steps[1]), None)
        return None if depth is None else (self._structs[one[:depth]], names(one[depth:]), names(other[depth:]))

    def reference(self, reader: str, source: str, earlier: bool = False) -> Path | None:
        """Give the path by which one field can refer to another, or with `earlier` to that of the previous item."""
        if (fork := self._fork(reader, source)) is None:
            return None
        _, own, path = fork
        if earlier:
            return (PREVIOUS, *path) if len(own) == 1 else None
        # A path is looked up from the inside out, so a nearer field of the same name would hide it.
        route = self.sites[reader].route
        nearer = [at for at, step in enumerate(route) if isinstance(step, str)][len(names(route)) - len(own) + 1 :]
        return None if any(path[0] != route[at] and path[0] in self._structs[route[:at]] for at in nearer) else path

    def may_read(self, reader: str, sources: Iterable[str]) -> bool:
        """Say whether the graph, and the rules that are kept so far, let all the sources be drawn first."""
        forks = [self._fork(reader, source) if self.reference(reader, source) else None for source in sources]
        return all(fork is not None and fork[0].may_follow(*fork[1:]) for fork in forks)

    def follows(self, reader: str, sources: Iterable[str]) -> bool:
        """Say whether it may read them with no change in the order of drawing."""
        forks = [self._fork(reader, source) for source in sources]
        return self.may_read(reader, sources) and all(fork[0].follows(*fork[1:]) for fork in filter(None, forks))

    def may_show(self, reader: str, sources: Iterable[str]) -> bool:
        """Say whether they are its siblings, and all that reads its embedding may see them too."""
        forks = filter(None, (self._fork(reader, source) for source in sources))
        return all(len(own) == 1 and struct.is_seen_with(own[0], path[0]) for struct, own, path in forks)

    def read(self, reader: str, sources: Iterable[str]) -> None:
        """Draw the sources first, from now on."""
        for source in sources:
            self.readers[source].add(reader)
            if (fork := self._fork(reader, source)) is not None:
                fork[0].require(*fork[1:])

    def finished(self) -> Binding:
        return self._rebuilt(self._root.binding, ())

    def _rebuilt(self, binding: Binding, route: Route) -> Binding:
        if binding.content is not binding:
            [(name, inner)] = binding.parts.items()
            return binding.with_part(name, self._rebuilt(inner, route))

        def part(step: str | Span) -> Binding:
            return self._rebuilt(self._site_at((*route, step)).binding, (*route, step))

        if binding.item is not None:
            return binding.with_part("", part(Span()))
        if isinstance(binding, StructBinding):
            return binding.drawn_in(self._structs[route].order, {name: part(name) for name in binding.parts})
        return binding

    def _site_at(self, route: Route) -> Site:
        return self.sites[name_of(route)]
