"""CSV and TSV input. Arrow splits the cells, all as text; `columns` decides what they are."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nestcodec.common.arrays import any_match, matches, refuse_duplicate_names
from nestcodec.common.read_options import ReadOptions, spelled
from nestcodec.errors import NestcodecError
from nestcodec.files.columns import MISSING, refuse_unknown, typed_columns, without
from nestcodec.files.quoting import standard_quotes
from nestcodec.files.rendering import unescape_formulas

_HEAD_ROWS, _HEAD_CHARACTERS = 60, 4_000_000
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
Row = tuple[int, list[str]]  # a row's first line, counted from 1, and its cells


def rows_of(text: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows that hold anything. This is the slow way, for the top of a file and for locating faults."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != " ")
    line = 1
    for cells in reader:
        if "".join(cells).strip():
            yield line, [cell.strip() for cell in cells]
        line = reader.line_num + 1


def _head(text: str, delimiter: str) -> list[Row]:
    return list(itertools.islice(rows_of(text[:_HEAD_CHARACTERS], delimiter), _HEAD_ROWS))


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _blanked(text: str, count: int) -> str:
    """Empty the first lines, so that the others keep their numbers."""
    top = [line.group() for line in itertools.islice(_LINE.finditer(text), count)]
    return "\n" * len(top) + text[sum(map(len, top)) :]


def standard_text(text: str, preferred: str, options: ReadOptions) -> tuple[str, str]:
    """Give the text with skipped lines blanked and with standard quotes, and its delimiter."""
    declared = re.match(r'"?sep=([ -~\t])"?[\r\n]', text)
    text = _blanked(text, options.skip_rows or bool(declared))
    delimiter = options.delimiter or (declared[1] if declared else _find_delimiter(text, preferred))
    return standard_quotes(text, delimiter, options.quoting), delimiter


def _find_delimiter(text: str, preferred: str) -> str:
    """Give the delimiter that splits most of the first rows alike, starting with a row of names."""
    if preferred == "\t" and re.match(r"[\r\n]*[^\r\n]*\t\w", text):  # bare quotes would upset the count
        return preferred

    def merit(delimiter: str) -> tuple[int, int]:
        rows = _head(text, delimiter)
        split = [row for row in rows if len(row[1]) > 1]
        width = _usual_width(split)
        alike = [cells for _, cells in split if len(cells) == width]
        if not alike or (alike[0] is not rows[0][1] and 2 * len(alike) < len(rows)):
            return 0, 0
        return len(alike), width

    return max((preferred, "\t", ";", ",", "|"), key=merit)


def _find_header(text: str, delimiter: str, options: ReadOptions) -> tuple[int, list[str]]:
    """Give the number of lines above the data, and the columns' names."""
    rows = _head(text, delimiter)
    if not rows:
        raise NestcodecError("The file has no header and no rows.")
    if options.names:
        return rows[0][0] - 1, list(options.names)
    first = 0
    if options.skip_rows is None:
        width = _usual_width(rows)
        fullest = max(sum(map(bool, cells)) for _, cells in rows)
        # A header may lack the name of an index column, but a title or a row of group names lacks more.
        candidates = [i for i, (_, cells) in enumerate(rows) if len(cells) >= width and all(cells[1:fullest])]
        first = candidates[0] if candidates else 0
        above, names = rows[:first], rows[first][1]
        # Directly above the rest, `name,,` may as well be a header with two unnamed columns.
        only_titles = all(
            not any(cells[1:]) and (len(cells) < width or line + 1 < rows[first][0]) for line, cells in above
        )
        if above and not (only_titles and not any(re.fullmatch(r"[-+\d.,/: ]+", name) for name in names)):
            raise NestcodecError(
                f"Line {rows[0][0]} names {sum(map(bool, rows[0][1]))} columns, but line {rows[first][0]} has "
                f"{len(names)} cells. If the header is line {rows[first][0]}, pass "
                f"{spelled('skip_rows', rows[first][0] - 1)}. Otherwise name every column, or pass "
                f"{spelled('skip_rows', rows[0][0] - 1)} and check {spelled('delimiter', delimiter)}."
            )
    line, names = rows[first]
    names = unescape_formulas(pa.array(names)).to_pylist()
    return line + sum(len(re.findall(r"\r\n?|\n", name)) for name in names), names


