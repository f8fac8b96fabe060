"""Starting a run from another's weights."""

from torch import Tensor

from dco_cli.config import Settings, merged
from dco_cli.errors import DcoError
from dco_cli.models.forecaster import Forecaster
from dco_cli.progress import log
from dco_cli.storage.manifests import RunManifest


def inherited_settings(parent: RunManifest, parent_name: str, chosen: Settings) -> Settings:
    """The parent's network. Its regularisation is left to suit the new data."""
    network = parent.config.model.model_dump(exclude={"dropout", "mirror"})
    if changed := [f"{key} = {held}" for key, held in network.items() if chosen["model"].get(key, held) != held]:
        raise DcoError(f"The run {parent_name} has {', '.join(changed)}, and a run that starts from it must too.")
    return merged({"model": network}, chosen)


def inherit(model: Forecaster, parent: Forecaster, parent_name: str) -> None:
    """Copy the weights, and not the statistics. Maps and targets are matched by name.

    A map that the parent never saw starts with no weight, and a new target with random ones.
    """
    maps, old_maps = ([held.name for held in side.viewer.maps] for side in (model, parent))
    names = {"maps": (maps, old_maps), "targets": (list(model.task.targets), list(parent.task.targets))}
    axes, weights = model.operator.named_axes(), dict(parent.operator.named_parameters())
    if not axes and (any(new != old for new, old in names.values()) or model.task.grid.shape != parent.task.grid.shape):
        raise DcoError(
            f"To start from {parent_name}, a run must have its inputs, targets and grid, in the same order, and like "
            f"it one lead or several (see `dco inspect {parent_name}`). Only an anchored DCO can move to others."
        )
    for key, parameter in model.operator.named_parameters():
        if key in axes:
            kind, axis = axes[key]
            _copy_named(parameter.data.movedim(axis, 0), weights[key].movedim(axis, 0), *names[kind], kind == "maps")
        elif key in weights and weights[key].shape == parameter.shape:
            parameter.data.copy_(weights[key])
        else:
            log.warning(f"{key} has another shape in {parent_name}, and so starts from random weights.")
    if model.ground and not parent.ground and axes:
        log.warning(
            f"{parent_name} had no --truth, so it has fewer anchors than a new run would, and less fine detail."
        )


def _copy_named(new: Tensor, old: Tensor, names: list[str], old_names: list[str], zero_others: bool) -> None:
    """The first axis runs through the names, once or several times over."""
    new, old = new.unflatten(0, (-1, len(names))), old.detach().unflatten(0, (-1, len(old_names)))
    for index, name in enumerate(names):
        if name in old_names:
            new[:, index] = old[:, old_names.index(name)]
        elif zero_others:
            new[:, index] = 0
