"""Options that several commands share."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from dco_cli.storage.workspace import Workspace


def data_names() -> list[str]:
    """The work folder's data sets, for the shell to complete."""
    return [path.name for path in Workspace().data.finished()]


def run_names() -> list[str]:
    """The work folder's runs, for the shell to complete."""
    runs = Workspace().runs
    return [*(path.name for path in runs.finished()), *runs.of_studies()]


def command_line(*words: object, workdir: Path | None) -> str:
    """A command for the user to run next."""
    if workdir:
        words += ("--workdir", workdir)
    return shlex.join(["dco", *map(str, words)])


Workdir = Annotated[
    Path | None,
    Option(
        help="The work folder, which holds data sets and runs. Default: DCO_WORKDIR, or ./dco-work.", metavar="FOLDER"
    ),
]
Data = Annotated[
    str | None,
    Option(help="A data set's name or folder. Default: the newest.", metavar="NAME", autocompletion=data_names),
]
RunData = Annotated[
    str | None, Option(help="The folder of the run's data set, if it is not in the work folder.", metavar="NAME")
]
Truths = Annotated[
    list[str] | None,
    Option(
        help="What to score against: a data set, files of fields, or station reports in CSV or NetCDF. Repeat it for "
        "several files. Default: the data set that the model was trained on.",
        metavar="NAME|FILE",
        autocompletion=data_names,
    ),
]
Device = Annotated[
    str,
    Option(help="Where to run the model: auto, cpu, cuda or cuda:N. auto takes a GPU if there is one.", metavar="NAME"),
]
Cluster = Annotated[
    str | None,
    Option(help="A Dask scheduler to work on. Its workers must share this machine's files.", metavar="ADDRESS"),
]
Json = Annotated[bool, Option("--json", help="Print JSON in place of tables.")]
Member = Annotated[str | None, Option(help="Which member to read from files that hold an ensemble.", metavar="ID")]
Overlap = Annotated[
    Literal["first", "last"] | None, Option(help="Which copy to take of a time that comes twice with different values.")
]
Rename = Annotated[
    list[str] | None,
    Option(help="Give a file's variable a channel's name, such as H500=z500. May be repeated.", metavar="OLD=NEW"),
]
Seed = Annotated[int | None, Option(help="Which ensemble to draw the members from. Default: 0.", metavar="N")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what already has this name.")]
