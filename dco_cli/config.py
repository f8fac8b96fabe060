"""The keys of a config file: as the user gives them, and as a run stores them once each has its value.

No default is here. `training/defaults.py` has those of all models, and each operator has its own: in its config class
or, where they depend on the data, in its `defaults`.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from dco_cli.errors import DcoError
from dco_cli.sizes import MAX_IMFS

Preset = Literal["default", "paper", "global"]
ImfsOf = Literal["targets", "inputs"]
ImfsAlong = Literal["flattened", "axes"]
States = Literal["both", "apart"]
Output = Literal["change", "field"]
Optimiser = Literal["muon", "adamw"]
Launch = Literal["eager", "graph", "compiled"]
Imfs = Annotated[int, Field(ge=0, le=MAX_IMFS)]
ImfGain = Annotated[float, Field(gt=0, le=100)]
Steps = Annotated[int, Field(ge=1, le=10**9)]
Minutes = Annotated[float, Field(gt=0, le=10**6)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
BatchSize = Annotated[int, Field(ge=1, le=4096)]
WindowCount = Annotated[int, Field(ge=2, le=10**6)]
LearningRate = Annotated[float, Field(gt=0, le=1)]
WeightDecay = Annotated[float, Field(ge=0, le=10)]
Reversal = Annotated[float, Field(ge=0, le=0.5)]
Bound = Annotated[float, Field(allow_inf_nan=True)]
MseShare = Annotated[float, Field(ge=0, le=0.9)]


class Section(BaseModel):
    """One table of a config file. A key that it does not have is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _take_words_in_any_case(cls, table: object) -> object:
        if not isinstance(table, Mapping):
            return table
        return {key: cls._as_word(key, value) for key, value in table.items()}

    @classmethod
    def _as_word(cls, key: str, value: object) -> object:
        """A plain string, such as a path in a user's own model, keeps its case."""
        is_choice = key in cls.model_fields and "Literal" in str(cls.model_fields[key].annotation)
        return value.strip().lower() if isinstance(value, str) and (is_choice or key == "name") else value

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_a_switch_for_a_number(cls, value: object, info: ValidationInfo) -> object:
        """`true` is no number, though Python takes it for 1."""
        field = cls.model_fields.get(str(info.field_name))
        if field and isinstance(value, bool) and bool not in (field.annotation, *get_args(field.annotation)):
            raise ValueError("it is not a switch")
        return value


class _ModelSection(Section):
    """`[model]` holds the keys of all models, and beside them the operator's own."""

    model_config = ConfigDict(extra="allow")

    @property
    def operator_settings(self) -> dict[str, Any]:
        """The keys that are the operator's own. Its config class checks them."""
        return dict(self.model_extra or {})


class ModelOptions(_ModelSection):
    """What the user chose for `[model]`. None leaves the choice to `dco`."""

    name: str | None = None
    preset: Preset | None = None
    states: States | None = None
    output: Output | None = None
    imfs: Imfs | None = None
    imfs_of: ImfsOf | None = None
    imfs_along: ImfsAlong | None = None
    imf_gain: ImfGain | None = None
    scattering: bool | None = None
    mirror: bool | None = None


class TrainingOptions(Section):
    """What the user chose for `[training]`. None leaves the choice to `dco`."""

    steps: Steps | None = None
    minutes: Minutes | None = None
    seed: Seed | None = None
    batch_size: BatchSize | None = None
    optimiser: Optimiser | None = None
    learning_rate: LearningRate | None = None
    weight_decay: WeightDecay | None = None
    reversal: Reversal | None = None
    mse_share: MseShare | None = None
    validation_windows: WindowCount | None = None
    mixed_precision: bool | None = None
    launch: Launch | None = None
    keep_on_card: bool | None = None


class ChannelOptions(Section):
    """What the user chose under `[channels.NAME]`. None leaves the choice to `dco`. An infinite bound is none."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    lower_bound: Bound | None = None
    upper_bound: Bound | None = None
    transform: Literal["none", "skewed"] | None = None
    loss_weight: Annotated[float, Field(ge=0, le=1e6)] | None = None


class Options(Section):
    """What the user chose, in a config file and on the command line."""

    model: ModelOptions = ModelOptions()
    training: TrainingOptions = TrainingOptions()
    channels: dict[str, ChannelOptions] = {}


class ModelConfig(_ModelSection):
    """The `[model]` of a run. It records what the `ModelSpec` was made from, for `--resume` and `--init`."""

    name: str
    preset: Preset
    states: States  # whether the operator sees both states together, or each apart
    output: Output
    imfs: Imfs
    imfs_of: ImfsOf  # which of the inputs get them
    imfs_along: ImfsAlong  # the field as one signal, or each row and each column as its own
    imf_gain: ImfGain  # the factor on them
    scattering: bool  # whether wavelet scattering joins each state, in place of its IMFs
    mirror: bool  # whether it learns from the north-south flip too, and averages the two forecasts


class TrainingConfig(Section):
    """The `[training]` of a run."""

    # The budget. At least one is given, and the first to run out ends the run.
    steps: Steps | None
    minutes: Minutes | None
    seed: Seed
    batch_size: BatchSize  # of all processes together
    optimiser: Optimiser
    learning_rate: LearningRate  # at its peak
    weight_decay: WeightDecay
    reversal: Reversal  # the share of steps that run time backwards
    mse_share: MseShare  # of an ensemble's budget, in which it learns the mean before it learns the spread
    validation_windows: WindowCount | None = None  # None: as many as the budget allows
    mixed_precision: bool | None  # None: where the hardware makes it faster
    launch: Launch  # on a GPU; "compiled" is a CUDA graph of fused kernels
    keep_on_card: bool  # whether the training period is kept on the GPU, where it fits


class Config(Section):
    """Every setting of a run, with its value."""

    model: ModelConfig
    training: TrainingConfig
    channels: dict[str, ChannelOptions]  # as the user chose them; the spec has each channel's values


Checked = TypeVar("Checked", bound=Section)


def checked(kind: type[Checked], settings: object, label: str) -> Checked:
    """`settings` as a `kind`, or an error that starts with `label` and names each wrong key."""
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        raise DcoError(f"{label} has {_describe(kind, error)}.") from None


def _describe(kind: type[Section], error: ValidationError) -> str:
    """Each wrong value, and then the unknown keys beside the known ones."""
    is_operator = not issubclass(kind, Options)
    faults, unknown = [], defaultdict(list)
    for fault in error.errors():
        path = ["model"] * is_operator + [str(part) for part in fault["loc"]]
        key = ".".join(path)
        if fault["type"] == "missing":
            faults.append(f"no {key}, which it needs")
        elif fault["type"] != "extra_forbidden":
            faults.append(f"{key} = {fault['input']!r}: {fault['msg'].lower()}")
        elif is_operator:
            unknown[", ".join([*ModelOptions.model_fields, *kind.model_fields])].append(key)
        elif len(path) > 2:
            unknown[", ".join(ChannelOptions.model_fields)].append(key)
        elif len(path) > 1:
            unknown[", ".join(TrainingOptions.model_fields)].append(key)
        else:
            unknown["the sections [model], [training] and [channels.NAME]"].append(key)
    faults += [f"unknown key {', '.join(keys)} (known: {known})" for known, keys in unknown.items()]
    return "; ".join(faults)
