from typing import Annotated

from typer import Option

import dco_cli
from dco_cli.cli.console import say
from dco_cli.cli.options import Cluster, Data, Workdir
from dco_cli.emd import Engine
from dco_cli.sizes import DEFAULT_IMFS

EXAMPLE = "dco features --data coarse --imfs 4"


def command(
    data: Data = None,
    imfs: Annotated[int, Option(help="How many IMFs of each field. Later runs use as many.")] = DEFAULT_IMFS,
    engine: Annotated[Engine, Option(help="The compiled kernel, or PyEMD itself: the same IMFs, slowly.")] = "fast",
    cluster: Cluster = None,
    workdir: Workdir = None,
) -> None:
    """Precompute a data set's EMD features. Training does this when they are missing."""
    say(f"The features are at {dco_cli.features(data, imfs=imfs, engine=engine, cluster=cluster, workdir=workdir)}")
