"""Chooses which of a field's values may be stored as its categories, and what takes the place of the rest."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs import CategoricalCodec
from nestcodec.codecs.categorical import RARE
from nestcodec.common.arrays import is_string, is_text, stored
from nestcodec.privacy.holders import MIN_RECORDS, holders
from nestcodec.privacy.identifiers import is_contact, is_placeholder
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.column import Column
from nestcodec.schemas.labelled import TextAdapter
from nestcodec.schemas.leaves import CategoryAdapter
from nestcodec.schemas.metadata import has_fixed_labels
from nestcodec.schemas.stand_ins import UNLIMITED, infer_stand_ins
from nestcodec.schemas.types import Dictionaries

MOST_CATEGORIES = 4095
NEARLY_ALL = 0.9  # the share of distinct values from which a field is unique but for dirt
_MOST_MADE_UP = 0.05  # the share of rare values from which they are modelled as text or numbers, if of many kinds
_MANY_NUMBERS = 50
_MANY_TEXTS = 500  # a network that learns to spell fewer learns them by heart
_IDENTIFIERS = {"key": "keys", "e-mail": "e-mails", "phone": "phone numbers", "address": "addresses", "name": "names"}


def fit_category(codec: CategoricalCodec, column: Column, dictionaries: Dictionaries) -> CategoryAdapter | None:
    """Give the field as a category, or None if the codec is provisional and too much is rare for one."""
    category = frequent_values(codec, column, dictionaries)
    rare = column.where(category.encode(column.values).number == RARE)
    kinds = pc.count_distinct(rare.values).as_py() if len(rare.values) else 0
    if pa.types.is_boolean(column.values.type):
        return category if len(category.labels) else uniform(category, pa.array([False, True]))
    # A network that learned to spell one person's values could give them back.
    is_personal = column.identifier or (column.follows_key and is_string(column.values.type))
    if not is_personal and codec.provisional and _too_much_is_rare(category, column, kinds):
        return None
    if not (is_personal or codec.provisional or len(category.labels)):
        raise column.error(
            f"no value is held by {MIN_RECORDS} records, so it has no categories. Drop it, model it as 'text' or a "
            "'number', or name it in public= (--public) if it is no secret."
        )
    if len(category.labels) and rare.records < MIN_RECORDS:  # a few odd rows leave no trace
        return category
    count = UNLIMITED if kinds >= NEARLY_ALL * len(column.values) else kinds
    source, count = infer_stand_ins(column, category.labels, count)
    if not count:  # the type has no value left
        return category
    note = _note(category.codec, column)
    return replace(category, stand_ins=source).with_codec(draws_rare=True, stand_ins=count, note=note)


def _note(codec: CategoricalCodec, column: Column) -> str:
    made_up = f"stand-ins for {_IDENTIFIERS.get(column.identifier, 'account numbers')}" if column.identifier else ""
    if codec.rare_share == 1:
        return made_up or "stand-ins for rare values"
    return f"{codec.note}, {100 * codec.rare_share:.2g}% {made_up or 'rare, with stand-ins'}"


def frequent_values(codec: CategoricalCodec, column: Column, dictionaries: Dictionaries) -> CategoryAdapter:
    """Give a class to each value that enough people hold and that identifies none of them."""
    encoded = column.values.dictionary_encode()
    distinct, which = encoded.dictionary, encoded.indices.to_numpy()
    held = holders(which, column.owner, len(distinct))
    frequent = np.flatnonzero(held >= column.least_holders)
    frequent = frequent[~_identifies(distinct.take(frequent), column)]
    frequent = frequent[np.argsort(-held[frequent], kind="stable")[:MOST_CATEGORIES]]
    labels = distinct.take(frequent)
    # Labels are sorted, since the order in which they first appear would say something of the first records.
    order = pc.sort_indices(pc.index_in(labels, dictionaries[column.path]) if column.path in dictionaries else labels)
    counts = np.bincount(which, minlength=len(distinct))[frequent][order.to_numpy()]
    shares = np.append(len(which) - counts.sum(), counts) / max(len(which), 1)
    ordered = getattr(stored(column.declared.type), "ordered", False) if codec.ordered is None else codec.ordered
    note = f"{len(labels):,} {'ordered ' * ordered}value{'s' * (len(labels) != 1)}"
    fitted = CategoricalCodec(ordered, codec.rules, shares, codec.draws_rare, note=note)
    return CategoryAdapter(column.path, fitted, column.values.type, labels.take(order))


def _identifies(values: pa.Array, column: Column) -> np.ndarray:
    if column.public or not is_string(values.type):
        return np.full(len(values), column.identifier is not None)
    if column.identifier in (None, "e-mail"):  # beside e-mails there may be a "system"
        return is_contact(values).to_numpy(zero_copy_only=False)
    return ~is_placeholder(values).to_numpy(zero_copy_only=False)


def uniform(category: CategoryAdapter, labels: pa.Array) -> CategoryAdapter:
    """Give labels that owe nothing to the data."""
    shares = np.append(0, np.full(len(labels), 1 / len(labels)))
    return replace(category, labels=labels, codec=CategoricalCodec(shares=shares, note="too few records to learn from"))


def _too_much_is_rare(category: CategoryAdapter, column: Column, kinds: int) -> bool:
    rare = 0 if has_fixed_labels(stored(column.declared.type)) else category.codec.rare_share
    if is_text(column.values.type):
        return rare > _MOST_MADE_UP and kinds >= _MANY_TEXTS
    return not len(category.labels) or rare > 0.5 or (rare > _MOST_MADE_UP and kinds >= _MANY_NUMBERS)


def is_made_up(adapter: Adapter) -> bool:
    """Say whether most of a field's values are spelled afresh or are stand-ins."""
    category = adapter.frequent if isinstance(adapter, TextAdapter) else adapter
    return isinstance(category, CategoryAdapter) and category.codec.rare_share > 0.5
