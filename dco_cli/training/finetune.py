"""Starting a run from another's weights, for `--init`."""

from torch import Tensor

from dco_cli.config import ChannelOptions, ModelOptions, Options
from dco_cli.errors import DcoError
from dco_cli.models.forecaster import Forecaster
from dco_cli.progress import log
from dco_cli.storage.manifests import DataManifest, RunManifest
from dco_cli.training.channels import by_channel
from dco_cli.training.options import differences

_REGULARISATION = {"dropout", "mirror"}  # these are left to suit the new data


def with_parents_network(options: Options, data: DataManifest, parent: RunManifest, parent_name: str) -> Options:
    """The options, with the `[model]` of the run that this one starts from. Choosing another is an error.

    The new run's spec is then resolved for its own data, so its input features may be others than the parent's.
    """
    network = parent.config.model.model_dump(exclude=_REGULARISATION)
    if changes := differences(options.model.model_dump(exclude=_REGULARISATION), network):
        raise DcoError(f"The run {parent_name} has {'; '.join(changes)}. A run that starts from it keeps its network.")
    regularisation = options.model.model_dump(include=_REGULARISATION)
    # The weights have learned a skewed target's field, and any other's change.
    chosen = by_channel(options.channels, data)
    inherited = {
        one.name: chosen.get(one.name, ChannelOptions()).model_copy(update={"transform": one.transform})
        for one in parent.spec.task.channels
        if one.name in data.changing_names and chosen.get(one.name, ChannelOptions()).transform is None
    }
    channels = chosen | inherited
    training = options.training
    if training.mse_share is None and parent.spec.is_ensemble:  # it has a spread, which the MSE would wear away
        training = training.model_copy(update={"mse_share": 0})
    return Options(model=ModelOptions(**network, **regularisation), training=training, channels=channels)


def copy_weights(model: Forecaster, parent: Forecaster, parent_name: str) -> None:
    """Copy the operator's weights, and not the statistics. Input maps and targets are matched by name.

    A map that the parent never saw starts with no weight, and a new target with random ones. So does new noise, as
    members that start alike would have no gradient to part them.
    """
    names, parents_names = _axis_names(model), _axis_names(parent)
    axes = model.operator.named_axes()
    if not axes and (names != parents_names or model.task.grid.shape != parent.task.grid.shape):
        raise DcoError(
            f"To start from {parent_name}, a run must have its inputs, targets and grid, in the same order, and like "
            f"it one lead or several, --rollout and --ensemble (see `dco inspect {parent_name}`). Only an anchored DCO "
            "can move to others."
        )
    parents_weights = dict(parent.operator.named_parameters())
    for key, parameter in model.operator.named_parameters():
        if key in axes:
            kind, axis = axes[key]
            new, old = parameter.data.movedim(axis, 0), parents_weights[key].detach().movedim(axis, 0)
            if kind == "maps":
                new[[not one.is_noise for one in model.features.maps] * (len(new) // len(names[kind]))] = 0
            _copy_by_name(new, old, names[kind], parents_names[kind])
        elif key in parents_weights and parents_weights[key].shape == parameter.shape:
            parameter.data.copy_(parents_weights[key])
        else:
            log.warning(f"{key} has another shape in {parent_name}, and so starts from random weights.")
    if parent.stations and not model.stations:
        log.warning(f"What {parent_name} learned from stations is not kept. To learn it again, give them as --truth.")
    if model.downscaling and not parent.downscaling and axes:
        log.warning(
            f"{parent_name} had no --truth, so it has fewer anchors than a new run would, and less fine detail."
        )


def _axis_names(model: Forecaster) -> dict[str, list[str]]:
    return {"maps": [one.name for one in model.features.maps], "targets": model.task.target_names}


def _copy_by_name(new: Tensor, old: Tensor, names: list[str], old_names: list[str]) -> None:
    """The first axis of each runs through its names, once or several times over."""
    new, old = new.unflatten(0, (-1, len(names))), old.unflatten(0, (-1, len(old_names)))
    for index, name in enumerate(names):
        if name in old_names:
            new[:, index] = old[:, old_names.index(name)]
