"""The parts of a self-contained HTML page. All text is escaped, since names come from users' files."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from dco_cli.storage.staging import staged

_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; max-width: 80rem; margin: 2rem auto; padding: 0 1rem; color: #1b1b1b }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
table { border-collapse: collapse; margin: .6rem 0 1.2rem; font-variant-numeric: tabular-nums }
caption { text-align: left; font-size: 13px; color: #555; padding-bottom: .3rem }
th, td { padding: .2rem .45rem; border-bottom: 1px solid #e4e4e4; text-align: right; vertical-align: top }
.name { text-align: left; font-weight: normal }
small { display: block; color: #666; font-weight: normal; white-space: nowrap }
img { max-width: 100% }
"""
_DOTS_PER_INCH = 90


def tag(name: str, text: object, style: str = "") -> str:
    """An element with `text` in it."""
    attributes = f" class={style}" if style else ""
    return f"<{name}{attributes}>{escape(str(text))}</{name}>"


def image(figure: Figure) -> str:
    """A paragraph with the figure in it."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=_DOTS_PER_INCH)
    source = base64.b64encode(picture.getvalue()).decode()
    return f'<p><img alt="{escape(figure.get_suptitle())}" src="data:image/png;base64,{source}"></p>'


def write_page(path: Path, title: str, body: Iterable[str], style: str) -> None:
    """`style` is CSS to add to that of every page."""
    lines = [
        f'<!doctype html><html lang="en"><meta charset="utf-8">{tag("title", title)}<style>{_STYLE}{style}</style>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">' + tag("h1", title),
        *body,
        "</html>",
    ]
    with staged(path) as aside:
        aside.write_text("\n".join(lines), encoding="utf-8")
