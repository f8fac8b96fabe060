"""The one exception that stands for a problem that the user can mend."""

from collections.abc import Iterable


class DcoError(Exception):
    """Says what was found, what is needed and what to do. The command prints it without a traceback."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items for a message, counting those past `most`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest if words else "none"
