"""How a line of a table splits into cells, and how a cell spells a number."""

import csv
import re
from collections.abc import Sequence

MISSING = frozenset({"", "nan", "-nan", "na", "n/a", "#n/a", "null"})
WHITESPACE = " "

_SPACES = " '’\u00a0\u202f"
_MINUS = "\u2212"


def _spelling(decimal: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+(?:[{decimal}]\d+)?"
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[ed][-+{_MINUS}]?\d+)?"
    return re.compile(rf"[-+{_MINUS}]?(?:{plain}|{grouped}|inf|infinity)", re.IGNORECASE)


_SPELLINGS = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}
_COMMON = {**dict.fromkeys(_SPACES), _MINUS: "-", "d": "e", "D": "e"}  # D: Fortran's exponent
_TO_PYTHON = {
    "point": str.maketrans({**_COMMON, ",": None}),
    "comma": str.maketrans({**_COMMON, ".": None, ",": "."}),
}


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return any(spelling.fullmatch(cell) for spelling in _SPELLINGS.values())


def is_text(cell: str) -> bool:
    """Whether the cell is neither a number nor a missing value."""
    return cell.lower() not in MISSING and not is_number(cell)


def marks_of(cell: str) -> list[str]:
    """Return the decimal marks under which the cell is a number."""
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell)]


def to_number(cell: str, decimal: str) -> float | None:
    """Return the cell's value, NaN if it is missing, or None if it is not a number."""
    for mark in (decimal, *_SPELLINGS):
        if _SPELLINGS[mark].fullmatch(cell):
            return float(cell.translate(_TO_PYTHON[mark]))
    return float("nan") if cell.lower() in MISSING else None


def split(line: str, separator: str) -> list[str]:
    """Return the cells of a line, without quotes and padding."""
    if '"' in line:
        if separator == WHITESPACE:
            line = " ".join(line.split())
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(None if separator == WHITESPACE else separator)
    return [cell.strip() for cell in cells]


def find_separator(sample: Sequence[str]) -> str:
    """Return the separator of some lines of data."""

    def lines_with_text(separator: str) -> int:
        # A comma that ends a word is a separator followed by a space.
        return sum(
            any(is_text(cell) or cell.endswith(",") for cell in split(line, separator))
            for line in sample
        )

    for separator in "\t;|,":
        if 2 * sum(len(split(line, separator)) > 1 for line in sample) > len(sample):
            # "1,5 2,5" holds commas, but only spaces split it into numbers.
            if 2 * lines_with_text(separator) > len(sample) > 2 * lines_with_text(WHITESPACE):
                break
            return separator
    return WHITESPACE


def find_decimal(lines: Sequence[tuple[int, str]], separator: str, stated: str | None) -> str:
    """Return the decimal mark for cells such as 1,234, or raise if the lines leave it open."""
    has_commas = any("," in line and (separator != "," or '"' in line) for _, line in lines)
    if not has_commas and (separator == "," or not any("." in line for _, line in lines)):
        return "point"
    seen: set[str] = set()
    doubts: dict[int, str] = {}
    whole: set[int] = set()
    for number, line in lines:
        for column, cell in enumerate(split(line, separator)):
            marks = marks_of(cell)
            if "." not in cell and "," not in cell:
                whole.update([column] if marks else [])
            elif len(marks) == 1:
                seen.update(marks)
            elif marks:
                doubts.setdefault(column, f"line {number}: {cell!r}")
        if seen and not has_commas:
            break
    if len(seen) == 1:
        return seen.pop()
    # A column that is all like 1.234 was printed with three decimals; 999 beside 1.000 was not.
    doubtful = [
        place
        for column, place in doubts.items()
        if has_commas or separator == ";" or column in whole
    ]
    if doubtful and not stated:
        raise ValueError(
            f"{doubtful[0]} may have decimals or be in the thousands; "
            "give --decimal point or --decimal comma"
        )
    return stated or "point"
