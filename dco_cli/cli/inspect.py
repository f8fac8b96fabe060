from typing import Annotated

from typer import Argument

import dco_cli
from dco_cli.cli.console import say, show_facts, show_json, show_table
from dco_cli.cli.options import Json, Member, Rename, Workdir, data_names, run_names

EXAMPLE = "dco inspect\n  dco inspect input.nc\n  dco inspect first --json"


def command(
    things: Annotated[
        list[str] | None,
        Argument(
            help="A run, a data set, or files. Default: the work folder.",
            autocompletion=lambda: run_names() + data_names(),
        ),
    ] = None,
    member: Member = None,
    rename: Rename = None,
    json: Json = False,
    workdir: Workdir = None,
) -> None:
    """Describe files, a data set, a run or the work folder.

    Files are shown as dco reads them. A run says what input it needs.
    """
    facts = dco_cli.inspect(
        things[0] if things and len(things) == 1 else things or None, member=member, rename=rename, workdir=workdir
    )
    if json:
        show_json(facts)
        return
    tables = {
        key: value for key, value in facts.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    show_facts({key.replace("_", " "): value for key, value in facts.items() if key not in tables})
    for key, rows in tables.items():
        say(f"\n{key.replace('_', ' ').capitalize()}:")
        show_table([column.replace("_", " ") for column in rows[0]], (list(row.values()) for row in rows))
