"""The datasets that users bring, made fit to be read a part at a time, and more than once."""

import pyarrow as pa
import pyarrow.dataset as ds

from nestcodec.files.variants import (
    cast,
    has_narrow_index,
    schema_with_leaves,
    wide_index,
    with_room_for_labels,
    without_views,
)

# Other libraries' subclasses have only some of the methods.
ARROW_DATASETS = (ds.FileSystemDataset, ds.InMemoryDataset, ds.UnionDataset, ds.FilteredDataset)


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
