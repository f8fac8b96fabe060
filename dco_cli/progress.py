"""How the library tells of its work without printing.

Notes go to the `dco_cli` logger. Progress goes to the display that the caller installed, if any.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Protocol

log = logging.getLogger("dco_cli")


class Advance(Protocol):
    """Adds `amount` finished units to a task, with a few words on its state if there are any."""

    def __call__(self, amount: float, status: str = "") -> None: ...


Display = Callable[[str, float], AbstractContextManager[Advance]]


def _ignore(amount: float, status: str = "") -> None:
    """For work that has no bar of its own."""


@contextmanager
def unseen(description: str, total: float) -> Iterator[Advance]:
    """The display that shows nothing, which is the library's default."""
    yield _ignore


display: ContextVar[Display] = ContextVar("display", default=unseen)


def track(description: str, total: float) -> AbstractContextManager[Advance]:
    """Start a task of `total` units. The function that it yields adds finished units, from any thread."""
    return display.get()(description, total)
