"""What a run knows of its channels. It is resolved once, before training, and stored in the run.

So a run never asks the tables of variables again, and a variable that is added to them cannot change it.
"""

import math
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ChannelSpec(_Frozen):
    """How the model treats one channel."""

    name: str
    parity: Literal["even", "odd"]  # an odd channel changes sign under the flips of the augmentation
    # Forecasts are held within these. None leaves that side open.
    lower_bound: FiniteFloat | None
    upper_bound: FiniteFloat | None
    component: Literal["eastward", "northward"] | None  # of a horizontal vector, such as the wind
    partner: str | None  # the channel that is the vector's other component

    @property
    def bounds(self) -> tuple[float, float]:
        low = -math.inf if self.lower_bound is None else self.lower_bound
        high = math.inf if self.upper_bound is None else self.upper_bound
        return low, high


class ModelSpec(_Frozen):
    channels: list[ChannelSpec]
    # Whether an input tells the network that it sees the mirror image. It does where a channel's parity is a guess.
    is_told_of_mirror: bool

    def channel(self, name: str) -> ChannelSpec:
        return next(channel for channel in self.channels if channel.name == name)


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
    days_of_year: list[int] = Field(min_length=1)  # from 0

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if not all(0 <= day <= 365 for day in self.days_of_year):
            raise ValueError("the days of the year must be from 0 to 365")
        return self
