"""Tables as instruments and spreadsheets export them: titles, a header, numbers, a footer."""

import bz2
import gzip
import lzma
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hiergibbs.cli.readers import cells
from hiergibbs.cli.readers.contents import Contents, TextOptions

OPENERS: dict[str, Callable[..., Any]] = {".bz2": bz2.open, ".gz": gzip.open, ".xz": lzma.open}

# Spreadsheet errors such as #N/A and #DIV/0! are cells, not comments.
_COMMENT = re.compile(r"\s*(?:#(?!N/A|[A-Z/0]+[!?])|%|//)+")
_BLANK = re.compile(r'[\s,;|"]*')
_SPOILT = re.compile(r'[\s"]*(#|[-+<>~(]?\d)')  # starts like a value, not like a name
_SAMPLE_LINES = 30

Line = tuple[int, str]  # with its number in the file


def read_text(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read a text table, which may be compressed."""
    if entry is not None:
        raise ValueError(f"a text table has no part {entry!r}; choose columns with --column")
    opener = OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rt", encoding=options.encoding, errors="replace") as file:
        return parse_table([line.rstrip("\n") for line in file], options)


@dataclass(frozen=True)
class _Layout:
    """The pattern that the rows of data share."""

    separator: str
    width: int
    numeric: frozenset[int]

    def split(self, line: Line) -> list[str]:
        """Return the cells, less the empty ones that a stray separator adds at the end."""
        row = cells.split(
            _COMMENT.sub("", line[1], 1) if _is_comment(line) else line[1], self.separator
        )
        return row if any(row[self.width :]) else row[: self.width]

    def is_data(self, line: Line) -> bool:
        row = [cell for index, cell in enumerate(self.split(line)) if index in self.numeric]
        return any(row) and not any(map(cells.is_text, row))


def parse_table(
    text: Sequence[str], options: TextOptions, separator: str | None = None
) -> Contents:
    """Find the block of numbers among the lines, and the header above it."""
    numbered = list(enumerate(text, 1))[options.skip_rows or 0 :]
    filled = [line for line in numbered if not _BLANK.fullmatch(line[1])]
    if not filled:
        raise ValueError("it is empty")
    lines = [line for line in filled if not _is_comment(line)]
    layout = _find_layout(lines, separator)
    start = next((i for i, line in enumerate(lines) if layout.is_data(line)), None)
    if start is None:
        raise ValueError("it has no rows of numbers (if it is not UTF-8 text, give --encoding)")
    stop = next(i for i in range(len(lines), 0, -1) if layout.is_data(lines[i - 1]))
    if start == 0 and _is_numbered_header(lines[:stop], layout, options):
        start = 1
    body = lines[start:stop]
    headings = _find_headings([line for line in filled if line[0] < body[0][0]], layout)
    if layout.separator == "," and not headings and _has_decimal_commas(body, options):
        return parse_table(text, options, separator=cells.WHITESPACE)
    _check_edges(lines, start, stop, layout, options)
    _check_gaps(lines[start - bool(headings and start) : stop], text, layout)
    return _convert(body, headings, layout, options)


def _is_comment(line: Line) -> bool:
    return _COMMENT.match(line[1]) is not None


def _find_layout(lines: Sequence[Line], separator: str | None) -> _Layout:
    def has_number(text: str) -> bool:
        return any(map(cells.is_number, re.split(r'[\s,;|"]+', text)))

    def is_mostly_digits(text: str) -> bool:
        return sum(map(str.isdigit, text[:200])) > sum(map(str.isalpha, text[:200]))

    spread = lines[:: max(1, len(lines) // (10 * _SAMPLE_LINES))]
    sample = [text for _, text in spread if has_number(text)]
    # A long preamble of settings must not outvote a short table.
    dense = [text for text in sample if is_mostly_digits(text)]
    if len(dense) > 1 or 2 * len(dense) >= len(sample):
        sample = dense
    sample = sample[:: max(1, len(sample) // _SAMPLE_LINES)]
    separator = separator or cells.find_separator(sample)
    rows = [cells.split(text, separator) for text in sample]
    # Among equally common widths the last wins, since titles come first.
    width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0] if rows else 0
    columns = zip(*(row for row in rows if len(row) == width), strict=True)
    numeric = (
        i for i, column in enumerate(columns) if 2 * sum(map(cells.is_text, column)) <= len(column)
    )
    return _Layout(separator, width, frozenset(numeric))


def _skip_hint(number: int, options: TextOptions) -> str:
    option = "" if options.skip_rows is None else f" or give --skip-rows {number}"
    return f"if the data start below it, delete it{option}"


def _is_numbered_header(body: Sequence[Line], layout: _Layout, options: TextOptions) -> bool:
    """Whether the first row is the 0, 1, 2, ... that pandas writes over unnamed columns."""
    first = layout.split(body[0])
    if len(body) < 2 or len(first) < 2:
        return False
    has_corner = not first[0] and all(layout.split(line)[0] for line in body[1:])
    labels = first[1:] if has_corner else first
    if labels == [str(index) for index in range(len(labels))]:
        return has_corner or (len(labels) > 2 and "." in body[1][1])
    if has_corner and body[0][0] == 1 and all(labels):
        raise ValueError(
            "line 1 starts with an empty cell, so it may hold labels or data; write NaN in the "
            f"cell for a missing value, or, {_skip_hint(1, options)}"
        )
    return False


def _find_headings(above: Sequence[Line], layout: _Layout) -> list[list[str]]:
    """Return the rows of the header: names, and perhaps groups above or units below them."""
    rows: list[list[str]] = []
    below = None
    for line in reversed(above[-3:]):
        row = layout.split(line)
        if len(row) < layout.width and layout.separator != cells.WHITESPACE and len(row) > 1:
            row += [""] * (layout.width - len(row))
        if len(row) != layout.width or below not in (None, line[0] + 1):
            break
        if any(character.isalnum() for cell in row for character in cell):
            rows.insert(0, row)
        below = line[0]
    return rows


def _has_decimal_commas(body: Sequence[Line], options: TextOptions) -> bool:
    """Whether lines such as "1,5" are one column with decimals, not two of whole numbers."""
    if not all(re.fullmatch(r"\s*[-+]?\d+(,\d+([eE][-+]?\d+)?)?\s*", text) for _, text in body):
        return False
    if any("," not in text or re.search(r",0\d|[eE]", text) for _, text in body):
        return True
    if options.decimal is None:
        raise ValueError(
            f"line {body[0][0]}: {body[0][1].strip()!r} may be two columns or one number with a "
            "decimal comma; give --decimal point or --decimal comma"
        )
    return options.decimal == "comma"


def _check_edges(
    lines: Sequence[Line], start: int, stop: int, layout: _Layout, options: TextOptions
) -> None:
    """Refuse to take a spoilt first or last row of data for a title or a footer."""

    def text_in(line: Line) -> str | None:
        row = enumerate(layout.split(line))
        return next((cell for i, cell in row if i in layout.numeric and cells.is_text(cell)), None)

    def is_full(line: Line) -> bool:
        return len(layout.split(line)) == layout.width

    def has_number(line: Line) -> bool:
        return any(map(cells.is_number, layout.split(line)))

    if start and lines[start - 1][0] + 1 == lines[start][0]:
        line = lines[start - 1]
        under_header = start > 1 and is_full(lines[start - 2])
        is_spoilt = has_number(line) or (layout.width == 1 and _SPOILT.match(line[1]))
        if text_in(line) and is_spoilt and (is_full(line) or under_header):
            raise ValueError(
                f"line {line[0]}: {text_in(line)!r} is not a number; correct it or, "
                + _skip_hint(line[0], options)
            )
    if stop < len(lines) and lines[stop][0] == lines[stop - 1][0] + 1:
        line = lines[stop]
        if text_in(line) and (is_full(line) or has_number(line)):
            raise ValueError(
                f"line {line[0]}: {text_in(line)!r} is not a number; correct it or, if it is a "
                "footer, put a blank line above it"
            )


def _check_gaps(body: Sequence[Line], text: Sequence[str], layout: _Layout) -> None:
    """Refuse a gap in a single column, where dropping a missing value would shift the rest."""
    gaps = [n for n in range(body[0][0], body[-1][0]) if _BLANK.fullmatch(text[n - 1])]
    is_double_spaced = len(gaps) == len(body) - 1 > 1
    if layout.width == 1 and gaps and not is_double_spaced:
        raise ValueError(
            f"line {gaps[0]} is blank, which in a single column may be a missing value; "
            "write NaN there or delete the line"
        )


def _convert(
    body: Sequence[Line], header: list[list[str]], layout: _Layout, options: TextOptions
) -> Contents:
    decimal = cells.find_decimal(body, layout.separator, options.decimal)
    values = np.full((len(body), layout.width), np.nan)
    faults: dict[int, str] = {}
    for index, line in enumerate(body):
        row = layout.split(line)
        if len(row) != layout.width:
            hint = f"; {_skip_hint(line[0], options)}" if index < 10 else ""
            raise ValueError(
                f"line {line[0]} has {len(row)} cells where most have {layout.width}{hint}"
            )
        if decimal == "point":
            try:
                values[index] = list(map(float, row))  # ten times quicker than cell by cell
                continue
            except ValueError:
                pass
        numbers = [cells.to_number(cell, decimal) for cell in row]
        values[index] = [np.nan if number is None else number for number in numbers]
        for column, number in enumerate(numbers):
            if number is None and column not in faults:
                faults[column] = f"line {line[0]}: {row[column]!r} is not a number"
                if not any(map(cells.is_number, row)):
                    faults[column] += f"; {_skip_hint(line[0], options)}"
    headings = [[row[i] for row in header if row[i]] for i in range(layout.width)]
    unused = set(range(layout.width)) - layout.numeric
    for margin in (range(layout.width), range(layout.width - 1, -1, -1)):
        for column in margin:
            if column in faults or not np.isnan(values[:, column]).all():
                break
            if not any(layout.split(line)[column] for line in body):
                unused.add(column)
    # An unnamed first column that counts the rows is the index that pandas and R write.
    if header and not headings[0] and layout.width > 1 and (np.diff(values[:, 0]) == 1).all():
        unused.add(0)
    if header and all(cell.isdigit() for cell in header[-1] if cell):
        headings = [[] for _ in headings]
    return Contents(
        values, "csv", headings=headings, faults=faults, label_columns=frozenset(unused)
    )
