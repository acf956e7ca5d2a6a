"""The table inside a text file or workbook: its separator, its header row and its cells as text."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import charset_normalizer
import pandas as pd

from mbgpy.errors import InputError
from mbgpy.io.values import TEXT, type_columns

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 100
_TOTAL = r"(?:grand )?(?:totals?|totaux|sum|gesamt|summe):?"


def column_key(name: object) -> str:
    """What is left of a column's name without case, spaces and punctuation."""
    return re.sub(r"[\s_.\-]+", "", str(name).casefold())


def count_matches(names: Sequence[object], wanted: Sequence[str]) -> int:
    """How many of the wanted columns are among these names."""
    return len({column_key(name) for name in wanted} & {column_key(name) for name in names})


def read_text_table(path: Path, wanted: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """Read delimited text. The index holds the row numbers that a spreadsheet would show."""
    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    decoded = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise InputError(f"{path.name} is not a text table. Save it as CSV (UTF-8) or as an Excel workbook.")
    stream = io.StringIO(str(decoded), newline=None)
    lines = list(itertools.islice(stream, _ROWS_SEARCHED))
    splits = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
    separator = max(splits, key=lambda mark: _rate_split(splits[mark], wanted))
    rows = splits[separator]
    header = _find_header(rows, wanted, path.name)

    stream.seek(0)
    width = max(map(len, rows))
    try:
        cells = pd.read_csv(
            stream,
            sep=separator,
            names=range(width),
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        raise InputError(
            f"{path.name} cannot be split into columns: {cause}. Look there for a stray {separator!r} or quote."
        ) from None
    beyond = (cells.iloc[header:, len(rows[header]) :].apply(lambda text: text.str.strip()) != "").any(axis=1)
    if beyond.any():
        raise InputError(
            f"{path.name}: row {beyond.idxmax() + 1} has more values than the header has names. Name every "
            f"column, and put quotes around values that contain {separator!r}."
        )
    return _cut_table(cells, header, separator, notes)


def read_workbook(path: Path, wanted: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """Read the first visible sheet that has the wanted columns. The index holds its row numbers."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with CalamineWorkbook.from_path(path) as book:
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {name: book.get_sheet_by_name(name) for name in names}
    tops = {
        name: [list(map(_cell_text, row)) for row in sheet.to_python(False, nrows=_ROWS_SEARCHED)]
        for name, sheet in sheets.items()
        if sheet.height
    }
    if not tops:
        raise InputError(f"{path.name} is empty. Export the table again.")
    scores = {name: _rate_split(rows, wanted)[:2] for name, rows in tops.items()}
    chosen, *others = [name for name in scores if scores[name] == max(scores.values())]
    if others:
        notes.append(
            f"Read the sheet {chosen!r} and not {', '.join(map(repr, others))}. To read another, move it first."
        )
    rows = [list(map(_cell_text, row)) for row in sheets[chosen].to_python(skip_empty_area=False)]
    header = _find_header(tops[chosen], wanted, path.name)
    return _cut_table(pd.DataFrame(rows, dtype=TEXT), header, None, notes)


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, float) and round(value, 3) == value:
        return f"{value:.4f}"  # so that 1.234 is never taken for thousands
    return value.isoformat() if isinstance(value, date) else str(value)


def _count_filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _rate_split(rows: list[list[str]], wanted: Sequence[str]) -> tuple[int, bool, float, int]:
    """Rank a way to split rows: by the wanted names it shows, then by how like a table it looks."""
    filled = [row for row in rows if _count_filled(row)] or [[]]
    widths = [len(row) for row in filled]
    usual = max(set(widths), key=lambda width: (widths.count(width), width))
    return max(count_matches(row, wanted) for row in filled), usual > 1, widths.count(usual), usual


def _find_header(rows: list[list[str]], wanted: Sequence[str], name: str) -> int:
    """The first row with the most wanted names; failing any, the first about as full as the fullest."""
    if not any(map(_count_filled, rows)):
        raise InputError(f"{name} is empty. Export the table again.")
    # The first cell is left out, since R and pandas give their row names no heading.
    fullness = [_count_filled(row[1:]) for row in rows]
    is_full = [3 * count >= 2 * max(fullness) for count in fullness]
    header = max(
        range(len(rows)), key=lambda i: (count_matches(rows[i], wanted), any(rows[i]) and is_full[i], -i)
    )
    if all(re.fullmatch(r"[\d\s.,+-]*", cell) for cell in rows[header]):
        raise InputError(f"{name} has no header. Add a first row that names the columns.")
    return header


def _cut_table(cells: pd.DataFrame, header: int, separator: str | None, notes: list[str]) -> pd.DataFrame:
    """The typed table below the header, without empty rows, blank columns or a row of totals."""
    cells = cells.iloc[header:].fillna("").apply(lambda text: text.str.strip())
    cells.index += 1
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    names = [name or f"column {position + 1}" for position, name in cells.iloc[0].items()]
    body = cells.iloc[1:]
    if len(body) > 1:
        label = next(cell for cell in body.iloc[-1] if cell)
        if re.fullmatch(_TOTAL, label.lower()) and not (body.iloc[:-1] == label).any(axis=None):
            notes.append(f"Left out row {body.index[-1]}, which is labelled {label!r}.")
            body = body.iloc[:-1]
    return type_columns(body, separator).set_axis(names, axis=1)
