"""The datasets and scanners that users bring, made fit to be read a part at a time, and more than once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.files.variants import (
    cast,
    has_narrow_index,
    schema_with_leaves,
    wide_index,
    widened,
    with_room_for_labels,
    without_views,
)

# Other libraries' subclasses have only some of the methods.
ARROW_DATASETS = (ds.FileSystemDataset, ds.InMemoryDataset, ds.UnionDataset, ds.FilteredDataset)


@dataclass(frozen=True)
class Scanned:
    """A scanner in a dataset's place. It shows neither its files nor its filter, so it can only be read in order."""

    scanner: ds.Scanner
    schema: pa.Schema

    def count_rows(self) -> int:
        return self.scanner.count_rows()

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        return (batch.cast(self.schema) for batch in self.scanner.to_batches())

    def to_table(self) -> pa.Table:
        return cast(self.scanner.to_table(), self.schema)


def from_scanner(scanner: ds.Scanner) -> ds.Dataset | Scanned:
    schema, tagged = scanner.projected_schema, scanner.scan_batches()
    first = next(tagged, None)
    batches = (batch for batch, _ in chain([first] if first else [], tagged))
    if first is None or type(first.fragment) is ds.Fragment:  # no file lies behind it, so it may not run twice
        return ds.dataset(widened(pa.Table.from_batches(batches, schema)))
    return Scanned(scanner, with_room_for_labels(schema, batches) if any(map(has_narrow_index, schema)) else schema)


def prepared(dataset: ds.Dataset) -> ds.Dataset:
    """Give the same records, in types that Arrow can filter, and whose dictionaries can hold all of their labels."""
    dataset = _filter_attached(dataset)
    if _is_filtered(dataset):
        dataset = _retyped(dataset, without_views(dataset.schema))
    if narrow := {field.name: ds.field(field.name) for field in dataset.schema if has_narrow_index(field)}:
        batches = _retyped(dataset, schema_with_leaves(dataset.schema, wide_index)).to_batches(columns=narrow)
        dataset = _retyped(dataset, with_room_for_labels(dataset.schema, batches))
    return dataset


def _filter_attached(dataset: ds.Dataset) -> ds.Dataset:
    """Bring to light a filter that `Dataset.filter` set, as a FilteredDataset."""
    return ds.UnionDataset(dataset.schema, [dataset]).children[0]


def _is_filtered(dataset: ds.Dataset) -> bool:
    return isinstance(dataset, ds.FilteredDataset) or any(map(_is_filtered, getattr(dataset, "children", ())))


def _retyped(dataset: ds.Dataset, schema: pa.Schema) -> ds.Dataset:
    """`replace_schema` refuses to change a type, although a scan casts."""
    if schema == dataset.schema:
        return dataset
    dataset = _filter_attached(dataset)
    if isinstance(dataset, ds.FilteredDataset):
        # This filter runs after the cast, whereas a FilteredDataset's runs before it.
        return _retyped(dataset.child, schema).filter(dataset.filter_expression)
    if isinstance(dataset, ds.UnionDataset):
        return ds.UnionDataset(schema, [_retyped(child, schema) for child in dataset.children])
    if isinstance(dataset, ds.FileSystemDataset):
        return ds.FileSystemDataset(list(dataset.get_fragments()), schema, dataset.format, dataset.filesystem)
    return ds.dataset(cast(dataset.to_table(), schema))
