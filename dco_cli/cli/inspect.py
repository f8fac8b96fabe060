"""`dco inspect`: its options, and what it prints."""

from typing import Annotated, Any

from typer import Argument

import dco_cli
from dco_cli.cli.console import say, show_facts, show_json, show_table
from dco_cli.cli.options import Json, Member, Rename, Workdir, data_names, run_names

EXAMPLE = "dco inspect\n  dco inspect input.nc\n  dco inspect first --json"


def command(
    things: Annotated[
        list[str] | None,
        Argument(
            help="The name or folder of a run or a data set, or weather files. Default: the work folder.",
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
    thing = things[0] if things and len(things) == 1 else things  # only files come several at once
    facts = dco_cli.inspect(thing or None, member=member, rename=rename, workdir=workdir)
    if json:
        show_json(facts)
    else:
        _show(facts)


def _show(facts: dict[str, Any]) -> None:
    """The single facts first, and then a table for each list of records."""
    tables = {key: value for key, value in facts.items() if _is_records(value)}
    show_facts({_in_words(key): value for key, value in facts.items() if key not in tables})
    for key, rows in tables.items():
        say(f"\n{_in_words(key).capitalize()}:")
        show_table([_in_words(column) for column in rows[0]], (list(row.values()) for row in rows))


def _is_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _in_words(key: str) -> str:
    return key.replace("_", " ")
