"""Gives a table to the codecs of its subject: to its "is it null?", and to its classes or atoms."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.dependency import MADE_UP, Dependencies, Dependency, Input
from nestcodec.codecs.formulas import Formula
from nestcodec.codecs.numerical import Marginal
from nestcodec.codecs.ties import Limit, Ties
from nestcodec.common.names import Path
from nestcodec.constraints.columns import MISSING, OTHER, Column, are_held, is_shown, may_be_null
from nestcodec.constraints.equations import is_free_number
from nestcodec.constraints.tables import Table
from nestcodec.constraints.tree import Tree
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.bindings.category import CategoryBinding
from nestcodec.schemas.bindings.optional import OptionalBinding
from nestcodec.schemas.stand_ins import field_seed
from nestcodec.schemas.statistics.marginals import infer_marginal

_MOSTLY = 0.9  # the coverage from which unlisted numbers and combinations get made-up dependents, as stand-ins do


def source(tree: Tree, column: Column) -> str | None:
    """Name the field whose exact value shows the column. For a sub-object, one of its own that is never null."""
    site = tree.sites[column.name]
    if site.leaf is not None:
        return column.name
    inside = ((name, one) for name, one in tree.sites.items() if one.route[:-1] == site.route)
    return next((name for name, one in inside if one.level == site.level and one.leaf is one.binding), None)


def sources(tree: Tree, inputs: tuple[Column, ...]) -> list[str]:
    return [source(tree, column) or column.name for column in inputs]


def may_limit(tree: Tree, subject: Column, inputs: tuple[Column, ...], level: str) -> bool:
    site = tree.sites[subject.name]
    if site.level != level or not getattr(site.leaf and site.leaf.codec, "rules", True):
        return False
    if not (subject.is_presence or subject.is_class or is_plain_number(tree, subject.name) or has_atoms(tree, subject)):
        return False
    return all(source(tree, column) for column in inputs) and tree.may_read(subject.name, sources(tree, inputs))


def is_plain_number(tree: Tree, name: str) -> bool:
    return is_free_number(tree, name) and tree.sites[name].leaf.codec.steps is None


def has_atoms(tree: Tree, column: Column) -> bool:
    """Say whether it is a number whose atoms some table limits already."""
    each = tree.sites[column.name].leaf.codec.dependencies.each
    return bool(each) and each[0].values is None


def options(tree: Tree, column: Column, share: float = 0.95) -> np.ndarray | None:
    """Give the numbers of a field's classes. A number gets an atom for each frequent value, if those cover this."""
    site = tree.sites[column.name]
    if column.is_presence or column.is_class:
        return np.arange(1.0 if column.is_presence else site.leaf.codec.count_classes())
    leaf = site.leaf
    if is_plain_number(tree, column.name) and not leaf.marginal.closed:
        leaf = leaf.with_every_atom(site.statistics)
    if np.sum(leaf.marginal.shares) <= share:
        return None
    site.leaf = leaf
    return np.asarray(leaf.marginal.atoms, float)


def limit(tree: Tree, table: Table, is_function: bool = False, exceptions: float | None = None) -> None:
    """Keep a table in samples. Its exceptions come at the rate of the training rows, unless one is given."""
    subject, site = table.subject, tree.sites[table.subject.name]
    is_present = table.allowed[:, 1:] & (table.outcomes[1:] != OTHER) if subject.is_presence else table.allowed[:, 1:]
    presence = np.stack([table.allowed[:, 0], is_present.any(axis=1)], axis=1)
    presence[-1] |= table.allowed[-1].all()
    if isinstance(site.binding, OptionalBinding) and may_be_null(site) and not presence.all():
        own = replace(table, subject=subject.presence, outcomes=np.array([MISSING, 0, OTHER]), allowed=presence)
        dependency = _dependency(tree, own, presence, is_function and subject.is_presence, exceptions)
        site.binding = site.binding.with_settings(dependencies=_joined(site.binding.codec.dependencies, dependency))
    if not subject.is_presence:
        # Where it must be null, its value does not matter.
        table = replace(table, allowed=table.allowed | ~presence[:, 1:])
        dependency = _dependency(tree, table, _classes(tree, table, is_function), is_function, exceptions)
        site.leaf = site.leaf.with_settings(dependencies=_joined(site.leaf.codec.dependencies, dependency))
        if not subject.is_class:
            site.leaf = site.leaf.with_settings(repeat_share=site.leaf.codec.repeat_share * is_function)
            tree.tabled.add(subject.name)
    for named in (tree.sites[own.name] for own in (*table.inputs, subject) if own.is_class):
        named.leaf = named.leaf.with_settings(is_looked_up=True)
    tree.read(subject.name, sources(tree, table.inputs))