def _split(text: str, delimiter: str, above: int, width: int, bare_nulls: Sequence[str] = ()) -> list[pa.Array]:
    """Give the trimmed cells of each column. Empty cells are null, and so are `bare_nulls` outside quotes."""
    body = _blanked(text, above)
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO((body + "\n").encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 24, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.replace(delimiter, "").strip() else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=bare_nulls,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        for line, cells in rows_of(body, delimiter):
            if len(cells) != width:
                raise NestcodecError(
                    f"Line {line} has {len(cells)} cells, but there are {width} columns. Correct or delete the line, "
                    f"and put quotes around cells that hold {delimiter!r}. If the header or the delimiter was "
                    f"mistaken, give it, as in {spelled('skip_rows', 2)} or {spelled('delimiter', ';')}."
                ) from None
        raise
    return [without(pc.utf8_trim_whitespace(column.combine_chunks()), [""]) for column in table.columns]


def read_delimited(text: str, preferred_delimiter: str, options: ReadOptions) -> pa.Table:
    if "\0" in text[:2]:
        raise NestcodecError(f"This is not {options.encoding} text. Try {spelled('encoding', 'utf-16-le')}.")
    text, delimiter = standard_text(text, preferred_delimiter, options)
    above, header = _find_header(text, delimiter, options)
    cells = _split(text, delimiter, above, len(header))
    filled = functools.reduce(pc.or_, map(pc.is_valid, cells))
    if len(header) == 1:  # here an empty cell is written "", and blank lines are already gone
        filled = pa.repeat(True, len(filled))
    kept = [i for i, name in enumerate(header) if name or cells[i].null_count < len(filled)]
    names = [header[i] or f"column_{i + 1}" for i in kept]
    if not options.names and options.skip_rows is None:
        _refuse_data_as_header(names, [cells[i] for i in kept])
    refuse_duplicate_names(names)
    refuse_unknown("text", options, names)

    def by_name(split: list[pa.Array]) -> dict[str, pa.Array]:
        return {
            name: without(split[i].filter(filled), () if name in options.text else options.missing)
            for name, i in zip(names, kept, strict=True)
        }

    columns = by_name(cells)
    _refuse_totals(columns, options)
    typed = typed_columns(columns, options, delimiter)
    if markers := _markers_of_missing(columns, typed):
        marked = by_name(_split(text, delimiter, above, len(header), [*markers, *(f" {m}" for m in markers)]))
        columns = {name: (columns if name in options.text else marked)[name] for name in names}
    return pa.table({name: typed[name] if name in typed else unescape_formulas(columns[name]) for name in names})


def _markers_of_missing(columns: dict[str, pa.Array], typed: dict[str, pa.Array]) -> set[str]:
    """Give the texts that this file writes for a missing value, judging by its numbers and dates.

    They then mean the same among text. A file that leaves such cells empty has none: there NA is a value.
    """
    gaps = [columns[name].filter(values.is_null()) for name, values in typed.items() if values.null_count]
    if not gaps or any(gap.null_count for gap in gaps):
        return set()
    found = pa.concat_arrays(gaps).unique()
    return set(found.filter(pc.and_not(matches(found, MISSING), matches(found, "none|-+"))).to_pylist())


def _refuse_data_as_header(names: list[str], cells: list[pa.Array]) -> None:
    numeric = [re.fullmatch(r"-?\d+(\.\d+)?|\d{4}-\d\d-\d\d", name) is not None for name in names]
    if not any(numeric):
        return
    tops = [column[:1000] for column in cells]
    if any(not number and any_match(top[:1], r"-?[\d.]+") for number, top in zip(numeric, tops, strict=True)):
        return  # a word above numbers is a name
    labels = [int(name) for name in names if name.isdecimal()]
    counts_up = len(labels) == sum(numeric) and len({b - a for a, b in itertools.pairwise(labels)}) == 1
    if not (counts_up and labels[0] < labels[1] and (len(labels) > 2 or labels[1] - labels[0] == 1)) and names != ["0"]:
        raise NestcodecError(
            f"The first row ({', '.join(names[:4])}) looks like data, not like a header. Give the columns' names, "
            f'as in names=["a", "b"] (--names a --names b), or pass {spelled("skip_rows", 0)} if it is the header.'
        )


def _refuse_totals(columns: dict[str, pa.Array], options: ReadOptions) -> None:
    for name, cells in columns.items():
        if len(cells) > 2 and cells[-1].is_valid:
            totals = matches(cells, "(grand )?totals?:?|sum:?")
            if totals[-1].as_py() and pc.sum(totals).as_py() == 1 and name not in options.text:
                raise NestcodecError(
                    f"The last row starts with {cells[-1].as_py()!r}, so it looks like a row of totals. "
                    f"Delete it, or pass {spelled('text', name)} if it is a record."
                )
            return
