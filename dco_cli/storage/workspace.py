"""The work folder: named data sets and runs."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from dco_cli.errors import DcoError, listing
from dco_cli.progress import log
from dco_cli.storage.disk import writing
from dco_cli.storage.staging import BusyError, locked, restore, sweep

MANIFEST = "manifest.json"

Location = str | os.PathLike[str]


def as_path(location: Location) -> Path:
    """With `~` expanded, which a shell leaves alone after `=` and Python always does."""
    return Path(os.path.expanduser(location))  # noqa: PTH111  (Path's own raises at an unknown user)


@dataclass(frozen=True)
class NamedFolders:
    """A folder of one kind of thing. `NAME` is finished, and `.NAME.partial` is not."""

    folder: Path
    noun: str
    command: str

    def path(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
            raise DcoError(
                f"'{name}' cannot name a {self.noun}. Use up to 100 letters, digits, dots, dashes and "
                "underscores, starting with a letter or a digit."
            )
        return self.folder / name

    def partial(self, name: str) -> Path:
        return self.path(name).with_name(f".{name}.partial")

    def finished(self) -> list[Path]:
        """Oldest first."""
        restore(self.folder)
        manifests = [path for path in self.folder.glob(f"*/{MANIFEST}") if path.parent.name[0] != "."]
        return [path.parent for path in sorted(manifests, key=lambda path: path.stat().st_mtime_ns)]

    def unfinished(self) -> list[str]:
        """Names, oldest first."""
        folders = sorted(self.folder.glob(".*.partial"), key=lambda path: path.stat().st_mtime_ns)
        return [path.name[1:].removesuffix(".partial") for path in folders]

    def find(self, name: Location | None) -> Path:
        """A finished one by name or by path, or the newest."""
        finished, making = self.finished(), f"Make one with `{self.command}`."
        if name is None:
            if not finished:
                raise DcoError(f"{self.folder} holds no finished {self.noun}. {making}")
            log.info(f"Using the newest {self.noun}, {finished[-1].name}.")
            return finished[-1]
        if not isinstance(name, str | os.PathLike):
            raise DcoError(f"Give a {self.noun}'s name or folder, not a {type(name).__name__}. {making}")
        path, named = as_path(name), [held for held in finished if held.name == os.fspath(name)]
        is_folder = (path / MANIFEST).is_file() and not re.fullmatch(r"\..+\.partial", path.resolve().name)
        if named and (isinstance(name, str) or not is_folder):
            return named[0]
        if is_folder:
            return path
        state = f"is not in {self.folder}"
        if str(name) in self.unfinished():
            state = "is not finished"
        elif path.is_file():
            raise DcoError(f"{name} is a file, not a {self.noun}. {making}")
        raise DcoError(f"The {self.noun} '{name}' {state}. Finished: {listing(p.name for p in finished)}.")

    def free_name(self, stem: str) -> str:
        """`stem`, or else `stem-2`, `stem-3`... Unfinished work holds its name too."""
        return next(self._free_names(stem))

    def _free_names(self, stem: str) -> Iterator[str]:
        stem = re.sub(r"^\W|[^\w.+-]", "_", stem)[:90]
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return (name for name in names if not self._holds(name) and not self.partial(name).exists())

    def _holds(self, name: str) -> bool:
        restore(self.folder)
        return self.path(name).exists()

    def require_free(self, name: str) -> None:
        if self._holds(name):
            raise DcoError(
                f"The {self.noun} '{name}' already exists, at {self.path(name)}. "
                "Choose another --name, or replace it with --overwrite."
            )

    @contextmanager
    def claim(self, name: str, may_exist: bool = False) -> Iterator[str]:
        """Keep other commands off `name`."""
        with writing(self.path(name)), locked(self.folder / f".{name}.lock", f"the {self.noun} '{name}'"):
            if not may_exist:
                self.require_free(name)
            sweep(self.partial(name))
            yield name

    @contextmanager
    def claim_free(self, stem: str) -> Iterator[str]:
        """Commands that start together get a name each."""
        with ExitStack() as claims:
            for name in self._free_names(stem):
                with suppress(BusyError):
                    claims.enter_context(self.claim(name))
                    break
            yield name


class Workspace:
    def __init__(self, root: Location | None = None) -> None:
        self.root = as_path(root or os.environ.get("DCO_WORKDIR") or "dco-work")
        self.data = NamedFolders(self.root / "data", "data set", "dco prepare")
        self.runs = NamedFolders(self.root / "runs", "run", "dco train")
        self.tensorboard = self.root / "tensorboard"
        self.studies = NamedFolders(self.root / "studies", "study", "dco reproduce")
