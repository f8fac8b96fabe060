"""The hashes by which data is known: a data set's fingerprint, and the names that a source's downloads get.

Runs find their data by its fingerprint, and an interrupted download is found by its name. So the hashed texts must
never change. They are spelled as Python printed the values in release 0.1.0, and owe nothing to the classes that hold
those values now.
"""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import numpy as np

from dco_cli.geometry.grid import Grid


def data_set_fingerprint(
    content_digest: str,
    inputs: Sequence[str],
    targets: Sequence[str],
    grid: Grid,
    step: timedelta,
    val_from: np.datetime64,
    test_from: np.datetime64,
) -> str:
    """Identify a data set, in 16 hex digits. `content_digest` is the writer's hash of its values and times."""
    parts = [
        _quoted(content_digest),
        _list(map(_quoted, inputs)),
        _list(map(_quoted, targets)),
        f"Grid(lat_deg={_tuple(map(_number, grid.lat_deg))}, lon_deg={_tuple(map(_number, grid.lon_deg))})",
        _duration(step),
        _time(val_from),
        _time(test_from),
    ]
    return _sha256(parts)[:16]


def channels_tag(inputs: Sequence[str], targets: Sequence[str]) -> str:
    """Identify a choice of channels, in the 6 hex digits that end a data set's default name."""
    return _sha256([_list(map(_quoted, inputs)), _list(map(_quoted, targets))])[:6]


def download_tag(source: str, label: str, channels: Sequence[str], step: timedelta, spacing_deg: float) -> str:
    """Identify what is kept of one download, in the 20 hex digits that name it on the disk."""
    parts = [_quoted(source), _quoted(label), _tuple(map(_quoted, channels)), _duration(step), _number(spacing_deg)]
    return _sha256(parts)[:20]


def _sha256(parts: Iterable[str]) -> str:
    return hashlib.sha256(_tuple(parts).encode()).hexdigest()


def _quoted(text: str) -> str:
    """As a Python string literal."""
    return repr(str(text))


def _number(value: float) -> str:
    return str(float(value))


def _list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _tuple(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def _duration(step: timedelta) -> str:
    """Steps are whole minutes, and never zero."""
    counts = {"days": step.days, "seconds": step.seconds}
    arguments = [f"{unit}={count}" for unit, count in counts.items() if count]
    return f"datetime.timedelta({', '.join(arguments)})"


def _time(moment: np.datetime64) -> str:
    """Times are whole seconds, in UTC."""
    time = datetime.fromisoformat(str(moment))
    numbers = [time.year, time.month, time.day, time.hour, time.minute]
    if time.second:
        numbers.append(time.second)
    return f"datetime.datetime({', '.join(map(str, numbers))})"
