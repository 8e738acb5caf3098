"""What nested records remember of the tables that they came from."""

from typing import Any

from nestcodec.errors import NestcodecError

LAYOUT_KEY = b"nestcodec.tables"
# A table's name, key, foreign_key, columns (in order), key_types and children (by name), and its parent_key if it does
# not refer to the `key` of the table above. Its `key_formats` say how to make text keys like the
# real ones. It holds no values.
Layout = dict[str, Any]


def refuse_repeated_tables(names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise NestcodecError(f"Two tables are named {name!r}. Rename one.")