def remark(tree: Tree, subject: Column, text: str) -> None:
    """Print a rule on the subject's line, or beside its nulls."""
    site = tree.sites[subject.name]
    if subject.is_presence and isinstance(site.binding, OptionalBinding):
        site.binding = site.binding.with_settings(note="; ".join(filter(None, [site.binding.codec.note, text])))
    else:
        site.remark(text)


def _joined(others: Dependencies, new: Dependency) -> Dependencies:
    is_first = new.is_function and not any(one.is_function for one in others.each)
    return Dependencies((new, *others.each) if is_first else (*others.each, new))


def _classes(tree: Tree, table: Table, is_function: bool) -> np.ndarray:
    leaf = tree.sites[table.subject.name].leaf
    if table.subject.is_class:
        return table.allowed[:, table.places(np.arange(leaf.codec.count_classes()))]
    if not is_function:
        return table.allowed[:, table.places(np.array([OTHER, OTHER, *leaf.marginal.atoms]))]
    return np.isnan(_values(table))[:, None] | (np.arange(2 + len(leaf.marginal.atoms)) == 1)


def _values(table: Table) -> np.ndarray:
    choices = table.allowed[:, 1:]
    return np.where(choices.sum(axis=1) == 1, table.outcomes[1:][choices.argmax(axis=1)], np.nan)


def _path(tree: Tree, subject: Column, column: Column) -> Path:
    path = tree.reference(subject.name, sources(tree, (column,))[0])
    assert path is not None
    return path


def _dependency(
    tree: Tree, table: Table, allowed: np.ndarray, is_function: bool, exceptions: float | None
) -> Dependency:
    subject, entries = table.subject, table.entries()
    rows = np.flatnonzero(subject.reached & ((subject.numbers != MISSING) | subject.is_presence))
    rates = (
        _rates(table, rows[np.count_nonzero(~allowed, axis=1)[entries[rows]] > 0], is_function)
        if exceptions is None
        else exceptions
    )
    inputs = tuple(Input(_path(tree, subject, own), own.breaks, own.is_class) for own in table.inputs)
    dependency = Dependency(inputs, table.cells, allowed, rates, is_function=is_function)
    if is_function and not (subject.is_presence or subject.is_class):
        dependency = replace(dependency, values=_values(table)[:-1])
    if is_function and makes_up(tree, table):
        made_up = _made_up(tree, subject, rows, rows[entries[rows] == table.cells.shape[1]])
        dependency = replace(dependency, made_up=made_up)
    return dependency


def _rates(table: Table, rows: np.ndarray, is_function: bool) -> np.ndarray:
    """Give each entry's share of exceptions among these rows. The entries that have too few to show share one rate."""
    subject, entry, places = table.subject, table.entries()[rows], table.places(table.subject.numbers[rows])
    # A number that is merely no atom breaks no rule, unless the table decides it.
    is_odd = ~table.allowed[entry, places] & ((table.outcomes[places] != OTHER) | subject.is_class | is_function)
    columns, size = [replace(own, least_holders=MIN_RECORDS) for own in (*table.inputs, subject)], len(table.allowed)
    group = np.where(are_held(columns, rows[is_odd], entry[is_odd], size), np.arange(size), size)
    rates = np.bincount(group[entry], is_odd, size + 1) / (np.bincount(group[entry], minlength=size + 1) + 1e-3)
    return (rates * are_held(columns, rows[is_odd], group[entry[is_odd]], size + 1))[group]


