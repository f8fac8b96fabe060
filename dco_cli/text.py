"""Users' text: lists as they type them, and names in the CSV files that they open."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

Words = str | Iterable[str]


def split_words(given: Words) -> list[str]:
    """Split `a,b` or `a b` into words, or a list of such, as an option given several times makes."""
    return re.findall(r"[^,\s]+", given if isinstance(given, str) else ",".join(map(str, given)))


def escape_formulas(cells: "pd.Series") -> "pd.Series":
    """Mark the cells of a CSV that a spreadsheet would run as formulas, with a leading apostrophe."""
    return cells.str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
