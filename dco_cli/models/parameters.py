"""Counting a model's parameters, so that one that is too large is refused before it fills the memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dco_cli.errors import DcoError
from dco_cli.models.forecaster import Forecaster
from dco_cli.seeding import seeded
from dco_cli.sizes import MAX_PARAMETERS
from dco_cli.spec import ModelSpec


def count_parameters(spec: ModelSpec) -> int:
    """The number of a new model's parameters, found without allocating them. One past the limit is an error."""
    with seeded(0), torch.device("meta"):
        count = sum(parameter.numel() for parameter in Forecaster(spec).parameters())
    if count > MAX_PARAMETERS:
        raise DcoError(
            f"This model would have {count:,} parameters, past the limit of {MAX_PARAMETERS:,}. "
            "Use fewer inputs, a coarser scale, or a smaller width in a --config file."
        )
    return count


class AllocationLimit(TorchFunctionMode):
    """Within it, this thread gets a MemoryError for making new tensors of more than so many values in all.

    It bounds a stored run's model by its weights file. `count_parameters` would too, but the meta device takes over
    a second to start, which would double the time of a forecast.
    """

    _FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)

    def __init__(self, values: int) -> None:
        super().__init__()
        self._left = values

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in self._FACTORIES:
            size = args or (kwargs["size"],)
            self._left -= torch.empty(*size, device="meta").numel()
            if self._left < 0:
                raise MemoryError
        return function(*args, **kwargs)