def makes_up(tree: Tree, table: Table) -> bool:
    """Say whether inputs that have no entry can be drawn, and should all the same have one dependent each."""
    if any(own.breaks is not None for own in table.inputs):
        return False
    if len(table.inputs) > 1 or not table.inputs[0].is_class:
        return table.coverage >= _MOSTLY and (len(table.inputs) > 1 or not _is_closed(tree, table))
    leaf = tree.sites[table.inputs[0].name].leaf
    return leaf.codec.stand_ins > 1 or np.sum(~table.is_pooled) < len(leaf.labels)


def _is_closed(tree: Tree, table: Table) -> bool:
    leaf = tree.sites[table.inputs[0].name].leaf
    return leaf.marginal.closed and not leaf.codec.steps and np.sum(~table.is_pooled) == len(leaf.marginal.atoms)


def _made_up(tree: Tree, subject: Column, rows: np.ndarray, unlisted: np.ndarray) -> np.ndarray:
    """Give values like those of the rows that have no entry, or if they are too few, like any."""
    leaf, quantiles = tree.sites[subject.name].leaf, (np.arange(MADE_UP) + 0.5) / MADE_UP
    if not (subject.is_presence or subject.is_class or leaf.marginal.closed):
        marginal = leaf.marginal
        if is_shown([subject], unlisted, 4 * MIN_RECORDS):
            marginal = infer_marginal(subject.numbers[unlisted], subject.owner[unlisted], leaf.grid.whole)
        numbers, stride = _spread_over(marginal), leaf.grid.stride
        numbers = np.clip(
            np.round(numbers / stride) * stride if leaf.grid.whole else numbers, leaf.marginal.low, leaf.marginal.high
        )
    else:
        for among in unlisted, rows:
            values, which, counts = np.unique(subject.numbers[among], return_inverse=True, return_counts=True)
            counts = counts * are_held([subject], among, which, len(values))
            if isinstance(leaf, CategoryBinding) and subject.is_class and not leaf.codec.draws_rare:
                counts = counts * (values != RARE)
            if counts.any():
                break
        numbers = values[np.searchsorted(np.cumsum(counts), quantiles * counts.sum())]
        numbers = 1.0 * (numbers != MISSING) if subject.is_presence else numbers
    # Each field shuffles them in its own way, or the dependents of one stand-in would rise and fall together.
    return np.random.default_rng(field_seed((subject.name,))).permutation(numbers)


def _spread_over(marginal: Marginal) -> np.ndarray:
    """Give evenly spaced quantiles: of the atoms, and then of the rest."""
    quantiles, ends = (np.arange(MADE_UP) + 0.5) / MADE_UP, np.cumsum(marginal.shares)
    atoms = marginal.atoms[np.searchsorted(ends, quantiles[quantiles < ends.max(initial=0)])]
    levels, count = ndtr(marginal.scores), MADE_UP - len(atoms)
    return np.append(atoms, np.interp((np.arange(count) + 0.5) / max(count, 1), levels, marginal.knots))


def limit_to_step(tree: Tree, table: Table) -> bool:
    """Keep a number between the thresholds of its band, if each band is one range. `table` gives the band."""
    [number], band = table.inputs, table.subject
    table = table.keeping(~table.is_pooled)
    choices = table.allowed[:-1] & ((table.outcomes != MISSING) | band.is_presence)
    if (
        band.is_presence
        or number.breaks is None
        or (choices.sum(axis=0) > 1).any()
        or not is_plain_number(tree, number.name)
    ):
        return False
    bands, edges = np.flatnonzero(choices.any(axis=0)), np.array([np.nan, *number.breaks, np.nan])
    values, cells = table.outcomes[bands], table.cells[0, choices[:, bands].argmax(axis=0)]
    breaks, key = (values[1:] + values[:-1]) / 2, Formula("input", value=_path(tree, number, band))
    low, high = (Formula("table", (key,), (breaks, edges[cells + side])) for side in (0, 1))
    site = tree.sites[number.name]
    site.leaf = site.leaf.with_settings(ties=Ties(limits=(Limit(low, 1, table.exceptions), Limit(high, -1))))
    tree.tabled.add(number.name)
    tree.read(number.name, [band.name])
    return True
