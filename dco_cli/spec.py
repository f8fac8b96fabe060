"""All that a model is built from. It is resolved once, before training, has no defaults, and is stored in the run.

So a later change to a default, or to the tables of variables, cannot change a stored run.
"""

import math
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, JsonValue, model_validator

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.masks import Mask, decoded
from dco_cli.sizes import MAX_GRID_POINTS, MAX_IMFS, MAX_LEADS, MAX_LEARNED_STATIONS

Duration = Annotated[timedelta, Field(ge=timedelta(minutes=1))]
# A prognostic channel is both an input and a target, a forcing only an input, and a diagnostic only a target.
Role = Literal["prognostic", "forcing", "diagnostic", "static"]
Transform = Literal["none", "skewed"]  # `models/transforms.py` has the second
_SAMPLED_LEADS = 8


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ChannelSpec(_Frozen):
    """How the model treats one channel."""

    name: str
    role: Role
    parity: Literal["even", "odd"]  # an odd channel changes sign under the flips of the augmentation
    # Forecasts are held within these. None leaves that side open.
    lower_bound: FiniteFloat | None
    upper_bound: FiniteFloat | None
    component: Literal["eastward", "northward"] | None  # of a horizontal vector, such as the wind
    partner: str | None  # the channel that is the vector's other component
    mask: Mask | None  # on the task's grid
    transform: Transform
    loss_weight: float = Field(ge=0, allow_inf_nan=False)  # beside the other targets'

    @property
    def bounds(self) -> tuple[float, float]:
        """The lower and the upper bound, which are infinite where there is none."""
        low = -math.inf if self.lower_bound is None else self.lower_bound
        high = math.inf if self.upper_bound is None else self.upper_bound
        return low, high


class DownscalingSpec(_Frozen):
    """The finer truth that a model learned from."""

    grid: Grid
    static: list[str]  # its static channels, which the operator is told at each query
    masks: dict[str, Mask]  # of its targets, on its own grid


class StationSpec(_Frozen):
    """The station reports that a model learned from."""

    channels: list[str] = Field(min_length=1)
    predictors: list[str]  # the targets that it reads: those channels, and then any others
    count: int = Field(ge=1, le=MAX_LEARNED_STATIONS)


