"""Sheets of Excel workbooks, read as tables."""

import re
import zipfile
from pathlib import Path
from typing import Any

from hiergibbs.cli.readers import cells
from hiergibbs.cli.readers.contents import Contents, TextOptions, choose_entry
from hiergibbs.cli.readers.tables import parse_table


def read_workbook(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read one sheet, with the values that were saved for its formulas."""
    import openpyxl

    saved, typed = (openpyxl.load_workbook(path, data_only=flag) for flag in (True, False))
    formulas = {
        sheet.title: [cell.coordinate for row in sheet for cell in row if cell.data_type == "f"]
        for sheet in typed.worksheets
    }
    sheets = {
        sheet.title: sheet
        for sheet in saved.worksheets
        if any(cells.is_number(_spell(value)) for row in sheet.values for value in row)
        or any(_is_unsaved(sheet[place]) for place in formulas[sheet.title])
    }
    sheet = choose_entry(sheets, entry, "sheet")
    results = [sheet[place] for place in formulas[sheet.title]]
    # XlsxWriter saves 0 for every formula, and asks whoever opens the file to calculate them.
    are_placeholders = all(cell.value == 0 for cell in results) and _awaits_calculation(path)
    for cell in results:
        if are_placeholders or _is_unsaved(cell):
            raise ValueError(
                f"cell {cell.coordinate} of sheet {sheet.title!r} is a formula with no saved "
                "value; open the file in a spreadsheet program, recalculate it and save it"
            )
    lines = ["\t".join(map(_spell, row)) for row in sheet.values]
    return parse_table(lines, options, separator="\t")


def _spell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.17e}"  # exact, and never mistaken for grouped thousands
    return "" if value is None else " ".join(str(value).replace('"', "").split())


def _is_unsaved(cell: Any) -> bool:
    """Whether a formula has no result; one that gave "" is saved as an empty string."""
    return cell.value is None and cell.data_type != "str"


def _awaits_calculation(path: Path) -> bool:
    # openpyxl reports this flag as set where the file does not mention it.
    with zipfile.ZipFile(path) as archive:
        parts = [archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml")]
    return any(re.search(rb'fullCalcOnLoad="(1|true)"', part) for part in parts)
