"""`dco features`: its options, and what it prints."""

from typing import Annotated, Literal

from typer import Option

import dco_cli
from dco_cli.cli.console import say
from dco_cli.cli.options import Cluster, Data, Workdir
from dco_cli.emd import Engine
from dco_cli.sizes import DEFAULT_IMFS

EXAMPLE = "dco features --data coarse --imfs 4"


def command(
    data: Data = None,
    imfs: Annotated[
        int,
        Option(
            help="How many intrinsic mode functions (IMFs) to take from each field. Later runs use as many.",
            metavar="N",
        ),
    ] = DEFAULT_IMFS,
    of: Annotated[
        Literal["targets", "inputs"],
        Option(help="Which fields: the targets among the inputs, as the default preset takes them, or all inputs."),
    ] = "targets",
    along: Annotated[
        Literal["flattened", "axes"],
        Option(help="How to read a field: flattened into one signal, or along its axes, each row and each column."),
    ] = "flattened",
    engine: Annotated[
        Engine, Option(help="fast is a compiled kernel. pyemd is PyEMD itself, which gives the same IMFs, slowly.")
    ] = "fast",
    cluster: Cluster = None,
    workdir: Workdir = None,
) -> None:
    """Precompute a data set's EMD features.

    These are the empirical mode decomposition of each field. Training computes them when they are missing.
    """
    folder = dco_cli.features(data, imfs=imfs, of=of, along=along, engine=engine, cluster=cluster, workdir=workdir)
    say(f"The features are at {folder}")
