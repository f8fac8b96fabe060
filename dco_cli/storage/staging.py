"""Writing aside and renaming, so that a half-written result is never taken for a whole one.

Work on NAME goes on in the folder `.NAME~aside` beside it. That holds a lock, the new NAME as it grows and, for
the instant between two renames, the old one. Whoever next takes the lock finishes what a killed command left.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dco_cli.errors import DcoError
from dco_cli.storage.disk import writing

_ASIDE = "~aside"
_LOCK, _OLD, _WORK = "lock", "old", "work-"


class BusyError(DcoError):
    """Another command holds the lock. The argument says what it is writing."""

    def __str__(self) -> str:
        return f"Another command is writing {self.args[0]}. Wait for it, or choose another name."


@contextmanager
def locked(lock: Path, what: str) -> Iterator[None]:
    """Hold the file `lock`, or raise a `BusyError` about `what` at once. A killed holder's lock is freed."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        acquired = FileLock(lock, blocking=False).acquire()
    except Timeout:
        raise BusyError(what) from None
    with acquired:
        yield


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path at which to write a file or a folder. It becomes `path` if the block succeeds."""
    with _working_beside(path) as work:
        new = work / path.name
        yield new
        if new.is_file():
            with new.open("r+b") as file:
                os.fsync(file.fileno())
        _swap(new, path)


def move_into_place(new: Path, path: Path) -> None:
    """Rename `new` to `path`, and delete what was there. A kill at any moment leaves one of the two whole."""
    with _working_beside(path):
        _swap(new, path)


def discard(path: Path) -> None:
    """Remove a folder, if it is there, all at once."""
    with _working_beside(path) as work, suppress(FileNotFoundError):
        path.rename(work / path.name)


def restore(folder: Path) -> None:
    """Put back whatever in `folder` a killed command had moved away and not yet replaced."""
    for old in folder.glob(f".*{_ASIDE}/{_OLD}"):
        name = old.parent.name.removeprefix(".").removesuffix(_ASIDE)
        with suppress(DcoError), _working_beside(folder / name):
            pass  # taking the lock settles it


def sweep(folder: Path) -> None:
    """Remove all that killed commands left half written in `folder`. No other command may be using it."""
    for leftover in folder.glob(f".*{_ASIDE}*"):
        shutil.rmtree(leftover, ignore_errors=True)


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}{_ASIDE}")


def _swap(new: Path, path: Path) -> None:
    """Put `new` at `path`. A file replaces another in one step, but a folder must first move the old one away."""
    if new.is_dir() and path.exists():
        path.rename(_aside(path) / _OLD)
    new.replace(path)


@contextmanager
def _working_beside(path: Path) -> Iterator[Path]:
    """Lock `path` and yield an empty folder beside it. What is left of any attempt is settled before and after."""
    aside = _aside(path)
    with writing(path), ExitStack() as ending:
        path.parent.mkdir(parents=True, exist_ok=True)
        # It goes after the lock is closed, until when NFS keeps an unlinked file under another name.
        ending.callback(_remove, aside.rmdir)
        try:
            ending.enter_context(locked(aside / _LOCK, str(path)))
        except (FileNotFoundError, FileExistsError):  # its last holder was just removing it
            raise BusyError(str(path)) from None
        ending.callback(_remove, (aside / _LOCK).unlink)
        ending.callback(_settle, path)
        _settle(path)
        yield _new_work(aside)


def _remove(removal: Callable[[], None]) -> None:
    with suppress(OSError):
        removal()


def _new_work(aside: Path) -> Path:
    return Path(tempfile.mkdtemp(prefix=_WORK, dir=aside))


def _settle(path: Path) -> None:
    """Put the old `path` back if no new one took its place, and delete all unfinished work."""
    aside = _aside(path)
    if os.path.lexists(old := aside / _OLD):
        # It is moved before it is deleted, so that what is called old is always whole.
        old.rename(_new_work(aside) / _OLD if path.exists() else path)
    for work in aside.glob(f"{_WORK}*"):
        shutil.rmtree(work, ignore_errors=True)
