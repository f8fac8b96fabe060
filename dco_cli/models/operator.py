"""What every operator is: states to a latent, once, and then a latent and query points to values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from dco_cli.config import ModelConfig, Settings
from dco_cli.extras import require_extra
from dco_cli.geometry.grid import Grid
from dco_cli.models.queries import Queries

# Standardised maps, each (batch, channels, rows, columns): one for both states together, or the current
# state's and then the previous state's.
Views = tuple[Tensor, ...]
Latent = tuple[Tensor, ...]


@dataclass(frozen=True)
class Sizes:
    grid: Grid
    views: int
    channels: int  # in each view
    outputs: int
    query_fields: int = 0
    modes: int = 0  # those of a view's channels that are IMFs, or their stand-in

    @property
    def all_channels(self) -> int:
        return self.views * self.channels


class Operator(nn.Module, ABC):
    """A query's value never depends on the other queries, and is continuous over the sphere."""

    title: ClassVar[str]
    uses_emd: ClassVar[bool] = False
    notice: ClassVar[str] = ""  # shown whenever it is trained
    extra: ClassVar[str] = ""  # of pyproject.toml, if it needs one

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__()
        if self.extra:
            require_extra(self.extra, f"The model {config.name}")
        self.config, self.sizes = config, sizes

    @classmethod
    def defaults(cls, model: dict[str, Any], has_truth: bool) -> Settings:
        """The settings that suit this operator, given those that the preset and the user chose.

        `launch = "compiled"` says that it can be compiled. That is then done only where it repays its time.
        """
        return {}

    def named_axes(self) -> dict[str, tuple[Literal["maps", "targets"], int]]:
        """Each parameter with an axis that runs through the maps or the targets, if no others depend on the data."""
        return {}

    @abstractmethod
    def encode(self, views: Views) -> Latent: ...

    @abstractmethod
    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        """(batch, outputs, queries), of about unit size."""
