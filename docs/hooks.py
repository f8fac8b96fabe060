"""What MkDocs adds to these pages: the README as the home page, the changelog, and the two references."""

import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from dco_cli.cli.app import app

ROOT = Path(__file__).parents[1]
PUBLIC_MODULES = ("dco_cli", "dco_cli.operators")
# Pages that lie outside docs/, and their names in the site.
OUTSIDE = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages that lie outside docs/, with their links made relative to it."""
    for source, name in OUTSIDE.items():
        text = (ROOT / source).read_text(encoding="utf-8")
        files.append(File.generated(config, name, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Point links at the site's copies of those pages, and put each reference where its page marks it."""
    for source, name in OUTSIDE.items():
        markdown = re.sub(rf"\]\((\.\./)?{re.escape(source)}", f"]({name}", markdown)
    references = {"commands": command_reference, "library": library_reference}
    return re.sub(r"<!-- generated: (\w+) -->", lambda mark: "\n\n".join(references[mark[1]]()), markdown)


def command_reference() -> Iterator[str]:
    """Paragraphs of Markdown with what each `--help` says."""
    group = typer.main.get_command(app)
    commands = {"dco": group} | {f"dco {name}": command for name, command in group.commands.items()}
    for name, command in commands.items():
        context = typer.Context(command, info_name=name)
        usage = " ".join([name, *command.collect_usage_pieces(context)])
        records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        rows = [f"| `{form}` | {meaning} |" for form, meaning in records]
        examples = textwrap.dedent(command.epilog.partition("Example:")[2]).strip()
        yield f"## {name}"
        yield command.help
        yield f"```text\n{usage}\n```"
        yield "\n".join(["| Argument or option | Meaning |", "|---|---|", *rows])
        yield "Example:"
        yield f"```sh\n{examples}\n```"


def library_reference() -> Iterator[str]:
    """A directive of mkdocstrings for each public name."""
    for module in PUBLIC_MODULES:
        yield f"## {module}"
        yield from (f"::: {module}.{name}" for name in import_module(module).__all__)
