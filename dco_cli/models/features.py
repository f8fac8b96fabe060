"""The input features: the standardised maps that an operator reads, made from the physical states.

Each feature is a class here, with its maps' names and parities beside their computation. A `ModelSpec` lists them
by the names in `FEATURES`. A released feature keeps its arithmetic: a change is a new feature.
"""

import math
from collections.abc import Iterable
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.geometry.masks import decoded
from dco_cli.models.augmentation import EVEN, NORTH_SOUTH, TIME_REVERSAL, parity
from dco_cli.models.batch import State, StepInputs
from dco_cli.models.diurnal import (
    CYCLE_TERMS,
    SEASON_TERMS,
    cycle_terms,
    cycle_values,
    season_terms,
    sun_height,
)
from dco_cli.models.halo import Halo
from dco_cli.models.noise import smoothing
from dco_cli.models.normalisation import Normalisation
from dco_cli.models.queries import grid_xyz
from dco_cli.models.scattering import ANGLES, Scattering
from dco_cli.seasons import day_angle
from dco_cli.spec import ChannelSpec, Component, ModelSpec

WhichState = Literal["previous", "current"]


class Map(NamedTuple):
    """One map of a feature. Fine-tuning matches weights to maps by name."""

    name: str
    parity: int = EVEN
    is_faint: bool = False  # far smaller than a standardised field, as IMFs and wavelet responses are
    is_noise: bool = False


class Feature(nn.Module):
    """Makes (sample, map, row, column), of about unit size. The plain factors in each are there to give that size."""

    name: ClassVar[str]
    maps: list[Map]

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        raise NotImplementedError


def _maps_of(channels: Iterable[ChannelSpec], *kinds: str, odd_under: int = EVEN, is_faint: bool = False) -> list[Map]:
    """A map of each kind for each channel. `odd_under` has the flips that change their sign, beside the channel's."""
    return [
        Map(f"{channel.name} {kind}", parity(channel) ^ odd_under, is_faint) for channel in channels for kind in kinds
    ]


def _for_each_sample(maps: Tensor, inputs: StepInputs) -> Tensor:
    return maps.expand(len(inputs.valid_time_s), -1, -1, -1)


def _padded(fields: Tensor, halo: Halo) -> Tensor:
    return halo(fields.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def high_pass(fields: Tensor, halo: Halo) -> Tensor:
    """(sample, channel, row, column), less its mean over the 3x3 cells round each point."""
    return fields - functional.avg_pool2d(_padded(fields, halo), 3, 1)


class _OfOneState(Feature):
    """A feature of either the previous or the current state."""

    def __init__(self, state: WhichState) -> None:
        super().__init__()
        self._is_current = {"previous": False, "current": True}[state]

    def state(self, inputs: StepInputs) -> State:
        return inputs.current if self._is_current else inputs.previous


class _OfPrognostics(Feature):
    """A feature of the inputs that are targets too. They matter most, so they get more features than the forcings."""

    columns: Tensor  # where they lie among the inputs

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.channels = spec.task.with_role("prognostic")
        columns = [spec.task.inputs.index(channel) for channel in self.channels]
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.long), persistent=False)


class Fields(_OfOneState):
    """A state's fields, standardised."""

    name = "fields"

    def __init__(self, spec: ModelSpec, state: WhichState) -> None:
        super().__init__(state)
        self.maps = _maps_of(spec.task.inputs, state)

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        return normalisation.standardise(self.state(inputs).fields)


class Imfs(_OfOneState):
    """A state's IMFs, which join it in the encoder E of the paper's section 4.1."""

    name = "imfs"

    def __init__(self, spec: ModelSpec, state: WhichState, gain: float) -> None:
        super().__init__(state)
        self.gain = float(gain)
        kinds = (f"{state} IMF {number}" for number in range(1, spec.imfs + 1))
        self.maps = _maps_of(map(spec.task.channel, spec.imf_channels), *kinds, is_faint=True)

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        return self.state(inputs).imfs.flatten(1, 2).float() * self.gain


