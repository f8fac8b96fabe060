"""What every operator is: input features to a latent, once, and then that latent and query points to values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field
from torch import Tensor, nn

from dco_cli.config import Preset, Section, checked
from dco_cli.extras import require_extra
from dco_cli.geometry.grid import Grid
from dco_cli.models.queries import Queries
from dco_cli.sizes import MAX_WIDTH

# The input features, each (sample, map, row, column) and of about unit size. There is one group for both states
# together, or the current state's and then the previous state's.
FeatureGroups = tuple[Tensor, ...]
Latent = tuple[Tensor, ...]

# Types for the keys that several operators have.
Width = Annotated[int, Field(ge=4, le=MAX_WIDTH)]
Depth = Annotated[int, Field(ge=1, le=64)]
KeyWidth = Annotated[int, Field(ge=1, le=512)]
SlotCount = Annotated[int, Field(ge=1, le=8192)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]
LocationEncoding = Literal["hybrid", "fourier", "plain"]

# For a parameter with an axis that runs through the input maps or through the targets: which, and that axis.
NamedAxis = tuple[Literal["maps", "targets"], int]


@dataclass(frozen=True)
class Sizes:
    """The shapes of what an operator reads and gives.

    Attributes:
        grid: The model's grid, which every input map is on.
        groups: The groups of input features: 1, or 2 where the states are apart.
        maps: The maps in each group.
        outputs: The target channels.
        query_features: The width of `Queries.static`.
        faint_maps: Those of a group's maps that are IMFs or wavelet responses.
        members: In training, how many samples in a row are members of one forecast. They should share any dropout,
            which would otherwise give a spread that forecasts then lack.
    """

    grid: Grid
    groups: int
    maps: int
    outputs: int
    query_features: int = 0
    faint_maps: int = 0
    members: int = 1

    @property
    def all_maps(self) -> int:
        """The maps of all groups together."""
        return self.groups * self.maps


@dataclass(frozen=True)
class Situation:
    """What an operator's defaults may depend on.

    Attributes:
        preset: The run's preset.
        predicts_change: Whether its output is a change from the current state.
        has_truth: Whether it learns from a finer truth.
        scarcity: From 1 with weeks of data, which are memorised within a minute, to 0 with a year or more.
        has_states_apart: Whether each state has its own group of input features.
    """

    preset: Preset
    predicts_change: bool
    has_truth: bool
    scarcity: float
    has_states_apart: bool = False


@dataclass(frozen=True)
class Allowance:
    """What the data and the budget allow an operator. `training/sizing.py` works it out.

    Attributes:
        grid: The model's grid.
        windows: The samples in the training period.
        input_values: About how many numbers a sample's input features hold.
        targets: The target channels.
        scarcity: From 1 with some weeks of global weather, or years of a region's, to 0 with two years of the globe.
        width: That of the convolutional network that makes the most of the budget.
        depth: Its blocks.
        patches: The factors that take the grid to its latent grid.
        layer_norm: Whether it needs layer normalisation.
        dropout: The rate that suits it.
    """

    grid: Grid
    windows: int
    input_values: int
    targets: int
    scarcity: float
    width: int
    depth: int
    patches: list[int]
    layer_norm: bool
    dropout: float


@dataclass(frozen=True)
class Preferences:
    """How an operator is best trained, unless the user says otherwise.

    Attributes:
        learning_rate: The peak rate.
        least_batch_size: The default batch is no smaller, on any grid.
        can_compile: Whether `torch.compile` is known to speed it up.
        reads_scattering: Whether wavelet responses join each state by default.
        convolutional_networks: How many of the `Allowance`'s networks it has. With none, its cost is not known.
    """

    learning_rate: float = 3e-3
    least_batch_size: int = 1
    can_compile: bool = False
    reads_scattering: bool = False
    convolutional_networks: int = 0


class OperatorConfig(Section):
    """An operator's own keys under `[model]`, as pydantic fields with their defaults. A run stores all their values."""

    @property
    def preferences(self) -> Preferences:
        """How an operator with this config is best trained."""
        return Preferences()

    def sized(self, allowance: Allowance) -> dict[str, Any]:
        """Values for those of its keys that follow the data and the budget. The user's own win over them."""
        return {}


class Operator(nn.Module, ABC):
    """A neural operator. A query's value never depends on the other queries, and is continuous over the sphere.

    Attributes:
        title: Its name in the study's tables.
        config_class: The class of its own keys.
        uses_emd: Whether it gets IMFs by default.
        notice: A warning to show whenever it is trained.
        extra: The optional dependency of dco that it needs, if any.
        subdivision: The rows and columns of `Queries.anchors` in each cell.
    """

    title: ClassVar[str]
    config_class: ClassVar[type[OperatorConfig]] = OperatorConfig
    uses_emd: ClassVar[bool] = False
    notice: ClassVar[str] = ""
    extra: ClassVar[str] = ""
    subdivision: int = 1

    def __init__(self, config: Any, sizes: Sizes) -> None:
        """`config` is an instance of `config_class`."""
        super().__init__()
        self.config, self.sizes = config, sizes

    @abstractmethod
    def encode(self, features: FeatureGroups) -> Latent:
        """All the work that does not depend on the queries."""

    @abstractmethod
    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        """The values at the queries: (sample, output, query), of about unit size."""

    def joined(self, latents: Sequence[Latent]) -> Latent | None:
        """One latent with the samples of all these in turn, so that a rollout's leads can be decoded together.

        With None, they are decoded one by one.
        """
        return None

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
        """Those defaults that depend on the situation, or on the keys that the user chose."""
        return {}

    @classmethod
    def parse_config(cls, settings: Mapping[str, Any]) -> OperatorConfig:
        """Check the operator's own keys. One that does not apply to it is an error."""
        return checked(cls.config_class, settings, f"The config of {cls.title}")

    @classmethod
    def build(cls, settings: Mapping[str, Any], sizes: Sizes) -> Self:
        """A new operator, from the settings in a `ModelSpec`."""
        if cls.extra:
            require_extra(cls.extra, f"The model {cls.title}")
        return cls(cls.parse_config(settings), sizes)

    def named_axes(self) -> dict[str, NamedAxis]:
        """By name, the parameters whose shapes depend on the maps or the targets, if no others depend on the data.

        With these, `--init` can move the operator to other channels and grids.
        """
        return {}
