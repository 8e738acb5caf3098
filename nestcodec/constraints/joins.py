"""Finds the made-up texts that hold other fields' values in a constant frame, as a URL holds an id."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_string, valid_rows, values_at
from nestcodec.common.names import Path
from nestcodec.constraints.made_up import Join, as_text, can_be_joined, with_join
from nestcodec.constraints.tree import Site, Tree
from nestcodec.constraints.wording import stated
from nestcodec.expressions import field
from nestcodec.privacy.holders import MIN_RECORDS

_PROBES = 24  # rows from which frames are guessed
_MOST_CANDIDATES = 5
_MOST_SOURCES = 3
_LEAST_SHARE = 0.8


def keep(tree: Tree) -> None:
    levels: dict[str, dict[Path, Site]] = defaultdict(dict)
    owners = {}
    for name, site in tree.sites.items():
        kind = site.binding.content.type
        if is_string(kind) or pa.types.is_integer(kind):
            levels[site.level][site.binding.path], owners[site.level] = site, name
    for level, sites in levels.items():
        if len(sites) > 1 and any(map(_is_target, sites.values())):
            columns = {path: values_at(tree.records, path) for path in sites}
            _keep_among(sites, columns, tree.people(tree.rows_of(owners[level])))


def _is_target(site: Site) -> bool:
    is_free = site.statistics.identifier in (None, "key") and not site.statistics.declared.in_graph(site.binding.path)
    return is_free and can_be_joined(site.binding.content)


def _keep_among(sites: Mapping[Path, Site], columns: Mapping[Path, pa.Array], owner: np.ndarray) -> None:
    rows = np.random.default_rng(0).permutation(len(owner))[: 20 * _PROBES]
    probes = {path: as_text(column.take(rows)) for path, column in columns.items()}
    # A text can hold only those that are no longer, which also keeps the joins from going round in a circle.
    lengths = {path: pc.mean(pc.utf8_length(texts)).as_py() or 0 for path, texts in probes.items()}
    order = sorted(sites, key=lambda path: (round(lengths[path], 1), _is_target(sites[path])))
    texts = {path: own.to_pylist() for path, own in probes.items() if len(own.drop_null().unique()) > 1}
    depths: dict[Path, int] = {}
    for place, path in enumerate(order):
        if path not in texts or not _is_target(site := sites[path]):
            continue
        shorter = {at: texts[at] for at in reversed(order[:place]) if at in texts}
        # Only a fresh key makes what holds it unique, and unlike every real one.
        guesses = [
            join
            for join in _guesses(texts[path], shorter)
            if not site.binding.content.is_key or any(sites[at].binding.content.is_key for at in join.sources)
        ]
        found = [join for guess in guesses if (join := _checked(guess, columns[path], columns, owner)) is not None]
        if found:
            join = min(found, key=lambda one: (one.exceptions, len(one.sources)))
            depths[path] = max(depths.get(at, -1) for at in join.sources) + 1
            content = with_join(site.binding.content, join._replace(depth=depths[path]))
            site.binding = content if site.binding.content is site.binding else site.binding.with_part("", content)
            site.remark(stated(_spelled(join), join.exceptions))


def _guesses(targets: list[str | None], sources: Mapping[Path, list[str | None]]) -> Iterator[Join]:
    """Give the usual frame of each few sources that most of some rows hold. `sources` come longest first."""
    rows = [row for row, text in enumerate(targets) if text][:_PROBES]
    held = [
        at for at, own in sources.items() if 2 * sum((own[k] or "\0") in (targets[k] or "") for k in rows) > len(rows)
    ]
    for count in range(1, _MOST_SOURCES + 1):
        for chosen in combinations(held[:_MOST_CANDIDATES], count):
            frames = Counter(_framed(targets[k] or "", {at: sources[at][k] for at in chosen}) for k in rows)
            del frames[None]
            # Padding shows only beside short numbers, so each width that any row suggests is tried.
            usual = Counter(join[:2] for join in frames.elements() if join is not None)
            yield from (join for join in frames if join is not None and 2 * usual[join[:2]] > len(rows))


def _framed(text: str, values: Mapping[Path, str | None]) -> Join | None:
    """Cut each value out of the text, where it last stands."""
    frame: list[str] = [text]
    found: list[tuple[Path, int]] = []
    for path, value in values.items():
        if not value or (place := max((k for k, part in enumerate(frame) if value in part), default=None)) is None:
            return None
        before, _, after = frame[place].rpartition(value)
        bare = re.sub(r"(?<!\d)0+$", "", before) if value.isdigit() else before
        frame[place : place + 1] = bare, after
        found.insert(place, (path, 0 if bare == before else len(before) - len(bare) + len(value)))
    return Join(tuple(frame), tuple(path for path, _ in found), tuple(width for _, width in found))


def _checked(join: Join, target: pa.Array, columns: Mapping[Path, pa.Array], owner: np.ndarray) -> Join | None:
    texts = join.texts([columns[at] for at in join.sources])
    known, holds = valid_rows(target) & valid_rows(texts), pc.equal(texts, target).fill_null(False).to_numpy(False)
    keepers, breakers = (len(np.unique(owner[rows])) for rows in (holds, known & ~holds))
    if (
        keepers < 2 * MIN_RECORDS
        or holds.sum() < _LEAST_SHARE * known.sum()
        or 2 * known.sum() < valid_rows(target).sum()
    ):
        return None
    return join._replace(exceptions=float(np.mean(~holds[known])) if breakers >= MIN_RECORDS else 0.0)


def _spelled(join: Join) -> str:
    sources = (
        f"{field(*at)}{f' in {width} digits' * bool(width)}"
        for at, width in zip(join.sources, join.widths, strict=True)
    )
    parts = zip((text and repr(text) for text in join.frame), [*sources, ""], strict=True)
    return "= " + " + ".join(part for pair in parts for part in pair if part)
