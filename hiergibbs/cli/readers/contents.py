"""What every reader takes and returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class TextOptions:
    """What a text table cannot say about itself."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None  # "point" or "comma"; used only where the file leaves it open
    skip_rows: int | None = None  # None: this file has no option that skips rows


@dataclass(frozen=True)
class Contents:
    """The numbers in a file, with what the file says about them."""

    values: Any  # a NumPy array or a SciPy sparse array
    format: str  # the output format that suits this input
    channel_axis: int | None = None
    is_stack: bool = False  # the first axis counts planes
    is_integer_picture: bool = False  # its scale comes from the bit depth
    header: Any = None  # of a FITS image
    # For tables: each column's header cells, and why a column cannot be used as numbers.
    headings: Sequence[Sequence[str]] | None = None
    faults: Mapping[int, str] = field(default_factory=dict)
    label_columns: frozenset[int] = frozenset()  # text, row numbers and empty margins


def listing(names: Sequence[str], limit: int = 12) -> str:
    """Join names for a message, leaving out the middle of a long list."""
    return ", ".join(names if len(names) <= limit else [*names[: limit - 2], "...", names[-1]])


def choose_entry(entries: Mapping[str, Entry], name: str | None, kind: str) -> Entry:
    """Return the named variable, sheet or image of a file, or its only one."""
    if not entries:
        raise ValueError(f"it holds no {kind} with numbers")
    choices = listing(list(entries))
    if name is None:
        if len(entries) > 1:
            raise ValueError(f"it holds more than one {kind} ({choices}); choose with FILE:NAME")
        return next(iter(entries.values()))
    matches = [key for key in entries if key.casefold() == name.casefold()]
    if name not in entries and len(matches) != 1:
        raise ValueError(f"it has no {kind} {name!r}; it has {choices}")
    return entries[name if name in entries else matches[0]]
