"""Users' text in CSV files."""

import pandas as pd


def as_text(cells: pd.Series) -> pd.Series:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return cells.str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
