"""Tables as Excel, HTML, LaTeX and CSV. In each, users' text stays text."""

from __future__ import annotations

import html
import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

INDENT = "\N{EM SPACE}"
STYLE = (
    "table{border-collapse:collapse;border-top:2px solid;border-bottom:2px solid;margin-top:2em}"
    "caption{text-align:left;padding:.4em 0}thead{border-bottom:1px solid}"
    "th,td{padding:.15em .8em;text-align:right}th:first-child{text-align:left}"
    "th[scope=row]{font-weight:normal}"
)
LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the end of a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


class Sheet(NamedTuple):
    """A table of text, whose index is flat, or has a group and a row."""

    name: str
    caption: str
    frame: pd.DataFrame
    notes: Sequence[str]

    @property
    def header(self) -> list[str]:
        return ["", *map(_printable, self.frame.columns)]

    def rows(self) -> Iterator[list[str]]:
        """A group's heading is a row of one cell. Its members' names are indented."""
        group = None
        for index, cells in zip(self.frame.index, self.frame.to_numpy(), strict=True):
            if isinstance(index, tuple) and index[0] != group:
                group = index[0]
                yield [_printable(group)]
            name = INDENT + _printable(index[1]) if isinstance(index, tuple) else _printable(index)
            yield [name, *map(_printable, cells)]


def _printable(text: object) -> str:
    return "".join(char if char.isprintable() else " " for char in str(text))


def as_excel(sheets: Sequence[Sheet]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Border, Font, Side
    from openpyxl.utils import get_column_letter

    book, rule = Workbook(), Side("thin")
    book.remove(book.active)
    for sheet in sheets:
        page, body = book.create_sheet(sheet.name), [sheet.header, *sheet.rows()]
        lines = [[_printable(sheet.caption)], *body, *([_printable(note)] for note in sheet.notes)]
        for row, texts in enumerate(lines):
            for column, text in enumerate(texts):
                cell = page.cell(row + 1, column + 1, text.removeprefix(INDENT))
                cell.data_type, cell.number_format = "s", "@"  # never a formula, even once it is edited
                cell.alignment = Alignment("right" if column else "left", indent=int(text.startswith(INDENT)))
                cell.font = Font(bold=row <= 1 or (row <= len(body) and len(texts) == 1))
                if row in (1, len(body)):
                    cell.border = Border(top=rule if row == 1 else None, bottom=rule)
        for column, down in enumerate(zip(*(row for row in body if len(row) > 1), strict=True), 1):
            page.column_dimensions[get_column_letter(column)].width = max(map(len, down)) + 3
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def html_table(sheet: Sheet) -> str:
    head = "".join(f'<th scope="col">{html.escape(text)}</th>' for text in sheet.header)
    lines = [
        f"<table>\n<caption>{html.escape(sheet.caption)}</caption>",
        f"<thead><tr>{head}</tr></thead><tbody>",
    ]
    for name, *cells in sheet.rows():
        scope = 'scope="row"' if cells else f'scope="rowgroup" colspan="{len(sheet.header)}"'
        figures = "".join(f"<td>{html.escape(cell)}</td>" for cell in cells)
        lines.append(f"<tr><th {scope}>{html.escape(name)}</th>{figures}</tr>")
    return "\n".join([*lines, "</tbody></table>", *(f"<p>{html.escape(note)}</p>" for note in sheet.notes)])


def as_html(sheets: Sequence[Sheet]) -> bytes:
    head = f'<meta charset="utf-8"><title>{sheets[0].name}</title><style>{STYLE}</style>'
    return "\n".join([f"<!DOCTYPE html>\n{head}", *map(html_table, sheets), ""]).encode()


def _escaped(text: str) -> str:
    escaped = _printable(text.removeprefix(INDENT)).translate(str.maketrans(LATEX))
    return (r"\quad " if text.startswith(INDENT) else "") + re.sub("-(?=-)", "-{}", escaped)


def latex_table(sheet: Sheet) -> str:
    def line(texts: list[str]) -> str:
        cells = " & ".join(map(_escaped, texts))
        return (cells if len(texts) > 1 else rf"\textbf{{{cells}}}") + r" \\"

    lines = [r"\begin{table}", rf"\caption{{{_escaped(sheet.caption)}}}", r"\centering\small"]
    lines += [
        rf"\begin{{tabular}}{{l{'r' * sheet.frame.shape[1]}}}",
        r"\hline",
        line(sheet.header),
        r"\hline",
    ]
    lines += [
        *map(line, sheet.rows()),
        r"\hline",
        r"\end{tabular}",
        r"\par\smallskip\raggedright\footnotesize",
    ]
    return "\n".join([*lines, *(_escaped(note) + r"\par" for note in sheet.notes), r"\end{table}", ""])


def as_latex(sheets: Sequence[Sheet]) -> bytes:
    return "\n".join(map(latex_table, sheets)).encode()


def as_csv(table: pd.DataFrame) -> bytes:
    """A table without its index. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def as_text(cell: object) -> object:
        return (
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        )

    safe = table.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(as_text))
    return safe.rename(columns=as_text).to_csv(index=False).encode()


WRITERS = {".xlsx": as_excel, ".html": as_html, ".tex": as_latex}
