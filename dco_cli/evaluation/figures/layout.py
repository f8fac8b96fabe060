"""Empty figures, whose title says which data they show."""

import math
import textwrap

from matplotlib.figure import Figure

_MAP_INCHES = (5.2, 2.5)
_CURVES_INCHES = (4.6, 3.2)
_CURVES_ACROSS = 3
_TITLE_INCHES = 0.7
_TITLE_POINTS = 11
_LETTERS_PER_INCH = 11  # at that size
_LEGEND_LETTERS_PER_INCH, _HANDLE_LETTERS, _LEGEND_ROW_INCHES = 17, 8, 0.18


def escaped(text: str) -> str:
    """Keep matplotlib from reading users' text as mathematics."""
    return text.replace("$", r"\$")


def legend_label(name: object) -> str:
    """With a space before it, since matplotlib leaves out a label that starts with an underscore."""
    return escaped(f" {name}")


def add_legend(figure: Figure) -> None:
    """One for all panels, beneath them, where it hides no line."""
    handles = {label: one for axes in figure.axes for one, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if not handles:
        return
    width, height = figure.get_size_inches()
    columns = max(1, int(width * _LEGEND_LETTERS_PER_INCH / (max(map(len, handles)) + _HANDLE_LETTERS)))
    figure.set_size_inches(width, height + _LEGEND_ROW_INCHES * math.ceil(len(handles) / columns))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns, fontsize=8, frameon=False)


def titled_figure(
    rows: int, columns: int, title: str, origin: str, panel_inches: tuple[float, float] = _MAP_INCHES
) -> Figure:
    """A figure with a grid of empty panels, under its title and the `origin` of its data, if that is known."""
    width, height = panel_inches[0] * columns, panel_inches[1] * rows + _TITLE_INCHES
    figure = Figure((width, height), layout="constrained")
    paragraphs = [title, f"Data: {origin}"] if origin else [title]
    lines = [line for text in paragraphs for line in textwrap.wrap(text, int(_LETTERS_PER_INCH * width))]
    figure.suptitle(escaped("\n".join(lines)), fontsize=_TITLE_POINTS)
    figure.subplots(rows, columns)
    return figure


def figure_for_curves(panels: int, title: str, origin: str, across: int = 1) -> Figure:
    """A titled figure with so many panels, in rows of a few, or of `across` if that is several."""
    columns = across if across > 1 else min(_CURVES_ACROSS, panels)
    figure = titled_figure(math.ceil(panels / columns), columns, title, origin, _CURVES_INCHES)
    for axes in figure.axes[panels:]:
        axes.remove()
    return figure
