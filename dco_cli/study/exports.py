"""Each table and figure of the report as a file of its own, for a paper or a spreadsheet."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from dco_cli.storage.staging import staged
from dco_cli.text import escape_formulas

_LATEX_DIGITS = 4


def save_csv(table: pd.DataFrame, path: Path) -> None:
    """Users' text, such as a channel's name, stays text in a spreadsheet."""
    table = table.set_axis(escape_formulas(table.columns.to_series()), axis=1)
    for column in {"data", "channel", "units"} & set(table):
        table[column] = escape_formulas(table[column].fillna("").astype(str))
    with staged(path) as aside:
        table.to_csv(aside, index=False, float_format="%.6g", encoding="utf-8")


def save_table(table: pd.DataFrame, folder: Path, name: str, caption: str) -> None:
    """Write `tables/NAME.csv`, and `tables/NAME.tex` for LaTeX's booktabs. The caption says which data it is of."""
    save_csv(table.assign(data=caption), folder / "tables" / f"{name}.csv")
    styler = table.rename(columns=lambda column: column.replace("_", " ")).style.hide(axis="index")
    styler = styler.format_index(escape="latex", axis="columns").format(_latex_cell, escape="latex", na_rep="")
    # The caption comes from the user's files, so it is escaped as a cell is.
    escaped = pd.DataFrame([caption]).style.hide(axis="index").hide(axis="columns").format(escape="latex").to_string()
    with staged(folder / "tables" / f"{name}.tex") as aside:
        styler.to_latex(aside, hrules=True, caption=escaped.strip(), label=f"tab:{name}", encoding="utf-8")


def _latex_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 10**_LATEX_DIGITS else f"{value:.{_LATEX_DIGITS}g}"
    return str(value)


def save_figure(figure: Figure, folder: Path, name: str) -> None:
    """Write `figures/NAME.pdf`."""
    with staged(folder / "figures" / f"{name}.pdf") as aside:
        figure.savefig(aside, format="pdf")
