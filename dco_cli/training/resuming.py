"""Which run `--resume` means, and whether it is still the same run."""

from pathlib import Path

from dco_cli.config import ChannelOptions, Options
from dco_cli.errors import DcoError, listing
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.workspace import MANIFEST, Location, Workspace
from dco_cli.training.channels import by_channel
from dco_cli.training.goal import Request
from dco_cli.training.options import differences


def resumable_name(space: Workspace, name: str | None) -> str:
    """`name` if there is such a run, finished or not. With no name, that of the newest unfinished run."""
    unfinished = space.runs.unfinished()
    if name is None and unfinished:
        return unfinished[-1]
    if name is not None and (name in unfinished or (space.runs.path(name) / MANIFEST).exists()):
        return name
    raise DcoError(
        f"There is no run {f'called {name} ' if name else ''}to resume in {space.runs.folder}. "
        f"Unfinished: {listing(unfinished)}. Leave out --resume to start one."
    )


def require_unchanged(
    name: str,
    run: RunManifest,
    options: Options,
    request: Request,
    has_truth: bool,
    init: Location | None,
) -> None:
    """Refuse to resume a run with other settings than it was started with."""
    changes = differences(options.model.model_dump(), run.config.model.model_dump())
    changes += differences(options.training.model_dump(), run.config.training.model_dump())
    for channel, chosen in by_channel(options.channels, run.data).items():
        stored = run.config.channels.get(channel, ChannelOptions()).model_dump()
        changes += [f"{change} for {channel}" for change in differences(chosen.model_dump(), stored)]
    changes += request.differences(run.spec)
    if has_truth and not run.truth_name:
        changes.append("no --truth")
    if init and Path(init).resolve().name != run.init:
        changes.append(f"--init {run.init}" if run.init else "no --init")
    if changes:
        raise DcoError(
            f"The run '{name}' has {'; '.join(changes)}. Its schedule depends on its settings, "
            "so resume with those, or start another run."
        )