class WaveletResponses(_OfOneState):
    """A state's wavelet scattering, which stands in for its IMFs in one of the paper's ablations."""

    name = "scattering"

    def __init__(self, spec: ModelSpec, state: WhichState) -> None:
        super().__init__(state)
        self.shape = spec.task.grid.shape
        self.scattering = Scattering(self.shape)
        kinds = (f"{state} wavelet {number}" for number in range(1, ANGLES + 1))
        self.maps = _maps_of(spec.task.inputs, *kinds, is_faint=True)

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        paths = self.scattering(normalisation.standardise(self.state(inputs).fields))
        responses = paths[:, :, 1:].flatten(1, 2)  # the first path is only the smoothed field
        # Scattering halves the grid, so each value is repeated.
        rows, columns = ((torch.arange(size, device=paths.device) // 2).clamp(max=size // 2 - 1) for size in self.shape)
        return responses[..., rows, :][..., columns]


class Tendency(Feature):
    """The change from the previous state to the current one."""

    name = "tendency"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.maps = _maps_of(spec.task.inputs, "tendency")

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        return (inputs.current.fields - inputs.previous.fields) / normalisation.tendency_scale


class HighPass(Feature):
    """The current fields less their local mean: the part that moves with the weather, and not with the season."""

    name = "high_pass"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.halo = Halo(spec.task.grid, 1)
        self.maps = _maps_of(spec.task.inputs, "high pass")

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        return high_pass(inputs.current.fields, self.halo) / normalisation.high_pass_scale


class Gradients(_OfPrognostics):
    """The current fields' eastward and northward centred differences."""

    name = "gradients"
    _LEAST_COS_LAT = 0.3  # nearer the poles, the columns are too close for their difference to mean much
    cos_lat: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        grid = spec.task.grid
        self.halo = Halo(grid, 1)
        cos_lat = grid_xyz(grid)[:, :2].norm(dim=1).clamp(min=self._LEAST_COS_LAT)
        self.register_buffer("cos_lat", cos_lat.view(grid.shape), persistent=False)
        self.maps = _maps_of(self.channels, "eastward gradient", odd_under=TIME_REVERSAL)
        self.maps += _maps_of(self.channels, "northward gradient", odd_under=NORTH_SOUTH)

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        padded = _padded(inputs.current.fields[:, self.columns], self.halo)
        padded = padded / (4 * normalisation.high_pass_scale[self.columns])
        eastward = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / self.cos_lat
        northward = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        return torch.cat([eastward, northward], 1)


class DiurnalCycle(_OfPrognostics):
    """What the usual diurnal cycle adds over the last step, and over the lead."""

    name = "diurnal_cycle"
    coefficients: Tensor  # (term, channel, point)
    xyz: Tensor
    # A cycle that was fitted to a sample holds some of its answer. So in training, each fold of time sees a cycle that
    # was fitted without it.
    fold_coefficients: Tensor | None  # (fold, term, channel, point)
    fold_starts_s: Tensor  # of every fold but the first

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.grid = spec.task.grid
        self.register_buffer("coefficients", torch.zeros(CYCLE_TERMS, len(self.channels), self.grid.size))
        self.register_buffer("xyz", grid_xyz(self.grid), persistent=False)
        for name in ("fold_coefficients", "fold_starts_s"):
            self.register_buffer(name, None, persistent=False)
        self.maps = _maps_of(self.channels, "diurnal tendency") + _maps_of(self.channels, "diurnal change")

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        coefficients = self.coefficients
        if self.training and self.fold_coefficients is not None:
            fold = torch.bucketize(inputs.current.time_s.contiguous(), self.fold_starts_s, right=True)
            coefficients = self.fold_coefficients[fold][:, None]
        term_changes = cycle_terms(inputs.times_s, self.xyz).diff(dim=1)
        changes = cycle_values(term_changes, coefficients).unflatten(3, self.grid.shape)
        return (changes / normalisation.tendency_scale[self.columns]).flatten(1, 2)


class MeanHighPass(_OfPrognostics):
    """The training period's mean of `HighPass`: the small scales that stay in place."""

    name = "mean_high_pass"
    fields: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.register_buffer("fields", torch.zeros(len(self.channels), *spec.task.grid.shape))
        self.maps = _maps_of(self.channels, "mean high pass")

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        return _for_each_sample(self.fields, inputs)


class SeasonalCycle(Feature):
    """What years of data say of the season: each target's climatology, its change over the lead, and the anomaly."""

    name = "seasonal_cycle"
    coefficients: Tensor  # (term, target, row, column)
    means: Tensor  # (target, 1, 1), and so are the scales
    scales: Tensor
    anomaly_scales: Tensor
    inputs: Tensor  # where the prognostic targets lie among the inputs
    prognostics: Tensor  # and among the targets

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        task = spec.task
        self.register_buffer("coefficients", torch.zeros(SEASON_TERMS, len(task.targets), *task.grid.shape))
        for name in ("means", "scales", "anomaly_scales"):
            self.register_buffer(name, torch.ones(len(task.targets), 1, 1))
        prognostics = task.with_role("prognostic")
        for name, channels in (("inputs", task.inputs), ("prognostics", task.targets)):
            columns = torch.tensor([channels.index(channel) for channel in prognostics], dtype=torch.long)
            self.register_buffer(name, columns, persistent=False)
        self.maps = _maps_of(task.targets, "climatology") + _maps_of(task.targets, "seasonal change")
        self.maps += _maps_of(prognostics, "anomaly")

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        now, then = torch.tensordot(season_terms(inputs.times_s[:, 1:]), self.coefficients, 1).unbind(1)
        anomaly = (inputs.current.fields[:, self.inputs] - now[:, self.prognostics]) / self.anomaly_scales[
            self.prognostics
        ]
        change = (then - now) / normalisation.output_scale(inputs.lead_s)[..., None]
        return torch.cat([(then - self.means) / self.scales, change, anomaly], 1)


class SolarForcing(Feature):
    """Local solar time with its half-daily tide, and the sun's height at the previous, current and valid times."""

    name = "solar_forcing"
    xyz: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.grid = spec.task.grid
        self.register_buffer("xyz", grid_xyz(self.grid), persistent=False)
        waves = (("cosine", EVEN), ("sine", TIME_REVERSAL))
        self.maps = [Map(f"{wave} of solar time {n}", odd_under) for n in (1, 2) for wave, odd_under in waves]
        self.maps += [Map(f"sun at the {time} time") for time in ("previous", "current", "valid")]

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        x, y, _ = self.xyz.T
        hour = day_angle(inputs.current.time_s[:, None]).float() + torch.atan2(y, x)
        amplitude = 1.5 * torch.hypot(x, y)  # solar time means nothing at a pole
        clock = torch.stack([amplitude * wave(n * hour) for n in (1, 2) for wave in (torch.cos, torch.sin)], 1)
        return torch.cat([clock, 2 * sun_height(inputs.times_s, self.xyz)], 1).unflatten(2, self.grid.shape)


class _Constant(Feature):
    """A feature that the spec alone decides."""

    fields: Tensor

    def __init__(self, maps: dict[Map, np.ndarray]) -> None:
        super().__init__()
        self.maps = list(maps)
        self.register_buffer("fields", torch.tensor(np.stack(list(maps.values()), dtype=np.float32)), persistent=False)

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        return _for_each_sample(self.fields, inputs)


class Position(_Constant):
    """Where each point lies. A grid round the globe gets no longitude, so that its weather is the same all round."""

    name = "position"

    def __init__(self, spec: ModelSpec) -> None:
        grid = spec.task.grid
        rows, columns = np.meshgrid(*(np.linspace(-1, 1, count) for count in grid.shape), indexing="ij")
        lat = np.broadcast_to(np.deg2rad(grid.lat)[:, None], grid.shape)
        super().__init__(
            {
                Map("north", NORTH_SOUTH): 1.5 * np.sin(rows * np.pi / 2),
                Map("hemisphere", NORTH_SOUTH): np.tanh(6 * lat),  # it changes sign within 10 degrees of the equator
                Map("cos latitude"): 3 * np.cos(lat) - 2,
                Map("east"): columns * (not grid.wraps),
            }
        )


class FlipFlags(_Constant):
    """Two constant maps, whose signs tell the network how the augmentation has flipped the world.

    Real flow has friction, so it is always told which way time runs. With `marks_north_south` it is told of that flip
    too, as it must be where a channel's parity is a guess.
    """

    name = "flip_flags"

    def __init__(self, spec: ModelSpec, marks_north_south: bool) -> None:
        flag = np.full(spec.task.grid.shape, 0.5)
        north_south = Map("north is up", NORTH_SOUTH if marks_north_south else EVEN)
        super().__init__({Map("time runs forwards", TIME_REVERSAL): flag, north_south: flag})


class Masks(_Constant):
    """A map for each distinct mask, which is 1 where its channels are masked. It is named after the first of them."""

    name = "masks"

    def __init__(self, spec: ModelSpec) -> None:
        names = {channel.mask: channel.name for channel in reversed(spec.task.channels) if channel.mask}
        super().__init__({Map(f"{name} mask"): decoded(mask, spec.task.grid.shape) for mask, name in names.items()})


class StaticFields(Feature):
    """The static channels, such as orography, each standardised over the grid."""

    name = "static"
    fields: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.maps = _maps_of(spec.task.with_role("static"), "static")
        self.register_buffer("fields", torch.zeros(len(self.maps), *spec.task.grid.shape))

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        return _for_each_sample(self.fields, inputs)


class LeadTime(Feature):
    """The logarithm of the lead, about the middle of the trained ones, for a model that has several."""

    name = "lead_time"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.shape, leads = spec.task.grid.shape, spec.task.leads
        self.middle = math.log(leads[0].total_seconds() * leads[-1].total_seconds()) / 2
        self.maps = [Map("lead")]

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        lead = 1.5 * (inputs.lead_s.log().float() - self.middle)
        return lead[:, None, None, None].expand(-1, 1, *self.shape)


class ElapsedLead(Feature):
    """How far a rollout has come, and so how far its states can be trusted. Past the trained length it stays there."""

    name = "elapsed_lead"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.shape, self.step_s = spec.task.grid.shape, spec.task.step.total_seconds()
        self.most_steps = max(1, len(spec.task.learned_leads) - 1)
        self.maps = [Map("elapsed lead")]

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        elapsed_s = torch.zeros_like(inputs.valid_time_s) if inputs.elapsed_s is None else inputs.elapsed_s
        steps = (elapsed_s / self.step_s).float().clamp(max=self.most_steps)
        return steps.log1p()[:, None, None, None].expand(-1, 1, *self.shape)


class Noise(Feature):
    """An ensemble member's noise: a map of unit variance for each correlation length, in cells."""

    name = "noise"
    # (map, row, row) and (map, column, column)
    row_filters: Tensor
    column_filters: Tensor
    # The calibration: a factor on the noise, and its correlation from one step to the next.
    amplitude: Tensor
    correlation: Tensor

    def __init__(self, spec: ModelSpec, widths_cells: list[float]) -> None:
        super().__init__()
        grid = spec.task.grid
        self.shape = (len(widths_cells), *grid.shape)
        for name, size, wraps in zip(("row_filters", "column_filters"), grid.shape, (False, grid.wraps), strict=True):
            filters = torch.empty(len(widths_cells), size, size)
            for index, width in enumerate(widths_cells):
                filters[index] = torch.tensor(smoothing(size, width, wraps))
            self.register_buffer(name, filters, persistent=False)
        self.register_buffer("amplitude", torch.ones(()))
        self.register_buffer("correlation", torch.zeros(()))
        self.maps = [Map(f"noise {number}", is_noise=True) for number in range(1, len(widths_cells) + 1)]

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> Tensor:
        if inputs.noise is None:
            return self.amplitude.new_zeros(len(inputs.valid_time_s), *self.shape)
        return self.amplitude * (self.row_filters @ inputs.noise @ self.column_filters.mT)


_CLASSES: list[type[Feature]] = [
    *(Fields, Imfs, WaveletResponses, Tendency, HighPass, Gradients),
    *(DiurnalCycle, MeanHighPass, SeasonalCycle, SolarForcing, Position, FlipFlags, Masks, StaticFields),
    *(LeadTime, ElapsedLead, Noise),
]
FEATURES = {feature.name: feature for feature in _CLASSES}


class InputFeatures(nn.ModuleDict):
    """A model's features. One that stands in both groups is made once."""

    def __init__(self, spec: ModelSpec) -> None:
        components = {_key(component): component for group in spec.feature_groups for component in group}
        features = {key: FEATURES[one.name](spec, **one.arguments) for key, one in components.items()}
        super().__init__(features)
        self._groups = [[_key(component) for component in group] for group in spec.feature_groups]
        # Those of the first group. A second has the same maps, of the previous state.
        self.maps = [one for key in self._groups[0] for one in features[key].maps]

    def forward(self, inputs: StepInputs, normalisation: Normalisation) -> tuple[Tensor, ...]:
        """For each group, its features' maps in one tensor: (sample, map, row, column)."""
        return tuple(torch.cat([self[key](inputs, normalisation) for key in group], 1) for group in self._groups)


def _key(component: Component) -> str:
    """What the feature's tensors are stored under."""
    state = component.arguments.get("state")
    return f"{state}_{component.name}" if state else component.name
