"""Makes the stand-ins for one person agree: names with each other, with e-mails, with a sex and with a key."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import is_string, valid_rows, values_at
from nestcodec.common.names import ROWS, Path
from nestcodec.constraints.made_up import PersonBinding, sexes_in
from nestcodec.constraints.tree import Site, Tree
from nestcodec.privacy import vocabulary as words
from nestcodec.privacy.identifiers import name_words
from nestcodec.schemas.bindings.category import CategoryBinding
from nestcodec.schemas.bindings.constant import NEARLY_ALL
from nestcodec.schemas.personal.names import UNKNOWN, Names
from nestcodec.schemas.personal.people import Column, make_up, role_of
from nestcodec.schemas.stand_ins import UNLIMITED, field_seed, rough
from nestcodec.schemas.statistics.people import followed_key, group_numbers
from nestcodec.schemas.templates import Templates

_NAMED = ("name", "e-mail")
_ROLE_WORDS = frozenset().union(
    *(words.NAME_FIELDS, words.ANY_NAME_FIELDS, words.PHONE_FIELDS, words.ADDRESS_FIELDS, words.SEX_FIELDS),
    *(words.HANDLE_FIELDS, words.NUMBER_ENDINGS, *words.NAME_PARTS.values()),
    {"", "e", "mail", "email", "full", "display", "user", "line", "is", "male", "female", ROWS},
)
Person = dict[str, Site]  # by role


def keep(tree: Tree) -> None:
    levels, records = defaultdict(list), tree.records
    for name, site in tree.sites.items():
        if site.leaf is site.binding.content:
            levels[site.level].append((name, site))
    for named in levels.values():
        sites = [site for _, site in named]
        if people := list(_people(sites, records)):
            owner = tree.people(tree.rows_of(named[0][0]))
            for person in people:
                _tie(person, sites, records, owner, is_alone=len(people) == 1)


def _whose(site: Site) -> frozenset[str]:
    """Give the words of a field's path that say whose it is, such as "driver"."""
    return frozenset(word for name in site.leaf.path for word in name_words(name)) - _ROLE_WORDS


def _is_made_up(site: Site, *identifiers: str) -> bool:
    is_free = type(site.leaf) is CategoryBinding and isinstance(site.leaf.stand_ins, Names | Templates)
    return is_free and site.statistics.identifier in identifiers and is_string(site.leaf.type)


def _is_of(site: Site, person: Person, is_alone: bool) -> bool:
    """A `work_email` is that of the only person, but a `manager_email` is not."""
    whose, theirs = _whose(site), frozenset().union(*map(_whose, person.values()))
    return whose == theirs or (is_alone and not (theirs & words.PEOPLE and whose & words.PEOPLE - theirs)
                               and not (whose - theirs) & words.OTHER_PEOPLE)  # fmt: skip


def _people(sites: list[Site], records: pa.Array) -> Iterator[Person]:
    """Group the fields of names and e-mails. No person has one role twice."""
    people: list[Person] = []
    for site in sorted((own for own in sites if _is_made_up(own, *_NAMED)), key=lambda own: _is_made_up(own, "e-mail")):
        role = role_of(site.leaf.path[-1], site.statistics.identifier, values_at(records, site.leaf.path))
        open_to_it = (one for one in people if role not in one and _is_of(site, one, len(people) == 1))
        if (person := next(open_to_it, None)) is None:
            people.append(person := {})
        person[role] = site
    if not people and (others := [site for site in sites if _is_made_up(site, "phone", "address")]):
        people.append({"": others[0]})
    return iter(people)


def _key(groups: np.ndarray, sites: list[Site], records: pa.Array) -> Site | None:
    """Give the coarsest key that repeats, and from which the person follows."""
    keys = [site for site in sites if site.statistics.identifier == "key" and not site.leaf.is_key]
    numbered = tuple(group_numbers(values_at(records, site.leaf.path)) for site in keys)
    found = followed_key(pa.array(groups), numbered)
    return next((site for site, own in zip(keys, numbered, strict=True) if own is found), None)


def _sex(person: Person, sites: list[Site], records: pa.Array, is_alone: bool) -> tuple[Path, str] | None:
    def merit(site: Site) -> bool:
        return name_words(site.leaf.path[-1])[-1] in ("title", "salutation")

    for site in sorted(sites, key=merit):
        path, kind = site.leaf.path, site.leaf.type
        word, is_plain = (
            name_words(path[-1])[-1],
            is_string(kind) or pa.types.is_boolean(kind) or pa.types.is_integer(kind),
        )
        if word in words.SEX_FIELDS | {"male", "female"} and is_plain and _is_of(site, person, is_alone):
            values = values_at(records, path).drop_null()
            if np.sum(sexes_in(values, word) != UNKNOWN) > len(values) / 2:
                return path, word
    return None


def _tie(person: Person, sites: list[Site], records: pa.Array, owner: np.ndarray, is_alone: bool) -> None:
    columns = {role: values_at(records, site.leaf.path) for role, site in person.items()}
    groups, members = group_numbers(*columns.values()), list(person.values())
    known = groups[np.any([valid_rows(column) for column in columns.values()], axis=0)]
    count, key = len(np.unique(known)), _key(groups, sites, records)
    # Names alone repeat by chance, and stand-ins for them do that by themselves.
    is_whole = bool({"full", "e-mail", "user", ""} & person.keys()) or {"given", "family"} <= person.keys()
    repeats = key is not None or (is_whole and count < NEARLY_ALL * len(known))
    for site in sites if repeats else ():
        is_theirs = _is_made_up(site, "phone", "address") and all(site is not own for own in members)
        if is_theirs and followed_key(values_at(records, site.leaf.path), (groups,)) is not None:
            members.append(site)
    # A key's rows are drawn apart, each with its own sex, so the name can follow only one of the two.
    sex = None if key is not None or "" in person else _sex(person, sites, records, is_alone)
    if len(members) == 1 and key is None and sex is None:
        return
    # A list that holds no value twice counts on one field's stand-ins, so that field gives the number.
    members.sort(key=lambda site: site.leaf.codec.unique is None)
    paths = tuple(site.leaf.path for site in members)
    if "" not in person:
        sources = make_up([Column(*column) for column in columns.items()], owner, field_seed(paths[0]))
        for site, source in zip(person.values(), sources, strict=True):
            site.leaf = replace(site.leaf, stand_ins=source)
    for site in members:
        leaf = site.leaf
        if leaf.codec.unique is None:
            leaf = leaf.with_settings(stand_ins=rough(count) if repeats else UNLIMITED)
        site.leaf = PersonBinding.of(leaf, members=paths, key=key and key.leaf.path, sex=sex)
        if key is not None:
            site.remark(f"one for each {key.leaf.path[-1]}")
        elif site is not members[0]:
            site.remark(f"of the person in {paths[0][-1]}")
        elif sex is not None:
            site.remark(f"suited to {sex[0][-1]}")
