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
    """Make a path, with `~` expanded: a shell leaves that alone after `=`, and Python always does."""
    return Path(os.path.expanduser(location))  # noqa: PTH111  (Path's own raises at an unknown user)


@dataclass(frozen=True)
class NamedFolders:
    """A folder of data sets, of runs or of the like, each in a subfolder.

    `NAME` is finished, and `.NAME.partial` is not.
    """

    folder: Path
    noun: str  # what messages call one
    command: str  # the command that makes one
    studies: Path | None = None  # the folder of the studies, which hold some of their own

    def path(self, name: str) -> Path:
        """Where `name` lies once it is finished. A name that could reach outside the folder is refused."""
        if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
            raise DcoError(
                f"'{name}' cannot name a {self.noun}. Use up to 100 letters, digits, dots, dashes and "
                "underscores, starting with a letter or a digit."
            )
        return self.folder / name

    def partial(self, name: str) -> Path:
        """Where `name` lies while it is unfinished."""
        return self.path(name).with_name(f".{name}.partial")

    def finished(self) -> list[Path]:
        """The folders of those that are finished, oldest first."""
        restore(self.folder)
        manifests = [path for path in self.folder.glob(f"*/{MANIFEST}") if path.parent.name[0] != "."]
        return [path.parent for path in sorted(manifests, key=lambda path: path.stat().st_mtime_ns)]

    def unfinished(self) -> list[str]:
        """The names of those that are unfinished, oldest first."""
        folders = sorted(self.folder.glob(".*.partial"), key=lambda path: path.stat().st_mtime_ns)
        return [path.name[1:].removesuffix(".partial") for path in folders]

    def of_studies(self) -> dict[str, Path]:
        """The finished ones that studies hold, by the names `STUDY/NAME`."""
        manifests = sorted(self.studies.glob(f"[!.]*/{self.folder.name}/[!.]*/{MANIFEST}")) if self.studies else []
        return {f"{path.parents[2].name}/{path.parent.name}": path.parent for path in manifests}

    def named(self, name: Location) -> Path | None:
        """The finished one of this name. A study's is `STUDY/NAME`, or `NAME` alone where nothing else has that."""
        wanted = os.fspath(name)
        if own := [folder for folder in self.finished() if folder.name == wanted]:
            return own[0]
        if as_path(name).exists():
            return None
        held = {full: folder for full, folder in self.of_studies().items() if wanted in (full, folder.name)}
        if len(held) > 1:
            raise DcoError(f"Several studies have a {self.noun} '{wanted}'. Choose one of {listing(held)}.")
        return next(iter(held.values()), None)

    def find(self, name: Location | None) -> Path:
        """Find a finished one by its name or its path or, given neither, the newest.

        Where a word is both a name and a folder, a string means the name, and a `Path` the folder.
        """
        finished = self.finished()
        advice = f"Make one with `{self.command}`."
        if name is None:
            if not finished:
                raise DcoError(f"{self.folder} holds no finished {self.noun}. {advice}")
            log.info(f"Using the newest {self.noun}, {finished[-1].name}.")
            return finished[-1]
        path = as_path(name)
        named = self.named(name)
        is_folder = (path / MANIFEST).is_file() and not re.fullmatch(r"\..+\.partial", path.resolve().name)
        if named and (isinstance(name, str) or not is_folder):
            return named
        if is_folder:
            return path
        state = f"is not in {self.folder}"
        if str(name) in self.unfinished():
            state = "is not finished"
        elif path.is_file():
            raise DcoError(f"{name} is a file, not a {self.noun}. {advice}")
        raise DcoError(f"The {self.noun} '{name}' {state}. Finished: {listing(p.name for p in finished)}.")

    def free_name(self, stem: str) -> str:
        """The first of `stem`, `stem-2`, `stem-3`... that no finished or unfinished work has."""
        return next(self._free_names(stem))

    def _free_names(self, stem: str) -> Iterator[str]:
        stem = re.sub(r"^\W|[^\w.+-]", "_", stem)[:90]  # with room for a number, within a name's 100 characters
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return (name for name in names if not self._exists(name) and not self.partial(name).exists())

    def _exists(self, name: str) -> bool:
        restore(self.folder)
        return self.path(name).exists()

    def require_free(self, name: str) -> None:
        """Refuse a name that a finished one already has."""
        if self._exists(name):
            raise DcoError(
                f"The {self.noun} '{name}' already exists, at {self.path(name)}. "
                "Choose another --name, or replace it with --overwrite."
            )

    @contextmanager
    def claim(self, name: str, may_exist: bool = False) -> Iterator[str]:
        """Lock `name` against other commands, and yield it. Unless `may_exist`, it must be free."""
        with writing(self.path(name)), locked(self.folder / f".{name}.lock", f"the {self.noun} '{name}'"):
            if not may_exist:
                self.require_free(name)
            sweep(self.partial(name))
            yield name

    @contextmanager
    def claim_free(self, stem: str) -> Iterator[str]:
        """Claim the first free name made from `stem`, and yield it. Commands that start together get one each."""
        with ExitStack() as claims:
            for name in self._free_names(stem):
                with suppress(BusyError):
                    claims.enter_context(self.claim(name))
                    break
            yield name


class Workspace:
    """The work folder: `root`, or else DCO_WORKDIR, or else ./dco-work. Nothing is created until it is needed."""

    def __init__(self, root: Location | None = None) -> None:
        self.root = as_path(root or os.environ.get("DCO_WORKDIR") or "dco-work")
        self.studies = NamedFolders(self.root / "studies", "study", "dco reproduce")
        self.data = NamedFolders(self.root / "data", "data set", "dco prepare", self.studies.folder)
        self.runs = NamedFolders(self.root / "runs", "run", "dco train", self.studies.folder)
        self.cache = self.root / "cache"  # of forecasting centres' analyses
        self.tensorboard = self.root / "tensorboard"
