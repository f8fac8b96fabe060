"""`dco demo`: its options, and what it prints."""

import dco_cli
from dco_cli.cli.console import say
from dco_cli.cli.evaluate import show_scores
from dco_cli.cli.options import Workdir
from dco_cli.cli.train import show_forecast_command

EXAMPLE = "dco demo"


def command(workdir: Workdir = None) -> None:
    """Run the whole job offline, on simulated weather."""
    result = dco_cli.demo(workdir=workdir)
    show_scores(result.scores)
    say(f"\nMaps of the simulated truth, the forecast and its error: {result.map}")
    show_forecast_command(result.run, workdir)
