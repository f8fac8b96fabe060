"""Options that several commands share."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from dco_cli.storage.workspace import Workspace


def data_names() -> list[str]:
    return [path.name for path in Workspace().data.finished()]


def run_names() -> list[str]:
    return [path.name for path in Workspace().runs.finished()]


def command_line(*words: object, workdir: Path | None) -> str:
    """A command for the user to run next."""
    return shlex.join(["dco", *map(str, words), *(["--workdir", str(workdir)] if workdir else [])])


Workdir = Annotated[Path | None, Option(help="The work folder. Default: DCO_WORKDIR, or ./dco-work.")]
Data = Annotated[
    str | None, Option(help="A data set's name or folder. Default: the newest.", autocompletion=data_names)
]
RunData = Annotated[str | None, Option(help="The run's data set, if it is not in the work folder.")]
Truth = Annotated[str | None, Option(help="A finer data set of the same times.", autocompletion=data_names)]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Lead = Annotated[
    list[str] | None, Option(help="Such as 6h, 6h,12h, or 6h-5d for every 6 hours. Default: the run's own.")
]
Cluster = Annotated[
    str | None, Option(help="A Dask scheduler, whose workers share this machine's files.", metavar="ADDRESS")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Member = Annotated[str | None, Option(help="Which member to read from an ensemble.")]
Overlap = Annotated[
    Literal["first", "last"] | None, Option(help="Which copy to take of a time that comes twice with different values.")
]
Rename = Annotated[
    list[str] | None, Option(help="Give a file's variable a channel's name, such as H500=z500.", metavar="OLD=NEW")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what already has this name.")]
