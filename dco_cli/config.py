"""The settings of a model and of its training. A preset is a set of values for them."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from dco_cli.errors import DcoError
from dco_cli.sizes import DEFAULT_IMFS, MAX_IMFS

Settings = dict[str, dict[str, Any]]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> object:
        """Words may be in any case. `true` is no number, though Python takes it for 1."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("it is not a switch")
        return value.strip().lower() if isinstance(value, str) else value


class ModelConfig(_Section):
    name: str = "dco"
    preset: Literal["default", "paper"] = "default"
    # The three steps between the presets.
    slots: Literal["anchored", "global"] = "anchored"
    states: Literal["both", "apart"] = "both"
    output: Literal["change", "field"] = "change"

    # The ablations.
    location: Literal["hybrid", "fourier", "plain"] = "hybrid"
    imfs: int = Field(DEFAULT_IMFS, ge=0, le=MAX_IMFS)
    scattering: bool = False  # wavelet scattering joins each state, in place of its IMFs
    coupled: bool = True  # if not, phi depends on y alone
    mirror: bool = False  # learn from the mirror image in the equator too, and average the two forecasts

    width: int = Field(64, ge=4, le=4096)
    depth: int = Field(4, ge=1, le=64)
    key_width: int = Field(4, ge=1, le=512)
    slot_count: int = Field(1, ge=1, le=8192)  # in all if global, and at each anchor if anchored
    subdivision: int = Field(1, ge=1, le=8)  # rows and columns of anchors in each cell
    dropout: float = Field(0.15, ge=0, lt=1)


class TrainingConfig(_Section):
    steps: int | None = Field(None, ge=1, le=10**9)
    minutes: float | None = Field(None, gt=0, le=10**6)
    seed: int = Field(0, ge=0, lt=2**32)
    batch_size: int = Field(8, ge=1, le=4096)
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: float = Field(3e-3, gt=0, le=1)
    weight_decay: float = Field(0.1, ge=0, le=10)
    reversal: float = Field(0, ge=0, le=0.5)  # the share of steps that run time backwards
    mixed_precision: bool | None = None  # None: where the hardware makes it faster
    launch: Literal["eager", "graph", "compiled"] = "graph"  # on a card; "compiled" is a graph of fused kernels
    keep_on_card: bool = True  # the training period, where it fits


class Config(_Section):
    model: ModelConfig = ModelConfig()
    training: TrainingConfig = TrainingConfig()


PAPER_PRESET = {"slots": "global", "states": "apart", "output": "field"}


def merged(*layers: Settings) -> Settings:
    """Later layers win."""
    return {
        section: {key: value for layer in layers for key, value in layer.get(section, {}).items()}
        for section in Config.model_fields
    }


def checked(settings: Mapping[str, Any], label: str) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"]))
            if fault["type"] != "extra_forbidden":
                faults.append(f"{key} = {fault['input']!r}: {fault['msg'].lower()}")
                continue
            known: dict[str, type[_Section]] = {"model": ModelConfig, "training": TrainingConfig}
            section = known.get(str(fault["loc"][0])) if len(fault["loc"]) > 1 else None
            choices = ", ".join(section.model_fields) if section else "the sections [model] and [training]"
            faults.append(f"unknown key {key} (known: {choices})")
        raise DcoError(f"{label} has {'; '.join(faults)}.") from None
