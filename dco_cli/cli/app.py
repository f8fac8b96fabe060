"""The command's entry point."""

import logging
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from dco_cli.cli import demo, evaluate, features, forecast, inspect, plot, prepare, reproduce, train
from dco_cli.cli.console import fail, showing_progress
from dco_cli.cli.startup import tune_process
from dco_cli.errors import DcoError

app = typer.Typer(
    help="Learn weather operators from gridded data, score them, and forecast at any grid or point.",
    epilog="Example: dco demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for module in (demo, prepare, features, train, evaluate, forecast, inspect, plot, reproduce):
    name = module.__name__.rpartition(".")[2]
    app.command(name, epilog=f"\b\nExample:\n  {module.EXAMPLE}")(module.command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"dco {version('dco-cli')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, or `arguments` in its place, and exit. A `DcoError` is printed with no traceback.

    The process is tuned only for the real command line, when it is ours alone.
    """
    if arguments is None:
        tune_process(sys.argv[1:])
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    # After one transfer fails, asyncio would list the abandoned others at exit, under the real message.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    # A scheduler's SIGTERM gets the same tidy ending as Ctrl-C.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with showing_progress():
            app(arguments, prog_name="dco")
    except KeyboardInterrupt:
        sys.exit(130)
    except (DcoError, OSError) as error:
        fail(str(error))
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate memory" not in str(error):  # as PyTorch puts it
            raise
        fail("The machine ran out of memory. Use a coarser grid, fewer channels or a smaller model.")
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, handler)
