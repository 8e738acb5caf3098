"""Which quotes in CSV and TSV enclose a cell, and which are just text.

Parsers let a quote that opens a cell run on to the next quote, however many rows away, and drop both in silence.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import any_match
from nestcodec.common.read_options import spelled
from nestcodec.errors import NestcodecError

_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_NONE = spelled("quoting", "none")


def standard_quotes(text: str, delimiter: str, quoting: str | None) -> str:
    """Respell `text`, line for line, so that a cell starts with a quote only if it is quoted as RFC 4180 says."""
    if '"' not in text:
        return text
    ends = rf"\x{ord(delimiter):02x}\r\n"
    cell = f'(?:{_QUOTED}|[^"{ends}]*)'
    is_standard = any_match(pa.array([text], pa.large_string()), f"{cell}(?:[{ends}]{cell})*")
    if quoting == "none" or (quoting is None and delimiter == "\t" and _quotes_are_text(text, is_standard)):
        return re.sub(f'(?<![^{ends}]) *("[^{ends}]*)', lambda found: _quoted(found[1]), text)

    def mended(found: re.Match[str]) -> str:
        if found["quoted"]:
            return found["quoted"]
        if found["bare"].count('"') % 2 or found["bare"].rstrip().endswith('"'):
            raise NestcodecError(
                f"The cell {found['bare'][:40]!r} at line {_line(found)} has a quote that is not closed at its end. "
                f"Close it and double any quote inside, or pass {_NONE} if no cell of the file is quoted."
            )
        return _quoted(found["bare"])  # "Heroes" album

    pad = "" if delimiter == " " else " *"
    opening = f'(?<![^{ends}]){pad}(?:(?P<quoted>{_QUOTED}){pad}(?![^{ends}])|(?P<bare>"[^{ends}]*))'
    return text if is_standard else re.sub(opening, mended, text)


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _line(found: re.Match[str]) -> int:
    return len(re.findall(r"\r\n?|\n", found.string[: found.start()])) + 1


def _is_rectangular(text: str) -> bool:
    lines = pc.split_pattern_regex(pa.array([text], pa.large_string()), r"[\r\n]+").flatten()
    tabs = pc.count_substring(lines.filter(pc.match_substring_regex(lines, r"\S")), "\t").to_numpy()
    return len(set(tabs[(tabs > 0).argmax() :])) == 1  # from the header on


def _quotes_are_text(text: str, is_standard: bool) -> bool:
    """Databases and scripts write TSV with no quoting at all, whereas pandas, R and spreadsheets quote as in CSV."""
    quoted_header = re.match(r'[\t\r\n]*(?:"[^"\t\r\n]*"\t*)+[\r\n]', text)
    if quoted_header or not _is_rectangular(text):
        return False
    pattern = re.compile(rf"(?<![^\t\r\n]){_QUOTED}(?![^\t\r\n])")
    cells = [cell[1:-1] for cell in pattern.findall(text)]
    if any('""' in cell and "\t" not in cell for cell in cells):
        return False
    if not is_standard or not _is_rectangular(pattern.sub("x", text)):
        return True
    for found in pattern.finditer(text):
        if re.search(r"[\r\n]", found[0]):
            raise NestcodecError(
                f"A quote at line {_line(found)} closes on a later line, and the lines may be one row or several. "
                f"Pass {spelled('quoting', 'standard')} if they are one, or {_NONE} if quotes are just text."
            )
    # A program that quotes does so everywhere, or only where there is a need.
    needless = all(re.fullmatch(r"[^,;\s]([^,;]*[^,;\s])?", cell) for cell in cells)
    return needless and 2 * len(cells) <= text.strip().count("\n")
