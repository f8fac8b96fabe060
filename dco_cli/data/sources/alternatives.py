"""What to type to get the same data set from another source, when one has failed."""

import os
import shlex
from pathlib import Path

from dco_cli.data.selection import DataOptions
from dco_cli.data.sources.source import Request, Source
from dco_cli.storage.workspace import Workspace
from dco_cli.times import format_duration, format_time

MIRROR_VARIABLE = "DCO_SOURCE_URL"


def offer(name: str, source: type[Source], request: Request, options: DataOptions, path: Path, is_named: bool) -> str:
    """Lines that offer `source`, with the whole command.

    `options` are as the user gave them. `path` is where the data set was to go, and `is_named` whether by --name.
    """
    command = shlex.join(["dco", "prepare", "--source", name, *_options(source, request, options, path, is_named)])
    lines = ["Or use another source, whose scores do not compare with this one's:", f"  {command}"]
    return "\n".join([*lines, *source.caveats(request)])


def _options(source: type[Source], request: Request, options: DataOptions, path: Path, is_named: bool) -> list[str]:
    workdir = path.parents[1]
    values = {
        "--scale": options.scale or "small",
        "--area": options.area and str(options.area),
        "--years": f"{request.years[0]}-{request.years[-1]}",
        "--step": format_duration(request.step),
        "--inputs": ",".join(options.inputs or []),
        "--targets": ",".join(options.targets or []),
        "--val-from": None if options.val_from is None else format_time(options.val_from),
        "--test-from": None if options.test_from is None else format_time(options.test_from),
        # The mirror in the environment is the failed source's, and would be taken for this one's too.
        "--url": source.default_url if os.environ.get(MIRROR_VARIABLE) else None,
        "--name": path.name if is_named and not path.exists() else None,  # an offer never replaces a data set
        "--workdir": None if workdir == Workspace().root else str(workdir),
    }
    words = [word for option, value in values.items() if value for word in (option, value)]
    return words if options.holes == "refuse" else [*words, f"--{options.holes}-nan"]