class Task(_Frozen):
    """What is predicted from what, where, and how far ahead."""

    grid: Grid
    step: Duration  # between the two input states
    leads: list[Duration] = Field(min_length=1, max_length=MAX_LEADS)  # those that one forward pass can reach
    channels: list[ChannelSpec]  # the inputs and the static fields lie in tensors in this order
    target_names: list[str] = Field(min_length=1)  # and the targets in this one
    # The first of the targets: the data set's own. The others are predicted so that a rollout can go on.
    main_targets: list[str] = Field(min_length=1)
    rollout: Duration | None  # the length of the rollouts that it learns from
    downscaling: DownscalingSpec | None
    stations: StationSpec | None

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.leads != sorted(set(self.leads)) or any(lead % self.step for lead in self.leads):
            raise ValueError("the leads must ascend, in whole steps")
        if sorted(self.target_names) != sorted(self.names("prognostic", "diagnostic")):
            raise ValueError("the targets must be the prognostic and the diagnostic channels")
        if self.target_names[: len(self.main_targets)] != self.main_targets:
            raise ValueError("the main targets must come first")
        if self.stations and not set(self.stations.predictors) <= set(self.target_names):
            raise ValueError("the stations' predictors must be targets")
        if self.stations and self.stations.predictors[: len(self.stations.channels)] != self.stations.channels:
            raise ValueError("the stations' channels must come first among their predictors")
        if any(channel.transform == "skewed" and channel.lower_bound is None for channel in self.channels):
            raise ValueError("a skewed channel must have a lower bound")
        if self.grid.size <= MAX_GRID_POINTS:  # or else its run is refused
            for mask in filter(None, (channel.mask for channel in self.channels)):
                decoded(mask, self.grid.shape)
        if self.rollout and (self.leads != [self.step] or self.rollout % self.step or self.names("forcing")):
            raise ValueError("a rollout must be of whole steps, with every input predicted")
        if self.rollout and self.rollout // self.step > MAX_LEADS:
            raise ValueError(f"a rollout has at most {MAX_LEADS} steps")
        return self

    @property
    def learned_leads(self) -> list[timedelta]:
        """The leads that it learns at: every step of its rollout, if it has one."""
        if not self.rollout:
            return self.leads
        return [self.step * count for count in range(1, self.rollout // self.step + 1)]

    @property
    def sampled_leads(self) -> list[timedelta]:
        """The same with a rollout's thinned out, as errors change ever more slowly with the lead."""
        if not self.rollout:
            return self.leads
        longest = self.rollout // self.step
        counts = {round(longest ** (index / (_SAMPLED_LEADS - 1))) for index in range(_SAMPLED_LEADS)}
        return [self.step * count for count in sorted(counts)]

    def forecast_mask(self, target: ChannelSpec) -> tuple[Mask, Grid] | None:
        """Where a target's forecasts are NaN: where any finer truth that taught it is masked, or else the data."""
        if self.downscaling and target.name in self.main_targets:
            mask = self.downscaling.masks.get(target.name)
            return (mask, self.downscaling.grid) if mask else None
        return (target.mask, self.grid) if target.mask else None

    def with_role(self, *roles: Role) -> list[ChannelSpec]:
        """The channels that have one of these roles."""
        return [channel for channel in self.channels if channel.role in roles]

    def names(self, *roles: Role) -> list[str]:
        """The names of the channels that have one of these roles."""
        return [channel.name for channel in self.with_role(*roles)]

    def channel(self, name: str) -> ChannelSpec:
        """The channel of this name."""
        return {channel.name: channel for channel in self.channels}[name]

    @property
    def inputs(self) -> list[ChannelSpec]:
        """The channels of a state."""
        return self.with_role("prognostic", "forcing")

    @property
    def targets(self) -> list[ChannelSpec]:
        """The channels of a prediction."""
        return [self.channel(name) for name in self.target_names]


class Component(_Frozen):
    """An input feature or an operator: its name, and all of its arguments."""

    name: str
    arguments: dict[str, JsonValue]


class ModelSpec(_Frozen):
    """A whole model, less its weights and statistics."""

    task: Task
    # The operator gets one stack of maps for each group: one of both states, or the current and then the previous.
    feature_groups: list[Annotated[list[Component], Field(min_length=1)]] = Field(min_length=1, max_length=2)
    operator: Component
    # Whether the operator gives a prognostic channel's change from the current state, or the field itself.
    output: Literal["change", "field"]
    # Whether a forecast is the mean of those for the world and for its north-south flip. In an ensemble, every second
    # member takes the flip.
    averages_flips: bool
    imfs: int = Field(ge=0, le=MAX_IMFS)  # of each of the `imf_channels`, in a state
    imf_channels: list[str]  # some of the inputs, in their order
    imfs_along: Literal["flattened", "axes"]  # the field as one signal, or each row and each column as its own
    sifts: int = Field(ge=1, le=100)  # for each IMF

    @property
    def feature_names(self) -> set[str]:
        """Of the input features in any group."""
        return {feature.name for group in self.feature_groups for feature in group}

    @property
    def is_ensemble(self) -> bool:
        """Whether it reads noise, and so gives members."""
        return "noise" in self.feature_names

    @property
    def is_fitted_on_validation(self) -> bool:
        """Whether it gets a calibration or a damping, once its weights are final."""
        return self.is_ensemble or self.task.rollout is not None


class ValueRange(_Frozen):
    """What one channel did in the training period, in its own units."""

    lowest: FiniteFloat
    highest: FiniteFloat
    # Of each state's area mean, which on the globe is taken over the tropics.
    lowest_mean: FiniteFloat
    highest_mean: FiniteFloat
    local_std: FiniteFloat = Field(ge=0)  # how much a point typically varies in time


class TrainingWeather(_Frozen):
    """The weather that a run has seen, by which its inputs and its forecasts are judged."""

    ranges: dict[str, ValueRange]  # of each changing channel
    days_of_year: list[Annotated[int, Field(ge=0, le=365)]] = Field(min_length=1)
