"""Tables, graphs and typed values, from and to the forms that people keep them in."""

from nestcodec.common.read_options import ReadOptions
from nestcodec.files.atomic import refuse_overwriting_inputs, replacing
from nestcodec.files.frames import as_dataset, as_table
from nestcodec.files.graphs import read_graph
from nestcodec.files.reader import read, scan
from nestcodec.files.values import parse_value
from nestcodec.files.writer import check_writable, write

__all__ = [
    "ReadOptions",
    "as_dataset",
    "as_table",
    "check_writable",
    "parse_value",
    "read",
    "read_graph",
    "refuse_overwriting_inputs",
    "replacing",
    "scan",
    "write",
]
