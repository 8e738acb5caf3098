"""Pieces of HTML. Arguments named `html` are markup; all others are text, and are escaped here."""

from collections.abc import Iterable, Sequence
from html import escape

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2329; background: white; max-width: 1100px;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
th { white-space: nowrap } td:first-child { min-width: 4rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #dde2e7 }
table { border-collapse: collapse; margin: .5rem 0; align-self: start }
th, td { padding: .2rem 1.2rem .2rem 0; text-align: left; border-bottom: 1px solid #eef1f4 }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.verdict { font-size: 1.15rem; padding: .8rem 1rem; border-left: 6px solid #888; background: #f3f5f7 }
.good { border-color: #1b7f3b; background: #ecf7ef } .fair { border-color: #c98a00; background: #fdf6e3 }
.poor, .copies { border-color: #b3261e; background: #fcedec }
.note { color: #56616c; font-size: .9rem }
.narrow, .wide { display: grid; gap: 1rem 1.5rem }
.narrow { grid-template-columns: repeat(auto-fill, minmax(min(300px, 100%), 1fr)) }
.wide { grid-template-columns: repeat(auto-fill, minmax(min(460px, 100%), 1fr)) }
figure { margin: 0 } figcaption b { display: block } img { max-width: 100% }
pre { background: #f3f5f7; padding: 1rem; overflow: auto; max-height: 32rem }
"""


def document(title: str, html: Iterable[str]) -> str:
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            """<meta http-equiv="Content-Security-Policy" """
            """content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">""",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            element("title", title),
            f"<style>{_STYLE}</style>",
            element("h1", title),
            *html,
            "</html>\n",
        ]
    )


def element(tag: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{tag}{attribute}>{escape(text)}</{tag}>"


def note(text: str) -> str:
    return element("p", text, "note")


def grid(kind: str, html: Iterable[str]) -> str:
    return f'<div class="{kind}">{"".join(html)}</div>'


def figure(title: str, remark: str, html: str) -> str:
    return f"<figure><figcaption>{element('b', title)}{element('span', remark, 'note')}</figcaption>{html}</figure>"


def table(headings: Sequence[str], rows: Sequence[Sequence[str | float | None]], form: str = ".3f") -> str:
    """Lay out text and numbers. A column that is None throughout is left out."""
    kinds = {
        index: "" if isinstance(rows[0][index], str) else "number"
        for index in range(len(headings))
        if any(row[index] is not None for row in rows)
    }

    def line(tag: str, row: Sequence[str | float | None]) -> str:
        texts = ["" if cell is None else cell if isinstance(cell, str) else format(cell, form) for cell in row]
        return f"<tr>{''.join(element(tag, texts[index], kind) for index, kind in kinds.items())}</tr>"

    return f"<table>{line('th', headings)}{''.join(line('td', row) for row in rows)}</table>" if rows else ""
