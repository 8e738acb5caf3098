"""The layout of related tables, cut down to the fields that a model has."""

import json

import pyarrow as pa

from nestcodec.common.arrays import decoded_type
from nestcodec.related.layout import LAYOUT_KEY, Layout
from nestcodec.schemas.key_formats import describe_keys, restore_keys
from nestcodec.schemas.metadata import released_schema


def released_layout(schema: pa.Schema) -> dict[bytes, bytes]:
    """Give the metadata that `unnest` needs, without the name of any column or table that `schema` lacks."""
    try:
        layout = _pruned(json.loads((schema.metadata or {})[LAYOUT_KEY]), pa.struct(schema))
    except ValueError, LookupError, TypeError, AttributeError, OSError:  # none, or none that fits these fields
        return {}
    return {LAYOUT_KEY: json.dumps(layout).encode()}


def _pruned(layout: Layout, record: pa.StructType) -> Layout:
    keys = [layout["key"], layout["foreign_key"], *(child.get("parent_key") for child in layout["children"].values())]
    key_fields = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(layout["key_types"])))
    key_types = released_schema(pa.schema([field for field in key_fields if field.name in keys]), {})
    formats = layout.get("key_formats", {})
    return {
        "name": layout["name"],
        "key": layout["key"],
        "foreign_key": layout["foreign_key"],
        **({"parent_key": layout["parent_key"]} if "parent_key" in layout else {}),
        "columns": [name for name in layout["columns"] if name in (*keys, *record.names)],
        "key_types": key_types.serialize().to_pybytes().hex(),
        "key_formats": {name: describe_keys(restore_keys(own)) for name, own in formats.items() if name in keys},
        "children": {
            name: _pruned(child, decoded_type(decoded_type(record.field(name).type).value_type))
            for name, child in layout["children"].items()
            if name in record.names
        },
    }
